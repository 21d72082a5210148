"""Hide how coarsely each value was recorded, judged from the ties in its column."""

import numpy as np

from sm_ppi.learning.subsampling import stream

# Normal noise of this many typical cells rounds off the steps that spreading leaves.
NOISE_PER_CELL = 0.4
SAME_VALUE = 1e-12
# Gaps are rounding error when they are tiny beside the column's width and beside a grid's steps.
LARGEST_ERROR, STEP_PER_ERROR, FEWEST_STEPS = 1e-3, 50, 4


def spread_ties(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tied value at a random place in its cell, and a size of noise for each column.

    Noise alone would leave ripples wherever the grid changes, as with significant digits.
    """
    spread, noise, rng = points, np.zeros(points.shape[1]), stream(0)
    for number, column in enumerate(points.T):
        below, above = cells(column)
        if below.any():
            spread = points.copy() if spread is points else spread
            spread[:, number] += rng.uniform(-below, above)
            noise[number] = NOISE_PER_CELL * np.median(below + above)
    return spread, noise


def cells(column: np.ndarray) -> np.ndarray:
    """How far below and above each tied value its cell reaches: halfway to the next value.

    A gap counts for at most twice the wider one beside it, so no cell bridges two clusters.
    """
    order = np.argsort(column)
    ordered = column[order]
    gaps = np.diff(ordered)
    is_new = gaps > _tolerance(ordered, gaps)
    reach = np.zeros((2, len(column)))
    if is_new.any() and not is_new.all():
        value_number = np.concatenate([[0], np.cumsum(is_new)])
        between = np.pad(gaps[is_new], 1, mode="reflect")
        capped = np.minimum(between[1:-1], 2 * np.maximum(between[:-2], between[2:]))
        sides = np.pad(capped, 1, mode="edge")
        steps = np.array([sides[:-1], sides[1:]])
        reach[:, order] = (steps * (np.bincount(value_number) > 1) / 2)[:, value_number]
    return reach


def _tolerance(ordered: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """How far apart neighbors can be and still be one recorded value."""
    width = ordered[-1 - len(ordered) // 10] - ordered[len(ordered) // 10]
    tolerance = SAME_VALUE * (np.abs(ordered[1:]) + width)
    distinct = np.sort(gaps[gaps > tolerance])
    # Arithmetic, in single precision above all, splits a grid's values into a few very close ones.
    if len(distinct) < len(gaps) / 2:
        small, larger = distinct[:-FEWEST_STEPS], distinct[1 : 1 - FEWEST_STEPS]
        is_error = (small < LARGEST_ERROR * width) & (larger > STEP_PER_ERROR * small)
        tolerance = np.maximum(tolerance, small[is_error].max(initial=0))
    return tolerance
