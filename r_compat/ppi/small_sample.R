# The small-sample method: the jackknife's bias and degrees of freedom, and unseen errors.

positive_part <- function(symmetric) {
  with(eigen(symmetric, symmetric = TRUE), vectors %*% (pmax(values, 0) * t(vectors)))
}

matrix_power <- function(symmetric, power) {
  with(eigen(symmetric, symmetric = TRUE), vectors %*% (values^power * t(vectors)))
}

# What the jackknife over `unit` would give if errors were independent and alike. Each unit's share
# of the Hessian is split into orthogonal rows, unless the unit is light.
working_model <- function(linear, rows, unit) {
  parts <- roots_of(linear, utils::modifyList(rows, list(unit = unit)))
  w <- rep(rows$w, each = nrow(parts$roots) / length(unit))
  for (at in Filter(function(at) length(at) > 1, split(seq_along(w), parts$unit))) {
    own <- parts$roots[at, , drop = FALSE]
    w[at] <- sum(w[at] * own^2) / (sum(own^2) + 1e-300)
    if (sum(own^2) >= HEAVY_LEVERAGE) {
      axes <- svd(own)
      parts$roots[at, ] <- 0
      parts$roots[at[seq_along(axes$d)], ] <- axes$d * t(axes$v)
    }
  }
  Z <- parts$roots
  h <- rowSums(Z^2)
  spare <- ifelse(h > FULL_LEVERAGE, 1, 1 - h)
  true <- crossprod(Z * w, Z)
  expected <- w + (h <= FULL_LEVERAGE) * pmax(rowSums((Z %*% true) * Z) - w * h^2, 0) / spare^2
  mean <- crossprod(Z * expected, Z)
  root <- matrix_power(true, 0.5)
  standardized <- Z %*% matrix_power(mean, -0.5) * sqrt(expected / sqrt(spare))
  traces <- ave(rowSums(standardized^2), parts$unit, FUN = sum)
  list(
    unbiasing = root %*% matrix_power(solve(root, t(solve(root, mean))), -0.5) %*% solve(root),
    df = function(contrasts) {
      shares <- rowsum((Z %*% t(contrasts))^2 * expected / sqrt(spare), parts$unit)
      pmax(rowSums((contrasts %*% mean) * contrasts)^2 / colSums(shares^2), 1, na.rm = TRUE)
    },
    behind_each = 1 / norm(crossprod(standardized * traces, standardized), "2"),
    behind_all = ncol(Z)^2 / sum(traces * rowSums(standardized^2))
  )
}

# The rows' own changes, whatever the clusters.
changes_by_row <- function(linear, rows) {
  rows$unit <- seq_along(rows$y)
  linear_fit(linear, rows, list(n_units = length(rows$y), is_clustered = FALSE))
}

# More errors in each cell: of the size that the skew suggests, or `mistakes` where few are seen.
unseen_errors <- function(linear, study, changes, mistakes, run) {
  gold <- study$gold
  columns <- study$raw_columns
  factors <- columns[, apply(columns, 2, function(x) length(unique(x)) <= 12), drop = FALSE]
  keys <- apply(cbind(1, factors), 1, function(row) paste(sprintf("%a", row + 0), collapse = " "))
  cells <- match(keys, unique(keys))
  shares <- cell_shares(factors, gold$w)
  one_a_cell <- function(values) crossprod(values * shares, values)
  terms <- linear(gold)
  skewed <- 0 * crossprod(changes)
  if (is.null(terms$jacobians)) {
    effects <- terms$design * gold$w * sqrt(terms$curvature)
    h <- rowSums(effects^2) / gold$w
    errors <- pmax(1 - h, 0) * rowSums(changes * effects) / (rowSums(effects^2) + 1e-300)
    size <- function(cells) {
      ave(h * errors^3, cells, FUN = sum) / (ave(h * errors^2, cells, FUN = sum) + 1e-300)
    }
    sizes <- pooled <- size(0 * cells)
    if (max(cells) <= round(sum(shares))) {
      squares <- h * errors^2 + 1e-300
      means <- ave(study$raw_y, cells) - weighted.mean(ave(study$raw_y, cells), squares)
      ridge <- 1e-12 * mean((study$raw_y - mean(study$raw_y))^2)
      slope <- sum(squares * means * errors) / (sum(squares * (means^2 + ridge)) + 1e-300)
      sizes <- pmax(abs(pooled), abs(size(cells)), abs(pooled + slope * means))
    }
    skewed <- one_a_cell(effects * sizes)
  }
  mistaken <- 0 * skewed
  for (mistake in mistakes) {
    wrong <- linear(mistake)
    change <- gold$w * if (is.null(terms$jacobians)) {
      wrong$design * (wrong$score - terms$score)
    } else {
      wrong$scores - terms$scores
    }
    change[!is.finite(change)] <- 0
    mistaken <- mistaken + mistake$share * one_a_cell(change)
  }
  unfaded <- run(sum(diag(mistaken)))^2 * (mistaken - 4 * one_a_cell(changes))
  list(skewed = 2.5 * skewed, assumed = 2.5 * positive_part(unfaded - skewed))
}

