"""A table: its entries as a long CSV, and the same laid out for reading."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import pandas as pd

from lfr.report.chart import Chart, sentences
from lfr.report.choices import Display
from lfr.report.rows import UNCERTIFIED, UNMARKED, Certificate, Marks
from lfr.report.statistics import Estimate, spread
from lfr.report.typesetting import DASH, Cell, Grid
from lfr.report.variants import Variant, splits_in_words

NOT_RUN = "not run"
HARMLESS = "the attack costs the undefended model no more than noise"
INTERVALS = (
    "In brackets, a 95 % t interval over the splits, each with its own attack. On one split it is "
    "over the attacks, or else the targets or the seeds, and speaks of that split alone. Where the "
    "runs nearly agree, it is widened to allow for a few test items going the other way."
)
ON_SHARED_SPLITS = "The best is bold, if it is also best on the splits that all share."
BRACKETS = (
    'In "a to b", a is certified: no attack within the threat can leave less. b is what an attack '
    "left, and bold goes by it."
)
FIGURES = ["column", "status", "mean", "std", "runs", "paper", "difference"]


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
    marks: Marks = UNMARKED
    extra: dict[str, Any] = field(default_factory=dict)  # more columns of the CSV
    digits: int = 3
    context: str = ""  # the settings that put it on a line of its own
    note: str = ""  # its footnote, besides its reason and its doubts
    contest: str = ""  # entries with the same one are ranked against each other
    certificate: Certificate = UNCERTIFIED
    by_split: dict[int, float] = field(default_factory=dict)  # its mean for each `split_seed`

    def cell(self, rank: int = 0) -> Cell:
        if self.mean is None:
            text = DASH if self.status == NOT_RUN else self.status
        else:
            text = f"{self.mean:.{self.digits}f}{self.marks.signs}"
        if self.certificate.bound is not None:
            text = f"{self.certificate.bound:.{self.digits}f} to {text}"
        if self.std is not None:
            text += f" ± {self.std:.{self.digits}f}"
        if self.extra.get("low") is not None:
            text += f" [{self.extra['low']:.3f}, {self.extra['high']:.3f}]"
        if self.status == "partial":
            text += " (partial)"
        notes = [self.note, self.reason, self.certificate.note]
        return Cell(text, "; ".join(filter(None, notes)), self.marks, rank)


def summarise(variant: Variant | None, value: str = "accuracy") -> dict[str, Any]:
    """The fields of an `Entry` that come from its rows."""
    if not variant or not variant.rows:
        return {}
    by_split = defaultdict(list)
    for row in variant.finished:
        if row[value] is not None:
            by_split[row["split_seed"]].append(row[value])
    values = [one for found in by_split.values() for one in found]
    others = [row for row in variant.rows if row["status"] != "ok"]
    unfinished = min((row["status"] for row in others), default="undefined")
    return {
        "status": ("partial" if others else "ok") if values else unfinished,
        "mean": fmean(values) if values else None,
        "std": spread(values) if len(values) > 1 else None,
        "runs": len(values),
        "reason": others[0]["reason"] if others else variant.unmet,
        "marks": variant.marks if values else UNMARKED,
        "certificate": variant.certificate if value == "accuracy" else UNCERTIFIED,
        "by_split": {split: fmean(found) for split, found in by_split.items()},
    }


def estimated(estimate: Estimate, **extra: Any) -> dict[str, Any]:
    """The same from an estimate."""
    low, high = estimate.interval
    figures = {"mean": estimate.mean, "runs": estimate.count, "marks": estimate.marks}
    return {"status": "ok", **figures, "extra": {**extra, "low": low, "high": high}}


def caveats(gain: Estimate, is_hurt: bool | None) -> str:
    splits = splits_in_words(len(gain.splits), gain.draws)
    return f"{splits}; {HARMLESS}" if is_hurt is False else splits


def _contests(entries: Sequence[Entry]) -> list[dict[int, Entry]]:
    """The entries that are ranked together, by their places. A doubtful one takes no part."""
    found: dict[str, dict[int, Entry]] = defaultdict(dict)
    for index, entry in enumerate(entries):
        if entry.contest and entry.mean is not None and not entry.marks.doubts:
            found[entry.contest][index] = entry
    return list(found.values())


def _is_uneven(contest: dict[int, Entry]) -> bool:
    return len({frozenset(entry.by_split) for entry in contest.values()}) > 1


def _leaders(scores: dict[int, float]) -> dict[int, int]:
    leading = sorted({*scores.values()}, reverse=True)[: min(2, len(scores) - 1)]
    return {index: leading.index(score) + 1 for index, score in scores.items() if score in leading}


def ranks(entries: Sequence[Entry]) -> list[int]:
    """1 for the best of a contest, 2 for the second of three or more, and else 0.

    Figures are ranked as they are printed, with ties. One split is easier than another, so a rank
    must also hold on the splits that all of the contest share.
    """
    found: dict[int, int] = {}
    for contest in _contests(entries):
        leaders = _leaders({i: round(e.mean or 0.0, e.digits) for i, e in contest.items()})
        if _is_uneven(contest):
            shared = set.intersection(*({*entry.by_split} for entry in contest.values()))
            fair = {
                index: round(fmean(entry.by_split[split] for split in shared), entry.digits)
                for index, entry in contest.items()
                if shared
            }
            leaders = dict(leaders.items() & _leaders(fair).items())
        found |= leaders
    return [found.get(index, 0) for index in range(len(entries))]


def pivot(
    name: str,
    caption: str,
    entries: Sequence[Entry],
    note: str,
    display: Display,
    columns: Sequence[str] = (),
) -> Grid:
    """Every entry gets a cell. Where two would share one, the second starts another line."""
    order = columns or dict.fromkeys(entry.column for entry in entries)
    used = {entry.column for entry in entries}
    filled = [column for column in order if column in used]
    keys = list(entries[0].line) if entries else []
    if {entry.line.get("protocol") for entry in entries} == {"paper"}:
        keys.remove("protocol")
    has_settings = any(entry.context for entry in entries)
    lines: dict[tuple[Any, ...], dict[str, Cell]] = defaultdict(dict)
    taken = Counter[tuple[str, ...]]()
    for entry, rank in zip(entries, ranks(entries), strict=True):
        labels = [display.title(key, entry.line[key]) for key in keys]
        labels += [entry.context] if has_settings else []
        lines[taken[*labels, entry.column], *labels][entry.column] = entry.cell(rank)
        taken[*labels, entry.column] += 1
    side = [key.capitalize() for key in keys] + (["Settings"] if has_settings else [])
    body = [
        [*map(Cell, place[1:]), *(cells.get(column, Cell(DASH)) for column in filled)]
        for place, cells in lines.items()
    ]
    if any(map(_is_uneven, _contests(entries))):
        note = sentences([note, ON_SHARED_SPLITS])
    if any(entry.certificate.bound is not None for entry in entries):
        note = sentences([note, BRACKETS])
    return Grid(name, caption, side, filled, body, note)


def long_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    records = [
        entry.line
        | {name: getattr(entry, name, None) for name in FIGURES}
        | entry.extra
        | {"settings": entry.settings, "reason": entry.reason, **entry.marks.columns()}
        for entry in entries
    ]
    empty = [*FIGURES, "settings", "reason", *UNMARKED.columns()]
    return pd.DataFrame(records, columns=None if records else empty)


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # the long CSV
    grids: list[Grid]  # the first one has the table's name
    chart: Chart | None = None

    @classmethod
    def of(cls, name: str, caption: str, entries: Sequence[Entry], *layout: Any) -> "Table":
        """With the arguments of `pivot`."""
        return cls(long_frame(entries), [pivot(name, caption, entries, *layout)])

    @property
    def name(self) -> str:
        return self.grids[0].name

    @property
    def has_rows(self) -> bool:
        return bool({*self.frame.status} - {NOT_RUN, "baseline"})


def stacked(tables: Sequence[tuple[str, Table]]) -> Table:
    """The same table for several metrics, as one. Those with no rows are left out."""
    filled = [pair for pair in tables if pair[1].has_rows] or tables[:1]
    grids = [
        replace(grid, name=f"{grid.name}_{number}") if number > 1 else grid
        for number, (_, table) in enumerate(filled, 1)
        for grid in table.grids
    ]
    frames = [table.frame.assign(metric=metric) for metric, table in filled]
    charts = [table.chart for _, table in filled if table.chart]
    return Table(
        pd.concat(frames, ignore_index=True), grids, Chart.merged(charts) if charts else None
    )
