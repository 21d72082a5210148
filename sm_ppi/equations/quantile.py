"""Regression quantiles.

Leaving a row out barely moves a quantile, so the three fits are least-squares fits of the
quantile score. The corrected score is then solved for the coefficients, and a density estimate
turns its covariance into theirs.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from sm_ppi.equations.base import Equation
from sm_ppi.numerics.interior_point import Infeasible, regression_quantile
from sm_ppi.numerics.linalg import inverse_root, whitening
from sm_ppi.numerics.linearization import Linearization, ScalarLinearization
from sm_ppi.numerics.ranks import weighted_quantile
from sm_ppi.numerics.rows import Rows, Source, gather
from sm_ppi.sampling.design import Design
from sm_ppi.sampling.sample import Description


def on_the_fit(rows: Rows, errors: np.ndarray) -> np.ndarray:
    """Flags of the rows whose residual is zero but for rounding."""
    return np.abs(errors) <= 1e-7 * np.abs(errors).mean() + 1e-13 * np.abs(rows.endog)


def _spread(errors: np.ndarray) -> float:
    low, high = np.quantile(errors, [0.25, 0.75])
    return min(errors.std(), (high - low) / 1.349) or errors.std()


@dataclass(frozen=True)
class Quantile(Equation):
    q: float

    has_bounded_score = True

    def _params(self, rows: Rows, basis: np.ndarray, tilt: np.ndarray | None = None) -> np.ndarray:
        """The coefficients at which the score, in the basis, is ``-tilt``."""
        design = rows.exog @ basis
        if len(basis) == 1 and design.min() == design.max():
            level = self.q + (0 if tilt is None else tilt[0] / design[0, 0] / rows.masses.sum())
            if not 0 < level < 1:
                raise Infeasible
            return weighted_quantile(rows.endog, rows.weights, level) / rows.exog[0]
        design *= rows.masses[:, None]
        rotation, _ = inverse_root(design.T @ design)
        design = design @ rotation
        tilt = np.zeros(len(basis)) if tilt is None else tilt
        outcome = rows.weighted(rows.endog)
        return basis @ rotation @ regression_quantile(design, outcome, self.q, tilt @ rotation)

    def _signs(self, rows: Rows, linear: np.ndarray) -> tuple[np.ndarray, None]:
        errors = rows.endog - linear
        return self.q - np.where(on_the_fit(rows, errors), 0.5, errors < 0), None

    def count_ties(self, rows: Rows, about: Description) -> int:
        """How many more rows the fit passes through than it has coefficients."""
        with suppress(Infeasible):
            params = self._params(rows, whitening(rows.exog, rows.weights, about.columns))
            return int(on_the_fit(rows, rows.endog - rows.exog @ params).sum()) - len(params)
        return 0

    def solve(self, source: Source, guide: Rows, about: Description, rows: str) -> Linearization:
        basis, every = whitening(guide.exog, guide.weights, about.columns), gather(source)
        try:
            params = self._params(every, basis)
        except Infeasible:
            raise ValueError(
                f"the quantile fit to the {rows} rows did not converge. Look for extreme values "
                f"of {about.outcome!r}, the covariates or the weights."
            ) from None
        errors = every.endog - every.exog @ params
        n_on = np.count_nonzero(on_the_fit(every, errors))
        if n_on - len(basis) > max(0.5 * np.sqrt(len(every)), len(basis)) and rows == "labeled":
            raise ValueError(
                f"{about.outcome!r} has heavy ties at this quantile: the fit passes through "
                f"{n_on} of the {rows} rows, so it has no density there and no valid SE. Fit a "
                "quantile away from the ties, y ~ 1 in each group, or PPIGLM."
            )
        return ScalarLinearization(params, basis, basis, self._signs)

    def predicted_side(self, fit: Any, design: Design) -> Callable[[Source], Linearization]:
        """The score at the predictions' own quantile, smoothed by their error.

        The smooth score is closer to the gold score's expectation, and copes with ties.
        """
        gold, proxy = design.gold, design.proxy
        try:
            params = self._params(gather(design.everyone), fit.basis)
        except Infeasible:
            params = fit.params
        own, errors = proxy.endog - proxy.exog @ params, gold.endog - gold.exog @ fit.params
        if not np.ptp(own) > 1e-11 * np.abs(proxy.endog).max():
            return lambda source: replace(fit, pieces=lambda rows, linear: (0 * linear, None))
        correlation = np.corrcoef(own, errors)[0, 1]
        noise_to_signal = np.sqrt(max(1 - correlation**2, 0)) / max(abs(correlation), 0.3)
        width = _spread(own) * max(0.7 * noise_to_signal, 0.5 * len(own) ** (-1 / 3))
        q = self.q

        def smooth_signs(rows: Rows, linear: np.ndarray) -> tuple[np.ndarray, None]:
            return q - special.ndtr((linear - rows.endog) / width), None

        smooth = replace(fit, params=params, pieces=smooth_signs)
        return lambda source: smooth

    def conclude(
        self, fit: Linearization, gold: Source, step: np.ndarray, correction: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, params = gather(gold), fit.params
        design = rows.exog @ fit.basis
        gram = design.T * rows.masses @ design
        if correction is not None and correction.any():
            try:
                params = self._params(rows, fit.basis, gram @ correction)
            except Infeasible:
                raise ValueError(
                    f"the corrected {self.q:g} quantile lies beyond the labeled values. Label "
                    "more rows, or fit a quantile nearer the middle."
                ) from None
        errors = rows.endog - rows.exog @ fit.params
        slope = design.T * (rows.masses * self._densities(errors, rows)) @ design
        return params, fit.basis @ np.linalg.solve(slope, gram)

    def _densities(self, errors: np.ndarray, rows: Rows) -> np.ndarray:
        """Each row's density at the quantile.

        A kernel gives the rows' relative densities. Their level comes from a difference of
        quantiles, since in a tail a kernel reaches into the bulk and overstates the density.
        """
        q, count, z = self.q, len(errors), special.ndtri(self.q)
        normal = np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
        share = (1.96**2 * 1.5 * normal**2 / (2 * z**2 + 1) / count) ** (1 / 3)  # Hall and Sheather
        kernel = np.exp(-0.5 * (errors * normal / (0.7 * share * _spread(errors))) ** 2)
        # The fit passes through as many rows as it has coefficients, whatever the density.
        kernel[on_the_fit(rows, errors)] /= 2
        share, forced = min(share, 0.9 * q, 0.9 * (1 - q)), (rows.exog.shape[1] - 1) / count
        share = max(share, forced)
        low, high = (weighted_quantile(errors, rows.weights, q + h) for h in (-share, share))
        return (
            kernel * (2 * share - forced) / (high - low) / np.average(kernel, weights=rows.weights)
        )
