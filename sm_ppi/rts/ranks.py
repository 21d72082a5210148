"""The rank transform: keep the dependence between statistics, and impose their null margin."""

import numpy as np
from scipy import special, stats


def rank_transform(statistics: np.ndarray, null: str) -> np.ndarray:
    """Rank all entries together and map the ranks through the null's quantile function.

    ``null`` is ``"uniform"`` or ``"normal"``. Ties share their mean rank, and NaN stays NaN.

    >>> rank_transform(np.array([[7.0, 1.0], [np.nan, 3.0], [3.0, np.nan]]), "uniform")
    array([[0.875, 0.125],
           [  nan, 0.5  ],
           [0.5  ,   nan]])
    """
    present = ~np.isnan(statistics)
    levels = np.full(statistics.shape, np.nan)
    levels[present] = (stats.rankdata(statistics[present]) - 0.5) / present.sum()
    return special.ndtri(levels) if null == "normal" else levels
