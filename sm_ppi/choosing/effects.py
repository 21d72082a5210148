"""How much an error in each row would move each coefficient, which takes no labels."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sm_ppi.choosing.stand_in import StandIn
from sm_ppi.numerics.linalg import inverse_root
from sm_ppi.numerics.rows import Rows, Sums

MOST_EFFECTS = 250_000_000  # which take 2 GB


def squared_effects(stand_in: StandIn, contrasts: np.ndarray) -> np.ndarray:
    """Contrasts x the usable rows. Each line has a scale of its own.

    A score's variance is taken to be its Jacobian, as in a model that is right.
    """
    equation, about, fit = stand_in.model.equation, stand_in.model.about, stand_in.fit
    n_rows = about.n_labeled + about.n_unlabeled
    if n_rows * len(contrasts) > MOST_EFFECTS:
        raise ValueError(
            f"{n_rows:,} rows times {len(contrasts):,} coefficients pass choose_labels' limit of "
            f"{MOST_EFFECTS:,}. Draw a random sample of the rows to study, or absorb a factor."
        )
    hessian = fit.normal_equations(stand_in.everyone)[0]
    to_params = fit.basis
    if not equation.has_bounded_score:  # whose map holds a density, which stand-ins cannot tell
        to_params = equation.conclude(fit, stand_in.gold, np.zeros(len(hessian)), None)[1]
    root = inverse_root(hessian)[0]
    directions = root @ (contrasts @ to_params @ root).T
    along = fit.rotated(directions / np.linalg.norm(directions, axis=0))
    shifts = _regressor_errors(stand_in)
    effects = np.zeros((1 + bool(len(shifts)), len(contrasts), n_rows))
    end = 0

    def write(blocks: Iterable[Rows]) -> Sums:
        nonlocal end
        for block in blocks:
            at, scores = slice(end, end := end + len(block)), along.scores(block)
            roots = scores.roots()
            np.einsum("irk,irk->ki", roots, roots, out=effects[0, :, at])
            if block.weights is not None:
                effects[0, :, at] *= block.weights
            for shift in shifts:
                moved = along.scores(replace(block, exog=block.exog + shift))
                effects[1, :, at] += ((moved.vectors() - scores.vectors()) ** 2).T
        return ()

    stand_in.everyone.total(write)
    if not len(shifts):
        return effects[0]
    # Only labels could tell which matters more, the outcome's noise or the regressors' errors.
    return np.sum(effects / (effects.sum(axis=2, keepdims=True) + 1e-300), axis=0)


def largest_shares(effects: np.ndarray) -> np.ndarray:
    """Each row's largest share in any contrast, a lower bound on its leverage."""
    largest, shares = np.zeros((2, effects.shape[1]))
    for line in effects:
        np.maximum(largest, np.multiply(line, 1 / line.sum(), out=shares), out=largest)
    return largest


def _regressor_errors(stand_in: StandIn) -> np.ndarray:
    """Typical errors of the predicted columns: half their spread, both ways along each axis."""
    sample = stand_in.model.sample
    is_predicted = sample.about.column_is_predicted
    columns = sample.gold.exog[:, is_predicted]
    if not columns.size:
        return np.zeros((0, len(is_predicted)))
    scale = columns.std(axis=0)
    standard = (columns - columns.mean(axis=0)) / np.where(scale > 0, scale, 1)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(columns))
    shifts = np.zeros((len(axes), len(is_predicted)))
    shifts[:, is_predicted] = 0.5 * (axes * np.sqrt(np.abs(variances))).T * scale
    return np.vstack([shifts, -shifts])
