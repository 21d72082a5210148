"""What learners learn from, in each form that one may need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

Form = Literal["numbers", "filled", "table"]


@dataclass(frozen=True)
class Features:
    """The same rows as ``numbers``, with factors as dummies, and as the user's ``table``.

    Either may be absent: raw text has no numbers, and an array has no names.
    """

    numbers: np.ndarray | None
    table: pd.DataFrame | pd.Series | None = None

    @cached_property
    def is_missing(self) -> np.ndarray:
        """Rows x columns."""
        if self.numbers is None:
            return pd.DataFrame(self.table).isna().to_numpy()
        return np.isnan(self.numbers)

    @cached_property
    def filled(self) -> np.ndarray:
        """The numbers with each gap set to its column's mean, and a dummy for each set of gaps."""
        assert self.numbers is not None
        gaps = self.is_missing
        if not gaps.any():
            return self.numbers
        means = np.nansum(self.numbers, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        dummies = gaps[:, gaps.any(axis=0)]
        numbers = np.where(gaps, means, self.numbers)
        return np.hstack([numbers, dummies[:, distinct_columns(dummies)]])

    def rows(self, form: Form, at: np.ndarray) -> Any:
        """A copy of the rows at these positions."""
        return getattr(self, form).take(at, axis=0)

    def take(self, at: np.ndarray) -> "Features":
        parts: Any = (None if p is None else p.take(at, axis=0) for p in (self.numbers, self.table))
        return Features(*parts)


def distinct_columns(flags: np.ndarray) -> list[int]:
    """One position for each different column."""
    packed = np.packbits(flags, axis=0).T
    return list({column.tobytes(): at for at, column in enumerate(packed)}.values())
