"""Does the treatment still vary once the controls are known?"""

import numpy as np

from sm_ppi.dml.scores import PROPENSITY_MARGIN, DoublyRobust, Score

LEAST_UNEXPLAINED_SHARE = 1e-4
# A constant effect needs both arms somewhere: in this many rows for each row of the smaller arm.
LEAST_MIXED_ROWS = 0.3
# An average effect needs both arms everywhere. These are shares of rows that lack one.
REFUSED_SHARE, WARNED_SHARE = 0.25, 0.1
# A stretch of rows lacks an arm if it holds under this share of what chance would have put there,
LACKING_RATE = 0.05
# and that proves something only if chance would have put this many.
CONVINCING_COUNT = 25
WARNED_WEIGHT_OF_ONE_ROW = 0.5


def check_overlap(score: Score, treatment: np.ndarray, predicted: np.ndarray, name: str) -> None:
    """Refuse a treatment that its out-of-fold predictions leave no room to vary."""
    if np.mean((treatment - predicted) ** 2) < LEAST_UNEXPLAINED_SHARE * treatment.var():
        raise ValueError(
            f"no overlap: the controls predict {name!r} all but exactly, so its effect cannot be "
            "told from theirs. Drop the controls that determine it."
        )
    if len(np.unique(treatment)) > 2:
        return
    treated = treatment == treatment.max()
    mixed_share = 1 - sum(_one_arm_shares(treated, predicted, least_expected=0))
    if mixed_share < LEAST_MIXED_ROWS * min(treated.mean(), 1 - treated.mean()):
        raise ValueError(
            f"no overlap: the controls separate the two values of {name!r}, so its effect cannot "
            "be told from theirs. Drop the controls that determine it."
        )
    share = max(_one_arm_shares(treated, predicted, CONVINCING_COUNT))
    if isinstance(score, DoublyRobust) and share >= REFUSED_SHARE:
        raise ValueError(
            f"no overlap: the controls single out {share:.0%} of the rows, among which {name!r} "
            "all but never varies, so the data says nothing of their effect. Keep the rows that "
            "could have got either treatment, or use score='partial'."
        )


def overlap_warning(
    score: DoublyRobust, treatment: np.ndarray, propensity: np.ndarray, name: str
) -> str | None:
    """What to tell the user when overlap is poor, but not so poor as to be refused."""
    shares = _one_arm_shares(treatment == 1, propensity, CONVINCING_COUNT)
    share = max(clipped_share(score, propensity), *shares)
    if share < WARNED_SHARE:
        return None
    return (
        f"poor overlap: {share:.0%} of the rows seem all but certain of their value of {name!r}, "
        "so the estimate may be biased. Use a smoother treatment learner, keep the rows that "
        "could have got either treatment, or use score='partial'."
    )


def leverage_warning(residuals: np.ndarray, kept: np.ndarray, name: str) -> str | None:
    """The partial score fits a row with a huge treatment residual exactly, whatever its outcome."""
    weights = np.einsum("ij,ij->j", residuals, residuals)
    share = weights.max() / weights.sum()
    if share < WARNED_WEIGHT_OF_ONE_ROW:
        return None
    position = np.flatnonzero(kept)[weights.argmax()]
    return (
        f"one row decides the estimate: the row at position {position} holds {share:.0%} of the "
        f"variation in {name!r} that the controls leave. Look there for an outlier in the "
        "treatment or a control."
    )


def clipped_share(score: DoublyRobust, propensity: np.ndarray) -> float:
    return float(np.mean(np.clip(propensity, *score.bounds) != propensity))


def _one_arm_shares(
    treated: np.ndarray, propensity: np.ndarray, least_expected: int
) -> list[float]:
    """The shares of rows, from each end of the propensity's range, that lack the other arm.

    This counts the treatments that the rows got, so a learner that is merely overconfident, or
    one that never predicts near 0 or 1, does not mislead it.
    """
    shares = []
    for arm, ranking in ((treated, propensity), (~treated, -propensity)):
        _, level, counts = np.unique(ranking, return_inverse=True, return_counts=True)
        rows, found = counts.cumsum(), np.bincount(level, arm).cumsum()
        expected = rows * arm.mean()
        lacking = found <= np.minimum(PROPENSITY_MARGIN * rows, LACKING_RATE * expected)
        shares.append(rows[lacking & (expected >= least_expected)].max(initial=0) / len(arm))
    return shares
