"""P-values for a dip in the density of sorted samples, one sample to a row."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import special

from sm_ppi.learning.subsampling import stream
from sm_ppi.rts.statistics.splits import soften

# The share of a sample in each of three adjacent blocks, from even clusters to rare ones.
BLOCK_SHARES = 0.2 / 2 ** np.arange(5)
SMALLEST_BLOCK = 3
N_SIMULATED, BATCH = 10_000, 20  # a batch stays in the processor's cache
# By this size the law of the dips has settled, so its table serves all larger samples.
LARGEST_SIMULATED = 6000
NORMAL_SCORES = special.ndtri((np.arange(N_SIMULATED) + 0.5) / N_SIMULATED)

# Quantile functions. A flat stretch beside a denser one shows a dip more often than a flat law
# does, since chance has only one side left to supply. A third of the rows are six times as dense.
REFERENCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "uniform": lambda u: np.maximum(u, 1 / 3 + (u - 1 / 3) / 6),
    "matched": lambda u: u,
}


def dips(samples: np.ndarray) -> np.ndarray:
    """For each size of block, the most by which one is wider than both of its neighbors."""
    size, half = samples.shape[1], samples.shape[1] // 2
    centered, sums = samples.T - samples[:, half], np.zeros((size + 1, len(samples)))
    # Summed outward from the middle, so that a far outlier costs the others no precision.
    sums[half + 1 :] = np.cumsum(centered[half:], axis=0)
    sums[:half] = -np.cumsum(centered[half - 1 :: -1], axis=0)[::-1]
    blocks, found = (BLOCK_SHARES * size).astype(int), []
    for block in blocks[blocks >= SMALLEST_BLOCK] if blocks[0] >= SMALLEST_BLOCK else [2]:
        # Each edge is the mean of half a block of values, which steadies the widths.
        edges = sums[block // 2 :] - sums[: -(block // 2)]
        widths = edges[block:] - edges[:-block]
        middle, side = widths[block:-block], np.maximum(widths[: -2 * block], widths[2 * block :])
        side += middle
        side += 1e-300
        found.append(np.sqrt(block) * (np.divide(middle, side, out=side).max(axis=0) - 0.5))
    return np.column_stack(found)


def dip_pvalues(samples: np.ndarray, reference: str) -> np.ndarray:
    """The chance of so deep a dip, at any size of block, in a sample from the reference."""
    center, unit, table = _simulated(min(samples.shape[1], LARGEST_SIMULATED), reference)
    deepest = ((dips(samples) - center) / unit).max(axis=1)
    # Continued past the table, so that p-values never tie.
    beyond = soften(np.maximum(deepest - table[-1], 0), 10)
    return special.ndtr(-np.interp(deepest, table, NORMAL_SCORES) - beyond)


@lru_cache(maxsize=64)
def _simulated(size: int, reference: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What puts the sizes of block on one scale, and the law of the deepest dip on that scale."""
    rng, law = stream(0, size), REFERENCES[reference]  # every worker builds the same table
    batches = (np.sort(law(rng.random((BATCH, size)))) for _ in range(N_SIMULATED // BATCH))
    values = np.vstack([dips(batch) for batch in batches])
    center, upper = np.quantile(values, [0.5, 0.95], axis=0)
    return center, upper - center, np.sort(((values - center) / (upper - center)).max(axis=1))
