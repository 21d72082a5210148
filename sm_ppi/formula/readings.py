"""A gold factor as one of several predictions has it: a number, or a column for each level."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.classes import ClassOutcome
from sm_ppi.formula.factors import Factor
from sm_ppi.formula.predictions import (
    Strays,
    predicted_values,
    require_few_strays,
    require_heeded,
    require_like_spellings,
)
from sm_ppi.formula.probabilities import probability_terms
from sm_ppi.numerics.lazy_matrix import LazyMatrix
from sm_ppi.numerics.reach import fence
from sm_ppi.tables.columns import as_floats, holds_numbers

Prediction = str | Mapping[Any, str]  # a column, or the columns of some classes' probabilities
_LENIENCY = 10  # other predictions stand in for a stray one, so it takes this many times more


def columns_of(prediction: Prediction) -> list[str]:
    return [prediction] if isinstance(prediction, str) else list(prediction.values())


def as_columns(factor: Factor, encoded: np.ndarray) -> Any:
    """Numbers as they are, and the codes of levels as indicators, which are NaN for code -1."""
    if not factor.levels:
        return encoded
    count = len(factor.levels)
    return LazyMatrix([[("codes", np.eye(count))]], {"codes": encoded}, (len(encoded), count))


def classes_of(gold: str, chances: Mapping[Any, str], labeled: pd.DataFrame) -> ClassOutcome:
    """The reader of a gold column's probabilities."""
    classes = ClassOutcome(gold, [gold], {})
    classes.is_gold, classes.probabilities = True, chances
    classes.fit(labeled)
    return classes


def fences(labeled: pd.DataFrame, names: Iterable[str]) -> dict[str, tuple[float, float]]:
    """The plausible values of columns that may hold probabilities."""
    found = {n: fence(as_floats(labeled[n], n)) for n in names if holds_numbers(labeled[n])}
    return {name: (min(low, 0), max(high, 1)) for name, (low, high) in found.items()}


def without_gross(frame: pd.DataFrame, limits: Mapping[str, tuple[float, float]]) -> pd.DataFrame:
    """A gross value in any of these columns makes them all missing."""
    columns, is_gross = {n: as_floats(frame[n], n) for n in limits}, np.zeros(len(frame), bool)
    for name, (low, high) in limits.items():
        is_gross |= (columns[name] < low) | (columns[name] > high)
    if not is_gross.any():
        return frame
    return frame.assign(**{name: np.where(is_gross, np.nan, own) for name, own in columns.items()})


class Reading:
    """``given`` has one prediction for each gold column of the fitted ``factor``."""

    def __init__(
        self,
        factor: Factor,
        given: Mapping[str, Prediction],
        labeled: pd.DataFrame,
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        self.factor, self.ranges = copy.copy(factor), ranges
        self.name = ", ".join(name for each in given.values() for name in columns_of(each))
        self.sources = {gold: each for gold, each in given.items() if isinstance(each, str)}
        self.classes: ClassOutcome | None = None
        self.is_complement: bool | None = None  # None unless it is a yes/no term's probability
        for gold, prediction in given.items():
            if isinstance(prediction, str):
                self._learn_column(labeled, gold, prediction)
            else:
                self._learn_chances(labeled, gold, prediction)
        if self.classes is None:
            require_heeded(factor, labeled, self.sources)
        self.values(labeled, strays := Strays())
        require_few_strays(strays, _LENIENCY * len(labeled), {factor.code: factor}, self.sources)

    def _learn_column(self, labeled: pd.DataFrame, gold: str, prediction: str) -> None:
        require_like_spellings(labeled, gold, prediction)
        if isinstance(self.factor, ClassOutcome):
            self.factor.learn_predictions(labeled[prediction])
        else:
            rows = without_gross(labeled, fences(labeled, [prediction]))
            terms = probability_terms([self.factor], rows, gold, prediction, may_reverse=True)
            self.is_complement = terms.get(self.factor.code, self.is_complement)

    def _learn_chances(self, labeled: pd.DataFrame, gold: str, chances: Mapping[Any, str]) -> None:
        factor = self.factor
        if len(factor.columns) > 1:
            raise ValueError(
                f"{factor.code!r} mixes {gold!r} with other columns, so it cannot use the "
                "probabilities of its classes. Write it as an interaction, or predict the classes."
            )
        self.classes = classes_of(gold, chances, labeled)
        self.fences = fences(labeled, chances.values())
        codes = self.classes.encode(self.classes.values(labeled))
        examples = labeled.take(np.unique(codes, return_index=True)[1]).reset_index(drop=True)
        self.of_classes = as_columns(factor, factor.encode(factor.values(examples)))[:]

    def values(self, frame: pd.DataFrame, strays: Strays | None = None) -> Any:
        """Rows that can be indexed, with NaN where the prediction is missing or stray."""
        factor, strays = self.factor, Counter() if strays is None else strays
        if self.classes is not None:
            frame = without_gross(frame, self.fences)
            return self.classes.predictions(frame, {}, strays)[0][:] @ self.of_classes
        if isinstance(factor, ClassOutcome):
            return factor.predictions(frame, self.sources, strays)[0]
        if self.is_complement is not None:
            chances = as_floats(frame[name := self.sources[factor.columns[0]]], name)
            chances = 1 - chances if self.is_complement else chances
            return np.c_[1 - chances, chances] if factor.levels else chances
        unused = np.zeros(len(frame), dtype=bool)
        encoded = predicted_values(factor, frame, self.sources, self.ranges, unused, strays)
        return as_columns(factor, encoded)
