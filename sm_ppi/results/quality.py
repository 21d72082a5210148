"""What each prediction is worth alone, and what their combination is worth."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.numerics.ridge import Ridge, ridge
from sm_ppi.sampling.combination import Combination, groupings_of, weights_of
from sm_ppi.sampling.predictors import COMBINATION
from sm_ppi.sampling.sample import Sample
from sm_ppi.sampling.within import within_groups

Row = tuple[str, str, list[Ridge], float, float]  # name, gold, fits by column, weight, missing


def prediction_quality(sample: Sample) -> pd.DataFrame:
    about = sample.about
    rows = list(_of_several(within_groups(sample)) if sample.predictors else _of_one(sample))
    names, golds, fits, weights, missing = zip(*rows, strict=True)
    errors, baselines = np.array(
        [np.sum([(f.error, f.baseline) for f in own], 0) for own in fits]
    ).T
    explained = 1 - np.divide(errors, baselines, out=np.ones(len(rows)), where=baselines > 0)
    unlabeled = about.n_unlabeled / (about.n_labeled + about.n_unlabeled)
    table = {
        "gold": golds,
        "r_squared": explained,
        "effective_labels": about.n_labeled / (1 - explained * unlabeled),
        "weight": weights,
        "missing": missing,
    }
    return pd.DataFrame(table, pd.Index(names, name="prediction"))


def _alone(sample: Sample, gold: np.ndarray, controls: np.ndarray, own: np.ndarray) -> Ridge:
    return ridge(gold, controls, own[:, None], 1, weights_of(sample), groupings_of(sample)[0])


def _of_one(sample: Sample) -> Iterator[Row]:
    about, gold, proxy = sample.about, sample.gold, sample.proxy
    controls = gold.exog[:, ~about.column_is_predicted]
    missing = about.n_filled / (about.n_labeled + about.n_unlabeled)
    pairs = {about.outcome: (gold.endog, proxy.endog)} if about.outcome_is_predicted else {}
    for at in np.flatnonzero(about.column_is_predicted):
        pairs[about.columns[at]] = gold.exog[:, at], proxy.exog[:, at]
    for title, pair in pairs.items():
        columns = zip(*(values.reshape(len(gold), -1).T for values in pair), strict=True)
        fits = [_alone(sample, truth, controls, own) for truth, own in columns]
        weight = np.mean([fit.slopes[-1] for fit in fits])
        yield ", ".join(_sources(about.predicted, title)), title, fits, float(weight), missing


def _sources(predicted: dict[str, str], title: str) -> list[str]:
    """The predictions of the gold columns that the outcome or a column of the design names."""
    named = [gold for gold in predicted if re.search(rf"(?<!\w){re.escape(gold)}(?!\w)", title)]
    return [predicted[gold] for gold in named or predicted]


def _of_several(sample: Sample) -> Iterator[Row]:
    assert sample.predictors is not None
    found, labeled, combination = sample.predictors, sample.predictors.labeled, Combination(sample)
    counts = sample.about.n_labeled, sample.about.n_unlabeled
    for target in found.targets:
        code, cleaners = target.code, found.cleaners[target.code]
        cleaned = [
            c(labeled.versions(code, at), labeled.controls)[0] for at, c in enumerate(cleaners)
        ]
        gaps = [cleaners[0].gaps(rows.versions(code, 0)) for rows in (labeled, found.glimpse)]
        missing = np.average([own.sum(axis=0) / max(len(own), 1) for own in gaps], 0, counts)
        for at, name in enumerate(labeled.predictions[code]):
            columns = zip(target.gold.T, cleaned, strict=True)
            fits = [_alone(sample, gold, labeled.controls, own[:, at]) for gold, own in columns]
            place = 1 + labeled.controls.shape[1] + at
            weight = np.mean([fit.slopes[place] for fit in combination.fits[code]])
            yield name, code, fits, float(weight), missing[at]
        yield COMBINATION, code, combination.fits[code], np.nan, 0.0


def combined_pairs(sample: Sample) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each target's gold values and its combination, with levels where it has those."""
    about, pairs, sample = sample.about, {}, within_groups(sample)
    assert sample.predictors is not None
    found = Combination(sample).left_out(sample.predictors.labeled)
    factors = about.layout.factors if about.layout else {}
    for target in sample.predictors.targets:
        code, values = target.code, found[target.code]
        if target.form == "numbers":
            pairs[code] = target.gold[:, 0], values.reshape(len(values), -1)[:, 0]
            continue
        known: Any = (
            about.classes if target.is_outcome else getattr(factors.get(code), "levels", ())
        )
        levels = np.array([str(level) for level in known or range(target.gold.shape[1])], object)
        likeliest = values if target.form == "level" else values.argmax(axis=1)
        pairs[code] = levels[target.gold.argmax(axis=1)], levels[likeliest]
    return pairs
