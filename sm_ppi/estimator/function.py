"""The user's estimator: calls to it, the columns that it reads, and whether it can be corrected."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.tables.columns import is_missing, names
from sm_ppi.tables.returned import named_numbers, spelled

_COPIES = 4
_PROBES = 6
_SUBSETS = 30
_FAR = 2  # standard errors


def takes_weights(function: Any, is_weighted: bool) -> bool:
    """Whether to pass ``weights``: under a weighted design, or if the function requires them."""
    if not callable(function):
        raise TypeError(f"estimator must be a function of a DataFrame; got {function!r:.80}.")

    def accepts(**given: Any) -> bool:
        try:
            inspect.signature(function).bind(None, **given)
        except TypeError:
            return False
        except ValueError:  # a compiled function has no signature
            return not given
        return True

    if is_weighted and not accepts(weights=None):
        raise ValueError(
            "weights and label_prob weight the rows, and the estimator cannot take weights. "
            "Write it as estimator(rows, weights), and use them, as np.average does."
        )
    return is_weighted or (accepts(weights=None) and not accepts())


@dataclass(frozen=True)
class Part:
    """Rows, numbered from 0, with their weights if the estimator takes any."""

    frame: pd.DataFrame
    weights: np.ndarray | None

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def _floats(self) -> np.ndarray | None:
        """A table of floats is built faster from an array than by pandas' ``take``."""
        return self.frame.to_numpy().T if (self.frame.dtypes == np.float64).all() else None

    @cached_property
    def _columns(self) -> pd.Index:
        """Looking a column up is slower among Arrow's strings than among Python's."""
        columns = self.frame.columns
        return columns.astype(object) if columns.dtype == "str" else columns

    def take(self, at: np.ndarray) -> "Part":
        index = pd.RangeIndex.from_range(range(len(at)))
        if self._floats is None:
            frame = self.frame.take(at)
            frame.index, frame.columns = index, self._columns
        else:
            frame = pd.DataFrame(self._floats.take(at, 1).T, index, self._columns, copy=False)
        return Part(frame, None if self.weights is None else self.weights[at])

    def copy(self) -> "Part":
        """One that the estimator may change."""
        return Part(self.frame.copy(), self.weights)

    def assign(self, columns: dict[Any, Any]) -> "Part":
        frame = self.frame.copy()
        for name, values in columns.items():
            frame[name] = values
        return Part(frame, self.weights)


def _call(function: Callable[..., Any], part: Part) -> tuple[pd.Index | None, np.ndarray]:
    options = {} if part.weights is None else {"weights": part.weights / part.weights.mean()}
    return named_numbers(function(part.frame, **options), "the estimator")


