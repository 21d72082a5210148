"""The orthogonal scores. Each is linear in the effect: ``numerator - effect * denominator``."""

from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.sample import Sample
from sm_ppi.learning.learners import Learner

PROPENSITY_MARGIN = 0.01

Target = tuple[Learner, np.ndarray]


@dataclass(frozen=True)
class PartiallyLinear:
    """Robinson's regression of the outcome's residual on the treatment's."""

    outcome: Learner
    treatment: Learner

    nuisances = ("treatment", "outcome")

    def targets(self, sample: Sample) -> list[Target]:
        return [(self.treatment, sample.treatment), (self.outcome, sample.outcome)]

    def parts(self, sample: Sample, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        treatment_residual = sample.treatment - predictions[0]
        return treatment_residual * (sample.outcome - predictions[1]), treatment_residual**2


@dataclass(frozen=True)
class DoublyRobust:
    """Augmented inverse propensity weighting, for the average effect of a 0/1 treatment."""

    outcome: Learner
    treatment: Learner
    bounds: tuple[float, float]

    nuisances = ("treatment", "outcome_untreated", "outcome_treated")

    def targets(self, sample: Sample) -> list[Target]:
        arms = (np.where(sample.treatment == arm, sample.outcome, np.nan) for arm in (0, 1))
        return [(self.treatment, sample.treatment), *((self.outcome, arm) for arm in arms)]

    def parts(self, sample: Sample, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        propensity = np.clip(predictions[0], *self.bounds)
        untreated, treated = predictions[1:]
        correction = np.where(
            sample.treatment == 1,
            (sample.outcome - treated) / propensity,
            (untreated - sample.outcome) / (1 - propensity),
        )
        return treated - untreated + correction, np.ones(len(sample))


Score = PartiallyLinear | DoublyRobust


def propensity_bounds(treated: np.ndarray) -> tuple[float, float]:
    """0.01 and 0.99, widened for a rare arm, whose true propensities they would cut off."""
    share = float(treated.mean())
    return min(PROPENSITY_MARGIN, share / 10), 1 - min(PROPENSITY_MARGIN, (1 - share) / 10)
