"""The penalty that minimizes generalized cross-validation (GCV).

GCV often has several minima, with very different fits. mgcv takes the one that its Newton search
reaches (Wood, 2004), so the search here takes steps of the same kind.
"""

import numpy as np

from sm_ppi.wang.splines import PenalizedFit

MAX_STEPS = 200
MAX_HALVINGS = 25
LONGEST_STEP = 5.0
TOLERANCE = 1e-7
STRIDE, MAX_STRIDES = 2.0, 5


def minimize_gcv(fit: PenalizedFit, start: float) -> float:
    """Descend from a starting penalty, on the log scale."""

    def score(at: float) -> float:
        return fit.rss(np.exp(at)) / (fit.nobs - fit.trace(np.exp(at))) ** 2

    at = np.log(start)
    for _ in range(MAX_STEPS):
        before = score(at)
        slope, curvature = _derivatives(fit, np.exp(at))
        step = next((s for s in _trial_steps(slope, curvature) if score(at + s) < before), 0.0)
        at += step
        if before - score(at) <= TOLERANCE * before:
            break
    # A last stride downhill finds a minimum that lies at no penalty or at an infinite one.
    stride = STRIDE if _derivatives(fit, np.exp(at))[0] < 0 else -STRIDE
    for _ in range(MAX_STRIDES):
        if score(at + stride) < score(at):
            at += stride
    return np.exp(at)


def _trial_steps(slope: float, curvature: float) -> list[float]:
    """Newton's step and two halvings of it, and then ever shorter steps downhill."""
    downhill = [-np.sign(slope) / 2**i for i in range(MAX_HALVINGS)]
    if curvature <= 0:
        return downhill
    newton = np.clip(-slope / curvature, -LONGEST_STEP, LONGEST_STEP)
    return [newton, newton / 2, newton / 4, *downhill]


def _derivatives(fit: PenalizedFit, penalty: float) -> tuple[float, float]:
    """The first two derivatives of rss / df^2 in the log penalty, both times df^2."""
    kept = fit.shrinkage(penalty)
    lost = 1 - kept
    squares = (lost * fit.components) ** 2
    rss, rss1, rss2 = fit.rss(penalty), 2 * squares @ kept, 2 * squares @ (kept * (3 * kept - 1))
    df = fit.nobs - fit.trace(penalty)
    df1, df2 = lost @ kept / df, lost @ (kept * (kept - lost)) / df
    return rss1 - 2 * rss * df1, rss2 - 4 * rss1 * df1 + rss * (6 * df1**2 - 2 * df2)
