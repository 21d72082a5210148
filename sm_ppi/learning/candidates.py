"""One estimator, copied and seeded for every fit, that predicts a conditional mean."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sm_ppi.learning.default_stack import DefaultStack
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
    shared: dict[str, Any] = field(default_factory=dict, init=False)  # between candidates

    def indicators(self, levels: np.ndarray) -> list["Split"]:
        if "indicators" not in self.shared:
            flags = 1.0 * (self.target == levels[:, None])
            self.shared["indicators"] = [replace(self, target=each) for each in flags]
        return self.shared["indicators"]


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

    def mean(self, features: Features, split: Split, rng: np.random.Generator) -> np.ndarray:
        target = split.target
        if target.min() == target.max():  # classifiers refuse this, and a rare outcome causes it
            return np.full(len(split.test), target[0])
        return self._varying_mean(features, split, rng)

    def _varying_mean(
        self, features: Features, split: Split, rng: np.random.Generator
    ) -> np.ndarray:
        if self.levels is not None:
            low, high = self.levels
            return low + (high - low) * self.chances(features, split, self.levels, rng)[:, 1]
        fitted = self._fitted(features, split, split.target, rng)
        return np.asarray(fitted.predict(features.rows(self.form, split.test)), float).ravel()

    def chances(
        self, features: Features, split: Split, levels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Rows x levels. A regressor learns each level's indicator."""
        if self.levels is None:
            return np.column_stack([self.mean(features, s, rng) for s in split.indicators(levels)])
        flags = split.target[:, None] == levels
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


@dataclass(frozen=True)
class DefaultCandidate(Candidate):
    """The one of the default stack that is called ``kind``."""

    kind: str = ""
    is_binary: bool = False

    def _varying_mean(
        self, features: Features, split: Split, rng: np.random.Generator
    ) -> np.ndarray:
        # Two values become 0 and 1, and a control miscoded as 999 is not extrapolated.
        low, span = split.target.min(), np.ptp(split.target)
        if "stack" not in split.shared:
            controls = features.rows("filled", np.concatenate([split.train, split.test]))
            split.shared["stack"] = DefaultStack(
                controls, (split.target - low) / span, split.weights, split.groups, self.is_binary
            )
        return low + span * getattr(split.shared["stack"], self.kind).clip(
            -OVERSHOOT, 1 + OVERSHOOT
        )

    def chances(
        self, features: Features, split: Split, levels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        chances = super().chances(features, split, levels, rng)
        return chances / chances.sum(axis=1, keepdims=True)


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
