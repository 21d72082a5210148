"""Out-of-fold predictions of everything that a score needs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import Score, instrument_keys
from sm_ppi.learning.cross_prediction import CrossPrediction, cross_predict
from sm_ppi.learning.learners import Learner


@dataclass(frozen=True)
class Nuisance:
    role: str
    target: np.ndarray  # NaN on the rows that it is not learned from
    prediction: CrossPrediction


def predict_nuisances(
    sample: Sample,
    score: Score,
    learners: Mapping[str, Learner],
    folds: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Nuisance]:
    def learn(role: str, target: np.ndarray, weights: np.ndarray | None) -> Nuisance:
        learner, controls = learners[role], sample.controls
        stack = cross_predict(learner, controls, target, folds, rng, weights, sample.groups)
        return Nuisance(role, target, stack)

    found = {"treatment": learn("treatment", sample.treatment, sample.weights)}
    if sample.instruments is not None:
        keys = instrument_keys(sample.instruments.shape[1])
        for key, instrument in zip(keys, sample.instruments.T, strict=True):
            found[key] = learn(key, instrument, sample.weights)
    for suffix, arm in score.outcome_arms().items():
        is_in_arm = True if arm is None else sample.treatment == arm
        outcome = np.where(is_in_arm, sample.outcome, np.nan)
        if sample.predicted is None:
            found[f"outcome{suffix}"] = learn("outcome", outcome, sample.weights)
            continue
        # All rows teach the prediction's mean, and the labels only what it gets wrong.
        predicted = sample.predicted
        of_all = learn("predicted", np.where(is_in_arm, predicted, np.nan), sample.weights)
        expected = of_all.prediction.values
        slope = _slope_given(outcome, predicted, expected)
        weights = None if sample.weights is sample.label_prob is None else label_weights(sample)
        rest = learn("outcome", outcome - slope * predicted, weights).prediction
        whole = (part + slope * expected for part in (rest.values, rest.candidates))
        stack = CrossPrediction(*whole, shares=rest.shares)  # type: ignore[misc]
        found[f"predicted{suffix}"] = of_all
        found[f"outcome{suffix}"] = Nuisance("outcome", outcome, stack)
    return found


def label_weights(sample: Sample, weights: np.ndarray | None = None) -> np.ndarray:
    """How much of the population each labeled row stands for, and zero on the others."""
    weights = sample.weights if weights is None else weights
    chances = 1 if sample.label_prob is None else sample.label_prob
    return np.where(sample.is_labeled, (1 if weights is None else weights) / chances, 0)


def _slope_given(outcome: np.ndarray, predicted: np.ndarray, expected: np.ndarray) -> float:
    """The outcome's slope on its prediction, holding fixed the prediction's own expectation."""
    rows = ~np.isnan(outcome)
    design = np.column_stack([predicted[rows], expected[rows]])
    centered = outcome[rows] - outcome[rows].mean()
    return float(np.linalg.lstsq(design - design.mean(axis=0), centered, 1e-6)[0][0])
