"""A table: its entries as a long CSV, and the same laid out for reading."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from lfr.core.layout import Layout
from lfr.report.chart import Chart
from lfr.report.marks import NO_PROOF, UNMARKED, Marks, Proof
from lfr.report.statistics import Estimate, spread
from lfr.report.typesetting import Cell, Grid
from lfr.report.variants import Results, Variant, means_by
from lfr.report.words import DASH, joined, splits_in_words

NOT_RUN = "not run"
HARMLESS = "the attack costs the undefended model no more than noise"
#: What an interval is over, by what it takes as independent.
UNITS = {
    "split": "the splits",
    "attack": "the attacks on one split",
    "target": "the targets of one split",
    "seed": "the seeds of one split",
}
STARS = {"***": 0.001, "**": 0.01, "*": 0.05}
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
    is_gain: bool = False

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
            mean=variant.mean(runs),
            std=spread(values) if len(values) > 1 else None,
            runs=len(values),
            reason=reason,
            marks=variant.marks,
            proof=variant.proof if quantity == "accuracy" else NO_PROOF,
            by_split=means_by(runs),
        )

    @classmethod
    def estimated(cls, estimate: Estimate, reason: str = "", *, is_gain: bool = True) -> "Score":
        score = cls("ok", estimate.mean, None, estimate.count, reason, estimate.marks)
        return score._replace(estimate=estimate, is_gain=is_gain)

    @classmethod
    def of_gain(cls, gain: Estimate, is_hurt: bool | None) -> "Score":
        splits = splits_in_words(len(gain.splits), gain.draws)
        return cls.estimated(gain, f"{splits}; {HARMLESS}" if is_hurt is False else splits)

    @property
    def p_value(self) -> float | None:
        return self.estimate.p_value if self.estimate and self.is_gain else None

    def cell(self, digits: int = 3, *, percent: bool = False) -> Cell:
        def number(value: float) -> str:
            return f"{100 * value:z.{digits - 2}f}" if percent else f"{value:z.{digits}f}"

        note = joined(self.reason, self.proof.note, by="; ")
        if self.mean is None:
            return Cell(DASH if self.status == NOT_RUN else self.status, note, self.marks)
        value = number(self.mean) + self.marks.signs
        if self.proof.bound is not None:
            value = f"{number(self.proof.bound)} to {value}"
        low, high = self.estimate.interval if self.estimate else (None, None)
        details = [] if low is None or high is None else [f"[{number(low)}, {number(high)}]"]
        if self.status == "partial":
            details.append("(partial)")
        std = "" if self.std is None else number(self.std)
        return Cell(value, note, self.marks, 0, std, tuple(details))

    def interval_columns(self) -> dict[str, float | None]:
        if not self.estimate:
            return {}
        low, high = self.estimate.interval
        return {"low": low, "high": high} | ({"p_value": self.p_value} if self.is_gain else {})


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
    is_fraction: bool = True  # so that it can be printed in percent
    lowest_wins: bool = False
    p_value: float | None = None  # of the gain that its stars are about, if that is not its score
    prints_p_value: bool = False

    def cell(self, layout: Layout, rank: int = 0) -> Cell:
        cell = self.score.cell(self.digits, percent=layout.percent and self.is_fraction)
        p_value = self.score.p_value if self.p_value is None else self.p_value
        if p_value is not None and layout.stars:
            stars = next((stars for stars, level in STARS.items() if p_value < level), "")
            cell = cell._replace(stars=stars)
        if p_value is not None and self.prints_p_value:
            digits = 4 if round(p_value, 3) in STARS.values() else 3  # 0.0503 is not 0.05
            words = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{digits}f}"
            cell = cell._replace(details=(*cell.details, words))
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


def _merit(entry: Entry, mean: float) -> float:
    return round(-mean if entry.lowest_wins else mean, entry.digits)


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
        leaders = _leaders({i: _merit(e, e.score.mean or 0.0) for i, e in contest.items()})
        if _is_uneven(contest):
            shared = set.intersection(*({*entry.score.by_split} for entry in contest.values()))
            on_shared = {
                place: _merit(entry, fmean(entry.score.by_split[split] for split in shared))
                for place, entry in contest.items()
                if shared
            }
            leaders = dict(leaders.items() & _leaders(on_shared).items())
        ranked |= leaders
    return [ranked.get(place, 0) for place in range(len(entries))]


def in_unit(results: Results, caption: str, entries: Sequence[Entry]) -> str:
    is_percent = results.layout.percent and any(entry.is_fraction for entry in entries)
    return f"{caption} (%)" if is_percent else caption


def legend(entries: Sequence[Entry], body: Sequence[Sequence[Cell]], baseline: str) -> str:
    """What the intervals and the stars of a table mean, if it has any."""
    estimates = filter(None, (entry.score.estimate for entry in entries))
    units = {estimate.unit for estimate in estimates if estimate.error is not None}
    over = ", or ".join(words for unit, words in UNITS.items() if unit in units)
    levels = ", ".join(f"{stars} p < {level}" for stars, level in reversed(STARS.items()))
    has_p_values = any(entry.prints_p_value and entry.score.p_value for entry in entries)
    has_stars = any(cell.stars for line in body for cell in line)
    return joined(
        over and f"In brackets, the 95 % t interval over {over}.",
        f"{levels}, in a paired t-test against {baseline}." if has_stars else "",
        "The p-value is two-sided, of the same test." if has_p_values and not has_stars else "",
    )


def pivot(
    results: Results,
    name: str,
    caption: str,
    entries: Sequence[Entry],
    note: str,
    order: Sequence[str] = (),
    baseline: str = "the baseline",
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
        lines[taken[*labels, entry.column], *labels][entry.column] = entry.cell(
            results.layout, rank
        )
        taken[*labels, entry.column] += 1
    side = [key.capitalize() for key in keys] + (["Settings"] if has_settings else [])
    body = [
        [*map(Cell, labels), *(cells.get(column, Cell(DASH)) for column in columns)]
        for (_, *labels), cells in lines.items()
    ]
    note = joined(note, legend(entries, body, baseline))
    if any(map(_is_uneven, _contests(entries))):
        note = joined(note, ON_SHARED_SPLITS)
    if any(entry.score.proof.bound is not None for entry in entries):
        note = joined(note, BRACKETS)
    return Grid(name, in_unit(results, caption, entries), side, columns, body, note)


def long_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    if not entries:
        return pd.DataFrame(columns=[*Entry({}, "").record()])
    return pd.DataFrame([entry.record() for entry in entries])


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # the long CSV
    grids: list[Grid]  # the first one has the table's name
    chart: Chart | None = None
    has_only_controls: bool = False  # its rows are those that any sweep has, such as clean ones

    @property
    def name(self) -> str:
        return self.grids[0].name

    @property
    def has_rows(self) -> bool:
        return bool({*self.frame.status} - {NOT_RUN, "baseline"}) and not self.has_only_controls


def stacked(tables: Sequence[tuple[str, Table]]) -> Table:
    """The same table for several metrics, as one. Those with no rows are left out."""
    filled = [(metric, table) for metric, table in tables if table.has_rows] or tables[:1]
    grids = [
        grid.numbered(number) if number > 1 else grid
        for number, (_, table) in enumerate(filled, 1)
        for grid in table.grids
    ]
    frame = pd.concat([table.frame.assign(metric=m) for m, table in filled], ignore_index=True)
    charts = [table.chart for _, table in filled if table.chart]
    chart = Chart.merged(charts) if charts else None
    return Table(frame, grids, chart, filled[0][1].has_only_controls)
