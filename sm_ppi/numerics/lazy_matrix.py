"""A design matrix that is built a block of rows at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# The factors whose product gives some columns, each with its contrast matrix if categorical.
Product = list[tuple[str, np.ndarray | None]]


class LazyMatrix:
    """A design matrix that holds each factor once, and builds the rows asked for."""

    def __init__(
        self, products: list[Product], values: Mapping[str, np.ndarray], shape: tuple[int, int]
    ) -> None:
        self.values, self.shape = values, shape
        # The extra column is where code -1, a missing level, lands.
        self.products = [
            [(code, m if m is None else np.c_[m.T, np.full(m.shape[1], np.nan)]) for code, m in p]
            for p in products
        ]

    @classmethod
    def side_by_side(cls, parts: Mapping[str, Any], shape: tuple[int, int]) -> "LazyMatrix":
        return cls([[(name, None)] for name in parts], parts, shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        count = len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)
        columns = np.empty((self.shape[1], count))
        at = 0
        for product in self.products:
            block = None
            for code, table in product:
                part = self.values[code][rows]
                part = np.atleast_2d(part.T) if table is None else table.take(part, axis=1)
                if block is not None:
                    part = (part[:, None] * block).reshape(len(part) * len(block), count)
                block = part
            width = 1 if block is None else len(block)
            columns[at : at + width] = 1.0 if block is None else block
            at += width
        return columns.T
