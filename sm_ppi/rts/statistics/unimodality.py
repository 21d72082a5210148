"""Hunt for two clusters with 2-means, and test the dip between them on other rows."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from sm_ppi.rts.source import Source
from sm_ppi.rts.statistics.base import Evaluator, Statistic, settled_size
from sm_ppi.rts.statistics.dip_reference import dip_pvalues
from sm_ppi.rts.statistics.rounding import blur_variances
from sm_ppi.rts.statistics.splits import random_split
from sm_ppi.rts.statistics.two_means import two_means_directions

# A direction is found with fewer rows than a dip is.
HUNTING_SHARE = 0.3
# In the hunt, rows are pulled in to this many typical distances from the center, or else 2-means
# spends a cluster on one outlier.
REACH = 3.0
FEWEST_ROWS = 14

FLAT_TOP_NOTE = (
    "The dip is calibrated for a rounded peak, and a plateau with sloping sides can pass for two "
    "modes. Unimodality(reference='uniform') rules that out, with less power."
)


@dataclass(frozen=True)
class Unimodality(Statistic):
    """Test that the rows form one cluster. Gives p-values, and needs the ``dip`` extra.

    ``reference="matched"`` compares the dip with unimodal laws whose tails are like the data's.
    ``"uniform"`` compares it with the worst case. As in any clustering, the columns should be on
    comparable scales.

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
        hunt = _DipHunt(points, worst_case=self.reference == "uniform")
        notes = [] if hunt.worst_case else [FLAT_TOP_NOTE]
        if hunt.blur is not None:
            notes.append("Tied values were blurred by about their distance to the next value.")
        return Evaluator(
            hunt.pvalues,
            len(points),
            n_dropped,
            settled_size(len(points)),
            min_size=FEWEST_ROWS,
            width=8,
            if_undefined="Most rows are alike, so 2-means finds nothing. Raise subsample_size.",
            notes=tuple(notes),
        )


class _DipHunt:
    def __init__(self, points: np.ndarray, worst_case: bool) -> None:
        self.worst_case = worst_case
        blur = blur_variances(points)
        centered = points - np.median(points, axis=0)
        distances = np.linalg.norm(centered, axis=1)
        typical = np.median(distances[distances > 0])
        self.points = centered / typical
        self.blur = None if blur is None else blur / typical**2
        self.pull = REACH / np.maximum(distances / typical, REACH)

    def pvalues(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        sample = self.points[rows]
        train, test = random_split(len(rows), n_splits, rng, HUNTING_SHARE)
        directions = two_means_directions(sample * self.pull[rows, None], train, rng)
        along = np.take_along_axis(directions @ sample.T, test, axis=1)
        if self.blur is not None:
            variances = np.take_along_axis(directions**2 @ self.blur[rows].T, test, axis=1)
            along += np.sqrt(variances) * rng.standard_normal(along.shape)
        along.sort(axis=1)
        pvalues = dip_pvalues(along, worst_case=self.worst_case)
        return np.where(along[:, -1] > along[:, 0], pvalues, np.nan)
