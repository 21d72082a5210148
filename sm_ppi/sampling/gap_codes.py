"""Codes such as -99, which stand for "no label" and would be read as labels."""

import numpy as np
import pandas as pd

from sm_ppi.tables.columns import as_floats, holds_numbers

_LONG = {10**digits - less for digits in range(2, 10) for less in (1, 2, 3)} | {77, 88, 777, 888}
_CODES = {-1, -9, 9} | _LONG | {-code for code in _LONG}
_WORDS = {"nan", "<na>", "na", "n/a", "none", "null", "missing", "unlabeled", "unlabelled", "."}
_FEWEST_ROWS = 10  # for a pattern to be more than chance
_PLAIN = 4.0  # standard errors


def refuse_gap_codes(
    gold: pd.Series | np.ndarray, predicted: pd.Series | np.ndarray, name: str, n_unlabeled: int
) -> None:
    """Both columns hold the rows that have a gold value."""
    if isinstance(gold, pd.Series) and not holds_numbers(gold):
        found: tuple[object, int] | None = _text_code(gold, pd.Series(predicted))
    elif isinstance(predicted, pd.Series) and not holds_numbers(predicted):
        return  # refused later, for its type
    else:
        found = _number_code(as_floats(gold, name), predicted, n_unlabeled)
    if found is not None:
        code, count = found
        raise ValueError(
            f"{name!r} is {code!r} in {count:,} of its {len(gold):,} values, which looks like a "
            f"code for 'no label'. Make those missing, with .replace({code!r}, np.nan). If it is "
            "a real value, recode or shift the column and its prediction."
        )


def _text_code(gold: pd.Series, predicted: pd.Series) -> tuple[object, int] | None:
    for level, count in gold.value_counts().items():
        text = str(level).strip().casefold().removesuffix(".0")
        is_code = text.startswith("-") and text[1:].isdecimal() and int(text) in _CODES
        is_word = text in _WORDS and 2 * count > len(gold)
        if count and (is_code or is_word) and not predicted.isin([level]).any():
            return level, count
    return None


def _number_code(
    gold: np.ndarray, predicted: pd.Series | np.ndarray, n_unlabeled: int
) -> tuple[int, int] | None:
    low, high = gold.min(), gold.max()
    inner = () if n_unlabeled else (-1, -9, -99, -999, 99, 999, 9999)
    for code in dict.fromkeys(int(v) for v in (low, high, *inner) if v in _CODES):
        is_coded = gold == code
        count = int(np.count_nonzero(is_coded))
        if count in (0, len(gold)):
            continue
        guesses = as_floats(predicted, str(getattr(predicted, "name", "predicted")))
        if 2 * np.count_nonzero(guesses[is_coded] == code) > count:
            continue  # the predictor gives it too, as at the top of a scale
        if low < code < high:
            is_code = _is_lone_spike(gold[~is_coded], count)
        else:
            may_be_unlabeled = not n_unlabeled or 2 * count > len(gold)
            is_code = _is_far(code, gold, count) or (
                may_be_unlabeled
                and count >= _FEWEST_ROWS
                and not _is_predicted(code, gold, guesses, n_unlabeled)
            )
        if is_code:
            return code, count
    return None


def _is_lone_spike(others: np.ndarray, count: int) -> bool:
    """One value on many rows, among values that hardly repeat."""
    is_heavy = count >= max(_FEWEST_ROWS, len(others) / 4)
    return is_heavy and len(np.unique(others)) > max(_FEWEST_ROWS, len(others) / 2)


def _is_far(code: int, gold: np.ndarray, count: int) -> bool:
    """Whether it is farther from the other values than they are from each other."""
    if code in (-1, 9) or (count == 1 and code > -77):  # a count may well reach it once
        return False
    others = gold[np.abs(gold - code) > 2]  # -99 often comes with -98 and -97
    if not len(others):
        return False
    return bool(np.abs(others - code).min() > np.ptp(others) or code < 0 <= others.min())


def _is_predicted(code: int, gold: np.ndarray, guesses: np.ndarray, n_unlabeled: int) -> bool:
    """Whether the predictions allow that this extreme is a real value, such as -1 for "against".

    Its rows should then be predicted at least as far out as those of the next value. Rows
    without a label are predicted like the average row.
    """
    gold, guesses = gold[~np.isnan(guesses)], guesses[~np.isnan(guesses)]
    is_coded = gold == code
    others, theirs, coded = gold[~is_coded], guesses[~is_coded], guesses[is_coded]
    if min(len(others), len(coded)) < _FEWEST_ROWS or not np.ptp(others):
        return True
    if np.count_nonzero(coded == code) > len(coded) / 20:
        return True
    centered = others - others.mean()
    slope = centered @ theirs / (centered @ centered)
    shift = coded.mean() - theirs.mean()
    error = np.sqrt(coded.var() / len(coded) + theirs.var() / len(theirs))
    expected = slope * centered[np.abs(others - code).argmin()]
    outward = shift * np.sign(expected)
    if outward < abs(expected) / 2 - _PLAIN * error and abs(shift) < abs(expected) / 2:
        return False
    # Weak predictions cannot tell. But a real value would hardly fill most rows while it is the
    # only negative one, or stands apart at the top, and is out of every prediction's reach.
    is_most = not n_unlabeled and len(coded) > 2 * len(others)
    low, high = min(others.min(), guesses.min()), max(others.max(), guesses.max())
    is_apart = code < 0 <= low or code > high + 1
    return not (is_most and is_apart and outward < max(abs(expected) / 2, _PLAIN * error))
