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

# gam has no sigma() of its own, so R's default divides by n - 2. Wang's code relies on that.
smoother_sigma <- function(model) if (inherits(model, "gam")) sqrt(model$sig2) else sigma(model)

predict_smoother <- function(model, x) as.vector(predict(model, data.frame(x)))
