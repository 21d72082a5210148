"""The score test of a large sample, whose rows are in random order and are split by blocks."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sm_ppi.rts.statistics.base import Imitation
from sm_ppi.rts.statistics.block_smoother import BlockSmoother
from sm_ppi.rts.statistics.blocks import row_blocks
from sm_ppi.rts.statistics.learners import CosineSmoother
from sm_ppi.rts.statistics.losses import Loss
from sm_ppi.rts.statistics.regression import with_ridge
from sm_ppi.rts.statistics.score_test import NOTHING_LEFT, ScoreTest
from sm_ppi.rts.statistics.splits import random_split, ratio, spread

# Of the mean slope. It bounds the step of a rare level that has no residual near zero.
FLATTEST = 0.01


class BlockScoreTest(ScoreTest):
    """Each half's fit is a Newton step from that of all rows, which for least squares is exact.

    All else is a sum over blocks, so the splits share their passes and no half is ever copied.
    """

    hunter: CosineSmoother

    def __init__(
        self,
        basis: np.ndarray,
        fitted: np.ndarray,
        resid: np.ndarray,
        scale: np.ndarray,
        weights: np.ndarray,
        loss: Loss,
        hunter: CosineSmoother,
    ) -> None:
        super().__init__(basis, fitted, resid, scale, weights, loss, hunter)
        self.blocks = row_blocks(len(basis))
        (left,), (self.gradient,) = loss.fit(basis[None], resid[None], scale[None])
        self.params = (fitted + resid - left) @ basis / len(basis)
        (slopes,) = loss.slope(left[None], scale[None])
        floor = FLATTEST * np.abs(slopes).mean()
        self.slopes = np.where(np.abs(slopes) < floor, floor, slopes)

    def imitate(self, n_splits: int) -> Imitation:
        return partial(self._borrowed, self.gradient[None])

    def z_scores(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        assert len(rows) == len(self.basis), "subsamples go through imitate"
        train, _ = random_split(len(self.blocks), n_splits, rng)
        trains = spread(1.0, train, len(self.blocks)).T > 0
        halves = np.hstack([trains, ~trains])
        scores = np.array([self.gradient[at] @ self.basis[at] for at in self.blocks])
        steps = _times(self._inverse_grams(halves, self.slopes), halves.T @ scores)
        first, second = np.split(steps, 2)
        learner = BlockSmoother(self.hunter, self.params + first, self._gradients(trains, first))
        return self._test(learner, ~trains, second)

    def _test(self, learner: BlockSmoother, tests: np.ndarray, steps: np.ndarray) -> np.ndarray:
        weights = self.weights * self.slopes
        predictions, moments = [], np.zeros_like(steps)
        for at, splits in zip(self.blocks, tests, strict=True):
            predictions.append(learner.predict(at, splits))
            moments[splits] += (predictions[-1] * weights[at]) @ self.basis[at]
        explained = _times(self._inverse_grams(tests, weights), moments)
        inverses = self._inverse_grams(tests, np.ones(len(weights)))

        total, squares, largest, largest_new = np.zeros((4, len(steps)))
        gradients = self._gradients(tests, steps)
        for (at, splits, gradient), prediction in zip(gradients, predictions, strict=True):
            exog = self.basis[at].T
            new = self.weights[at] * (prediction - explained[splits] @ exog)
            leverages = np.einsum("sjn,jn->sn", inverses[splits] @ exog, exog)
            scores = new * gradient
            total[splits] += scores.sum(axis=1)
            scores /= np.maximum(1 - leverages, NOTHING_LEFT)
            squares[splits] += np.vecdot(scores, scores)
            largest[splits] = np.maximum(largest[splits], np.abs(prediction).max(axis=1))
            largest_new[splits] = np.maximum(largest_new[splits], np.abs(new).max(axis=1))
        is_new = largest_new > NOTHING_LEFT * largest
        return np.where(is_new, ratio(total, np.sqrt(squares)), np.nan)

    def _inverse_grams(self, halves: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One for each column of ``halves``, which flags a half's blocks."""
        rank = self.basis.shape[1]
        grams = np.zeros((halves.shape[1], rank, rank))
        for at, splits in zip(self.blocks, halves, strict=True):
            grams[splits] += (self.basis[at].T * weights[at]) @ self.basis[at]
        return np.linalg.inv(with_ridge(grams))

    def _gradients(
        self, halves: np.ndarray, steps: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each block, flags of the halves that hold it, and the gradients at their fits."""
        for at, splits in zip(self.blocks, halves, strict=True):
            moved = steps[splits] @ self.basis[at].T
            yield at, splits, self.gradient[at] - self.slopes[at] * moved


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.vecdot(matrices, vectors[:, None])
