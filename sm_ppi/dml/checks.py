"""Refuse, before any learner is trained, the data from which no effect can be estimated."""

import numpy as np

from sm_ppi.dml.inputs import Variables
from sm_ppi.dml.sample import Sample
from sm_ppi.dml.subsamples import LEAST_ROWS_PER_FOLD

LEAST_ROWS_TO_CALIBRATE = 50


def check_variables(variables: Variables) -> None:
    if not np.ptp(variables.controls, axis=0).any():
        raise ValueError(
            "there are no controls that vary to adjust for. Name some, or use statsmodels' OLS."
        )
    centered = variables.controls - variables.controls.mean(axis=0)
    for role, values, name in (
        ("treatment", variables.treatment, variables.treatment_name),
        ("outcome", variables.outcome, variables.outcome_name),
    ):
        if values.min() == values.max():
            raise ValueError(
                f"the {role} {name!r} is constant (always {values[0]:g}), so no effect can be "
                "estimated. Use rows in which it varies."
            )
        # A forest would predict a variable from its own copy well, but not so well as to be caught.
        copies = _perfectly_correlated(values, centered)
        if copies.any():
            lead = "no overlap: " if role == "treatment" else ""
            raise ValueError(
                f"{lead}the control {variables.control_names[copies.argmax()]!r} is the {role} "
                f"{name!r} again, up to units. Drop it from the controls."
            )


def _perfectly_correlated(values: np.ndarray, centered: np.ndarray) -> np.ndarray:
    spread = np.einsum("ij,ij->j", centered, centered) * values.var() * len(values)
    return ((values - values.mean()) @ centered) ** 2 > (1 - 1e-10) * spread


def as_zero_one(treatment: np.ndarray, name: str) -> np.ndarray:
    """The larger of the treatment's two values counts as treated."""
    n_values = len(np.unique(treatment))
    if n_values != 2:
        raise ValueError(
            f"score='aipw' needs a binary treatment, but {name!r} takes {n_values} values. "
            "Keep two arms, or use score='partial'."
        )
    return (treatment == treatment.max()).astype(float)


def check_enough_rows(sample: Sample, name: str, n_folds: int, calibrated: bool) -> None:
    """Every fold needs rows of each arm, and calibration needs two disjoint sets of folds."""
    n_hands = 2 * n_folds if calibrated else n_folds
    task = f"{n_folds} folds" + (" and their calibration" if calibrated else "")
    way_out = "Use fewer folds" + (", or pass calibration=None." if calibrated else ".")
    least_rows = max(LEAST_ROWS_PER_FOLD * n_hands, LEAST_ROWS_TO_CALIBRATE if calibrated else 0)
    if len(sample) < least_rows:
        raise ValueError(
            f"{task} need at least {least_rows} complete rows, but there are {len(sample)}. "
            f"{way_out}"
        )
    n_uncommon = sample.uncommon.sum()
    if 0 < n_uncommon < n_hands:
        raise ValueError(
            f"the treatment {name!r} departs from its usual value in only {n_uncommon} rows, but "
            f"{task} need {n_hands} for no fold to be left without one. {way_out}"
        )
