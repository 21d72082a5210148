"""The default candidates. Each finds a shape that the others miss.

A calibrated fit trains each about 1,400 times, so they take milliseconds. They draw no random
numbers, and do not depend on the units of the controls.
"""

from typing import Any, Self

import numpy as np

from sm_ppi.learning.features import distinct_columns
from sm_ppi.learning.spline_ridge import (
    LineRidge,
    LineRidgeClassifier,
    SplineRidge,
    SplineRidgeClassifier,
    in_effective_rows,
)

LEAST_LEAF = 10
# A split counts if it explains this many times the noise's variance: about three standard errors.
LEAST_GAIN = 10
RULE_LEAVES = 4


def default_candidates(is_binary: bool) -> dict[str, Any]:
    kinds = {
        "lines": Lines,
        "splines": Splines,
        "index": IndexCurve,
        "rules": TreeRules,
        "trees": BoostedTrees,
    }
    return {name: kind(is_binary) for name, kind in kinds.items()}


class Splines:
    """Curves in each control, and products of two. A 0/1 target's predictions are chances."""

    kinds: tuple[Any, Any] = SplineRidge, SplineRidgeClassifier
    clusters: np.ndarray | None = None  # of the rows to be fitted

    def __init__(self, is_binary: bool = False) -> None:
        self.is_binary = is_binary

    def fit(self, controls: np.ndarray, target: np.ndarray, sample_weight: Any = None) -> Self:
        features = self._find_features(controls, target, sample_weight)
        spline = self.kinds[self.is_binary](self.clusters)
        self.spline_: Any = spline.fit(features, target, sample_weight)
        return self

    def predict(self, controls: np.ndarray) -> np.ndarray:
        features, spline = self._features(controls), self.spline_
        return spline.predict_proba(features)[:, 1] if self.is_binary else spline.predict(features)

    def _find_features(self, controls: np.ndarray, target: np.ndarray, weights: Any) -> np.ndarray:
        """Learn the features, and return those of the training rows."""
        return controls

    def _features(self, controls: np.ndarray) -> np.ndarray:
        return controls


class Lines(Splines):
    """Ridge or logistic regression."""

    kinds = LineRidge, LineRidgeClassifier


class IndexCurve(Splines):
    """A curve in the linear prediction, which as products would take a term for every pair."""

    def _find_features(self, controls: np.ndarray, target: np.ndarray, weights: Any) -> np.ndarray:
        index = LineRidge(self.clusters).fit(controls, target, weights).predict(controls)[:, None]
        # To the first line the curve was noise, so the line is fitted again without it.
        bend = SplineRidge(self.clusters).fit(index, target, weights).predict(index) - index[:, 0]
        self.line_ = LineRidge(self.clusters).fit(controls, target - bend, weights)
        return self._features(controls)

    def _features(self, controls: np.ndarray) -> np.ndarray:
        return self.line_.predict(controls)[:, None]


class TreeRules(Splines):
    """The splines, beside a dummy for each leaf of a few trees.

    Boosting alone shrinks a step and makes a staircase of a slope, and both leave confounding.
    """

    def _find_features(self, controls: np.ndarray, target: np.ndarray, weights: Any) -> np.ndarray:
        error = target - LineRidge(self.clusters).fit(controls, target, weights).predict(controls)
        self.trees_ = _Trees(
            controls,
            (target - target.mean()) / max(error.std(), 1e-6 * target.std()),
            weights,
            n_trees=int(np.clip(len(target) ** (1 / 3) / 2, 4, 12)),
            num_leaves=RULE_LEAVES,
            learning_rate=0.7,
            min_gain_to_split=LEAST_GAIN,
        )
        leaves = self._leaves(controls)
        self.distinct_ = distinct_columns(leaves)
        return np.hstack([controls, leaves[:, self.distinct_]])

    def _leaves(self, controls: np.ndarray) -> np.ndarray:
        if not self.trees_.has_split:
            return np.ones((len(controls), 1), bool)
        leaves = self.trees_.predict(controls, pred_leaf=True).reshape(len(controls), -1, 1)
        return (leaves == np.arange(RULE_LEAVES)).reshape(len(controls), -1)

    def _features(self, controls: np.ndarray) -> np.ndarray:
        return np.hstack([controls, self._leaves(controls)[:, self.distinct_]])


class BoostedTrees:
    """Forty trees, with more leaves as rows allow."""

    def __init__(self, is_binary: bool = False) -> None:
        self.is_binary = is_binary

    def fit(self, controls: np.ndarray, target: np.ndarray, sample_weight: Any = None) -> Self:
        # LightGBM holds the target in single precision.
        self.center_: float = 0 if self.is_binary else target.mean()
        self.scale_: float = 1 if self.is_binary else target.std()
        self.trees_ = _Trees(
            controls,
            (target - self.center_) / self.scale_,
            sample_weight,
            n_trees=40,
            num_leaves=int(np.clip(len(target) / 500, 4, 31)),
            learning_rate=0.2,
            objective="binary" if self.is_binary else "l2",
            lambda_l2=1,
        )
        return self

    def predict(self, controls: np.ndarray) -> np.ndarray:
        return self.center_ + self.scale_ * self.trees_.predict(controls)


class _Trees:
    """LightGBM on one thread, given each value's place among the training values."""

    def __init__(
        self, controls: np.ndarray, target: np.ndarray, weights: Any, n_trees: int, **settings: Any
    ) -> None:
        import lightgbm

        n_bins = int(np.clip(len(target) / 10, 255, 2047))  # a coarse bin would misplace a step
        step = max(len(target) // (4 * n_bins), 1)
        ordered = np.sort(controls.T, axis=1)[:, ::step]
        self.knots = [own[np.r_[True, own[1:] != own[:-1]]] for own in ordered]
        settings |= {
            "min_data_in_leaf": LEAST_LEAF,
            "max_bin": n_bins,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "force_row_wise": True,
            "metric": "None",
            "num_threads": 1,
            "verbose": -1,
        }
        weights = None if weights is None else in_effective_rows(weights, len(target))
        data = lightgbm.Dataset(self._places(controls), target, weight=weights, params=settings)
        self.booster = lightgbm.Booster(settings, data)
        self.has_split = False
        for _ in range(n_trees):
            if self.booster.update():  # no split is left
                break
            self.has_split = True

    def predict(self, controls: np.ndarray, pred_leaf: bool = False) -> Any:
        return self.booster.predict(self._places(controls), pred_leaf=pred_leaf, num_threads=1)

    def _places(self, controls: np.ndarray) -> np.ndarray:
        places = np.empty(controls.shape, np.float32)
        for at, knots in enumerate(self.knots):
            places[:, at] = knots.searchsorted(controls[:, at])
        return places
