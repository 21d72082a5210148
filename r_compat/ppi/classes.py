"""What R needs to know of the models of classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from r_compat.sample import require_size
from sm_ppi.equations.ordered import Ordered
from sm_ppi.equations.shares import CellShares
from sm_ppi.numerics.rows import Rows, Stored
from sm_ppi.sampling.sample import Sample


def ordered_for_r(equation: Ordered, results: Any) -> dict[str, Any]:
    return {"kind": "ordered", "distr": equation.distr, "columns": list(equation.columns)}


def shares_for_r(equation: CellShares, results: Any) -> dict[str, Any]:
    about = results.model.about
    require_size(about.n_labeled + about.n_unlabeled, len(results.params))
    is_predicted = bool(about.column_is_predicted.any())
    return {"kind": "shares", "n_cells": len(equation.cells), "has_predicted_cells": is_predicted}


def numbered_cells(sample: Sample, equation: CellShares) -> Sample:
    """With each row's cell as its design. R takes label probabilities as given."""

    def numbered(rows: Rows) -> Rows:
        return replace(rows, exog=1.0 + equation.cells.of(rows)[:, None])

    about = replace(sample.about, n_regressors=1, column_is_predicted=np.zeros(1, bool))
    return replace(
        sample,
        about=replace(about, label_prob=None),
        gold=numbered(sample.gold),
        proxy=numbered(sample.proxy),
        unlabeled=Stored(numbered(sample.unlabeled.collect())),
        mistakes=[],
    )
