"""A laid-out table as Markdown, LaTeX or a wide CSV. Users' text stays text in each."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from string import ascii_lowercase
from typing import NamedTuple

import pandas as pd

from lfr.report.chart import sentences
from lfr.report.escapes import as_latex, as_markdown, without_folders
from lfr.report.rows import UNMARKED, Marks

DASH = "–"
#: In points: the text width of LaTeX's `article`, and on each side of a column the least margin
#: and the room for bold type or a footnote's letter.
PAGE, LEAST_MARGIN, SLACK = 345, 1.5, 0.7
LINES_PER_PAGE = 56
#: Ever narrower: the letters in a line of a label, a header and a figure, and whether to stack.
WRAPPINGS = ((99, 99, 99, False), (30, 12, 30, False), (18, 7, 16, True), (18, 7, 9, True))


class Cell(NamedTuple):
    text: str
    note: str = ""
    marks: Marks = UNMARKED
    rank: int = 0  # 1 is bold, and 2 underlined

    @property
    def footnote(self) -> str:
        if not self.note and not self.marks.doubts:
            return ""
        note = f"{self.note.rstrip('.')}." if self.note else ""
        return sentences([note, self.marks.doubt_note()]) if self.marks.doubts else note


def _letters(number: int) -> str:
    return (_letters(number // 26 - 1) if number >= 26 else "") + ascii_lowercase[number % 26]


@dataclass(frozen=True)
class Grid:
    name: str
    caption: str
    side: list[str]  # the headers of the columns that say what a line is about
    columns: list[str]
    lines: list[list[Cell]]
    note: str = ""
    number: int = 0  # in the paper

    @property
    def title(self) -> str:
        return f"Table {self.number}: {self.caption}" if self.number else self.caption

    @property
    def header(self) -> list[str]:
        return [*self.side, *self.columns]

    @property
    def headings(self) -> int:
        """How many of a line's labels LaTeX sets above it, to leave their columns to figures."""
        return max(0, min(2, len(self.side) - 1))

    @cached_property
    def footnotes(self) -> dict[str, str]:
        """The letter of each."""
        texts = dict.fromkeys(c.footnote for line in self.lines for c in line)
        return {text: _letters(n) for n, text in enumerate(filter(None, texts))}

    @property
    def full_note(self) -> str:
        marks = Marks.of(cell.marks for line in self.lines for cell in line)
        return sentences([self.note, marks.approximation_note()])

    def frame(self) -> pd.DataFrame:
        """A CSV has no footnotes, so each stands in its cell."""
        lines = [
            [f"{cell.text} ({cell.note})" if cell.note else cell.text for cell in line]
            for line in self.lines
        ]
        return pd.DataFrame(lines, columns=self.header)


def markdown(grid: Grid) -> str:
    def shown(cell: Cell) -> str:
        text = ("{}", "**{}**", "<ins>{}</ins>")[cell.rank].format(as_markdown(cell.text))
        letter = grid.footnotes.get(cell.footnote)
        return f"{text}<sup>{letter}</sup>" if letter else text

    rows = [list(map(as_markdown, grid.header)), ["---" for _ in grid.header]]
    rows += [list(map(shown, line)) for line in grid.lines]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows) if grid.lines else "No rows yet."
    notes = [f"<sup>{n}</sup> {as_markdown(text)}" for text, n in grid.footnotes.items()]
    parts = [f"**{as_markdown(grid.title)}**", body, as_markdown(grid.full_note), *notes]
    return "\n\n".join(filter(None, parts)) + "\n"


@cache
def _wrapped(text: str, limit: int, *, stack: bool = False) -> list[str]:
    """With `stack`, a figure stands above its ± or its interval."""
    text = " ".join(without_folders(text).split())
    if stack and (figure := re.match(r"(-?\d\S*(?: to \S+)?) (± \S+|\[.*\])(.*)", text)):
        return [figure[1] + figure[3], *_wrapped(figure[2], limit)]
    words = re.findall(r"\S{1,18}(?!\S)|\S{0,17}[=/._]|\S{18}", text)  # none is longer than 18
    if len(text) > limit:
        return textwrap.wrap(" ".join(words), limit, break_long_words=False)
    return [text]


@cache
def _width(text: str) -> float:
    """Roughly, in 7-point type."""
    widths = (2.6 if c in " .,:ijlt" else 6.1 if c.isupper() or c in "±≈=mw" else 4.1 for c in text)
    return sum(widths)


