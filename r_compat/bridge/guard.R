# Every call from Python passes through here.

guarded <- function(fun, arguments) {
  # The random state lives in the user's global environment; leave it as it was found.
  kinds <- RNGkind()
  state <- globalenv()$.Random.seed
  on.exit({
    suppressWarnings(do.call(RNGkind, as.list(kinds)))
    rm(".Random.seed", envir = globalenv())
    if (!is.null(state)) assign(".Random.seed", state, envir = globalenv())
  })
  set.seed(1, "default", "default", "default")

  error <- warnings <- character()
  value <- tryCatch(
    withCallingHandlers(do.call(fun, arguments, quote = TRUE), warning = function(condition) {
      warnings <<- union(warnings, conditionMessage(condition))
      invokeRestart("muffleWarning")
    }),
    error = function(condition) error <<- conditionMessage(condition)
  )
  list(value, error, warnings)
}

load_packages <- function(names) {
  loads <- function(name) suppressMessages(requireNamespace(name, quietly = TRUE))
  list(missing = as.character(Filter(Negate(loads), names)), home = R.home())
}
