"""Checks that the labels are those that ``choose_labels`` drew, from its probabilities alone."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sm_ppi.sampling.from_partitions import PartitionOrigin
from sm_ppi.sampling.plan import Plan
from sm_ppi.sampling.sample import Sample
from sm_ppi.sampling.tickets import CLUSTER_TICKETS, ROW_TICKETS, is_whole_tickets, tickets_behind
from sm_ppi.tables.columns import as_floats, complete_rows

_LEVEL = 1e-6
_ROWS_PROBED = 8
_EQUAL = 1.001  # probabilities within this ratio are those of a random sample


def require_chosen_labels(sample: Sample) -> None:
    """Refuse a fit to other labels than were drawn, or to drawn clusters as if they were rows."""
    if sample.label_prob is None or not (certain := tickets_behind(sample.label_prob)):
        return
    name, origin = str(sample.about.label_prob), sample.origin
    if certain == CLUSTER_TICKETS:
        require_groups(sample.gold.groups, name)
    if isinstance(origin, PartitionOrigin):
        if origin.tables is not None and certain == ROW_TICKETS:
            _require_count(sum(origin.tables.collect(_count_partition), Counter()), name, certain)
    elif (chances := _stored_chances(sample)) is not None:
        stored, tables = sample.unlabeled, origin.frames
        if certain == CLUSTER_TICKETS:
            require_returned(chances, ~stored.keep, stored.rows.groups, name)
            return
        counts = _count(chances, ~stored.keep, certain)
        if sample.about.n_dropped and len(tables) == 1 and name in tables[0].frame:
            dropped = tables[0].frame.take(np.delete(np.arange(origin.n_rows), origin.stored))
            has_gold = complete_rows(dropped, sample.about.predicted)
            counts += _count(as_floats(dropped[name], name), has_gold, certain, is_kept=False)
        _require_count(counts, name, certain)


def require_remembered_chances(sample: Sample) -> None:
    """Refuse to do without the probabilities of a draw that a table in memory still holds."""
    if sample.about.label_prob is None and (tables := getattr(sample.origin, "frames", None)):
        require_no_forgotten_column(tables[0].frame, sample.origin.labeled, sample.gold.groups)


def _stored_chances(sample: Sample) -> np.ndarray | None:
    """The probabilities of the labeled and the unlabeled rows, if the model still has them."""
    held, name = getattr(sample.unlabeled, "held", None), str(sample.about.label_prob)
    if isinstance(held, pd.DataFrame):
        return as_floats(held[name], name)
    if sample.about.n_dropped:
        return None
    for column in held or ():  # an array form holds its inputs
        if column.shape == sample.unlabeled.keep.shape and _drawn(column):
            return as_floats(column, name)
    return None


def require_groups(groups: Any, name: str) -> None:
    if groups is None:
        raise ValueError(
            f"{name!r} holds the probabilities of whole clusters, from choose_labels, so the "
            "labeled rows are not independent. Name the clusters: cov_kwds={'groups': ...} in "
            "fit, or groups= in choose_labels."
        )


def require_returned(
    chances: np.ndarray, is_labeled: np.ndarray, groups: np.ndarray | None, name: str
) -> None:
    """The check of counts for whole columns. ``groups`` are codes."""
    certain = tickets_behind(chances[is_labeled]) or tickets_behind(chances)
    if certain == ROW_TICKETS:
        _require_count(_count(chances, is_labeled, certain), name, certain)
    elif certain:
        require_groups(groups, name)
        by_group = pd.DataFrame({"chance": chances, "is_labeled": is_labeled}).groupby(groups)
        least = by_group.min()
        counts = _count(least["chance"].to_numpy(), least["is_labeled"].to_numpy(), certain)
        if not counts["tickets"] % certain:  # or these are other clusters than were drawn
            _require_count(counts, name, certain)


def _count(
    chances: np.ndarray, is_labeled: np.ndarray, certain: int, is_kept: Any = True
) -> Counter[str]:
    is_known = ~np.isnan(chances)
    return Counter(
        tickets=int(np.rint(chances[is_known] * certain).astype(np.int64).sum()),
        known=int(np.count_nonzero(is_known)),
        labeled=int(np.count_nonzero(is_known & is_labeled)),
        blank=int(np.count_nonzero(~is_known & is_kept)),
    )


def _count_partition(part: pd.DataFrame, plan: Plan) -> Counter[str]:
    name = plan.roles["label_prob"]
    chances, has_gold = as_floats(part[name], name), complete_rows(part, plan.predicted)
    return _count(chances, has_gold, ROW_TICKETS, plan.screen(part)[0])


def _require_count(counts: Counter[str], name: str, certain: int) -> None:
    n_labeled, (n_chosen, rest) = counts["labeled"], divmod(counts["tickets"], certain)
    units, about = "rows" if certain == ROW_TICKETS else "whole clusters", ""
    if rest:  # a part of the table, whose count is up to chance
        expected = counts["tickets"] / certain
        has_more = special.pdtrc(n_labeled - 1, expected) < _LEVEL
        if has_more and counts["blank"]:  # only the chosen rows carry their probabilities
            n_chosen = counts["known"]
        elif special.pdtr(n_labeled, expected) < _LEVEL:
            about = "about "
        else:
            return
    elif counts["blank"]:
        raise ValueError(
            f"{counts['blank']:,} {units} have no value of {name!r}: they were absent or unusable "
            "when choose_labels drew, so no label stands for them. Drop them."
        )
    if n_labeled < n_chosen:
        raise ValueError(
            f"by {name!r}, {about}{n_chosen:,} {units} were chosen for labels, but only "
            f"{n_labeled:,} have them. Those left out are often the hard ones, which would bias "
            "the estimate. Label them too. If they were left out purely at random, multiply "
            f"{name!r} by {n_labeled / n_chosen:.3g}."
        )
    if n_labeled > n_chosen:
        raise ValueError(
            f"by {name!r}, {n_chosen:,} {units} were chosen for labels, but {n_labeled:,} have "
            "them. Pass the label_prob of the latest batch, and blank any label that was not "
            "chosen."
        )


def _drawn(column: pd.Series) -> bool:
    """Whether a column holds a draw's probabilities."""
    if column.dtype.kind != "f":
        return False
    values = column.to_numpy(dtype=float, na_value=np.nan)
    return not ((values < 0) | (values > 1)).any() and bool(tickets_behind(values))


