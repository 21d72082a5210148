# Residuals of a weighted regression on the dummies of some factors.

recoded <- function(codes) match(codes, unique(codes))

group_means <- function(columns, codes, w) {
  (rowsum(columns * w, codes) / drop(rowsum(w, codes)))[codes, , drop = FALSE]
}

# The largest factor goes by group means, and the others by a sparse Cholesky factorization.
demeaned <- function(rows, factors) {
  factors <- factors[order(-vapply(factors, max, 0))]
  centered <- function(columns) columns - group_means(columns, factors[[1]], rows$w)
  columns <- columns_of(rows)
  columns <- centered(sweep(columns, 2, columns[1, ]))
  if (length(factors) > 1) {
    dummies <- function(codes) Matrix::sparseMatrix(seq_along(codes), codes, x = 1)
    others <- Reduce(methods::cbind2, lapply(factors[-1], dummies))
    shares <- rows$w / sqrt(rowsum(rows$w, factors[[1]])[factors[[1]]])
    links <- Matrix::crossprod(dummies(factors[[1]]) * shares, others)
    gram <- Matrix::crossprod(others * sqrt(rows$w))
    # The equations are singular. A small ridge makes them solvable, and repeating undoes its bias.
    ridge <- Matrix::Diagonal(x = 1e-10 * Matrix::diag(gram))
    cholesky <- Matrix::Cholesky(Matrix::forceSymmetric(gram - Matrix::crossprod(links) + ridge))
    for (pass in 1:5) {
      effects <- Matrix::solve(cholesky, Matrix::crossprod(others, columns * rows$w))
      columns <- centered(columns - as.matrix(others %*% effects))
    }
  }
  with_columns(rows, unname(columns))
}
