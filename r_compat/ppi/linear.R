# Least squares, and two-stage least squares.

residuals_at <- function(coef, design_of = function(rows) rows$X) {
  function(rows) {
    list(design = design_of(rows), score = rows$y - drop(rows$X %*% coef), curvature = 1)
  }
}

ols_equation <- function(...) {
  equation(
    solve = function(rows) {
      beta <- coef(lm(y ~ X - 1, rows, weights = w))
      standardized(beta, residuals_at(beta), rows)
    },
    predicted_side = function(fit, study) {
      zero <- 0 * fit$coef
      function(rows) list(coef = zero, linear = rotated(residuals_at(zero), fit$basis))
    }
  )
}

# The two stages, with the instruments `instruments_of(rows)`.
two_stages <- function(rows, instruments_of) {
  instruments <- instruments_of(rows)
  slopes <- as.matrix(coef(lm(rows$X ~ instruments - 1, weights = rows$w)))
  slopes[is.na(slopes)] <- 0
  fitted_regressors <- function(rows) instruments_of(rows) %*% slopes
  beta <- coef(lm(rows$y ~ fitted_regressors(rows) - 1, weights = rows$w))
  list(coef = beta, linear = residuals_at(beta, fitted_regressors))
}

iv_equation <- function(...) {
  equation(
    solve = function(rows) {
      stages <- two_stages(rows, function(rows) rows$Z)
      standardized(stages$coef, stages$linear, rows)
    },
    # The gold fit's fitted regressors are the instruments, unless they barely move predicted ones.
    predicted_side = function(fit, study) {
      instruments_of <- function(rows) fit$linear(rows)$design
      if (study$has_predicted_column && !is_strong(study$proxy, instruments_of(study$proxy))) {
        return(function(rows) fit)
      }
      function(rows) within(two_stages(rows, instruments_of), linear <- rotated(linear, fit$basis))
    }
  )
}

is_strong <- function(rows, instruments) {
  correlations <- cancor(rows$X * sqrt(rows$w), instruments * sqrt(rows$w), FALSE, FALSE)$cor
  explained <- min(correlations)^2
  length(correlations) == ncol(rows$X) && nrow(rows$X) * explained > 10 * (1 - explained)
}

# A column for each endogenous regressor: the excluded instruments' partial R2, and their Wald F.
first_stage <- function(study, cov_type) {
  rows <- study$gold # its instruments are orthonormal
  X <- study$regressors
  slopes <- crossprod(rows$Z * rows$w, X)
  unexplained <- colSums(rows$w * (X - rows$Z %*% slopes)^2)
  is_endogenous <- unexplained > 1e-20 * colSums(rows$w * X^2)
  exogenous <- qr(slopes[, !is_endogenous, drop = FALSE], tol = 0)
  excluded <- qr.Q(exogenous, complete = TRUE)
  excluded <- excluded[, seq_len(ncol(excluded)) > exogenous$rank, drop = FALSE]

  vapply(which(is_endogenous), function(j) {
    stage <- utils::modifyList(rows, list(y = X[, j], X = rows$Z))
    fit <- single_fit(ols_equation(), stage, study, cov_type)
    vcov <- study$inflation * fit$jacobian %*% fit$vcov %*% t(fit$jacobian)
    effect <- crossprod(excluded, fit$coef)
    wald <- sum(crossprod(inverse_root(t(excluded) %*% vcov %*% excluded)$root, effect)^2)
    c(sum(effect^2) / (sum(effect^2) + unexplained[j]), wald / length(effect))
  }, numeric(2))
}
