"""Have R recompute a combination of predictions, which the fit's own check then starts from."""

from typing import Any

import numpy as np
import pandas as pd

from r_compat.bridge import call
from r_compat.report import ROWS_SHOWN, compared, worst
from r_compat.sample import require_size, sample_for_r
from sm_ppi.sampling.combination import uncombined, weights_of
from sm_ppi.sampling.options import UNBOUNDED
from sm_ppi.sampling.predictors import Target
from sm_ppi.sampling.sample import Sample
from sm_ppi.sampling.within import within_groups

TOLERANCE = 1e-6  # of the gold values' range; a unit that alone fixes a control costs digits


def check_combination(sample: Sample) -> tuple[list[pd.DataFrame], list[str]]:
    """Rows of the table, and notes."""
    found = sample.predictors
    assert found is not None
    assert found.stored is not None
    require_size(len(found.stored), found.stored.width)
    rows = [_probabilities(sample)] if sample.about.label_prob == "estimate" else []
    if sample.holds_first:
        return rows, ["R took the first prediction as given."]
    split = within_groups(sample)
    for target in found.targets:
        python, r = _in_python(sample, target), _in_r(split, target)
        terms = [f"{target.code}, row {at}" for at in np.indices(python.shape)[0].ravel()]
        table = compared("combination", python, r, TOLERANCE * np.ptp(target.gold), terms)
        rows.append(worst(table, ROWS_SHOWN))
    notes = ["R combined the predictions on every row. The table has those that differ most."]
    if sample.absorbed:
        notes.append("R took the predictions within and between the absorbed groups as given.")
    elif found.learned:
        notes.append("R took the learner's folds and out-of-fold predictions as given.")
    return rows, notes


def _probabilities(sample: Sample) -> pd.DataFrame:
    wide = uncombined(sample, with_unlabeled=True)
    flags = np.append(wide.about.outcome_is_predicted, wide.about.column_is_predicted)
    r = call("label_probabilities", data=sample_for_r(wide), is_predicted=flags)
    terms = [f"row {at}" for at in range(len(r))]
    return worst(compared("label probability", sample.label_prob, r, TOLERANCE, terms))


def _in_python(sample: Sample, target: Target) -> np.ndarray:
    """The values that the fit used, labeled rows first."""
    if target.is_outcome:
        return np.concatenate([sample.proxy.endog, sample.unlabeled.collect().endog])
    stored = sample.unlabeled.rows.exog.values[target.code][sample.unlabeled.keep]
    return np.concatenate([(sample.proxy_values or {})[target.code], stored])


def _in_r(sample: Sample, target: Target) -> np.ndarray:
    found, keep, width = sample.predictors, sample.unlabeled.keep, target.gold.shape[1]
    assert found is not None
    assert found.stored is not None
    parts = found.labeled, found.stored[np.flatnonzero(keep)]
    versions = [np.vstack([own.versions(target.code, at) for own in parts]) for at in range(width)]
    learned = None
    if found.learned and not sample.absorbed:
        order, versions = np.argsort(keep, kind="stable"), [own[:, :-1] for own in versions]
        values = found.learned.predictions[target.code][:, order].T
        learned = {"folds": found.learned.folds[:, order].T, "values": list(values)}
    return np.asarray(
        call(
            "combined_values",
            form=target.form,
            domain=np.array(found.domain if target.is_outcome else UNBOUNDED, dtype=float),
            gold=target.gold,
            versions=versions,
            features=np.vstack([own.features for own in parts]),
            controls=np.vstack([own.controls for own in parts]),
            w=weights_of(sample),
            groupings=_groupings(sample),
            learned=learned,
        )
    )


def _groupings(sample: Sample) -> list[dict[str, Any]]:
    if sample.gold.groups is None:
        return [{"unit": np.arange(sample.about.n_labeled + sample.about.n_unlabeled), "sign": 1}]
    cells = np.concatenate([sample.gold.groups, sample.unlabeled.collect().groups])
    ways = [{"unit": way[cells], "sign": 1} for way in sample.ways]
    return [*ways, {"unit": cells, "sign": -1 if ways else 1}]
