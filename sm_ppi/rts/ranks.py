"""The rank transform: keep the dependence between statistics, and impose their null margin."""

import numpy as np
from scipy import special, stats


def rank_transform(statistics: np.ndarray, null: str) -> np.ndarray:
    """Rank all entries together and map the ranks through the null's quantile function.

    ``null`` is ``"uniform"`` or ``"normal"``. NaN stays NaN. Ties are ranked in reading order,
    row by row: that keeps the margin exact, and equal values of one row as dependent as they look.

    >>> rank_transform(np.array([[7.0, 1.0], [np.nan, 3.0], [3.0, np.nan]]), "uniform")
    array([[0.875, 0.125],
           [  nan, 0.375],
           [0.625,   nan]])
    """
    present = ~np.isnan(statistics)
    levels = np.full(statistics.shape, np.nan)
    levels[present] = (stats.rankdata(statistics[present], "ordinal") - 0.5) / present.sum()
    return special.ndtri(levels) if null == "normal" else levels
