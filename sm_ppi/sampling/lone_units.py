"""Contrasts that rest on one unit once absorbed effects are counted.

Demeaning spreads a treated cluster's variation over the others, so its leverage stays under 1.
"""

import numpy as np

from sm_ppi.numerics.demean import demeaned
from sm_ppi.numerics.linalg import inverse_root, row_norms
from sm_ppi.numerics.rows import Rows
from sm_ppi.sampling.design import Design
from sm_ppi.sampling.units import Units

SUSPECT_LEVERAGE = 0.3


def lone_directions(design: Design, raw: Rows, factors: list[np.ndarray]) -> np.ndarray:
    """As columns, the directions of the coefficients that ``raw`` loses without some one unit.

    ``raw`` holds the rows over which the effects were absorbed, the labeled ones first.
    """
    gold, width, found = design.gold, design.about.n_regressors, []
    scale = np.maximum(np.abs(gold.exog).max(axis=0), 1e-300)
    rooted = gold.exog / scale * np.sqrt(gold.masses)[:, None]
    rooted = rooted @ inverse_root(rooted.T @ rooted)[0]
    leverage = row_norms(rooted)
    for codes in _groupings(design.units, raw):
        own = codes[: len(gold)]
        for unit in np.flatnonzero(np.bincount(own, leverage) > SUSPECT_LEVERAGE):
            if np.linalg.norm(rooted[own == unit], 2) ** 2 > SUSPECT_LEVERAGE:
                kept = np.flatnonzero(codes != unit)
                within = demeaned(
                    raw.exog[kept], [each[kept] for each in factors], raw.masses[kept]
                )
                found.append(_lost(within / scale, width) / scale[:width, None])
    return np.hstack([np.zeros((width, 0)), *found])


def _groupings(units: Units, raw: Rows) -> list[np.ndarray]:
    return [np.arange(len(raw))] if raw.groups is None else units.in_each_way(raw.groups)


def _lost(columns: np.ndarray, width: int) -> np.ndarray:
    """The regressors' directions that the instruments, if any, no longer move."""
    regressors, instruments = columns[:, :width], columns[:, width:]
    if instruments.size:
        left, sizes, _ = np.linalg.svd(instruments, full_matrices=False)
        regressors = left[:, sizes > 1e-7].T @ regressors
    values, vectors = np.linalg.eigh(regressors.T @ regressors)
    return vectors[:, values < 1e-14 * max(values[-1], 1)]
