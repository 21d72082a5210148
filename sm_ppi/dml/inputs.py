"""Formulas and arrays, reduced to the complete rows of an outcome, a treatment and controls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.complete import complete_design
from sm_ppi.formula.factors import Factor
from sm_ppi.formula.parsing import parse_terms, split_formula
from sm_ppi.tables.arrays import as_table, column_names, complete_floats, same_rows
from sm_ppi.tables.columns import as_column, as_frame, kind_of


@dataclass(frozen=True)
class Variables:
    """``kept`` has one flag for each row that the user gave."""

    outcome: np.ndarray
    treatment: np.ndarray
    controls: np.ndarray
    outcome_name: str
    treatment_name: str
    control_names: list[str]
    kept: np.ndarray
    is_pandas: bool


def from_arrays(endog: Any, treatment: Any, controls: Any) -> Variables:
    given, index = same_rows({"endog": endog, "treatment": treatment, "controls": controls})
    y, d = (as_column(given[role], role) for role in ("endog", "treatment"))
    y_name, d_name = str(y.name or "y"), "d" if d.name in (None, "") else str(d.name)
    treated = _columns_of(d, d_name)
    _require_one_column([name for name, _ in treated], d_name)
    named = zip(column_names(given["controls"]), as_table(given["controls"]).items(), strict=True)
    adjusted = [each for name, (_, column) in named for each in _columns_of(column, name)]
    values, kept = complete_floats([(y_name, y), *treated, *adjusted], len(y))
    parts = values[:, 0].copy(), values[:, 1].copy(), values[:, 2:]
    control_names = [name for name, _ in adjusted]
    return Variables(*parts, y_name, d_name, control_names, kept, is_pandas=index is not None)


def _columns_of(column: pd.Series, name: str) -> list[tuple[str, pd.Series]]:
    """A number as it is, and a factor as dummies, as a formula would have them."""
    if kind_of(column) not in ("category", "text"):
        return [(name, column)]
    frame, code = column.to_frame(name), f"Q({name!r})"
    dummies = complete_design(code, frame, {}, intercept=False).layout.build(frame)
    return [(label.replace(code, name), dummy) for label, dummy in dummies.items()]


def from_formula(
    formula: str, data: Any, controls: str | Sequence[str], namespace: Mapping[str, Any]
) -> Variables:
    frame = as_frame(data)
    controls = _as_terms(controls)
    left, right = split_formula(formula)
    treatment_terms = [term for term in parse_terms(right) if term]
    if not left or len(treatment_terms) != 1:
        raise ValueError(
            f"the formula must name one outcome and one treatment, as in 'y ~ d'; got {formula!r}. "
            "Put the other variables in controls=."
        )

    control_codes = [code for term in parse_terms(controls) for code in term]

    def columns_in(codes: Iterable[str], required: bool = False) -> list[str]:
        factors = (Factor(code, frame.columns, namespace) for code in codes)
        return [name for f in factors for name in (f.required if required else f.columns)]

    outcome_columns, treatment_columns = columns_in(left), columns_in(treatment_terms[0])
    control_columns = columns_in(control_codes)
    # A part may be shared: I(after - before) is rightly adjusted for before.
    for role, columns in (("outcome", outcome_columns), ("treatment", treatment_columns)):
        if set(columns) <= set(control_columns):
            raise ValueError(
                f"the controls use {columns[0]!r}, which is the {role}. Drop it from the controls."
            )
    required = columns_in([*left, *treatment_terms[0], *control_codes], required=True)
    main = complete_design(formula, frame, namespace, required, intercept=False)
    rest = complete_design(controls, frame, namespace, required, intercept=False)
    _require_one_column(main.exog_names, ":".join(treatment_terms[0]))
    assert main.endog is not None
    return Variables(
        outcome=np.array(main.endog, float),
        treatment=np.array(main.exog[:, 0]),
        controls=rest.exog,
        outcome_name=left[0],
        treatment_name=main.exog_names[0],
        control_names=rest.exog_names,
        kept=main.kept,
        is_pandas=True,
    )


def _as_terms(controls: Any) -> str:
    if isinstance(controls, str):
        return controls.strip().removeprefix("~") or "1"
    if not np.iterable(controls) or not all(isinstance(name, str) for name in controls):
        raise ValueError(
            f"controls must be text such as 'x1 + x2', or a list of names; got {type(controls)}."
        )
    terms = [name if name.isidentifier() else f"Q({name!r})" for name in controls]
    return " + ".join(["1", *terms])


def _require_one_column(names: list[str], term: str) -> None:
    if not names:
        raise ValueError(
            f"the treatment {term!r} is constant, so no effect can be estimated. "
            "Use rows in which it varies."
        )
    if len(names) > 1:
        raise ValueError(
            f"the treatment must be one number or binary, but {term!r} makes {len(names)} columns. "
            "Keep two of its levels at a time."
        )
