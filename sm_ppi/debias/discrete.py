"""A quantile of an outcome with ties, by inverting its corrected distribution function."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sm_ppi.debias.estimate import Estimate
from sm_ppi.numerics.ranks import weighted_quantile
from sm_ppi.numerics.rows import Rows, Stored, gather
from sm_ppi.sampling.design import Design

_MAX_STEPS = 40


@dataclass(frozen=True)
class Steps:
    """The estimated share of rows at or below each value, with its SE."""

    values: np.ndarray
    shares: np.ndarray
    errors: np.ndarray
    q: float

    def first_reaching(self, critical: float) -> float:
        """The least value whose share, plus so many SEs, reaches q."""
        reached = self.shares + critical * self.errors >= self.q - 1e-12
        if critical < 0:  # every larger value must be ruled out too
            reached = np.logical_and.accumulate(reached[::-1])[::-1]
        return self.values[np.argmax(reached)] if reached.any() else np.inf

    def distance(self, value: float) -> float:
        """The critical value at which ``value`` enters the interval."""
        with np.errstate(all="ignore"):
            margins = np.nan_to_num(
                (self.shares - self.q) / self.errors, posinf=np.inf, neginf=-np.inf
            )
        below, up_to = margins[self.values < value], margins[self.values <= value]
        too_small = -up_to.max(initial=-np.inf)
        too_large = margins[len(below) - 1 :].min() if len(below) else -np.inf
        return max(too_small, too_large, 0.0)


def _window(rows: Rows, q: float, n_units: int) -> np.ndarray:
    """The values that an interval could reach."""
    reach = (
        5 * np.sqrt(q * (1 - q) / n_units) * np.sqrt(np.mean(rows.masses**2)) / rows.masses.mean()
    )
    ends = [
        weighted_quantile(rows.endog, rows.weights, level)
        for level in np.clip([q - reach, q + reach], 0, 1)
    ]
    return rows.endog[(rows.endog >= ends[0]) & (rows.endog <= ends[1])]


def is_discrete(rows: Rows, q: float) -> bool:
    """Whether the model is ``y ~ 1`` and ties are common around the quantile."""
    if rows.exog.shape[1] > 1 or not (rows.exog == 1).all():
        return False
    window = _window(rows, q, len(rows))
    counts = np.unique(window, return_counts=True)[1]
    return bool(counts.max(initial=0) > max(0.25 * np.sqrt(len(rows)), 2))


def corrected_steps(
    q: float,
    design: Design,
    is_naive: bool,
    estimate_mean: Callable[[Design], Estimate],
) -> tuple[Steps, Estimate]:
    """Estimate the mean of ``y <= t`` at each value ``t`` near the quantile.

    Also returns the estimate at the quantile, on the scale of shares.
    """
    unlabeled, gold = gather(design.unlabeled), design.gold
    own = unlabeled if is_naive else gold
    every = np.unique(own.endog)
    window = _window(own, q, design.units.n_clusters or len(own))
    first, last = np.searchsorted(every, [window.min(), window.max()])
    values = every[max(first - 1, 0) : last + 2]
    if len(values) > _MAX_STEPS:  # keep the heavy values, and a spread of the others
        levels = np.linspace(0, 1, _MAX_STEPS)
        values = np.unique([*values[[0, -1]], *np.quantile(window, levels, method="inverted_cdf")])
    is_reversed = np.cov(gold.endog, design.proxy.endog)[0, 1] < 0 and not is_naive
    sign = -1 if is_reversed else 1
    ordered = np.sort(sign * design.proxy.endog)

    def at_most(rows: Rows, cut: float, sign: int = 1) -> Rows:
        return replace(rows, endog=(sign * rows.endog <= cut).astype(float))

    estimates = []
    for value in values:
        flags = at_most(gold, value)
        cut = value if is_naive else _matching_cut(ordered, int(flags.endog.sum()))
        proxy, labeled_rows, others = (
            at_most(r, cut, sign) for r in (design.proxy, design.labeled_rows, unlabeled)
        )
        binary = replace(
            design, gold=flags, proxy=proxy, labeled_rows=labeled_rows, unlabeled=Stored(others)
        )
        flipped = replace(design.sample, gold=flags, mistakes=[])
        estimates.append(estimate_mean(replace(binary, sample=flipped)))
    shares = np.array([estimate.params[0] for estimate in estimates])
    errors = np.array([abs(estimate.root[0, 0]) for estimate in estimates])
    # A share of 0 or 1 among the labels is not certain; allow for one row on the other side.
    errors = np.where(np.isin(values, every[-1:]), 1 / len(own), errors)
    steps = Steps(values, shares, errors, q)
    return steps, estimates[int(np.argmax(values == steps.first_reaching(0)))]


def _matching_cut(ordered: np.ndarray, count: int) -> float:
    """The cut with as nearly as possible ``count`` labeled predictions at or below it."""
    distinct, counts = np.unique(ordered, return_counts=True)
    at = int(np.argmin(np.abs(np.cumsum(counts) - count)))
    return distinct[at : at + 2].mean()
