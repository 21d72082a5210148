"""The smoother of R's mgcv package: a thin plate regression spline of rank 10, tuned by GCV."""

import numpy as np
from scipy.sparse.linalg import eigsh

from sm_ppi.wang.gcv import minimize_gcv
from sm_ppi.wang.r_random import r_sample
from sm_ppi.wang.splines import (
    LINE_COLUMNS,
    FittedSpline,
    PenalizedFit,
    Splines,
    distinct_values,
    fit_line,
    unit_roughness_basis,
)

RANK = 10
MAX_KNOTS = 2000
STARTING_FREEDOM = 0.4


def fit_thin_plate(x: np.ndarray, y: np.ndarray) -> FittedSpline:
    """What ``mgcv::gam(y ~ s(x))`` fits."""
    knots = distinct_values(x)
    if len(knots) == LINE_COLUMNS:
        return fit_line(x, y)
    if len(knots) > MAX_KNOTS:
        # Under skew the fit depends on which tail values are drawn, so draw the ones mgcv does.
        knots = np.sort(knots[r_sample(len(knots), MAX_KNOTS, seed=1)])
    basis, mgcv_columns = _basis(knots, x)
    fit = PenalizedFit(basis, x, y)
    start = _starting_penalty(basis(x) @ mgcv_columns, mgcv_columns[LINE_COLUMNS:])
    penalty = minimize_gcv(fit, start)
    return fit.curve(penalty, df_resid=len(x) - fit.trace(penalty))


def _basis(knots: np.ndarray, x: np.ndarray) -> tuple[Splines, np.ndarray]:
    """Sums of |x - knot|^3, weighted by the leading eigenvectors of that kernel (Wood, 2003).

    Also returns the weights that turn this basis into mgcv's columns for the same space.
    """
    span = np.ptp(knots)
    position = (knots - knots[0]) / span
    distance = np.abs(position[:, None] - position)
    kernel = distance**2 * distance
    if len(knots) > RANK:
        start = np.cos(np.arange(len(knots)))  # fixed, so that the fit is repeatable
        weights = eigsh(kernel, k=RANK, v0=start)[1]
    else:
        weights = np.eye(len(knots))[:, ::-1]
    # Weights orthogonal to the line make the spline straight beyond its knots.
    line = np.vander(position, LINE_COLUMNS, increasing=True)
    weights = weights @ _complement(weights.T @ line)[:, ::-1]

    curvatures = 6 * distance @ weights / span**2
    basis, factor = unit_roughness_basis(knots, curvatures)
    columns = np.zeros((LINE_COLUMNS + len(factor),) * 2)
    columns[:, :-LINE_COLUMNS] = np.vstack(
        [position**3 @ weights, -3 * position**2 @ weights, factor]
    )
    columns[:LINE_COLUMNS, -LINE_COLUMNS:] = [[1, (knots[0] - x.mean()) / span], [0, 1]]
    return basis, columns


def _complement(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that are orthogonal to the given ones, by Householder reflections."""
    return np.linalg.qr(columns, mode="complete")[0][:, columns.shape[1] :]


def _starting_penalty(design: np.ndarray, penalty_root: np.ndarray) -> float:
    """Where mgcv starts: at the power of ten that leaves a typical column 40% of its freedom."""
    to_unit = 1 / np.linalg.norm(design, axis=0)
    to_centered = to_unit[:, None] * _complement((design.sum(axis=0) * to_unit)[:, None])
    size = np.sum((design @ to_centered)[:, :-1] ** 2, axis=0)
    rough = np.sum((penalty_root @ to_centered)[:, :-1] ** 2, axis=0)
    penalties = size.mean() / rough.mean() * 10.0 ** np.arange(-20, 21)
    freedom = np.mean(size / (size + penalties[:, None] * rough), axis=1)
    return penalties[freedom >= STARTING_FREEDOM][-1]