def _suspects(table: pd.DataFrame, labeled: np.ndarray) -> Iterator[tuple[str, pd.Series]]:
    """The columns of a draw's probabilities. A few labeled rows rule nearly all others out."""
    rows = table.take(labeled[:: max(len(labeled) // _ROWS_PROBED, 1)]).to_numpy()
    for at, values in enumerate(rows.T.tolist()):
        inside = [value for value in values if isinstance(value, float) and 0 < value < 1]
        is_suspect = inside and is_whole_tickets(inside[0])
        if is_suspect and _drawn(column := table.iloc[:, at]):
            yield str(column.name), column


def require_no_forgotten_column(
    table: pd.DataFrame, labeled: np.ndarray, groups: np.ndarray | None
) -> None:
    """Refuse to take the rows at ``labeled`` as random if a column shows how they were chosen."""
    for name, column in _suspects(table, labeled):
        chances = as_floats(column, name)
        known = chances[~np.isnan(chances)]
        if tickets_behind(known) == CLUSTER_TICKETS:
            require_groups(groups, name)
        elif known.max() < _EQUAL * known.min():
            is_labeled = np.bincount(labeled, minlength=len(chances)) > 0
            require_returned(chances, is_labeled, None, name)
        if known.max() >= _EQUAL * known.min():
            raise ValueError(
                f"the labeled rows are not a random sample: {name!r} holds the unequal "
                f"probabilities with which choose_labels drew. Pass label_prob={name!r}. If these "
                "labels were drawn at random, apart from that draw, pass label_prob='equal'."
            )
