"""Compute the statistic on the full sample and on every subsample, and check what came back."""

import warnings
from dataclasses import dataclass

import numpy as np

from sm_ppi.learning.runner import run_tasks
from sm_ppi.learning.subsampling import Round, plan_rounds, stream
from sm_ppi.rts.statistics.base import Evaluator, Imitation, batches

SPLITS_PER_TASK = 10
MAX_UNDEFINED = 0.2


@dataclass(frozen=True)
class _FullSample:
    """Some of the splits of all rows, which are dear enough to share among workers."""

    seed: int
    start: int
    n_splits: int


def evaluate(
    evaluator: Evaluator,
    n_splits: int,
    n_subsamples: int,
    size: int,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The L statistics of the full sample, and the B x L of the subsamples."""
    full = [
        _FullSample(seed, start, min(SPLITS_PER_TASK, n_splits - start))
        for start in range(0, n_splits, SPLITS_PER_TASK)
    ]
    tasks: list[_FullSample | Round] = [
        *full,
        *plan_rounds(evaluator.nobs, size, n_subsamples, seed),
    ]
    imitation = evaluator.imitate(n_splits) if evaluator.imitate else None
    done = run_tasks(
        _run, (evaluator, imitation, n_splits), tasks, n_jobs=n_jobs, progress=progress
    )
    return np.concatenate(done[: len(full)]), np.vstack(done[len(full) :])


def _run(shared: tuple[Evaluator, Imitation | None, int], task: _FullSample | Round) -> np.ndarray:
    evaluator, imitation, n_splits = shared
    if isinstance(task, _FullSample):
        rng = stream(task.seed, 0, task.start)
        return _compute(evaluator, None, np.arange(evaluator.nobs), task.n_splits, rng)
    subsamples, rng = task.draw()
    return np.array([_compute(evaluator, imitation, rows, n_splits, rng) for rows in subsamples])


def _compute(
    evaluator: Evaluator,
    imitation: Imitation | None,
    rows: np.ndarray,
    n_splits: int,
    rng: np.random.Generator,
) -> np.ndarray:
    try:
        if evaluator.splits_share_passes and not imitation:
            return evaluator.compute(rows, n_splits, rng)
        return np.concatenate(
            [
                imitation(rows, batch, rng)
                if imitation
                else evaluator.compute(rows, len(batch), rng)
                for batch in batches(n_splits, evaluator.width * len(rows))
            ]
        )
    except Exception as error:
        size = f"{len(rows)} {evaluator.units}"
        if len(rows) == evaluator.nobs:
            error.add_note(f"RTSTest: this happened on the full sample of {size}.")
        else:
            error.add_note(
                f"RTSTest: this happened on a subsample of {size}. "
                "If that is too few for the statistic, raise subsample_size."
            )
        raise


def check_statistics(
    observed: np.ndarray, subsampled: np.ndarray, null: str, if_undefined: str
) -> None:
    """Refuse statistics that would give a p-value with no meaning."""
    values = np.concatenate([observed, subsampled.ravel()])
    outside = values[(values < 0) | (values > 1)]
    if null == "uniform" and len(outside):
        raise ValueError(
            f"the statistic gave {outside[0]:.4g}, and with null='uniform' it must be a p-value "
            "in [0, 1]. If it is a z-score, pass null='normal'."
        )
    for where, statistics, advice in (
        ("the full sample", observed, if_undefined),
        ("the subsamples", subsampled, f"{if_undefined} It may help to raise subsample_size."),
    ):
        if (share := np.mean(~np.isfinite(statistics))) > MAX_UNDEFINED:
            raise ValueError(
                f"{share:.0%} of the statistics on {where} are NaN or infinite, and at most "
                f"{MAX_UNDEFINED:.0%} can be left out. {advice}"
            )
    defined = subsampled[np.isfinite(subsampled)]
    if np.ptp(defined) <= 1e-12 * np.abs(defined).max():
        raise ValueError(
            f"the statistic is constant: it is {defined[0]:.4g} on every subsample, so there is "
            "nothing to rank. It must depend on the data. If a p-value is stuck at its floor, "
            "return a z-score instead or lower subsample_size."
        )
    if null == "normal" and not len(outside) and len(defined) >= 100:
        raise ValueError(
            "every statistic lies in [0, 1], which z-scores would not. If they are p-values, "
            "pass null='uniform'; otherwise divide the statistic by its standard error."
        )


def warn_unless_standardized(subsampled: np.ndarray, null: str) -> None:
    """The rank transform hides a wrong scale in the subsamples, and not in the observed value."""
    lower, upper = np.quantile(subsampled[np.isfinite(subsampled)], [0.16, 0.84])
    if null == "normal":
        is_off = not 0.4 < upper - lower < 10
        expected = "-1 and 1: divide it by its standard error"
    else:
        # P-values bunch near 0 under a large effect, and near 1 if they are conservative.
        is_off = upper - lower < 0.1 and lower > 0.05 and upper < 0.9
        expected = "0.16 and 0.84: check that it is a p-value"
    if is_off:
        warnings.warn(
            f"two thirds of the subsample statistics lie between {lower:.3g} and {upper:.3g}. "
            "Unless a large effect explains that, the test is invalid. Under the null they "
            f"would lie between {expected}.",
            stacklevel=3,
        )
