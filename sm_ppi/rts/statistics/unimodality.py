"""Hunt for two clusters with 2-means, and test the dip between them on other rows."""

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import special

from sm_ppi.learning.subsampling import stream
from sm_ppi.rts.source import Source
from sm_ppi.rts.statistics.base import Evaluator, Imitation, Statistic, batches, settled_size
from sm_ppi.rts.statistics.dip_reference import dip_pvalues
from sm_ppi.rts.statistics.projections import Cloud, Hunts
from sm_ppi.rts.statistics.splits import ratio
from sm_ppi.rts.statistics.trough import Troughs

FEWEST_ROWS = 14
WIDTH = 16


@dataclass(frozen=True)
class Unimodality(Statistic):
    """Test that the rows form one cluster. Gives p-values, and needs the ``dip`` extra.

    ``reference="matched"`` calibrates by unimodal laws shaped like the data, and ``"uniform"`` by
    the worst case. As in any clustering, the columns should be on comparable scales.

    >>> from sm_ppi import RTSTest, rts
    >>> from sm_ppi.datasets import two_balls
    >>> data = two_balls(300, 20, separation=2.5, rng=0)
    >>> RTSTest(data, rts.Unimodality()).fit(n_subsamples=99, rng=1).pvalue
    0.01
    """

    reference: str = "matched"
    null = "uniform"

    def __post_init__(self) -> None:
        if self.reference not in ("matched", "uniform"):
            raise ValueError(f"reference must be 'matched' or 'uniform'; got {self.reference!r}.")

    def bind(self, source: Source) -> Evaluator:
        if find_spec("diptest") is None:
            raise ImportError("Unimodality needs the diptest package: pip install 'sm_ppi[dip]'")
        points, n_dropped = source.points()
        if not np.ptp(points, axis=0).any():
            raise ValueError("every column is constant, so there are no clusters to look for.")
        cloud = Cloud(points)
        hunt = _DipHunt(cloud, worst_case=self.reference == "uniform")
        blurred = "Tied values were blurred by about their distance to the next value."
        return Evaluator(
            hunt.pvalues,
            len(points),
            n_dropped,
            settled_size(len(points)),
            min_size=FEWEST_ROWS,
            width=WIDTH,
            if_undefined="Most rows are alike, so 2-means finds nothing.",
            notes=(blurred,) if cloud.has_ties else (),
            imitate=hunt.imitate,
        )


class _DipHunt:
    """Each split tests for a trough in the middle of all rows, and for a dip anywhere in most."""

    def __init__(self, cloud: Cloud, worst_case: bool) -> None:
        self.cloud, self.worst_case = cloud, worst_case

    def pvalues(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        hunts = self.cloud.hunt(n_splits, rng)
        held_out, troughs = self._evidence(hunts, rows, rng)
        return self._combine(held_out, troughs, hunts.folds_agree * troughs.shares())

    def imitate(self, n_splits: int) -> Imitation:
        """Subsamples borrow their directions, and the trough's share, from splits of all rows.

        Hunts on a subsample disagree far more than hunts on all rows. Its splits would look too
        independent, and the test would reject too often.
        """
        rng, every_row = stream(0), np.arange(len(self.cloud.points))
        hunts, shares = [], []
        for batch in batches(n_splits, WIDTH * len(every_row)):
            hunts.append(self.cloud.hunt(len(batch), rng))
            _, crossed = self.cloud.project(hunts[-1], every_row, rng)
            shares.append(hunts[-1].folds_agree * Troughs(np.sort(crossed)).shares())
        return partial(self._borrowed, Hunts.join(hunts), np.concatenate(shares))

    def _borrowed(
        self,
        hunts: Hunts,
        shares: np.ndarray,
        rows: np.ndarray,
        splits: range,
        rng: np.random.Generator,
    ) -> np.ndarray:
        return self._combine(*self._evidence(hunts.take(splits), rows, rng), shares[splits])

    def _evidence(
        self, hunts: Hunts, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Troughs]:
        """The sorted projections of the held-out rows, and the troughs of all."""
        direct, crossed = self.cloud.project(hunts, rows, rng)
        return np.sort(hunts.held_out(rows, direct)), Troughs(np.sort(crossed))

    def _combine(self, held_out: np.ndarray, troughs: Troughs, share: np.ndarray) -> np.ndarray:
        """Sidak's least p-value, with ``share`` of the level for the trough."""
        dip = dip_pvalues(held_out, worst_case=self.worst_case)
        trough = troughs.pvalues(worst_case=self.worst_case)
        # On this scale a p-value is exponential, and dividing by its share sets its rate.
        waits = ratio(
            -special.log1p(-np.array([dip, trough])), np.array([1 - share, share]), np.inf
        )
        pvalues = -np.expm1(-waits.min(axis=0))
        return np.where(held_out[:, -1] > held_out[:, 0], pvalues, np.nan)
