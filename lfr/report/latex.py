"""A laid-out table as LaTeX floats. It needs the booktabs package. No number is ever wrapped."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, zip_longest
from typing import NamedTuple

from lfr.report.escapes import as_latex, one_line
from lfr.report.typesetting import Cell, Grid
from lfr.report.words import DASH, joined

#: Widths in points: the text of NeurIPS, which the paper's tables fit; that of `article`, which the
#: others fit; and one of two columns, beyond which a table spans both.
PAPER_WIDTH = 397
ARTICLE_WIDTH = 345
COLUMN_WIDTH = 220
LEAST_PADDING = 2  # on each side of a column
LINES_PER_PAGE = 48


class _Style(NamedTuple):
    size: int  # of the type, in points
    letters: int  # in a line of a header. A label has twice as many.
    is_tight: bool  # "0.837±.008", with any interval on a line below


STYLES = [_Style(8, 99, False), _Style(8, 12, False), _Style(8, 9, True), _Style(7, 7, True)]


@cache
def _width(text: str) -> float:
    """The width of a text in ems of Computer Modern, roughly."""
    narrow = sum(letter in " .,:[]()fijlt" for letter in text)
    wide = sum(letter.isupper() or letter in "±≈%=-mw" for letter in text)
    return 0.3 * narrow + 0.82 * wide + 0.53 * (len(text) - narrow - wide)


@cache
def _wrapped(text: str, letters: int) -> list[str]:
    pieces = textwrap.wrap(one_line(text), letters, break_long_words=False)
    return [part for piece in pieces for part in textwrap.wrap(piece, max(18, letters))] or [""]


def _headings(grid: Grid) -> int:
    """How many of a line's labels stand above it, to leave their columns to the numbers."""
    return max(0, min(2, len(grid.side) - 1))


def _texts(grid: Grid, style: _Style, column: int, cell: Cell) -> list[str]:
    """The text of a cell in the body, line by line."""
    if column < len(grid.side):
        return _wrapped(cell.value, 2 * style.letters)
    if style.is_tight:
        std = cell.std.removeprefix("0") if len(cell.std) > 4 else cell.std  # .008, but 0.8
        return [joined(cell.value, std, by="±") + cell.stars, *cell.details]
    return [cell.text]


def _table_width(grid: Grid, style: _Style) -> float:
    width = -2.0 * LEAST_PADDING
    for column in range(_headings(grid), len(grid.header)):
        ems = [*map(_width, _wrapped(grid.header[column], style.letters))]
        for cell in {line[column] for line in grid.lines}:
            extra = 0.37 * (cell.rank == 1) + 0.45 * bool(cell.footnote)
            ems.append(extra + max(map(_width, _texts(grid, style, column, cell))))
        # Computer Modern's smaller sizes are wider for their height.
        width += max(ems) * (style.size + 8) / 2 + 2 * LEAST_PADDING
    return width


def _floats(grid: Grid, page: int) -> Iterator[tuple[Grid, _Style]]:
    """The grid in the roomiest style that fits. It is cut by columns and by lines if it must be."""
    fitting = [style for style in STYLES if _table_width(grid, style) <= page]
    # Columns of intervals run together unless they have twice the least padding.
    spare = 2 * LEAST_PADDING * len(grid.header)
    airy = [style for style in fitting if _table_width(grid, style) + spare <= page]
    has_details = any(cell.details for line in grid.lines for cell in line)
    if has_details and not grid.number:
        fitting = airy or fitting
    style = next(iter(fitting), None)
    side = len(grid.side)
    half = len(grid.columns) // 2
    if not style and half and not grid.number:  # each of the paper's is one float
        for part in (slice(half), slice(half, None)):
            lines = [line[:side] + line[side:][part] for line in grid.lines]
            lines = [line for line in lines if any(cell.value != DASH for cell in line[side:])]
            yield from _floats(replace(grid, columns=grid.columns[part], lines=lines), page)
        return
    style = style or STYLES[-1]
    skip = _headings(grid)
    lines = []
    height = 0
    notes = {grid.full_note}
    for line in grid.lines:
        if lines and height + sum(map(_width, notes)) * style.size / page > LINES_PER_PAGE:
            yield replace(grid, lines=lines), style
            lines = []
            height = 0
            notes = {grid.full_note}
        height += max(len(_texts(grid, style, *cell)) for cell in [*enumerate(line)][skip:])
        height += 2 if not lines or line[:skip] != lines[-1][:skip] else 0
        notes |= {cell.footnote for cell in line}
        lines.append(line)
    yield replace(grid, lines=lines), style


def _marked(grid: Grid, cell: Cell, texts: list[str]) -> list[str]:
    """The lines of a cell as LaTeX, with its rank and its footnote's letter."""
    first, *rest = map(as_latex, texts)
    if cell.rank:
        value = as_latex(cell.value)
        first = rf"\{('textbf', 'underline')[cell.rank - 1]}{{{value}}}{first.removeprefix(value)}"
    if cell.footnote:
        first += rf"\raisebox{{.4ex}}{{\textit{{{grid.footnotes[cell.footnote]}}}}}"
    return [first, *rest]


def _rows(cells: Iterable[Iterable[str]]) -> Iterator[str]:
    return (" & ".join(row) + r" \\" for row in zip_longest(*cells, fillvalue=""))


def _float(grid: Grid, style: _Style, page: int, number: int) -> Iterator[str]:
    skip = _headings(grid)
    count = max(1, len(grid.header) - skip)
    width = _table_width(grid, style)
    page, kind = (COLUMN_WIDTH, "table") if width <= COLUMN_WIDTH else (page, "table*")
    padding = min(6, LEAST_PADDING + max(0, page - width) / (2 * count))
    yield rf"\begin{{{kind}}}"
    yield rf"\caption{{{as_latex(grid.caption)}{' (continued)' if number > 1 else ''}.}}"
    yield rf"\label{{tab:{grid.label or grid.name}{f'_part_{number}' if number > 1 else ''}}}"
    yield rf"\centering\fontsize{{{style.size}}}{{{style.size + 1.5}}}\selectfont\smallskip"
    yield rf"\setlength{{\tabcolsep}}{{{padding:.1f}pt}}"
    yield rf"\begin{{tabular}}{{@{{}}{'l' * count}@{{}}}}\toprule"
    yield from _rows(map(as_latex, _wrapped(text, style.letters)) for text in grid.header[skip:])
    for heading, lines in groupby(grid.lines, lambda line: [cell.value for cell in line[:skip]]):
        yield r"\midrule"
        for text in filter(None, _wrapped(", ".join(heading), page // 5)):
            yield rf"\multicolumn{{{count}}}{{@{{}}l@{{}}}}{{\textit{{{as_latex(text)}}}}} \\"
        for line in lines:
            cells = [*enumerate(line)][skip:]
            yield from _rows(_marked(grid, c, _texts(grid, style, n, c)) for n, c in cells)
    yield r"\bottomrule\end{tabular}"
    notes = [rf"(\textit{{{n}}})~{as_latex(text)}" for text, n in grid.footnotes.items()]
    yield r"\par\smallskip\raggedright " + joined(as_latex(grid.full_note), *notes)
    yield rf"\end{{{kind}}}"
    if number % 10 == 0:  # LaTeX holds back only so many floats
        yield r"\clearpage"


def latex(grid: Grid) -> str:
    page = PAPER_WIDTH if grid.number else ARTICLE_WIDTH
    floats = enumerate(_floats(grid, page), 1)
    return "".join(f"{line}\n" for n, part in floats for line in _float(*part, page, n))
