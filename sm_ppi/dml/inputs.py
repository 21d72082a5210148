"""Formulas and arrays, reduced to the complete rows of an outcome, a treatment and controls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.formula.complete import complete_design
from sm_ppi.formula.factors import Factor
from sm_ppi.formula.parsing import parse_terms, split_formula
from sm_ppi.tables.columns import as_column, as_floats, as_frame, is_dask, kind_of, no_complete_rows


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
    given = (endog, treatment, controls)
    indexes = [each.index for each in given if isinstance(each, pd.Series | pd.DataFrame)]
    names = _name_of(endog, "y"), _name_of(treatment, "d")
    table = _control_table(controls)
    treated = _columns_of(treatment, names[1])
    _require_one_column([name for name, _ in treated], names[1])
    adjusted = [each for name, column in table.items() for each in _columns_of(column, str(name))]
    control_names = [name for name, _ in adjusted]
    all_names = [*names, *control_names]
    columns = [as_floats(endog, names[0]), *(values for _, values in treated + adjusted)]

    lengths = len(columns[0]), len(columns[1]), len(table)
    if len(set(lengths)) > 1:
        raise ValueError(
            f"endog, treatment and controls must have the same rows; their lengths are {lengths}."
        )
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(
            "endog, treatment and controls have different indexes, so their rows may not match. "
            "Take them from one frame."
        )
    matrix = np.array(columns).T
    kept = ~np.isnan(matrix).any(axis=1)
    if not kept.any():
        by_name = dict(zip(all_names, columns, strict=True))
        raise no_complete_rows(pd.DataFrame(by_name), by_name)
    parts = matrix[kept, 0], matrix[kept, 1], matrix[kept, 2:]
    return Variables(*parts, *names, control_names, kept, is_pandas=bool(indexes))


def _columns_of(values: Any, name: str) -> list[tuple[str, np.ndarray]]:
    """A number as it is, and a factor as dummies, as a formula would have them."""
    column = as_column(values, name)
    if kind_of(column) not in ("category", "text"):
        return [(name, as_floats(column, name))]
    frame = column.to_frame(name)
    layout = complete_design(f"Q({name!r})", frame, {}, intercept=False).layout
    dummies = layout.build(frame).items()
    return [(label.replace(f"Q({name!r})", name), each.to_numpy()) for label, each in dummies]


def _name_of(values: Any, default: str) -> str:
    if isinstance(values, pd.DataFrame) and values.shape[1]:
        return str(values.columns[0])
    name = getattr(values, "name", None)
    return default if name is None else str(name)


def _control_table(controls: Any) -> pd.DataFrame:
    if isinstance(controls, pd.Series):
        return controls.to_frame(_name_of(controls, "x1"))
    if isinstance(controls, Mapping) or hasattr(controls, "columns") or is_dask(controls):
        return as_frame(controls)
    array = np.asarray(controls)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"controls must be a dense table with a row for each outcome; got {type(controls)}. "
            "To name columns of a frame, use DML.from_formula."
        )
    return pd.DataFrame(array).rename(columns=lambda number: f"x{number + 1}")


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
