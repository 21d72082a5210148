"""The rows that effects are averaged over."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sm_ppi.debias.methods import Method
from sm_ppi.formula.variables import Terms, Values, is_plain
from sm_ppi.numerics.rows import Rows, Source, Stored, Sums, both, sum_blocks
from sm_ppi.sampling.design import design_of
from sm_ppi.sampling.observed import WHOLE_DESIGN, Observed, labeled_values, observed_unlabeled
from sm_ppi.sampling.sample import Sample

_EXAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Spread:
    span: tuple[float, float]
    is_count: bool

    @property
    def varies(self) -> bool:
        return self.span[0] < self.span[1]


@dataclass(frozen=True)
class Reader:
    """Gives a block's values. It holds no rows, since Dask sends it to each partition."""

    terms: Terms
    filled: tuple[str, ...] = ()  # factors whose missing predictions were filled in the design

    def __call__(self, block: Any) -> Values:
        values, names = block.values, self.terms.names
        if WHOLE_DESIGN in values:
            columns = np.asarray(values[WHOLE_DESIGN], dtype=float).T
            return dict(zip(names, columns, strict=False))
        if self.filled and len(block):
            found = self.terms.read_back(dict(zip(names, block.exog.T, strict=False)))
            values = values | {code: found[code] for code in self.filled}
        chances = [c for c, levels in self.terms.levels.items() if levels and c in values]
        chances = [c for c in chances if values[c].dtype.kind == "f" and values[c].ndim == 1]
        return values | {code: np.c_[1 - values[code], values[code]] for code in chances}


class Population:
    """All rows, or the labeled ones if they alone have the regressors that the fit is about."""

    def __init__(self, sample: Sample, method: Method) -> None:
        about, self.sample = sample.about, sample
        has_gold_columns = bool(about.column_is_predicted[: about.n_regressors].any())
        is_gold = not method.uses_predictions or (has_gold_columns and method.uses_gold)
        rows = design_of(sample).gold if is_gold else sample.proxy
        values = labeled_values(sample, is_gold)
        self.labeled = Observed.of(rows, values)
        self.unlabeled = None if is_gold else observed_unlabeled(sample, sample.unlabeled)
        self.lacks_raw_columns = sample.proxy_values is None
        self.terms = Terms(about.layout, _distinct(about.regressors), values)
        is_filled = has_gold_columns and not is_gold and about.n_filled
        self.values = Reader(self.terms, self._filled_factors() if is_filled else ())
        self.example = self.values(self.labeled[:: 1 + len(rows) // _EXAMPLE_ROWS])
        rebuilt = self.terms.design(self.values(self.labeled), len(rows))
        if not np.allclose(rebuilt, rows.exog[:, : about.n_regressors]):
            raise ValueError(
                "the regressors' values that these results hold do not give back their design. "
                "Fit the model again."
            )

    def _filled_factors(self) -> tuple[str, ...]:
        terms = self.terms
        gold = [code for code, factor in terms.factors.items() if factor.is_gold]
        is_shared = any(len(p) > 1 and {*gold} & {*dict(p)} for _, p in terms.products)
        is_simple = all(is_plain(terms.factors[code]) and code in terms.alone for code in gold)
        if self.sample.absorbed or is_shared or not is_simple:
            raise ValueError(
                f"the naive fit filled in missing predictions in the columns of {gold}, so those "
                "rows have no values to move. Drop them, or use method='tuned'."
            )
        return tuple(gold)

    @property
    def source(self) -> Source:
        return both(self.labeled, self.unlabeled)

    def spreads(self) -> dict[str, Spread]:
        """The range of each single column of values."""
        read = self.values
        keys = [key for key, values in self.example.items() if values.ndim == 1]

        def of_block(block: Rows) -> Sums:
            if not len(block):
                return ([],)
            columns = map(read(block).__getitem__, keys)
            return ([[(v.min(), v.max(), (v != v.round()).any()) for v in columns]],)

        found = np.reshape(blocks := sum_blocks(self.source, of_block)[0], (len(blocks), -1, 3))
        spreads = dict.fromkeys(self.example, Spread((0, 1), False))
        for key, (low, high, has_fractions) in zip(keys, found.transpose(1, 2, 0), strict=True):
            is_count = low.min() >= 0 and not has_fractions.any()
            spreads[key] = Spread((low.min(), high.max()), is_count)
        return spreads

    def in_memory(self, use: str) -> Observed:
        """All the rows at once, the labeled ones first."""
        if self.unlabeled is None:
            return self.labeled
        if not isinstance(self.unlabeled, Stored):
            raise ValueError(f"{use} cannot stream a Dask DataFrame. Use at='mean' or 'overall'.")
        return self.labeled.followed_by(self.unlabeled.collect())

    def in_data_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of those rows, in the order of the data and under its index."""
        origin = self.sample.origin
        if self.unlabeled is None:
            return table if origin.labels is None else table.set_axis(origin.labels)
        others = np.arange(origin.n_rows)[origin.stored][self._kept]
        table = table.set_axis(np.concatenate([origin.labeled, others])).sort_index()
        return table if origin.index is None else table.set_axis(origin.index[table.index])

    @property
    def _kept(self) -> slice | np.ndarray:
        return slice(None) if (keep := self.sample.unlabeled.keep) is None else keep

    def with_absorbed(self, key: str) -> tuple[np.ndarray, list[np.ndarray]]:
        """One column of values, and the codes of the absorbed factors on the same rows."""
        factors = [
            labeled if self.unlabeled is None else np.concatenate([labeled, stored[self._kept]])
            for labeled, stored in self.sample.absorbed
        ]
        values = self.values(self.in_memory("absorb"))[key]
        return values, [np.unique(codes, return_inverse=True)[1] for codes in factors]


def _distinct(names: list[str]) -> list[str]:
    """An array's columns may share a name, and must not share their values."""
    counts = pd.Series(names).groupby(names).cumcount()
    return [f"{name}.{count}" if count else name for name, count in zip(names, counts, strict=True)]
