"""A laid-out table as Markdown or a wide CSV. `latex.py` sets it for a paper."""

from dataclasses import dataclass, replace
from functools import cached_property
from string import ascii_lowercase
from typing import NamedTuple

import pandas as pd

from lfr.report.escapes import as_markdown
from lfr.report.marks import UNMARKED, Marks
from lfr.report.words import joined


class Cell(NamedTuple):
    value: str  # a number with its signs, or words
    note: str = ""
    marks: Marks = UNMARKED
    rank: int = 0  # 1 is bold, and 2 underlined
    std: str = ""
    details: tuple[str, ...] = ()  # such as an interval
    stars: str = ""

    @property
    def text(self) -> str:
        number = f"{self.value} ± {self.std}" if self.std else self.value
        return " ".join([number + self.stars, *self.details])

    @property
    def footnote(self) -> str:
        note = self.note and f"{self.note.rstrip('.')}."
        return joined(note, self.marks.warning_note()) if self.marks.warnings else note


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
    sources: str = ""  # they are not for LaTeX, as a paper has its own references
    label: str = ""  # in LaTeX, if that is not its name

    def numbered(self, number: int) -> "Grid":
        """A copy that is told from others of its name."""
        return replace(
            self, name=f"{self.name}_{number}", label=f"{self.label or self.name}_{number}"
        )

    @property
    def title(self) -> str:
        return f"Table {self.number}: {self.caption}" if self.number else self.caption

    @property
    def header(self) -> list[str]:
        return [*self.side, *self.columns]

    @cached_property
    def footnotes(self) -> dict[str, str]:
        """The letter of each footnote."""
        texts = dict.fromkeys(cell.footnote for line in self.lines for cell in line)
        return {text: _letters(n) for n, text in enumerate(filter(None, texts))}

    @property
    def full_note(self) -> str:
        marks = Marks.of(cell.marks for line in self.lines for cell in line)
        return joined(self.note, marks.approximation_note())

    def frame(self) -> pd.DataFrame:
        """The wide CSV. It has no footnotes, so each stands in its cell."""
        lines = [[joined(c.text, c.note and f"({c.note})") for c in line] for line in self.lines]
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
    title = f"**{as_markdown(grid.title)}**"
    return (
        joined(
            title, body, as_markdown(grid.full_note), *notes, as_markdown(grid.sources), by="\n\n"
        )
        + "\n"
    )
