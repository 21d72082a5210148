"""How far two runs of Wang's bootstrap may differ by chance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

ERRORS_ALLOWED = 4.5  # a correct number then fails about once in 150,000 comparisons
MONTE_CARLO_NOTE = f"Two runs of a bootstrap may differ by {ERRORS_ALLOWED} Monte Carlo errors."


def tolerances(results: Any, draws: Mapping[str, Any], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the estimates and the SEs, against a run of ``count`` resamples spread like ``draws``."""
    reach = ERRORS_ALLOWED * np.sqrt(1 / results.n_boot + 1 / count)
    of_estimate = _median_tolerance(draws["params"], reach)
    if results.method == "parametric":
        return of_estimate, _median_tolerance(draws["bse"], reach)
    return of_estimate, _sd_tolerance(draws["params"], reach)


def _median_tolerance(draws: np.ndarray, reach: float) -> np.ndarray:
    """By the normal formula or, where the draws are far from normal, by their quantiles."""
    low, middle, high = np.quantile(
        draws, np.clip([0.5 - reach / 2, 0.5, 0.5 + reach / 2], 0, 1), 0
    )
    normal = reach * np.sqrt(np.pi / 2) * draws.std(axis=0)
    return np.max([normal, high - middle, middle - low], axis=0)


def _sd_tolerance(draws: np.ndarray, reach: float) -> np.ndarray:
    squares = (draws - draws.mean(axis=0)) ** 2
    return reach * squares.std(axis=0) / (2 * np.maximum(draws.std(axis=0), np.finfo(float).tiny))
