"""The paper's estimator for a GLM: the root of the rectified score."""

from dataclasses import replace
from typing import Any

import numpy as np

from sm_ppi.debias.estimate import Estimate, assembled, phantom_mistake
from sm_ppi.debias.influence import fit_side, mean_side
from sm_ppi.debias.methods import gold_fit
from sm_ppi.debias.tuning import fixed
from sm_ppi.equations.glm import GeneralizedLinear
from sm_ppi.numerics.newton import Diverged, newton
from sm_ppi.numerics.rows import Rows, Source, Sums, both
from sm_ppi.sampling.design import Parts
from sm_ppi.sampling.sample import Sample


def rectified(
    equation: GeneralizedLinear, parts: Parts, sample: Sample, lam: float, cov_type: str
) -> Estimate:
    """Solve ``gold score + lam * (unlabeled - labeled score of the predictions) = 0``, as means."""
    start = gold_fit(equation, parts)
    mass, basis = parts.gold.masses.sum(), start.basis
    terms: list[tuple[float, Source]] = [
        (1.0, parts.gold),
        (lam, both(parts.reference, parts.unlabeled)),
        (-lam, parts.proxy),
    ]

    def derivatives(position: np.ndarray) -> Sums:
        hessian, score = 0, 0
        for sign, source in terms:
            own_hessian, own_score, own_mass = equation.derivatives(source, basis, position)
            hessian = hessian + sign * mass / own_mass * own_hessian
            score = score + sign * mass / own_mass * own_score
        return hessian, score

    try:
        scale = np.sum(parts.gold.masses @ (parts.gold.exog @ basis) ** 2) / len(basis)
        position = newton(derivatives, np.linalg.solve(basis, start.params), mass / scale)
    except Diverged:
        raise ValueError(
            f"method='ppi' did not converge: at lam={lam:g} the rectified score of "
            f"{parts.about.outcome!r} has no root. Use method='tuned', or a smaller lam."
        ) from None
    fit = replace(start, params=basis @ position)
    options: dict[str, Any] = {"n_groups": parts.n_groups, "jackknife": cov_type != "HC0"}

    def scores(rows: Rows) -> np.ndarray:
        return mass * fit.row_scores(rows)

    gold, labeled = (mean_side(scores, rows, None, **options) for rows in (parts.gold, parts.proxy))
    everyone = mean_side(scores, parts.reference, parts.unlabeled, **options)
    tuning = fixed(lam * np.eye(len(basis)), gold.changes, everyone.changes - labeled.changes)
    phantom = None
    if cov_type != "HC0":
        phantom = phantom_mistake(fit, np.zeros(len(basis)), parts.gold, sample)
    hessian = derivatives(position)[0]
    blind = hessian @ fit_side(start, parts.gold, None, **options).blind
    jacobian = basis @ np.linalg.inv(hessian)
    return assembled(fit.params, jacobian, tuning, gold, everyone, blind, phantom)
