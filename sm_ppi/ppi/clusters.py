"""Leave-one-cluster-out changes, without a matrix per cluster.

Where the Hessian is the identity, the change is ``(I - H_g)^-1 s_g``. Leverages sum to the number
of coefficients, so few clusters can be heavy: those are solved one by one, and the rest by the
series ``s + H s + H H s + ...``, which takes a pass over the rows per term.
"""

from collections.abc import Callable, Iterable

import numpy as np

from sm_ppi.design.rows import Rows, Source, Sums
from sm_ppi.ppi.linalg import FULL_LEVERAGE, psd_root, row_norms

HEAVY_LEVERAGE = 0.01

# A block's design, its weighted scores, and its weighted curvatures (None for 1).
Residuals = Callable[[Rows], tuple[np.ndarray, np.ndarray, np.ndarray | None]]


def sum_by_cluster(sums: np.ndarray, block: Rows, values: np.ndarray) -> None:
    for target, column in zip(sums, np.ascontiguousarray(values.T), strict=True):
        np.add.at(target, block.groups, column)  # type: ignore[arg-type]


def cluster_changes(
    source: Source, residuals: Residuals, n_groups: int, width: int, jackknife: bool, exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's change, and the directions that rest on one cluster."""

    def by_cluster(values_of: Callable[[Rows], np.ndarray], count: int) -> np.ndarray:
        def add_up(blocks: Iterable[Rows]) -> Sums:
            sums = np.zeros((count, n_groups))
            for block in blocks:
                sum_by_cluster(sums, block, values_of(block))
            return (sums,)

        return np.ascontiguousarray(source.total(add_up)[0].T)

    def scores_and_leverage(block: Rows) -> np.ndarray:
        design, errors, mass = residuals(block)
        values = np.empty((width + 1, len(block)))
        np.multiply(design.T, errors, out=values[:-1])
        values[-1] = row_norms(design) if mass is None else mass * row_norms(design)
        return values.T

    def next_term(block: Rows) -> np.ndarray:
        design, _, mass = residuals(block)
        fitted = np.einsum("ij,ij->i", design, term[block.groups])
        return design * (fitted if mass is None else mass * fitted)[:, None]

    sums = by_cluster(scores_and_leverage, width + 1)
    changes, leverage = sums[:, :-1], sums[:, -1]
    is_heavy = leverage >= (HEAVY_LEVERAGE if jackknife else 1 - FULL_LEVERAGE)
    if jackknife and exact:
        term = np.where(is_heavy[:, None], 0, changes)
        largest = leverage[~is_heavy].max(initial=0)
        while largest * np.abs(term).max(initial=0) > 1e-11 * np.abs(changes).max(initial=0):
            term = by_cluster(next_term, width)
            changes += term
    blind = [np.zeros((width, 0))]
    for group, rows in _heavy_rows(source, residuals, is_heavy).items():
        _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
        spare = 1 - sizes**2
        alone = spare < FULL_LEVERAGE
        factors = np.where(alone, 0, 1 / np.where(alone, 1, spare) if jackknife else 1)
        changes[group] += ((factors - 1) * (directions @ changes[group])) @ directions
        blind.append(directions[alone].T)
    return changes, np.hstack(blind)


def _heavy_rows(
    source: Source, residuals: Residuals, is_heavy: np.ndarray
) -> dict[int, np.ndarray]:
    """For each heavy cluster, a few rows whose Gram matrix is its share of the Hessian."""
    if not is_heavy.any():
        return {}

    def add_up(blocks: Iterable[Rows]) -> Sums:
        pending: list[tuple[np.ndarray, np.ndarray]] = []
        for block in blocks:
            heavy = block[np.flatnonzero(is_heavy[block.groups])]
            design, _, mass = residuals(heavy)
            rooted = design if mass is None else design * np.sqrt(mass)[:, None]
            pending.append((heavy.groups, rooted))  # type: ignore[arg-type]
            if len(pending) > 64:
                pending = [_compressed(pending)]
        return ([_compressed(pending)],)

    groups, rows = _compressed(source.total(add_up)[0])
    labels, starts = np.unique(groups, return_index=True)
    return dict(zip(labels.tolist(), np.split(rows, starts[1:]), strict=True))


def _compressed(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Rows sorted by cluster, a large cluster's replaced by a square root of their Gram matrix."""
    groups, rows = (np.concatenate(values) for values in zip(*parts, strict=True))
    if not len(groups):
        return groups, rows
    order = np.argsort(groups)
    labels, starts = np.unique(groups[order], return_index=True)
    pieces = np.split(rows.take(order, axis=0), starts[1:])
    pieces = [p if len(p) <= 8 * p.shape[1] else psd_root(p.T @ p).T for p in pieces]
    return np.repeat(labels, [len(piece) for piece in pieces]), np.concatenate(pieces)
