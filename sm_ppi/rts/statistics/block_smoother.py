"""``CosineSmoother`` from sums over blocks of rows. Arrays here have the rows on the last axis."""

from collections.abc import Iterable

import numpy as np

from sm_ppi.rts.statistics.learners import (
    CURVE_LOG_ODDS,
    LINK_LOG_ODDS,
    LINK_REACH,
    ORDER,
    PRODUCT_LOG_ODDS,
    SMALLEST_POWER,
    CosineSmoother,
    shrink,
)
from sm_ppi.rts.statistics.splits import ratio


class BlockSmoother:
    """The smoother, trained for several splits in one pass over the rows.

    ``fits`` holds each split's coefficients. ``lessons`` gives each block, flags of the splits that
    train on it, and their gradients there, which over a half must be orthogonal to the basis.
    """

    def __init__(
        self,
        smoother: CosineSmoother,
        fits: np.ndarray,
        lessons: Iterable[tuple[slice, np.ndarray, np.ndarray]],
    ) -> None:
        self.smoother = smoother
        (nobs, n_columns), (n_splits, rank) = smoother.cosines.shape, fits.shape
        # The basis is orthonormal and spans the constant, so a fit's moments need no pass.
        centered = fits - np.outer(fits @ smoother.constant, smoother.constant)
        self.unit_fits = ratio(centered, np.linalg.norm(centered, axis=1, keepdims=True), 0.0)

        squares, curves = np.zeros(n_splits), np.zeros((n_splits, ORDER * n_columns))
        products = np.zeros((n_splits, n_columns, n_columns))
        links, power_squares = np.zeros((2, 2, n_splits))
        power_fits = np.zeros((2, n_splits, rank))
        for at, splits, gradient in lessons:
            powers = self._powers(at, slice(None))
            power_fits += powers @ smoother.basis[at] / nobs
            power_squares += np.vecdot(powers, powers) / nobs
            squares[splits] += np.vecdot(gradient, gradient)
            links[:, splits] += np.vecdot(powers[:, splits], gradient)
            curves[splits] += gradient @ self._curves(at).T
            cosines = self._centered(at)
            products[splits] += (gradient[:, None] * cosines) @ cosines.T

        unit = ratio(np.ones(n_splits), np.sqrt(squares), 0.0)[:, None]
        left = power_squares - np.vecdot(power_fits, power_fits)
        sizes = np.sqrt(np.maximum(left, SMALLEST_POWER**2))
        self.links = shrink(unit.T * links / sizes, LINK_LOG_ODDS[:, None]) / sizes
        z_curves = np.sqrt(2) * unit * curves
        self.curves = np.sqrt(2) * shrink(z_curves, np.repeat(CURVE_LOG_ODDS, n_columns))
        z_products = np.triu(2 * unit[..., None] * products, 1)
        self.products = 2 * shrink(z_products, PRODUCT_LOG_ODDS - np.log(n_columns))

    def predict(self, at: slice, splits: np.ndarray) -> np.ndarray:
        """The predictions of the flagged splits, up to a linear function of the model's columns."""
        cosines = self._centered(at)
        return (
            self.curves[splits] @ self._curves(at)
            + np.einsum("ks,ksn->sn", self.links[:, splits], self._powers(at, splits))
            + np.einsum("sjn,jn->sn", self.products[splits] @ cosines, cosines)
        )

    def _centered(self, at: slice) -> np.ndarray:
        return (self.smoother.cosines[at] - self.smoother.mean_cosines).T

    def _curves(self, at: slice) -> np.ndarray:
        """``cosine_series`` by frequency and then covariate, in place: it is the inner loop."""
        first = self.smoother.cosines[at].T
        curves, twice = np.empty((ORDER, *first.shape)), 2 * first
        curves[0] = first
        for k in range(1, ORDER):
            np.multiply(twice, curves[k - 1], out=curves[k])
            curves[k] -= curves[k - 2] if k > 1 else 1
        return curves.reshape(-1, first.shape[1])

    def _powers(self, at: slice, splits: np.ndarray | slice) -> np.ndarray:
        scores = (self.unit_fits[splits] @ self.smoother.basis[at].T).clip(-LINK_REACH, LINK_REACH)
        squares = scores**2
        return np.stack([squares, squares * scores])
