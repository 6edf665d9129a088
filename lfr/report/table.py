"""A table: its entries as a long CSV, and the same laid out for reading."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from lfr.report.chart import Chart
from lfr.report.marks import NO_PROOF, UNMARKED, Marks, Proof
from lfr.report.statistics import Estimate, means_by, spread
from lfr.report.typesetting import Cell, Grid
from lfr.report.variants import Results, Variant
from lfr.report.words import DASH, joined, splits_in_words

NOT_RUN = "not run"
HARMLESS = "the attack costs the undefended model no more than noise"
INTERVALS = (
    "In brackets, a 95 % t interval over the splits, each with its own attack. On one split it is "
    "over the attacks, or else the targets or the seeds, and speaks of that split alone. Where the "
    "runs nearly agree, it is widened to allow for a few test items going the other way."
)
ON_SHARED_SPLITS = "The best is bold, if it is also best on the splits that all share."
BRACKETS = (
    'In "a to b", a is certified: no attack within the threat goes below it. b is what an attack '
    "reached, and bold goes by it."
)


class Score(NamedTuple):
    """The number in one place of a table, or why there is none."""

    status: str = NOT_RUN  # or ok, partial (some runs failed), failed, skipped, undefined
    mean: float | None = None
    std: float | None = None  # the sample standard deviation over runs
    runs: int = 0
    reason: str = ""
    marks: Marks = UNMARKED
    proof: Proof = NO_PROOF
    by_split: Mapping[int, float] = {}  # the mean for each `split_seed`
    estimate: Estimate | None = None  # it has the interval

    @classmethod
    def of(cls, variant: Variant | None, quantity: str = "accuracy") -> "Score":
        """The mean of a variant's runs. `quantity` may name any of its measurements."""
        if not variant or not variant.rows:
            return cls()
        runs = [(row.split_seed, row.measured.get(quantity)) for row in variant.finished]
        runs = [(split, value) for split, value in runs if value is not None]
        unfinished = [row for row in variant.rows if row.status != "ok"]
        reason = unfinished[0].reason if unfinished else variant.shortfall
        if not runs:
            return cls(min((row.status for row in unfinished), default="undefined"), reason=reason)
        values = [value for _, value in runs]
        return cls(
            status="partial" if unfinished else "ok",
            mean=fmean(values),
            std=spread(values) if len(values) > 1 else None,
            runs=len(values),
            reason=reason,
            marks=variant.marks,
            proof=variant.proof if quantity == "accuracy" else NO_PROOF,
            by_split=means_by(runs),
        )

    @classmethod
    def estimated(cls, estimate: Estimate, reason: str = "") -> "Score":
        count = estimate.count
        return cls("ok", estimate.mean, None, count, reason, estimate.marks, estimate=estimate)

    @classmethod
    def of_gain(cls, gain: Estimate, is_hurt: bool | None) -> "Score":
        splits = splits_in_words(len(gain.splits), gain.draws)
        return cls.estimated(gain, f"{splits}; {HARMLESS}" if is_hurt is False else splits)

    def cell(self, digits: int = 3) -> Cell:
        note = joined(self.reason, self.proof.note, by="; ")
        if self.mean is None:
            return Cell(DASH if self.status == NOT_RUN else self.status, note, self.marks)
        value = f"{self.mean:.{digits}f}{self.marks.signs}"
        if self.proof.bound is not None:
            value = f"{self.proof.bound:.{digits}f} to {value}"
        std = "" if self.std is None else f"{self.std:.{digits}f}"
        details = ["(partial)"] if self.status == "partial" else []
        if self.estimate and self.estimate.error is not None:
            details.insert(0, "[{:.3f}, {:.3f}]".format(*self.estimate.interval))
        return Cell(value, note, self.marks, 0, std, tuple(details))

    def interval_columns(self) -> dict[str, float | None]:
        if not self.estimate:
            return {}
        low, high = self.estimate.interval
        return {"low": low, "high": high}


@dataclass(frozen=True)
class Entry:
    line: dict[str, str]  # what its line of the table is about, such as the dataset
    column: str
    score: Score = Score()  # noqa: RUF009  A tuple cannot change.
    settings: str = ""  # for the CSV
    extra: dict[str, Any] = field(default_factory=dict)  # more columns of the CSV
    context: str = ""  # the settings that put it on a line of its own
    note: str = ""  # its footnote, besides the score's reason and warnings
    contest: str = ""  # entries with the same one are ranked against each other
    digits: int = 3

    def cell(self, rank: int = 0) -> Cell:
        cell = self.score.cell(self.digits)
        return cell._replace(note=joined(self.note, cell.note, by="; "), rank=rank)

    def record(self) -> dict[str, Any]:
        score = self.score
        return {
            **self.line,
            "column": self.column,
            **{name: getattr(score, name) for name in ("status", "mean", "std", "runs")},
            **{"paper": None, "difference": None} | self.extra,
            **score.interval_columns(),
            "settings": self.settings,
            "reason": score.reason,
            **score.marks.columns(),
        }


