"""The design of a formula in which nothing is predicted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sm_ppi.formula.factors import Factor
from sm_ppi.formula.layout import Layout
from sm_ppi.formula.parsing import parse_terms, split_formula
from sm_ppi.tables.columns import as_frame, complete_rows, no_complete_rows


@dataclass(frozen=True)
class CompleteDesign:
    endog: np.ndarray | None  # None where the formula has no left side
    exog: np.ndarray
    endog_name: str | None
    exog_names: list[str]
    kept: np.ndarray  # one flag per row of the data
    layout: Layout

    @property
    def n_dropped(self) -> int:
        return int(np.count_nonzero(~self.kept))


def complete_design(
    formula: str, data: Any, namespace: Mapping[str, Any], *, intercept: bool = True
) -> CompleteDesign:
    """Build a formula on the rows that have all of its columns.

    ``intercept=False`` codes factors as the formula says, then leaves that column out.
    """
    frame = as_frame(data)
    left, right = split_formula(formula)
    if len(left) > 1:
        raise ValueError(f"the left side must be one outcome. Write I({' - '.join(left)}).")
    terms = parse_terms(right)
    codes = dict.fromkeys(code for term in terms for code in term)
    factors = {code: Factor(code, frame.columns, namespace) for code in codes}
    outcomes = [Factor(code, frame.columns, namespace) for code in left]
    for outcome in outcomes:
        outcome.is_outcome = True
    every = [*outcomes, *factors.values()]
    used = list(dict.fromkeys(name for factor in every for name in factor.columns))
    kept = complete_rows(frame, {name for factor in every for name in factor.required})
    if not kept.any():
        raise no_complete_rows(frame, used)
    rows = (frame[used] if kept.all() else frame.loc[kept, used]).reset_index(drop=True)
    values = {code: factor.fit(rows) for code, factor in factors.items()}
    layout = Layout.plan(terms, factors, values)
    layout = layout if intercept else layout.without_intercept()
    encoded = {code: f.encode_finite(values[code]) for code, f in factors.items()}
    return CompleteDesign(
        endog=outcomes[0].encode_finite(outcomes[0].fit(rows)) if outcomes else None,
        exog=layout.matrix(encoded, len(rows))[:],
        endog_name=left[0] if left else None,
        exog_names=layout.names,
        kept=kept,
        layout=layout,
    )
