"""A design matrix that is built a block of rows at a time."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from sm_ppi.numerics.factored import Slots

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

    def holding(self, values: Mapping[str, np.ndarray]) -> "LazyMatrix":
        """With other values of some factors. A categorical one may get its levels' shares."""
        other = copy.copy(self)
        other.values = {code: values.get(code, own) for code, own in self.values.items()}
        return other

    def part(self, rows: slice | np.ndarray) -> "LazyMatrix":
        part = self.holding({code: own[rows] for code, own in self.values.items()})
        part.shape = self._count(rows), self.shape[1]
        return part

    def _count(self, rows: slice | np.ndarray) -> int:
        return len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        count = self._count(rows)
        columns = np.empty((self.shape[1], count))
        at = 0
        for product in self.products:
            block = None
            for code, table in product:
                part = self.values[code][rows]
                if table is None:
                    part = np.atleast_2d(part.T)
                else:
                    part = table.take(part, axis=1) if part.ndim == 1 else table[:, :-1] @ part.T
                if block is not None:
                    part = (part[:, None] * block).reshape(len(part) * len(block), count)
                block = part
            width = 1 if block is None else len(block)
            columns[at : at + width] = 1.0 if block is None else block
            at += width
        return columns.T

    def slots(self, rows: Any, most: int) -> Slots | None:
        """Those rows as a sparse matrix, if terms are few and each has one entry a row."""
        if len(self.products) > most:
            return None
        columns = np.zeros((len(self.products), len(rows)), np.intp)
        values, start = np.ones(columns.shape), 0
        for at, product in enumerate(self.products):
            width = 1
            for code, table in product:
                part = self.values[code]
                entries = 1 if table is None else np.count_nonzero(table[:, :-1], axis=0).max()
                if len(part.shape) > 1 or entries != 1:
                    return None
                if table is None:
                    values[at] *= part[rows]
                    continue
                codes = part[rows]
                columns[at] += width * np.abs(table).argmax(axis=0)[codes]
                values[at] *= table.sum(axis=0)[codes]
                width *= len(table)
            columns[at] += start
            start += width
        return Slots(columns, values, self.shape[1])
