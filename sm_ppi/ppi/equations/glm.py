"""Logit, probit and Poisson likelihoods, and Newton's method over a source of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sm_ppi.design.rows import Rows, Source, Sums, sum_blocks
from sm_ppi.design.sample import Description, whitening
from sm_ppi.ppi.equations.base import LeastSquares, Linearization
from sm_ppi.ppi.linalg import times

_MAX_STEPS = 100


def _normal_density(linear: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * linear**2) / np.sqrt(2 * np.pi)


def _inverse_mills(linear: np.ndarray) -> np.ndarray:
    return np.sqrt(2 / np.pi) / special.erfcx(-linear / np.sqrt(2))


@dataclass(frozen=True)
class Likelihood(LeastSquares):
    link: str  # "logit", "probit" or "poisson"

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, np.inf if self.link == "poisson" else 1.0

    def response(self, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and its first two derivatives."""
        if self.link == "poisson":
            return (np.exp(linear),) * 3
        if self.link == "probit":
            density = _normal_density(linear)
            return special.ndtr(linear), density, -linear * density
        mean = special.expit(linear)
        slope = mean * special.expit(-linear)
        return mean, slope, slope * (1 - 2 * mean)

    def pieces(self, rows: Rows, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first derivative of the log likelihood, and minus the second."""
        y, linear = rows.endog, linear if rows.offset is None else linear + rows.offset
        if self.link == "poisson":
            mean = np.exp(np.minimum(linear, 300))
            return y - mean, mean
        if self.link == "logit":
            odds = np.exp(np.clip(linear, -300, 300))
            failure = 1 / (1 + odds)
            return (y - (1 - y) * odds) * failure, odds * failure * failure
        up, down = _inverse_mills(linear), _inverse_mills(-linear)
        curvature = y * up * (up + linear) + (1 - y) * down * (down - linear)
        return y * up - (1 - y) * down, np.maximum(curvature, 0)

    def dispersion(self, fit: Linearization, source: Source) -> float:
        return 1.0

    def _start(self, source: Source, basis: np.ndarray) -> np.ndarray:
        """Least squares on the link of the outcome, shrunk towards its mean."""
        mass, total = sum_blocks(source, lambda b: (b.masses.sum(), b.masses @ b.endog))
        typical = np.clip(total / mass, 1e-10, self.domain[1] - 1e-10)
        link = {"logit": special.logit, "probit": special.ndtri, "poisson": np.log}[self.link]

        def of_block(block: Rows) -> Sums:
            target = link((block.endog + typical) / 2) - (
                0 if block.offset is None else block.offset
            )
            design = block.exog @ basis
            return design.T * block.masses @ design, block.weighted(target) @ design

        return np.linalg.lstsq(*sum_blocks(source, of_block))[0]

    def derivatives(self, source: Source, basis: np.ndarray, position: np.ndarray) -> Sums:
        """The Hessian, the score and the total weight, at ``basis @ position``."""

        def of_block(block: Rows) -> Sums:
            design = times(block.exog, basis)
            score, curvature = self.pieces(block, design @ position)
            total = block.weighted(score) @ design
            design *= np.sqrt(block.weighted(curvature))[:, None]
            return design.T @ design, total, block.masses.sum()

        return sum_blocks(source, of_block)

    def solve(self, source: Source, guide: Rows, about: Description, rows: str) -> Linearization:
        basis = whitening(guide.exog, guide.weights, about.columns)
        try:
            position = newton(
                lambda at: self.derivatives(source, basis, at)[:2],
                self._start(source, basis),
                guide.masses.sum(),
            )
        except Diverged as error:
            raise ValueError(self._why_diverged(error, basis, guide, about, rows)) from None
        return Linearization(basis @ position, basis, basis, self.pieces)

    @staticmethod
    def _why_diverged(
        error: "Diverged", basis: np.ndarray, guide: Rows, about: Description, rows: str
    ) -> str:
        if error.direction is None:
            return (
                f"the fit to the {rows} rows did not converge in {_MAX_STEPS} steps. Look for "
                f"extreme values of {about.outcome!r}, the covariates or the offset."
            )
        sizes = np.abs(basis @ error.direction) * guide.exog.std(axis=0)
        culprits = [
            about.columns[j] for j in np.argsort(-sizes)[:4] if sizes[j] > 0.2 * sizes.max()
        ]
        way_out = (
            "Use method='tuned'."
            if rows != "labeled"
            else ("Label more rows, merge levels, or drop the term.")
        )
        return (
            f"separation in the {rows} rows: {', '.join(map(repr, culprits or about.columns))} "
            f"predicts {about.outcome!r} perfectly on some or all of them, so a coefficient would "
            f"be infinite. {way_out}"
        )

    def predicted_side(
        self, fit: Linearization, gold: Rows, proxy: Rows, everyone: Source, about: Description
    ) -> Callable[[Source], Linearization]:
        """One Newton step from the gold fit, which is finite even under separation."""
        if about.column_is_predicted.any():
            # A wild predicted regressor must not get an exponential weight.
            fitted = gold.exog @ fit.params
            low, high = fitted.min() - 1, fitted.max() + 1
            fit = replace(fit, pieces=lambda rows, at: self.pieces(rows, np.clip(at, low, high)))
        return lambda source: fit


class Diverged(Exception):
    def __init__(self, direction: np.ndarray | None) -> None:
        self.direction = direction  # in which the likelihood has gone flat, if it has


def newton(
    derivatives: Callable[[np.ndarray], Sums], position: np.ndarray, mass: float
) -> np.ndarray:
    """The root of a score. A step of length ``sqrt(mass)`` moves the linear predictor by 1."""
    hessian, score = derivatives(position)
    first = np.trace(hessian) / len(score)
    for _ in range(_MAX_STEPS):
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
