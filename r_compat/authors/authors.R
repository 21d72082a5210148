# Call the authors' functions. Their scripts also start long simulations, so only the top-level
# `name <- function(...)` expressions are evaluated.

function_definitions <- function(scripts, imports = list()) {
  functions <- list2env(imports, parent = asNamespace("stats"))
  is_call_to <- function(code, names) is.call(code) && deparse(code[[1]])[1] %in% names
  for (code in do.call(c, lapply(scripts, parse, keep.source = FALSE))) {
    if (is_call_to(code, c("<-", "=")) && is.name(code[[2]]) && is_call_to(code[[3]], "function")) {
      eval(code, functions)
    }
  }
  functions
}

defined <- function(name, functions) {
  if (is.null(functions[[name]])) stop("this copy of the authors' code does not define ", name)
  functions[[name]]
}

run_motwani_witten <- function(script, name, data, column, runs) {
  functions <- function_definitions(script, list(
    n_sim = runs, `%>%` = dplyr::`%>%`, filter = dplyr::filter, pull = dplyr::pull,
    tidy = broom::tidy, gam = gam::gam, s = gam::s, sigma = smoother_sigma, # as in their R
    future_map = function(.x, .f) lapply(.x, .f) # in this process, whatever the user's plan
  ))
  # truth_and_nc also fits gold values of the validation rows; that fit is not read.
  rows <- data.frame(
    y = c(data$gold$y, data$unlabeled$y),
    pred = c(data$proxy$y, data$unlabeled$y),
    x1 = c(data$gold$X[, column], data$unlabeled$X[, column]),
    set = rep(c("testing", "validation"), c(length(data$gold$y), length(data$unlabeled$y)))
  )
  copies <- do.call(rbind, lapply(seq_len(runs), function(sim) cbind(rows, sim)))
  lapply(defined(name, functions)(copies), as.double)
}

run_multisplit <- function(folder, test) {
  functions <- function_definitions(list.files(folder, "[.][Rr]$", full.names = TRUE))
  B <- nrow(test$subsampled)
  has_ties <- anyDuplicated(c(test$subsampled)) > 0

  # It asks for the subsamples' statistics row by row, and then for those of the full data.
  replay <- new.env()
  replay$values <- c(t(if (has_ties) ranks_of(test$subsampled) else test$subsampled), test$observed)
  replay$count <- 0
  next_statistic <- function(data) replay$values[replay$count <- replay$count + 1]
  was_attached <- "package:future" %in% search()
  plan <- future::plan("sequential")
  on.exit({
    future::plan(plan)
    if (!was_attached && "package:future" %in% search()) detach("package:future")
  })

  # Its two-sided test is about zero.
  center <- null_law(test)$center
  S <- lapply(aggregator_functions(test), function(each) function(x) each(x) - center)
  result <- defined("test.multisplit", functions)(
    matrix(0, 20, 2), next_statistic,
    q.null = null_law(test)$quantile, S = if (length(S) > 1) S else S[[1]],
    side = switch(test$alternative, larger = 1, smaller = -1, 0),
    n.splits = length(test$observed), B = B
  )
  if (replay$count != length(replay$values)) {
    stop("this test.multisplit does not read each statistic once. Use commit dad5a0a")
  }

  # In the adaptive test, each aggregator has a row that ties with the observed one in rank.
  pooled <- round(extremity(rbind(result$T.agg.obs, cbind(result$T.agg.sub)) + center, test), 13)
  n_tied <- if (length(S) > 1) {
    sum(apply(pooled, 2, function(values) max(tabulate(match(values, values))))) - 1
  } else {
    sum(pooled[-1] == pooled[1])
  }
  list(
    their_p = result$p.value, p = (B * result$p.value + 1) / (B + 1), slack = n_tied / (B + 1),
    aggregates = result$T.agg.obs + center, has_ties = has_ties
  )
}
