"""The model without labels: on some rows, predictions stand in for the gold values."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.choosing.predictors import Opinions
from sm_ppi.choosing.variables import Variables, as_numbers
from sm_ppi.formula.factors import Factor
from sm_ppi.numerics.linearization import Linearization
from sm_ppi.numerics.rows import Rows, Source, gather
from sm_ppi.sampling.absorb import absorbed_design
from sm_ppi.sampling.design import design_of
from sm_ppi.tables.columns import holds_numbers
from sm_ppi.tables.ids import lacks_id
from sm_ppi.tables.scope import caller_namespace

FEW_VALUES = 12
# How many rows get a stand-in, one in how many of those gets another value than its prediction,
# and the share of a continuous prediction that is clipped at each end. A rare level, separation,
# or predictions outside a transform's domain take the next line.
ATTEMPTS = ((2000, 5, 0.02), (20_000, 5, 0.1), (np.inf, 2, 0.3))


@dataclass(frozen=True)
class StandIn:
    model: Any
    gold: Rows  # the rows that have a stand-in
    everyone: Source  # the usable rows with their predictions, in the table's order
    fit: Linearization

    @classmethod
    def of(cls, model: Any) -> "StandIn":
        sample = model.sample
        gold, everyone = sample.gold, replace(sample.unlabeled, keep=None)
        if sample.absorbed:
            design = absorbed_design(design_of(sample), uses_gold=False, uses_predictions=True)
            labeled_first = np.argsort(sample.unlabeled.keep, kind="stable")
            gold, everyone = design.gold, gather(design.everyone)[np.argsort(labeled_first)]
        return cls(
            model, gold, everyone, model.equation.solve(gold, gold, model.about, "predicted")
        )


def stand_in(
    from_formula: Callable[..., Any],
    table: pd.DataFrame,
    variables: Variables,
    opinions: Mapping[str, Opinions | None],
    order: np.ndarray,
) -> StandIn:
    def attempt(count: float, every: int, clipped: float) -> StandIn:
        rows = order[:: max(int(len(order) / count), 1)]
        frame, predicted, places = table.copy(deep=False), {}, np.full(len(table), -1)
        places[rows] = np.arange(len(rows))
        for gold, own in opinions.items():
            labels = table[gold] if gold in table else pd.Series([], dtype=float)
            guess = None if own is None else own.guess
            values = _values(guess, labels[~lacks_id(labels)], rows, every, clipped)
            frame[gold] = values.array.take(places, allow_fill=True)
            if guess is None:  # any column will do, as the design does not depend on it
                guess = values.take(np.argsort(order) % len(values)).set_axis(table.index)
            is_own = guess.name in variables.predictions[gold]
            predicted[gold] = guess.name if is_own else f"predicted {gold}"
            frame[predicted[gold]] = guess
        formula = f"{_outcome(variables, frame.take(rows))} ~ {variables.right_side}"
        return StandIn.of(from_formula(formula, frame, predicted))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # doubts about labels that are not real
        for settings in ATTEMPTS[:-1]:
            with suppress(ValueError):
                return attempt(*settings)
        return attempt(*ATTEMPTS[-1])


def _values(
    guess: pd.Series | None, labels: pd.Series, rows: np.ndarray, every: int, clipped: float
) -> pd.Series:
    """Predictions, with some other values among them so that no cell is separated."""
    if guess is not None and len(labels) and holds_numbers(guess) != holds_numbers(labels):
        guess = None  # such as the probability of a class
    own = labels[:0] if guess is None else guess.take(rows)
    seen = labels if guess is None else _stacked(own[~lacks_id(own)], labels)
    if not len(seen):
        seen = pd.Series([0.0, 1.0])
    pool = seen.take(np.unique(as_numbers(seen), return_index=True)[1])
    if holds_numbers(pool) and len(pool) > FEW_VALUES:
        cut = int(clipped * len(pool))
        pool = pd.Series(as_numbers(pool)[cut : len(pool) - cut])
        own = pd.Series(as_numbers(own)).clip(pool.iloc[0], pool.iloc[-1])
    turns = np.arange(len(rows))
    is_own = (turns % every > 0) & (guess is not None and ~lacks_id(own))
    # Steps of the golden ratio reach every part of the pool soon.
    donors = (np.cumsum(~is_own) * 0.6180339887498949 % 1 * len(pool)).astype(int)
    return _stacked(own, pool).take(np.where(is_own, turns, len(own) + donors))


def _stacked(first: pd.Series, second: pd.Series) -> pd.Series:
    """In the type of the second if it is categorical, since that orders the gold levels."""
    parts = [part for part in (first, second) if len(part)] or [first]
    if isinstance(second.dtype, pd.CategoricalDtype) and len(second):
        return pd.concat([part.astype(object) for part in parts]).pipe(_as_levels, second.dtype)
    if len({part.dtype for part in parts}) > 1 and all(map(holds_numbers, parts)):
        parts = [pd.Series(as_numbers(part)) for part in parts]
    return pd.concat(parts, ignore_index=True)


def _as_levels(values: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    return values.where(values.isin(dtype.categories), dtype.categories[0]).astype(dtype)


def _outcome(variables: Variables, rows: pd.DataFrame) -> str:
    """The left side, or its column if that holds numbers which mean nothing to it.

    So it is with a probability for ``I(answer == "yes")``, and without any prediction.
    """
    outcome = Factor(variables.outcome, rows.columns, caller_namespace())
    column = outcome.columns[0]
    if outcome.is_column or column not in variables.predictions or not holds_numbers(rows[column]):
        return variables.outcome
    with suppress(ValueError), np.errstate(all="ignore"):
        outcome.learn(rows)
        values = as_numbers(pd.Series(np.ravel(outcome.evaluate(rows))))
        if np.nanmin(values) < np.nanmax(values):
            return variables.outcome
    return f"Q({column!r})" if len(outcome.columns) == 1 else variables.outcome
