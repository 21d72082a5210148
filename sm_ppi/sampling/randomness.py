"""Checks that the labeled rows look like a random sample of all rows."""

from dataclasses import replace

import numpy as np
from scipy import stats

from sm_ppi.numerics.rows import Rows, Stored, stack
from sm_ppi.sampling.chosen import require_chosen_labels, require_remembered_chances
from sm_ppi.sampling.sample import Sample
from sm_ppi.tables.columns import names

_LEVEL = 1e-6
_SUSPECT = 0.01
_MAX_LABELED = 2000
_MAX_OTHERS = 10_000
_MAX_FEATURES = 100


def require_random_labels(sample: Sample) -> None:
    """The check of labels that come without probabilities."""
    require_remembered_chances(sample)
    require_like_rows(sample)


def require_like_rows(sample: Sample) -> None:
    """Refuse labels whose predictions or covariates plainly differ from the unlabeled rows'."""
    if not len(sample.glimpse):
        return
    surprise, title = _most_unlike(sample)
    if surprise > -np.log(_SUSPECT) and isinstance(rows := sample.unlabeled, Stored):
        # The glimpse's own noise hides a third of the evidence, so a doubt is worth more rows.
        surprise, title = _most_unlike(replace(sample, glimpse=rows.take(rows.spread(_MAX_OTHERS))))
    if surprise > -np.log(_LEVEL):
        raise ValueError(
            f"the labeled rows are not a random sample: they differ from the unlabeled rows in "
            f"{title} (p < {_LEVEL:g}), which would bias the correction. In a PPI model, pass the "
            "labeling probabilities as label_prob=, or label_prob='estimate'; "
            "if whole clusters were labeled, fit with cov_type='cluster'. If the rows were drawn "
            "at random after all, pass label_prob='equal'."
        )


def _most_unlike(sample: Sample) -> tuple[float, str]:
    """Minus the log of the p-value, and the column in which labels and glimpse differ most.

    Each column is compared on its ranks and on their distance from the middle, so that labeling
    the extremes, or the uncertain middle, shows too. Bennett's inequality bounds the p-value,
    since a normal tail would refuse random samples with a rare dummy.
    """
    about = sample.about
    labeled = _thinned(sample.proxy)
    columns = np.argsort(~about.column_is_predicted, kind="stable")[:_MAX_FEATURES]
    titles = [
        names(about.predicted.values()) if about.outcome_is_predicted else repr(about.outcome)
    ] * max(len(about.classes), 1)
    titles += [repr(about.columns[at]) for at in columns]
    titles += ["the weights"] * (labeled.weights is not None)
    titles += ["the offset"] * (labeled.offset is not None)
    features = _features([labeled, sample.glimpse], columns)
    totals, variance, bound = _rank_sums(features, len(labeled))
    imbalance, largest = _imbalance(labeled, sample)
    variance, bound = variance * imbalance + 1e-12, bound * largest + 1e-12
    excess = np.abs(totals) * bound / variance
    surprise = variance / bound**2 * ((1 + excess) * np.log1p(excess) - excess)
    n_tests = max(2 * int(np.count_nonzero(variance > 1e-9)), 1)
    return float(surprise.max() - np.log(n_tests)), titles[surprise.argmax() % len(titles)]


def require_even_missingness(sample: Sample, label_prob: np.ndarray | None) -> None:
    """Refuse labels or predictions whose gaps would bias the correction."""
    require_chosen_labels(sample)
    _require_even_predictions(sample, label_prob)


def _require_even_predictions(sample: Sample, label_prob: np.ndarray | None) -> None:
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
    design_effect = max(_imbalance(labeled, sample)[0] / max(unclustered, 1), 1)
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


def _features(parts: list[Rows], columns: np.ndarray) -> np.ndarray:
    rows = stack(parts)
    extras = [values for values in (rows.weights, rows.offset) if values is not None]
    return np.ascontiguousarray(np.vstack([rows.endog.T, rows.exog.T[columns], *extras]))


def _rank_sums(features: np.ndarray, n_labeled: int) -> np.ndarray:
    """For each feature's ranks, then its folded ranks: the labeled sum, the variance, the reach.

    Sorting is several times faster than ranking, so each value carries in its last bit whether
    its row is labeled. Labeled rows come first, and ``features`` is overwritten.
    """
    features += 0.0  # -0.0 must tie with 0.0
    bits = features.view(np.int64)
    bits &= ~1
    bits[:, :n_labeled] |= 1
    features.sort(axis=1)
    is_labeled = (bits & 1).astype(float)
    bits &= ~1
    is_new, count = bits[:, 1:] != bits[:, :-1], features.shape[1]

    def summarize(places: np.ndarray, flags: np.ndarray) -> np.ndarray:
        scores = np.array([places, np.abs(places) - np.abs(places).mean()])
        spread = [(scores**2).sum(axis=1) / (count - 1), np.abs(scores).max(axis=1)]
        return np.array(np.broadcast_arrays(scores @ flags.T, *np.array(spread)[..., None]))

    sums = summarize(np.arange(count) - (count - 1) / 2, is_labeled)
    n_steps = np.count_nonzero(is_new, axis=1)
    sums[..., n_steps == 0] = 0
    for at in np.flatnonzero((n_steps > 0) & (n_steps < count - 1)):  # ties share their mean rank
        edges = np.concatenate([[0], np.flatnonzero(is_new[at]) + 1, [count]])
        places = np.repeat((edges[:-1] + edges[1:] - count) / 2, np.diff(edges))
        sums[..., at : at + 1] = summarize(places, is_labeled[at : at + 1])
    return sums.reshape(3, -1)


def _imbalance(labeled: Rows, sample: Sample) -> tuple[float, float]:
    """The sum of squares and the largest of the units' excess labels.

    Rows of a cluster may be all alike, in which case the cluster is the unit.
    """
    unlabeled = sample.glimpse
    share = len(labeled) / (len(labeled) + len(unlabeled))
    by_row = len(labeled) * (1 - share)
    if labeled.groups is None or unlabeled.groups is None:
        return by_row, 1.0
    cells, squares, largest = np.concatenate([labeled.groups, unlabeled.groups]), by_row, 1.0
    for groups in [way[cells] for way in sample.ways] or [cells]:
        codes = np.unique(groups, return_inverse=True)[1]
        excess = np.bincount(codes, (np.arange(len(codes)) < len(labeled)) - share)
        squares, largest = (
            max(squares, float(excess @ excess)),
            max(largest, float(np.abs(excess).max())),
        )
    return squares, largest
