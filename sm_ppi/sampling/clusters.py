"""The ``groups`` of a fit: one or two ways of clustering, and the cells where two ways cross."""

from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.sampling.options import FEWEST_ROWS, id_columns


def ways_of(groups: Any) -> list[tuple[str, Any]]:
    """Each way's name, with its IDs or the name of their column."""
    is_long = isinstance(groups, list | tuple) and len(groups) >= FEWEST_ROWS
    if is_long and np.ndim(groups[0]) and len(groups[0]) < len(groups):  # a pair for each row
        groups = np.array(groups, dtype=object)
    ways = id_columns(groups, "groups")
    if len(ways) not in (1, 2):
        raise ValueError(
            f"groups has {len(ways)} columns, and clustering takes one or two. Give one ID per "
            "row in each; of columns that are nested, keep only the coarsest."
        )
    unnamed = ["groups"] if len(ways) == 1 else ["groups[0]", "groups[1]"]
    given = [way if isinstance(way, str) else getattr(way, "name", None) for way in ways]
    return [
        (name if name and isinstance(name, str) else default, way)
        for name, default, way in zip(given, unnamed, ways, strict=True)
    ]


def clusters_name(groups: Any) -> str:
    """What summaries and errors call the clusters, such as ``"firm and year"``."""
    return " and ".join(name for name, _ in ways_of(groups))


def crossed(codes: list[np.ndarray]) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Each row's cell, or -1 if it lacks an ID; and with two ways, each cell's code in each."""
    if len(codes) == 1:
        return codes[0], ()
    first, second = codes
    has_both, width = (first >= 0) & (second >= 0), int(second.max(initial=0)) + 1
    cells = np.full(len(first), -1, dtype=np.intp)
    cells[has_both], keys = pd.factorize((first.astype(np.int64) * width + second)[has_both])
    return cells, tuple(pd.factorize(way)[0] for way in np.divmod(keys, width))


def require_ids(n_missing: int, name: str) -> None:
    if n_missing:
        raise ValueError(
            f"the cluster ID {name!r} is missing in {n_missing:,} rows. Give every row an ID, "
            "or drop those rows."
        )
