"""Predictions and features that give away the gold values, or which rows have them.

Such a column does well on the labeled rows for a reason that fails on the others.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.numerics.linalg import inverse_root
from sm_ppi.sampling.predictors import Predictors
from sm_ppi.sampling.randomness import require_even_missingness
from sm_ppi.sampling.sample import Sample
from sm_ppi.tables.columns import as_floats, is_missing, kind_of, names

_FEWEST_ROWS = 10  # for a pattern to be more than chance
_MANY_VALUES = 10  # with more, a column is continuous
_BEYOND_A_PREDICTOR = 50  # rows all in the right order, or right and outside the commonest class
_NEARLY_ALL = 0.9
_ROUNDING = 1e-6


def refuse_giveaways(
    sample: Sample,
    columns: Mapping[str, tuple[pd.Series, pd.Series]],
    gold: Mapping[str, pd.Series],
) -> Sample:
    """``columns`` has each one's labeled and glimpsed rows. The sample gets doubts and gaps."""
    assert sample.predictors is not None
    truths = {name: _numbers(column)[0] for name, column in gold.items()}
    truths |= {t.code: t.gold[:, 0] for t in sample.predictors.targets if t.gold.shape[1] == 1}
    patterns = {name: _Pattern(values) for name, values in truths.items()}
    predictions = {name for own in sample.about.combined.values() for name in own}
    doubts, gaps, chances = [], {}, sample.label_prob
    stands_for = np.ones(len(sample.gold)) if chances is None else 1 / chances - 1 + 1e-12
    for name, parts in columns.items():
        labeled, others = _numbers(*parts)
        _refuse_marks(name, labeled, others, _is_numeric(parts[0]), stands_for)
        if np.isnan(labeled).any() or np.isnan(others).any():
            gaps[name] = np.isnan(labeled), np.isnan(others)
        for title, pattern in patterns.items():
            if (count := pattern.rows_given_away(labeled)) < _FEWEST_ROWS:
                continue
            if name in predictions and not pattern.is_continuous and count < _BEYOND_A_PREDICTOR:
                doubts.append(
                    f"The prediction {name!r} makes no error on the labeled rows. If it was "
                    "trained on them or overwritten with their labels, the estimates and intervals "
                    "are not valid. Use predictions made without the labels."
                )
                break
            raise _gives_away(repr(name), title)
    _refuse_joint(found := replace(sample.predictors, gaps=gaps))
    about = replace(sample.about, warnings=(*sample.about.warnings, *doubts))
    return replace(sample, about=about, predictors=found)


def _refuse_joint(found: Predictors) -> None:
    """As where one column is the gold value less another."""
    labeled = found.labeled
    features = found.feature_cleaner(labeled.features, labeled.controls)[0]
    for target in found.targets:
        gold, code = target.gold[:, 0], target.code
        own = found.cleaners[code][0](labeled.versions(code, 0), labeled.controls)[0]
        columns = np.hstack([own, features, labeled.controls])
        if len(np.unique(gold)) <= _MANY_VALUES or len(gold) < columns.shape[1] + _FEWEST_ROWS:
            continue
        columns, gold = columns - columns[0], gold - gold[0]
        columns /= np.linalg.norm(columns, axis=0) + 1e-300
        root = inverse_root(columns.T @ columns)[0]
        slopes = root @ (gold @ columns @ root) / np.linalg.norm(gold)
        if np.linalg.norm(gold / np.linalg.norm(gold) - columns @ slopes) > _ROUNDING:
            continue
        titles = [*labeled.predictions[code], *found.feature_names]
        if used := [name for name, own in zip(titles, slopes, strict=False) if abs(own) > 1e-3]:
            raise _gives_away(f"a weighted sum of {names(used[:5])}", code)


def _gives_away(columns: str, gold: str) -> ValueError:
    return ValueError(
        f"{columns} gives away {gold!r}: it determines it on every labeled row, as if it was made "
        "from the labels. Its errors on the other rows would go unseen. Leave it out; if it is "
        "truly exact on all rows, use it as data."
    )


def _is_numeric(column: pd.Series) -> bool:
    return kind_of(column) in ("bool", "integer", "float")


