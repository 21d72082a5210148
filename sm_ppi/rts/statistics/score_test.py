"""The score test of a linear model against the direction that a learner found on other rows."""

import numpy as np

from sm_ppi.rts.statistics.learners import Hunter
from sm_ppi.rts.statistics.losses import Loss
from sm_ppi.rts.statistics.regression import leverages, residuals
from sm_ppi.rts.statistics.splits import random_split, ratio
from sm_ppi.rts.subsampling import stream

N_STORED_SPLITS = 8
# Below this share of its size, what is left of a prediction is rounding error.
NOTHING_LEFT = 1e-6


class ScoreTest:
    """On the full sample, each half gets its own fit. Subsamples borrow gradients from such fits.

    A fit to half a subsample is far noisier than one to half the data. That noise would make the
    splits look less dependent than they are, and the test would reject too often.
    """

    def __init__(self, basis: np.ndarray, endog: np.ndarray, loss: Loss, hunter: Hunter) -> None:
        self.basis, self.endog, self.loss, self.hunter = basis, endog, loss, hunter
        self.stored = np.empty((N_STORED_SPLITS, len(endog)))
        rng = stream(0)
        for gradient in self.stored:
            for half in random_split(len(endog), 1, rng):
                gradient[half] = loss.fit(basis[half], endog[half])[1]

    def z_scores(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        train, test = random_split(len(rows), n_splits, rng)
        z_scores = self._refitted if len(rows) == len(self.endog) else self._borrowed
        return z_scores(rows, train, test, rng)

    def _refitted(
        self, rows: np.ndarray, train: np.ndarray, test: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        _, seen = self.loss.fit(self.basis[rows[train]], self.endog[rows[train]])
        prediction = self.hunter(rows, train, seen, test, rng)
        exog = self.basis[rows[test]]
        resid, gradient = self.loss.fit(exog, self.endog[rows[test]])
        # With these weights, the error in the fitted coefficients leaves the score unmoved.
        new = residuals(exog, prediction, self.loss.curvature(resid))
        return _studentize(prediction, new, gradient, np.maximum(1 - leverages(exog), NOTHING_LEFT))

    def _borrowed(
        self, rows: np.ndarray, train: np.ndarray, test: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        first, second = rng.integers(N_STORED_SPLITS, size=(2, len(train), 1))
        seen = _centered(self.stored[first, rows[train]])
        prediction = self.hunter(rows, train, seen, test, rng)
        return _studentize(prediction, _centered(prediction), self.stored[second, rows[test]], 1.0)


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
