"""Hunt for two clusters on half of the rows, project the others, and test for a dip."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sm_ppi.learning.subsampling import stream
from sm_ppi.rts.source import Source, canonical_order
from sm_ppi.rts.statistics.base import Evaluator, Finding, Statistic, settled_size
from sm_ppi.rts.statistics.dip import REFERENCES, dip_pvalues
from sm_ppi.rts.statistics.rounding import Blur
from sm_ppi.rts.statistics.splits import random_split, spread
from sm_ppi.rts.statistics.two_means import pulled_in, two_means_directions

# Half of them must fill three blocks of two spacings.
FEWEST_ROWS = 14
# Keeps the square of a missing-value code such as 1e300 finite.
FARTHEST = 1e50
MOST_HUNTERS = 20_000
N_FOLDS_SHOWN = 10
N_HUNTS_FOR_TIES = 20


@dataclass(frozen=True)
class Unimodality(Statistic):
    """Test that the rows form one cluster. Gives p-values.

    ``reference="uniform"`` calibrates by a hard case, a uniform law with a step. ``"matched"`` is
    for a density known to be smooth: it has more power, and takes some steps for clusters. As in
    any clustering, the columns should be on comparable scales.

    >>> from sm_ppi import RTSTest, rts
    >>> from sm_ppi.datasets import two_balls
    >>> data = two_balls(300, 20, separation=2.5, rng=0)
    >>> RTSTest(data, rts.Unimodality()).fit(n_subsamples=99, rng=1).pvalue
    0.01
    """

    reference: str = "uniform"
    null = "uniform"

    def __post_init__(self) -> None:
        if self.reference not in list(REFERENCES):
            raise ValueError(f"reference must be 'uniform' or 'matched'; got {self.reference!r}.")

    def bind(self, source: Source) -> Evaluator:
        frame, kept = source.columns()
        points = frame.to_numpy()
        if not np.ptp(points, axis=0).any():
            raise ValueError("every column is constant, so there are no clusters to look for.")
        hunt = DipHunt(points, self.reference)
        blurred = "Tied values were blurred by about their distance to the next value."
        return Evaluator(
            hunt.pvalues,
            len(points),
            len(kept) - len(points),
            settled_size(len(points)),
            min_size=FEWEST_ROWS,
            width=8,
            if_undefined="Most rows are alike, so 2-means finds nothing.",
            notes=(blurred,) if hunt.blur.is_needed else (),
            find=partial(hunt.find, [str(name) for name in frame.columns], kept),
        )


class DipHunt:
    def __init__(self, points: np.ndarray, reference: str) -> None:
        order = canonical_order(points)
        points = points[order] - np.median(points, axis=0)
        sizes = np.abs(points).max(axis=1)
        self.unit = float(np.median(sizes[sizes > 0]))
        points = points.clip(-FARTHEST * self.unit, FARTHEST * self.unit) / self.unit
        pulled, distances = pulled_in(points)
        # Ordered by distance, the rows fall into the same splits however they are rotated.
        outward = np.argsort(distances, kind="stable")
        self.points, self.pulled = points[outward], pulled[outward]
        self.places = np.argsort(order[outward])
        rng, rows = stream(0), np.arange(len(points))
        hunted = self._hunt(rows, rng.random((N_HUNTS_FOR_TIES, len(rows))) < 0.5, rng)
        self.blur, self.reference = Blur(self.points, hunted), reference

    def pvalues(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        hunters, held_out = random_split(len(rows), n_splits, rng)
        directions = self._hunt(rows, spread(1.0, hunters, len(rows)), rng)
        along = np.take_along_axis(directions @ self.blur.spread[rows].T, held_out, axis=1)
        if self.blur.is_needed:
            along += self.blur.noise(directions)[:, None] * rng.standard_normal(along.shape)
        along.sort()
        return np.where(along[:, -1] > along[:, 0], dip_pvalues(along, self.reference), np.nan)

    def find(self, columns: list[str], kept: np.ndarray) -> Finding:
        """Each row is projected on a hunt without it, since any cloud splits along its own."""
        rng, rows = stream(0), np.arange(len(self.points))
        folds = rng.permutation(rows) % N_FOLDS_SHOWN
        # No row is in the last fold, so the last hunt has them all.
        found = self._hunt(rows, folds != np.arange(N_FOLDS_SHOWN + 1)[:, None], rng)
        direction = found[-1] * np.sign(found[-1, np.abs(found[-1]).argmax()])
        found *= np.copysign(self.unit, found @ direction)[:, None]
        projections = np.full(len(kept), np.nan)
        projections[kept] = np.vecdot(self.points, found[folds])[self.places]
        return Finding(columns, direction, projections)

    def _hunt(self, rows: np.ndarray, subsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        some = slice(None, None, len(rows) // MOST_HUNTERS + 1)
        # Subsamples take nearly all of the time, and only give the null its shape.
        precision = np.float32 if 2 * len(rows) <= len(self.points) else float
        return two_means_directions(
            self.pulled[rows[some]].astype(precision), subsets[:, some], rng
        )
