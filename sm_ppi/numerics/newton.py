"""Newton's method for the root of a score."""

from collections.abc import Callable

import numpy as np

from sm_ppi.numerics.rows import Sums

MAX_NEWTON_STEPS = 100


class Diverged(Exception):
    def __init__(self, direction: np.ndarray | None) -> None:
        self.direction = direction  # in which the likelihood has gone flat, if it has


def newton(
    derivatives: Callable[[np.ndarray], Sums], position: np.ndarray, mass: float
) -> np.ndarray:
    """The root of a score. A step of length ``sqrt(mass)`` moves the linear predictor by 1."""
    hessian, score = derivatives(position)
    first = np.trace(hessian) / len(score)
    for _ in range(MAX_NEWTON_STEPS):
        values, vectors = np.linalg.eigh(hessian)
        if not values[0] > 1e-12 * min(first, values[-1] * 1e3):
            raise Diverged(vectors[:, 0] if values[-1] > 1e-6 * first else position)
        step = vectors @ (score @ vectors / values)
        length = np.sqrt(step @ step / mass)
        if length < 1e-7:  # convergence is quadratic, so this last step reaches rounding error
            return position + step
        step /= max(length / 5, 1)
        slope = step @ score
        for _ in range(30):  # back off while the step overshoots the maximum by much
            hessian, score = derivatives(position + step)
            if step @ score > -0.7 * slope:
                break
            step, slope = step / 2, slope / 2
        position = position + step
    raise Diverged(position if np.trace(hessian) < 0.1 * first else None)
