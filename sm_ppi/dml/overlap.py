"""Does the treatment still vary once the controls are known?"""

import numpy as np

from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import (
    PROPENSITY_MARGIN,
    DoublyRobust,
    OnTheTreated,
    Predictions,
    Score,
    instrument_keys,
)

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


def check_overlap(
    score: Score, sample: Sample, predictions: Predictions, names: list[str], thorough: bool
) -> None:
    """Refuse a treatment or an instrument that its predictions leave no room to vary."""
    columns = _treatment_columns(score, sample.treatment, predictions["treatment"])
    n_treatments = len(columns)
    if sample.instruments is not None:
        expected = (predictions[key] for key in instrument_keys(sample.instruments.shape[1]))
        columns += zip(sample.instruments.T, expected, strict=True)
    titles = _titles(score, names)
    for at, ((values, predicted), name) in enumerate(zip(columns, titles, strict=True)):
        if np.mean((values - predicted) ** 2) < LEAST_UNEXPLAINED_SHARE * values.var():
            raise ValueError(
                f"no overlap: the controls predict {name} all but exactly, so its effect cannot be "
                "told from theirs. Drop the controls that determine it."
            )
        if thorough and len(np.unique(values)) == 2:
            needs_both = isinstance(score, DoublyRobust) and at < n_treatments
            _check_two_arms(score, values == values.max(), predicted, name, needs_both)


def _check_two_arms(
    score: Score, treated: np.ndarray, predicted: np.ndarray, name: str, needs_both: bool
) -> None:
    mixed_share = 1 - sum(_one_arm_shares(treated, predicted, least_expected=0))
    if mixed_share < LEAST_MIXED_ROWS * min(treated.mean(), 1 - treated.mean()):
        raise ValueError(
            f"no overlap: the controls separate the two values of {name}, so its effect cannot "
            "be told from theirs. Drop the controls that determine it."
        )
    if needs_both and (share := _unmatched_share(score, treated, predicted)) >= REFUSED_SHARE:
        raise ValueError(
            f"no overlap: the controls single out {share:.0%} of the {_whom(score)}, among which "
            f"{name} all but never varies, so the data says nothing of their effect. Keep the "
            "rows that could have got either treatment, or use score='partial'."
        )


def overlap_warning(
    score: DoublyRobust, treatment: np.ndarray, propensity: np.ndarray, names: list[str]
) -> str | None:
    """What to tell the user when overlap is poor, but not so poor as to be refused."""
    columns = _treatment_columns(score, treatment, propensity)
    shares = [_unmatched_share(score, values == 1, chances) for values, chances in columns]
    share = max(clipped_share(score, treatment, propensity[None]), *shares)
    if share < WARNED_SHARE:
        return None
    name = _titles(score, names)[int(np.argmax(shares))]
    return (
        f"poor overlap: {share:.0%} of the {_whom(score)} seem all but certain of their value of "
        f"{name}, so the estimate may be biased. Use a smoother treatment learner, keep the rows "
        "that could have got either treatment, or use score='partial'."
    )


def leverage_warning(squares: np.ndarray, kept: np.ndarray, name: str) -> str | None:
    """The partial score fits a row with a huge treatment residual exactly, whatever its outcome."""
    share = squares.max() / squares.sum()
    if share < WARNED_WEIGHT_OF_ONE_ROW:
        return None
    position = np.flatnonzero(kept)[squares.argmax()]
    return (
        f"one row decides the estimate: the row at position {position} holds {share:.0%} of the "
        f"variation in {name!r} that the controls leave. Look there for an outlier in the "
        "treatment or a control."
    )


def clipped_share(score: DoublyRobust, treatment: np.ndarray, propensities: np.ndarray) -> float:
    """Of the rows that the effect is averaged over. ``propensities`` has a row for each repeat."""
    is_clipped = np.clip(propensities, *score.bounds) != propensities
    if isinstance(score, OnTheTreated):
        return float(is_clipped[:, treatment == 1].mean())
    return float(is_clipped.reshape(len(is_clipped), len(treatment), -1).any(axis=2).mean())


def _treatment_columns(
    score: Score, treatment: np.ndarray, predicted: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    if score.n_arms == 2:
        return [(treatment, predicted)]
    return [(1.0 * (treatment == arm), chances) for arm, chances in enumerate(predicted.T)]


def _titles(score: Score, names: list[str]) -> list[str]:
    return ["the base arm"] * (score.n_arms > 2) + [repr(name) for name in names]


def _whom(score: Score) -> str:
    return "treated rows" if isinstance(score, OnTheTreated) else "rows"


def _unmatched_share(score: Score, treated: np.ndarray, propensity: np.ndarray) -> float:
    """The effect on the treated needs no counterpart for rows that are never treated."""
    never, always = _one_arm_shares(treated, propensity, CONVINCING_COUNT)
    return (
        min(always / treated.mean(), 1) if isinstance(score, OnTheTreated) else max(never, always)
    )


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
