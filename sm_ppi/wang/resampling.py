"""Cross-products of bootstrap resamples, without building the resamples."""

import numpy as np

# Small enough for the counts of a block, and its products, to stay in the processor's cache.
BLOCK_ROWS = 4096
PAIRS_AT_ONCE = 96


def resampled_grams(columns: np.ndarray, n_boot: int, rng: np.random.Generator) -> np.ndarray:
    """Z'Z for each of ``n_boot`` resamples of the rows of Z, which is ``columns.T``.

    A resample is a count for each row, so the sums of all resamples are one matrix product.
    """
    width, n_rows = columns.shape
    starts = np.arange(0, n_rows, BLOCK_ROWS)
    sizes = np.diff(starts, append=n_rows)
    draws_per_block = rng.multinomial(n_rows, sizes / n_rows, size=n_boot).T

    first, second = np.triu_indices(width)
    sums = np.zeros((len(first), n_boot))
    for start, size, draws in zip(starts, sizes, draws_per_block, strict=True):
        block = columns[:, start : start + size]
        counts = _counts(size, draws, rng)
        for at in range(0, len(first), PAIRS_AT_ONCE):
            pairs = slice(at, at + PAIRS_AT_ONCE)
            sums[pairs] += (block[first[pairs]] * block[second[pairs]]) @ counts.T

    grams = np.empty((n_boot, width, width))
    grams[:, first, second] = grams[:, second, first] = sums.T
    return grams


def _counts(n_rows: int, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How often each row comes up in each resample, given how many rows each resample draws."""
    picks = rng.integers(n_rows, size=draws.sum(), dtype=np.uint16)
    counts = np.empty((len(draws), n_rows))
    ends = np.cumsum(draws)
    for row, start, end in zip(counts, ends - draws, ends, strict=True):
        row[:] = np.bincount(picks[start:end], minlength=n_rows)
    return counts
