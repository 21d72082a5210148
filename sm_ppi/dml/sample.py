"""The rows of a treatment study, and how they are dealt into folds and subsamples."""

from dataclasses import dataclass

import numpy as np

from sm_ppi.sampling.units import Units


@dataclass(frozen=True)
class Sample:
    """Outcome, treatment and controls, with what a fair deal of the rows needs.

    ``order`` lists the rows by their values, so that a seed deals the same rows together however
    the data was sorted. ``uncommon`` marks the rows that every hand must get its share of.
    """

    outcome: np.ndarray
    treatment: np.ndarray
    controls: np.ndarray
    order: np.ndarray
    uncommon: np.ndarray

    @classmethod
    def of(cls, outcome: np.ndarray, treatment: np.ndarray, controls: np.ndarray) -> "Sample":
        order = _order_by_value(outcome, treatment, controls)
        return cls(outcome, treatment, controls, order, _off_the_majority_value(treatment))

    def __len__(self) -> int:
        return len(self.outcome)

    def take(self, rows: np.ndarray) -> "Sample":
        parts = self.outcome[rows], self.treatment[rows], self.controls[rows]
        return Sample(*parts, np.arange(len(rows)), self.uncommon[rows])

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """The rows in random order, uncommon ones last: every k-th row is a stratified draw."""
        return np.argsort(Units(len(self)).shuffled(self.order, self.uncommon, rng))

    def draw_folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        return Units(len(self)).folds(n_folds, self.order, self.uncommon, rng)


def _order_by_value(outcome: np.ndarray, treatment: np.ndarray, controls: np.ndarray) -> np.ndarray:
    order = np.lexsort((outcome, treatment))
    tied = (np.diff(outcome[order]) == 0) & (np.diff(treatment[order]) == 0)
    # Each key costs a sort, so the controls join only when they are needed.
    return np.lexsort((*controls.T, outcome, treatment)) if tied.any() else order


def _off_the_majority_value(treatment: np.ndarray) -> np.ndarray:
    """The smaller arm of a binary treatment, or the dosed rows where most get no dose."""
    values, counts = np.unique(treatment, return_counts=True)
    if 2 * counts.max() < len(treatment):
        return np.zeros(len(treatment), bool)
    return treatment != values[counts.argmax()]
