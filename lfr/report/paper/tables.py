"""The paper's tables. The long form has every variant and split, and the wide form one cell."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from statistics import fmean, mode
from typing import Any

from lfr.report.choices import shipped
from lfr.report.marks import Marks
from lfr.report.paper import Spec, layouts
from lfr.report.paper.published import OUTCOMES, beside_paper
from lfr.report.statistics import gain_of, is_hurt, t_test
from lfr.report.table import (
    HARMLESS,
    INTERVALS,
    NOT_RUN,
    ON_SHARED_SPLITS,
    Entry,
    Score,
    Table,
    long_frame,
    ranks,
)
from lfr.report.typesetting import Cell, Grid
from lfr.report.variants import ATTACK_KEYS, DEFENSE_KEYS, Results, Variant, without
from lfr.report.words import DASH, joined, spelled

Line = dict[str, str]
#: A line of the paper's table: our cells by column, and below them those that go with ours.
Block = tuple[Line, dict[str, dict[str, Cell]]]
OPTIONS = ("value", "digits", "tuned", "control", "over")
CONCLUSIONS = {True: "same", False: "opposite", None: DASH}


class _PaperTable:
    def __init__(self, results: Results, name: str) -> None:
        self.results = results
        self.name = name
        self.spec: Spec = layouts()["tables"][name]
        self.columns: dict[str, Spec] = self.spec["columns"]

    def where(self, title: str) -> dict[str, Any]:
        column = {key: value for key, value in self.columns[title].items() if key not in OPTIONS}
        return self.spec.get("where", {}) | column

    def select(self, title: str, line: Line) -> list[Variant]:
        where = self.where(title)
        published = {} if "measure" in where else layouts()["published"]
        return self.results.select(published | where, **line)

    def lines(self) -> list[Line]:
        """The paper's lines, and those of other datasets, backbones or protocols that have rows."""
        groups = list(self.spec["lines"])
        papers = list(product(*self.spec["lines"].values()))
        titles = [title for title, column in self.columns.items() if not column.get("control")]
        ran = {tuple(v.named(*groups).values()) for title in titles for v in self.select(title, {})}
        elsewhere = set()
        if "backbone" in groups:
            elsewhere = {*chain(*layouts()["placed"])} - {*chain(*papers)}
        others = sorted(names for names in ran - {*papers} if elsewhere.isdisjoint(names))
        return [dict(zip(groups, names, strict=True)) for names in [*papers, *others]]

    def printable(self, entries: Sequence[Entry]) -> list[Line]:
        """The paper's lines. If the experiment ran only on others, those take their place."""
        lines = {tuple(entry.line.values()): entry.line for entry in entries}
        papers = [lines[names] for names in product(*self.spec["lines"].values())]
        ran = [
            e.line for e in entries if e.score.runs and not self.columns[e.column].get("control")
        ]
        if len(lines) == len(papers) or any(line in papers for line in ran):
            return papers
        return [line for line in lines.values() if line not in papers]

    def entry(
        self, line: Line, title: str, variant: Variant | None, whole: Variant | None
    ) -> Entry:
        """The entry of `variant`, which may be one split of `whole`."""
        column = self.columns[title]
        where = self.where(title)
        score = Score.of(variant, column.get("value", "accuracy"))
        if not variant:
            score = Score(reason=self.estimated_time(line["dataset"], title))
        entry = Entry(line, title, score, digits=column.get("digits", 3))
        gain = gain_of(self.results, whole) if whole and "over" in column else None
        extra = beside_paper(self.spec, entry, gain)
        if "measure" in where:
            return replace(entry, extra=extra)
        extra |= {"attack": where["attack"], "defense": where["defense"]}
        return replace(entry, extra=extra, contest="" if "value" in column else where["attack"])

    def estimated_time(self, dataset: str, title: str) -> str:
        """The time of one run, if an epoch of the column's defense has been timed on this graph."""
        where = self.where(title)
        defense = where.get("defense", "")
        for variant in self.results.select(measure="epoch_time", dataset=dataset, defense=defense):
            for row in variant.finished:
                trainings = shipped(attack=where["attack"]).get("attack.targets", 1)
                epochs = trainings * row.settings["defense.epochs"]
                hours = epochs * row.measured["epoch_seconds"] / 3600
                return f"about {hours:.1f} h" if hours < 48 else f"about {hours / 24:.0f} days"
        return ""

    def long(self) -> Iterator[Entry]:
        for line, title in product(self.lines(), self.columns):
            where = self.where(title)
            variants = self.select(title, line)
            if not variants:
                yield self.entry(line, title, None, None)
            for variant in variants:
                parts = {0: variant} if "measure" in where else variant.by_split()
                for split, part in parts.items():
                    seed = f"split_seed={split}" if split else ""
                    settings = joined(spelled(variant.label, where), seed)
                    yield replace(self.entry(line, title, part, variant), settings=settings)

    def shown(self, line: Line) -> dict[str, Variant]:
        """For each column the variant that is closest to the experiment's, and exact if one is."""

        def distance(candidate: tuple[str, Variant]) -> tuple[int, ...]:
            title, variant = candidate
            implied = [*layouts()["approximate"], *self.where(title)]
            changed = {k: v for k, v in variant.overrides.items() if k not in implied}
            foreign = without(changed, *DEFENSE_KEYS)
            return (
                not variant.finished,
                len(foreign),
                len(changed),
                len(variant.marks.approximations),
            )

        chosen: dict[str, Variant] = {}
        candidates = [(title, v) for title in self.columns for v in self.select(title, line)]
        for title, variant in sorted(candidates, key=distance):
            if title not in chosen and all(_alike(variant, other) for other in chosen.values()):
                chosen[title] = variant
        return chosen

    def block(self, line: Line, shown: dict[str, Variant]) -> Block:
        entries = [self.entry(line, t, shown.get(t), shown.get(t)) for t in self.columns]
        sources: dict[str, dict[str, Cell]] = defaultdict(dict)
        for entry, rank in zip(entries, ranks(entries), strict=True):
            title = entry.column
            variant = shown.get(title)
            cell = Cell(DASH)
            if variant and entry.score.status not in (NOT_RUN, "skipped"):
                note = spelled(variant.label, [*self.where(title), *layouts()["approximate"]])
                cell = replace(entry, note=note).cell(int(rank == 1))
                tuned = self.columns[title].get("tuned")
                chosen = [row.chosen[tuned] for row in variant.finished if tuned in row.chosen]
                if chosen:
                    cell = cell._replace(value=f"{cell.value} ({mode(chosen):g})")
            sources["ours"][title] = cell
            for source, cell in self.beside(entry, variant).items():
                sources[source][title] = cell
        return line, sources

    def beside(self, entry: Entry, variant: Variant | None) -> dict[str, Cell]:
        """The cells below ours: the paper's number, both gains, and the outcome."""
        extra = entry.extra
        if extra.get("paper") is None:
            return {}
        cells = {"paper": Score("ok", extra["paper"], extra["paper_std"]).cell(entry.digits)}
        if "paper_gain" in extra:
            cells["our gain"] = Cell(DASH)
            gain = gain_of(self.results, variant) if variant else None
            if variant and gain:
                reason = HARMLESS if is_hurt(self.results, variant) is False else ""
                cells["our gain"] = replace(entry, score=Score.estimated(gain, reason)).cell()
            cells["paper's gain"] = Cell(f"{extra['paper_gain']:.3f}")
            cells["outcome"] = Cell(extra.get("outcome", DASH))
        return cells

    def notes(self, blocks: Sequence[Block]) -> Iterator[str]:
        cells = [cell for _, sources in blocks for row in sources.values() for cell in row.values()]
        if any(cell.rank for cell in cells):
            yield ON_SHARED_SPLITS
        for title, column in self.columns.items():
            if "tuned" in column:
                yield f"In brackets, the {column['tuned']} most often chosen for {title}."
        words = [word for word in OUTCOMES if Cell(word) in cells]
        if words:
            yield f"Our gain is paired, and judged by its interval. {INTERVALS}"
            yield from (f"{word.capitalize()}: {OUTCOMES[word]}." for word in words)
        if any(Cell(DASH) in sources["ours"].values() for _, sources in blocks):
            yield f"A dash did not run; {self.name}.csv has any reason or estimated time."
        yield self.spec.get("note", "")

    def grid(self, blocks: Sequence[Block], counts: str = "") -> Grid:
        keys = [key for key in self.spec["lines"] if {line[key] for line, _ in blocks} != {"paper"}]
        has_sources = "printed" in self.spec
        body = []
        for line, sources in blocks:
            for source, cells in sources.items():
                labels = [self.results.display.title(key, line[key]) for key in keys]
                labels += [source] if has_sources else []
                body.append([*map(Cell, labels), *(cells.get(t, Cell("")) for t in self.columns)])
        side = [key.capitalize() for key in keys] + (["Source"] if has_sources else [])
        note = joined(counts, *self.notes(blocks))
        number = self.spec.get("number", 0)
        grid = Grid(self.name, self.spec["caption"], side, [*self.columns], body, note, number)
        return _turned(grid) if len(self.columns) == 1 else grid


