"""One of the three fits, and how it changes when a row or a cluster is left out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from sm_ppi.equations.base import Linearization
from sm_ppi.numerics.linalg import FULL_LEVERAGE, inverse_root, row_norms, times
from sm_ppi.numerics.rows import Rows, Source, Sums, block_slices, both, merge, sum_blocks
from sm_ppi.sampling.cluster_changes import cluster_changes, sum_by_cluster


@dataclass(frozen=True)
class Side:
    """A Newton step and its changes, in the linearization's basis.

    ``changes`` has a row per cluster, or else per held (labeled) row; one row of zeros if none
    is held. Without clusters the streamed rows enter ``rest``, the sum of their outer products.
    """

    step: np.ndarray
    changes: np.ndarray
    rest: np.ndarray
    undetermined: np.ndarray  # columns: directions in which the design does not vary
    blind: np.ndarray  # columns: directions that rest on a single unit
    streamed_changes: Callable[[Rows], np.ndarray] | None = field(default=None, repr=False)
    n_clusters: int = 0

    @property
    def cov(self) -> np.ndarray:
        return self.rest + self.changes.T @ self.changes


def normal_equations(source: Source, fit: Linearization) -> Sums:
    """The Hessian and the summed score."""

    def of_block(block: Rows) -> Sums:
        return _normal_equations(block, times(block.exog, fit.to_design), *fit.score(block))

    return sum_blocks(source, of_block)


def _normal_equations(
    block: Rows, design: np.ndarray, score: np.ndarray, curvature: np.ndarray | None
) -> Sums:
    mass = block.weights if curvature is None else block.weighted(curvature)
    rooted = design if mass is None else design * np.sqrt(mass)[:, None]
    return rooted.T @ rooted, block.weighted(score) @ design


class _Residuals:
    """A block's design where the Hessian is the identity, and its scores after the step."""

    def __init__(self, fit: Linearization, root: np.ndarray, step: np.ndarray) -> None:
        self.fit, self.to_design, self.step = fit, fit.to_design @ root, step

    def __call__(self, block: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        design = times(block.exog, self.to_design)
        score, curvature = self.fit.score(block)
        moved = design @ self.step
        errors = block.weighted(score - (moved if curvature is None else curvature * moved))
        return design, errors, block.weights if curvature is None else block.weighted(curvature)


def fit_side(
    fit: Linearization,
    held: Rows | None,
    streamed: Source | None,
    *,
    n_groups: int,
    jackknife: bool,
    exact: bool = True,
    near: np.ndarray | None = None,
) -> Side:
    """Solve the linearized equation on the held and the streamed rows together.

    Without ``exact``, streamed rows and clusters of negligible leverage get no leverage factor.
    ``near`` is a step close to the solution, at which the streamed rows' changes are then taken,
    so that they are read only once.
    """
    source = both(held, streamed)
    if near is not None and held is not None and streamed is not None:
        hessian, total, meat = _one_pass(fit, held, streamed, near)
        hessian, total = merge((hessian, total), normal_equations(held, fit))
    else:
        hessian, total = normal_equations(source, fit)
    root, undetermined = inverse_root(hessian)
    step = total @ root
    residuals = _Residuals(fit, root, step)
    width = len(hessian)
    if n_groups:
        changes, blind, count = cluster_changes(
            source, residuals, n_groups, len(step), jackknife, exact
        )
        none = np.zeros((width, width))
        return Side(
            root @ step, changes @ root.T, none, undetermined, root @ blind, n_clusters=count
        )

    def row_changes(block: Rows, with_leverage: bool) -> tuple[np.ndarray, np.ndarray]:
        design, errors, mass = residuals(block)
        blind = design[:0]
        if with_leverage:
            spare = 1 - (row_norms(design) if mass is None else mass * row_norms(design))
            if spare.min(initial=1) < FULL_LEVERAGE:
                alone = spare < FULL_LEVERAGE
                blind = design[alone] / np.sqrt(row_norms(design[alone]))[:, None]
                spare[alone], errors[alone] = 1, 0
            errors = errors / spare if jackknife else errors
        design *= errors[:, None]
        return design, blind

    def outer_products(block: Rows) -> Sums:
        changes, blind = row_changes(block, exact)
        return changes.T @ changes, list(blind)

    held_changes = np.zeros((1, width))
    rest, alone = np.zeros((width, width)), []
    if streamed is not None and near is not None:
        rest = root @ (root.T @ meat @ root) @ root.T
    elif streamed is not None:
        meat, alone = sum_blocks(streamed, outer_products)
        rest = root @ meat @ root.T
    if held is not None:
        held_changes = np.empty((width, len(held))).T
        for at in block_slices(held.exog.shape):
            changes, blind = row_changes(held[at], True)
            held_changes[at], alone = times(changes, root.T), [*alone, *blind]
    return Side(
        root @ step,
        held_changes,
        rest,
        undetermined,
        root @ np.reshape(alone, (len(alone), len(step))).T,
        None if streamed is None else lambda block: row_changes(block, exact)[0] @ root.T,
    )


def _one_pass(fit: Linearization, held: Rows, streamed: Source, near: np.ndarray) -> Sums:
    """The Hessian, the summed score, and the outer products of the scores after ``near``."""
    # Where little cancels in the change of basis, it can be applied to the sums instead.
    some = held.exog[:: max(len(held) // 1000, 1)]
    sizes = np.linalg.norm(some, axis=0) @ np.abs(fit.to_design)
    is_benign = (sizes < 100 * np.linalg.norm(some @ fit.to_design, axis=0)).all()
    after = fit.to_design if is_benign else np.eye(len(near))
    step = after @ near

    def of_block(block: Rows) -> Sums:
        design = block.exog if is_benign else times(block.exog, fit.to_design)
        score, curvature = fit.score(block)
        moved = design @ step
        errors = block.weighted(score - (moved if curvature is None else curvature * moved))
        scores = design * errors[:, None]
        return *_normal_equations(block, design, score, curvature), scores.T @ scores

    hessian, total, meat = sum_blocks(streamed, of_block)
    return after.T @ hessian @ after, total @ after, after.T @ meat @ after


def mean_side(
    values_of: Callable[[Rows], np.ndarray],
    held: Rows | None,
    streamed: Source | None,
    *,
    n_groups: int,
    jackknife: bool,
) -> Side:
    """The same for a weighted mean of vectors; ``step`` is the mean."""
    source = both(held, streamed)
    mass, total = sum_blocks(source, lambda b: (b.masses.sum(), b.masses @ values_of(b)))
    mean, width = total / mass, len(total)
    none, rest = np.zeros((width, 0)), np.zeros((width, width))

    def centered(block: Rows) -> np.ndarray:
        return (values_of(block) - mean) * block.masses[:, None]

    def row_changes(block: Rows) -> np.ndarray:
        return centered(block) / (mass - jackknife * block.masses)[:, None]

    if n_groups:

        def add_up(blocks: Iterable[Rows]) -> Sums:
            sums = np.zeros((width + 1, n_groups))
            for block in blocks:
                sum_by_cluster(sums, block, np.c_[centered(block), block.masses])
            return (sums,)

        (sums,) = source.total(add_up)
        return Side(mean, (sums[:-1] / (mass - jackknife * sums[-1])).T, rest, none, none)
    changes = np.zeros((1, width)) if held is None else row_changes(held)
    if streamed is None:
        return Side(mean, changes, rest, none, none)
    (rest,) = sum_blocks(streamed, lambda block: ((c := row_changes(block)).T @ c,))
    return Side(mean, changes, rest, none, none, row_changes)
