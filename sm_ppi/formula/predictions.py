"""A factor of gold columns, evaluated on their predictions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sm_ppi.formula.factors import Factor, UnknownLevel
from sm_ppi.tables.columns import as_floats, complete_rows, kind_of, names


def predicted_values(
    factor: Factor,
    frame: pd.DataFrame,
    predicted: Mapping[str, str],
    ranges: Mapping[str, tuple[float, float]],
    is_clipped: np.ndarray,
) -> np.ndarray:
    """Values that are missing where a prediction is. Clipped rows are set in ``is_clipped``."""
    sources = {name: predicted.get(name, name) for name in factor.columns}
    if factor.is_column and factor.levels is None:
        (source,) = sources.values()
        return as_floats(frame[source], source)
    present = complete_rows(frame, sources.values())
    shape = (len(frame),) if factor.width == 1 else (len(frame), factor.width)
    encoded = np.full(shape, np.nan) if factor.levels is None else np.full(shape, -1, np.int16)
    if not present.any():
        return encoded
    rows = pd.DataFrame({name: frame[source] for name, source in sources.items()})
    rows = rows if present.all() else rows[present].reset_index(drop=True)
    bounded = [name for name in sources if name in ranges and not factor.is_cast]
    is_outside = np.zeros(len(rows), dtype=bool)
    for name in bounded:
        rows[name] = as_floats(rows[name], sources[name])
        is_outside |= ~rows[name].between(*ranges[name]).to_numpy()
    # A spline is defined only between its knots; other transforms show where they fail.
    if not factor.has_spline:
        found = _encoded(factor, rows, predicted)
        is_outside &= factor.undefined(found)
    if factor.has_spline or is_outside.any():
        for name in bounded:
            rows[name] = rows[name].mask(is_outside, rows[name].clip(*ranges[name]))
        found = _encoded(factor, rows, predicted)
        is_clipped[present] |= is_outside
    encoded[present] = found if factor.levels else np.where(np.isinf(found), np.nan, found)
    return encoded


def _encoded(factor: Factor, rows: pd.DataFrame, predicted: Mapping[str, str]) -> np.ndarray:
    sources = names(predicted[name] for name in factor.columns if name in predicted)
    try:
        is_plain = factor.is_column  # its type must not decide whether it is a factor
        column = rows[factor.columns[0]]
        return factor.encode(factor.coded(column) if is_plain else factor.values(rows))
    except UnknownLevel as error:
        raise ValueError(
            f"the prediction {sources} has the level {error.args[1]!r}, but the gold "
            f"{factor.code!r} has only {list(factor.levels or ())[:10]} on the labeled rows. "
            "Spell the levels alike, or label some rows of that level."
        ) from None


def require_like_spellings(labeled: pd.DataFrame, gold: str, prediction: str) -> None:
    """A term such as ``I(answer == "yes")`` would hide the mismatch from the check of levels."""
    if {kind_of(labeled[name]) for name in (gold, prediction)} <= {"text", "category"}:
        levels = set(labeled[gold].unique())
        folded = {str(level).strip().casefold(): level for level in levels}
        for level in set(labeled[prediction].dropna().unique()) - levels:
            if (twin := folded.get(str(level).strip().casefold())) is not None:
                raise ValueError(
                    f"the prediction {prediction!r} has the level {level!r} where the gold "
                    f"{gold!r} has {twin!r}. Spell the levels alike."
                )
