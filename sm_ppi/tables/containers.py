"""Whatever holds the user's values, as pandas or NumPy. Every input comes in through here."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

MAX_COLUMNS = 2000


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def has_index(values: Any) -> bool:
    """Whether the user labeled the rows. The index of a converted table means nothing."""
    parts = values.values() if isinstance(values, Mapping) else [values]
    return any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)


def unwrap(values: Any, name: str) -> Any:
    """A DataFrame, a Series, or a plain array of one or two dimensions. It may share memory."""
    is_plain = type(values) is np.ndarray and values.ndim in (1, 2) and not values.dtype.names
    if is_plain or isinstance(values, pd.Series | pd.DataFrame):
        return values
    if is_dask(values):
        raise ValueError(
            f"{name!r} is a Dask collection, which this call cannot stream; from_formula of "
            "PPIOLS, PPIGLM and PPIIV can. If it fits in memory, call .compute() on it."
        )
    if hasattr(values, "to_pandas"):
        is_arrow = type(values).__module__.startswith(("polars", "pyarrow"))
        # As floats, long IDs would merge.
        return values.to_pandas(integer_object_nulls=True) if is_arrow else values.to_pandas()
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values, copy=False)
    if isinstance(values, Mapping):
        return _from_mapping(values, name)
    if isinstance(values, np.ndarray) and values.dtype.names:
        return pd.DataFrame({field: _as_array(values[field], name) for field in values.dtype.names})
    return _as_array(values, name)


def _as_array(values: Any, name: str) -> np.ndarray:
    if sparse.issparse(values):
        if values.ndim == 2 and values.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"{name!r} is sparse with {values.shape[1]:,} columns, and would be made dense; "
                f"the limit is {MAX_COLUMNS:,}. Reduce it first, as with TruncatedSVD."
            )
        values = values.toarray()
    array = _from_list(values) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name!r} must be a table, or an array with one row per observation; got "
            f"{type(values).__name__} of shape {array.shape}. To name columns, use from_formula."
        )
    if np.ma.isMaskedArray(values) and values.mask.any():
        return pd.Series(array.ravel()).mask(values.mask.ravel()).to_numpy().reshape(array.shape)
    return array


def _from_mapping(columns: Mapping[Any, Any], name: str) -> pd.DataFrame:
    try:
        return pd.DataFrame(columns)
    except ValueError as error:
        lengths = {key: len(each) for key, each in columns.items() if isinstance(each, Sized)}
        raise ValueError(f"{name!r} is no table: {error}. Its lengths are {lengths}.") from None


def _from_list(values: Any) -> np.ndarray:
    """Left alone, NumPy would drop masks, spell numbers beside text, and round IDs beside NaN."""
    values = [each.tolist() if isinstance(each, np.ma.MaskedArray) else each for each in values]
    objects = np.array(values, dtype=object)
    inferred = np.array(values) if objects.ndim == 2 else objects
    return inferred if inferred.dtype.kind in "biuf" else objects
