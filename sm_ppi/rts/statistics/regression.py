"""Stacks of small regressions: ``exog`` is splits x rows x columns, and the rest splits x rows."""

from typing import Any

import numpy as np

from sm_ppi.rts.statistics.blocks import is_large, row_blocks

# A rare level is absent from some halves; this much ridge leaves its coefficient at zero.
RIDGE = 1e-11


def with_ridge(gram: np.ndarray) -> np.ndarray:
    diagonal = np.einsum("sii->si", gram)
    diagonal += RIDGE * (1 + np.abs(diagonal).mean(axis=1, keepdims=True))
    return gram


def coefficients(
    exog: np.ndarray, endog: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    gram: Any = 0
    moments: Any = 0
    for at in row_blocks(exog.shape[1]):
        block = exog[:, at]
        weighted = block if weights is None else block * weights[:, at, None]
        gram, moments = gram + weighted.mT @ block, moments + weighted.mT @ endog[:, at, None]
    return np.linalg.solve(with_ridge(gram), moments)[..., 0]


def residuals(exog: np.ndarray, endog: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """What weighted least squares leaves of ``endog``."""
    return endog - (exog @ coefficients(exog, endog, weights)[..., None])[..., 0]


def leverages(exog: np.ndarray) -> np.ndarray:
    return np.vecdot(exog @ np.linalg.inv(with_ridge(exog.mT @ exog)), exog)


def orthonormal_basis(exog: np.ndarray) -> np.ndarray:
    """Uncorrelated columns of mean square 1 that span what the columns of one design do."""
    sizes = np.abs(exog).max(axis=0)
    sizes = np.where(sizes > 0, sizes, 1)
    if not is_large(len(exog)):
        return _left_vectors(exog / sizes) * np.sqrt(len(exog))
    # A QR of each block, and then the decomposition of their stacked triangles.
    blocks = row_blocks(len(exog))
    factors = [np.linalg.qr(exog[at] / sizes) for at in blocks]
    left = _left_vectors(np.vstack([each.R for each in factors])) * np.sqrt(len(exog))
    parts = np.split(left, np.cumsum([len(each.R) for each in factors[:-1]]))
    basis = np.empty((len(exog), left.shape[1]), order="F")
    for at, each, part in zip(blocks, factors, parts, strict=True):
        basis[at] = each.Q @ part
    return basis


def _left_vectors(matrix: np.ndarray) -> np.ndarray:
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, singular > 1e-13 * singular[0]]


def bulk(column: np.ndarray) -> tuple[float, float]:
    """The median, and the width of the central 80%."""
    low, median, high = np.quantile(column, [0.1, 0.5, 0.9])
    return median, high - low
