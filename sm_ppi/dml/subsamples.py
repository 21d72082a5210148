"""Cross-fits on disjoint subsamples, which behave as independent smaller studies."""

from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.crossfit import CrossFit, cross_fit, instability
from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import Score
from sm_ppi.learning.subsampling import Round, default_subsample_size, stream

# Below these sizes a learner behaves too little as it does on the full sample.
WANTED_ROWS = 150
WANTED_ROWS_PER_CONTROL = 5
WANTED_UNCOMMON_ROWS = 25
LEAST_ROWS_PER_FOLD = 2
# Instability is an average over rows, so a few subsamples measure it well.
ROUNDS_WITH_A_SECOND_SPLIT = 10


@dataclass(frozen=True)
class SubsampleFit:
    round: int
    rows: np.ndarray
    fit: CrossFit
    instability: float  # NaN unless the subsample was split twice


def subsample_size(sample: Sample, n_folds: int) -> int:
    """About n / log n rows, raised to what the learners need, and at most half of the sample."""
    nobs, n_controls = sample.controls.shape
    wanted = max(
        default_subsample_size(nobs),
        WANTED_ROWS,
        WANTED_ROWS_PER_CONTROL * n_controls,
        LEAST_ROWS_PER_FOLD * n_folds,
    )
    per_round = nobs // wanted
    if sample.uncommon.any():
        per_round = min(per_round, sample.uncommon.sum() // max(WANTED_UNCOMMON_ROWS, n_folds))
    return nobs // max(int(per_round), 2)


def fit_round(sample: Sample, score: Score, n_folds: int, plan: Round) -> list[SubsampleFit]:
    """Cross-fit the round's subsamples. Unlike ``Round.draw``, this stratifies by treatment."""
    rng = stream(plan.seed, 1, plan.number)
    shuffled = sample.shuffled(rng)
    step = plan.nobs // plan.size
    fits = []
    for start in range(plan.count):
        rows = shuffled[start::step]
        subsample = sample.take(rows)
        fit = cross_fit(subsample, score, n_folds, rng)
        change = np.nan
        if start == 0 and plan.number < ROUNDS_WITH_A_SECOND_SPLIT:
            change = instability([fit, cross_fit(subsample, score, n_folds, rng)])
        fits.append(SubsampleFit(plan.number, rows, fit, change))
    return fits
