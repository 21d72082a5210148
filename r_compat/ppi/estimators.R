# theta = beta + M (gamma_all - gamma_labeled), and the two baselines.
#
# An equation supplies
#   solve(rows)                         coef, and a linearization in which the Hessian is I
#   predicted_side(fit, study)          a function that linearizes the predictions of some rows
#   conclude(fit, rows, correction)     the corrected coef, and its derivative in the correction
#   dispersion(fit, rows)               for the model-based covariance

equation <- function(solve, ...) {
  defaults <- list(
    solve = solve,
    ppi_fit = weighted_difference,
    conclude = function(fit, rows, correction) {
      list(coef = fit$coef + drop(fit$basis %*% correction), jacobian = fit$basis)
    },
    dispersion = function(fit, rows) sum(fit$linear(rows)$score^2) / (nrow(rows$X) - ncol(rows$X)),
    notes = function() NULL
  )
  utils::modifyList(defaults, list(...))
}

# Rotates the linearization, so that a step moves `coef` by basis %*% step.
standardized <- function(coef, linear, rows) {
  basis <- inverse_root(hessian_of(linear, rows))$root
  list(coef = coef, basis = basis, linear = rotated(linear, basis))
}

rotated <- function(linear, basis) {
  force(linear)
  function(rows) within(linear(rows), design <- design %*% basis)
}

single_fit <- function(equation, rows, study, cov_type) {
  fit <- equation$solve(rows)
  side <- linear_fit(fit$linear, rows, study)
  result <- equation$conclude(fit, rows, 0 * side$step)
  if (cov_type == "nonrobust") {
    identity <- diag(length(side$step))
    return(c(result, list(vcov = equation$dispersion(fit, rows) * identity, blind = 0 * identity)))
  }
  changes <- changes_for(side, cov_type)
  c(result, list(
    vcov = crossprod(changes), blind = side$blind, n_units = informative_clusters(rows)
  ))
}

three_fits <- function(equation, study, rows, quick) {
  fit <- equation$solve(study$gold)
  linearize <- equation$predicted_side(fit, study)
  gamma <- function(rows, quick) {
    own <- linearize(rows)
    side <- linear_fit(own$linear, rows, study, quick)
    c(side, list(linear = own$linear, position = side$step + solve(fit$basis, own$coef)))
  }
  list(
    fit = fit, gold = linear_fit(fit$linear, study$gold, study),
    labeled = gamma(study$proxy, FALSE), all = gamma(rows, quick)
  )
}

corrected <- function(equation, study, fits, M, changes, blind, cov_type) {
  vcov <- crossprod(changes)
  if (cov_type != "HC0") vcov <- with_phantom(vcov, fits$gold$left_out, fits$fit$linear, study)
  correction <- drop(M %*% (fits$all$position - fits$labeled$position))
  c(equation$conclude(fits$fit, study$gold, correction), list(vcov = vcov, blind = blind))
}

changes_at <- function(M, fits, cov_type) {
  of <- function(name) changes_for(fits[[name]], cov_type)
  of("gold") + (of("all") - of("labeled")) %*% t(M)
}

# The estimator of Angelopoulos et al., with M = lam I.
weighted_difference <- function(equation, study, lam, cov_type) {
  fits <- three_fits(equation, study, reference_rows(study), quick = FALSE)
  M <- diag(lam, ncol(study$gold$X))
  blind <- cbind(fits$gold$blind, if (lam != 0) cbind(fits$labeled$blind, fits$all$blind))
  corrected(equation, study, fits, M, changes_at(M, fits, cov_type), blind, cov_type)
}

# Adds what one wrong prediction would, for the share of the variance that predictions removed.
with_phantom <- function(vcov, gold_changes, linear, study) {
  root <- inverse_root(crossprod(gold_changes))$root
  gain <- max(1 - sum(diag(t(root) %*% vcov %*% root)) / max(ncol(root), 1), 0)
  for (mistake in study$mistakes) {
    wrong <- linear(mistake)
    change <- wrong$design * mistake$w * (wrong$score - linear(study$gold)$score)
    change[!is.finite(change)] <- 0
    vcov <- vcov + gain * mistake$share * crossprod(change) / nrow(change)
  }
  vcov
}
