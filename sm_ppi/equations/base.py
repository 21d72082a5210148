"""What a model supplies to the debiasing step, with least squares as the plain case."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.numerics.linalg import whitening
from sm_ppi.numerics.rows import Rows, Source, sum_blocks
from sm_ppi.sampling.sample import Description

# From some rows and their linear predictor: each row's score and curvature (None for 1).
Pieces = Callable[[Rows, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


def residuals(rows: Rows, linear: np.ndarray) -> tuple[np.ndarray, None]:
    return rows.endog - linear, None


@dataclass(frozen=True)
class Linearization:
    """The equation ``sum w z (score - curvature * z'step) = 0``, with ``z = exog @ to_design``.

    A step moves the coefficients from ``params`` by ``basis @ step``.
    """

    params: np.ndarray
    basis: np.ndarray
    to_design: np.ndarray
    pieces: Pieces = residuals

    def score(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        if self.pieces is residuals and not self.params.any():
            return rows.endog, None
        return self.pieces(rows, rows.exog[:, : len(self.params)] @ self.params)

    def row_scores(self, rows: Rows) -> np.ndarray:
        return (rows.exog @ self.to_design) * self.score(rows)[0][:, None]

    def rotated(self, rotation: np.ndarray) -> "Linearization":
        return replace(self, basis=self.basis @ rotation, to_design=self.to_design @ rotation)


@dataclass(frozen=True)
class LeastSquares:
    """Least squares. The other equations override what differs."""

    def solve(self, source: Source, guide: Rows, about: Description, rows: str) -> Linearization:
        """Fit ``source``, to within one Newton step. ``guide`` has rows on the same scale.

        ``rows`` names the source in errors.
        """
        basis = whitening(guide.exog, guide.weights, about.columns)
        return Linearization(np.zeros(len(basis)), basis, basis)

    def predicted_side(
        self, fit: Linearization, gold: Rows, proxy: Rows, everyone: Source, about: Description
    ) -> Callable[[Source], Linearization]:
        """How to linearize the predicted values of a source, in the basis of the gold ``fit``."""
        at_zero = replace(fit, params=np.zeros_like(fit.params))
        return lambda source: at_zero

    def dispersion(self, fit: Linearization, source: Source) -> float:
        """What multiplies the inverse Hessian in the model's own, nonrobust covariance."""
        count, squares = sum_blocks(
            source, lambda rows: (len(rows), np.sum(fit.score(rows)[0] ** 2))
        )
        return squares / (count - len(fit.params))

    def conclude(
        self, fit: Linearization, gold: Source, step: np.ndarray, correction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients after the fit's own step and a correction, and their derivative."""
        return fit.params + fit.basis @ (
            step if correction is None else step + correction
        ), fit.basis
