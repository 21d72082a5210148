"""R values as Python values, with every kind of NA kept missing."""

from typing import Any

import numpy as np
import pandas as pd

from r_compat.bridge.into_r import NA_INTEGER
from r_compat.bridge.startup import rinterface

_FARTHEST_SECONDS = 9e12  # that 64 bits of microseconds hold


def out_of_r(value: Any) -> Any:
    """Lists become dicts or lists; doubles, NumPy arrays; and other vectors, pandas arrays."""
    base, kind = rinterface().baseenv, value.typeof.name
    if kind == "NILSXP":
        return None
    attributes = {name: value.do_slot(name) for name in value.list_attrs()}
    classes = list(attributes.get("class", ()))
    if kind == "VECSXP":
        items = [out_of_r(item) for item in rinterface().ListSexpVector(value)]
        if "data.frame" in classes:
            return _data_frame(items, attributes)
        names = attributes.get("names")
        return items if names is None else _by_name(names, items)
    if kind == "STRSXP":
        return pd.array([text if isinstance(text, str) else None for text in value], "string")
    if kind not in ("REALSXP", "INTSXP", "LGLSXP") or "integer64" in classes:
        raise ValueError(
            f"an R {next(iter(value.rclass))!r} has no form in Python. Convert it in R to a data "
            "frame, a list, or a numeric, logical or character vector."
        )
    numbers = _flat(value)
    if "factor" in classes:
        codes = np.maximum(numbers, 0) - 1
        levels = out_of_r(attributes["levels"])  # addNA() makes NA a level
        known = list(levels.dropna())
        return pd.Categorical(levels.take(codes, allow_fill=True), known, "ordered" in classes)
    if kind != "REALSXP" and not classes and "dim" not in attributes:
        integers = pd.arrays.IntegerArray(numbers.astype(np.int64), numbers == NA_INTEGER)
        return integers.astype("boolean") if kind == "LGLSXP" else integers
    # R's NA is a signaling NaN, on which NumPy would warn.
    numbers = np.where(
        np.isnan(numbers) if kind == "REALSXP" else numbers == NA_INTEGER, np.nan, numbers
    )
    if "Date" in classes or "POSIXct" in classes:
        return _times(numbers * (86_400 if "Date" in classes else 1), "M")
    if "difftime" in classes:
        return _times(out_of_r(base["as.double"](value, units="secs")), "m")
    return numbers.reshape(tuple(attributes.get("dim", [len(numbers)])), order="F")


def _by_name(names: Any, items: list[Any]) -> dict[str | int, Any]:
    """An element with no name, or with an earlier one's, goes under its position."""
    found: dict[str | int, Any] = {}
    for at, (name, item) in enumerate(zip(names, items, strict=True)):
        found[name if isinstance(name, str) and name and name not in found else at] = item
    return found


def _times(seconds: np.ndarray, kind: str) -> Any:
    """In microseconds, since nanoseconds reach only the years 1678 to 2262."""
    if (np.abs(seconds) > _FARTHEST_SECONDS).any():
        raise ValueError("an R date or time is infinite or too far for pandas. Set it to NA in R.")
    is_missing = np.isnan(seconds)
    fractions, whole = np.modf(np.where(is_missing, 0, seconds))
    ticks = whole.astype(np.int64) * 10**6 + np.rint(fractions * 1e6).astype(np.int64)
    return pd.array(np.where(is_missing, pd.NaT.value, ticks).view(f"{kind}8[us]"))


def _flat(vector: Any) -> np.ndarray:
    # A memoryview cannot be empty.
    return np.array(vector.memoryview()).ravel("F") if len(vector) else np.zeros(0, np.int32)


def _data_frame(columns: list[Any], attributes: dict[str, Any]) -> pd.DataFrame:
    for name, column in zip(attributes["names"], columns, strict=True):
        if getattr(column, "ndim", 1) > 1:
            raise ValueError(f"the column {name!r} is a matrix or a table. Split it into columns.")
    row_names = attributes["row.names"]
    index = list(row_names) if row_names.typeof.name == "STRSXP" else None
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(list(attributes["names"]), axis=1)
