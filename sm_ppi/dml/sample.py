"""The rows of a treatment study, and how they are dealt into folds and subsamples."""

from dataclasses import dataclass

import numpy as np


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
        rows = rng.permutation(self.order)
        return rows[np.argsort(self.uncommon[rows], kind="stable")]

    def draw_folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's fold."""
        folds = np.empty(len(self), np.min_scalar_type(n_folds))
        folds[self.shuffled(rng)] = np.arange(len(self)) % n_folds
        return folds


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
