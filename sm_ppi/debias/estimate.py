"""An estimate, and its covariance from the units' changes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sm_ppi.debias.influence import Side
from sm_ppi.debias.tuning import Tuning
from sm_ppi.equations.base import Linearization
from sm_ppi.numerics.linalg import inverse_root, psd_root, row_norms, times
from sm_ppi.numerics.rows import Rows, Sums, sum_blocks
from sm_ppi.sampling.mistakes import Mistake
from sm_ppi.sampling.sample import Sample

RARE_LEVERAGE = 1 / 15


@dataclass(frozen=True)
class Estimate:
    """Coefficients whose covariance, before ``jacobian`` is applied to both sides, is ``cov``."""

    params: np.ndarray
    jacobian: np.ndarray
    cov: np.ndarray
    blind: np.ndarray
    changes: np.ndarray
    streamed_changes: Callable[[Rows], np.ndarray] | None = field(default=None, repr=False)
    labeled_cov: np.ndarray | None = None
    phantom: np.ndarray | float = 0.0
    shrinkage: float = np.nan
    floor: np.ndarray | None = None  # the part of ``cov`` that more labels would not reduce
    n_clusters: int = 0  # in the one fit of a baseline

    @property
    def root(self) -> np.ndarray:
        return self.jacobian @ psd_root(self.cov)

    def variances(self, cov: np.ndarray) -> np.ndarray:
        return row_norms(self.jacobian @ psd_root(cov))


def assembled(
    params: np.ndarray,
    jacobian: np.ndarray,
    tuning: Tuning,
    gold: Side,
    everyone: Side,
    blind: np.ndarray,
    phantom: np.ndarray | None,
) -> Estimate:
    matrix, streamed = tuning.matrix, everyone.streamed_changes
    cov = tuning.changes.T @ tuning.changes + matrix @ everyone.rest @ matrix.T
    extra: np.ndarray | float = 0.0
    if phantom is not None:
        # Only the variance that the predictions claim to remove is at risk from a mistake.
        root, _ = inverse_root(gold.cov)
        extra = phantom * max(1 - np.trace(root.T @ cov @ root) / max(root.shape[1], 1), 0)
    return Estimate(
        params,
        jacobian,
        cov + extra,
        blind,
        tuning.changes,
        None if streamed is None else lambda block: streamed(block) @ matrix.T,
        gold.cov,
        extra,
        tuning.shrinkage,
    )


def rare_directions(fit: Linearization, gold: Rows) -> tuple[np.ndarray, np.ndarray] | None:
    """The directions that rest on a few rows and the others, if there are both."""
    count, width = len(gold), len(fit.params)

    def of_block(block: Rows) -> Sums:
        design, curvature = times(block.exog, fit.to_design), fit.score(block)[1]
        mass = block.masses if curvature is None else block.weighted(curvature)
        is_rare = mass * row_norms(design) > max(RARE_LEVERAGE, 3 * width / count) + 1e-9
        return (design[is_rare].T * mass[is_rare] @ design[is_rare],)

    (held,) = sum_blocks(gold, of_block)
    if np.trace(held) <= 0.75:
        return None
    shares, directions = np.linalg.eigh(held)
    rare, common = directions[:, shares > 0.75], directions[:, shares <= 0.75]
    return (rare, common) if rare.size and common.size else None


def with_rare_floor(
    estimate: Estimate,
    directions: tuple[np.ndarray, np.ndarray],
    matrix: np.ndarray,
    gold: np.ndarray,
    difference: np.ndarray,
    rest: np.ndarray,
) -> Estimate:
    """Lift the variance in the rare directions to what the others' residuals would give there.

    A handful of residuals can all be small by luck, as when a rare level's outcomes are all 1.
    """
    rare, common = directions

    def pooled(cov: np.ndarray) -> float:
        return np.trace(common.T @ cov @ common) / common.shape[1]

    typical = pooled(gold.T @ gold) * np.eye(len(matrix))
    typical += pooled(gold.T @ difference) * (matrix + matrix.T)
    typical += pooled(difference.T @ difference + rest) * matrix @ matrix.T
    lacking = rare @ psd_root(rare.T @ (typical - estimate.cov) @ rare)
    lift = lacking @ lacking.T
    return replace(estimate, cov=estimate.cov + lift, phantom=estimate.phantom + lift)


def phantom_mistake(
    fit: Linearization, step: np.ndarray, gold: Rows, sample: Sample
) -> np.ndarray | None:
    """The expected outer product of the score's change if one labeled row were mispredicted.

    An accurate classifier may make no mistake on the labeled rows, though it makes some elsewhere.
    """
    if not sample.mistakes:
        return None
    fit = replace(fit, params=fit.params + fit.basis @ step)
    actual = fit.score(gold)[0]

    def outer_product(mistake: Mistake) -> np.ndarray:
        # Added as differences, since ``gold`` may have been demeaned.
        exog = (
            gold.exog if mistake.exog is None else gold.exog + (mistake.exog[:] - sample.gold.exog)
        )
        other = replace(gold, endog=gold.endog + (mistake.endog - sample.gold.endog), exog=exog)
        change = (exog @ fit.to_design) * gold.weighted(fit.score(other)[0] - actual)[:, None]
        change = np.nan_to_num(change, posinf=0, neginf=0)
        return mistake.share * change.T @ change / len(gold)

    return np.sum([outer_product(mistake) for mistake in sample.mistakes], axis=0)