def _contests(entries: Sequence[Entry]) -> list[dict[int, Entry]]:
    """The entries that are ranked together, by their places. A doubtful one takes no part."""
    contests: dict[str, dict[int, Entry]] = defaultdict(dict)
    for place, entry in enumerate(entries):
        if entry.contest and entry.score.mean is not None and not entry.score.marks.warnings:
            contests[entry.contest][place] = entry
    return list(contests.values())


def _is_uneven(contest: dict[int, Entry]) -> bool:
    return len({frozenset(entry.score.by_split) for entry in contest.values()}) > 1


def _leaders(means: dict[int, float]) -> dict[int, int]:
    leading = sorted({*means.values()}, reverse=True)[: min(2, len(means) - 1)]
    return {place: leading.index(mean) + 1 for place, mean in means.items() if mean in leading}


def ranks(entries: Sequence[Entry]) -> list[int]:
    """For each entry: 1 for the best of a contest, 2 for the second of three or more, else 0.

    Numbers are ranked as they are printed, with ties. One split is easier than another, so a rank
    must also hold on the splits that all of the contest share.
    """
    ranked: dict[int, int] = {}
    for contest in _contests(entries):
        leaders = _leaders({i: round(e.score.mean or 0.0, e.digits) for i, e in contest.items()})
        if _is_uneven(contest):
            shared = set.intersection(*({*entry.score.by_split} for entry in contest.values()))
            on_shared = {
                place: round(fmean(entry.score.by_split[split] for split in shared), entry.digits)
                for place, entry in contest.items()
                if shared
            }
            leaders = dict(leaders.items() & _leaders(on_shared).items())
        ranked |= leaders
    return [ranked.get(place, 0) for place in range(len(entries))]


def pivot(
    results: Results,
    name: str,
    caption: str,
    entries: Sequence[Entry],
    note: str,
    order: Sequence[str] = (),
) -> Grid:
    """The entries as a grid. Where two would share a cell, the second starts another line."""
    used = dict.fromkeys(entry.column for entry in entries)
    columns = [column for column in order or used if column in used]
    keys = list(entries[0].line) if entries else []
    if {entry.line.get("protocol") for entry in entries} == {"paper"}:
        keys.remove("protocol")
    has_settings = any(entry.context for entry in entries)
    lines: dict[tuple[Any, ...], dict[str, Cell]] = defaultdict(dict)
    taken = Counter[tuple[str, ...]]()
    for entry, rank in zip(entries, ranks(entries), strict=True):
        labels = [results.display.title(key, entry.line[key]) for key in keys]
        if has_settings:
            labels.append(entry.context)
        lines[taken[*labels, entry.column], *labels][entry.column] = entry.cell(rank)
        taken[*labels, entry.column] += 1
    side = [key.capitalize() for key in keys] + (["Settings"] if has_settings else [])
    body = [
        [*map(Cell, labels), *(cells.get(column, Cell(DASH)) for column in columns)]
        for (_, *labels), cells in lines.items()
    ]
    if any(map(_is_uneven, _contests(entries))):
        note = joined(note, ON_SHARED_SPLITS)
    if any(entry.score.proof.bound is not None for entry in entries):
        note = joined(note, BRACKETS)
    return Grid(name, caption, side, columns, body, note)


def long_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    if not entries:
        return pd.DataFrame(columns=[*Entry({}, "").record()])
    return pd.DataFrame([entry.record() for entry in entries])


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # the long CSV
    grids: list[Grid]  # the first one has the table's name
    chart: Chart | None = None

    @property
    def name(self) -> str:
        return self.grids[0].name

    @property
    def has_rows(self) -> bool:
        return bool({*self.frame.status} - {NOT_RUN, "baseline"})


def stacked(tables: Sequence[tuple[str, Table]]) -> Table:
    """The same table for several metrics, as one. Those with no rows are left out."""
    filled = [(metric, table) for metric, table in tables if table.has_rows] or tables[:1]
    grids = [
        replace(grid, name=f"{grid.name}_{number}") if number > 1 else grid
        for number, (_, table) in enumerate(filled, 1)
        for grid in table.grids
    ]
    frame = pd.concat([table.frame.assign(metric=m) for m, table in filled], ignore_index=True)
    charts = [table.chart for _, table in filled if table.chart]
    return Table(frame, grids, Chart.merged(charts) if charts else None)
