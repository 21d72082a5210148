"""An estimate, and its covariance from the units' changes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sm_ppi.debias.covariance import Covariance
from sm_ppi.debias.fits import ThreeFits
from sm_ppi.numerics.linalg import inverse_root, psd_root, row_norms, span
from sm_ppi.numerics.linearization import Linearization
from sm_ppi.numerics.rows import Rows, Sums, sum_blocks
from sm_ppi.sampling.design import Design
from sm_ppi.sampling.sample import Sample
from sm_ppi.sampling.units import Influence

RARE_LEVERAGE = 1 / 15
RARE_SHARE = 0.75  # of the Hessian in a direction, held by rows of that leverage


@dataclass(frozen=True)
class Estimate:
    """Coefficients whose covariance, before ``jacobian`` is applied to both sides, is ``cov``."""

    params: np.ndarray
    jacobian: np.ndarray
    cov: np.ndarray
    influence: Influence
    labeled_cov: np.ndarray | None = None
    shrinkage: float = np.nan
    all_rows_cov: np.ndarray | None = None  # the part of ``cov`` that more labels would not reduce

    @property
    def root(self) -> np.ndarray:
        return self.jacobian @ psd_root(self.cov)

    def variances(self, cov: np.ndarray) -> np.ndarray:
        return row_norms(self.jacobian @ psd_root(cov))


def corrected_estimate(
    params: np.ndarray,
    jacobian: np.ndarray,
    theta: Influence,
    beta: Influence,
    fit: Linearization,
    design: Design,
    covariance: Covariance,
) -> Estimate:
    cov, labeled_cov = design.units.cov(theta), design.units.cov(beta)
    if covariance.is_jackknife and design.sample.mistakes:
        # Only the variance that the predictions claim to remove is at risk from a mistake.
        root, _ = inverse_root(labeled_cov)
        gain = max(1 - np.trace(root.T @ cov @ root) / max(root.shape[1], 1), 0)
        cov = cov + gain * phantom_mistake(fit, design.gold, design.sample)
    return Estimate(params, jacobian, cov, theta, labeled_cov)


def with_rare_floor(
    estimate: Estimate, fits: ThreeFits, gap: Influence, gold: Rows, matrix: np.ndarray
) -> Estimate:
    """Lift the variance in the rare directions to what the others' residuals would give there.

    A handful of residuals can all be small by luck, as when a rare level's outcomes are all 1.
    """
    width = len(matrix)

    def rare_rows_hessian(block: Rows) -> Sums:
        scores = fits.linearization.scores(block)
        is_rare = scores.leverages() > max(RARE_LEVERAGE, 3 * width / len(gold)) + 1e-9
        return ((roots := scores.roots()[is_rare].reshape(-1, width)).T @ roots,)

    (hessian,) = sum_blocks(gold, rare_rows_hessian)
    if np.trace(hessian) <= RARE_SHARE:
        return estimate
    shares, directions = np.linalg.eigh(hessian)
    rare, common = directions[:, shares > RARE_SHARE], directions[:, shares <= RARE_SHARE]
    if not rare.size or not common.size:
        return estimate
    untested = span(gap.undetermined, gap.unidentified)
    tested = common - untested @ (untested.T @ common)
    a, d = fits.beta.changes @ common, gap.changes @ tested
    spread = np.vdot(d, d) + np.trace(tested.T @ gap.unlabeled_meat @ tested)
    typical = np.vdot(a, a) * np.eye(width) + np.vdot(a, d) * (matrix + matrix.T)
    typical = (typical + spread * matrix @ matrix.T) / common.shape[1]
    lacking = rare @ psd_root(rare.T @ (typical - estimate.cov) @ rare)
    return replace(estimate, cov=estimate.cov + lacking @ lacking.T)


def phantom_mistake(fit: Any, gold: Rows, sample: Sample) -> np.ndarray:
    """The expected outer product of the score's change if one labeled row were mispredicted.

    An accurate classifier may make no mistake on the labeled rows, though it makes some elsewhere.
    """
    actual, total = fit.scores(gold), 0
    for mistake in sample.mistakes:
        # Added as differences, since ``gold`` may have been demeaned.
        exog = gold.exog + (0 if mistake.exog is None else mistake.exog[:] - sample.gold.exog)
        other = replace(gold, endog=gold.endog + (mistake.endog - sample.gold.endog), exog=exog)
        change = np.nan_to_num(fit.scores(other).less(actual), posinf=0, neginf=0)
        total = total + mistake.share * change.T @ change / len(gold)
    return total  # type: ignore[return-value]
