"""The final regression, solved quickly for the many fits that need only its plain sandwich."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Solution:
    """``influence`` is each row's share of the error, and ``masses`` its share of the slope."""

    params: np.ndarray
    influence: np.ndarray
    masses: np.ndarray


@dataclass(frozen=True)
class Regression:
    """Least squares, or two-stage least squares. It lists the sample's rows ``copies`` times."""

    endog: np.ndarray
    exog: np.ndarray
    instruments: np.ndarray | None = None
    copies: int = 1

    def repeated(self, values: np.ndarray) -> np.ndarray:
        return values if self.copies == 1 else np.tile(values, self.copies)

    def solve(self, weights: np.ndarray | None) -> Solution:
        exog = self.exog
        directions = exog if self.instruments is None else self.instruments
        weighted = directions if weights is None else directions * self.repeated(weights)[:, None]
        if directions.shape[1] > exog.shape[1]:
            weighted = weighted / np.maximum(np.abs(directions).max(axis=0), 1e-300)
            scaled = directions / np.maximum(np.abs(directions).max(axis=0), 1e-300)
            weighted = weighted @ np.linalg.lstsq(weighted.T @ scaled, weighted.T @ exog)[0]
        # A treatment that is predicted without error has no inverse; the overlap check names it.
        per_outcome = weighted @ np.linalg.pinv(weighted.T @ exog).T
        params = self.endog @ per_outcome
        influence = per_outcome * (self.endog - exog @ params)[:, None]
        masses = np.einsum("ij,ij->i", per_outcome, exog) / len(params)
        if self.copies > 1:
            influence = influence.reshape(self.copies, -1, len(params)).sum(axis=0)
            masses = masses.reshape(self.copies, -1).sum(axis=0)
        return Solution(params, influence, masses)

    def solve_with(
        self, predicted: np.ndarray, weights: np.ndarray | None, label_weights: np.ndarray
    ) -> Solution:
        """PPI with one tuning number: the fit to a multiple of ``predicted``, plus what it misses.

        ``label_weights`` is zero on the unlabeled rows.
        """
        gold = replace(self, endog=np.nan_to_num(self.endog))
        proxy = replace(self, endog=predicted)
        target, guide = gold.solve(label_weights), proxy.solve(label_weights)
        spread = np.vdot(guide.influence, guide.influence)
        slope = np.vdot(target.influence, guide.influence) / spread if spread else 0
        everyone = proxy.solve(weights)
        return Solution(
            target.params + slope * (everyone.params - guide.params),
            target.influence + slope * (everyone.influence - guide.influence),
            everyone.masses,
        )
