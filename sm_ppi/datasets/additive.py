"""The additive model that makes the predictions in Motwani and Witten's simulations."""

import numpy as np
from numpy.typing import ArrayLike

from sm_ppi.tables.containers import unwrap
from sm_ppi.wang.smoothing_spline import TRACE, penalty_for_trace, smoothing_basis
from sm_ppi.wang.splines import LINE_COLUMNS, PenalizedFit, distinct_values


class AdditiveModel:
    """A sum of one smoothing spline per column, as R's ``gam::gam(y ~ s(x1) + s(x2) + ...)``.

    Parameters
    ----------
    endog, exog
        The training outcome, and its predictors without a constant.

    Examples
    --------
    >>> import numpy as np
    >>> from sm_ppi import datasets
    >>> x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> model = datasets.AdditiveModel(x[:, 0] ** 2 + 3 * x[:, 1], x)
    >>> model.predict([[0.0, 0.5]]).round(1)
    array([1.5])
    """

    def __init__(self, endog: ArrayLike, exog: ArrayLike) -> None:
        y, columns = np.asarray(unwrap(endog, "endog"), dtype=float), _columns(exog)
        if y.shape != columns.shape[1:] or not np.isfinite(y).all():
            raise ValueError("'endog' must hold one finite number for each row of 'exog'.")

        bases, designs, ridges = [], [], []
        for position, x in enumerate(columns):
            distinct = distinct_values(x)
            if len(distinct) <= TRACE:
                raise ValueError(
                    f"column {position} of 'exog' has {len(distinct)} distinct values, and a "
                    f"spline needs more than {TRACE}. Leave it out, or add rows."
                )
            basis = smoothing_basis(distinct)
            design = basis(x)
            ridge = np.full(design.shape[1], penalty_for_trace(PenalizedFit(basis, x, y)))
            ridge[:LINE_COLUMNS] = 0
            bases.append(basis)
            designs.append(design)
            ridges.append(ridge)

        # Backfitting converges to this ridge regression. The terms share one constant.
        design = np.hstack(designs)
        starts = np.cumsum([len(ridge) for ridge in ridges])[:-1]
        design[:, starts] = 0
        ridge = np.concatenate(ridges)
        ridge[starts] = 1
        weights = np.linalg.solve(design.T @ design + np.diag(ridge), design.T @ y)
        self._terms = [
            basis.combine(part)
            for basis, part in zip(bases, np.split(weights, starts), strict=True)
        ]

    def predict(self, exog: ArrayLike) -> np.ndarray:
        """The fitted sum at each row. Each term is a straight line outside its training range."""
        columns = _columns(exog)
        if len(columns) != len(self._terms):
            raise ValueError(
                f"'exog' has {len(columns)} columns. Give the {len(self._terms)} used in training."
            )
        return np.sum([term(x) for term, x in zip(self._terms, columns, strict=True)], axis=0)


def _columns(exog: ArrayLike) -> np.ndarray:
    matrix = np.asarray(unwrap(exog, "exog"), dtype=float)
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise ValueError("'exog' must be a matrix of finite numbers. Drop rows with missing ones.")
    return matrix.T
