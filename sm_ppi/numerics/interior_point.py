"""Regression quantiles by a primal-dual interior point method, with Mehrotra's corrector.

The dual problem is to maximize ``y'a`` subject to ``X'a = (1 - q) X'1 - tilt`` and
``0 <= a <= 1``. Its multipliers are the coefficients, at which the summed score is ``-tilt``.
"""

import numpy as np
from scipy.linalg import lapack

TOLERANCE = 1e-11  # of the duality gap, for each row
_USUAL_STEPS = 25
_MAX_STEPS = 500


class Infeasible(Exception):
    """No coefficients give that score, or the method did not find them."""


def _longest_step(ratio: np.ndarray) -> float:
    """How far positive values can go, given their relative changes."""
    return min(1.0, 0.9995 / max(-ratio.min(), 1e-300))


def regression_quantile(
    design: np.ndarray,
    outcome: np.ndarray,
    q: float,
    tilt: np.ndarray | float = 0.0,
    tolerance: float = TOLERANCE,
) -> np.ndarray:
    """Rows must be multiplied by their weights already, and the design roughly orthonormal."""
    rows = np.ascontiguousarray(design.T)
    start = np.linalg.lstsq(rows @ design, rows @ outcome)[0]
    errors = outcome - start @ rows
    if not (scale := np.abs(errors).mean()) > 1e-14 * np.abs(outcome).mean():
        return start
    target = errors / scale
    goal = (1 - q) * rows.sum(axis=1) - tilt
    used, spare = np.full(len(target), 1 - q), np.full(len(target), q)
    above, below = np.maximum(target, 0) + 0.1, np.maximum(-target, 0) + 0.1
    position, rooted = np.zeros(len(rows)), np.empty_like(rows)
    for step in range(_MAX_STEPS):
        shortfall = goal - rows @ used
        gap = used @ below + spare @ above
        if gap < tolerance * len(target) and np.abs(shortfall).max() < 1e-7 * (
            1 + np.abs(goal).max()
        ):
            return _at_vertex(design, outcome, start + scale * position, scale)
        ease = 1 / (below / used + above / spare)
        np.multiply(rows, np.sqrt(ease), out=rooted)
        gram = rooted @ rooted.T
        factor, failed = lapack.dpotrf(gram + 1e-14 * np.diag(gram.diagonal()))
        if failed or not gap < 1e12 * len(target):
            break
        pull_down: np.ndarray | float = 0.0
        pull_up: np.ndarray | float = 0.0
        for is_corrector in (False, True):
            force = (above - below) + pull_down - pull_up
            move = lapack.dpotrs(factor, rows @ (ease * force) - shortfall)[0]
            change = ease * (force - move @ rows)
            of_used, of_spare = change / used, -change / spare
            d_below = pull_down - below * (1 + of_used)
            d_above = pull_up - above * (1 + of_spare)
            primal = min(_longest_step(of_used), _longest_step(of_spare))
            dual = min(_longest_step(d_below / below), _longest_step(d_above / above))
            if not is_corrector:
                reached = (used + primal * change) @ (below + dual * d_below)
                reached += (spare - primal * change) @ (above + dual * d_above)
                centering = (reached / gap) ** 3 * gap / (2 * len(target))
                pull_down = (centering - change * d_below) / used
                pull_up = (centering + change * d_above) / spare
        if step >= _USUAL_STEPS and min(primal, dual) < 0.9:  # hemmed in, as among many ties
            primal, dual = 0.9 * primal, 0.9 * dual
        used, spare = used + primal * change, spare - primal * change
        below, above = below + dual * d_below, above + dual * d_above
        position = position + dual * move
    raise Infeasible


def _at_vertex(
    design: np.ndarray, outcome: np.ndarray, position: np.ndarray, scale: float
) -> np.ndarray:
    """Pass exactly through the rows that the solution all but passes through."""
    errors = outcome - design @ position
    on = np.abs(errors) < 1e-7 * scale
    return (
        position + np.linalg.lstsq(design[on], errors[on], rcond=1e-8)[0] if on.any() else position
    )
