"""Kim and Ramdas's test that a multivariate mean is zero."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sm_ppi.rts.source import Source
from sm_ppi.rts.statistics.base import Evaluator, Statistic, settled_size
from sm_ppi.rts.statistics.splits import random_split, ratio, spread


@dataclass(frozen=True)
class SplitMean(Statistic):
    """Test that every column has mean zero, however many columns there are. Gives z-scores.

    One half picks a direction, and the other half's mean along it is studentized.

    >>> from sm_ppi import RTSTest, rts
    >>> data = np.random.default_rng(0).normal(0.05, 1, size=(300, 400))
    >>> RTSTest(data, rts.SplitMean()).fit(n_subsamples=99, rng=1).pvalue
    0.01
    """

    null = "normal"

    def bind(self, source: Source) -> Evaluator:
        points, n_dropped = source.points()
        if not np.ptp(points, axis=0).any():
            raise ValueError("every column is constant, so there is no mean to test.")
        points = ratio(points, np.abs(points).max(axis=0), 0.0)
        return Evaluator(
            partial(_z_scores, points),
            len(points),
            n_dropped,
            settled_size(len(points)),
            width=2,
            if_undefined="Most rows are alike, so a half is often constant.",
        )


def _z_scores(
    points: np.ndarray, rows: np.ndarray, n_splits: int, rng: np.random.Generator
) -> np.ndarray:
    sample = points[rows]
    train, test = random_split(len(rows), n_splits, rng)
    member = spread(1.0, train, len(rows))
    # Dividing by the half's own squares frees the test of units, and leaves the other half unseen.
    directions = ratio(member @ sample, member @ sample**2, 0.0)
    along = np.take_along_axis(directions @ sample.T, test, axis=1)
    z_scores = ratio(np.sqrt(test.shape[1]) * along.mean(axis=1), along.std(axis=1, ddof=1))
    return np.where(np.ptp(along, axis=1) > 0, z_scores, np.nan)
