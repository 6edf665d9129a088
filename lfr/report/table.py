"""A table as entries, and its forms: CSV, Markdown and LaTeX."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import pandas as pd

from lfr.report import typesetting
from lfr.report.display import Display
from lfr.report.doubts import MARK
from lfr.report.statistics import spread
from lfr.report.typesetting import Grid
from lfr.report.variants import Results, Variant
from lfr.store import Row

NOT_RUN = "not run"
UNDEFINED = "undefined"  # it ran, but there was nothing to measure
ABSENT = "–"  # in a table of whatever was run, nothing is owed

Place = tuple[tuple[str, str], ...]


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
    paper_std: float | None = None
    context: str = ""  # those of its settings that are not its defense's, and its split
    contest: str = ""  # entries with the same one are ranked against each other
    cost: str = ""  # what it would take to run
    doubts: tuple[str, ...] = ()  # why its figure may mislead

    @cached_property
    def place(self) -> tuple[Place, str]:
        return tuple(self.line.items()), self.column

    @property
    def agrees(self) -> bool | None:
        """Whether the two mean ± spread ranges meet, to the printed digits."""
        if self.difference is None:
            return None
        return (
            abs(self.difference) <= (self.std or 0) + (self.paper_std or 0) + 0.5 / 10**self.digits
        )

    @property
    def difference(self) -> float | None:
        return None if self.mean is None or self.paper is None else self.mean - self.paper

    def text(self) -> str:
        def number(value: float | str | None, sign: str = "") -> str:
            return f"{value:{sign}.{self.digits}f}"

        words = [self.status if self.mean is None else number(self.mean)]
        if self.doubts:
            words[0] += MARK
        if self.std is not None:
            words.append(f"± {number(self.std)}")
        if self.extra.get("low") is not None:
            words.append(f"[{number(self.extra['low'])}, {number(self.extra['high'])}]")
        if self.status == "partial":
            words.append("(partial)")
        if self.cost:
            words.append(f"({self.cost})")
        if self.paper is not None:
            theirs = number(self.paper) + (f" ± {number(self.paper_std)}" if self.paper_std else "")
            if self.difference is not None:
                theirs += (
                    f", {number(self.difference, '+')}, {'agrees' if self.agrees else 'differs'}"
                )
            words.append(f"(paper {theirs})")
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
        "std": spread(values) if len(values) > 1 else None,
        "runs": len(values),
        "reason": others[0]["reason"] if others else "",
        "doubts": variant.doubts if values else (),
    }


def _ranks(entries: Iterable[Entry]) -> dict[tuple[Place, str], int]:
    """1 for the best of a contest, and 2 for the second of three or more; as printed, with ties.

    A doubtful figure takes no part.
    """
    contests = defaultdict(list)
    for entry in entries:
        if entry.contest and entry.mean is not None and not entry.doubts:
            contests[entry.contest].append((round(entry.mean, entry.digits), entry.place))
    ranks: dict[tuple[Place, str], int] = {}
    for scores in contests.values():
        leading = sorted({score for score, _ in scores}, reverse=True)[: min(2, len(scores) - 1)]
        ranks |= {place: leading.index(score) + 1 for score, place in scores if score in leading}
    return ranks


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    entries: Sequence[Entry]  # of those in one place, the first is the one shown
    note: str = ""
    display: Display = field(default_factory=Display)
    absent: str = NOT_RUN  # for a place without an entry
    columns: Sequence[str] = ()  # their order, if not that of the entries
    sequel: Sequence["Table"] = ()  # set below it
    records: pd.DataFrame | None = None  # its CSV, if that is not a list of its entries
    metric: str = ""  # of a table that is made for each metric
    below: Sequence["Table"] = ()  # the same table for other metrics or problems

    def frame(self) -> pd.DataFrame:
        """With the lines of the tables below it."""
        frames = [table._own_frame() for table in (self, *self.below)]
        if self.metric:
            metrics = [table.metric for table in (self, *self.below)]
            frames = [frame.assign(metric=m) for frame, m in zip(frames, metrics, strict=True)]
        return pd.concat(frames, ignore_index=True)

    def _own_frame(self) -> pd.DataFrame:
        if self.records is not None:
            return self.records
        fields = ["column", "status", "mean", "std", "runs", "paper", "difference"]
        if any(entry.paper is not None for entry in self.entries):
            fields += ["paper_std", "agrees"]
        records = [
            entry.line
            | {name: getattr(entry, name) for name in fields}
            | entry.extra
            | {"settings": entry.settings, "reason": entry.reason or entry.cost}
            | {"doubts": "; ".join(entry.doubts)}
            for entry in self.entries
        ]
        empty = [*fields, "settings", "reason", "doubts"]
        return pd.DataFrame(records, columns=None if records else empty)

    def _shown(self) -> dict[tuple[Place, str], Entry]:
        return {entry.place: entry for entry in reversed(self.entries)}

    def grid(self) -> Grid:
        shown = self._shown()
        places = list(dict.fromkeys(entry.place[0] for entry in self.entries))
        columns = list(self.columns or dict.fromkeys(entry.column for entry in self.entries))
        keys = list(self.entries[0].line) if self.entries else []
        if {dict(line).get("protocol") for line in places} == {"paper"}:
            keys.remove("protocol")
        alike = Counter((entry.place, entry.context) for entry in self.entries)
        counts = Counter(entry.place for entry in self.entries)
        footnotes: dict[str, int] = {}

        def cell(entry: Entry | None) -> tuple[str, int]:
            if entry is None:
                return self.absent, 0
            here, notes = alike[entry.place, entry.context], [entry.settings, entry.reason]
            notes += [f"{here - 1} more variant(s) in the CSV"] * (here > 1)
            notes += ["other splits or settings are listed below"] * (counts[entry.place] > here)
            if entry.doubts:
                notes.append(f"{MARK} doubtful: {'; '.join(entry.doubts)}")
            note = typesetting.without_folders("; ".join(filter(None, notes)))
            return entry.text(), footnotes.setdefault(note, len(footnotes) + 1) if note else 0

        lines = [
            [
                (typesetting.without_folders(self.display.title(key, dict(line)[key])), 0)
                for key in keys
            ]
            + [cell(shown.get((line, column))) for column in columns]
            for line in places
        ]
        ranks = {
            (places.index(line), len(keys) + columns.index(column)): rank
            for (line, column), rank in _ranks(shown.values()).items()
        }
        return Grid([key.capitalize() for key in keys] + columns, lines, list(footnotes), ranks)

    def parts(self) -> list["Table"]:
        """Itself, and a table of the entries that are on another split or setting than it shows."""
        shown = self._shown()
        others = [
            replace(
                entry,
                line=entry.line | {"settings": entry.context or "as shipped"},
                settings=" ".join(
                    w for w in entry.settings.split(" ") if w not in entry.context.split(" ")
                ),
                context="",
                paper=None,
            )
            for entry in self.entries
            if entry.context != shown[entry.place].context
        ]
        order = dict.fromkeys(entry.column for entry in self.entries)
        more = Table(
            f"{self.name}_others",
            f"{self.caption}, on other splits or settings",
            others,
            display=self.display,
            absent=ABSENT,
            columns=[column for column in order if any(e.column == column for e in others)],
        )
        below = [part for table in self.below for part in table.parts()]
        below = [replace(part, name=f"{part.name}_{n}") for n, part in enumerate(below, 2)]
        return [self, *([more] if others else []), *self.sequel, *below]

    def markdown(self) -> str:
        return "\n".join(typesetting.markdown(t.grid(), t.caption, t.note) for t in self.parts())

    def latex(self) -> str:
        """It needs the booktabs and graphicx packages."""
        return "\n".join(
            typesetting.latex(t.grid(), t.caption, t.note, t.name) for t in self.parts()
        )


def by_metric(build: Callable[[Results], Table], results: Results) -> Table:
    """A table of the nodes' rows for each metric that has any, one below the other."""
    kinds = [results, *(one for one in results.others.values() if one.problem == "node")]
    tables = [replace(build(one), metric=one.metric) for one in kinds]
    filled = [table for table in tables if any(e.status != NOT_RUN for e in table.entries)]
    first, *rest = filled or tables[:1]
    return replace(first, below=rest)
