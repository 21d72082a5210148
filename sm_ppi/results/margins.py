"""Marginal effects of a GLM, with the delta method on the corrected covariance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.names import Labels, NamedModel
from sm_ppi.numerics.likelihood import Likelihood
from sm_ppi.numerics.linalg import psd_root
from sm_ppi.numerics.ranks import weighted_quantile
from sm_ppi.numerics.rows import Rows, Source, Stored, Sums, stack, sum_blocks
from sm_ppi.results.coefficients import CoefficientResults
from sm_ppi.sampling.design import design_of

_HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
_PLACES = ("overall", "mean", "median", "zero")


class MarginalEffects(CoefficientResults):
    """Results whose ``params`` are the effects, also under statsmodels' ``margeff`` names."""

    title = "Marginal effects"
    facts: dict[str, Any]
    heading: str

    margeff = property(lambda self: self.params)
    margeff_se = property(lambda self: self.bse)
    margeff_cov = property(lambda self: self.cov_params())

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        table = self.tidy(conf_level=1 - alpha).set_index("term").rename_axis(None)
        letter = "t" if self.use_t else "z"
        limits = ["Conf. Int. Low", "Conf. Int. Hi."]
        return table.set_axis(
            [self.heading, "Std. Err.", letter, f"Pr(>|{letter}|)", *limits], axis=1
        )

    def _facts(self) -> dict[str, Any]:
        return self.facts


@dataclass(frozen=True)
class _Effects:
    likelihood: Likelihood
    params: np.ndarray
    method: str
    is_dummy: np.ndarray
    is_count: np.ndarray

    def _curve(self, linear: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mean or its logarithm, with two derivatives."""
        mean, slope, bend = self.likelihood.response(linear)
        if self.method.startswith("dy"):
            return mean, slope, bend
        return np.log(mean), slope / mean, bend / mean - (slope / mean) ** 2

    def __call__(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's effects, and the weighted sum of their derivatives in the coefficients."""
        design, params = rows.exog, self.params
        linear = design @ params + (0 if rows.offset is None else rows.offset)
        _, slope, bend = self._curve(linear)
        per = design if self.method.endswith("ex") else np.ones_like(design)
        effects = slope[:, None] * per * params
        gradient = np.diag(rows.weighted(slope) @ per)
        gradient += params[:, None] * (per.T * rows.weighted(bend) @ design)
        for at in np.flatnonzero(self.is_dummy | self.is_count):
            column = design[:, at]
            ends = [(1, 1 - column), (-1, -column)] if self.is_dummy[at] else [(0.5, 1), (-0.5, -1)]
            effects[:, at], gradient[at] = 0, 0
            for sign, move in ends:
                value, slope, _ = self._curve(linear + move * params[at])
                effects[:, at] += sign * value
                gradient[at] += sign * rows.weighted(slope) @ design
                gradient[at, at] += sign * np.sum(rows.weighted(slope) * move)
        return effects, gradient


def marginal_effects(
    results: Any,
    at: str,
    method: str,
    atexog: Mapping[Any, float],
    dummy: bool,
    count: bool,
) -> MarginalEffects:
    if at not in _PLACES or method not in _HEADINGS:
        raise ValueError(f"at must be one of {_PLACES}, and method one of {tuple(_HEADINGS)}.")
    if (dummy or count) and method.endswith("ex"):
        raise ValueError(f"dummy and count take differences, which method={method!r} cannot.")
    sample, columns = results.sample, results.model.exog_names
    if unknown := [key for key in atexog if key not in [*columns, *range(len(columns))]]:
        raise ValueError(f"atexog has {unknown[0]!r}, which is not one of {columns}.")
    fixed = {columns.index(key) if key in columns else key: value for key, value in atexog.items()}
    sampled, fitted_by = design_of(sample), results.settings.estimator
    gold = sampled.gold
    # Gold values of a predicted regressor exist on the labeled rows alone.
    is_labeled_only = not fitted_by.uses_predictions or (
        sample.about.column_is_predicted.any() and fitted_by.uses_gold
    )
    source: Source = gold if is_labeled_only else sample.all_rows
    seen = gold.exog if is_labeled_only else stack([sample.proxy, sample.glimpse]).exog
    varies = np.ptp(seen, axis=0) > 0
    is_binary = np.isin(seen, (0, 1)).all(axis=0)
    is_count = varies & ~is_binary & ((seen % 1 == 0) & (seen >= 0)).all(axis=0) & count
    effects = _Effects(
        results.equation, results.params, method, varies & is_binary & dummy, is_count
    )

    def placed(rows: Rows) -> Rows:
        design = rows.exog.copy()
        design[:, list(fixed)] = list(fixed.values())
        return replace(rows, exog=design)

    def of_block(block: Rows) -> Sums:
        values, gradient = effects(placed(block))
        return block.masses.sum(), block.masses @ values, gradient

    if at != "overall":
        source = _typical_row(source, at, varies, sample, gold if is_labeled_only else None)
    mass, total, gradient = sum_blocks(source, of_block)
    root = gradient / mass @ results.root
    if at == "overall" and is_labeled_only and fitted_by.corrects and results.n_unlabeled:
        # The average over few rows can be noisier than the corrected coefficients are.
        average = sampled.units.mean_changes(
            lambda rows: effects(placed(rows))[0] * rows.masses[:, None], gold, None, jackknife=True
        )
        root = np.hstack([root, psd_root(sampled.units.cov(average))])
    names = [name for name, keep in zip(columns, varies, strict=True) if keep]
    margins = MarginalEffects(
        NamedModel(Labels(sample.about.outcome, names, is_pandas=False)),
        total[varies] / mass,
        root[varies],
        nobs=results.nobs,
        df_resid=results.df_resid,
        use_t=results.use_t,
        cov_type=results.cov_type,
        unidentified=(gradient / mass @ results.unidentified)[varies],
    )
    margins.heading = _HEADINGS[method]
    margins.facts = {"Dep. Variable": sample.about.outcome, "Fit": results.method}
    margins.facts |= {"Method": margins.heading, "At": at}
    return margins


def _typical_row(
    source: Source, at: str, varies: np.ndarray, sample: Any, gold: Rows | None
) -> Rows:
    def columns(rows: Rows) -> np.ndarray:
        return np.c_[rows.exog, np.zeros(len(rows)) if rows.offset is None else rows.offset]

    mass, total = sum_blocks(source, lambda b: (b.masses.sum(), b.masses @ columns(b)))
    row = total / mass
    if at == "zero":
        row[:-1][varies] = 0
    elif at == "median":
        if gold is None and not isinstance(sample.unlabeled, Stored):
            raise ValueError("at='median' cannot stream a Dask DataFrame. Use 'mean' or 'overall'.")
        rows = stack([sample.proxy, sample.unlabeled.collect()]) if gold is None else gold
        row = np.array([weighted_quantile(c, rows.weights, 0.5) for c in columns(rows).T])
    return Rows(np.zeros(1), row[None, :-1], offset=row[-1:])
