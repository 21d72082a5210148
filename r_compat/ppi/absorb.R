# Absorbed fixed effects. Each of `factors` covers all rows, the labeled ones first.

absorbed <- function(study, factors, method) {
  labeled <- seq_along(study$gold$y)
  finest <- recoded(factors[[which.max(vapply(factors, function(codes) max(codes[labeled]), 0))]])
  factors <- lapply(factors, recoded)
  on_labeled <- lapply(factors, function(codes) recoded(codes[labeled]))
  study$is_selected <- TRUE
  if (method == "labeled" || !length(study$unlabeled$y)) {
    study$gold$w <- pair_weights(study, finest)
    study$held <- demeaned(study$held, on_labeled)
    return(within_labeled(study, on_labeled))
  }

  raw <- all_rows(study)
  everyone <- demeaned(raw, factors)
  study$held <- subset_rows(everyone, labeled)
  study$unlabeled <- subset_rows(everyone, -labeled)
  has_whole_groups <- vapply(factors, function(codes) !any(codes[-labeled] %in% codes[labeled]), NA)
  if (any(has_whole_groups) && method != "naive") {
    study$proxy <- demeaned(study$proxy, on_labeled)
    return(within_labeled(study, on_labeled))
  }

  n_effects <- costly_effects(factors, raw$unit, study)
  study$inflation <- length(raw$y) / max(length(raw$y) - n_effects, 1)
  if (method == "naive") {
    return(utils::modifyList(study, list(gold = study$held, n_absorbed = n_effects)))
  }
  study$lone_directions <- lone_directions(study, study$held, raw, factors)
  partly_labeled(study, raw, factors[[1]])
}

# The gold outcome keeps its group effect, less what the predictions' group effect explains.
partly_labeled <- function(study, raw, codes) {
  labeled <- seq_along(study$gold$y)
  effect <- raw$y[labeled] - study$held$y
  varies <- diff(range(effect)) > 1e-8 * diff(range(raw$y)) && diff(range(raw$y)) > 0
  controls <- cbind(rep(1, length(effect)), if (varies) effect - mean(effect))
  columns <- cbind(study$gold$y, columns_of(study$held))
  columns <- residuals(lm(columns ~ controls - 1, weights = study$gold$w))

  is_balanced <- length(unique(study$probability)) <= 1 && is_nested(codes, raw$w)
  if (is_balanced && is_in_clusters(codes, raw$unit, study)) {
    gls <- quasi_demeaned(columns, recoded(codes[labeled]), tabulate(codes)[codes[labeled]])
    columns <- gls$columns
    study$gold$w <- study$gold$w / gls$kept
  }
  study$proxy <- with_columns(study$gold, columns[, -1])
  study$gold <- with_columns(study$gold, columns[, -2])
  if (study$is_clustered) study$n_clusters <- informative_clusters(study$held, study)
  study
}

# Random-effects GLS, on the gold outcome, the prediction and the design. `kept` is the share of
# each row's expected moment that it leaves, averaged over groups of about the same size.
quasi_demeaned <- function(columns, codes, sizes) {
  n <- length(codes)
  df_within <- n - max(codes) - (ncol(columns) - 2)
  if (df_within < 5) {
    return(list(columns = columns, kept = 1))
  }
  means <- group_means(columns, codes, rep(1, n))
  squares <- function(values) deviance(lm(values[, 1] ~ values[, -(1:2)] - 1))
  noise <- squares(columns - means) / df_within
  between <- max(squares(columns) / (n - ncol(columns)) - noise, 0)
  if (noise + between == 0) {
    return(list(columns = columns, kept = 1))
  }
  labels <- tabulate(codes)[codes]
  kappa <- pmin(labels * between / (noise + labels * between), 1 - 1e-6)
  kept <- 1 - kappa * (sizes - labels) / (labels * pmax(sizes - 1, 1))
  list(columns = columns - (1 - sqrt(1 - kappa)) * means, kept = ave(kept, floor(log(sizes, 1.25))))
}

# A within fit compares pairs of rows, and a pair must weigh the inverse of both rows' chances.
pair_weights <- function(study, codes) {
  labeled <- seq_along(study$gold$y)
  w <- study$gold$w
  if (length(unique(study$probability)) <= 1 || !any(codes[-labeled] %in% codes[labeled])) {
    return(w)
  }
  w * ave(w, codes[labeled], FUN = sum) / ave(all_rows(study)$w, codes, FUN = sum)[labeled]
}

within_labeled <- function(study, factors) {
  raw <- study$gold
  study$gold <- demeaned(raw, factors)
  study$lone_directions <- lone_directions(study, study$gold, raw, factors)
  study$n_absorbed <- costly_effects(factors, study$gold$unit, study)
  study$inflation <- 1 / (1 - study$n_absorbed / length(study$gold$y))
  if (study$is_clustered) study$n_clusters <- informative_clusters(study$gold, study)
  study
}

# Effects that are nested in the clusters cost no degrees of freedom.
costly_effects <- function(factors, unit, study) {
  across <- Filter(function(codes) !is_in_clusters(codes, unit, study), factors)
  sum(vapply(across, max, 0) - 1) + (length(across) == length(factors))
}

informative_clusters <- function(rows, study) {
  sizes <- abs(cbind(rows$X, rows$Z))
  count_clusters(study, rows$unit[colSums(t(sizes) > 1e-8 * apply(sizes, 2, max)) > 0])
}

# Directions that `raw` loses when a unit with much of the `labeled` rows' leverage is left out.
lone_directions <- function(study, labeled, raw, factors) {
  columns <- cbind(labeled$X, labeled$Z)
  scale <- apply(abs(columns), 2, max)
  leverage <- hat(t(t(columns) / scale) * sqrt(labeled$w), intercept = FALSE)
  k <- seq_len(ncol(raw$X))
  found <- matrix(0, length(k), 0)
  for (unit in ways_of(study, raw$unit)) {
    totals <- rowsum(leverage, unit[seq_along(leverage)])
    for (left_out in as.double(rownames(totals))[totals > 0.3]) {
      kept <- unit != left_out
      rest <- demeaned(subset_rows(raw, kept), lapply(factors, function(codes) recoded(codes[kept])))
      X <- t(t(rest$X) / scale[k])
      if (ncol(rest$Z)) X <- with(svd(t(t(rest$Z) / scale[-k])), crossprod(u[, d > 1e-7, drop = FALSE], X))
      axes <- eigen(crossprod(X), symmetric = TRUE)
      found <- cbind(found, axes$vectors[, axes$values < 1e-14 * max(axes$values, 1), drop = FALSE] / scale[k])
    }
  }
  found
}

is_in_clusters <- function(codes, unit, study) {
  study$is_clustered && any(vapply(ways_of(study, unit), is_nested, NA, codes = codes))
}

is_nested <- function(codes, values) all(values == values[match(codes, codes)])
