"""The user's data, with or without a formula, as the checked columns that a statistic reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sm_ppi.formula.complete import CompleteDesign, complete_design
from sm_ppi.tables.arrays import as_table, complete_floats
from sm_ppi.tables.containers import unwrap


@dataclass(frozen=True)
class Source:
    data: Any
    formula: str | None = None
    namespace: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if sparse.issparse(self.data):  # a user's function gets rows of it, too
            object.__setattr__(self, "data", unwrap(self.data, "data"))

    def design(self, *, intercept: bool = True) -> CompleteDesign:
        assert self.formula is not None
        return complete_design(self.formula, self.data, self.namespace, intercept=intercept)

    def columns(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Floats on the complete rows, and a flag for each row of the data that is among them.

        A formula gives its outcome, if it has one, and then its terms without the intercept.
        """
        if self.formula is None:
            table = as_table(self.data)
            named = [(n if isinstance(n, str) else f"column {n}", c) for n, c in table.items()]
            values, kept = complete_floats(named, len(table))
            frame = pd.DataFrame(values, columns=table.columns, copy=False)
        else:
            design = self.design(intercept=False)
            frame, kept = pd.DataFrame(design.exog, columns=design.exog_names), design.kept
            if design.endog is not None:
                frame.insert(0, design.endog_name, design.endog, allow_duplicates=True)
        if not frame.shape[1]:
            raise ValueError("there are no columns to test. Name at least one.")
        return frame, kept

    def points(self) -> tuple[np.ndarray, int]:
        """``columns`` as an array in ``canonical_order``, and the number of rows dropped."""
        frame, kept = self.columns()
        values = frame.to_numpy()
        return values[canonical_order(values)], len(kept) - len(frame)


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
