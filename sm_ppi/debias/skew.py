"""Outcomes so skewed that no interval from the labels holds its level."""

import numpy as np

LONG_TAIL = 0.5  # L-skewness: an exponential has 0.33, and a lognormal with log-SD 1 has 0.46
LEAST_SKEWNESS = 7  # a lognormal with that L-skewness has more, which few rows fail to show
BEYOND_CHANCE = 3  # the L-skewness of n symmetric values is at most about this over sqrt(n)


def labels_for_skew(errors: np.ndarray) -> float:
    """Cochran's rule as Sugden et al. give it, if a measure that few rows do not decide agrees."""
    errors, count = np.sort(errors - errors.mean()), len(errors)
    places = (2 * np.arange(count) + 1) / count - 1
    second, third = errors @ places, errors @ (1.5 * places**2 - 0.5)
    if abs(third) <= second * max(LONG_TAIL, BEYOND_CHANCE / count**0.5):
        return 0.0
    squares = errors**2
    return 28 + 25 * max(count * (squares @ errors) ** 2 / squares.sum() ** 3, LEAST_SKEWNESS**2)
