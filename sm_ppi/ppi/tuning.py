"""Choosing ``M`` in ``theta = beta + M (gamma_all - gamma_labeled)``, and paying for the choice."""

from dataclasses import dataclass

import numpy as np

from sm_ppi.ppi.linalg import FULL_LEVERAGE, inverse_root, row_norms, times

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
    whitened = times(difference, root)
    slopes = whitened.T @ gold
    spare = np.maximum(1 - row_norms(whitened), FULL_LEVERAGE)
    by_matrix = times(whitened, -slopes)
    by_matrix += gold
    by_matrix /= spare[:, None]

    products = np.einsum("ij,ij->i", gold, difference)
    others = np.maximum(total - row_norms(difference), FULL_LEVERAGE * total)
    by_number = ((products - products.sum()) / others)[:, None] * difference
    by_number += gold

    # With about as many units as coefficients, every covariance is singular or nearly so.
    shares = SHRINKAGES[: None if n_units > width + 1 else 1, None, None]
    matrices = -shares * (root @ slopes).T - (1 - shares) * products.sum() / total * np.eye(width)
    cross = by_matrix.T @ by_number
    covs = (
        shares**2 * (by_matrix.T @ by_matrix)
        + shares * (1 - shares) * (cross + cross.T)
        + (1 - shares) ** 2 * (by_number.T @ by_number)
        + matrices @ rest @ matrices.mT
    )
    floor = 1e-10 * row_norms(gold).sum() * np.eye(width)
    sizes = np.linalg.slogdet(covs + floor).logabsdet
    best = int(np.argmax(sizes <= sizes.min() + 1e-7))  # a tie goes to the simpler blend
    share = float(shares[best, 0, 0])
    by_matrix *= share
    by_number *= 1 - share
    by_matrix += by_number
    return Tuning(matrices[best], by_matrix, share)
