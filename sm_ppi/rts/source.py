"""The user's data, with or without a formula, as the checked columns that a statistic reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.complete import CompleteDesign, complete_design
from sm_ppi.tables.columns import as_floats, as_frame, is_dask, no_complete_rows


@dataclass(frozen=True)
class Source:
    data: Any
    formula: str | None = None
    namespace: Mapping[str, Any] = field(default_factory=dict)

    def design(self, extra: Iterable[str] = (), *, intercept: bool = True) -> CompleteDesign:
        assert self.formula is not None
        return complete_design(self.formula, self.data, self.namespace, extra, intercept=intercept)

    def columns(self) -> tuple[pd.DataFrame, int]:
        """Floats on the complete rows, and the number of rows dropped.

        A formula gives its outcome, if it has one, and then its terms without the intercept.
        """
        if self.formula is None:
            frame, n_dropped = _complete_floats(as_table(self.data))
        else:
            design = self.design(intercept=False)
            frame, n_dropped = (
                pd.DataFrame(design.exog, columns=design.exog_names),
                design.n_dropped,
            )
            if design.endog is not None:
                frame.insert(0, design.endog_name, design.endog, allow_duplicates=True)
        if not frame.shape[1]:
            raise ValueError("there are no columns to test. Name at least one.")
        return frame, n_dropped

    def points(self) -> tuple[np.ndarray, int]:
        """``columns`` as an array with its rows in ``canonical_order``."""
        frame, n_dropped = self.columns()
        values = frame.to_numpy()
        return values[canonical_order(values)], n_dropped


def as_table(data: Any) -> pd.DataFrame:
    """A table, a Series, an array or nested lists as a DataFrame with one row per observation."""
    if is_dask(data) or isinstance(data, Mapping) or hasattr(data, "to_pandas"):
        return pd.DataFrame(as_frame(data))
    if isinstance(data, pd.DataFrame | pd.Series | np.ma.MaskedArray):
        return pd.DataFrame(data)
    array = np.asarray(data)
    if array.ndim not in (1, 2):
        raise ValueError(
            "data must be a table, or an array with one row per observation; "
            f"got {type(data).__name__} of shape {array.shape}."
        )
    return pd.DataFrame(array, copy=False)


def _complete_floats(frame: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    values = np.empty(frame.shape, order="F")
    for at, (name, column) in enumerate(frame.items()):
        values[:, at] = as_floats(column, name if isinstance(name, str) else f"column {name}")
    missing = np.isnan(values).any(axis=1)
    if missing.all():
        raise no_complete_rows(pd.DataFrame(values, columns=frame.columns), frame.columns)
    return pd.DataFrame(values[~missing], columns=frame.columns, copy=False), int(missing.sum())


def canonical_order(values: np.ndarray) -> np.ndarray:
    """An order of the rows that ignores how they and the columns were sorted, and all units.

    With it, a seed picks the same splits from every copy of the same data.
    """
    key = np.zeros(len(values))
    for column in values.T:
        centered = column - column.mean()
        # The sine keeps different rows of small integers from adding up to the same key.
        key += np.sin(1 + centered / (np.abs(centered).mean() or 1))
    return np.argsort(key)
