"""The rows and weights of the three fits, once the sampling design is taken into account."""

from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.numerics.rows import Joined, Rows, Source
from sm_ppi.sampling.sample import Description, Sample
from sm_ppi.sampling.units import Units, units_of

MIN_CLUSTERS = 5


@dataclass(frozen=True)
class Design:
    sample: Sample
    gold: Rows  # for beta
    proxy: Rows  # for gamma on the labeled rows
    labeled_rows: Rows  # as they enter gamma on all rows
    unlabeled: Source
    units: Units
    is_selected: bool  # whether the unlabeled rows alone misrepresent the population
    n_absorbed: int = 0  # degrees of freedom that absorbed effects take from the labeled rows
    inflation: float = 1.0  # of the covariance, for absorbed effects that cut across units

    @property
    def about(self) -> Description:
        return self.sample.about

    @property
    def everyone(self) -> Source:
        return Joined(self.labeled_rows, self.unlabeled)

    @property
    def reference(self) -> Rows | None:
        """The labeled rows that join the unlabeled ones in ``"ppi"`` and ``"naive"``."""
        return self.labeled_rows if self.is_selected else None

    @property
    def has_constant_predictions(self) -> bool:
        return not (np.ptp(self.sample.proxy.endog) or self.about.column_is_predicted.any())


def design_of(sample: Sample) -> Design:
    gold, proxy, is_selected = sample.gold, sample.proxy, sample.label_prob is not None
    if is_selected:
        weights = gold.masses / sample.label_prob
        gold, proxy = replace(gold, weights=weights), replace(proxy, weights=weights)
    units = units_of(gold, sample.n_groups)
    return Design(sample, gold, proxy, sample.proxy, sample.unlabeled, units, is_selected)


def require_clusters(units: Units, name: str) -> None:
    if units.n_labeled < MIN_CLUSTERS:
        raise ValueError(
            f"too few labeled clusters: {name!r} has {units.n_labeled} with usable labels, and a "
            f"cluster-robust covariance needs at least {MIN_CLUSTERS}. Label more clusters, "
            "cluster on a finer column, or pass cov_type='HC3' if rows are independent."
        )
