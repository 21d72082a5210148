# The entry point for the prediction-powered models.
#
# A set of rows is a list of y, the regressors X, the instruments Z, the weights w, the offset, and
# the unit that the jackknife leaves out. A study holds four such sets:
#   gold, proxy  the labeled rows, with gold and with predicted values
#   held         the labeled rows as they enter the fit to all rows
#   unlabeled    the rest

fit_ppi <- function(data, design, model, settings) {
  study <- study_of(data, design, settings)
  if (model$kind == "discrete") {
    return(discrete_quantile(study, model, settings))
  }
  # Parameters of a model's own need not transform as the design's columns do.
  n_own <- design$n_own_params
  study <- if (length(n_own)) c(study, list(P = diag(n_own))) else orthonormalized(study)
  equation <- get(paste0(model$kind, "_equation"))(model, study)
  fit <- estimate(equation, study, settings)
  to_original <- study$P %*% fit$jacobian
  table <- coefficient_table(
    study$P %*% fit$coef, study$inflation * to_original %*% fit$vcov %*% t(to_original),
    residual_df(study, settings, fit), settings$use_t,
    cbind(to_original %*% fit$unidentified, study$lone_directions),
    if (!is.null(fit$df)) fit$df(to_original)
  )
  if (model$kind == "iv") table$first_stage <- first_stage(study, settings$cov_type)
  c(table, list(notes = as.character(equation$notes())))
}

estimate <- function(equation, study, settings) {
  if (settings$method == "naive") {
    single_fit(equation, reference_rows(study), study, settings$cov_type)
  } else if (settings$method == "labeled" || !length(study$unlabeled$y)) {
    single_fit(equation, study$gold, study, settings$cov_type, isTRUE(settings$is_adjusted))
  } else if (settings$method == "tuned") {
    tuned_fit(equation, study, settings$cov_type)
  } else {
    equation$ppi_fit(equation, study, settings$lam, settings$cov_type)
  }
}

residual_df <- function(study, settings, fit) {
  is_naive <- settings$method == "naive"
  if (study$is_clustered) {
    return((if (is_naive) fit$n_units else study$n_clusters) - 1)
  }
  rows <- if (is_naive) reference_rows(study) else study$gold
  nrow(rows$X) - length(fit$coef) - study$n_absorbed
}
