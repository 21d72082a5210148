"""The orthogonal scores. Each is a regression, once the nuisances are predicted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.regression import Regression
from sm_ppi.dml.sample import Sample

PROPENSITY_MARGIN = 0.01

Predictions = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Score:
    n_arms: int  # 2 for any treatment of one column

    def outcome_arms(self) -> dict[str, int | None]:
        """What follows "outcome" in the name of each prediction of it, and the arm that teaches."""
        raise NotImplementedError

    def regression(self, sample: Sample, predictions: Predictions, of: str) -> Regression:
        """``of`` is "outcome", or "predicted" for the same regression of its prediction."""
        raise NotImplementedError


class PartiallyLinear(Score):
    """Robinson's regression of the outcome's residual on the treatment's."""

    def outcome_arms(self) -> dict[str, int | None]:
        return {"": None}

    def regression(self, sample: Sample, predictions: Predictions, of: str) -> Regression:
        instruments = None
        if sample.instruments is not None:
            expected = [predictions[name] for name in instrument_keys(sample.instruments.shape[1])]
            instruments = sample.instruments - np.column_stack(expected)
        residuals = self.treatment_residuals(sample.treatment, predictions["treatment"])
        return Regression(getattr(sample, of) - predictions[of], residuals, instruments)

    def treatment_residuals(self, treatment: np.ndarray, expected: np.ndarray) -> np.ndarray:
        if self.n_arms == 2:
            return (treatment - expected)[..., None]
        return ((treatment[:, None] == np.arange(self.n_arms)) - expected)[..., 1:]


@dataclass(frozen=True)
class DoublyRobust(Score):
    """Augmented inverse propensity weighting: each arm's average effect against the first.

    The mean of the pseudo-outcomes b is written as a regression of b / a on 1 / a with the
    instrument a, the row's inverse propensity weight. Residuals are then on the outcome's scale,
    and leverages show which rows carry the estimate, as the small-sample method needs.
    """

    bounds: tuple[float, float]

    def outcome_arms(self) -> dict[str, int | None]:
        if self.n_arms == 2:
            return {"_untreated": 0, "_treated": 1}
        return {f"_{arm}": arm for arm in range(self.n_arms)}

    def regression(self, sample: Sample, predictions: Predictions, of: str) -> Regression:
        means = np.array([predictions[of + suffix] for suffix in self.outcome_arms()])
        received = sample.treatment == np.arange(self.n_arms)[:, None]
        inverse = received / self.chances(predictions["treatment"]).T
        corrected = means + inverse * (getattr(sample, of) - means)
        weights = inverse[1:] - inverse[0]
        weights[weights == 0] = 1  # a row of a third arm adds only its predicted difference
        which = np.eye(self.n_arms - 1).repeat(len(sample), axis=0)
        weights = weights.reshape(-1, 1)
        endog = (corrected[1:] - corrected[0]).ravel() / weights[:, 0]
        return Regression(endog, which / weights, which * weights, copies=self.n_arms - 1)

    def chances(self, propensity: np.ndarray) -> np.ndarray:
        clipped = np.clip(propensity, *self.bounds)
        return np.column_stack([1 - clipped, clipped]) if self.n_arms == 2 else clipped


class OnTheTreated(DoublyRobust):
    """The treated rows' excess over their untreated prediction, less that of rows like them."""

    def outcome_arms(self) -> dict[str, int | None]:
        return {"_untreated": 0}

    def regression(self, sample: Sample, predictions: Predictions, of: str) -> Regression:
        untreated, treated = self.chances(predictions["treatment"]).T
        weights = np.where(sample.treatment == 1, 1, -treated / untreated)
        excess = getattr(sample, of) - predictions[f"{of}_untreated"]
        return Regression(excess, sample.treatment[:, None], weights[:, None])


def instrument_keys(count: int) -> list[str]:
    return ["instrument"] if count == 1 else [f"instrument_{at + 1}" for at in range(count)]


def score_named(name: str, treatment: np.ndarray, n_arms: int) -> Score:
    if name == "partial":
        return PartiallyLinear(n_arms)
    # 0.01 and 0.99, widened for a rare arm, whose true propensities they would cut off.
    margins = np.minimum(
        PROPENSITY_MARGIN, np.bincount(treatment.astype(int)) / len(treatment) / 10
    )
    low, high = (margins[1], 1 - margins[0]) if n_arms == 2 else (margins.min(), 1)
    return (DoublyRobust if name == "aipw" else OnTheTreated)(n_arms, (float(low), float(high)))
