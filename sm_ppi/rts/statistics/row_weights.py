"""How much each row counts in the score test, whose null holds for any function of covariates."""

import numpy as np

from sm_ppi.numerics.cosines import cosine_series
from sm_ppi.rts.statistics.blocks import row_blocks
from sm_ppi.rts.statistics.regression import bulk, with_ridge

# From the median, in widths of a covariate's central 80%: 3.8 standard deviations if it is normal.
FAR_OUT = 1.5
SCALE_ORDER = 3
# Residuals count as at least this, in robust SDs, since a quantile fit sets some to zero.
SMALLEST_RESIDUAL = 0.01


def outlier_weights(covariates: np.ndarray) -> np.ndarray:
    """Less than 1 for rows far out in a covariate.

    Noise tends to grow there, and a score that rests on a few such rows is far from normal.
    """
    farthest = np.ones(len(covariates))
    for column in covariates.T:
        median, width = bulk(column)
        if width:
            farthest = np.maximum(farthest, np.abs(column - median) / (FAR_OUT * width))
    return farthest**-2


def noise_scale(cosines: np.ndarray, resid: np.ndarray) -> np.ndarray:
    """Each row's size of noise over the typical one, from a smooth fit of log |resid|.

    A robust score needs the density of the noise at zero, and no one bandwidth finds that in rows
    whose noise differs a hundredfold.
    """
    sizes = np.log(np.abs(resid) + SMALLEST_RESIDUAL)
    sizes -= sizes.mean()
    # Each row is left out of its own fit: with skewed noise, its size would give away its sign.
    missed = _left_out_residuals(cosines, sizes)
    predicted = np.clip(sizes - missed, sizes.min(), sizes.max())
    # Shrunk by how well it predicts, so even noise gets even weights.
    trust = np.clip(np.linalg.lstsq(predicted[:, None], sizes)[0], 0, 1)
    return np.exp(trust * (predicted - np.median(predicted)))


def _left_out_residuals(cosines: np.ndarray, endog: np.ndarray) -> np.ndarray:
    def terms_of(at: slice) -> np.ndarray:
        curves = cosine_series(cosines[at], SCALE_ORDER).reshape(len(endog[at]), -1)
        return np.column_stack([np.ones(len(curves)), curves])[None]

    blocks, width = row_blocks(len(endog)), 1 + SCALE_ORDER * cosines.shape[1]
    gram, moments = np.zeros((1, width, width)), np.zeros((1, width, 1))
    for at in blocks:
        terms = terms_of(at)
        gram += terms.mT @ terms
        moments += terms.mT @ endog[None, at, None]
    gram = with_ridge(gram)
    params, inverse = np.linalg.solve(gram, moments), np.linalg.inv(gram)
    missed = np.empty(len(endog))
    for at in blocks:
        terms = terms_of(at)
        unfitted = np.maximum(1 - np.vecdot(terms @ inverse, terms)[0], 1e-6)
        missed[at] = (endog[at] - (terms @ params).ravel()) / unfitted
    return missed
