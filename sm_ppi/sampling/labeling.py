"""Label probabilities estimated from the predictions and the covariates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from sm_ppi.numerics.likelihood import Likelihood
from sm_ppi.numerics.linalg import inverse_root
from sm_ppi.numerics.newton import Diverged, newton
from sm_ppi.numerics.rows import Joined, Rows, Source, Sums
from sm_ppi.sampling.sample import Sample
from sm_ppi.tables.columns import names

LABELS_PER_KNOT = 25
MOST_KNOTS = 9
MOST_IMBALANCE = 4.5  # standard errors, in any of a column's sixths


def _columns(rows: Rows) -> np.ndarray:
    extras = [v for v in (rows.weights, rows.offset) if v is not None]
    return np.column_stack([rows.endog, rows.exog, *extras])


@dataclass(frozen=True)
class _Features:
    """A line in every column, which bends at the ``knots`` of the predicted ones."""

    center: np.ndarray
    scale: np.ndarray
    bent: np.ndarray
    knots: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "_Features":
        about, labeled = sample.about, _columns(sample.proxy)
        seen = np.vstack([labeled, _columns(sample.glimpse)])
        center = seen.mean(axis=0)
        scale = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), np.inf)
        predicted = np.flatnonzero(
            [*[about.outcome_is_predicted] * max(len(about.classes), 1), *about.column_is_predicted]
        )
        count = min(len(labeled) // (LABELS_PER_KNOT * len(predicted)), MOST_KNOTS)
        levels = np.arange(1, count + 1) / (count + 1)
        bent, knots = [], []
        for at in predicted:
            values = labeled[:, at]
            # Between the labeled values, so that the knots are the same for a reversed column.
            for knot in np.unique(np.quantile(values, levels)):
                if values.min() < knot < values.max() and len(np.unique(values)) > 2:
                    bent.append(at)
                    knots.append((knot - center[at]) / scale[at])
        return cls(center, scale, np.array(bent, int), np.array(knots))

    def __call__(self, rows: Rows) -> np.ndarray:
        lines = (_columns(rows) - self.center) / self.scale
        return np.c_[np.ones(len(rows)), lines, np.abs(lines[:, self.bent] - self.knots)]


@dataclass(frozen=True)
class _Flagged:
    """Rows whose outcome is whether they are labeled."""

    source: Source
    is_labeled: float
    features: _Features

    def total(self, add_up: Callable[[Iterable[Rows]], Sums]) -> Sums:
        is_labeled, features = self.is_labeled, self.features
        return self.source.total(
            lambda blocks: add_up(Rows(np.full(len(b), is_labeled), features(b)) for b in blocks)
        )


def estimated_probabilities(sample: Sample) -> np.ndarray:
    """The labeled rows' fitted values in a logit of being labeled on all that every row has."""
    about = sample.about
    if not about.n_unlabeled:
        return np.ones(about.n_labeled)
    features = _Features.of(sample)
    everyone = Joined(_Flagged(sample.proxy, 1, features), _Flagged(sample.unlabeled, 0, features))
    logit, n_rows = Likelihood("logit"), about.n_labeled + about.n_unlabeled
    labeled = features(sample.proxy)
    width = labeled.shape[1]
    gram = logit.derivatives(everyone, np.eye(width), np.zeros(width))[0] * 4
    basis, _ = inverse_root(gram)
    start = basis.T @ gram[0] * special.logit(about.n_labeled / n_rows)
    try:
        position = newton(lambda at: logit.derivatives(everyone, basis, at)[:2], start, n_rows)
    except Diverged:
        raise _failure("some kinds of rows had no chance of a label, or a certain one") from None
    chances = special.expit(labeled @ basis @ position)
    if not 0.5 < np.sum(1 / chances) / n_rows < 2:
        raise _failure("some kinds of rows seem to have had no chance of a label")
    _require_balance(sample, chances)
    return chances


def _require_balance(sample: Sample, chances: np.ndarray) -> None:
    """Weighted, the labeled rows must stand for the unlabeled ones in each part of each column."""
    about, labeled, others = sample.about, _columns(sample.proxy), _columns(sample.glimpse)
    weights = (1 / chances - 1) / np.sum(1 / chances - 1)
    titles = [
        names(about.predicted.values()) if about.outcome_is_predicted else repr(about.outcome)
    ] * max(len(about.classes), 1)
    titles += [*map(repr, about.columns), "the weights or the offset", "the offset"]
    for title, own, other in zip(titles, labeled.T, others.T, strict=False):
        cuts = np.unique(np.quantile(other, np.arange(1, 6) / 6))
        own, other = (
            np.searchsorted(cuts, v) + np.searchsorted(cuts, v, "right") for v in (own, other)
        )
        count = 2 * len(cuts) + 1
        found, wanted = (
            np.bincount(own, weights, count),
            np.bincount(other, None, count) / len(other),
        )
        larger = np.maximum(found * (1 - found), wanted * (1 - wanted))
        variance = np.maximum(larger * (weights @ weights), np.bincount(own, weights**2, count))
        if (
            (found - wanted) ** 2 > MOST_IMBALANCE**2 * (variance + larger / len(other)) + 1e-12
        ).any():
            raise _failure(
                f"weighted by them, the labeled rows still differ from the others in {title}"
            )


def _failure(why: str) -> ValueError:
    return ValueError(
        f"label_prob='estimate' failed to find the probabilities: {why}. Pass the true "
        "probabilities as a column, or label a random sample of the rest."
    )
