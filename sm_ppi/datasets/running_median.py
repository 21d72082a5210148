"""Tukey's 3RS3R smoother, as R's ``smooth()`` computes it."""

import numpy as np
from numpy.typing import ArrayLike

from sm_ppi.tables.containers import unwrap


def tukey_3rs3r(values: ArrayLike) -> np.ndarray:
    """Smooth a sequence by running medians of three, split its flat peaks, and smooth it again.

    Each result depends on the neighboring values, so the order of the sequence matters. The
    result is R's, except that on a few sequences of small integers R skips the splitting.

    Examples
    --------
    >>> from sm_ppi import datasets
    >>> datasets.tukey_3rs3r([1, 5, 3, 3, 1, 1, 4, 4, 2, 9])
    array([3., 3., 3., 3., 3., 4., 4., 4., 4., 4.])
    """
    sequence = np.array(unwrap(values, "values"), dtype=float)
    if sequence.ndim != 1 or not np.isfinite(sequence).all():
        raise ValueError(
            "'values' must be one sequence of finite numbers. "
            "Drop missing values, and smooth each column apart."
        )
    if len(sequence) < 3:
        return sequence
    return _repeated_medians(_split_flats(_repeated_medians(sequence)))


def _median(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def _end_rule(end: np.ndarray, neighbor: np.ndarray, next_neighbor: np.ndarray) -> np.ndarray:
    """Tukey's rule: the median of an end, its neighbor, and the line through the two inside."""
    return _median(end, neighbor, 3 * neighbor - 2 * next_neighbor)


def _repeated_medians(sequence: np.ndarray) -> np.ndarray:
    x = sequence.copy()
    while not np.array_equal(medians := _median(x[:-2], x[1:-1], x[2:]), x[1:-1]):
        x[1:-1] = medians
    x[0] = _end_rule(x[0], x[1], x[2])
    x[-1] = _end_rule(x[-1], x[-2], x[-3])
    return x


def _split_flats(x: np.ndarray) -> np.ndarray:
    """Cut each peak or valley of two equal values in half, and treat both halves as ends."""
    if len(x) < 5:
        return x
    steps = np.sign(np.diff(x))
    left = 1 + np.flatnonzero((steps[1:-1] == 0) & (steps[:-2] * steps[2:] < 0))
    right = left + 1
    split = x.copy()
    # A half with only one value beyond it copies that value.
    split[left] = _end_rule(x[left], x[left - 1], x[np.maximum(left - 2, 0)])
    split[right] = _end_rule(x[right], x[right + 1], x[np.minimum(right + 2, len(x) - 1)])
    return split
