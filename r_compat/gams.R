# Smoothers of y on x. Both packages define gam() and s(), so neither is attached, and each formula
# is read in its own package's namespace.

in_namespace <- function(formula, package, ...) {
  environment(formula) <- list2env(list(...), parent = asNamespace(package))
  formula
}

fit_mgcv <- function(x, y, k = -1, bs = "tp", method = "GCV.Cp") {
  formula <- in_namespace(y ~ s(x, k = k, bs = bs), "mgcv", k = k, bs = bs)
  mgcv::gam(formula, data = data.frame(x, y), method = method)
}

fit_gam <- function(x, y, df = 4) {
  gam::gam(in_namespace(eval(bquote(y ~ s(x, .(as.double(df))))), "gam"), data = data.frame(x, y))
}

# For gam, this is sigma() as it was when Wang's code was written. R 4.5 divides by n - 5.
smoother_sigma <- function(model) {
  if (inherits(model, "gam")) sqrt(model$sig2) else sqrt(deviance(model) / (nobs(model) - 2))
}

predict_smoother <- function(model, x) as.vector(predict(model, data.frame(x)))
