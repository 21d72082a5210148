"""Cross-fits on disjoint subsamples, which behave as independent smaller studies."""

from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.dml.crossfit import CrossFit, Recipe, instability
from sm_ppi.dml.sample import Sample
from sm_ppi.learning.subsampling import Round, default_subsample_size, stream

# Below these sizes a learner behaves too little as it does on the full sample.
WANTED_ROWS = 150
WANTED_ROWS_PER_CONTROL = 5
WANTED_UNITS_PER_ARM = 25
LEAST_ROWS_PER_FOLD = 2
# Instability is an average over rows, so a few subsamples measure it well.
ROUNDS_WITH_A_SECOND_SPLIT = 10


@dataclass(frozen=True)
class SubsampleFit:
    round: int
    units: np.ndarray  # their numbers in the full sample
    fit: CrossFit
    bse: float
    instability: float  # NaN unless the subsample was split twice


def subsample_size(sample: Sample, n_folds: int) -> int:
    """In units: about n / log n rows, raised to what the learners need, and at most half."""
    wanted = max(
        WANTED_ROWS,
        WANTED_ROWS_PER_CONTROL * sample.controls.is_missing.shape[1],
        LEAST_ROWS_PER_FOLD * n_folds,
    )
    per_round = min(
        len(sample) // default_subsample_size(len(sample)),
        int(sample.is_labeled.sum()) // wanted,
        min(sample.units_in_each_arm(labeled=True)) // max(WANTED_UNITS_PER_ARM, n_folds),
    )
    return sample.n_units // max(per_round, 2)


def fit_round(sample: Sample, recipe: Recipe, plan: Round) -> list[SubsampleFit]:
    """Cross-fit the round's subsamples. Unlike ``Round.draw``, this stratifies."""
    rng = stream(plan.seed, 1, plan.number)
    places = sample.places(rng)
    shuffled = np.argsort(places, kind="stable")
    hands = places[shuffled] % (plan.nobs // plan.size)
    fits = []
    for hand in range(plan.count):
        rows = shuffled[hands == hand]
        subsample = sample.take(rows)
        fit = recipe.cross_fit(subsample, rng)
        change = np.nan
        if hand == 0 and plan.number < ROUNDS_WITH_A_SECOND_SPLIT:
            change = instability([fit, recipe.cross_fit(subsample, rng)])
        units, variance = rows, fit.variance
        if sample.groups is not None:
            # G clusters alone give a t statistic the variance G / (G - 3). The full sample's
            # degrees of freedom allow for that, so the calibration must not count it again.
            units = np.unique(sample.groups[rows])
            variance *= len(units) / (len(units) - 3)
        fits.append(SubsampleFit(plan.number, units, fit, np.sqrt(variance), change))
    return fits


def with_pooled_errors(fits: list[SubsampleFit]) -> list[SubsampleFit]:
    """With few events a subsample's own SE is wild, which the small-sample method allows for."""
    pooled = float(np.sqrt(np.mean([each.bse**2 for each in fits])))
    return [replace(each, bse=pooled) for each in fits]
