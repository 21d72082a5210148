"""Hide how coarsely the values were recorded, since every step of a grid would count as a mode."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from sm_ppi.learning.subsampling import stream

# Normal noise of this many steps leaves no ripple that a dip could show.
NOISE_PER_STEP = 0.5
SAME_VALUE = 1e-12
# Gaps are rounding error when they are tiny beside the column's width and beside a grid's steps.
LARGEST_ERROR, STEP_PER_ERROR, FEWEST_STEPS = 1e-3, 50, 4
ROWS_COMPARED = 300
# More repeated rows than this are a sign of a grid, and no accident of bookkeeping.
FEW_REPEATS = 4


class Blur:
    """Spreads each value that ties in its column over its cell, and sizes the noise to add.

    Rotation hides such ties, so the noise also answers to the distances between whole rows.
    Equal rows must be adjacent.
    """

    def __init__(self, points: np.ndarray) -> None:
        rng, self.spread = stream(0), points
        self.steps = np.zeros(points.shape[1])
        for number, column in enumerate(points.T):
            below, above = cells(column)
            if below.any():
                self.spread = points.copy() if self.spread is points else self.spread
                self.spread[:, number] += rng.uniform(-below, above)
                self.steps[number] = np.median(below + above)
        repeats = np.append(False, np.abs(np.diff(points, axis=0)).max(axis=1) < 1e-9)
        self.common_step = common_step(rng.permutation(points)[:ROWS_COMPARED])
        self.nearby = None
        if not self.common_step and repeats.sum() > FEW_REPEATS:
            distinct = rng.permutation(points[~repeats])[:ROWS_COMPARED]
            centers = rng.choice(points[repeats], ROWS_COMPARED)
            nearest = np.argsort(cdist(centers, distinct))[:, : 2 + len(distinct) // 5]
            self.nearby = distinct, nearest
        self.is_needed = bool(self.spread is not points or self.common_step or self.nearby)

    def noise(self, directions: np.ndarray) -> np.ndarray:
        """The standard deviation of the normal noise along each unit direction."""
        squares = directions**2 @ self.steps**2
        variance = NOISE_PER_STEP**2 * np.maximum(squares, self.common_step**2)
        if self.nearby:
            distinct, nearest = self.nearby
            local = (directions @ distinct.T)[:, nearest].var(axis=2, ddof=1)
            variance = np.maximum(variance, np.median(local, axis=1))
        return np.sqrt(variance - squares / 12)  # spreading has added that much


def common_step(points: np.ndarray) -> float:
    """The step of a square grid in any rotation, whose square divides every squared distance."""
    squares = np.sort(pdist(points, "sqeuclidean"))
    squares = squares[squares > SAME_VALUE]
    squares = squares[: len(squares) // 4 + 1]  # short ones, which no outlier is in
    gaps = np.diff(squares, prepend=0)
    unit = gaps[gaps > 1e-9 * squares].min(initial=np.inf)
    fits = len(squares) and np.abs(squares / unit - np.round(squares / unit)).max() < 1e-3
    return float(np.sqrt(unit)) if fits else 0.0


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
