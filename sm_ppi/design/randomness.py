"""Checks that the labeled rows look like a random sample of all rows."""

import numpy as np
from scipy import stats

from sm_ppi.design.rows import Rows, Stored
from sm_ppi.design.sample import Sample, names

_LEVEL = 1e-6
_MAX_LABELED = 2000
_MAX_FEATURES = 100


def require_random_labels(sample: Sample) -> None:
    """Refuse labels whose predictions or covariates plainly differ from the unlabeled rows'.

    Each column is compared on its ranks and on their distance from the middle, so that labeling
    the extremes, or the uncertain middle, shows too. Bennett's inequality bounds the p-value,
    since a normal tail would refuse random samples with a rare dummy.
    """
    about = sample.about
    if not len(sample.glimpse):
        return
    labeled = _thinned(sample.proxy)
    columns = np.argsort(~about.column_is_predicted, kind="stable")[:_MAX_FEATURES]
    titles = [
        names(about.predicted.values()) if about.outcome_is_predicted else repr(about.outcome)
    ]
    titles += [repr(about.columns[at]) for at in columns]
    titles += ["the weights"] * (labeled.weights is not None)
    titles += ["the offset"] * (labeled.offset is not None)
    ranks = _centered_ranks(np.hstack([_features(r, columns) for r in (labeled, sample.glimpse)]))
    folded = np.abs(ranks)
    folded -= folded.mean(axis=1, keepdims=True)
    scores = np.vstack([ranks, folded])

    size, count = len(labeled), scores.shape[1]
    imbalance, largest = _imbalance(labeled, sample.glimpse)
    variance = np.einsum("ij,ij->i", scores, scores) / (count - 1) * imbalance + 1e-12
    bound = np.abs(scores).max(axis=1) * largest + 1e-12
    excess = np.abs(scores[:, :size].sum(axis=1)) * bound / variance
    surprise = variance / bound**2 * ((1 + excess) * np.log1p(excess) - excess)
    if surprise.max() > np.log(2 * np.count_nonzero(variance > 1e-9) / _LEVEL + 1):
        raise ValueError(
            f"the labeled rows are not a random sample: they differ from the unlabeled rows in "
            f"{titles[surprise.argmax() % len(titles)]} (p < {_LEVEL:g}), which would bias the "
            "correction. Pass the labeling probabilities as label_prob=, or label_prob='estimate'. "
            "If whole clusters were labeled, fit with cov_type='cluster'. If the rows were drawn "
            "at random after all, pass label_prob='equal'."
        )


def require_even_missingness(sample: Sample, label_prob: np.ndarray | None) -> None:
    """Refuse predictions that are missing mainly on the labeled rows, or mainly on the others."""
    about = sample.about
    if not about.n_filled or not about.n_unlabeled:
        return
    n_missing = int(sample.was_missing.sum())
    share_unlabeled = (about.n_filled - n_missing) / about.n_unlabeled
    # Each labeled row stands for (1 - p) / p unlabeled ones.
    stands_for = np.ones(about.n_labeled) if label_prob is None else 1 / label_prob - 1 + 1e-12
    share_labeled = np.average(sample.was_missing, weights=stands_for)
    labeled = _thinned(sample.proxy)
    unclustered = len(labeled) * len(sample.glimpse) / (len(labeled) + len(sample.glimpse))
    design_effect = max(_imbalance(labeled, sample.glimpse)[0] / max(unclustered, 1), 1)
    sizes = np.array([stands_for.sum() ** 2 / (stands_for**2).sum(), about.n_unlabeled])
    shares = np.array([share_labeled, share_unlabeled])
    table = np.round(np.c_[shares, 1 - shares] * sizes[:, None] / design_effect).astype(int)
    drawn = stats.hypergeom(table.sum(), table[:, 0].sum(), table[0].sum())
    if (
        n_missing == about.n_labeled
        or share_unlabeled == 1
        or (2 * min(drawn.cdf(table[0, 0]), drawn.sf(table[0, 0] - 1)) < _LEVEL)
    ):
        raise ValueError(
            f"{names(about.predicted.values())} is missing in {share_labeled:.0%} of the labeled "
            f"rows and {share_unlabeled:.0%} of the unlabeled ones, so filling it in would bias "
            "the correction. Run the same predictor on both sets of rows."
        )


def _thinned(labeled: Rows) -> Rows:
    if len(labeled) <= _MAX_LABELED:
        return labeled
    return labeled[Stored(labeled).spread(_MAX_LABELED)]


def _features(rows: Rows, columns: np.ndarray) -> np.ndarray:
    extras = [values for values in (rows.weights, rows.offset) if values is not None]
    return np.vstack([rows.endog, rows.exog.T[columns], *extras])


def _centered_ranks(features: np.ndarray) -> np.ndarray:
    """Ranks along each row, ties averaged, less their mean. SciPy's take longer than a fit."""
    count = features.shape[1]
    order = features.argsort(axis=1) + count * np.arange(len(features))[:, None]
    ordered = features.take(order)
    places = np.tile(np.arange(count) - (count - 1) / 2, (len(features), 1))
    is_new = ordered[:, 1:] != ordered[:, :-1]
    for at in np.flatnonzero(~is_new.all(axis=1)):
        edges = np.concatenate([[0], np.flatnonzero(is_new[at]) + 1, [count]])
        places[at] = np.repeat((edges[:-1] + edges[1:] - count) / 2, np.diff(edges))
    ranks = np.empty(features.size)
    ranks[order.ravel()] = places.ravel()
    return ranks.reshape(features.shape)


def _imbalance(labeled: Rows, unlabeled: Rows) -> tuple[float, float]:
    """The sum of squares and the largest of the units' excess labels.

    Rows of a cluster may be all alike, in which case the cluster is the unit.
    """
    share = len(labeled) / (len(labeled) + len(unlabeled))
    by_row = len(labeled) * (1 - share)
    if labeled.groups is None or unlabeled.groups is None:
        return by_row, 1.0
    _, codes = np.unique(np.concatenate([labeled.groups, unlabeled.groups]), return_inverse=True)
    excess = np.bincount(codes, (np.arange(len(codes)) < len(labeled)) - share)
    return max(by_row, float(excess @ excess)), max(np.abs(excess).max(), 1.0)
