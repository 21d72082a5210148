"""One cross-fit: out-of-fold predictions, and the effect that solves their pooled score."""

from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import Score
from sm_ppi.learning.cross_prediction import cross_predict
from sm_ppi.learning.features import Features


@dataclass(frozen=True)
class CrossFit:
    """``influence`` is each row's share of the estimate's error; it sums to zero."""

    folds: np.ndarray
    predictions: np.ndarray
    estimate: float
    influence: np.ndarray
    fold_estimates: np.ndarray
    fold_weights: np.ndarray

    @property
    def variance(self) -> float:
        """The usual estimate, which treats the rows' scores as independent."""
        return float(self.influence @ self.influence)


def cross_fit(sample: Sample, score: Score, n_folds: int, rng: np.random.Generator) -> CrossFit:
    folds = sample.draw_folds(n_folds, rng)
    features = Features(sample.controls)
    predictions = np.array(
        [cross_predict(own, features, y, folds, rng).values for own, y in score.targets(sample)]
    )

    numerator, denominator = score.parts(sample, predictions)
    fold_totals = np.bincount(folds, denominator)
    total = fold_totals.sum()
    # A treatment that is predicted without error divides by zero; the overlap check names it.
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate = numerator.sum() / total
        influence = (numerator - estimate * denominator) / total
        fold_estimates = np.bincount(folds, numerator) / np.where(fold_totals, fold_totals, 1)
        return CrossFit(
            folds, predictions, estimate, influence, fold_estimates, fold_totals / total
        )


def instability(fits: list[CrossFit]) -> float:
    """The share of the scores' variance that changes from one split of the rows to the next."""
    influences = np.array([fit.influence for fit in fits])
    variance = np.mean([fit.variance for fit in fits])
    return float(influences.var(axis=0, ddof=1).sum() / variance) if variance > 0 else np.nan
