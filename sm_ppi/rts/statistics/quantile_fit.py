"""A stack of quantile regressions, by a primal-dual interior point method."""

import numpy as np

from sm_ppi.rts.statistics.regression import residuals

MAX_STEPS = 60
CENTERING = 0.1
STEP_BACK = 0.99


def fit_quantiles(
    exog: np.ndarray,
    endog: np.ndarray,
    quantile: float,
    tolerance: float,
    scale: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals and rank scores, with a mean check loss within ``tolerance`` of the least.

    A rank score is ``quantile - (residual < 0)``, or lies between its two values for a row on the
    fitted plane. Unlike the signs, the scores are exactly orthogonal to ``exog``, also with ties.
    The rows of ``exog`` count as divided by ``scale``, which spares a copy.
    """
    # The dual problem: maximize endog'above, with exog'above fixed and above + below = 1.
    above = np.full(endog.shape, 1 - quantile)
    slack = np.abs(endog).mean(axis=1, keepdims=True) / 2 + tolerance
    positive, negative = np.maximum(endog, 0) + slack, np.maximum(-endog, 0) + slack
    for _ in range(MAX_STEPS):
        below = 1 - above
        gap = (np.vecdot(above, negative) + np.vecdot(below, positive))[:, None] / endog.shape[1]
        if gap.max() < tolerance:
            break
        # Problems that are solved wait near the tolerance, where their weights stay moderate.
        barrier = np.maximum(CENTERING * gap, tolerance / 2) / 2
        down, up = negative / above, positive / below
        pull_down, pull_up = barrier / above - negative, barrier / below - positive
        weights = 1 / (down + up)
        change = residuals(exog, (pull_down - pull_up) * scale, weights / scale**2)
        change *= weights / scale
        change_negative, change_positive = pull_down - down * change, pull_up + up * change
        above += _step_length(-change / above, change / below) * change
        length = _step_length(-change_negative / negative, -change_positive / positive)
        negative += length * change_negative
        positive += length * change_positive
    return positive - negative, above - (1 - quantile)


def _step_length(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The longest step, up to 1, that keeps positive two arrays which shrink at these rates."""
    fastest = np.maximum(first, second).max(axis=1, keepdims=True)
    return STEP_BACK / np.maximum(fastest, STEP_BACK)
