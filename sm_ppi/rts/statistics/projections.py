"""Project each row on a direction that 2-means found without it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sm_ppi.rts.statistics.rounding import spread_ties
from sm_ppi.rts.statistics.splits import ratio
from sm_ppi.rts.statistics.two_means import two_means_directions

# A split deals the rows into groups. The first few hunt for all the others, since a direction is
# found with fewer rows than a dip is. The groups also make up folds, which hunt for each other.
N_GROUPS, N_HUNTING, N_FOLDS = 10, 3, 5
# The least correlation of the rows along two folds' directions, for those to count as one.
AGREEMENT = 0.94
MOST_HUNTERS = 20_000
# In the hunt, rows are pulled in to this many typical distances from the center, or else 2-means
# spends a cluster on one outlier.
REACH = 3.0
# Keeps the square of a missing-value code such as 1e300 finite.
FARTHEST = 1e50


class Hunts(NamedTuple):
    """What 2-means found, with one entry for each split."""

    # Each row's group.
    groups: np.ndarray
    # Unit directions: one for each fold, then one for the held-out rows.
    directions: np.ndarray
    # Rows projected on different directions could show a trough that no one direction has.
    folds_agree: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Hunts"]) -> "Hunts":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, splits: range) -> "Hunts":
        return Hunts(*(each[splits.start : splits.stop] for each in self))

    def held_out(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each split, the values of those rows that are outside the hunting groups."""
        # A subsample can hold a few hunters too many. They fill in, to keep the size fixed.
        count = np.count_nonzero(_dealt(len(rows)) >= N_HUNTING)
        chosen = np.argsort(self.groups[:, rows] < N_HUNTING, axis=1, kind="stable")[:, :count]
        return np.take_along_axis(values, chosen, axis=1)


class Cloud:
    """The rows, centered and free of units, with the noise that hides their rounding."""

    def __init__(self, points: np.ndarray) -> None:
        spread, noise = spread_ties(points)
        center = np.median(points, axis=0)
        sizes = np.abs(points - center).max(axis=1)
        unit = np.median(sizes[sizes > 0])

        def scaled(values: np.ndarray) -> np.ndarray:
            limit = FARTHEST * float(unit)
            return np.clip(values - center, -limit, limit) / unit

        self.points, self.has_ties = scaled(points), spread is not points
        self.spread = scaled(spread) if self.has_ties else self.points
        self.variances = (noise / unit) ** 2
        distances = np.linalg.norm(self.points, axis=1)
        reach = REACH * np.median(distances[distances > 0])
        self.pull = reach / np.maximum(distances, reach)

    def hunt(self, n_splits: int, rng: np.random.Generator) -> Hunts:
        nobs = len(self.points)
        groups = rng.permuted(np.broadcast_to(_dealt(nobs), (n_splits, nobs)), axis=1)
        hunters = rng.choice(nobs, min(nobs, MOST_HUNTERS), replace=False)
        among = groups[:, None, hunters]
        subsets = np.hstack([among % N_FOLDS != np.arange(N_FOLDS)[:, None], among < N_HUNTING])
        pulled = self.points[hunters] * self.pull[hunters, None]
        pulled -= pulled.mean(axis=0)
        found = two_means_directions(pulled, subsets.reshape(-1, len(hunters)), rng)
        along = _unit(found @ pulled.T).reshape(subsets.shape)
        correlations = along @ along.mT
        directions = _unit(found).reshape(n_splits, N_FOLDS + 1, -1)
        directions *= np.where(correlations[..., :1] < 0, -1, 1)
        least = np.abs(correlations[:, :N_FOLDS, :N_FOLDS]).min(axis=(1, 2))
        return Hunts(groups, directions, least >= AGREEMENT)

    def project(
        self, hunts: Hunts, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each split, the rows along the hunting groups' direction, and along their folds'."""
        groups = hunts.groups[:, rows]
        n_splits, _, n_columns = hunts.directions.shape
        along = hunts.directions.reshape(-1, n_columns) @ self.spread[rows].T
        along = along.reshape(n_splits, -1, len(rows))
        folds = groups % N_FOLDS
        direct, crossed = along[:, N_FOLDS], np.take_along_axis(along, folds[:, None], axis=1)[:, 0]
        if self.variances.any():
            sizes = np.sqrt(hunts.directions**2 @ self.variances)
            noise = rng.standard_normal(groups.shape)
            direct += sizes[:, [N_FOLDS]] * noise
            crossed += np.take_along_axis(sizes, folds, axis=1) * noise
        return direct, crossed


def _unit(vectors: np.ndarray) -> np.ndarray:
    return ratio(vectors, np.linalg.norm(vectors, axis=1, keepdims=True), 0.0)


def _dealt(nobs: int) -> np.ndarray:
    """Last groups first, so that rows left over from whole rounds are held out."""
    return np.tile(np.arange(N_GROUPS, dtype=np.int8)[::-1], nobs // N_GROUPS + 1)[:nobs]
