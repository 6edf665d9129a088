"""A table as entries, and its forms: CSV with every variant, Markdown and LaTeX with one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from lfr.experiment.store import Row
from lfr.report.paper import title
from lfr.report.variants import Variant

NOT_RUN = "not run"
UNDEFINED = "undefined"  # it ran, but there was nothing to measure


@dataclass(frozen=True)
class Entry:
    line: dict[str, str]  # what its line of the table is about, such as the dataset
    column: str
    status: str = NOT_RUN  # or ok, partial (some runs failed), failed, skipped, undefined
    mean: float | None = None
    std: float | None = None  # the sample standard deviation over runs
    runs: int = 0
    settings: str = ""
    reason: str = ""
    paper: float | None = None
    extra: dict[str, float | str | None] = field(default_factory=dict)
    digits: int = 3

    @property
    def difference(self) -> float | None:
        return None if self.mean is None or self.paper is None else self.mean - self.paper

    def text(self) -> str:
        def number(value: float | str | None, sign: str = "") -> str:
            return f"{value:{sign}.{self.digits}f}"

        words = [self.status if self.mean is None else number(self.mean)]
        if self.std is not None:
            words.append(f"± {number(self.std)}")
        if self.extra.get("low") is not None:
            words.append(f"[{number(self.extra['low'])}, {number(self.extra['high'])}]")
        if self.status == "partial":
            words.append("(partial)")
        if self.paper is not None:
            gap = "" if self.difference is None else f", {number(self.difference, '+')}"
            words.append(f"(paper {number(self.paper)}{gap})")
        return " ".join(words)


def summarise(variant: Variant, value: Callable[[Row], float | None]) -> dict[str, Any]:
    """The fields of an `Entry` that come from its rows."""
    values = [found for row in variant.finished if (found := value(row)) is not None]
    others = [row for row in variant.rows if row["status"] != "ok"]
    unfinished = min(
        (row["status"] for row in others), default=UNDEFINED if variant.rows else NOT_RUN
    )
    return {
        "status": ("partial" if others else "ok") if values else unfinished,
        "mean": fmean(values) if values else None,
        "std": stdev(values) if len(values) > 1 else None,
        "runs": len(values),
        "reason": others[0]["reason"] if others else "",
    }


@dataclass(frozen=True)
class Grid:
    """A table laid out for reading: each cell is its text and the number of its footnote, or 0."""

    header: list[str]
    lines: list[list[tuple[str, int]]]
    footnotes: list[str]


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    entries: Sequence[Entry]  # of those in one place, the first is the one shown
    note: str = ""

    def frame(self) -> pd.DataFrame:
        fields = ("column", "status", "mean", "std", "runs", "paper", "difference")
        records = [
            entry.line
            | {name: getattr(entry, name) for name in fields}
            | entry.extra
            | {"settings": entry.settings, "reason": entry.reason}
            for entry in self.entries
        ]
        return pd.DataFrame(records, columns=None if records else [*fields, "settings", "reason"])

    def grid(self) -> Grid:
        shown: dict[tuple[tuple[str, str], ...], dict[str, Entry]] = {}
        for entry in self.entries:
            shown.setdefault(tuple(entry.line.items()), {}).setdefault(entry.column, entry)
        columns = list(dict.fromkeys(entry.column for entry in self.entries))
        keys = list(self.entries[0].line) if self.entries else []
        if {dict(line).get("protocol") for line in shown} == {"paper"}:
            keys.remove("protocol")
        footnotes: dict[str, int] = {}

        def cell(entry: Entry | None) -> tuple[str, int]:
            if entry is None:
                return NOT_RUN, 0
            note = "; ".join(filter(None, [entry.settings, entry.reason]))
            return entry.text(), footnotes.setdefault(note, len(footnotes) + 1) if note else 0

        lines = [
            [(title(dict(line)[key], "No attack"), 0) for key in keys]
            + [cell(entries.get(column)) for column in columns]
            for line, entries in shown.items()
        ]
        return Grid([key.capitalize() for key in keys] + columns, lines, list(footnotes))

    def markdown(self) -> str:
        def plain(text: str) -> str:
            return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))

        grid = self.grid()
        rows = [list(map(plain, grid.header)), ["---"] * len(grid.header)]
        rows += [
            [plain(t) + (f"<sup>{n}</sup>" if n else "") for t, n in line] for line in grid.lines
        ]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows) if grid.lines else "Not run."
        notes = [f"<sup>{n}</sup> {plain(text)}" for n, text in enumerate(grid.footnotes, 1)]
        parts = [f"**{plain(self.caption)}**", body, plain(self.note), *notes]
        return "\n\n".join(filter(None, parts)) + "\n"

    def latex(self) -> str:
        """It needs the booktabs and graphicx packages."""
        special = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
        special |= {
            "±": r"$\pm$",
            "<": "$<$",
            ">": "$>$",
            "|": "$|$",
            "α": r"$\alpha$",
            "Â": r"\^A",
        }
        special |= {character: "\\" + character for character in "&%$#_{}"}

        def plain(text: str) -> str:
            return " ".join(text.split()).translate(str.maketrans(special))

        grid = self.grid()
        rows = [
            " & ".join(plain(t) + (f"$^{{{n}}}$" if n else "") for t, n in line)
            for line in grid.lines
        ]
        notes = [f"$^{{{n}}}${plain(text)}." for n, text in enumerate(grid.footnotes, 1)]
        lines = [
            r"\begin{table}",
            rf"\caption{{{' '.join([plain(self.caption) + '.', plain(self.note), *notes])}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * max(1, len(grid.header))}}}",
            r"\toprule",
            " & ".join(map(plain, grid.header or ["Not run"])) + r" \\ \midrule",
            *(row + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"
