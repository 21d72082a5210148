"""Functions that would give a wrong p-value as aggregators."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
from scipy import special

from sm_ppi.rts.aggregators import Aggregator, aggregate_rows
from sm_ppi.rts.calibration import CENTERS, Hypothesis

# The chances of one tail at which a function is tried. The first is the center.
TAILS = np.array([0.5, 0.03, 1e-3, 1e-8])
# In standard deviations of the null. This much takes a level of 0.05 to 0.06.
MOST_SHIFT = 0.1


def require_same_scale(
    aggregators: Mapping[str, Aggregator], hypothesis: Hypothesis, n_splits: int
) -> None:
    """Refuse a function on whose scale the alternative would point the wrong way."""
    center = CENTERS[hypothesis.null]
    for name, each in _functions(aggregators).items():
        if hypothesis.alternative == "two-sided":
            reach = (3.0 if hypothesis.null == "normal" else 0.49) * np.linspace(0.99, 1, n_splits)
            low, high = aggregate_rows(np.array([center - reach, center + reach]), {name: each})
            if not np.isclose(abs(low - center), abs(high - center), rtol=0.1):
                raise ValueError(
                    f"a two-sided test measures the distance from {center:g}, and the aggregator "
                    f"{name!r} is not centered there. Use one on the statistics' own scale."
                )
        elif _looks_away({name: each}, hypothesis, n_splits):
            raise ValueError(
                f"the aggregator {name!r} falls as the statistics rise, so the test would look in "
                "the wrong tail. Negate it: Fisher's is lambda p: np.log(p).mean()."
            )


def _looks_away(function: Mapping[str, Aggregator], hypothesis: Hypothesis, n_splits: int) -> bool:
    """Whether the tail that should reject gives less evidence than the center or the other tail."""
    # Not quite equal, as a function may divide by their spread.
    values = special.ndtri(TAILS)[:, None] + np.linspace(-1e-6, 1e-6, n_splits)
    sides = (values, -values) if hypothesis.alternative == "smaller" else (-values, values)
    scale = special.ndtr if hypothesis.null == "uniform" else np.asarray
    toward, away = (hypothesis.extremity(aggregate_rows(scale(side), function)) for side in sides)
    rival = np.maximum(away[1:], toward[0])
    return bool(np.any((toward[1:] < rival) & ~np.isclose(toward[1:], rival)))


def require_free_of_length(
    aggregators: Mapping[str, Aggregator], null_rows: np.ndarray, n_observed: int
) -> None:
    """Refuse a function such as a sum, once undefined statistics leave rows of unequal length."""
    functions = _functions(aggregators)
    if not functions or np.all(np.sum(~np.isnan(null_rows), axis=1) == n_observed):
        return
    levels = (np.arange(n_observed) + 0.5) / n_observed
    stretched = np.nanquantile(null_rows, levels, axis=1, method="hazen").T
    as_given, at_length = (aggregate_rows(x, functions) for x in (np.sort(null_rows), stretched))
    with np.errstate(invalid="ignore"):  # a function may return infinities
        is_moved = np.abs(np.mean(at_length - as_given, axis=0)) > MOST_SHIFT * as_given.std(axis=0)
    for name in compress(functions, is_moved):
        raise ValueError(
            f"the aggregator {name!r} depends on how many statistics it gets, and some are NaN or "
            "infinite. Use a mean in place of a sum, or a quantile in place of a rank."
        )


def _functions(aggregators: Mapping[str, Aggregator]) -> dict[str, Aggregator]:
    return {name: each for name, each in aggregators.items() if callable(each)}
