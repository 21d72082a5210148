"""Missing predictions, filled in from a regression of the others on the known covariates."""

from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.numerics.reach import limits
from sm_ppi.numerics.rows import Rows, Source, Sums, sum_blocks

_COLLINEAR = 1e-12  # smaller eigenvalues of the Gram matrix, against its largest, are rounding


@dataclass(frozen=True)
class Filler:
    is_predicted: np.ndarray  # per column of the design
    center: np.ndarray
    scale: np.ndarray
    domain: tuple[float, float]
    slopes: np.ndarray

    @classmethod
    def fit(
        cls,
        rows: Source,
        labeled: Rows,
        is_predicted: np.ndarray,
        domain: tuple[float, float],
        gold: Rows | None = None,
    ) -> "Filler":
        """Given the ``gold`` values, gross predictions are kept out of the regression."""
        known = labeled.exog[:, ~is_predicted]
        scale = np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), np.inf)
        blank = cls(is_predicted, known.mean(axis=0), scale, domain, np.empty(0))
        low, high = (-np.inf, np.inf) if gold is None else blank._limits(gold, labeled)

        def normal_equations(block: Rows) -> Sums:
            covariates, targets = blank._covariates_and_targets(block)
            complete = ((low <= targets) & (targets <= high)).all(axis=1)
            covariates = covariates[complete]
            return covariates.T @ covariates, covariates.T @ targets[complete]

        gram, cross = sum_blocks(rows, normal_equations)
        return replace(blank, slopes=np.linalg.lstsq(gram, cross, rcond=_COLLINEAR)[0])

    def _limits(self, gold: Rows, labeled: Rows) -> np.ndarray:
        pairs = zip(
            *(self._covariates_and_targets(rows)[1].T for rows in (gold, labeled)), strict=True
        )
        present = ((a[~np.isnan(b)], b[~np.isnan(b)]) for a, b in pairs)
        return np.transpose([limits(a, b) if len(a) else (-np.inf, np.inf) for a, b in present])

    def _covariates_and_targets(self, block: Rows) -> tuple[np.ndarray, np.ndarray]:
        known = (block.exog[:, ~self.is_predicted] - self.center) / self.scale
        targets = np.column_stack([block.endog, block.exog[:, self.is_predicted]])
        return np.column_stack([np.ones(len(block)), known]), targets

    def __call__(self, block: Rows) -> Rows:
        covariates, targets = self._covariates_and_targets(block)
        targets = np.where(np.isnan(targets), covariates @ self.slopes, targets)
        exog, width = block.exog, targets.shape[1] - np.count_nonzero(self.is_predicted)
        if self.is_predicted.any():
            exog = exog.copy()
            exog[:, self.is_predicted] = targets[:, width:]
        if block.endog.ndim == 2:  # fitted probabilities add up to 1, as those that they fit do
            return replace(block, endog=targets[:, :width], exog=exog)
        return replace(block, endog=np.clip(targets[:, 0], *self.domain), exog=exog)
