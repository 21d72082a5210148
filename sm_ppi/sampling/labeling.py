"""Label probabilities estimated from the predictions and the covariates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from sm_ppi.numerics.likelihood import Likelihood
from sm_ppi.numerics.linalg import inverse_root
from sm_ppi.numerics.newton import Diverged, newton
from sm_ppi.numerics.rows import Joined, Rows, Source, Sums, stack
from sm_ppi.sampling.sample import Sample


def _features(rows: Rows) -> np.ndarray:
    extras = [v for v in (rows.weights, rows.offset) if v is not None]
    return np.column_stack([rows.endog, rows.exog, *extras])


@dataclass(frozen=True)
class _Flagged:
    """Rows whose outcome is whether they are labeled."""

    source: Source
    is_labeled: float
    center: np.ndarray
    scale: np.ndarray

    def design(self, rows: Rows) -> np.ndarray:
        return np.c_[np.ones(len(rows)), (_features(rows) - self.center) / self.scale]

    def total(self, add_up: Callable[[Iterable[Rows]], Sums]) -> Sums:
        return self.source.total(
            lambda blocks: add_up(
                Rows(np.full(len(b), self.is_labeled), self.design(b)) for b in blocks
            )
        )


def estimated_probabilities(sample: Sample) -> np.ndarray:
    """The labeled rows' fitted values in a logit of being labeled on all that every row has."""
    about = sample.about
    if not about.n_unlabeled:
        return np.ones(about.n_labeled)
    seen = _features(stack([sample.proxy, sample.glimpse]))
    center = seen.mean(axis=0)
    scale = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), np.inf)
    labeled = _Flagged(sample.proxy, 1.0, center, scale)
    everyone = Joined(labeled, _Flagged(sample.unlabeled, 0.0, center, scale))
    logit, n_rows = Likelihood("logit"), about.n_labeled + about.n_unlabeled
    width = len(center) + 1
    gram = logit.derivatives(everyone, np.eye(width), np.zeros(width))[0] * 4
    basis, _ = inverse_root(gram)
    start = basis.T @ gram[0] * special.logit(about.n_labeled / n_rows)
    try:
        position = newton(lambda at: logit.derivatives(everyone, basis, at)[:2], start, n_rows)
        chances = special.expit(labeled.design(sample.proxy) @ basis @ position)
    except Diverged:
        chances = np.ones(about.n_labeled)
    if not 0.5 < np.sum(1 / chances) / n_rows < 2:
        raise ValueError(
            "label_prob='estimate' failed: the labeled rows, weighted by their fitted "
            "probabilities, do not add up to the data. Some kinds of rows seem to have had no "
            "chance of a label, or a certain one. Pass the true probabilities as a column, or "
            "label a random sample of the rest."
        )
    return chances
