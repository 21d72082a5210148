"""Repeat the cross-fit, calibrate it on subsamples, and combine the two into one standard error."""

from dataclasses import dataclass

import numpy as np

from sm_ppi.dml.calibration import Calibration
from sm_ppi.dml.crossfit import CrossFit, cross_fit
from sm_ppi.dml.overlap import check_overlap
from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import Score
from sm_ppi.dml.subsamples import SubsampleFit, fit_round, subsample_size
from sm_ppi.learning.runner import run_tasks
from sm_ppi.learning.subsampling import Round, plan_rounds, stream


@dataclass(frozen=True)
class Problem:
    """All that a worker needs, so that it is sent once."""

    sample: Sample
    score: Score
    treatment_name: str
    n_folds: int
    seed: int


@dataclass(frozen=True)
class Estimation:
    """R repeats: their estimates, usual variances, folds (R x n) and predictions (each R x n)."""

    estimates: np.ndarray
    variances: np.ndarray
    folds: np.ndarray
    predictions: dict[str, np.ndarray]
    calibration: Calibration | None

    @property
    def split_variance(self) -> float:
        """How much one cross-fit's estimate varies with the split, on these rows."""
        return float(self.estimates.var(ddof=1)) if len(self.estimates) > 1 else np.nan

    @property
    def usual_variance(self) -> float:
        return float(self.variances.mean())

    @property
    def variance(self) -> float:
        """That of one cross-fit, less the part that averaging removes; never below the usual."""
        if self.calibration is None:
            return self.usual_variance
        averaged_away = float(self.estimates.var())  # (1 - 1/R) times the split variance
        corrected = self.calibration.inflation * self.usual_variance - averaged_away
        return max(corrected, self.usual_variance)


def estimate(
    problem: Problem, n_repeats: int, n_subsamples: int, n_jobs: int | None, progress: bool | None
) -> Estimation:
    """With ``n_subsamples=0`` nothing is calibrated."""
    n_splits, size, rounds = n_repeats, 0, []
    if n_subsamples:
        n_splits = max(n_repeats, 2)  # the learners' instability shows only between two splits
        size = subsample_size(problem.sample, problem.n_folds)
        rounds = plan_rounds(len(problem.sample), size, n_subsamples, problem.seed)
    tasks: list[int | Round] = [*range(n_splits), *rounds]
    done = run_tasks(_work, problem, tasks, n_jobs=n_jobs, progress=progress, label="cross-fitting")

    splits = [each for each in done if isinstance(each, CrossFit)]
    subsamples = [fit for each in done if isinstance(each, list) for fit in each]
    repeats = splits[:n_repeats]
    return Estimation(
        estimates=np.array([fit.estimate for fit in repeats]),
        variances=np.array([fit.variance for fit in repeats]),
        folds=np.array([fit.folds for fit in repeats]),
        predictions={
            name: np.array([fit.predictions[row] for fit in repeats])
            for row, name in enumerate(problem.score.nuisances)
        },
        calibration=Calibration.of(splits, subsamples, size) if n_subsamples else None,
    )


def _work(problem: Problem, task: int | Round) -> CrossFit | list[SubsampleFit]:
    sample, score = problem.sample, problem.score
    if isinstance(task, Round):
        return _fit_round_or_explain(problem, task)
    fit = cross_fit(sample, score, problem.n_folds, stream(problem.seed, 0, task))
    if task == 0:  # checked here, a hopeless run ends with its first cross-fit
        check_overlap(score, sample.treatment, fit.predictions[0], problem.treatment_name)
    return fit


def _fit_round_or_explain(problem: Problem, plan: Round) -> list[SubsampleFit]:
    try:
        return fit_round(problem.sample, problem.score, problem.n_folds, plan)
    except ValueError as error:
        raise ValueError(
            f"a learner failed on a subsample of {plan.size} rows: {error}\nUse a learner that "
            "works on so few rows, or pass calibration=None."
        ) from error
