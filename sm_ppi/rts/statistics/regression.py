"""Stacks of small regressions: ``exog`` is splits x rows x columns, and the rest splits x rows."""

import numpy as np

# A rare level is absent from some halves; this much ridge leaves its coefficient at zero.
RIDGE = 1e-11


def _gram(weighted: np.ndarray, exog: np.ndarray) -> np.ndarray:
    gram = weighted.mT @ exog
    diagonal = np.einsum("sii->si", gram)
    diagonal += RIDGE * (1 + np.abs(diagonal).mean(axis=1, keepdims=True))
    return gram


def coefficients(
    exog: np.ndarray, endog: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    weighted = exog if weights is None else exog * weights[..., None]
    return np.linalg.solve(_gram(weighted, exog), weighted.mT @ endog[..., None])[..., 0]


def residuals(exog: np.ndarray, endog: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """What weighted least squares leaves of ``endog``."""
    return endog - (exog @ coefficients(exog, endog, weights)[..., None])[..., 0]


def leverages(exog: np.ndarray) -> np.ndarray:
    return np.vecdot(exog @ np.linalg.inv(_gram(exog, exog)), exog)


def orthonormal_basis(exog: np.ndarray) -> np.ndarray:
    """Uncorrelated columns of mean square 1 that span what the columns of one design do."""
    sizes = np.abs(exog).max(axis=0)
    left, singular, _ = np.linalg.svd(exog / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return left[:, singular > 1e-13 * singular[0]] * np.sqrt(len(exog))


def bulk(column: np.ndarray) -> tuple[float, float]:
    """The median, and the width of the central 80%."""
    low, median, high = np.quantile(column, [0.1, 0.5, 0.9])
    return median, high - low
