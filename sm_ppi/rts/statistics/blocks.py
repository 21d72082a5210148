"""Blocks of rows, which keep the work on a large sample in the processor's cache."""

from itertools import pairwise

import numpy as np

from sm_ppi.numerics.cosines import first_cosine

MOST_ROWS_UNBLOCKED = 50_000
# Splits of this many random blocks overlap as splits of rows do, to within a few percent.
N_BLOCKS = 256


def is_large(nobs: int) -> bool:
    return nobs > MOST_ROWS_UNBLOCKED


def row_blocks(nobs: int) -> list[slice]:
    """Runs of nearly equal length; a single one unless the sample is large."""
    count = N_BLOCKS if is_large(nobs) else 1
    return [slice(*ends) for ends in pairwise(nobs * at // count for at in range(count + 1))]


def rank_cosines(covariates: np.ndarray) -> np.ndarray:
    """``first_cosine``, for a large sample without its copies and its slow stable sort."""
    if not is_large(len(covariates)):
        return first_cosine(covariates)
    cosines = np.empty(covariates.shape, order="F")
    for column, result in zip(covariates.T, cosines.T, strict=True):
        _, levels, counts = np.unique(column, return_inverse=True, return_counts=True)
        result[:] = np.cos(np.pi * (counts.cumsum() - counts / 2) / len(column))[levels]
    return cosines
