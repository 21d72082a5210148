"""Predictions so far beyond the labels that these cannot vouch for them, such as a code of -999.

They are set aside and filled in like missing ones, on labeled and unlabeled rows alike.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sm_ppi.numerics.reach import limits
from sm_ppi.numerics.rows import Rows, Source, Sums
from sm_ppi.sampling.filling import Filler
from sm_ppi.sampling.sample import Sample


class Screened:
    """A source without gross predictions. Each pass over it counts them, as ``n_set_aside``."""

    def __init__(self, sample: Sample, source: Source) -> None:
        about, gold, proxy = sample.about, sample.gold, sample.proxy
        self.source, self.n_set_aside = source, 0
        found = {
            at: limits(gold.exog[:, at], proxy.exog[:, at])
            for at in np.flatnonzero(about.column_is_predicted).tolist()
        }
        is_unbounded = about.outcome_is_predicted and not about.classes
        of_outcome = limits(gold.endog, proxy.endog) if is_unbounded else None
        self.screen = _Screen(proxy, about.column_is_predicted, found, of_outcome)

    def total(self, add_up: Callable[[Iterable[Rows]], Sums]) -> Sums:
        *sums, self.n_set_aside = self.source.total(partial(self.screen.counting, add_up))
        return tuple(sums)


@dataclass(frozen=True)
class _Screen:
    labeled: Rows
    is_predicted: np.ndarray
    of_columns: dict[int, tuple[float, float]]
    of_outcome: tuple[float, float] | None

    def _blanked(self, rows: Rows) -> tuple[Rows, int]:
        def is_outside(values: np.ndarray, low: float, high: float) -> Any:
            is_within = low <= values.min(initial=high) and values.max(initial=low) <= high
            return False if is_within else (values < low) | (values > high)

        in_outcome = self.of_outcome is not None and is_outside(rows.endog, *self.of_outcome)
        in_design: Any = False
        for at, ends in self.of_columns.items():
            in_design = in_design | is_outside(rows.exog[:, at], *ends)
        if in_design is not False:  # one wrong prediction spoils each term that it enters
            rows = replace(
                rows, exog=np.where(in_design[:, None] & self.is_predicted, np.nan, rows.exog)
            )
        if in_outcome is not False:
            rows = replace(rows, endog=np.where(in_outcome, np.nan, rows.endog))
        return rows, int(np.count_nonzero(in_outcome | in_design))

    @cached_property
    def _fill(self) -> Filler:
        labeled = self._blanked(self.labeled)[0]
        span = np.nanmin(labeled.endog), np.nanmax(labeled.endog)
        domain = (-np.inf, np.inf) if self.of_outcome is None else span
        return Filler.fit(labeled, labeled, self.is_predicted, domain)

    def __call__(self, rows: Rows) -> tuple[Rows, int]:
        blanked, count = self._blanked(rows)
        if not count:
            return rows, 0
        if self.of_columns:
            filled = self._fill(blanked)  # which clips all outcomes, so the others are put back
            endog = np.where(np.isnan(blanked.endog), filled.endog, rows.endog)
            return replace(filled, endog=endog), count
        gross = blanked[at := np.flatnonzero(np.isnan(blanked.endog))]
        blanked.endog[at] = self._fill(replace(gross, exog=np.asarray(gross.exog))).endog
        return blanked, count

    def counting(self, add_up: Callable[[Iterable[Rows]], Sums], blocks: Iterable[Rows]) -> Sums:
        counts = []

        def screened() -> Iterator[Rows]:
            for rows, count in map(self, blocks):
                counts.append(count)
                yield rows

        return *add_up(screened()), sum(counts)
