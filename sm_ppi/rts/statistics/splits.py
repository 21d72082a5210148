"""Random splits, many at a time: each row of an array here belongs to one split."""

import numpy as np


def random_split(
    nobs: int, n_splits: int, rng: np.random.Generator, share: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers of the part that hunts, a ``share`` of all, and of the part that tests."""
    order = rng.permuted(np.broadcast_to(np.arange(nobs), (n_splits, nobs)), axis=1)
    cut = int(share * nobs)
    return order[:, :cut], order[:, cut:]


def spread(values: np.ndarray | float, rows: np.ndarray, nobs: int) -> np.ndarray:
    """Put each split's values at its rows and zero elsewhere, so that sums are matrix products."""
    full = np.zeros((len(rows), nobs))
    np.put_along_axis(full, rows, values, axis=1)
    return full


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """``top / bottom`` where ``bottom`` is positive."""
    result = np.full(np.broadcast_shapes(top.shape, bottom.shape), otherwise)
    return np.divide(top, bottom, out=result, where=bottom > 0)


def soften(evidence: np.ndarray, knee: float) -> np.ndarray:
    """Grow only as a logarithm past ``knee``, so that p-values keep their order and never hit 0."""
    return np.minimum(evidence, knee) + np.log1p(np.maximum(evidence - knee, 0))
