"""The steps of a grid that a rotation has mixed up, so that no column has ties."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

# Normal noise of this many steps leaves no ripple that a dip could show.
NOISE_PER_STEP = 0.5
ROWS_COMPARED = 300
# More repeated rows than this are a sign of a grid, and no accident of bookkeeping.
FEW_REPEATS = 4
BLOCK, MOST_ROWS, MOST_COLUMNS = 10, 2000, 300
# A fit is exact if it leaves this share of the spread. Chance leaves ten times as much.
EXACT = 0.01


class Grid:
    """What the distances between whole rows say. Rows within ``same`` must be adjacent."""

    def __init__(self, points: np.ndarray, same: float, rng: np.random.Generator) -> None:
        repeats = np.append(False, np.abs(np.diff(points, axis=0)).max(axis=1) < same)
        self.step, self.nearby = common_step(rng.permutation(points)[:ROWS_COMPARED], same), None
        if not self.step and repeats.sum() > FEW_REPEATS:
            distinct = rng.permutation(points[~repeats])[:ROWS_COMPARED]
            centers = rng.choice(points[repeats], ROWS_COMPARED)
            nearest = np.argsort(cdist(centers, distinct))[:, : 2 + len(distinct) // 5]
            self.nearby = distinct, nearest

    def variance(self, directions: np.ndarray) -> np.ndarray:
        """Of the noise that hides the grid along each direction."""
        if not self.nearby:
            return (NOISE_PER_STEP * self.step) ** 2 * np.vecdot(directions, directions)
        distinct, nearest = self.nearby
        return np.median((directions @ distinct.T)[:, nearest].var(axis=2, ddof=1), axis=1)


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
    """A basis, in rows, of the directions near the ``hunted`` ones in which rows tie.

    Near such a direction, the rows of a dense block differ by the tilt alone.
    """
    points, width = points[:: len(points) // MOST_ROWS + 1], points.shape[1]
    n_blocks, axes = width // (BLOCK - 1) + 2, [np.zeros(width)]
    for start in hunted if width <= MOST_COLUMNS and n_blocks * BLOCK <= len(points) else ():
        blocks = np.argsort(points @ start)[: len(points) // BLOCK * BLOCK].reshape(-1, BLOCK)
        densest = points[blocks[np.argsort(np.ptp((points @ start)[blocks], axis=1))[:n_blocks]]]
        within = np.vstack(densest - densest.mean(axis=1, keepdims=True))
        along = within @ start
        axis = start - np.linalg.lstsq(within - np.outer(along, start), along, 1e-6)[0]
        if np.linalg.norm(within @ axis) < EXACT * np.linalg.norm(along):
            axes.append(axis)
    _, sizes, basis = np.linalg.svd(axes, full_matrices=False)
    return basis[sizes > EXACT]
