"""Arrays and tables of numbers. Large arrays are read where they lie, never copied."""

from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.numerics.lazy_matrix import LazyMatrix
from sm_ppi.tables.columns import (
    MAX_COLUMNS,
    as_column,
    as_floats,
    is_dask,
    kind_of,
    refuse_infinities,
    too_many_columns,
)


class Matrix:
    """A design as the user gave it: its values, its columns' names and its complete rows."""

    def __init__(self, values: Any, name: str, like: "Matrix | None" = None) -> None:
        if is_dask(values):
            raise ValueError(f"{name!r} is a Dask collection; only from_formula can stream one.")
        values = values.to_pandas() if hasattr(values, "to_pandas") else values
        values = values.to_frame(values.name or "x1") if isinstance(values, pd.Series) else values
        self.is_named = isinstance(values, pd.DataFrame)
        if not self.is_named:
            values = values.toarray() if hasattr(values, "toarray") else _as_array(values)
            values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2:
            raise ValueError(f"{name!r} must have rows and columns; its shape is {values.shape}.")
        if values.shape[1] > MAX_COLUMNS:
            raise too_many_columns(name, values.shape[1])
        self.names = [f"x{at + 1}" for at in range(values.shape[1])]
        if self.is_named:
            self.names = [str(column) for column in values.columns]
            if repeated := [column for column in self.names if self.names.count(column) > 1]:
                raise ValueError(f"{name!r} has several columns named {repeated[0]!r}.")
        if like is not None:
            values = self._ordered_like(values, name, like)
        self.values: Any = values
        if self.is_named or values.dtype.kind != "f":
            self._read_columns(pd.DataFrame(values))
        else:
            self._find_gaps(name)

    def _ordered_like(self, values: Any, name: str, like: "Matrix") -> Any:
        both_named = self.is_named and like.is_named
        if len(self.names) != len(like.names) or (both_named and {*self.names} != {*like.names}):
            raise ValueError(
                f"{name!r} has the {len(self.names)} columns {self.names[:8]}, but the labeled "
                f"rows have the {len(like.names)} columns {like.names[:8]}. Give both the same."
            )
        order = [self.names.index(column) for column in like.names] if both_named else None
        self.names = like.names
        return values if order is None else values.iloc[:, order]

    def _read_columns(self, frame: pd.DataFrame) -> None:
        for name, (_, column) in zip(self.names, frame.items(), strict=True):
            if kind_of(column) == "category" and column.nunique() > 2:
                raise ValueError(
                    f"{name!r} is a factor, and an array's columns are numbers. Use from_formula, "
                    "pd.get_dummies, or astype(float) if it is a number."
                )
        columns = {n: as_floats(c, n) for n, (_, c) in zip(self.names, frame.items(), strict=True)}
        self.values = LazyMatrix([[(name, None)] for name in columns], columns, frame.shape)
        self.complete = np.ones(len(frame), dtype=bool)
        for column in columns.values():
            self.complete &= ~np.isnan(column)

    def _find_gaps(self, name: str) -> None:
        self.complete = np.ones(len(self.values), dtype=bool)
        with np.errstate(all="ignore"):
            if np.isfinite(_sum_of_all(self.values)):
                return
        for label, column in zip(self.names, self.values.T, strict=True):
            refuse_infinities(column, f"{name} column {label}")
            self.complete &= ~np.isnan(column)


def _as_array(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values)


def _sum_of_all(values: np.ndarray) -> float:
    """Finite only if every value is; BLAS reads memory faster than ``sum`` does."""
    if values.flags.forc and values.dtype == float:
        flat = values.ravel(order="K")
        return flat @ flat
    return values.sum()


def over_all_rows(values: Any, name: str, n_rows: int, index: pd.Index | None) -> pd.Series:
    """One value per row of the input, numbered from 0."""
    if isinstance(values, str):
        raise ValueError(
            f"{values!r} names a column, but a model from arrays or a saved file has no table. "
            "Pass its values."
        )
    column = as_column(values, name)
    if len(column) != n_rows:
        raise ValueError(
            f"{name!r} has {len(column):,} values for {n_rows:,} rows. Give one per row, "
            "labeled rows first if the unlabeled ones are given apart."
        )
    require_same_index(values, name, index)
    return column.reset_index(drop=True)


def require_same_index(values: Any, name: str, index: pd.Index | None) -> None:
    has_index = isinstance(values, pd.Series | pd.DataFrame) and index is not None
    if has_index and not values.index.equals(index):
        raise ValueError(
            f"the index of {name!r} differs from that of the other inputs, so its rows could be "
            "matched in two ways. Reindex it, or pass .to_numpy() to match by position."
        )
