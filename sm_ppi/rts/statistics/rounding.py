"""Hide how coarsely the values were recorded, since every step of a grid would count as a mode."""

import numpy as np
from scipy import linalg

from sm_ppi.learning.subsampling import stream
from sm_ppi.rts.statistics.ripples import ripple_step
from sm_ppi.rts.statistics.rotated_grid import EXACT, NOISE_PER_STEP, Grid, tied_axes

SAME_VALUE = 1e-12
SAME_MIXED_VALUE = 1e-3  # a fitted axis magnifies the errors of single precision
# Gaps are rounding error when they are tiny beside the column's width and beside a grid's steps.
LARGEST_ERROR, STEP_PER_ERROR, FEWEST_STEPS = 1e-3, 50, 4


class Blur:
    """Spreads each value that ties in its column over its cell, and sizes the noise to add.

    Rotation hides such ties, so the noise also answers to the distances between rows: whole ones,
    and their parts that tie or ripple near the ``hunted`` directions. Equal rows must be adjacent.
    """

    def __init__(self, points: np.ndarray, hunted: np.ndarray) -> None:
        rng, self.spread = stream(0), points
        self.steps = np.zeros(points.shape[1])
        for number, column in enumerate(points.T):
            below, above = cells(column)
            if below.any():
                self.spread = points.copy() if self.spread is points else self.spread
                self.spread[:, number] += rng.uniform(-below, above)
                self.steps[number] = np.median(below + above)
        self.grid, self.ripple = Grid(points, 1e-9), ripple_step(points, hunted)
        axes = tied_axes(points, hunted)
        widest = [cells(points @ axis, SAME_MIXED_VALUE).sum(axis=0).max() for axis in axes]
        self.mixed_steps = axes.T * widest
        self.basis = linalg.orth(axes.T, EXACT) if len(axes) > 1 else None
        if self.basis is not None:
            mixed = points @ self.basis
            order = np.lexsort(np.round(mixed.T / SAME_MIXED_VALUE))
            self.mixed_grid = Grid(mixed[order], SAME_MIXED_VALUE)
        has_grid = self.grid.step or self.grid.share or self.ripple or len(axes)
        self.is_needed = bool(self.spread is not points or has_grid)

    def noise(self, directions: np.ndarray) -> np.ndarray:
        """The standard deviation of the normal noise along each unit direction."""
        squares = directions**2 @ self.steps**2
        steps = np.abs(directions @ self.mixed_steps).max(axis=1, initial=self.ripple)
        variance = NOISE_PER_STEP**2 * np.maximum(squares, steps**2)
        variance = np.maximum(variance, self.grid.variance(directions))
        if self.basis is not None:
            variance = np.maximum(variance, self.mixed_grid.variance(directions @ self.basis))
        return np.sqrt(variance - squares / 12)  # spreading has added that much


def cells(column: np.ndarray, same: float = 0) -> np.ndarray:
    """How far below and above each tied value its cell reaches: halfway to the next value.

    A gap counts for at most twice the wider one beside it, so no cell bridges two clusters.
    """
    order = np.argsort(column)
    ordered = column[order]
    gaps = np.diff(ordered)
    is_new = gaps > (same or _tolerance(ordered, gaps))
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
