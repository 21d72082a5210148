"""P-values for the dip, from unimodal references that are simulated once for each sample size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from sm_ppi.rts.statistics.dip import bimodality, flatness
from sm_ppi.rts.statistics.splits import soften
from sm_ppi.rts.subsampling import stream

Shape = tuple[int, int]

# Cheng and Hall's family, from peaked to flat.
REFERENCES: tuple[Callable[[np.random.Generator, Shape], np.ndarray], ...] = (
    lambda rng, shape: rng.standard_t(2, shape),
    lambda rng, shape: rng.standard_t(5, shape),
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: rng.beta(4, 4, shape),
    lambda rng, shape: rng.beta(2, 2, shape),
    lambda rng, shape: rng.random(shape),
)
UNIFORM = len(REFERENCES) - 1
N_BATCHES, BATCH = 80, 50
NORMAL_SCORES = special.ndtri((np.arange(N_BATCHES * BATCH) + 0.5) / (N_BATCHES * BATCH))
# Root n times the dip shrinks with n under a rounded peak and settles under a flat one, so the
# references of this size serve larger samples and err on the safe side.
LARGEST_SIMULATED = 1500


@dataclass(frozen=True)
class Reference:
    """The simulated law of ``bimodality`` for one shape and size."""

    ordered: np.ndarray
    spread: float
    typical_flatness: float

    def z_scores(self, values: np.ndarray) -> np.ndarray:
        """Normal scores, continued past the simulated range so that they never tie."""
        beyond = np.maximum(values - self.ordered[-1], 0) / self.spread
        return np.interp(values, self.ordered, NORMAL_SCORES) + soften(beyond, 10)


@lru_cache(maxsize=128)
def reference(number: int, size: int) -> Reference:
    # A table of constants: its seed is fixed so that every worker builds the same one.
    rng = stream(0, number, size)
    batches = (np.sort(REFERENCES[number](rng, (BATCH, size))) for _ in range(N_BATCHES))
    values, shapes = np.hstack([(bimodality(batch), flatness(batch)) for batch in batches])
    return Reference(np.sort(values), float(values.std()), float(np.median(shapes)))


def dip_pvalues(samples: np.ndarray, *, worst_case: bool = False) -> np.ndarray:
    """Test each sorted row against the references of its own flatness, or against the uniform."""
    size = min(samples.shape[1], LARGEST_SIMULATED)
    values = bimodality(samples)
    if worst_case:
        return special.ndtr(-reference(UNIFORM, size).z_scores(values))
    references = [reference(number, size) for number in range(len(REFERENCES))]
    anchors = [each.typical_flatness for each in references]
    # Half of all uniform samples look less flat than the typical one, and need its reference too.
    anchors[-1] = (anchors[-2] + anchors[-1]) / 2
    position = np.interp(flatness(samples), anchors, range(len(references)))
    z_scores = np.zeros(len(samples))
    for number, each in enumerate(references):
        z_scores += np.maximum(1 - np.abs(position - number), 0) * each.z_scores(values)
    return special.ndtr(-z_scores)
