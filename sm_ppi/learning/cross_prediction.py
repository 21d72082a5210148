"""Predictions for each row from learners that never saw its fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sm_ppi.learning.learners import Learner


@dataclass(frozen=True)
class Target:
    learner: Learner
    values: np.ndarray
    is_seen: np.ndarray | None = None  # the rows to learn from, if not all


def cross_predict(
    targets: Sequence[Target], features: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A row of predictions for each target."""
    predictions = np.empty((len(targets), len(folds)))
    for fold in range(int(folds.max()) + 1):
        others, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        for own, target in zip(predictions, targets, strict=True):
            train = others if target.is_seen is None else others[target.is_seen[others]]
            own[test] = target.learner.predict(
                features[train], target.values[train], features[test], rng
            )
    return predictions
