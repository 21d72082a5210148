"""Unlabeled rows that lie in the user's own arrays, which may be sorted or changed later."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sm_ppi.numerics.lazy_matrix import LazyMatrix
from sm_ppi.numerics.rows import Rows, Stored

_PROBED_ROWS = 128  # enough to see a sort, a shuffle or a changed column, at no cost


@dataclass(frozen=True)
class Watched(Stored):
    """``Stored`` rows that refuse to be read once they have changed."""

    probes: tuple[tuple[np.ndarray, bytes], ...] = ()
    held: Any = None  # while a shallow copy lives, pandas 3 copies a column before it writes to it

    @classmethod
    def of(cls, rows: Rows, keep: np.ndarray, held: Any, others: Iterable[Any] = ()) -> "Watched":
        arrays = _arrays([rows.endog, rows.exog, rows.weights, rows.offset, *others])
        return cls(rows, keep, None, tuple((array, _probe(array)) for array in arrays), held)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"held": None}  # it has columns that the model never used

    def blocks(self) -> Iterator[Rows]:
        self.require_unchanged()
        return super().blocks()

    def collect(self) -> Rows:
        self.require_unchanged()
        return super().collect()

    def require_unchanged(self) -> None:
        if any(_probe(array) != seen for array, seen in self.probes):
            raise ValueError(
                "the data was sorted or changed in place after the model was built, and the model "
                "reads it where it lies. Build the model again, or give it a copy."
            )


def _arrays(parts: Iterable[Any]) -> Iterator[np.ndarray]:
    for part in parts:
        if isinstance(part, LazyMatrix):
            yield from _arrays(part.values.values())
        elif part is not None:
            yield part


def _probe(array: np.ndarray) -> bytes:
    return array[:: len(array) // _PROBED_ROWS | 1].tobytes()
