"""One combined prediction for each raw gold column, for estimators that take a table."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.sampling.combination import combined
from sm_ppi.sampling.from_frames import sample_from_frames
from sm_ppi.sampling.options import Classes, Options
from sm_ppi.sampling.sample import Sample
from sm_ppi.sampling.several import plan_for
from sm_ppi.tables.columns import complete_rows, kind_of, require_columns


def combined_columns(
    frame: pd.DataFrame,
    predicted: Mapping[str, Any],
    *,
    features: Any = None,
    namespace: Mapping[str, Any] | None = None,
    weights: Any = None,
    label_prob: Any = None,
    groups: Any = None,
    as_classes: Container[str] = (),
) -> dict[str, pd.Series]:
    """Columns on the frame's index, in which no row's value depends on its own unit's labels.

    Text, categorical and yes/no columns, and those ``as_classes``, get their likeliest class.
    """
    require_columns(frame.columns, predicted)
    is_labeled, found = complete_rows(frame, predicted), {}
    for gold, own in predicted.items():
        has_classes = gold in as_classes or kind_of(frame[gold]) not in ("integer", "float")
        options = Options(weights, label_prob, classes=Classes() if has_classes else None)
        plan = plan_for(
            f"Q({gold!r}) ~ 1", frame, {gold: own}, namespace or {}, options, False, features
        )
        if given_away := [name for name in plan.sources if name in predicted]:
            raise ValueError(f"{given_away[0]!r} is a gold column, so it cannot predict {gold!r}.")
        sample = sample_from_frames(
            plan, [frame.assign(**{gold: frame[gold].where(is_labeled)})], options
        )
        if groups is not None:
            sample = combined(sample.origin.clustered(sample, groups))
        found[gold] = _in_data_order(sample).set_axis(frame.index)
    return found


def _in_data_order(sample: Sample) -> pd.Series:
    origin, classes = sample.origin, sample.about.classes
    values = np.concatenate([sample.proxy.endog, sample.unlabeled.collect().endog])
    others = np.arange(origin.n_rows)[origin.stored][sample.unlabeled.keep]
    column = pd.Series(classes).take(values.argmax(axis=1)) if classes else pd.Series(values)
    return column.set_axis(np.concatenate([origin.labeled, others])).reindex(range(origin.n_rows))
