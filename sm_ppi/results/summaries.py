"""Summaries as text, HTML and LaTeX, in which users' names stay text."""

import html
import textwrap
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

_WIDTH = 78
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}  # after \\ these would be its arguments
)


def escape_latex(text: str) -> str:
    return text.translate(_LATEX)


def format_cell(value: Any) -> str:
    """Four decimals, or four digits where decimals would hide or swamp the number."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return ""
    size = abs(float(value))
    if 1e-4 <= size < 1e-3:
        return f"{value:.5f}"
    return f"{value:.4f}" if size == 0 or 1e-3 <= size < 1e6 else f"{value:.3e}"


def with_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    """Text as objects: reticulate makes a corrupt R data frame of pandas' Arrow strings."""
    return table.astype({name: object for name, dtype in table.dtypes.items() if dtype.kind == "O"})


def _cells(table: pd.DataFrame) -> list[list[str]]:
    body = [[str(row[0]), *map(format_cell, row[1:])] for row in table.itertuples()]
    return [["", *map(str, table.columns)], *body]


def _fact_cells(facts: Mapping[str, Any]) -> list[list[str]]:
    pairs = [[f"{name}:", format_cell(value)] for name, value in facts.items()]
    half = (len(pairs) + 1) // 2
    return [a + b for a, b in zip_longest(pairs[:half], pairs[half:], fillvalue=["", ""])]


class _Rendered:
    """A title, facts in two columns, tables whose index labels the rows, and notes."""

    def __init__(
        self,
        title: str,
        facts: Mapping[str, Any],
        tables: Iterable[pd.DataFrame] = (),
        notes: Iterable[str] = (),
    ) -> None:
        super().__init__()
        self.title, self.facts = title, dict(facts)
        self.frames, self.notes = list(tables), list(notes)
        self._expose()

    def _expose(self) -> None:
        """Set the attributes that users of the statsmodels base class read."""

    def _grids(self) -> list[tuple[list[list[str]], bool]]:
        """Each grid of cells, and whether its first row is a header."""
        facts = [(_fact_cells(self.facts), False)] if self.facts else []
        return facts + [(_cells(frame), True) for frame in self.frames]

    def as_text(self) -> str:
        grids = self._grids()
        widths = [[max(map(len, column)) for column in zip(*g, strict=True)] for g, _ in grids]
        width = max([_WIDTH, *(sum(w) + 2 * (len(w) - 1) for w in widths)])
        lines = [self.title.center(width).rstrip(), "=" * width]
        for (grid, has_header), sizes in zip(grids, widths, strict=True):
            gap, spare = divmod(width - sum(sizes), max(len(sizes) - 1, 1))
            for number, row in enumerate(grid):
                cells = [
                    cell.ljust(size)
                    if at == 0 or (at == 2 and not has_header)
                    else cell.rjust(size)
                    for at, (cell, size) in enumerate(zip(row, sizes, strict=True))
                ]
                cells[0] += " " * spare
                lines.append((" " * gap).join(cells).rstrip())
                if has_header and number == 0:
                    lines.append("-" * width)
            lines.append("=" * width)
        return "\n".join(lines + [textwrap.fill(note, width) for note in self.notes])

    def as_html(self) -> str:
        parts = []
        for number, (grid, has_header) in enumerate(self._grids()):
            parts.append('<table class="simpletable">')
            if number == 0:
                parts.append(f"<caption>{html.escape(self.title)}</caption>")
            for at, row in enumerate(grid):
                tags = [
                    "th" if (has_header and at == 0) or i == 0 else "td" for i in range(len(row))
                ]
                cells = (f"<{t}>{html.escape(c)}</{t}>" for t, c in zip(tags, row, strict=True))
                parts.append(f"<tr>{''.join(cells)}</tr>")
            parts.append("</table>")
        return "\n".join(parts + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self, label: str = "") -> str:
        """Needs the booktabs package, as statsmodels' tables do."""
        parts = [r"\begin{center}", rf"\textbf{{{escape_latex(self.title)}}}"]
        parts += [rf"\label{{{label}}}", ""] if label else [""]
        for grid, has_header in self._grids():
            aligns = "l" + "r" * (len(grid[0]) - 1) if has_header else "lrlr"
            rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in grid]
            if has_header:
                rows.insert(1, r"\midrule")
            parts += [rf"\begin{{tabular}}{{{aligns}}}", r"\toprule", *rows]
            parts += [r"\bottomrule", r"\end{tabular}", ""]
        parts.append(r"\end{center}")
        return "\n".join(parts + ["\n" + escape_latex(note) for note in self.notes])

    def as_csv(self) -> str:
        grids = (pd.DataFrame(grid).to_csv(header=False, index=False) for grid, _ in self._grids())
        return "\n".join(grids)

    def __repr__(self) -> str:
        return self.as_text()


class Summary(_Rendered, summary.Summary):
    """What ``summary()`` returns. ``tables`` holds the facts, then each table."""

    def _expose(self) -> None:
        self.tables = [_TextTable(grid, has_header) for grid, has_header in self._grids()]
        self.extra_txt = "\n".join(self.notes) or None

    def add_extra_txt(self, etext: Iterable[str]) -> None:
        self.notes += etext


class _TextTable(SimpleTable):
    """statsmodels' table, whose own HTML leaves names unescaped."""

    def __init__(self, grid: list[list[str]], has_header: bool) -> None:
        body = grid[1:] if has_header else grid
        headers = grid[0][1:] if has_header else None
        super().__init__([row[1:] for row in body], headers, [row[0] for row in body])
        self.grid = grid, has_header

    def _alone(self) -> _Rendered:
        alone = _Rendered("", {})
        alone._grids = lambda: [self.grid]  # type: ignore[method-assign]
        return alone

    def as_html(self, **fmt_dict: Any) -> str:
        return self._alone().as_html()

    def as_latex_tabular(self, center: bool = True, **fmt_dict: Any) -> str:
        return self._alone().as_latex()


class Summary2(_Rendered, summary2.Summary):
    """What ``summary2()`` returns: the same content, with DataFrames in ``tables``."""

    def _expose(self) -> None:
        self.tables = [pd.DataFrame(_fact_cells(self.facts)), *self.frames]
        self.extra_txt = self.notes
