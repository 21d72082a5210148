"""Does the treatment still vary once the controls are known?"""

import numpy as np

from sm_ppi.rts.dml.scores import DoublyRobust, Score, propensity_bounds

LEAST_UNEXPLAINED_SHARE = 1e-4
# An average effect needs both arms everywhere; a constant effect needs them only somewhere.
REFUSED_SHARE_IN_ONE_ARM = 0.25
REFUSED_SHARE_IN_EITHER_ARM = 0.95
WARNED_SHARE = 0.1
# A stretch of rows lacks an arm only if chance would have put this many of that arm there.
LEAST_EXPECTED_ROWS = 10


def check_overlap(score: Score, treatment: np.ndarray, predicted: np.ndarray, name: str) -> None:
    """Refuse a treatment that its out-of-fold predictions leave no room to vary."""
    if np.mean((treatment - predicted) ** 2) < LEAST_UNEXPLAINED_SHARE * treatment.var():
        raise ValueError(
            f"no overlap: the controls predict {name!r} all but exactly, so its effect cannot be "
            "told from theirs. Drop the controls that determine it."
        )
    if len(np.unique(treatment)) > 2:
        return
    shares = one_arm_shares(treatment == treatment.max(), predicted)
    lacks_an_arm = isinstance(score, DoublyRobust) and max(shares) >= REFUSED_SHARE_IN_ONE_ARM
    if lacks_an_arm or sum(shares) >= REFUSED_SHARE_IN_EITHER_ARM:
        raise ValueError(
            f"no overlap: the controls single out {min(sum(shares), 1):.0%} of the rows, among "
            f"which {name!r} all but never varies. Keep the rows that could have got either "
            "treatment, or drop the controls that determine it."
        )


def overlap_warning(
    score: DoublyRobust, treatment: np.ndarray, propensity: np.ndarray, name: str
) -> str | None:
    """What to tell the user when overlap is poor, but not so poor as to be refused."""
    share = max(clipped_share(score, propensity), *one_arm_shares(treatment == 1, propensity))
    if share < WARNED_SHARE:
        return None
    return (
        f"poor overlap: {share:.0%} of the rows seem all but certain of their value of {name!r}, "
        "so the estimate may be biased. Use a smoother treatment learner, keep the rows that "
        "could have got either treatment, or use score='partial'."
    )


def clipped_share(score: DoublyRobust, propensity: np.ndarray) -> float:
    return float(np.mean(np.clip(propensity, *score.bounds) != propensity))


def one_arm_shares(treated: np.ndarray, propensity: np.ndarray) -> tuple[float, float]:
    """The shares of rows, from each end of the propensity's range, that hold next to one arm.

    This counts the treatments that the rows got, so a learner that is merely overconfident, or
    one that never predicts near 0 or 1, does not mislead it.
    """
    lowest, highest = propensity_bounds(treated)
    return (
        _share_lacking(treated, propensity, lowest),
        _share_lacking(~treated, -propensity, 1 - highest),
    )


def _share_lacking(arm: np.ndarray, propensity: np.ndarray, least_rate: float) -> float:
    _, level, counts = np.unique(propensity, return_inverse=True, return_counts=True)
    rows, in_arm = counts.cumsum(), np.bincount(level, arm).cumsum()
    lacking = (in_arm <= least_rate * rows) & (rows * arm.mean() >= LEAST_EXPECTED_ROWS)
    return rows[lacking].max(initial=0) / len(arm)
