"""The paper's tables, as layouts.yaml has them: Table 3 is its `table_03`.

The long form has every variant and split, and the wide form one cell.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from statistics import fmean, mode
from typing import Any, NamedTuple

from lfr.report.budget import MODE
from lfr.report.choices import shipped
from lfr.report.marks import Marks
from lfr.report.paper import Spec, layouts
from lfr.report.paper.published import OUTCOMES, beside_paper
from lfr.report.statistics import Estimate, gain_of, is_hurt, paired, t_test
from lfr.report.table import (
    HARMLESS,
    NOT_RUN,
    Entry,
    Score,
    Table,
    in_unit,
    legend,
    long_frame,
    ranks,
)
from lfr.report.typesetting import Cell, Grid
from lfr.report.variants import ATTACK_KEYS, DEFENSE_KEYS, Results, Variant, without
from lfr.report.words import DASH, and_listed, joined, spelled

Line = dict[str, str]
FEWER = "‡"
OPTIONS = ("value", "digits", "tuned", "control", "over")
CONCLUSIONS = {True: "same", False: "opposite", None: DASH}


class Block(NamedTuple):
    """A line of the paper's table: our cells, and below them those that go with ours."""

    line: Line
    cells: dict[str, dict[str, Cell]]  # by their source, and by column
    entries: list[Entry]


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

    def asked_for(self, entries: Sequence[Entry]) -> tuple[list[Line], bool]:
        """The lines that have rows, and whether those are only controls.

        Lines that the paper lacks are shown only if none of its own has rows.
        """
        ran = [entry for entry in entries if entry.score.status != NOT_RUN]
        proper = [entry for entry in ran if not self.columns[entry.column].get("control")]
        lines = {tuple(entry.line.values()): entry.line for entry in proper or ran}
        papers = [lines[names] for names in product(*self.spec["lines"].values()) if names in lines]
        return papers or [*lines.values()], not proper

    def entry(self, line: Line, title: str, variant: Variant | None) -> Entry:
        column = self.columns[title]
        where = self.where(title)
        score = Score.of(variant, column.get("value", "accuracy"))
        if not variant:
            score = Score(reason=self.estimated_time(line["dataset"], title))
        is_accuracy = "value" not in column
        entry = Entry(line, title, score, digits=column.get("digits", 3), is_fraction=is_accuracy)
        if "measure" in where:
            return entry
        extra = {"attack": where["attack"], "defense": where["defense"]}
        if "tuned" in column:
            rows = variant.finished if variant else []
            chosen = [row.chosen[column["tuned"]] for row in rows if column["tuned"] in row.chosen]
            extra[f"chosen.{column['tuned']}"] = mode(chosen) if chosen else None
        return replace(entry, extra=extra, contest=where["attack"] if is_accuracy else "")

    def compared(self, entry: Entry, gain: Estimate | None) -> Entry:
        return replace(entry, extra=beside_paper(self.spec, entry, gain) | entry.extra)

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
                yield self.compared(self.entry(line, title, None), None)
            for variant in variants:
                parts = {0: variant} if "measure" in where else variant.by_split()
                for split, part in parts.items():
                    gain = gain_of(self.results, part) if "over" in self.columns[title] else None
                    entry = self.compared(self.entry(line, title, part), gain)
                    seed = f"split_seed={split}" if split else ""
                    yield replace(entry, settings=joined(spelled(variant.label, where), seed))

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

    def block(self, line: Line) -> Block:
        shown = _by_protocol(self.shown(line))
        entries = [self.entry(line, title, shown.get(title)) for title in self.columns]
        block = Block(line, defaultdict(dict), [])
        for entry, rank in zip(entries, ranks(entries), strict=True):
            title = entry.column
            variant = shown.get(title)
            baseline = shown.get(self.columns[title].get("over", ""))
            gain = paired(variant, baseline) if variant and baseline else None
            block.entries.append(self.compared(entry, gain))
            block.cells["ours"][title] = self.our_cell(entry, variant, rank)
            beside = self.beside(block.entries[-1])
            if variant and gain and beside:
                reason = HARMLESS if is_hurt(self.results, variant) is False else ""
                block.entries.append(Entry(line, title, Score.estimated(gain, reason)))
                beside["our gain"] = block.entries[-1].cell(self.results.layout)
            for source, cell in beside.items():
                block.cells[source][title] = cell
        return block

    def our_cell(self, entry: Entry, variant: Variant | None, rank: int) -> Cell:
        if not variant or entry.score.status in (NOT_RUN, "skipped"):
            return Cell(DASH)
        split = variant.rows[0].split_seed
        settings = spelled(variant.label, [*self.where(entry.column), *layouts()["approximate"]])
        note = joined(settings, f"split_seed={split}" if split else "")
        cell = replace(entry, note=note).cell(self.results.layout, int(rank == 1))
        is_short = 0 < entry.score.runs < _runs_owed(variant)
        return cell._replace(value=cell.value + FEWER) if is_short else cell

    def beside(self, entry: Entry) -> dict[str, Cell]:
        """The cells below ours: the paper's number, both gains, and the outcome."""
        extra = entry.extra
        if extra.get("paper") is None:
            return {}

        def printed(mean: float, std: float | None = None) -> Cell:
            return replace(entry, score=Score("ok", mean, std), note="").cell(self.results.layout)

        cells = {"paper": printed(extra["paper"], extra["paper_std"])}
        if "paper_gain" in extra:
            cells["our gain"] = Cell(DASH)
            cells["paper's gain"] = printed(extra["paper_gain"])
            cells["outcome"] = Cell(extra.get("outcome", DASH))
        return cells

    def notes(self, blocks: Sequence[Block]) -> Iterator[str]:
        """A sentence for each thing that the table shows."""
        entries = [entry for block in blocks for entry in block.entries]
        ours = [cell for block in blocks for cell in block.cells["ours"].values()]
        attacks = {entry.extra["attack"] for entry in entries if "attack" in entry.extra}
        if attacks:
            single = [
                self.results.display.title("attack", a)
                for a in layouts()["single_run"]
                if a in attacks
            ]
            yield f"Mean ± standard deviation of {layouts()['runs']} runs on one split" + (
                f"; one run under {and_listed(single)}." if single else "."
            )
        if attacks - {"none"}:
            yield f"Threat: {layouts()['usual_threat']}, {layouts()['published'][MODE]}."
        if any(FEWER in cell.value for cell in ours):
            yield f"{FEWER} Fewer runs."
        if Cell(DASH) in ours:
            yield "A dash did not run."
        for title, column in self.columns.items():
            key = f"chosen.{column.get('tuned')}"
            chosen = [
                e.extra[key] for e in entries if e.column == title and e.extra.get(key) is not None
            ]
            if chosen:
                span = " to ".join(f"{value:g}" for value in sorted({min(chosen), max(chosen)}))
                yield f"Validation chose {title}'s {column['tuned']}: {span}."
        body = [[*row.values()] for block in blocks for row in block.cells.values()]
        yield legend(entries, body, "no defense")
        words = {entry.extra.get("outcome") for entry in entries}
        yield from (
            f"{word.capitalize()}: {why}." for word, why in OUTCOMES.items() if word in words
        )
        yield self.spec.get("note", "")

    def grid(self, blocks: Sequence[Block]) -> Grid:
        keys = [key for key in self.spec["lines"] if any(b.line[key] != "paper" for b in blocks)]
        has_sources = "printed" in self.spec
        body = []
        for block in blocks:
            for source, cells in block.cells.items():
                labels = [self.results.display.title(key, block.line[key]) for key in keys]
                labels += [source] if has_sources else []
                body.append([*map(Cell, labels), *(cells.get(t, Cell("")) for t in self.columns)])
        side = [key.capitalize() for key in keys] + (["Source"] if has_sources else [])
        entries = [entry for block in blocks for entry in block.entries]
        caption = in_unit(self.results, self.spec["caption"], entries)
        note = joined(*self.notes(blocks))
        grid = Grid(
            self.name, caption, side, [*self.columns], body, note, self.spec.get("number", 0)
        )
        return _turned(grid) if len(self.columns) == 1 else grid


