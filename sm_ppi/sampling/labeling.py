"""Label probabilities estimated from the predictions and the covariates."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sm_ppi.numerics.linalg import inverse_root
from sm_ppi.numerics.newton import Diverged, newton
from sm_ppi.numerics.rows import Rows, Sums, sum_blocks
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


def estimated_probabilities(sample: Sample) -> np.ndarray:
    """The labeled rows' chances in a logit on all that every row has, fitted by calibration.

    Weighted by their odds, the labeled rows then match the others' totals exactly, which removes
    most of the bias even where the logit is wrong (Deville and Sarndal's raking).
    """
    about = sample.about
    if not about.n_unlabeled:
        return np.ones(about.n_labeled)
    features = _Features.of(sample)
    labeled = features(sample.proxy)
    basis, _ = inverse_root(labeled.T @ labeled)
    (totals,) = sum_blocks(sample.unlabeled, lambda block: (features(block).sum(axis=0),))
    labeled, totals = labeled @ basis, totals @ basis

    def derivatives(position: np.ndarray) -> Sums:
        odds = np.exp(np.minimum(labeled @ position, 300))
        return (labeled.T * odds) @ labeled, totals - odds @ labeled

    start = labeled.sum(axis=0) * np.log(about.n_unlabeled / about.n_labeled)
    try:
        chances = special.expit(-labeled @ newton(derivatives, start, about.n_labeled))
    except Diverged:
        raise _failure("some kinds of rows had no chance of a label, or a certain one") from None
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
