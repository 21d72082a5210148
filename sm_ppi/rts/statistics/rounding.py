"""How coarsely each value was recorded, judged from the ties in its column."""

import numpy as np

# Normal noise of this many grid steps leaves a ripple of 0.2% on a lattice, and merges 0 with 1.
NOISE_PER_STEP = 0.6
SAME_VALUE = 1e-12


def blur_variances(points: np.ndarray) -> np.ndarray | None:
    """For each entry, the variance of the noise that hides its rounding. None without ties."""
    variances = np.column_stack([(NOISE_PER_STEP * _steps(column)) ** 2 for column in points.T])
    return variances if variances.any() else None


def _steps(column: np.ndarray) -> np.ndarray:
    """A tied value's distance to the nearest other one, which also suits logs of counts."""
    order = np.argsort(column)
    gaps = np.diff(column[order])
    is_new = gaps > SAME_VALUE * np.abs(column).max()
    steps = np.zeros(len(column))
    if is_new.any():
        value_number = np.concatenate([[0], np.cumsum(is_new)])
        between = np.concatenate([[np.inf], gaps[is_new], [np.inf]])
        nearest = np.minimum(between[:-1], between[1:])
        steps[order] = np.where(np.bincount(value_number) > 1, nearest, 0.0)[value_number]
    return steps