def _numbers(*parts: pd.Series) -> list[np.ndarray]:
    """Numbers, or codes that the parts share, with NaN where a value is missing."""
    if all(map(_is_numeric, parts)):
        return [as_floats(part, str(part.name)) for part in parts]
    texts = np.concatenate([part.astype(str).to_numpy(object) for part in parts])
    gaps = np.concatenate([is_missing(part) for part in parts])
    codes = np.where(gaps, np.nan, pd.factorize(texts)[0])
    return np.split(codes, np.cumsum([len(part) for part in parts[:-1]], dtype=int))


class _Pattern:
    """A gold column, to be recognized in any units, order or coding."""

    def __init__(self, gold: np.ndarray) -> None:
        self.order = np.argsort(gold, kind="stable")
        self.gold = gold[self.order]
        self.is_continuous = np.count_nonzero(np.diff(self.gold)) >= _MANY_VALUES

    def rows_given_away(self, column: np.ndarray) -> int:
        """If the column determines the gold values, how many rows show it beyond the commonest."""
        column = column[self.order]
        gold, column = self.gold[is_present := ~np.isnan(column)], column[is_present]
        if len(gold) < _FEWEST_ROWS or not (span := np.ptp(column)):
            return 0
        steps = np.diff(column)
        is_new = np.diff(gold) != 0
        if self.is_continuous and min(steps.max(), -steps.min()) <= _ROUNDING * span:
            count = int(np.count_nonzero(steps[is_new]))
            # A fine predictor may get a few rows in the right order, but not on one line.
            if count >= _BEYOND_A_PREDICTOR or (count and _is_linear(gold, column)):
                return count
        # Classes under other names: constant within each, and different between them.
        starts = np.flatnonzero(np.append(True, is_new))
        if steps[~is_new].any() or len(np.unique(column[starts])) < len(starts):
            return 0
        sizes = np.diff(starts, append=len(gold))
        return int(len(gold) - len(starts) - (sizes.max() - 1))  # a class's first row shows nothing


def _is_linear(gold: np.ndarray, column: np.ndarray) -> bool:
    return bool(1 - np.corrcoef(gold, column)[0, 1] ** 2 < _ROUNDING**2)


def _refuse_marks(
    name: str, labeled: np.ndarray, others: np.ndarray, is_numeric: bool, stands_for: np.ndarray
) -> None:
    """Each labeled row ``stands_for`` so many of the others."""
    if min(len(labeled), len(others)) < _FEWEST_ROWS:
        return
    gaps, other_gaps = np.isnan(labeled), np.isnan(others)
    if abs(np.average(gaps, weights=stands_for) - other_gaps.mean()) > _NEARLY_ALL:
        raise ValueError(
            f"{name!r} gives away whether a row is labeled: it is missing in {gaps.mean():.0%} of "
            f"the labeled rows and {other_gaps.mean():.0%} of the others. Leave it out, or measure "
            "it in the same way on all rows."
        )
    labeled, others, stands_for = labeled[~gaps], others[~other_gaps], stands_for[~gaps]
    if min(len(labeled), len(others)) < _FEWEST_ROWS:
        return
    is_apart = is_numeric and (others.max() < labeled.min() or others.min() > labeled.max())
    for one, rest, weights in ((labeled, others, None), (others, labeled, stands_for)):
        is_apart |= not np.ptp(one) and np.average(rest != one[0], weights=weights) > _NEARLY_ALL
    if is_apart:
        raise ValueError(
            f"{name!r} gives away whether a row is labeled: its values on the labeled rows are "
            "not those of the others, so the labels say nothing of what it means there. Leave it "
            "out, or measure it in the same way on all rows."
        )


def require_even_gaps(sample: Sample) -> None:
    """``require_even_missingness`` for each prediction and feature, once the clusters are known."""
    if (found := sample.predictors) is None:
        return
    for name, (gaps, other_gaps) in found.gaps.items():
        if 0 < (count := int(gaps.sum() + other_gaps.sum())) < len(gaps) + len(other_gaps):
            counts: Any = {"n_filled": count, "n_unlabeled": len(other_gaps)}
            about = replace(sample.about, predicted={name: name}, **counts)
            alone = replace(sample, about=about, was_missing=gaps)
            require_even_missingness(alone, sample.label_prob)
