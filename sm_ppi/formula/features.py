"""The ``features`` of a model: columns that help to predict, and are no part of the regression."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.factors import Factor
from sm_ppi.formula.parsing import parse_terms
from sm_ppi.formula.predictions import predicted_values
from sm_ppi.numerics.lazy_matrix import LazyMatrix, Product
from sm_ppi.tables.columns import as_floats, complete_rows, kind_of, require_columns, require_width

_MOST_LEVELS = 30  # with more, text that seldom repeats is free text


class _Feature(Factor):
    def require_few_levels(self, seen: Any) -> None:
        """Only the labeled rows' levels become columns, and those are counted with the rest."""


class FeatureTerms:
    """Terms or names. Levels and transforms are learned from the labeled rows alone."""

    def __init__(self, given: Any, available: list[Any], namespace: Mapping[str, Any]) -> None:
        if isinstance(given, str):
            is_name = given in available
            terms = [(given,)] if is_name else parse_terms(given.strip().removeprefix("~") or "1")
        elif hasattr(given, "columns") or not np.iterable(given):
            raise ValueError(
                "features must be terms such as 'gpt:confidence + C(source)', or a list of names; "
                f"got {type(given).__name__}. Put the values in data."
            )
        else:
            require_columns(available, given := list(given))
            terms = [(name,) for name in dict.fromkeys(given)]
        self.terms = [term for term in terms if term]
        self.factors = {
            code: _Feature(code, [code] if code in available else available, namespace)
            for term in self.terms
            for code in term
        }
        self.columns = list(dict.fromkeys(c for f in self.factors.values() for c in f.columns))
        require_columns(available, self.columns)
        self.texts: list[str] = []  # columns of free text, which only a learner can use
        self.ranges: dict[str, tuple[float, float]] = {}
        self.products: list[Product] = []
        self.names: list[str] = []

    def learn(self, labeled: pd.DataFrame) -> None:
        self.texts = [
            factor.columns[0]
            for factor in self.factors.values()
            if factor.is_column and _is_free_text(labeled[factor.columns[0]])
        ]
        self.factors = {c: f for c, f in self.factors.items() if self._fitted(f, labeled)}
        for term in self.terms:
            if all(code in self.factors for code in term):
                self._add([self.factors[code] for code in term])

    def _fitted(self, factor: Factor, labeled: pd.DataFrame) -> bool:
        is_present = complete_rows(labeled, factor.columns)
        if not is_present.any() or (factor.is_column and factor.columns[0] in self.texts):
            return False
        rows = labeled if is_present.all() else labeled[is_present].reset_index(drop=True)
        encoded = factor.encode(factor.fit(rows))
        if np.isfinite(encoded).all():
            factor.check_rowwise(rows, encoded)
        if not factor.is_rowwise:
            raise ValueError(
                f"the feature {factor.code!r} depends on other rows. Compute it as a column first."
            )
        for name in factor.columns if factor.has_spline else ():
            values = as_floats(rows[name], name)
            self.ranges[name] = values.min(), values.max()
        return True

    def _add(self, factors: list[Factor]) -> None:
        """Every level gets a column, since a penalty has no use for a baseline."""
        labels = [_labels(factor) for factor in factors]
        term = ":".join(factor.code for factor in factors)
        require_width(len(self.names) + math.prod(map(len, labels)), term)
        self.names += [":".join(reversed(each)) for each in product(*reversed(labels))]
        self.products.append(
            [(f.code, np.eye(len(f.levels)) if f.levels else None) for f in factors]
        )

    def matrix(self, frame: pd.DataFrame) -> LazyMatrix:
        """NaN where a value is missing or undefined, or a level has no label."""
        values, unused = {}, np.zeros(len(frame), dtype=bool)
        for code, factor in self.factors.items():
            own = {name: name for name in factor.columns}
            ranges = self.ranges if factor.has_spline else {}
            values[code] = predicted_values(factor, frame, own, ranges, unused, Counter())
        return LazyMatrix(self.products, values, (len(frame), len(self.names)))


def _labels(factor: Factor) -> list[str]:
    parts: Iterable[Any] = factor.levels or range(factor.width)
    is_one = not factor.levels and factor.width == 1
    return [factor.code] if is_one else [f"{factor.code}[{part}]" for part in parts]


def _is_free_text(column: pd.Series) -> bool:
    if kind_of(column) != "text":
        return False
    return column.map(str, "ignore").nunique() > max(_MOST_LEVELS, column.count() / 2)
