"""A preconditioner for fixed effects whose levels are weakly linked.

Two factors' normal equations are a graph's Laplacian. Conjugate gradients are slow where the graph
is long and narrow, and that is just where its factorization stays sparse.
"""

from collections.abc import Callable
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

_MOST_ENTRIES = 20_000_000  # of a matrix or its factor
_MOST_PRODUCTS = 2e9  # in a factorization


def chain_solver(
    own: sparse.csr_array, links: sparse.csr_array, to_means: np.ndarray, starts: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Roughly the inverse of ``own - links' to_means links``: a sum over the pairs of factors.

    ``links`` joins the first factor to the others, whose levels begin at ``starts``.
    """
    factors, masses = [slice(*ends) for ends in pairwise(starts)], own.diagonal()
    graphs: list[Any] = [(at, own[at, at] - _shared(links[:, at], to_means)) for at in factors]
    graphs += [(at, own[at][:, at]) for at in (np.r_[pair] for pair in combinations(factors, 2))]
    solvers = [(at, _factorized(graph, masses[at])) for at, graph in graphs]

    def solve(residual: np.ndarray) -> np.ndarray:
        total = np.zeros_like(residual)
        for at, solver in solvers:
            total[at] += solver.solve(residual[at])
        return total

    return solve


def _shared(links: sparse.csr_array, to_means: np.ndarray) -> sparse.csr_array:
    """What the first factor explains, without levels that would join too many pairs."""
    pairs = np.diff(links.indptr).astype(float) ** 2
    return links.T @ (sparse.diags_array(to_means[:, 0] * _cheapest(pairs, _MOST_ENTRIES)) @ links)


def _cheapest(costs: np.ndarray, budget: float) -> np.ndarray:
    if costs.sum() <= budget:
        return np.ones(len(costs), bool)
    order, flags = np.argsort(costs, kind="stable"), np.empty(len(costs), bool)
    flags[order] = np.cumsum(costs[order]) <= budget
    return flags


def _factorized(laplacian: sparse.csr_array, masses: np.ndarray) -> linalg.SuperLU:
    """Levels in wide parts of the graph, which would fill the factor, keep only their diagonal."""
    laplacian = (laplacian + sparse.diags_array(1e-14 * masses + (masses == 0))).tocsr()
    order = csgraph.reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    places = np.argsort(order)
    # In this order, a row of the factor is no wider than the matrix's.
    widths = places - np.minimum.reduceat(places[laplacian.indices], laplacian.indptr[:-1])
    is_narrow = _cheapest(widths, _MOST_ENTRIES) & _cheapest(widths**2.0, _MOST_PRODUCTS)
    narrow = laplacian
    if not is_narrow.all():  # a share of a wide part would cost much and gain little
        is_narrow &= widths <= np.sqrt(_MOST_PRODUCTS / len(masses)) / 4
        flags = sparse.diags_array(is_narrow.astype(float))
        narrow = flags @ laplacian @ flags
    # Each component's effects can shift together, so one of its levels is tied down.
    _, components = csgraph.connected_components(laplacian, directed=False)
    anchors = np.unique(components, return_index=True)[1]
    diagonal = np.where(is_narrow, 0, laplacian.diagonal())
    diagonal[anchors] += masses[anchors]
    matrix = (narrow + sparse.diags_array(diagonal)).tocsc()
    return linalg.splu(
        matrix,
        "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        relax=1,
        panel_size=2,
        options={"SymmetricMode": True},
    )
