# Double machine learning, given the out-of-fold predictions: a row of each matrix for each repeat.

fit_dml <- function(y, d, predictions, score, subsamples) {
  fits <- lapply(seq_len(nrow(predictions$treatment)), function(r) {
    nuisance <- lapply(predictions, function(matrix) matrix[r, ])
    if (score == "aipw") doubly_robust(y, d, nuisance) else partially_linear(y, d, nuisance)
  })
  estimates <- vapply(fits, coef, 0)
  usual <- mean(vapply(fits, sandwich::sandwich, 0))
  variance <- usual
  calibration <- NULL
  if (!is.null(subsamples)) {
    calibration <- fold_calibration(subsamples)
    averaged_away <- mean((estimates - mean(estimates))^2)
    variance <- max(calibration$inflation * usual - averaged_away, usual)
  }
  table <- coefficient_table(mean(estimates), variance, length(y) - 1, use_t = FALSE)
  c(table, calibration, uncorrected = sqrt(usual))
}

partially_linear <- function(y, d, nuisance) {
  lm(I(y - nuisance$outcome) ~ I(d - nuisance$treatment) - 1)
}

doubly_robust <- function(y, d, nuisance) {
  margins <- pmin(0.01, c(mean(d), 1 - mean(d)) / 10)
  p <- pmin(pmax(nuisance$treatment, margins[1]), 1 - margins[2])
  treated <- nuisance$outcome_treated
  untreated <- nuisance$outcome_untreated
  lm(treated - untreated + d * (y - treated) / p - (1 - d) * (y - untreated) / (1 - p) ~ 1)
}

# The variance of the subsamples' t statistics, and the correlation between their folds' parts.
fold_calibration <- function(subsamples) {
  estimates <- subsamples$fold_estimates
  weights <- subsamples$fold_weights
  parts <- weights * (estimates - median(rowSums(weights * estimates))) / subsamples$bse
  scores <- rank_transform(parts, qnorm)
  scores <- scores * sd(pmin(pmax(parts, -5), 5)) / sd(scores)
  instability_left <- subsamples$full_instability / subsamples$subsample_instability
  carried_over <- min(1.2 * instability_left, 1, na.rm = TRUE)

  # The control variates' variances are known to add up to 1. Rounds have their own means.
  centered <- function(values) c(values - apply(cbind(values), 2, ave, subsamples$rounds))
  variance_of <- function(statistics, controls) {
    model <- lm(centered(statistics) ~ centered(controls) - 1)
    df <- length(subsamples$rounds) - length(unique(subsamples$rounds))
    1 + carried_over * (coef(model)[[1]]^2 + deviance(model) / df - 1)
  }
  inflation <- variance_of(rowSums(scores), rowSums(subsamples$control_variates))
  if_independent <- variance_of(scores, subsamples$control_variates)
  list(inflation = inflation, correlation = (inflation / if_independent - 1) / (ncol(scores) - 1))
}
