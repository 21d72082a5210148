"""Small matrix operations that allow for singular input."""

import numpy as np
from scipy.linalg import lapack

FULL_LEVERAGE = 1e-8  # a unit whose leverage is this close to 1 determines a direction alone


def times(tall: np.ndarray, small: np.ndarray) -> np.ndarray:
    """``tall @ small``, stored by column, which makes later work on whole rows twice as fast."""
    return (small.T @ tall.T).T


def row_norms(matrix: np.ndarray) -> np.ndarray:
    """Each row's sum of squares."""
    return np.einsum("ij,ij->i", matrix, matrix)


def inverse_root(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``W`` such that ``W @ W.T`` is the pseudo-inverse, and the null space."""
    upper, failed = lapack.dpotrf(gram)
    if not failed:
        root = lapack.dtrtri(upper)[0]
        if np.vdot(root, root) * gram.trace() < 1e10:  # bounds the condition number
            return root, root[:, :0]
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * max(values[-1], 0)
    return vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]


def psd_root(cov: np.ndarray) -> np.ndarray:
    """``R`` such that ``R @ R.T`` is ``cov``, or each of a stack of them."""
    if cov.ndim == 2:
        lower, failed = lapack.dpotrf(cov, lower=True)
        if not failed:
            return lower
    values, vectors = np.linalg.eigh(cov)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def span(*directions: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns of all the matrices."""
    columns = np.hstack(directions)
    if not columns.size:
        return columns
    left, sizes, _ = np.linalg.svd(columns / np.linalg.norm(columns, axis=0), full_matrices=False)
    return left[:, sizes > 1e-6]
