"""Learners that hunt for what a model missed, by predicting the loss gradient from covariates."""

from typing import Any, Protocol

import numpy as np
from scipy import special

from sm_ppi.learning.seeding import Seeder
from sm_ppi.numerics.cosines import cosine_series
from sm_ppi.rts.statistics.blocks import is_large, row_blocks
from sm_ppi.rts.statistics.splits import ratio, spread

# The log odds that a term matters: for each frequency of one covariate, and for a product of two.
CURVE_LOG_ODDS = np.array([-2.0, -1.0, -2.5, -3.0, -4.0, -4.0])
PRODUCT_LOG_ODDS = -2.0
# For the square and the cube of the fitted values, the terms of Ramsey's RESET.
LINK_LOG_ODDS = np.array([0.0, -1.0])
# In standard deviations of the fitted values. Past it, a power would rest on a few rows.
LINK_REACH = 3.0
# A floor on what the model leaves of a power: it keeps rounding error small where that is nothing.
SMALLEST_POWER = 1e-3
ORDER = len(CURVE_LOG_ODDS)


class Hunter(Protocol):
    def __call__(
        self,
        rows: np.ndarray,
        train: np.ndarray,
        gradient: np.ndarray,
        fitted: np.ndarray,
        test: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """For each split, learn ``gradient`` on ``rows[train]`` and predict ``rows[test]``.

        ``fitted`` holds the model's values on ``rows``: for each split, or once for all.
        """


class CosineSmoother:
    """Curves in each covariate and the fit, and products of pairs, each shrunk by its z-score."""

    def __init__(self, cosines: np.ndarray, basis: np.ndarray) -> None:
        self.cosines, self.basis = cosines, basis
        self.mean_cosines, self.constant = cosines.mean(axis=0), basis.mean(axis=0)
        # What the model already explains of each curve: all of it, for a dummy.
        blocks = row_blocks(len(basis))
        explained = [
            sum(basis[at].T @ cosine_series(column[at], ORDER) for at in blocks)
            for column in cosines.T
        ]
        self.explained = np.hstack(explained) / len(basis)

    def __call__(
        self,
        rows: np.ndarray,
        train: np.ndarray,
        gradient: np.ndarray,
        fitted: np.ndarray,
        test: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        cosines = self.cosines[rows]
        nobs, n_columns = cosines.shape
        unit_gradient = ratio(gradient, np.linalg.norm(gradient, axis=1, keepdims=True), 0.0)

        # A cosine has mean square 1/2 and a product of two has 1/4: hence root 2 and 2.
        curves = cosine_series(cosines, ORDER).reshape(nobs, -1)
        curves -= self.basis[rows] @ self.explained
        on_rows = spread(unit_gradient, train, nobs)
        z_curves = np.sqrt(2) * on_rows @ curves
        learned = np.sqrt(2) * shrink(z_curves, np.tile(CURVE_LOG_ODDS, n_columns)) @ curves.T
        for power, log_odds in zip(_powers(fitted, self.basis[rows]), LINK_LOG_ODDS, strict=True):
            learned += shrink(np.vecdot(on_rows, power), log_odds)[:, None] * power

        centered = cosines - cosines.mean(axis=0)
        product_log_odds = PRODUCT_LOG_ODDS - np.log(n_columns)
        if is_large(len(self.basis)) and n_columns < len(train):
            # The same sums, from products that all splits share. They round differently.
            left, right = np.triu_indices(n_columns, 1)
            pairs = 2 * centered.T[left] * centered.T[right]
            learned += shrink(on_rows @ pairs.T, product_log_odds) @ pairs
            return np.take_along_axis(learned, test, axis=1)
        seen, unseen = centered[train], centered[test]
        z_products = np.triu(2 * (seen * unit_gradient[..., None]).mT @ seen, 1)
        products = 2 * shrink(z_products, product_log_odds)
        return np.take_along_axis(learned, test, axis=1) + np.vecdot(unseen @ products, unseen)


def _powers(fitted: np.ndarray, exog: np.ndarray) -> np.ndarray:
    """What the model leaves of the square and the cube of each fit, with mean square 1."""
    centered = fitted - fitted.mean(axis=1, keepdims=True)
    scores = ratio(centered, centered.std(axis=1, keepdims=True), 0.0).clip(-LINK_REACH, LINK_REACH)
    squares = scores**2
    powers = np.vstack([squares, squares * scores])
    powers -= np.linalg.lstsq(exog.T @ exog, (powers @ exog).T)[0].T @ exog.T
    powers /= np.maximum(powers.std(axis=1, keepdims=True), SMALLEST_POWER)
    return powers.reshape(2, *fitted.shape)


def shrink(z_scores: np.ndarray, log_odds: np.ndarray | float) -> np.ndarray:
    """The posterior mean of an effect that is either zero or normal, up to a factor."""
    return z_scores * special.expit(log_odds + z_scores**2 / 4)


class ScikitHunter:
    """A fresh copy of the user's estimator for each split. A classifier learns the sign."""

    def __init__(self, covariates: np.ndarray, learner: Any) -> None:
        from sklearn.base import clone

        self.covariates = covariates
        self.seeder = Seeder(clone(learner))

    def __call__(
        self,
        rows: np.ndarray,
        train: np.ndarray,
        gradient: np.ndarray,
        fitted: np.ndarray,
        test: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        covariates, predictions = self.covariates[rows], []
        fitted = np.broadcast_to(fitted, (len(train), len(rows)))
        for seen, target, fit, unseen in zip(train, gradient, fitted, test, strict=True):
            features = np.column_stack([covariates, fit])
            predictions.append(self._predict(features[seen], target, features[unseen], rng))
        return np.array(predictions)

    def _predict(
        self, seen: np.ndarray, target: np.ndarray, unseen: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        from sklearn.base import is_classifier

        model = self.seeder.copy(rng)
        if not is_classifier(model):
            return np.ravel(model.fit(seen, target).predict(unseen))
        model.fit(seen, target > 0)
        if hasattr(model, "predict_proba"):
            return model.predict_proba(unseen)[:, -1]
        return model.decision_function(unseen)
