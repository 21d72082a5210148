"""P-values for the dips, from unimodal references that are simulated once for each sample size."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from sm_ppi.learning.subsampling import stream
from sm_ppi.rts.statistics.dip import dips, flatness
from sm_ppi.rts.statistics.splits import soften

N_BATCHES, BATCH = 100, 100
NORMAL_SCORES = special.ndtri((np.arange(N_BATCHES * BATCH) + 0.5) / (N_BATCHES * BATCH))
# The dips shrink with n under a rounded peak and settle under a flat one, so the references of
# this size serve larger samples and err on the safe side.
LARGEST_SIMULATED = 1500
# Between these, the reference moves from the normal to the uniform.
FLATNESS_RANGE = (0.69, 0.74)


@dataclass(frozen=True)
class References:
    """The simulated laws of the largest dip in samples of one size."""

    center: np.ndarray
    unit: np.ndarray
    normal: np.ndarray
    uniform: np.ndarray


def _largest(values: np.ndarray, center: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return ((values - center) / unit).max(axis=1)


@lru_cache(maxsize=64)
def references(size: int) -> References:
    # A table of constants: its seed is fixed so that every worker builds the same one.
    rng = stream(0, size)
    normal, uniform = (
        np.vstack([dips(np.sort(draw((BATCH, size)))) for _ in range(N_BATCHES)])
        for draw in (rng.standard_normal, rng.random)
    )
    center, upper = np.quantile(uniform, [0.5, 0.95], axis=0)
    unit = upper - center
    return References(
        center, unit, *(np.sort(_largest(each, center, unit)) for each in (normal, uniform))
    )


def dip_pvalues(samples: np.ndarray, *, worst_case: bool = False) -> np.ndarray:
    """Test each sorted row against a reference of its own flatness, or against the uniform."""
    tables = references(min(samples.shape[1], LARGEST_SIMULATED))
    values = _largest(dips(samples), tables.center, tables.unit)
    flat = 1.0 if worst_case else np.interp(flatness(samples), FLATNESS_RANGE, (0, 1))
    z_scores = flat * _z_scores(values, tables.uniform)
    return special.ndtr(-z_scores - (1 - flat) * _z_scores(values, tables.normal))


def _z_scores(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Normal scores, continued past the simulated range so that they never tie."""
    beyond = np.maximum(values - ordered[-1], 0)
    return np.interp(values, ordered, NORMAL_SCORES) + soften(beyond, 10)
