"""The mistakes that a predictor could make, though it made few or none on the labeled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_MOSTLY_EXACT = 0.8
_MAX_SHIFTS = 9


@dataclass(frozen=True)
class Mistake:
    """The labeled rows' gold values after one column has been swapped for other values."""

    endog: np.ndarray
    exog: Any  # None where the design stays as it is
    share: float  # of this swap among those of its column


def swaps(gold: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
    """Ways to give every row another of the gold column's values, as positions of donor rows.

    Empty unless errors may be rare and large: the column is categorical or two-valued, or its
    prediction is exact on most rows.
    """
    if gold.dtype.kind == "f":
        is_two_valued = ((gold == gold.min()) | (gold == gold.max())).all()
        if not is_two_valued and not _is_mostly_exact(gold, predicted):
            return []
        _, donors, codes = np.unique(gold, return_index=True, return_inverse=True)
    else:
        _, donors, codes = np.unique(gold.astype(str), return_index=True, return_inverse=True)
    count = len(donors)
    shifts = range(1, count) if count - 1 <= _MAX_SHIFTS else [count // 4, count - count // 4]
    return [donors[(codes + shift) % count] for shift in shifts]


def _is_mostly_exact(gold: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether most rows lie on one line, so that the predictions' units do not matter."""
    if predicted.dtype.kind != "f":
        return False
    if len(gold) > 4000:  # a share is known well enough from a part of the rows
        gold, predicted = gold[:: len(gold) // 2000], predicted[:: len(gold) // 2000]
    order = np.argsort(predicted)[: np.count_nonzero(~np.isnan(predicted))]
    gold, predicted, half = gold[order], predicted[order], len(order) // 2
    run = predicted[len(order) - half :] - predicted[:half]
    if not run.any():
        return False
    slope = _middle((gold[len(order) - half :] - gold[:half])[run > 0] / run[run > 0])
    errors = gold - slope * (predicted - predicted[half])
    is_exact = np.abs(errors - _middle(errors)) <= 1e-6 * (gold.max() - gold.min())
    return bool(is_exact.mean() >= _MOSTLY_EXACT)


def _middle(values: np.ndarray) -> float:
    return np.partition(values, len(values) // 2)[len(values) // 2]