def _alike(one: Variant, other: Variant) -> bool:
    """Whether two variants may share a line: they differ in their methods alone."""
    free = [*DEFENSE_KEYS, *layouts()["approximate"]]
    if one.names["attack"] != other.names["attack"]:
        free += ATTACK_KEYS
    return one.apart_from(*free) == other.apart_from(*free)


def _turned(grid: Grid) -> Grid:
    """A table of one column, turned as the paper prints it: the datasets go across."""
    rows: dict[Cell, dict[str, Cell]] = defaultdict(dict)
    for *labels, source, cell in grid.lines:
        rows[source][", ".join(label.text for label in labels)] = cell
    columns = list(next(iter(rows.values()), ()))
    lines = [[name, *(row.get(c, Cell(DASH)) for c in columns)] for name, row in rows.items()]
    return replace(grid, side=grid.side[-1:], columns=columns, lines=lines)


def _counts(shown: Sequence[dict[str, Variant]]) -> str:
    variants = [variant for line in shown for variant in line.values() if variant.finished]
    runs = max((len(variant.finished) for variant in variants), default=0)
    if runs < 2:
        return "Each number is from one run." if runs else ""
    splits = max(variant.splits for variant in variants)
    return f"Mean ± standard deviation of up to {runs} runs, on up to {splits} split(s)."


