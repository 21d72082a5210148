"""Regressions whose fit cannot be tested, or would be found wrong when it is right."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from sm_ppi.rts.statistics.quantile_fit import fit_quantiles
from sm_ppi.rts.statistics.regression import orthonormal_basis

# Below this range over its size, the powers of a column can round into a straight line.
NARROW = 1e-3
MOST_TIED, SPARE_TIES = 0.1, 5
ROWS_CHECKED = 5000
FAR_SIDE = 1e3


def refuse_saturated(exog: np.ndarray, rank: int) -> None:
    patterns = set()
    for row in exog:
        patterns.add(tuple(row))
        if len(patterns) > rank:
            return
    raise ValueError(
        f"the model has a coefficient for each of its {rank} distinct rows of covariates, so it "
        "cannot lack fit. Use more rows or fewer covariates, or add a continuous one."
    )


def refuse_lost_terms(exog: np.ndarray, rank: int, names: Sequence[object]) -> None:
    """A redundant column does no harm, unless only rounding made it so."""
    ranges = np.ptp(exog, axis=0)
    narrow = (ranges > 0) & (ranges < NARROW * np.abs(exog[0]))
    if rank == exog.shape[1] or not narrow.any():
        return
    if rank < orthonormal_basis(exog[:, ~narrow]).shape[1] + narrow.sum():
        raise ValueError(
            f"the columns {list(compress(names, narrow))} vary so little for their "
            "size that one cannot be told from the others. Subtract a typical value before taking "
            "powers or products, or drop a column that repeats another."
        )


def refuse_ties_at_quantile(basis: np.ndarray, resid: np.ndarray, quantile: float) -> None:
    """Rows on the quantile have no sign, so where they gather would pass for a lack of fit."""
    rows = slice(None, None, len(resid) // ROWS_CHECKED + 1)
    # Only the side of a far row matters, and its distance would cost the solver its precision.
    near = resid[None, rows].clip(-FAR_SIDE, FAR_SIDE)
    exact = fit_quantiles(basis[None, rows], near, quantile, 1e-9)[0]
    n_tied = np.count_nonzero(np.abs(exact) < 1e-6)
    allowed = min(MOST_TIED, quantile, 1 - quantile) * exact.size
    if n_tied > basis.shape[1] + max(allowed, SPARE_TIES):
        raise ValueError(
            f"the outcome equals its fitted quantile {quantile:g} in {n_tied / exact.size:.0%} of "
            "the rows, and the test needs it to be continuous there. Test the mean or a quantile "
            "away from the ties; for counts, add uniform noise on (0, 1) first."
        )
