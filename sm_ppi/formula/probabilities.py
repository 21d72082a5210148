"""Terms such as ``I(answer == "yes")``, which a fractional prediction would leave unmoved."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sm_ppi.formula.factors import Coded, Factor
from sm_ppi.tables.columns import as_floats, holds_numbers

_TRIED = np.linspace(0.003, 0.997, 200)  # shares of a range, none of them a round number
_PLAINLY_REVERSED = -3.0  # a correlation, in standard errors


def probability_terms(
    factors: Iterable[Factor],
    labeled: pd.DataFrame,
    gold: str,
    prediction: str,
    may_reverse: bool = False,
) -> dict[str, bool]:
    """The yes/no terms that take the prediction as a probability, and if of being false."""
    factors = [factor for factor in factors if gold in factor.columns]
    is_numeric = holds_numbers(labeled[gold])
    if is_numeric and all(factor.is_column or factor.has_spline for factor in factors):
        return {}
    if not holds_numbers(labeled[prediction]):
        return {}
    guesses = as_floats(labeled[prediction], prediction)
    rows, guesses = labeled[~np.isnan(guesses)], guesses[~np.isnan(guesses)]
    if not len(rows):
        return {}
    is_chance, is_binary = guesses.min() >= 0 and guesses.max() <= 1, False
    if is_numeric:
        values = as_floats(labeled[gold], gold)
        is_binary = bool(np.isin(values, (0, 1)).all())
        if np.mean(guesses % 1 != 0) <= (0 if is_binary else 0.5):
            return {}
        is_whole, is_share = not (values % 1).any(), values.min() >= 0 and values.max() <= 1
        if not is_whole and (is_share or not is_chance):
            return {}
        low, high = (0, 1) if is_chance or is_binary else (values.min(), values.max() + 0.5)
        tried = low + (high - low) * _TRIED
        if not is_binary:
            tried = np.append(tried, guesses[guesses % 1 != 0][: len(tried)])
        factors = [factor for factor in factors if _is_unmoved(factor, labeled, gold, tried)]
    terms = {}
    for factor in factors:
        is_true = factor.encode(factor.values(rows))
        is_yes_no = factor.levels in (None, (False, True)) and np.isin(is_true, (0, 1)).all()
        is_plain = is_yes_no and len(factor.columns) == 1 and is_true.ndim == 1
        if not (is_plain and (is_binary or (is_chance and len(factors) == 1))):
            raise ValueError(
                f"the prediction {prediction!r} holds numbers such as {guesses[0]:g}, which are "
                f"not values of {gold!r}, so {factor.code!r} cannot use it. Give it the values of "
                f"{gold!r}, by rounding or recoding. For a probability, make a 0/1 gold column of "
                "each class, and pair it with that class's probability."
            )
        if is_binary:  # the prediction is the chance of a 1, whatever the term makes of it
            terms[factor.code] = bool((is_true != as_floats(rows[gold], gold)).all())
        else:
            if not may_reverse:
                _require_same_direction(factor, is_true, guesses, prediction)
            terms[factor.code] = False
    return terms


def _is_unmoved(factor: Factor, labeled: pd.DataFrame, gold: str, tried: np.ndarray) -> bool:
    """Whether the term tells the gold values apart, but none of those ``tried`` in their place."""
    if factor.is_column or factor.has_spline:
        return False

    def result(rows: pd.DataFrame, values: np.ndarray | float) -> pd.DataFrame:
        found = factor.values(rows.assign(**{gold: values}))
        if isinstance(found, Coded):
            found = np.array([*found.seen, None], dtype=object)[found.codes]
        return pd.DataFrame(found)

    rows = labeled.take(np.arange(len(tried)) % len(labeled)).reset_index(drop=True)
    try:
        if not result(rows, tried).equals(result(rows, tried[0])):
            return False
        values = as_floats(labeled[gold], gold)
        return not result(labeled, values).equals(result(labeled, values[0]))
    except ValueError:  # the predictions will raise this themselves
        return False


def _require_same_direction(
    factor: Factor, is_true: np.ndarray, chances: np.ndarray, prediction: str
) -> None:
    if not np.ptp(is_true) or not np.ptp(chances):
        return
    if np.corrcoef(is_true, chances)[0, 1] * np.sqrt(len(chances)) < _PLAINLY_REVERSED:
        raise ValueError(
            f"{prediction!r} is lower where {factor.code!r} is true, so it seems to be the "
            "probability of another class. Pass that of the term being true; with two classes, "
            f"it is 1 - {prediction}."
        )