def _runs_owed(variant: Variant) -> int:
    """The runs that the paper's protocol has. A measurement of the data owes one."""
    is_single = variant.names["attack"] in layouts()["single_run"]
    return 1 if is_single or variant.names["measure"] != "accuracy" else int(layouts()["runs"])


def _by_protocol(shown: dict[str, Variant]) -> dict[str, Variant]:
    """A line's variants on the first split that most of them have, and on their first seeds."""
    counts = Counter(seed for variant in shown.values() for seed in variant.split_numbers)
    split = min(counts, key=lambda seed: (-counts[seed], seed), default=0)
    parts = {}
    for title, variant in shown.items():
        rows = variant.on([split]).rows
        if rows and variant.names["measure"] == "accuracy":
            parts[title] = variant.with_rows(rows[: _runs_owed(variant)])
        elif rows:
            parts[title] = variant.with_rows(rows)
    return parts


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


def _t_tests(source: _PaperTable, title: str) -> Iterator[Entry]:
    """The test between the two columns of another table, averaged over its backbones."""
    pairs: dict[tuple[str, str], dict[str, dict[str, list[Variant]]]] = {}
    for line in source.lines():
        by_settings = pairs.setdefault((line["dataset"], line["protocol"]), defaultdict(dict))
        pair = [variant for column in source.columns for variant in source.select(column, line)[:1]]
        if len(pair) == 2 and pair[0].context == pair[1].context:
            pair = [*_by_protocol(dict(zip(source.columns, pair, strict=True))).values()]
            if len(pair) == 2 and all(len(variant.finished) > 1 for variant in pair):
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
        lines, has_only_controls = table.asked_for(entries)
        grid = table.grid([table.block(line) for line in lines])
        return Table(long_frame(entries), [grid], has_only_controls=has_only_controls)
    (title,) = table.columns
    tests = _t_tests(_PaperTable(results, table.spec["tests"]), title)
    entries = [table.compared(replace(test, is_fraction=False), None) for test in tests]
    blocks = []
    for line in table.asked_for(entries)[0]:
        test = next(entry for entry in entries if entry.line == line)
        cells = {"ours": test.cell(results.layout), **table.beside(test)}
        cells["conclusion"] = Cell(CONCLUSIONS[test.extra["agrees"]])
        blocks.append(Block(line, {source: {title: cells[source]} for source in cells}, [test]))
    return Table(long_frame(entries), [table.grid(blocks)])
