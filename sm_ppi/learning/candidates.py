"""One estimator, copied and seeded for every fit, that predicts a conditional mean."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sm_ppi.learning.default_stack import Splines
from sm_ppi.learning.features import Features, Form
from sm_ppi.learning.seeding import Seeder

OVERSHOOT = 0.25  # of the training range, that a default candidate may predict past either end


@dataclass(frozen=True)
class Split:
    """Positions of the rows to learn from and to predict, and what is known of the former."""

    train: np.ndarray
    test: np.ndarray
    target: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class Candidate:
    """``levels`` are the target's values if the estimator gets them as classes 0, 1, ...

    ``weight_keyword`` is the argument of ``fit`` that takes weights, if it has one.
    """

    name: str
    seeder: Seeder
    form: Form = "numbers"
    levels: np.ndarray | None = None
    weight_keyword: str | None = None
    takes_missing: bool = False

    @property
    def is_default(self) -> bool:
        return self.form == "filled"

    def mean(self, features: Features, split: Split, rng: np.random.Generator) -> np.ndarray:
        target = split.target
        if target.min() == target.max():  # classifiers refuse this, and a rare outcome causes it
            return np.full(len(split.test), target[0])
        if self.levels is not None:
            low, high = self.levels
            return low + (high - low) * self.chances(features, split, self.levels, rng)[:, 1]
        test = features.rows(self.form, split.test)
        if not self.is_default:
            fitted = self._fitted(features, split, target, rng)
            return np.asarray(fitted.predict(test), float).ravel()
        # Two values become 0 and 1, and a control miscoded as 999 is not extrapolated.
        low, span = target.min(), np.ptp(target)
        fitted = self._fitted(features, split, (target - low) / span, rng)
        return low + span * fitted.predict(test).clip(-OVERSHOOT, 1 + OVERSHOOT)

    def chances(
        self, features: Features, split: Split, levels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Rows x levels. A regressor learns each level's indicator."""
        flags = split.target[:, None] == levels
        if self.levels is None:
            splits = (replace(split, target=1.0 * each) for each in flags.T)
            return np.column_stack([self.mean(features, each, rng) for each in splits])
        chances, is_seen = np.zeros((len(split.test), len(levels))), flags.any(axis=0)
        chances[:, is_seen] = 1
        if is_seen.sum() > 1:
            fitted = self._fitted(features, split, flags[:, is_seen].argmax(axis=1), rng)
            chances[:, is_seen] = fitted.predict_proba(features.rows(self.form, split.test))
        return chances

    def _fitted(
        self, features: Features, split: Split, target: np.ndarray, rng: np.random.Generator
    ) -> Any:
        estimator, train = self.seeder.copy(rng), split.train
        options: dict[str, Any] = {}
        if isinstance(estimator, Splines):
            estimator.clusters = split.groups
        if split.weights is not None and self.weight_keyword:
            options[self.weight_keyword] = split.weights / split.weights.mean()
        elif split.weights is not None:
            order = np.lexsort((split.weights, target))  # so that the rows' own order matters less
            drawn = order[_drawn_by_weight(split.weights[order], rng)]
            if self.levels is not None:  # no class may go missing
                lost = np.setdiff1d(target, target[drawn])
                drawn = np.r_[drawn, np.flatnonzero(np.isin(target, lost))]
            train, target = train[drawn], target[drawn]
        estimator.fit(features.rows(self.form, train), target.copy(), **options)
        return estimator


def weight_keyword(estimator: Any) -> str | None:
    if isinstance(steps := getattr(estimator, "steps", None), list):  # a pipeline
        inner = weight_keyword(steps[-1][1])
        return inner and f"{steps[-1][0]}__{inner}"
    if hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions"):
        return weight_keyword(estimator.estimator)
    has_it = "sample_weight" in inspect.signature(estimator.fit).parameters
    return "sample_weight" if has_it else None


def _drawn_by_weight(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: each row appears as often as its weight says, give or take one."""
    marks = (np.arange(len(weights)) + rng.random()) * weights.mean()
    return weights.cumsum()[:-1].searchsorted(marks, "right")
