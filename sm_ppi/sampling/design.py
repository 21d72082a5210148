"""The rows and weights of the three fits, once the sampling design is taken into account."""

from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.numerics.rows import Joined, Rows, Source
from sm_ppi.sampling.sample import Description, Sample

MIN_CLUSTERS = 5


@dataclass(frozen=True)
class Parts:
    about: Description
    gold: Rows  # for beta
    proxy: Rows  # for gamma on the labeled rows
    held: Rows  # the labeled rows as they enter gamma on all rows
    unlabeled: Source
    n_groups: int
    n_clusters: int  # that have labels; 0 without clusters
    is_selected: bool  # whether the unlabeled rows alone misrepresent the population
    n_absorbed: int = 0  # degrees of freedom that absorbed effects take from the labeled rows
    inflation: float = 1.0  # of the covariance, for absorbed effects that cut across units

    @property
    def everyone(self) -> Source:
        return Joined(self.held, self.unlabeled)

    @property
    def reference(self) -> Rows | None:
        """The labeled rows that join the unlabeled ones in ``"ppi"`` and ``"naive"``."""
        return self.held if self.is_selected else None

    @property
    def n_units(self) -> int:
        return self.n_clusters or len(self.gold)


def parts_of(sample: Sample, label_prob: np.ndarray | None) -> Parts:
    gold, proxy = sample.gold, sample.proxy
    if label_prob is not None:
        weights = gold.masses / label_prob
        gold, proxy = replace(gold, weights=weights), replace(proxy, weights=weights)
    n_clusters = 0 if gold.groups is None else np.count_nonzero(np.bincount(gold.groups))
    return Parts(
        sample.about,
        gold,
        proxy,
        sample.proxy,
        sample.unlabeled,
        sample.n_groups,
        int(n_clusters),
        is_selected=label_prob is not None,
    )


def require_clusters(parts: Parts, name: str) -> None:
    if parts.n_groups and parts.n_clusters < MIN_CLUSTERS:
        raise ValueError(
            f"too few labeled clusters: {name!r} has {parts.n_clusters} with usable labels, and a "
            f"cluster-robust covariance needs at least {MIN_CLUSTERS}. Label more clusters, "
            "cluster on a finer column, or pass cov_type='HC3' if rows are independent."
        )