def _t_tests(source: _PaperTable, title: str) -> Iterator[Entry]:
    """The test between the two columns of another table, averaged over its backbones."""
    pairs: dict[tuple[str, str], dict[str, dict[str, list[Variant]]]] = {}
    for line in source.lines():
        by_settings = pairs.setdefault((line["dataset"], line["protocol"]), defaultdict(dict))
        pair = [variant for column in source.columns for variant in source.select(column, line)[:1]]
        if len(pair) == 2 and pair[0].context == pair[1].context:
            pair = [variant.on([min(pair[0].by_split())]) for variant in pair]
            if all(len(variant.finished) > 1 for variant in pair):
                by_settings[spelled(pair[1].label)][line["backbone"]] = pair
    for (dataset, protocol), by_settings in pairs.items():
        line = {"dataset": dataset, "protocol": protocol}
        for settings, backbones in sorted(by_settings.items()):
            p_values = [
                t_test(*([row.accuracy for row in variant.finished] for variant in pair))
                for pair in backbones.values()
            ]
            is_partial = {*backbones} != {*layouts()["backbones"]}
            reason = f"over {', '.join(backbones)} only" if is_partial else ""
            marks = Marks.of(variant.marks for pair in backbones.values() for variant in pair)
            score = Score("ok", fmean(p_values), None, len(backbones), reason, marks)
            yield Entry(line, title, score, settings, note=settings)
        if not by_settings:
            yield Entry(line, title)


def paper_table(results: Results, name: str) -> Table:
    table = _PaperTable(results, name)
    if "tests" not in table.spec:
        entries = list(table.long())
        lines = table.printable(entries)
        shown = [table.shown(line) for line in lines]
        grid = table.grid([*map(table.block, lines, shown)], _counts(shown))
        return Table(long_frame(entries), [grid])
    (title,) = table.columns
    tests = _t_tests(_PaperTable(results, table.spec["tests"]), title)
    entries = [replace(test, extra=beside_paper(table.spec, test)) for test in tests]
    blocks = []
    for line in table.printable(entries):
        test = next(entry for entry in entries if entry.line == line)
        cells = {"ours": test.cell(), **table.beside(test, None)}
        cells["conclusion"] = Cell(CONCLUSIONS[test.extra["agrees"]])
        blocks.append((line, {source: {title: cell} for source, cell in cells.items()}))
    return Table(long_frame(entries), [table.grid(blocks)])
