"""Lines, curves and interactions, each shrunk by as much as the data asks."""

import numpy as np
from scipy import linalg, sparse, special

from sm_ppi.learning.spline_basis import AdditiveBasis, strongest_products

MOST_CONTROLS = 500
PENALTY_UPDATES = 4
NEWTON_STEPS = 25
# Penalties are relative to columns of mean square 1 or less. The bounds keep the system solvable.
FIRST_PENALTY, LEAST_PENALTY, MOST_PENALTY = 1.0, 1e-6, 1e8
LEAST_LOGIT_PENALTY = 0.05


def in_effective_rows(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Weights that add up to Kish's effective number of rows, so that uneven ones shrink more."""
    return np.ones(n_rows) if weights is None else weights * weights.sum() / (weights @ weights)


def _design_effects(scores: np.ndarray, groups: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """How much clusters add to the noise in each group of coefficients (Moulton's factor).

    Without it, a curve in a control that is constant within clusters would learn them by heart.
    """
    adds_up = sparse.csc_array((np.ones(len(clusters)), clusters, np.arange(len(clusters) + 1)))
    clustered, alone = (np.bincount(groups, (s**2).sum(axis=0)) for s in (adds_up @ scores, scores))
    return np.maximum(clustered / np.maximum(alone, 1e-300), 1)


class SplineRidge:
    """Ridge regression on an additive spline basis and the products that its residuals call for.

    >>> x = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    >>> learner = SplineRidge().fit(x, np.sin(3 * x[:, 0]) + x[:, 0] * x[:, 1])
    >>> learner.predict(np.array([[0.5, 0.8]])).round(1)
    array([1.4])
    """

    def __init__(self, clusters: np.ndarray | None = None) -> None:
        self.clusters = clusters  # of the rows to be fitted, numbered from 0

    def fit(
        self, controls: np.ndarray, target: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> "SplineRidge":
        weights = in_effective_rows(sample_weight, len(target))
        self._fit_least_squares(controls, target, weights)
        return self

    def predict(self, controls: np.ndarray) -> np.ndarray:
        return self._features(controls) @ self.coef_ + self.intercept_

    def _features(self, controls: np.ndarray) -> np.ndarray:
        return self._with_products(self.basis_.expand(controls) - self.means_)

    def _fit_least_squares(
        self, controls: np.ndarray, target: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Fit, and return the training rows' features."""
        self.basis_ = AdditiveBasis(controls, target)
        features, groups = self.basis_.expand(controls), self.basis_.groups
        self.means_ = features.mean(axis=0)
        features -= self.means_
        self._fit_ridge(features, groups, target, weights)

        residual = target - features @ self.coef_ - self.intercept_
        self.pairs_ = strongest_products(features, self.basis_.coarse, weights * residual)
        if len(self.pairs_):
            features = self._with_products(features)
            own_groups = groups.max() + 1 + np.arange(len(self.pairs_))
            self._fit_ridge(features, np.concatenate([groups, own_groups]), target, weights)
        return features

    def _with_products(self, features: np.ndarray) -> np.ndarray:
        return np.hstack([features, features[:, self.pairs_].prod(axis=2)])

    def _fit_ridge(
        self, features: np.ndarray, groups: np.ndarray, target: np.ndarray, weights: np.ndarray
    ) -> None:
        """One penalty a group, by MacKay's fixed point for the marginal likelihood."""
        n_rows, scale = weights.sum(), np.sqrt(weights)
        means, level = weights @ features / n_rows, weights @ target / n_rows
        features, target = features - means, (target - level) * scale
        features *= scale[:, None]
        gram, moment, total = features.T @ features, target @ features, target @ target
        self.penalty_ = np.full(len(groups), FIRST_PENALTY)
        for _ in range(PENALTY_UPDATES if len(groups) else 0):
            root = linalg.lapack.dpotrf(gram + np.diag(self.penalty_), lower=True)[0]
            inverse_root = linalg.lapack.dtrtri(root, lower=True)[0]
            coef = (inverse_root @ moment) @ inverse_root
            used = 1 - self.penalty_ * np.einsum("ij,ij->j", inverse_root, inverse_root)
            squared_error = max(total - coef @ (moment + self.penalty_ * coef), 1e-12 * total)
            noise = squared_error / max(n_rows - 1 - used.sum(), 1)
            signal = np.bincount(groups, coef**2) + noise / MOST_PENALTY**2
            penalty = noise * np.bincount(groups, used) / signal
            if self.clusters is not None:
                scores = features * (target - features @ coef)[:, None]
                penalty *= _design_effects(scores, groups, self.clusters)
            self.penalty_ = penalty.clip(LEAST_PENALTY, MOST_PENALTY)[groups]
        self.coef_ = np.linalg.solve(gram + np.diag(self.penalty_), moment)
        self.intercept_ = level - means @ self.coef_


class SplineRidgeClassifier(SplineRidge):
    """Logistic regression of a 0/1 target, with the features and penalties of least squares."""

    def fit(
        self, controls: np.ndarray, target: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> "SplineRidgeClassifier":
        weights = in_effective_rows(sample_weight, len(target))
        features = self._fit_least_squares(controls, target, weights)
        features = np.column_stack([np.ones(len(target)), features])
        share = weights @ target / weights.sum()
        # A logit coefficient is a linear one over p (1 - p), which is also the noise's variance.
        penalty = np.concatenate(
            [[0], np.maximum(self.penalty_, LEAST_LOGIT_PENALTY) * share * (1 - share)]
        )
        coef = np.zeros(len(penalty))
        coef[0] = special.logit(share)
        damping = min(1.0, 8 * share * (1 - share))  # a full first step overshoots for a rare class
        for _ in range(NEWTON_STEPS):
            chance = special.expit(features @ coef)
            gradient = (weights * (target - chance)) @ features - penalty * coef
            weighted = features * np.sqrt(weights * chance * (1 - chance) + 1e-10)[:, None]
            step = np.linalg.solve(weighted.T @ weighted + np.diag(penalty), gradient)
            coef += damping * step
            damping = min(1.0, 2 * damping)
            if gradient @ step < 0.1:  # twice the gain in log likelihood
                break
        self.intercept_, self.coef_ = coef[0], coef[1:]
        return self

    def predict_proba(self, controls: np.ndarray) -> np.ndarray:
        chance = special.expit(super().predict(controls))
        return np.column_stack([1 - chance, chance])

    def predict(self, controls: np.ndarray) -> np.ndarray:
        return self.predict_proba(controls).argmax(axis=1)


class LineRidge(SplineRidge):
    """The lines alone, under one penalty."""

    def _fit_least_squares(
        self, controls: np.ndarray, target: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        self.means_ = controls.mean(axis=0)
        self.scales_ = np.where(np.ptp(controls, axis=0) > 0, controls.std(axis=0), np.inf)
        lines = self._features(controls)
        self._fit_ridge(lines, np.zeros(lines.shape[1], int), target, weights)
        return lines

    def _features(self, controls: np.ndarray) -> np.ndarray:
        return (controls - self.means_) / self.scales_


class LineRidgeClassifier(LineRidge, SplineRidgeClassifier):
    """Logistic regression on the lines."""