cell_shares <- function(factors, w) {
  decomposed <- qr(cbind(1, sweep(factors, 2, factors[1, ])) * sqrt(w))
  rowSums(qr.Q(decomposed)[, seq_len(decomposed$rank), drop = FALSE]^2)
}

# The corrections that follow from the gold fit `linear`, whose changes are `beta`.
small_sample <- function(linear, study, beta) {
  working <- lapply(ways_of(study, study$gold$unit), working_model, linear = linear, rows = study$gold)
  unbiasing <- lapply(working, `[[`, "unbiasing")
  by_row <- changes_by_row(linear, study$gold)$left_out
  of_beta <- covariance(beta, study, unbiasing)
  mistakes <- study$mistakes
  size <- max(vapply(ways_of(study, study$gold$unit), function(unit) mean(tabulate(unit)[unit]), 0))
  run_of <- function(one, vcov, changes) {
    min(max((sum(diag(vcov)) + size * one) / (sum(changes^2) + one + 1e-300), 1), size)
  }
  # The part that is assumed has no noise, and so raises the degrees of freedom.
  protected <- function(vcov, changes, mistakes, further = 0, most = NULL) {
    run <- function(one) min(run_of(one, of_beta, by_row), run_of(one, vcov, changes))
    unseen <- unseen_errors(linear, study, changes, mistakes, run)
    estimated <- vcov + unseen$skewed + study$unmet_weight * of_beta
    assumed <- unseen$assumed + further
    if (length(most)) {
      assumed <- positive_part(assumed - positive_part(assumed - positive_part(most - estimated)))
    }
    vcov <- estimated + assumed
    df <- function(contrasts) {
      share <- rowSums(contrasts %*% estimated * contrasts) / rowSums(contrasts %*% vcov * contrasts)
      do.call(pmin, lapply(working, function(way) way$df(contrasts))) / pmax(share, 1e-6, na.rm = TRUE)^2
    }
    list(vcov = vcov, df = df, assumed = unseen$assumed)
  }
  labeled <- protected(of_beta, by_row, mistakes$outcome)
  corrected <- function(changes, gap_by_row, M, is_biased = TRUE) {
    if (all(M == 0)) {
      return(labeled)
    }
    rest <- (diag(nrow(M)) - M) * !study$has_predicted_outcome
    protected(
      covariance(changes, study, if (is_biased) unbiasing), by_row + gap_by_row %*% t(M),
      c(mistakes$predicted_outcome, mistakes$regressors), rest %*% labeled$assumed %*% t(rest),
      labeled$vcov
    )
  }
  list(working = working, by_row = by_row, labeled = labeled, corrected = corrected)
}

# Kish's design effect on all rows over that on the labeled ones, less 2.
unmet_weight <- function(data, probability) {
  stands_for <- 1 / if (is.null(probability)) rep(1, length(data$gold$w)) else probability
  kish <- function(w, times) weighted.mean(w^2, times) / weighted.mean(w, times)^2
  every <- c(data$gold$w, data$unlabeled$w)
  max(kish(every, 1 + 0 * every) / kish(data$gold$w, stands_for) - 2, 0)
}
