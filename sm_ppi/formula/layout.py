"""The columns that a formula's terms stand for."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy

from sm_ppi.formula.factors import Coded, Factor
from sm_ppi.formula.parsing import Terms
from sm_ppi.numerics.lazy_matrix import LazyMatrix, Product
from sm_ppi.tables.columns import as_frame, complete_rows, require_columns, require_width


@dataclass(frozen=True)
class Layout:
    """patsy's ``DesignInfo`` as plain data, which can be pickled."""

    factors: dict[str, Factor]
    terms: dict[tuple[str, ...], list[Product]]
    names: list[str]

    @classmethod
    def plan(
        cls, terms: Terms, factors: Mapping[str, Factor], values: Mapping[str, Any]
    ) -> "Layout":
        used = {code: factors[code] for term in terms for code in term}
        if "Intercept" in used and () in terms:
            raise ValueError(
                "the column 'Intercept' clashes with the constant. Drop it, or add 0 +."
            )
        least = 0
        for term in terms:
            least += math.prod(
                len(f.levels) - 1 if f.levels else f.width for f in (used[code] for code in term)
            )
            require_width(least, ":".join(term))
        # One made-up row lets patsy lay out the columns from the factors' levels and widths.
        examples = {
            code: patsy.builtins.C(f.levels[:1], values[code].contrast, f.levels)
            if isinstance(values[code], Coded) and f.levels
            else np.zeros((1, f.width))
            for code, f in used.items()
        }
        term_list = [patsy.Term([patsy.LookupFactor(code) for code in term]) for term in terms]
        try:
            (info,) = patsy.design_matrix_builders(
                [term_list], lambda: iter([examples]), patsy.EvalEnvironment([])
            )
        except patsy.PatsyError as error:
            raise ValueError(f"the formula cannot be coded: {error}") from None
        require_width(len(info.column_names), info.describe())
        coded = {
            tuple(factor.name() for factor in term.factors): [
                [(f.name(), getattr(s.contrast_matrices.get(f), "matrix", None)) for f in s.factors]
                for s in subterms
            ]
            for term, subterms in info.term_codings.items()
        }
        return cls(used, coded, info.column_names)

    def without_intercept(self) -> "Layout":
        terms = {term: products for term, products in self.terms.items() if term}
        return Layout(self.factors, terms, [name for name in self.names if name != "Intercept"])

    @property
    def products(self) -> list[Product]:
        return [product for products in self.terms.values() for product in products]

    def width(self, product: Product) -> int:
        return math.prod(self.factors[c].width if m is None else m.shape[1] for c, m in product)

    def matrix(self, values: Mapping[str, np.ndarray], n_rows: int) -> LazyMatrix:
        return LazyMatrix(self.products, values, (n_rows, len(self.names)))

    def build(self, data: Any) -> pd.DataFrame:
        """The design of new rows, with NaN in a row that lacks a value."""
        is_record = isinstance(data, pd.Series | dict)
        is_one_row = is_record and not any(map(np.ndim, dict(data).values()))
        frame = pd.DataFrame([data]) if is_one_row else as_frame(data)
        complete = np.ones(len(frame), dtype=bool)
        for factor in self.factors.values():
            require_columns(frame.columns, factor.columns, "the new data")
            if not factor.is_rowwise:
                raise ValueError(
                    f"the term {factor.code!r} depends on other rows, so it would mean something "
                    "else in new data. Compute it as a column before fitting."
                )
            complete &= complete_rows(frame, factor.required)
        design = np.full((len(frame), len(self.names)), np.nan)
        if complete.any():
            rows = frame[complete].reset_index(drop=True)
            values = {code: f.encode_finite(f.values(rows)) for code, f in self.factors.items()}
            design[complete] = self.matrix(values, len(rows))[:]
        return pd.DataFrame(design, index=frame.index, columns=self.names)

    def design_info(self) -> patsy.DesignInfo:
        """What statsmodels reads to test whole terms and pairs of levels."""
        handles = {code: patsy.EvalFactor(code) for code in self.factors}
        infos = {
            handles[code]: patsy.FactorInfo(handles[code], "numerical", {}, num_columns=f.width)
            if f.levels is None
            else patsy.FactorInfo(handles[code], "categorical", {}, categories=f.levels)
            for code, f in self.factors.items()
        }

        def subterm(product: Product) -> patsy.SubtermInfo:
            contrasts = {
                handles[code]: patsy.ContrastMatrix(matrix, [""] * matrix.shape[1])
                for code, matrix in product
                if matrix is not None
            }
            return patsy.SubtermInfo(
                [handles[c] for c, _ in product], contrasts, self.width(product)
            )

        codings = OrderedDict(
            (patsy.Term([handles[code] for code in term]), [subterm(p) for p in products])
            for term, products in self.terms.items()
        )
        return patsy.DesignInfo(self.names, infos, codings)