def _fitted(grid: Grid) -> tuple[list[list[list[str]]], float]:
    """The header's and each line's cells, wrapped no more than needed, and the margin left."""
    side = len(grid.side)
    for label, title, figure, stack in WRAPPINGS:
        rows = [[_wrapped(text, title) for text in grid.header]]
        for line in grid.lines:
            rows.append([_wrapped(cell.text, label) for cell in line[:side]])
            rows[-1] += [_wrapped(cell.text, figure, stack=stack) for cell in line[side:]]
        columns = list(zip(*rows, strict=True))[grid.headings :]
        width = sum(max(_width(text) for cell in column for text in cell) for column in columns)
        if (margin := (PAGE - width) / (2 * len(columns) or 1) - SLACK) >= LEAST_MARGIN:
            break
    return rows, margin


def _pieces(grid: Grid) -> Iterator[Grid]:
    """Type is never shrunk. What does not wrap on to a page is cut, by columns and by lines."""
    (rows, margin), side, half = _fitted(grid), len(grid.side), len(grid.columns) // 2
    if margin < LEAST_MARGIN and half:
        for part in (slice(half), slice(half, None)):
            lines = [line[:side] + line[side:][part] for line in grid.lines]
            lines = [line for line in lines if any(cell.text != DASH for cell in line[side:])]
            yield from _pieces(replace(grid, columns=grid.columns[part], lines=lines))
        return
    first, used, notes = 0, 0, {grid.full_note}
    for index, line in enumerate(grid.lines):
        if index > first and used + sum(map(_width, notes)) / PAGE > LINES_PER_PAGE:
            yield replace(grid, lines=grid.lines[first:index])
            first, used, notes = index, 0, {grid.full_note}
        used += max(map(len, rows[index + 1][grid.headings :]))
        used += 2 if line[: grid.headings] != grid.lines[index - 1][: grid.headings] else 0
        notes |= {cell.footnote for cell in line}
    yield replace(grid, lines=grid.lines[first:])


def _tabular(grid: Grid) -> Iterator[str]:
    def shown(cell: Cell, texts: list[str]) -> str:
        first, *rest = (as_latex(text).replace(r"$\pm$ 0", r"$\pm$\,0") for text in texts)
        if cell.rank:
            style = ("textbf", "underline")[cell.rank - 1]
            first = re.sub(r"^\S+( to \S+)?", rf"\\{style}{{\g<0>}}", first)
        if letter := grid.footnotes.get(cell.footnote):
            first += rf"\raisebox{{.4ex}}{{\textit{{{letter}}}}}"
        text = r"\\".join([first, *rest])
        return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}" if rest else text

    (rows, margin), skip = _fitted(grid), grid.headings
    count, above = max(1, len(grid.header) - skip), None
    yield rf"\setlength{{\tabcolsep}}{{{min(6, max(LEAST_MARGIN, margin)):.1f}pt}}"
    yield rf"\begin{{tabular}}{{{'l' * count}}}\toprule"
    yield " & ".join(map(shown, map(Cell, grid.header), rows[0][skip:])) + r" \\"
    for line, row in zip(grid.lines, rows[1:], strict=True):
        if (heading := ", ".join(cell.text for cell in line[:skip])) != above:
            yield r"\midrule"
            for text in _wrapped(heading, 70) if heading else ():
                yield rf"\multicolumn{{{count}}}{{l}}{{\textit{{{as_latex(text)}}}}} \\"
        yield " & ".join(map(shown, line[skip:], row[skip:])) + r" \\"
        above = heading
    yield r"\bottomrule\end{tabular}"


def latex(grid: Grid) -> str:
    """It needs the booktabs package. No type is under 7 points, so a footnote's is full size."""
    out = []
    for number, piece in enumerate([grid] if grid.number else _pieces(grid), 1):
        notes = [rf"(\textit{{{n}}})~{as_latex(text)}" for text, n in piece.footnotes.items()]
        out += [
            r"\begin{table}",
            rf"\caption{{{as_latex(grid.caption)}{' (continued)' if number > 1 else ''}.}}",
            rf"\label{{tab:{grid.name}{f'_part_{number}' if number > 1 else ''}}}",
            r"\centering\fontsize{7}{7.6}\selectfont\smallskip",
            *_tabular(piece),
            r"\par\smallskip\raggedright " + sentences([as_latex(piece.full_note), *notes]),
            r"\end{table}",
        ]
        if number % 10 == 0:  # LaTeX holds back only so many floats
            out.append(r"\clearpage")
    return "\n".join(out) + "\n"
