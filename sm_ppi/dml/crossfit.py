"""One cross-fit: out-of-fold predictions, and the effect that solves their pooled score."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.nuisances import Nuisance, label_weights, predict_nuisances
from sm_ppi.dml.regression import Solution
from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import Predictions, Score
from sm_ppi.learning.learners import Learner


@dataclass(frozen=True)
class Recipe:
    score: Score
    learners: Mapping[str, Learner]
    n_folds: int

    def predict(
        self, sample: Sample, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Nuisance]]:
        folds = sample.draw_folds(self.n_folds, rng)
        return folds, predict_nuisances(sample, self.score, self.learners, folds, rng)

    def solve(self, sample: Sample, folds: np.ndarray, predictions: Predictions) -> Solution:
        regression = self.score.regression(sample, predictions, "outcome")
        weights = sample.final_weights(folds)
        if sample.predicted is None:
            return regression.solve(weights)
        predicted = self.score.regression(sample, predictions, "predicted").endog
        return regression.solve_with(predicted, weights, label_weights(sample, weights))

    def cross_fit(self, sample: Sample, rng: np.random.Generator) -> "CrossFit":
        folds, nuisances = self.predict(sample, rng)
        return CrossFit.of(sample, folds, self.solve(sample, folds, stacked(nuisances)))


@dataclass(frozen=True)
class CrossFit:
    """What calibration needs, for the effect or the mean of several arms' effects.

    ``folds`` and ``influence`` have an entry for each unit. The influences sum to zero.
    """

    folds: np.ndarray
    influence: np.ndarray
    fold_estimates: np.ndarray
    fold_weights: np.ndarray

    @classmethod
    def of(cls, sample: Sample, folds: np.ndarray, solution: Solution) -> "CrossFit":
        influence, weights = solution.influence.mean(axis=1), np.bincount(folds, solution.masses)
        shifts = np.bincount(folds, influence) / np.where(weights, weights, 1)
        estimates = solution.params.mean() + shifts
        return cls(sample.unit_folds(folds), sample.by_unit(influence), estimates, weights)

    @property
    def variance(self) -> float:
        """The usual estimate, which treats the units' scores as independent."""
        return float(self.influence @ self.influence)


def stacked(nuisances: Mapping[str, Nuisance]) -> dict[str, np.ndarray]:
    return {key: each.prediction.values for key, each in nuisances.items()}


def instability(fits: list[CrossFit]) -> float:
    """The share of the scores' variance that changes from one split of the rows to the next."""
    influences = np.array([fit.influence for fit in fits])
    variance = np.mean([fit.variance for fit in fits])
    return float(influences.var(axis=0, ddof=1).sum() / variance) if variance > 0 else np.nan
