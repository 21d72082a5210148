"""What a formula must learn from partitions that never meet: levels and transforms' state."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.factors import Coded, Factor
from sm_ppi.formula.transforms import Standardize
from sm_ppi.numerics.rows import Rows, Stored
from sm_ppi.sampling.options import Options, checked_probabilities
from sm_ppi.sampling.plan import Plan
from sm_ppi.tables.columns import MAX_COLUMNS, complete_rows, kind_of, too_many_columns

_GLIMPSE_SHARE = 1000  # rows kept from each partition


@dataclass(frozen=True)
class Scan:
    """One partition's labeled rows, a few of its others, its counts and its factors' levels."""

    labeled: pd.DataFrame
    glimpse: pd.DataFrame
    n_unlabeled: int
    n_dropped: int
    n_missing: int
    levels: dict[str, Coded]


def glimpse_positions(is_unlabeled: np.ndarray) -> np.ndarray:
    return Stored(Rows(is_unlabeled, None), is_unlabeled).spread(_GLIMPSE_SHARE)


def scan(part: pd.DataFrame, plan: Plan) -> Scan:
    kept, is_labeled = plan.screen(part)
    rows = part if kept.all() else part[kept].reset_index(drop=True)
    if name := plan.roles.get("label_prob"):
        checked_probabilities(rows[name], name, is_labeled[kept])
    levels = {}
    for code, factor in plan.everything.items():
        is_number = factor.is_column and kind_of(rows[factor.columns[0]]) in ("integer", "float")
        if factor.is_gold or is_number or not len(rows):
            continue
        if isinstance(found := factor.values(rows), Coded):
            levels[code] = replace(found, codes=found.codes[:0].copy(), contrast=None)
    return Scan(
        part.take(np.flatnonzero(is_labeled)),
        part.take(glimpse_positions(kept & ~is_labeled)),
        n_unlabeled=len(rows) - int(np.count_nonzero(is_labeled)),
        n_dropped=len(part) - len(rows),
        n_missing=len(rows) - int(np.count_nonzero(complete_rows(rows, plan.predicted.values()))),
        levels=levels,
    )


def merged_levels(factor: Factor, labeled: np.ndarray | Coded, parts: list[Coded]) -> Any:
    """The factor's values as if seen on all rows, as far as its levels go."""
    if not isinstance(labeled, Coded):
        return labeled
    seen = list(dict.fromkeys(value for part in [labeled, *parts] for value in part.seen))
    if len(seen) > MAX_COLUMNS:
        raise too_many_columns(factor.code, len(seen))
    # Partitions may each have their own categories; one that knows them all fixes the order.
    orders = (part.order for part in parts if part.order and {*part.order} >= {*seen})
    return replace(labeled, seen=seen, order=next(orders, None))


def _cannot_stream(what: str, way_out: str) -> ValueError:
    return ValueError(f"{what} cannot stream a Dask DataFrame. {way_out}")


def require_streamable(plan: Plan, options: Options) -> None:
    if plan.absorb:
        raise _cannot_stream(
            "absorb", "Put the factor in the formula with C(), or call .compute()."
        )
    for role, values in options.given().items():
        if not isinstance(values, str):
            raise _cannot_stream(f"{role} given as an array", "Pass the name of its column.")


def require_rowwise(factor: Factor) -> None:
    if not factor.is_rowwise:
        raise _cannot_stream(
            f"the term {factor.code!r} depends on other rows, so it",
            "Compute it as a column first.",
        )


def learn_state(plan: Plan, on_partitions: Callable[..., Any]) -> None:
    """Fit the transforms of covariates. Each level of nesting takes a pass."""
    factors = [factor for factor in plan.everything.values() if not factor.is_gold]
    for depth in range(max((len(factor.calls) for factor in factors), default=0)):
        due = {f.code: list(f.calls)[depth] for f in factors if depth < len(f.calls)}
        for code, name in due.items():
            if not name.startswith("_transform"):
                raise _cannot_stream(
                    f"the term {code!r} summarizes a whole column, so it",
                    "Use center() or standardize(), or write the number in.",
                )
        found = on_partitions(_partial_state, due)
        for code, name in due.items():
            transform = plan.everything[code].state[name]
            for state in (states[code] for states in found if states):
                if isinstance(transform, Standardize):
                    transform.merge(**state)
                else:
                    transform.memorize_chunk(state.pop("ends"), **state)
            transform.memorize_finish()


def _partial_state(part: pd.DataFrame, plan: Plan, due: dict[str, str]) -> dict[str, Any]:
    rows = plan.kept_rows(part)
    states = {}
    for code, name in due.items() if len(rows) else ():
        factor = copy.copy(plan.everything[code])
        transform = factor.state[name] = type(factor.state[name])()
        factor.memorize(name, rows)
        held = vars(transform).get("_tmp", {})
        if isinstance(transform, Standardize):
            states[code] = vars(transform)
        elif _needs_only_its_range(held.get("args")):
            values = np.concatenate(held["xs"])
            states[code] = held["args"] | {"ends": np.array([values.min(), values.max()])}
        else:
            raise _cannot_stream(
                f"the term {code!r} needs a whole column at once, so it",
                "Give a spline knots= in place of df=, or compute the term as columns first.",
            )
    return states


def _needs_only_its_range(arguments: dict[str, Any] | None) -> bool:
    """True of patsy's splines with given knots, unless they are centered on the data."""
    if not arguments or arguments.get("knots") is None:
        return False
    return not isinstance(arguments.get("constraints"), str)
