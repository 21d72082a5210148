"""Missing and gross values among several predictions or features, found without the labels."""

from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.numerics.reach import fence


@dataclass(frozen=True)
class Cleaner:
    """Fills the gaps in some columns, and flags those of the columns with gaps among the labels."""

    low: np.ndarray
    high: np.ndarray
    center: np.ndarray
    flagged: np.ndarray
    slopes: np.ndarray | None = None  # of each column on all of them, a constant and the controls

    @classmethod
    def of_features(cls, columns: np.ndarray, span: tuple[float, ...] = ()) -> "Cleaner":
        """A gap takes the column's mean. No value within ``span`` is gross."""
        low, high = np.reshape([fence(column) for column in columns.T], (-1, 2)).T
        if span:
            low, high = np.minimum(low, span[0]), np.maximum(high, span[1])
        is_present = (columns >= low) & (columns <= high)
        # A plain mean of equal values may differ from them, which would look like variation.
        first = np.nan_to_num(columns[is_present.argmax(axis=0), np.arange(len(low))])
        moves = np.where(is_present, columns - first, 0).sum(axis=0)
        center = first + moves / np.maximum(is_present.sum(axis=0), 1)
        return cls(low, high, center, np.flatnonzero(~is_present.all(axis=0)))

    @classmethod
    def of_predictions(
        cls, columns: np.ndarray, controls: np.ndarray, gold: np.ndarray
    ) -> "Cleaner":
        """A gap is filled by a regression on the controls, and on the others that could fill it."""
        cleaner = cls.of_features(columns, (gold.min(), gold.max()))
        gaps, count = cleaner.gaps(columns), columns.shape[1]
        known = cleaner._known(columns, gaps, controls)
        slopes = np.zeros((known.shape[1], count))
        for at in np.flatnonzero(~gaps.all(axis=0)):
            is_donor = np.ones(known.shape[1], dtype=bool)
            is_donor[:count] = 2 * gaps[gaps[:, at]].sum(axis=0) <= gaps[:, at].sum()
            is_donor[[at, count]] = False
            rows = known[~gaps[:, at]]
            slopes[is_donor, at], slopes[count, at] = _regression(rows[:, is_donor], rows[:, at])
        return replace(cleaner, slopes=slopes)

    def gaps(self, columns: np.ndarray) -> np.ndarray:
        return ~((columns >= self.low) & (columns <= self.high))

    def _known(self, columns: np.ndarray, gaps: np.ndarray, controls: np.ndarray) -> np.ndarray:
        centered = np.where(gaps, 0, columns - self.center)
        return np.column_stack([centered, np.ones(len(columns)), controls])

    def __call__(self, columns: np.ndarray, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least, most = columns.min(axis=0, initial=np.inf), columns.max(axis=0, initial=-np.inf)
        if (least >= self.low).all() and (most <= self.high).all():
            return columns, np.zeros((len(self.flagged), len(columns))).T
        gaps, fill = self.gaps(columns), self.center
        if self.slopes is not None:
            fill = fill + self._known(columns, gaps, controls) @ self.slopes
        return np.where(gaps, fill, columns), 1.0 * gaps[:, self.flagged]


def _regression(columns: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Slopes and intercept, with a penalty of one row so that any columns will do."""
    if target.min() == target.max():
        return np.zeros(columns.shape[1]), target[0]
    moved = columns - columns[0]
    centered = moved - (mean := moved.mean(axis=0))
    gram = centered.T @ centered
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    system = gram / scale / scale[:, None] + np.eye(len(gram)) / len(target)
    slopes = np.linalg.solve(system, target @ centered / scale) / scale
    return slopes, target.mean() - (mean + columns[0]) @ slopes
