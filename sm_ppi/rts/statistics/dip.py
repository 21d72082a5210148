"""Evidence of a second mode anywhere in sorted samples, one sample to a row."""

from functools import lru_cache

import numpy as np

from sm_ppi.rts.statistics.splits import ratio

# The share of a sample in each of the two blocks beside a gap, from rare clusters to even ones.
BLOCK_SHARES = (0.01, 0.02, 0.04, 0.08, 0.16, 0.24)
SMALLEST_BLOCK = 3
GAP_PER_BLOCK = 0.8
POSITIONS_PER_BLOCK = 3


def dips(samples: np.ndarray) -> np.ndarray:
    """One column for the log of Hartigan's dip times root n, and one for each size of local dip.

    Hartigan's is set by the densest part of a sample, so alone it misses a small cluster, and its
    null changes with the shape of the peak. The null of a local dip hardly does.
    """
    from diptest import dipstat

    whole = np.array([dipstat(sample, allow_zero=False, sort_x=False) for sample in samples])
    return np.column_stack([np.log(np.sqrt(samples.shape[1]) * whole), local_dips(samples)])


def local_dips(samples: np.ndarray) -> np.ndarray:
    """For each block size, the largest z-score by which a gap is sparser than both its sides."""
    size = samples.shape[1]
    sums = np.zeros((size + 1, len(samples)))
    # Summed outward from the middle, so that a far outlier costs the others no precision.
    half = size // 2
    centered = samples.T - samples[:, half]
    np.cumsum(centered[half:], axis=0, out=sums[half + 1 :])
    sums[:half] = -np.cumsum(centered[half - 1 :: -1], axis=0)[::-1]
    sparsest, layouts = [], _layouts(size)
    for _, _, blend, edges in layouts:
        start, left, right, end = sums[edges + blend] - sums[edges]
        sides = np.maximum(left - start, end - right)
        sparsest.append(((right - left) / (right - left + sides + 1e-300)).max(axis=0))
    block, gap = np.array([layout[:2] for layout in layouts]).T
    # Under a flat density the ratio of mean spacings is an F, and this is Paulson's normal score.
    share = np.column_stack(sparsest)
    in_gap, in_block = np.cbrt(share / gap), np.cbrt((1 - share) / block)
    excess = (1 - 1 / (9 * block)) * in_gap - (1 - 1 / (9 * gap)) * in_block
    return 3 * excess / np.sqrt(in_gap**2 / block + in_block**2 / gap)


@lru_cache(maxsize=16)
def _layouts(size: int) -> list[tuple[int, int, int, np.ndarray]]:
    """The spacings in a block and in a gap, the values averaged at an edge, and the 4 edges."""
    layouts = []
    for block in sorted({max(round(share * size), SMALLEST_BLOCK) for share in BLOCK_SHARES}):
        gap = round(GAP_PER_BLOCK * block)
        blend, stride = gap // 2, block // POSITIONS_PER_BLOCK
        room = size - blend - 2 * block - gap
        starts = np.arange(room % stride // 2, room + 1, stride)
        layouts.append((block, gap, blend, np.cumsum([0, block, gap, block])[:, None] + starts))
    return layouts


def flatness(samples: np.ndarray) -> np.ndarray:
    """The central 60% over itself plus the shorter shoulder: 0.79 if uniform, 0.65 if normal."""
    size = samples.shape[1]
    shoulder, tip = round(0.2 * (size - 1)), round(0.04 * (size - 1))
    low, high = samples[:, shoulder], samples[:, -1 - shoulder]
    side = np.minimum(low - samples[:, tip], samples[:, -1 - tip] - high)
    return ratio(high - low, high - low + side, otherwise=1.0)
