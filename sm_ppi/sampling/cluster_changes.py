"""Leave-one-cluster-out changes, without a matrix per cluster.

Where the Hessian is the identity, the change is ``(I - H_g)^-1 s_g``. Leverages sum to the number
of coefficients, so few clusters can be heavy: those are solved exactly, and the rest by the
series ``s + H s + H H s + ...``, which takes a pass over the rows per term.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sm_ppi.numerics.linalg import FULL_LEVERAGE, psd_root, row_norms
from sm_ppi.numerics.rows import Rows, Source, Sums

HEAVY_LEVERAGE = 0.01 - 1e-9  # so that rounding does not decide for 100 equal clusters

# A block's design, its weighted scores, and its weighted curvatures (None for 1).
Residuals = Callable[[Rows], tuple[np.ndarray, np.ndarray, np.ndarray | None]]
Tagged = tuple[np.ndarray, np.ndarray]  # cluster codes, and rows


def sum_by_cluster(sums: np.ndarray, block: Rows, values: np.ndarray) -> None:
    for target, column in zip(sums, np.ascontiguousarray(values.T), strict=True):
        np.add.at(target, block.groups, column)  # type: ignore[arg-type]


def cluster_changes(
    source: Source, residuals: Residuals, n_groups: int, width: int, jackknife: bool, exact: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each cluster's change, the directions that rest on one cluster, and how many take part."""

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
    blind, n_clusters = [np.zeros((width, 0))], int(np.count_nonzero(leverage > 1e-20))
    if not is_heavy.any():
        return changes, blind[0], n_clusters
    for groups, rows in _batches(_heavy_rows(source, residuals, is_heavy)):
        _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
        spare = 1 - sizes**2
        alone = spare < FULL_LEVERAGE
        factors = np.where(alone, 0, 1 / np.where(alone, 1, spare) if jackknife else 1)
        along = (factors - 1) * np.einsum("gik,gk->gi", directions, changes[groups])
        changes[groups] += np.einsum("gi,gik->gk", along, directions)
        blind.append(directions[alone].T)
    return changes, np.hstack(blind), n_clusters


def _heavy_rows(source: Source, residuals: Residuals, is_heavy: np.ndarray) -> list[Tagged]:
    """Rows whose Gram matrix in each heavy cluster is that cluster's share of the Hessian."""

    def add_up(blocks: Iterable[Rows]) -> Sums:
        pending: list[Tagged] = []
        for block in blocks:
            flags = is_heavy[block.groups]
            heavy = block if flags.all() else block[np.flatnonzero(flags)]
            design, _, mass = residuals(heavy)
            rooted = design if mass is None else design * np.sqrt(mass)[:, None]
            pending.append((np.asarray(heavy.groups), rooted))
            if len(pending) > 32:
                pending = [_compressed(pending)]
        return (pending if len(pending) == 1 else [_compressed(pending)],)

    return source.total(add_up)[0]


def _compressed(parts: list[Tagged]) -> Tagged:
    pieces = [(np.repeat(g, r.shape[1]), r.reshape(-1, r.shape[2])) for g, r in _batches(parts)]
    groups, rows = zip(*pieces or parts, strict=True)
    return np.concatenate(groups), np.concatenate(rows)


def _batches(parts: list[Tagged]) -> Iterator[Tagged]:
    """Clusters of about one size, and their rows padded with zeros to a three-way array.

    A cluster with more rows than columns is replaced by a square root of its Gram matrix.
    """
    groups, rows = (np.concatenate(values) for values in zip(*parts, strict=True))
    order = np.argsort(groups)
    labels, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    classes = np.ceil(np.log2(counts))
    for size_class in np.unique(classes):
        chosen = classes == size_class
        places = np.arange(counts[chosen].max())
        padded = rows.take(order.take(starts[chosen, None] + places, mode="clip"), axis=0)
        padded[places >= counts[chosen, None]] = 0
        is_tall = len(places) > rows.shape[1]
        yield labels[chosen], psd_root(padded.mT @ padded).mT if is_tall else padded
