"""The score test of a linear model against the direction that a learner found on other rows."""

from functools import partial

import numpy as np

from sm_ppi.learning.subsampling import stream
from sm_ppi.rts.statistics.base import Imitation
from sm_ppi.rts.statistics.learners import Hunter
from sm_ppi.rts.statistics.losses import Loss
from sm_ppi.rts.statistics.regression import coefficients, leverages, residuals
from sm_ppi.rts.statistics.splits import random_split, ratio

N_STORED_SPLITS = 8
# Below this share of its size, what is left of a prediction is rounding error.
NOTHING_LEFT = 1e-6


class ScoreTest:
    """On the full sample, each half gets its own fit. Subsamples borrow their gradients.

    A fit to half a subsample is far noisier than one to half the data. That noise would make the
    splits look less dependent than they are, and the test would reject too often.
    """

    def __init__(
        self,
        basis: np.ndarray,
        fitted: np.ndarray,
        resid: np.ndarray,
        scale: np.ndarray,
        weights: np.ndarray,
        loss: Loss,
        hunter: Hunter,
    ) -> None:
        self.basis, self.fitted, self.endog = basis, fitted, resid
        self.loss, self.hunter = loss, hunter
        self.scale, self.weights = scale, weights

    def z_scores(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        train, test = random_split(len(rows), n_splits, rng)
        exog, endog = self.basis[rows[train]], self.endog[rows[train]]
        resid, seen = self.loss.fit(exog, endog)
        # The first half's own fit: that of all rows would show the learner the other's outcomes.
        fitted = self.fitted[rows] + coefficients(exog, endog - resid) @ self.basis[rows].T
        prediction = self.hunter(rows, train, seen, fitted, test, rng)
        exog, scale = self.basis[rows[test]], self.scale[rows[test]]
        resid, gradient = self.loss.fit(exog, self.endog[rows[test]], scale)
        # With these weights, the error in the fitted coefficients leaves the score unmoved.
        weights = self.weights[rows[test]]
        new = weights * residuals(exog, prediction, weights * self.loss.curvature(resid, scale))
        return _studentize(prediction, new, gradient, np.maximum(1 - leverages(exog), NOTHING_LEFT))

    def imitate(self, n_splits: int) -> Imitation:
        if self.loss.is_linear:
            # An outlier tilts each half's fit its own way. The score cancels such a tilt, and a
            # subsample would take it for noise. So it gets the gradients of the fit to all rows.
            return partial(self._borrowed, self.endog[None])
        stored, rng = np.empty((N_STORED_SPLITS, len(self.endog))), stream(0)
        for gradient in stored:
            for half in random_split(len(self.endog), 1, rng):
                gradient[half] = self.loss.fit(self.basis[half], self.endog[half])[1]
        return partial(self._borrowed, stored)

    def _borrowed(
        self, stored: np.ndarray, rows: np.ndarray, splits: range, rng: np.random.Generator
    ) -> np.ndarray:
        train, test = random_split(len(rows), len(splits), rng)
        first, second = rng.integers(len(stored), size=(2, len(train), 1))
        seen = _centered(stored[first, rows[train]])
        prediction = self.hunter(rows, train, seen, self.fitted[None, rows], test, rng)
        new = self.weights[rows[test]] * _centered(prediction)
        return _studentize(prediction, new, stored[second, rows[test]], 1.0)


def _centered(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=1, keepdims=True)


def _studentize(
    prediction: np.ndarray, new: np.ndarray, gradient: np.ndarray, unfitted: np.ndarray | float
) -> np.ndarray:
    """The score of the prediction's ``new`` part, over its HC3 standard error."""
    scores = new * gradient
    z_scores = ratio(scores.sum(axis=1), np.linalg.norm(scores / unfitted, axis=1))
    is_new = np.abs(new).max(axis=1) > NOTHING_LEFT * np.abs(prediction).max(axis=1)
    return np.where(is_new, z_scores, np.nan)
