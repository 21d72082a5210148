"""The estimators: ``theta = beta + M (gamma_all - gamma_labeled)``, and the two baselines."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sm_ppi.debias.estimate import (
    Estimate,
    assembled,
    phantom_mistake,
    rare_directions,
    with_rare_floor,
)
from sm_ppi.debias.influence import Side, fit_side, normal_equations
from sm_ppi.debias.tuning import Tuning, fixed, tune
from sm_ppi.equations.base import LeastSquares, Linearization
from sm_ppi.numerics.linalg import inverse_root, row_norms, span, times
from sm_ppi.numerics.rows import Rows, Source, both
from sm_ppi.sampling.design import Parts
from sm_ppi.sampling.sample import Sample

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


@dataclass(frozen=True)
class Fits:
    """The gold fit, and the two predicted ones as their difference."""

    fit: Linearization
    gold: Side
    gap: np.ndarray  # gamma_all - gamma_labeled
    difference: Side  # its changes
    is_exact: bool  # whether the labeled predictions leave only rounding error as residuals
    every_products: np.ndarray  # of gamma_all's changes with its own, beta's and gamma_labeled's


def three_fits(equation: LeastSquares, parts: Parts, is_tuned: bool, jackknife: bool) -> Fits:
    fit = gold_fit(equation, parts)
    linearize = equation.predicted_side(fit, parts.gold, parts.proxy, parts.everyone, parts.about)
    held = parts.held if is_tuned else parts.reference
    on_labeled, on_all = linearize(parts.proxy), linearize(both(held, parts.unlabeled))
    options: dict[str, Any] = {"n_groups": parts.n_groups, "jackknife": jackknife}
    gold = fit_side(fit, parts.gold, None, **options)
    labeled = fit_side(on_labeled, parts.proxy, None, **options)
    is_large = is_tuned and parts.about.n_unlabeled >= ONE_PASS_ROWS and not parts.n_groups
    near = labeled.step * (on_all is on_labeled) if is_large else None
    everyone = fit_side(on_all, held, parts.unlabeled, exact=not is_tuned, near=near, **options)
    gap = everyone.step - labeled.step
    if on_all is not on_labeled:
        gap = gap + np.linalg.solve(fit.basis, on_all.params - on_labeled.params)
    products = np.empty(0)
    if is_tuned:
        every = everyone.changes.T
        products = np.array([everyone.cov, every @ gold.changes, every @ labeled.changes])
    else:
        _require_determined(labeled, on_labeled, parts)
        _require_determined(everyone, on_all, parts)
    squares = parts.proxy.masses @ on_labeled.score(parts.proxy)[0] ** 2
    is_exact = bool(row_norms(labeled.changes).sum() <= 1e-25 * squares)
    difference = replace(
        everyone,
        changes=np.subtract(everyone.changes, labeled.changes, out=labeled.changes),
        blind=np.hstack([labeled.undetermined, labeled.blind, everyone.blind]),
    )
    return Fits(fit, gold, gap, difference, is_exact, products)


def at_fixed_weight(
    equation: LeastSquares, parts: Parts, sample: Sample, lam: float, cov_type: str
) -> Estimate:
    """The paper's estimator, with ``M = lam I``."""
    fits = three_fits(equation, parts, is_tuned=False, jackknife=cov_type != "HC0")
    tuning = fixed(lam * np.eye(len(fits.gap)), fits.gold.changes, fits.difference.changes)
    blind = np.hstack([fits.gold.blind, fits.difference.blind]) if lam else fits.gold.blind
    return _corrected(equation, parts, sample, fits, tuning, blind, cov_type)


def tuned(equation: LeastSquares, parts: Parts, sample: Sample, cov_type: str) -> Estimate:
    fits = three_fits(equation, parts, is_tuned=True, jackknife=True)
    gold, difference, rest = fits.gold.changes, fits.difference.changes, fits.difference.rest
    # The correction says nothing in a direction that the labeled predictions do not test.
    untested = span(fits.difference.blind)
    is_constant = not (np.ptp(sample.proxy.endog) or sample.about.column_is_predicted.any())
    usable = np.eye(len(rest)) - untested @ untested.T
    usable *= not (is_constant or fits.is_exact)
    if untested.size or not usable.any():
        difference, rest = times(difference, usable), usable @ rest @ usable
    tuning = tune(gold, difference, rest, parts.n_units)
    matrix = tuning.matrix @ usable
    if cov_type == "HC0":
        fits = three_fits(equation, parts, is_tuned=True, jackknife=False)
        plain = fixed(matrix, fits.gold.changes, fits.difference.changes)
        tuning = replace(tuning, changes=plain.changes)
    tuning = replace(tuning, matrix=matrix)
    estimate = _corrected(equation, parts, sample, fits, tuning, fits.gold.blind, cov_type)
    if cov_type == "HC3" and matrix.any() and (split := rare_directions(fits.fit, parts.gold)):
        estimate = with_rare_floor(estimate, split, matrix, gold, difference, rest)
    # With g and l the gammas' changes: the squares of (a - M l) + M g, less those of a - M l.
    own, with_gold, with_labeled = fits.every_products
    cross = matrix @ (with_gold - with_labeled @ matrix.T)
    return replace(estimate, floor=matrix @ own @ matrix.T + cross + cross.T)


def _corrected(
    equation: LeastSquares,
    parts: Parts,
    sample: Sample,
    fits: Fits,
    tuning: Tuning,
    blind: np.ndarray,
    cov_type: str,
) -> Estimate:
    fit, gold = fits.fit, fits.gold
    params, jacobian = equation.conclude(fit, parts.gold, gold.step, tuning.matrix @ fits.gap)
    phantom = None if cov_type == "HC0" else phantom_mistake(fit, gold.step, parts.gold, sample)
    return assembled(params, jacobian, tuning, gold, fits.difference, blind, phantom)


def _require_determined(side: Side, fit: Linearization, parts: Parts) -> None:
    if side.undetermined.size:
        sizes = np.abs(fit.basis @ side.undetermined[:, 0])
        column = parts.about.columns[np.argmax(sizes / np.linalg.norm(fit.basis, axis=1))]
        raise ValueError(
            f"this method fits the predicted values of the labeled and of the unlabeled rows "
            f"separately, and on one of them {column!r} is constant or collinear with other "
            "terms. Use method='tuned', which does not need that."
        )
