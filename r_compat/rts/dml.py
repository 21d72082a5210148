"""Recompute DML from its out-of-fold predictions and its subsamples' fold estimates."""

from typing import Any

from r_compat.bridge import call, require
from r_compat.coefficients import coefficient_rows
from r_compat.report import EXACT, CrossCheck, compared
from r_compat.sample import require_size


def check_dml(results: Any) -> CrossCheck:
    if results.predictions is None:
        raise ValueError("this needs the rows of data, which were removed. Fit the model again.")
    require_size(results.nobs * results.n_repeats, 1)
    require("sandwich")
    model, calibration = results.model, results.calibration
    r = call(
        "fit_dml",
        y=model.endog,
        d=model.treatment,
        predictions=results.predictions,
        score=model.score_name,
        subsamples=None if calibration is None else vars(calibration),
    )
    rows = coefficient_rows(results, r)
    usual = r["uncorrected"]
    rows.append(compared("uncorrected std.error", results.bse_uncorrected, usual, EXACT * usual))
    note = "R starts from the learners' out-of-fold predictions"
    if calibration is not None:
        rows.append(compared("fold correlation", results.fold_correlation, r["correlation"], EXACT))
        note += ", and from the fold estimates of the subsamples"
    return CrossCheck.of(rows, [note + "."])
