"""Blocks of rows, which keep the work on a large sample in the processor's cache."""

from itertools import pairwise

MOST_ROWS_UNBLOCKED = 50_000
# Splits of this many random blocks overlap as splits of rows do, to within a few percent.
N_BLOCKS = 256


def is_large(nobs: int) -> bool:
    return nobs > MOST_ROWS_UNBLOCKED


def row_blocks(nobs: int) -> list[slice]:
    """Runs of nearly equal length; a single one unless the sample is large."""
    count = N_BLOCKS if is_large(nobs) else 1
    return [slice(*ends) for ends in pairwise(nobs * at // count for at in range(count + 1))]