@dataclass(frozen=True)
class Estimator:
    """``labels`` and ``values`` are what it returned on the labeled rows' gold values."""

    function: Callable[..., Any]
    labels: pd.Index | None
    values: np.ndarray

    @classmethod
    def of(cls, function: Callable[..., Any], gold: Part) -> "Estimator":
        try:
            estimator = cls(function, *_call(function, gold.copy()))
        except Exception as error:
            error.add_note(f"The estimator was given the {len(gold):,} labeled rows.")
            raise
        if undefined := np.array(estimator.names)[~np.isfinite(estimator.values)].tolist():
            raise ValueError(
                f"the estimator is not finite on the {len(gold):,} labeled rows, in "
                f"{undefined[:5]}. {gaps_in(gold.frame) or 'Label more rows, or merge levels.'}"
            )
        if estimator.attempt(gold.copy())[1] is None and not estimator.is_unchanged(gold.copy()):
            raise ValueError(
                "the estimator gave two answers on the same rows. Fix its seed, as with "
                "random_state=0, so that the gold and predicted rows are treated alike."
            )
        return estimator

    @property
    def names(self) -> list[str]:
        return spelled(self.labels, len(self.values), "estimate")

    def __call__(self, part: Part) -> np.ndarray:
        return self.aligned(*self.as_returned(part))

    def as_returned(self, part: Part) -> tuple[pd.Index | None, np.ndarray]:
        return _call(self.function, part)

    def aligned(self, labels: pd.Index | None, values: np.ndarray) -> np.ndarray:
        """In the order of ``names``, with NaN for any that is absent."""
        if labels is not None and self.labels is not None and not labels.equals(self.labels):
            return np.append(values, np.nan)[labels.get_indexer(self.labels)]
        if len(values) != len(self.values):
            raise ValueError(
                f"the estimator returned {len(values):,} numbers, and {len(self.values):,} on the "
                "labeled rows. Return a Series, so that they can be matched by name."
            )
        return values

    def attempt(self, part: Part) -> tuple[np.ndarray, Exception | None]:
        try:
            return self(part), None
        except Exception as error:
            return np.full(len(self.values), np.nan), error

    def is_unchanged(self, part: Part) -> bool:
        try:
            labels, values = self.as_returned(part)
        except Exception:
            return False
        return len(values) == len(self.values) and np.allclose(
            self.aligned(labels, values), self.values, 1e-9, 1e-13 * np.abs(self.values).max()
        )

    def columns_read(self, gold: Part, always: list[str]) -> list[Any]:
        """The columns without which it fails or answers otherwise, found by halving."""
        kept = list(gold.frame.columns.unique())

        def drop(columns: list[Any]) -> None:
            rest = [name for name in kept if name not in columns]
            if self.is_unchanged(Part(gold.frame[rest].copy(), gold.weights)):
                kept[:] = rest
            elif len(columns) > 1:
                drop(columns[: len(columns) // 2])
                drop(columns[len(columns) // 2 :])

        drop([name for name in kept if name not in always])
        return kept

    def require_averaging(self, gold: Part, spread: np.ndarray, rng: np.random.Generator) -> None:
        """Refuse what the correction would get wrong, of the numbers that have a ``spread``."""
        draws = [rng.integers(len(gold), size=len(gold)) for _ in range(_PROBES)]
        moves = [
            self.attempt(gold.take(np.tile(at, _COPIES)))[0] - self.attempt(gold.take(at))[0]
            for at in draws
        ]
        grows = np.sqrt(np.mean(np.nan_to_num(moves) ** 2, axis=0)) > spread
        if found := np.array(self.names)[grows & (spread > 0)].tolist():
            raise ValueError(
                f"{found[:5]} changes when every row is repeated, as a sum, a count or a standard "
                "error does, so the labeled rows and all rows do not estimate the same thing. "
                "Return a mean or a share, and scale it afterwards with transform."
            )
        if gold.weights is None or not np.ptp(gold.weights):
            return
        others = [Part(gold.frame.copy(), rng.lognormal(0, 2, len(gold))) for _ in range(_PROBES)]
        moved = np.abs([self.attempt(part)[0] - self.values for part in others]).max(axis=0)
        if found := np.array(self.names)[moved < 1e-9 * spread].tolist():
            raise ValueError(
                f"the estimator takes weights, but {found[:5]} does not depend on them, which "
                "would bias it. Use them, as np.average does."
            )

    def require_any_order(self, gold: Part, spread: np.ndarray, rng: np.random.Generator) -> None:
        """A seeded split inside it may move a number by about its ``spread``, but not further."""
        shuffled = [self.attempt(gold.take(rng.permutation(len(gold))))[0] for _ in range(_PROBES)]
        moves = np.sqrt(np.mean(np.nan_to_num(shuffled - self.values) ** 2, axis=0))
        if found := np.array(self.names)[(moves > _FAR * spread) & (spread > 0)].tolist():
            raise ValueError(
                f"{found[:5]} depends on the order of the rows, which resampling does not keep. "
                "Return a Series or dict, not a list in the order of unique(); compute any lag as "
                "a column beforehand."
            )

    def require_any_size(
        self, gap: np.ndarray, spread: np.ndarray, at_random: Callable[[], np.ndarray]
    ) -> None:
        """Refuse a ``gap`` from the labeled rows to all rows that random rows as many show too."""
        if not (is_far := (np.abs(gap) > _FAR * spread) & (spread > 0)).any():
            return
        gaps = np.array([at_random() for _ in range(_SUBSETS)])
        usual = np.nanmean(gaps, axis=0)
        is_usual = np.abs(usual) > np.maximum(np.abs(gap - usual), _FAR * np.nanstd(gaps, axis=0))
        if found := np.array(self.names)[is_far & is_usual].tolist():
            raise ValueError(
                f"{found[:5]} depends on the number of rows, as a statistic within small groups "
                "does, so the labeled rows and all rows do not estimate the same thing. Label "
                "whole groups, and fit with cov_kwds={'groups': ...}."
            )


def gaps_in(frame: pd.DataFrame) -> str:
    """Advice about the columns that lack values, if any do."""
    gaps = [name for name, column in frame.items() if is_missing(column).any()]
    advice = "Drop those rows from data, or handle them in the estimator."
    return f"Values are missing in {names(gaps[:5])}. {advice}" if gaps else ""
