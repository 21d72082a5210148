"""Removing fixed effects from columns, without a dummy column."""

import numpy as np
from scipy import sparse

_MAX_STEPS = 20_000


def _dummies(codes: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, codes, np.arange(len(codes) + 1)))


def _inverse(masses: np.ndarray) -> np.ndarray:
    return np.divide(1, masses, out=np.zeros(len(masses)), where=masses > 0)[:, None]


def group_means(columns: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's group mean."""
    sums = _dummies(codes, weights).T @ columns
    return (sums * _inverse(np.bincount(codes, weights))).take(codes, axis=0)


def demeaned(columns: np.ndarray, factors: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Residuals of a weighted regression on the factors' dummies.

    The factor with the most levels is removed exactly. The others' effects solve what is left of
    the normal equations, by conjugate gradients on all columns at once.
    """
    first, *others = sorted(factors, key=lambda codes: -codes.max())
    # Taking off one row first keeps the digits of a column that is far from zero.
    within = np.subtract(columns, columns[0], order="C")
    within -= group_means(within, first, weights)
    if not others:
        return within
    dummies = sparse.hstack([_dummies(codes, np.ones(len(codes))) for codes in others], "csr")
    weighted = sparse.hstack([_dummies(codes, weights) for codes in others], "csr")
    links = (_dummies(first, np.ones(len(first))).T @ weighted).tocsr()
    to_means = _inverse(np.bincount(first, weights))
    own = (weighted.T @ dummies).tocsr()
    precondition = _inverse(own.diagonal())

    residual = weighted.T @ within
    goal = 1e-22 * np.einsum("i,ij,ij->j", weights, within, within)
    effects, direction = np.zeros_like(residual), precondition * residual
    size = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_MAX_STEPS):
        if not (active := size > goal).any():
            within -= dummies @ effects
            within += (to_means * (links @ effects)).take(first, axis=0)
            return within
        image = own @ direction - links.T @ (to_means * (links @ direction))
        curvature = np.einsum("ij,ij->j", direction, image)
        active &= curvature > 0
        length = np.divide(size, curvature, out=np.zeros_like(size), where=active)
        effects += length * direction
        residual -= length * image
        scaled, before = precondition * residual, size
        size = np.einsum("ij,ij->j", residual, scaled) * active
        direction = (
            scaled + np.divide(size, before, out=np.zeros_like(size), where=active) * direction
        )
    raise ValueError(
        f"the absorbed effects did not converge in {_MAX_STEPS:,} steps: few rows link their "
        "levels. Absorb one factor, and put the other in the formula with C()."
    )
