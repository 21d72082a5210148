"""Smooth functions of a column's ranks: bounded, and unidentified to its units and outliers."""

import numpy as np
from scipy import stats


def first_cosine(values: np.ndarray) -> np.ndarray:
    """cos(pi u), where u in (0, 1) is the rank of each value in its column."""
    return np.cos(np.pi * (stats.rankdata(values, axis=0) - 0.5) / len(values))


def cosine_series(first: np.ndarray, order: int) -> np.ndarray:
    """cos(k pi u) for k = 1 to ``order``, along a new last axis."""
    return np.polynomial.chebyshev.chebvander(first, order)[..., 1:]
