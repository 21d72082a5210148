# Every call from Python passes through here.

# What set.seed(seed) does under the default generators. Calling it, or setting RNGkind(), would
# discard the spare normal that Box-Muller keeps outside .Random.seed.
use_seed <- function(seed) {
  words <- numeric(675)
  for (at in seq_along(words)) words[at] <- seed <- (69069 * seed + 1) %% 2^32
  words <- words[-(1:51)]
  signed <- suppressWarnings(as.integer(words - (words >= 2^31) * 2^32)) # -2^31 is NA's own bits
  assign(".Random.seed", c(10403L, 624L, signed), envir = globalenv())
}

guarded <- function(fun, arguments) {
  # The random state lives in the user's global environment; leave it as it was found.
  kinds <- RNGkind()
  state <- globalenv()$.Random.seed
  on.exit({
    if (is.null(state)) {
      suppressWarnings(do.call(RNGkind, as.list(kinds)))
      rm(".Random.seed", envir = globalenv())
    } else {
      assign(".Random.seed", state, envir = globalenv())
      RNGkind() # reads the kinds back from it
    }
  })
  use_seed(1)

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
