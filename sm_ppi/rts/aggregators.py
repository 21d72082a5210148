"""Functions that reduce the statistics of L splits to one number."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

Aggregator = str | Callable[[np.ndarray], float]
Aggregate = Aggregator | Iterable[Aggregator] | Mapping[str, Aggregator]


def _lowest_fifth(statistics: np.ndarray) -> np.ndarray:
    """The mean of the lowest fifth of each row's defined values, rounding their number up."""
    counts = np.ceil(np.sum(~np.isnan(statistics), axis=1, keepdims=True) / 5)
    return np.sort(statistics).mean(axis=1, where=np.arange(statistics.shape[1]) < counts)


_BY_NAME: dict[str, Callable[[np.ndarray], Any]] = {
    "mean": partial(np.nanmean, axis=1),
    "median": partial(np.nanmedian, axis=1),
    "min": partial(np.nanmin, axis=1),
    "max": partial(np.nanmax, axis=1),
    "lowest fifth": _lowest_fifth,
    "highest fifth": lambda statistics: -_lowest_fifth(-statistics),
}
# Not the minimum or maximum: those rest on one split, and bring back much of the seed's noise.
_ADAPTIVE = {
    "smaller": ("mean", "lowest fifth"),
    "larger": ("mean", "highest fifth"),
    "two-sided": ("mean", "lowest fifth", "highest fifth"),
}


def named_aggregators(aggregate: Aggregate, alternative: str) -> dict[str, Aggregator]:
    """One aggregator, several, or a dict of them, under distinct names."""
    if isinstance(aggregate, str) and aggregate == "adaptive":
        aggregate = _ADAPTIVE[alternative]
    if isinstance(aggregate, Mapping):
        pairs = [(str(name), each) for name, each in aggregate.items()]
    else:
        several = isinstance(aggregate, Iterable) and not isinstance(aggregate, str)
        chosen: list = list(aggregate) if several else [aggregate]  # type: ignore[arg-type]
        # A set's order changes between processes, and the order of the results should not.
        pairs = [
            (each if isinstance(each, str) else getattr(each, "__name__", "function"), each)
            for each in (sorted(chosen, key=str) if isinstance(aggregate, set) else chosen)
        ]
    named: dict[str, Aggregator] = {}
    for name, each in pairs:
        while name in named:
            name = f"{name} {len(named) + 1}"
        named[name] = each
    if not named or not all(callable(each) or str(each) in _BY_NAME for each in named.values()):
        raise ValueError(
            f"aggregate must be one of {list(_BY_NAME)}, a function of a vector, a list of "
            f"those, or 'adaptive' alone; got {aggregate!r}."
        )
    return named


def aggregate_rows(statistics: np.ndarray, aggregators: Mapping[str, Aggregator]) -> np.ndarray:
    """One column for each aggregator. A function never sees NaN."""
    columns = []
    for name, each in aggregators.items():
        if isinstance(each, str):
            column = _BY_NAME[each](statistics)
        else:
            column = np.array([each(row[~np.isnan(row)]) for row in statistics], dtype=float)
        if column.shape != (len(statistics),) or np.isnan(column).any():
            raise ValueError(
                f"the aggregator {name!r} must return one number, not NaN, for a vector of "
                "statistics. Check it on a short vector."
            )
        columns.append(column)
    return np.column_stack(columns)
