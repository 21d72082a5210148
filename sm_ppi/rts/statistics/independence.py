"""A smooth test of independence, on many subsets of the same rows at once."""

import numpy as np
from scipy import special

from sm_ppi.numerics.cosines import cosine_series, first_cosine
from sm_ppi.rts.statistics.splits import soften

OUTCOME_ORDER = 6
TREATMENT_ORDER = 2
# A term is kept when the earlier ones leave more than this share of its variance.
NEW_VARIANCE = 0.05
RIDGE = 1e-8


def smooth_terms(columns: np.ndarray, order: int, weights: np.ndarray) -> np.ndarray:
    """Cosines of each column's ranks, orthonormal under ``weights``. Two values give one term."""
    weights = weights / weights.sum()
    terms = np.ones((len(columns), 1))
    for term in cosine_series(first_cosine(columns), order).reshape(len(columns), -1).T:
        new = term - terms @ ((weights * term) @ terms)
        variance = weights @ (term - weights @ term) ** 2
        if weights @ new**2 > max(NEW_VARIANCE * variance, RIDGE):
            terms = np.column_stack([terms, new / np.sqrt(weights @ new**2)])
    return terms[:, 1:]


def independence_pvalues(
    treatment: np.ndarray, outcome: np.ndarray, subsets: np.ndarray
) -> np.ndarray:
    """Test two sets of smooth terms for correlation, within each row of the mask ``subsets``."""
    df, n_terms = treatment.shape[1], outcome.shape[1]
    terms = np.column_stack([np.ones(len(outcome)), treatment, outcome])
    sums = (subsets[:, None, :] * terms.T) @ terms
    count = np.maximum(sums[:, :1, :1], 1)
    scatter = sums[:, 1:, 1:] - sums[:, 1:, :1] * sums[:, :1, 1:] / count
    scatter += RIDGE * count * np.eye(df + n_terms)
    cross = np.linalg.solve(np.linalg.cholesky(scatter[:, :df, :df]), scatter[:, :df, df:])
    correlations = np.linalg.solve(np.linalg.cholesky(scatter[:, df:, df:]), cross.mT)
    chi_squares = (count[:, 0] - 1) * np.vecdot(correlations, correlations)
    # Under independence each -log p is a standard exponential. Their sum with weights 1, 1/2, ...
    # has the law of their maximum, and leans on shift and spread more than on finer detail.
    tails = special.chdtrc(df, soften(chi_squares, 200 + 2 * df))
    evidence = -np.log(tails) @ (1 / np.arange(1, n_terms + 1))
    pvalues = special.betainc(1, n_terms, np.exp(-evidence))
    return np.where(count[:, 0, 0] > df + 1, pvalues, np.nan)
