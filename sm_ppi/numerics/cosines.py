"""Smooth functions of a column's ranks: bounded, and blind to its units and outliers."""

import numpy as np


def first_cosine(values: np.ndarray) -> np.ndarray:
    """cos(pi u), where u in (0, 1) is the rank of each value in its column."""
    cosines = np.empty(values.shape, order="F")  # a column at a time spares rankdata's copies
    for column, result in zip(np.atleast_2d(values.T), np.atleast_2d(cosines.T), strict=True):
        _, levels, counts = np.unique(column, return_inverse=True, return_counts=True)
        result[:] = np.cos(np.pi * (counts.cumsum() - counts / 2) / len(column))[levels]
    return cosines


def cosine_series(first: np.ndarray, order: int) -> np.ndarray:
    """cos(k pi u) for k = 1 to ``order``, along a new last axis."""
    return np.polynomial.chebyshev.chebvander(first, order)[..., 1:]
