"""``choose_labels``, step by step as docs/mathematics/choosing.md has it."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.choosing.allocation import sizes_for
from sm_ppi.choosing.arguments import (
    aims_of,
    cluster_codes,
    cluster_ids,
    one_table,
    refuse_coded_labels,
    split_options,
)
from sm_ppi.choosing.batch import LabelBatch, against_random, notes_on
from sm_ppi.choosing.effects import largest_shares, squared_effects
from sm_ppi.choosing.errors import Signs, labeled_errors
from sm_ppi.choosing.history import chances_so_far, column_of, require_random_pilot
from sm_ppi.choosing.lottery import Lottery
from sm_ppi.choosing.predictors import Opinions, opinions_of
from sm_ppi.choosing.stand_in import stand_in
from sm_ppi.choosing.variables import Variables, as_numbers, order_by_value
from sm_ppi.learning.subsampling import Seed, checked_count, resolve_seed, stream
from sm_ppi.sampling.options import Options
from sm_ppi.tables.columns import holds_numbers

NEED_LABELS = ("label_prob", "features", "learner")  # options that a stand-in goes without
ROWS_TO_RANK = 2000


def choose_labels(
    model_class: Any,
    formula: str,
    data: Any,
    predicted: Any,
    n: int,
    terms: Any,
    groups: Any,
    rng: Seed,
    options: Mapping[str, Any],
) -> LabelBatch:
    n, seed = checked_count(n, "n", 1), resolve_seed(rng)
    table = one_table(data, options)
    to_build, to_fit = split_options(model_class, options)
    variables = Variables.of(formula, table, predicted, options.get("features"))
    opinions = {gold: opinions_of(table, given) for gold, given in variables.predictions.items()}
    is_labeled = variables.is_labeled(table)
    refuse_coded_labels(table, opinions, is_labeled)
    signs = _signs(table, variables, opinions)
    ids = None if groups is None else cluster_ids(table, groups)
    order = order_by_value(_identifying(table, variables, signs, options, ids), table.index)

    plain = {name: value for name, value in to_build.items() if name not in NEED_LABELS}
    model = stand_in(model_class, plain, table, variables, opinions, order)
    about, usable = model.model.about, model.model.sample.origin.stored
    if about.absorb and about.column_is_predicted.any() and ids is None:
        raise ValueError(
            "with absorb, a predicted regressor needs whole groups to be labeled. Pass "
            f"groups={about.absorb[0]!r}."
        )
    names, contrasts, is_aimed = aims_of(model.model.exog_names, terms)
    is_usable = np.zeros(len(table), dtype=bool)
    is_usable[usable] = True
    codes = None if ids is None else cluster_codes(ids, is_usable, order)
    label_prob = options.get("label_prob")
    before = chances_so_far(table, label_prob, is_labeled, is_usable, codes)
    if label_prob is None and is_labeled[usable].any():
        require_random_pilot(model.model.sample, is_labeled, codes)

    # Rows that an earlier batch could use, and this model cannot, keep their probabilities.
    takes_part = ~np.isnan(before) if codes is None else is_usable
    lottery = Lottery(np.where(takes_part, before, 0), is_labeled & takes_part, codes)
    can_be_drawn = lottery.summed(is_usable).astype(bool)
    unit = "rows" if codes is None else "clusters"
    _require_enough(n, lottery.is_open & can_be_drawn, unit)

    errors, lesson = signs.before_labels(), None
    if is_labeled[usable].any():
        to_build["label_prob"] = np.where(is_labeled, before, np.nan)
        to_fit |= {} if ids is None else {"cov_kwds": {"groups": codes}}
        to_fit |= {"rng": seed} if "rng" in signature(model_class.fit).parameters else {}
        build = partial(model_class.from_formula, formula, table, predicted, **to_build)
        errors, lesson = _learned(build, to_fit, signs, errors, order, codes)

    effects = squared_effects(model, contrasts)
    leverages = _by_unit(largest_shares(effects)[None], usable, lottery)[0]
    if errors is not None:
        effects *= errors[usable]
    effects = _by_unit(effects, usable, lottery)
    units = order if codes is None else np.arange(len(leverages))
    sizes = sizes_for(effects if is_aimed.all() else effects[is_aimed], can_be_drawn, units)
    # The count of labels keeps the batches of one seed independent.
    generator = stream(seed, int(np.count_nonzero(is_labeled)))
    selected, after = lottery.drawn(sizes, leverages, n, units, generator)

    expected = against_random(effects, lottery.mean(after), can_be_drawn)
    after[~takes_part] = np.nan
    facts = {
        "Model": model_class.__name__,
        "Rows chosen": int(selected.sum()),
        **({} if codes is None else {"Clusters chosen": n}),
        "Labeled before": int(is_labeled[usable].sum()),
        "Usable rows": int(np.count_nonzero(is_usable)),
        "Probabilities": f"{np.nanmin(after):.3g} to {np.nanmax(after):.3g}",
        "Seed": str(seed),
    }
    return LabelBatch(
        pd.Series(selected, table.index, name="selected"),
        pd.Series(after, table.index, name="label_prob"),
        pd.DataFrame({"aimed": is_aimed, **expected}, index=names),
        seed,
        facts,
        notes_on(model.model.sample, selected | is_labeled, unit, lesson),
    )


def _signs(
    table: pd.DataFrame, variables: Variables, opinions: Mapping[str, Opinions | None]
) -> Signs:
    given = [own for own in opinions.values() if own is not None]
    return Signs(
        [own.level for own in given],
        [own.disagreement for own in given if own.disagreement is not None],
        [as_numbers(table[name]) for name in variables.features if holds_numbers(table[name])],
    )


def _identifying(
    table: pd.DataFrame,
    variables: Variables,
    signs: Signs,
    options: Mapping[str, Any],
    ids: pd.Series | None,
) -> Iterator[np.ndarray]:
    """The columns in which rows must agree to be interchangeable."""
    yield from (as_numbers(table[name]) for name in variables.known)
    yield from (*signs.levels, *signs.doubts, *signs.features)
    roles = ("weights", "label_prob", "absorb", "offset", "exposure")
    per_row: dict[str, Any] = {role: options.get(role) for role in roles}
    for role, given in Options(**per_row).given().items():
        yield as_numbers(column_of(table, given, role))
    yield from (as_numbers(table[gold]) for gold in variables.predictions if gold in table)
    if ids is not None:
        yield as_numbers(ids)


def _by_unit(lines: np.ndarray, usable: slice | np.ndarray, lottery: Lottery) -> np.ndarray:
    """Lines over the usable rows, as sums over each unit of the table."""
    if isinstance(usable, np.ndarray):
        lines, given = np.zeros((len(lines), len(lottery.before))), lines
        lines[:, usable] = given
    return lines if lottery.codes is None else np.array([lottery.summed(line) for line in lines])


def _require_enough(n: int, is_open: np.ndarray, unit: str) -> None:
    if n > (count := np.count_nonzero(is_open)):
        hint = " With groups, n counts clusters." if unit == "clusters" else ""
        raise ValueError(
            f"n is {n:,}, but only {count:,} usable {unit} lack labels. Choose fewer.{hint}"
        )


def _learned(
    build: Any,
    to_fit: Mapping[str, Any],
    signs: Signs,
    guessed: np.ndarray | None,
    order: np.ndarray,
    codes: np.ndarray | None,
) -> tuple[np.ndarray | None, str]:
    """Each row's expected squared error, and what the summary says of it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of intervals, which are not used
            at, squares = labeled_errors(build().fit(**to_fit))
    except ValueError as error:
        return guessed, f"The labels so far allow no fit, so errors' sizes are a guess: {error}"
    if len(at) < 2 or not (signs.levels or signs.features):
        return guessed, "Nothing tells where errors are large, so they are taken to be alike."
    if codes is None:
        codes = np.empty_like(order)
        codes[order] = np.arange(len(order))
    some = order[:: max(len(order) // ROWS_TO_RANK, 1)]
    learned = signs.learned(at, squares, codes[at], some)
    return learned, f"The sizes of the errors are learned from {len(at):,} labels."
