"""Choosing ``M`` in ``theta = beta + M (gamma_all - gamma_labeled)``, and paying for the choice."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sm_ppi.numerics.linalg import FULL_LEVERAGE, inverse_root, row_norms, times
from sm_ppi.numerics.rows import block_slices

SHRINKAGES = np.linspace(0, 1, 5)


@dataclass(frozen=True)
class Tuning:
    matrix: np.ndarray
    changes: np.ndarray  # of theta, per held unit
    shrinkage: float = np.nan  # 0: one number for all coefficients; 1: the best matrix


def fixed(matrix: np.ndarray, gold: np.ndarray, difference: np.ndarray) -> Tuning:
    return Tuning(matrix, gold + difference @ matrix.T)


def tune(gold: np.ndarray, difference: np.ndarray, rest: np.ndarray, n_units: int) -> Tuning:
    """Blend the best matrix and the best single number, by the jackknife covariance.

    ``gold`` and ``difference`` are the changes of beta and of the gammas' difference, in a basis
    where the Hessian is the identity. ``rest`` sums the streamed rows' outer products.
    """
    width = gold.shape[1]
    spread = difference.T @ difference + rest
    if not (total := np.trace(spread)):
        return Tuning(np.zeros((width, width)), gold)
    root, _ = inverse_root(spread)
    products = difference.T @ gold
    best_matrix, best_number = -(root @ (root.T @ products)).T, -np.trace(products) / total

    @lru_cache(maxsize=1)
    def refitted(start: int, stop: int) -> np.ndarray:
        """Each unit's change with the matrix, then with the number, tuned without it."""
        a, d = gold[start:stop], difference[start:stop]
        spare = np.maximum(1 - row_norms(times(d, root)), FULL_LEVERAGE)
        others = np.maximum(total - row_norms(d), FULL_LEVERAGE * total)
        number = (best_number * total + np.einsum("ij,ij->i", a, d)) / others
        return np.vstack([(a.T + best_matrix @ d.T) / spare, a.T + number * d.T])

    blocks = block_slices(gold.shape)
    moments = sum((both := refitted(at.start, at.stop)) @ both.T for at in blocks)

    # With about as many units as coefficients, every covariance is singular or nearly so.
    shares = SHRINKAGES[: None if n_units > width + 1 else 1, None, None]
    identity = np.eye(width)
    matrices = shares * best_matrix + (1 - shares) * best_number * identity
    blends = np.concatenate([shares * identity, (1 - shares) * identity], axis=2)
    covs = blends @ moments @ blends.mT + matrices @ rest @ matrices.mT
    floor = 1e-10 * row_norms(gold).sum() * identity
    sizes = np.linalg.slogdet(covs + floor).logabsdet
    best = int(np.argmax(sizes <= sizes.min() + 1e-7))  # a tie goes to the simpler blend
    changes = np.empty_like(gold)
    for at in blocks:
        changes[at] = (blends[best] @ refitted(at.start, at.stop)).T
    return Tuning(matrices[best], changes, float(shares[best, 0, 0]))
