# Methods for the objects of r_compat.to_r(). This file stands alone: source it in any R session
# that reads such an object from disk.

coef.sm_ppi <- function(object, ...) object$coefficients

vcov.sm_ppi <- function(object, ...) object$vcov

nobs.sm_ppi <- function(object, ...) object$nobs

confint.sm_ppi <- function(object, parm, level = 0.95, ...) {
  if (length(level) != 1 || !(level > 0 && level < 1)) stop("level must lie between 0 and 1")
  tails <- c(1 - level, 1 + level) / 2
  limits <- if (is.null(object$steps)) {
    df <- if (is.null(object$df.params)) object$df.residual else object$df.params
    critical <- outer(rep_len(df, length(object$coefficients)), tails, function(n, p) stats::qt(p, n))
    object$coefficients + sqrt(diag(object$vcov)) * critical
  } else {
    t(vapply(-stats::qt(tails, object$df.residual), first_reaching, 0, steps = object$steps))
  }
  percents <- paste(format(100 * tails, trim = TRUE, scientific = FALSE, digits = 3), "%")
  dimnames(limits) <- list(names(object$coefficients), percents)
  if (missing(parm)) limits else limits[parm, , drop = FALSE]
}

print.sm_ppi <- function(x, ...) {
  writeLines(x$summary)
  invisible(x)
}

summary.sm_ppi <- function(object, ...) object

tidy.sm_ppi <- function(x, conf.int = FALSE, conf.level = 0.95, exponentiate = FALSE, ...) {
  shown <- if (exponentiate) exp else identity
  table <- x$tidy
  table$estimate <- shown(table$estimate)
  if (!conf.int) {
    return(table)
  }
  limits <- shown(unname(confint.sm_ppi(x, level = conf.level)))
  last <- names(table) == "df"
  cbind(table[!last], conf.low = limits[, 1], conf.high = limits[, 2], table[last])
}

glance.sm_ppi <- function(x, ...) x$glance

# The least value of a discrete outcome whose share, plus `critical` SEs, reaches the quantile.
first_reaching <- function(steps, critical) {
  reached <- steps$shares + critical * steps$errors >= steps$q - 1e-12
  if (critical < 0) reached <- rev(cumprod(rev(reached))) == 1 # and so does every larger one
  c(steps$values[reached], Inf)[1]
}
