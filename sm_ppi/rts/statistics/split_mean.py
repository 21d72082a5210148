"""Kim and Ramdas's test that a multivariate mean is zero."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sm_ppi.numerics.linalg import row_norms
from sm_ppi.rts.source import Source
from sm_ppi.rts.statistics.base import Evaluator, Imitation, Statistic, settled_size
from sm_ppi.rts.statistics.splits import random_split, ratio, spread

# Keeps the ridge positive and finite.
LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class SplitMean(Statistic):
    """Test that every column has mean zero, however many columns there are. Gives z-scores.

    One half picks Hotelling's direction, with a shrunken covariance, and the other half's mean
    along it is studentized.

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
            imitate=partial(_imitate, points),
        )


def _z_scores(
    points: np.ndarray, rows: np.ndarray, n_splits: int, rng: np.random.Generator
) -> np.ndarray:
    sample = points.take(rows, axis=0)
    train, test = random_split(len(rows), n_splits, rng)
    # Read in order, a large half comes from memory several times faster.
    halves = (sample.compress(flags > 0, axis=0) for flags in spread(1.0, train, len(rows)))
    return _studentize(np.array([_direction(half) for half in halves]) @ sample.T, test)


def _direction(half: np.ndarray) -> np.ndarray:
    """The mean, times the inverse of the shrunken second moments: a ridge regression of ones."""
    scaled, inverse_sizes, gram, ridge = _moments(half)
    gram[np.diag_indices_from(gram)] += ridge
    if len(gram) < scaled.shape[1]:
        return inverse_sizes * (np.linalg.solve(gram, np.ones(len(gram))) @ scaled)
    return inverse_sizes * np.linalg.solve(gram, np.ones(len(scaled)) @ scaled)


def _moments(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Columns of length 1, what made them so, their smaller Gram matrix, and the ridge for it.

    The ridge is Ledoit and Wolf's shrinkage, applied off the diagonal as by Schäfer and Strimmer.
    """
    inverse_sizes = ratio(np.ones(1), np.sqrt(np.einsum("ij,ij->j", points, points)), 0.0)
    scaled = points * inverse_sizes
    gram = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
    squares, lengths = scaled**2, row_norms(scaled)
    off_diagonal = np.vdot(gram, gram) - np.count_nonzero(inverse_sizes)
    noise = lengths @ lengths - np.vdot(squares, squares) - off_diagonal / len(scaled)
    share = np.clip(noise / max(off_diagonal, LEAST_SHARE), LEAST_SHARE, 1 - LEAST_SHARE)
    return scaled, inverse_sizes, gram, share / (1 - share)


def _imitate(points: np.ndarray, n_splits: int) -> Imitation:
    """Subsamples borrow the second moments of all rows, by taking rows that those have whitened.

    Half a subsample estimates them far worse than half the data, so its splits would look too
    independent, and the test would reject too often.
    """
    scaled, _, gram, ridge = _moments(points)
    variances, axes = np.linalg.eigh(gram)
    variances = variances.clip(0)
    components = axes * np.sqrt(variances) if len(gram) < scaled.shape[1] else scaled @ axes
    return partial(_borrowed, components / np.sqrt(variances + ridge))


def _borrowed(
    whitened: np.ndarray, rows: np.ndarray, splits: range, rng: np.random.Generator
) -> np.ndarray:
    sample = whitened[rows]
    train, test = random_split(len(rows), len(splits), rng)
    return _studentize(spread(1.0, train, len(rows)) @ sample @ sample.T, test)


def _studentize(projections: np.ndarray, test: np.ndarray) -> np.ndarray:
    along = np.take_along_axis(projections, test, axis=1)
    z_scores = ratio(np.sqrt(test.shape[1]) * along.mean(axis=1), along.std(axis=1, ddof=1))
    return np.where(np.ptp(along, axis=1) > 0, z_scores, np.nan)
