"""``choose_labels``, step by step as docs/mathematics/choosing.md has it."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.choosing.allocation import sizes_for
from sm_ppi.choosing.batch import LabelBatch
from sm_ppi.choosing.effects import largest_shares, squared_effects
from sm_ppi.choosing.errors import Signs, labeled_errors
from sm_ppi.choosing.history import chances_so_far, column_of, require_random_pilot
from sm_ppi.choosing.lottery import Lottery
from sm_ppi.choosing.predictors import Opinions, opinions_of
from sm_ppi.choosing.stand_in import stand_in
from sm_ppi.choosing.variables import Variables, as_numbers, order_by_value
from sm_ppi.learning.subsampling import Seed, checked_count, resolve_seed, stream
from sm_ppi.results.planning import contrast_of
from sm_ppi.sampling.clusters import require_ids, ways_of
from sm_ppi.sampling.gap_codes import refuse_gap_codes
from sm_ppi.sampling.options import Options
from sm_ppi.tables.columns import as_frame, holds_numbers
from sm_ppi.tables.containers import is_dask
from sm_ppi.tables.ids import as_codes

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
    table = _one_table(data, options)
    to_build, to_fit = _split_options(model_class, options)
    variables = Variables.of(formula, table, predicted, options.get("features"))
    opinions = {gold: opinions_of(table, given) for gold, given in variables.predictions.items()}
    is_labeled = variables.is_labeled(table)
    _require_real_labels(table, opinions, is_labeled)
    signs = _signs(table, variables, opinions)
    ids = None if groups is None else _cluster_ids(table, groups)
    order = order_by_value(_identifying(table, variables, signs, options, ids), table.index)

    plain = {name: value for name, value in to_build.items() if name not in NEED_LABELS}
    model = stand_in(partial(model_class.from_formula, **plain), table, variables, opinions, order)
    about, usable = model.model.about, model.model.sample.origin.stored
    if about.absorb and about.column_is_predicted.any() and ids is None:
        raise ValueError(
            "with absorb, a predicted regressor needs whole groups to be labeled. Pass "
            f"groups={about.absorb[0]!r}."
        )
    names, contrasts, is_aimed = _aims(model.model.exog_names, terms)
    is_usable = np.zeros(len(table), dtype=bool)
    is_usable[usable] = True
    codes = None if ids is None else _cluster_codes(ids, is_usable, order)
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
        to_build["label_prob"] = np.where(before > 0, before, np.nan)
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

    of_units = np.where(can_be_drawn, lottery.mean(after), np.inf)
    n_units = of_units.sum(where=can_be_drawn)
    loss = effects @ (n_units / np.count_nonzero(can_be_drawn) / of_units) / effects.sum(axis=1)
    after[~takes_part] = np.nan
    expected = {"aimed": is_aimed, "width": np.sqrt(loss), "random_labels": n_units / loss}
    facts = {
        "Model": model_class.__name__,
        "Rows chosen": int(selected.sum()),
        **({} if codes is None else {"Clusters chosen": n}),
        "Labeled before": int(is_labeled[usable].sum()),
        "Usable rows": int(np.count_nonzero(is_usable)),
        "Probabilities": f"{np.nanmin(after):.3g} to {np.nanmax(after):.3g}",
        "Seed": str(seed),
    }
    notes = [
        f"Against as many random {unit}, earlier labels included, in large samples. "
        + (lesson or "Without labels, the sizes of the errors are a guess."),
        "Label every chosen row. Pass label_prob to the fit, and to the next batch.",
    ]
    return LabelBatch(
        pd.Series(selected, table.index, name="selected"),
        pd.Series(after, table.index, name="label_prob"),
        pd.DataFrame(expected, index=names),
        seed,
        facts,
        notes,
    )


def _one_table(data: Any, options: Mapping[str, Any]) -> pd.DataFrame:
    if is_dask(data):
        raise ValueError(
            "choose_labels needs all rows at once, so it cannot stream a Dask DataFrame. Select "
            "the model's columns, and call .compute() on them."
        )
    if options.get("unlabeled") is not None:
        raise ValueError(
            "choose_labels marks rows of one table, so it takes no unlabeled=. Stack the two with "
            "pd.concat([data, unlabeled], ignore_index=True)."
        )
    if not len(table := as_frame(data)):
        raise ValueError("the data has no rows. Check how it was read or filtered.")
    return table


def _split_options(
    model_class: Any, options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of ``from_formula``, and those that only this model's ``fit`` has, such as ``q``."""
    of_fit = signature(model_class.fit).parameters.keys() - {"method", "cov_type", "cov_kwds"}
    to_fit = {name: value for name, value in options.items() if name in of_fit}
    to_build = {name: value for name, value in options.items() if name not in of_fit}
    if unknown := to_build.keys() - signature(model_class.from_formula).parameters.keys():
        raise TypeError(
            f"choose_labels got the unexpected argument {min(unknown)!r}. It takes those of "
            f"{model_class.__name__}.from_formula, and n, terms, groups and rng."
        )
    return to_build, to_fit


def _require_real_labels(
    table: pd.DataFrame, opinions: Mapping[str, Opinions | None], is_labeled: np.ndarray
) -> None:
    for gold, own in opinions.items() if is_labeled.any() else ():
        if own is not None:
            labels, guesses = table[gold][is_labeled], own.guess[is_labeled]
            refuse_gap_codes(labels, guesses, gold, len(table) - len(labels))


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


def _cluster_ids(table: pd.DataFrame, groups: Any) -> pd.Series:
    (name, given), *others = ways_of(groups)
    if others:
        raise ValueError(
            "choose_labels draws whole clusters of one kind. Give groups one column; the fit may "
            "still cluster in two ways."
        )
    return column_of(table, given, name).rename(name)


def _cluster_codes(ids: pd.Series, is_usable: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Numbered as they first appear in ``order``, and then one for the rows of no use."""
    codes, rows = as_codes(ids, str(ids.name)), order[is_usable[order]]
    require_ids(int(np.count_nonzero(codes[rows] < 0)), str(ids.name))
    in_order, distinct = pd.factorize(codes[rows])
    numbers = np.full(len(codes), len(distinct))
    numbers[rows] = in_order
    return numbers


def _by_unit(lines: np.ndarray, usable: slice | np.ndarray, lottery: Lottery) -> np.ndarray:
    """Lines over the usable rows, as sums over each unit of the table."""
    if isinstance(usable, np.ndarray):
        lines, given = np.zeros((len(lines), len(lottery.before))), lines
        lines[:, usable] = given
    return lines if lottery.codes is None else np.array([lottery.summed(line) for line in lines])


def _aims(names: list[str], terms: Any) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The coefficients, then any contrasts among the terms; and flags of those aimed at."""
    lines = dict(zip(names, np.eye(len(names)), strict=True))
    if terms is None:
        return names, np.eye(len(names)), np.ones(len(names), dtype=bool)
    aimed = set()
    for term in [terms] if np.isscalar(terms) else list(terms):
        contrast = contrast_of(names, term)[0]
        same = (name for name, line in lines.items() if np.array_equal(line, contrast))
        aimed.add(name := next(same, str(term)))
        lines[name] = contrast
    if not aimed:
        raise ValueError(f"terms is empty. Name some of {names}, or leave it out to aim at all.")
    return list(lines), np.array(list(lines.values())), np.array([name in aimed for name in lines])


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
