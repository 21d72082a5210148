"""The estimators: ``theta = beta + M (gamma_all - gamma_labeled)``, and the two baselines."""

from dataclasses import replace
from typing import Any

import numpy as np

from sm_ppi.design.rows import Rows, Source, both
from sm_ppi.design.sample import Sample
from sm_ppi.ppi.equations.base import LeastSquares, Linearization
from sm_ppi.ppi.estimate import (
    Estimate,
    assembled,
    phantom_mistake,
    rare_directions,
    with_rare_floor,
)
from sm_ppi.ppi.linalg import inverse_root, span, times
from sm_ppi.ppi.parts import Parts
from sm_ppi.ppi.sides import Side, fit_side, normal_equations
from sm_ppi.ppi.tuning import fixed, tune

# From here up, the unlabeled rows' changes are taken at gamma_labeled, which saves a pass and
# moves the covariance by about (coefficients / unlabeled rows).
ONE_PASS_ROWS = 200_000


def gold_fit(equation: LeastSquares, parts: Parts) -> Linearization:
    """The fit to the gold values, in a basis where its Hessian is the identity."""
    fit = equation.solve(parts.gold, parts.gold, parts.about, "labeled")
    if type(equation) is LeastSquares:  # its basis is orthonormal already
        return fit
    return fit.rotated(inverse_root(normal_equations(parts.gold, fit)[0])[0])


def labeled_only(equation: LeastSquares, parts: Parts, cov_type: str) -> Estimate:
    fit = gold_fit(equation, parts)
    estimate = _alone(equation, fit, parts, parts.gold, None, cov_type)
    return replace(estimate, labeled_cov=estimate.cov)


def naive(equation: LeastSquares, parts: Parts, cov_type: str) -> Estimate:
    held, unlabeled = parts.reference, parts.unlabeled
    fit = equation.solve(both(held, unlabeled), parts.gold, parts.about, "predicted")
    return _alone(equation, fit, parts, held, unlabeled, cov_type)


def _alone(
    equation: LeastSquares,
    fit: Linearization,
    parts: Parts,
    held: Rows | None,
    streamed: Source | None,
    cov_type: str,
) -> Estimate:
    side = fit_side(fit, held, streamed, n_groups=parts.n_groups, jackknife=cov_type != "HC0")
    _require_determined(side, fit, parts)
    source = both(held, streamed)
    params, jacobian = equation.conclude(fit, source, side.step, None)
    cov, blind = side.cov, side.blind
    if cov_type == "nonrobust":
        dispersion = equation.dispersion(replace(fit, params=params), source)
        cov, blind = np.linalg.inv(normal_equations(source, fit)[0]) * dispersion, blind[:, :0]
    return Estimate(
        params,
        jacobian,
        cov,
        blind,
        side.changes,
        side.streamed_changes,
        n_clusters=side.n_clusters,
    )


def debiased(
    equation: LeastSquares, parts: Parts, sample: Sample, lam: float | None, cov_type: str
) -> Estimate:
    """The tuned estimator if ``lam`` is None, and otherwise the paper's, with ``M = lam I``."""
    fit = gold_fit(equation, parts)
    linearize = equation.predicted_side(fit, parts.gold, parts.proxy, parts.everyone, parts.about)
    held = parts.held if lam is None else parts.reference
    on_labeled, on_all = linearize(parts.proxy), linearize(both(held, parts.unlabeled))
    is_large = lam is None and parts.about.n_unlabeled >= ONE_PASS_ROWS and not parts.n_groups

    def three_sides(jackknife: bool) -> tuple[Side, Side, Side]:
        options: dict[str, Any] = {"n_groups": parts.n_groups, "jackknife": jackknife}
        labeled = fit_side(on_labeled, parts.proxy, None, **options)
        near = labeled.step * (on_all is on_labeled) if is_large else None
        everyone = fit_side(
            on_all, held, parts.unlabeled, exact=lam is not None, near=near, **options
        )
        return fit_side(fit, parts.gold, None, **options), labeled, everyone

    gold, labeled, everyone = three_sides(jackknife=lam is None or cov_type != "HC0")
    gap = everyone.step - labeled.step
    if on_all is not on_labeled:
        gap = gap + np.linalg.solve(fit.basis, on_all.params - on_labeled.params)
    width = len(gap)
    if lam is None:
        # The correction says nothing in a direction that the labeled predictions do not test.
        untested = span(labeled.undetermined, labeled.blind, everyone.blind)
        usable = np.eye(width) - untested @ untested.T
        is_constant = not (np.ptp(sample.proxy.endog) or sample.about.column_is_predicted.any())
        usable *= not (is_constant or _fits_exactly(on_labeled, parts.proxy, labeled))
        difference = times(everyone.changes - labeled.changes, usable)
        rest = usable @ everyone.rest @ usable
        tuning = tune(gold.changes, difference, rest, parts.n_units)
        tuning, blind = replace(tuning, matrix=tuning.matrix @ usable), gold.blind
        if cov_type == "HC0":
            gold, labeled, everyone = three_sides(jackknife=False)
            plain = fixed(tuning.matrix, gold.changes, everyone.changes - labeled.changes)
            tuning = replace(plain, shrinkage=tuning.shrinkage)
    else:
        _require_determined(labeled, on_labeled, parts)
        _require_determined(everyone, on_all, parts)
        tuning = fixed(lam * np.eye(width), gold.changes, everyone.changes - labeled.changes)
        blind = np.hstack([gold.blind, labeled.blind, everyone.blind]) if lam else gold.blind
    params, jacobian = equation.conclude(fit, parts.gold, gold.step, tuning.matrix @ gap)
    phantom = None if cov_type == "HC0" else phantom_mistake(fit, gold.step, parts.gold, sample)
    estimate = assembled(params, jacobian, tuning, gold, everyone, blind, phantom)
    if lam is not None:
        return estimate
    if cov_type == "HC3" and tuning.matrix.any() and (split := rare_directions(fit, parts.gold)):
        estimate = with_rare_floor(estimate, split, tuning.matrix, gold.changes, difference, rest)
    # The outer products of (a - M l) + M g, less those of a - M l, which only labels carry.
    matrix, every = tuning.matrix, everyone.changes.T
    cross = matrix @ (every @ gold.changes - every @ labeled.changes @ matrix.T)
    return replace(estimate, floor=matrix @ everyone.cov @ matrix.T + cross + cross.T)


def _fits_exactly(fit: Linearization, proxy: Rows, side: Side) -> bool:
    """Constant predictions leave residuals that are rounding error, which must not be tuned on."""
    squares = proxy.masses @ fit.score(proxy)[0] ** 2
    return bool(np.trace(side.cov) <= 1e-25 * squares)


def _require_determined(side: Side, fit: Linearization, parts: Parts) -> None:
    if side.undetermined.size:
        sizes = np.abs(fit.basis @ side.undetermined[:, 0])
        column = parts.about.columns[np.argmax(sizes / np.linalg.norm(fit.basis, axis=1))]
        raise ValueError(
            f"this method fits the predicted values of the labeled and of the unlabeled rows "
            f"separately, and on one of them {column!r} is constant or collinear with other "
            "terms. Use method='tuned', which does not need that."
        )
