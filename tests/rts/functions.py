"""Statistics as a user would write them."""

import numpy as np
from scipy import special

QUICK = {"n_splits": 8, "n_subsamples": 39, "rng": 0}


def half_mean(data, rng):
    """The z-score of a random half of the first column. Two splits have correlation 1/2."""
    column = np.asarray(data, dtype=float).reshape(len(data), -1)[:, 0]
    half = rng.permutation(column)[: len(column) // 2]
    return half.sum() / np.sqrt(half @ half)


def half_mean_pvalue(data, rng):
    return special.ndtr(-half_mean(data, rng))


def normal_rows(nobs=200, n_columns=2, shift=0.0, seed=0):
    return np.random.default_rng(seed).normal(shift, 1, (nobs, n_columns))
