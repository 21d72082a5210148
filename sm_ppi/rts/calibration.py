"""From the observed aggregates and their estimated null to p-values."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

CENTERS = {"normal": 0.0, "uniform": 0.5}
USUAL_ALTERNATIVES = {"normal": "larger", "uniform": "smaller"}
# statsmodels' names, then SciPy's.
ALTERNATIVES = {name: name for name in ("larger", "smaller", "two-sided")} | {
    "greater": "larger",
    "less": "smaller",
}


@dataclass(frozen=True)
class Hypothesis:
    """The null law of one split's statistic, and the side on which it rejects."""

    null: str
    alternative: str

    def extremity(self, values: np.ndarray) -> np.ndarray:
        """A scale on which larger values are more evidence against the null."""
        if self.alternative == "two-sided":
            return np.abs(values - CENTERS[self.null])
        return values if self.alternative == "larger" else -values

    def single_pvalues(self, statistics: np.ndarray) -> np.ndarray:
        if self.null == "normal":
            lower, upper = special.ndtr(statistics), special.ndtr(-statistics)
        else:
            lower, upper = statistics, 1 - statistics
        sides = {"smaller": lower, "larger": upper, "two-sided": 2 * np.minimum(lower, upper)}
        return sides[self.alternative]

    def pooled_pvalues(self, observed: np.ndarray, null_rows: np.ndarray) -> np.ndarray:
        """For each row and aggregator, the share of rows as extreme. The observed row is first."""
        pooled = self.extremity(np.vstack([observed, null_rows]))
        return stats.rankdata(-pooled, "max", axis=0) / len(pooled)

    def pvalue(self, observed: np.ndarray, null_rows: np.ndarray) -> float:
        """The least p-value over the aggregators, calibrated. With one, that is its own p-value."""
        least = self.pooled_pvalues(observed, null_rows).min(axis=1)
        return float(np.mean(least <= least[0]))


def merged_pvalues(pvalues: np.ndarray) -> dict[str, float]:
    """Merges that hold their level under any dependence, and are conservative under most."""
    merged = {
        "twice the mean": 2 * pvalues.mean(),
        "twice the median": 2 * np.median(pvalues),
        "Bonferroni": len(pvalues) * pvalues.min(),
    }
    return {name: min(float(value), 1.0) for name, value in merged.items()}
