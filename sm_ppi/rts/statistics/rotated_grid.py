"""The steps of a grid that a rotation has mixed up, so that no column has ties."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from sm_ppi.learning.subsampling import stream

# Normal noise of this many steps leaves no ripple that a dip could show.
NOISE_PER_STEP = 0.5
ROWS_COMPARED, N_CENTERS = 300, 99
REACH = 0.2  # of the distinct rows, which crowd together when components are dropped
# More repeated rows than this are a sign of a grid. Below this share it is a fine one, or they are
# duplicated records, and the noise is less in proportion.
FEW_REPEATS, COARSE_SHARE = 4, 0.1
SPARE_PAIRS, MOST_ROWS, MOST_COLUMNS = 10, 2000, 300
# A fit is exact if it leaves this share of the spread. Chance leaves ten times as much.
EXACT = 0.01


class Grid:
    """What the distances between rows say. Rows within ``same`` of each other must be adjacent."""

    def __init__(self, points: np.ndarray, same: float) -> None:
        rng, repeats = (
            stream(0),
            np.append(False, np.abs(np.diff(points, axis=0)).max(axis=1) < same),
        )
        self.step, self.share = common_step(rng.permutation(points)[:ROWS_COMPARED], same), 0.0
        if not self.step and repeats.sum() > FEW_REPEATS:
            self.share = min(repeats.mean() / COARSE_SHARE, 1)
            self.distinct = rng.permutation(points[~repeats])[:ROWS_COMPARED]
            distances = cdist(self.distinct, rng.choice(points[repeats], N_CENTERS))
            self.count = min(2 + int(REACH * len(distances)), len(distances))
            self.is_near = 1.0 * (distances.argsort(axis=0).argsort(axis=0) < self.count)

    def variance(self, directions: np.ndarray) -> np.ndarray:
        """Of noise that hides the grid: half a step, or the spread of the rows within reach."""
        if not self.share:
            return (NOISE_PER_STEP * self.step) ** 2 * np.vecdot(directions, directions)
        along = directions @ self.distinct.T
        squares = along**2 @ self.is_near - (along @ self.is_near) ** 2 / self.count
        return self.share * np.median(squares, axis=1).clip(0) / max(self.count - 1, 1)


def common_step(points: np.ndarray, same: float) -> float:
    """The step of a square grid in any rotation, whose square divides every squared distance."""
    squares = np.sort(pdist(points, "sqeuclidean"))
    squares = squares[squares > same**2]
    squares = squares[: len(squares) // 4 + 1]  # short ones, which no outlier is in
    gaps = np.diff(squares, prepend=0)
    unit = gaps[gaps > same * squares].min(initial=np.inf)
    fits = len(squares) and np.abs(squares / unit - np.round(squares / unit)).max() < 1e-3
    return float(np.sqrt(unit)) if fits else 0.0


def tied_axes(points: np.ndarray, hunted: np.ndarray) -> np.ndarray:
    """Each direction near the ``hunted`` ones in which rows tie, one to a row.

    Near such a direction, the closest pairs of rows differ by the tilt alone.
    """
    points, width = points[:: len(points) // MOST_ROWS + 1], points.shape[1]
    # Pairs are a hundredth of the rows apart, so that chance and rounding do not pick them.
    lag, n_pairs = len(points) // 100 + 1, width + SPARE_PAIRS
    axes: list[np.ndarray] = []
    for start in hunted if width <= MOST_COLUMNS and n_pairs + lag <= len(points) else ():
        ordered = points[np.argsort(points @ start)]
        differences = ordered[lag:] - ordered[:-lag]
        within = differences[np.argsort(differences @ start)[:n_pairs]]
        along = within @ start
        axis = start - np.linalg.lstsq(within - np.outer(along, start), along, 1e-6)[0]
        if np.linalg.norm(within @ axis) < EXACT * np.linalg.norm(along):
            axis /= np.linalg.norm(axis)
            axes += [axis] * all(abs(axis @ other) < 1 - EXACT**2 for other in axes)
    return np.reshape(axes, (-1, width))
