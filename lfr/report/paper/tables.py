"""The paper's tables. The long form has every variant and split, and the wide form one cell."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from statistics import fmean, mode
from typing import Any

from lfr.report.chart import sentences
from lfr.report.choices import shipped
from lfr.report.paper import Spec, layouts
from lfr.report.rows import APPROXIMATIONS, Marks
from lfr.report.statistics import Estimate, gain_of, is_hurt, p_value
from lfr.report.table import (
    HARMLESS,
    INTERVALS,
    ON_SHARED_SPLITS,
    Entry,
    Table,
    estimated,
    long_frame,
    ranks,
    summarise,
)
from lfr.report.typesetting import DASH, Cell, Grid
from lfr.report.variants import OWN, Results, Variant, Where, spelled

Line = dict[str, str]
Block = tuple[Line, dict[str, list[Cell]]]
OPTIONS = ("value", "digits", "tuned", "control", "over")
SIGNIFICANT = 0.05
CONCLUSIONS = {True: "same", False: "opposite", None: DASH}
#: What our gain's interval says of the paper's gain.
OUTCOMES = {
    "reproduced": "it is above 0, and reaches the paper's gain",
    "smaller": "it is above 0, and below the paper's gain",
    "not found": "it holds 0, and is below the paper's gain",
    "reversed": "it is below 0",
    "no claim": "the paper has a loss there",
    "unclear": "it holds both 0 and the paper's gain, or one run gave none",
}


def outcome(gain: Estimate, printed: float) -> str:
    low, high = gain.interval
    if printed <= 0:
        return "no claim"
    if low is None or high is None:
        return "unclear"
    if high < printed:
        return "reversed" if high < 0 else "smaller" if low > 0 else "not found"
    return "reproduced" if low > 0 else "unclear"


def _own(spec: Spec, title: str) -> dict[str, Any]:
    column = {key: value for key, value in spec["columns"][title].items() if key not in OPTIONS}
    return dict(spec.get("where", {})) | column


def _select(results: Results, spec: Spec, title: str, line: Where) -> list[Variant]:
    own = _own(spec, title)
    return results.select(own if "measure" in own else layouts()["published"] | own, **line)


def _lines(results: Results, spec: Spec) -> list[Line]:
    """The paper's lines, and those of other datasets, backbones or protocols that have rows."""
    groups, own = list(spec["lines"]), list(product(*spec["lines"].values()))
    titles = [title for title, column in spec["columns"].items() if not column.get("control")]
    found = {tuple(map(v.name, groups)) for t in titles for v in _select(results, spec, t, {})}
    elsewhere = {*chain(*layouts()["placed"])} - {*chain(*own)} if "backbone" in groups else set()
    others = sorted(names for names in found - {*own} if elsewhere.isdisjoint(names))
    return [dict(zip(groups, names, strict=True)) for names in [*own, *others]]


def _printed(spec: Spec, line: Line, title: str) -> tuple[Any, Any]:
    """The paper's figure and its ±."""
    figures = spec.get("printed", {}).get(" ".join(v for k, v in line.items() if k != "protocol"))
    figure = figures[list(spec["columns"]).index(title)] if figures else None
    return (figure[0], figure[1]) if isinstance(figure, list) else (figure, None)


def _beside_paper(spec: Spec, entry: Entry, gain: Estimate | None = None) -> Entry:
    """With the paper's figure, and whether ours bears out what the paper says with it."""
    if "printed" not in spec:
        return entry
    (paper, std), mean = _printed(spec, entry.line, entry.column), entry.mean
    extra = {"paper": paper, "paper_std": std, "agrees": None}
    if paper is not None and mean is not None:
        extra["difference"] = mean - paper
        if spec.get("agreement") == "digits":
            extra["agrees"] = round(mean, entry.digits) == paper
        elif spec.get("agreement") == "test":
            extra["agrees"] = (mean < SIGNIFICANT) == (paper < SIGNIFICANT)
    if paper is not None and (over := spec["columns"][entry.column].get("over")):
        extra["paper_gain"] = round(paper - _printed(spec, entry.line, over)[0], 3)
        if gain:
            word = outcome(gain, extra["paper_gain"])
            extra |= {"gain": gain.mean, "outcome": word}
            extra["agrees"] = None if word in ("unclear", "no claim") else word == "reproduced"
    return replace(entry, extra=extra | entry.extra)


def _entry(spec: Spec, line: Line, title: str, variant: Variant | None, **fields: Any) -> Entry:
    column, own = spec["columns"][title], _own(spec, title)
    found = summarise(variant, column.get("value", "accuracy"))
    if "measure" not in own:
        found["extra"] = {"attack": own["attack"], "defense": own["defense"]}
        found["contest"] = "" if "value" in column else own["attack"]
    return Entry(line, title, digits=column.get("digits", 3), **found | fields)


def _price(results: Results, dataset: str, own: Where) -> str:
    """Of one seed of a cell, if an epoch of its defense has been timed on its graph."""
    timed = results.select(measure="epoch_time", dataset=dataset, defense=own.get("defense", ""))
    for row in (row for variant in timed for row in variant.finished):
        trainings = shipped(attack=own["attack"]).get("attack.targets", 1)
        hours = row["epoch_seconds"] * row["settings"]["defense.epochs"] * trainings / 3600
        return f"about {hours:.1f} h" if hours < 48 else f"about {hours / 24:.0f} days"
    return ""


def _long(results: Results, spec: Spec) -> Iterator[Entry]:
    for line, title in product(_lines(results, spec), spec["columns"]):
        own, variants = _own(spec, title), _select(results, spec, title, line)
        if not variants:
            price = _price(results, line["dataset"], own)
            yield _beside_paper(spec, _entry(spec, line, title, None, reason=price))
        for variant in variants:
            gain = gain_of(results, variant) if "over" in spec["columns"][title] else None
            for split, part in ({0: variant} if "measure" in own else variant.by_split()).items():
                words = [spelled(variant.label, own), f"split_seed={split}" if split else ""]
                entry = _entry(spec, line, title, part, settings=sentences(words))
                yield _beside_paper(spec, entry, gain)


def _alike(one: Variant, other: Variant) -> bool:
    """Whether they may share a line: they differ in their methods alone."""
    free = [*OWN, *APPROXIMATIONS]
    if one.name("attack") != other.name("attack"):
        free += ["attack.", "flips", "protocol.warm_start", "protocol.target_pool"]
    return one.apart_from(*free) == other.apart_from(*free)


def _shown(results: Results, spec: Spec, line: Line) -> dict[str, Variant]:
    """For each column the variant that is closest to the experiment's, and exact if one is."""

    def distance(found: tuple[str, Variant]) -> tuple[int, ...]:
        changed = found[1].overrides.keys() - APPROXIMATIONS - _own(spec, found[0]).keys()
        foreign = sum(not key.startswith(OWN) for key in changed)
        return not found[1].finished, foreign, len(changed), len(found[1].marks.approximations)

    chosen: dict[str, Variant] = {}
    candidates = [(t, v) for t in spec["columns"] for v in _select(results, spec, t, line)]
    for title, variant in sorted(candidates, key=distance):
        if title not in chosen and all(_alike(variant, other) for other in chosen.values()):
            chosen[title] = variant
    return chosen


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _cells(spec: Spec, line: Line, shown: dict[str, Variant]) -> list[Cell]:
    """Pooled over all splits."""
    entries = [_entry(spec, line, title, shown.get(title)) for title in spec["columns"]]
    cells = []
    for entry, rank in zip(entries, ranks(entries), strict=True):
        if entry.status in ("not run", "skipped"):
            cells.append(Cell(DASH))
            continue
        variant, implied = shown[entry.column], [*_own(spec, entry.column), *APPROXIMATIONS]
        cell = replace(entry, note=spelled(variant.label, implied)).cell(int(rank == 1))
        key = f"chosen.{spec['columns'][entry.column].get('tuned')}"
        if chosen := [row[key] for row in variant.finished if key in row]:
            cell = cell._replace(text=f"{cell.text} ({mode(chosen):g})")
        cells.append(cell)
    return cells


def _comparisons(
    results: Results, spec: Spec, line: Line, shown: dict[str, Variant]
) -> dict[str, list[Cell]]:
    """The paper's figures on a line of their own, then both gains and what ours says of its."""
    rows = {name: dict[str, Cell]() for name in ("paper", "our gain", "paper's gain", "outcome")}
    for title, column in spec["columns"].items():
        paper, std = _printed(spec, line, title)
        if paper is None:
            return {}
        rows["paper"][title] = Entry(
            line, title, "ok", paper, std, digits=column.get("digits", 3)
        ).cell()
        if over := column.get("over"):
            printed = paper - _printed(spec, line, over)[0]
            rows["paper's gain"][title] = Cell(f"{printed:.3f}")
            rows["our gain"][title] = rows["outcome"][title] = Cell(DASH)
            if title in shown and (gain := gain_of(results, shown[title])):
                reason = HARMLESS if is_hurt(results, shown[title]) is False else ""
                rows["our gain"][title] = Entry(
                    line, title, reason=reason, **estimated(gain)
                ).cell()
                rows["outcome"][title] = Cell(outcome(gain, round(printed, 3)))
    return {
        name: [cells.get(title, Cell("")) for title in spec["columns"]]
        for name, cells in rows.items()
        if cells
    }


def _and(names: Sequence[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _counts(shown: Sequence[dict[str, Variant]], spec: Spec) -> str:
    titles, several = defaultdict(list), False
    for title in spec["columns"]:
        if ran := [line[title] for line in shown if title in line and line[title].finished]:
            runs, splits = _span([len(v.finished) for v in ran]), _span([v.splits for v in ran])
            titles[f"{runs} on {splits} split{'' if splits == '1' else 's'}"].append(title)
            several = several or runs != "1"
    if not several:
        return "Each figure is from one run." if titles else ""
    usual, *others = sorted(titles, key=lambda count: -len(titles[count]))
    counts = [usual, *(f"for {_and(titles[count])}, {count}" for count in others)]
    return f"Mean ± standard deviation of n runs, over splits and seeds: n is {'; '.join(counts)}."


def _notes(results: Results, spec: Spec, grid: Grid, missing: list[Entry]) -> list[str]:
    cells, notes = [cell for line in grid.lines for cell in line], []
    if any(cell.rank for cell in cells):
        notes.append(ON_SHARED_SPLITS)
    for title, column in spec["columns"].items():
        if "tuned" in column:
            notes.append(f"In brackets, the {column['tuned']} most often chosen for {title}.")
    if words := [f"{w.capitalize()}: {why}." for w, why in OUTCOMES.items() if Cell(w) in cells]:
        notes += ["Our gain is paired, and judged by its interval.", INTERVALS, *words]
    if missing:
        notes.append(f"A dash did not run; {grid.name}.csv has any reason or price.")
    for title in dict.fromkeys(entry.column for entry in missing):
        datasets = dict.fromkeys(e.line["dataset"] for e in missing if e.column == title)
        prices = [
            f"{price} on {results.display.title('dataset', dataset)}"
            for dataset in datasets
            if (price := _price(results, dataset, _own(spec, title)))
        ]
        if prices:
            notes.append(f"On one core, a run of {title} would take {', '.join(prices)}.")
    return notes


def _laid_out(results: Results, name: str, blocks: Sequence[Block], counts: str = "") -> Grid:
    """Each line's block is our figures, and below them what is set beside ours."""
    spec, body, missing = layouts()["tables"][name], [], []
    side = [key for key in spec["lines"] if {line[key] for line, _ in blocks} != {"paper"}]
    for line, rows in blocks:
        ours = zip(spec["columns"], rows["ours"], strict=True)
        missing += [Entry(line, title) for title, cell in ours if cell.text == DASH]
        labels = [Cell(results.display.title(key, line[key])) for key in side]
        for source, cells in rows.items():
            body.append([*labels, *([Cell(source)] if "printed" in spec else []), *cells])
    headers = [key.capitalize() for key in side] + (["Source"] if "printed" in spec else [])
    grid = Grid(name, spec["caption"], headers, [*spec["columns"]], body, "", spec.get("number", 0))
    note = sentences([counts, *_notes(results, spec, grid, missing), spec.get("note")])
    return replace(_across(grid) if len(grid.columns) == 1 else grid, note=note)


def _across(grid: Grid) -> Grid:
    """A table of one column, turned as the paper prints it: the datasets go across."""
    rows: dict[Cell, dict[str, Cell]] = defaultdict(dict)
    for *labels, source, cell in grid.lines:
        rows[source][", ".join(label.text for label in labels)] = cell
    columns = list(rows[grid.lines[0][-2]])
    lines = [[name, *(row.get(c, Cell(DASH)) for c in columns)] for name, row in rows.items()]
    return replace(grid, side=grid.side[-1:], columns=columns, lines=lines)


def _printable(spec: Spec, entries: Sequence[Entry]) -> list[Line]:
    """The paper's lines. If the experiment ran only on others, those take their place."""
    lines = {tuple(entry.line.values()): entry.line for entry in entries}
    own = {names: lines[names] for names in product(*spec["lines"].values())}
    ran = [e.line for e in entries if e.runs and not spec["columns"][e.column].get("control")]
    if len(lines) == len(own) or any(line in own.values() for line in ran):
        return list(own.values())
    return [line for names, line in lines.items() if names not in own]


def _t_tests(results: Results, name: str, spec: Spec) -> Table:
    """Between the two columns of another table, averaged over its backbones."""
    source, found = layouts()["tables"][spec["tests"]], dict[tuple[str, str], Any]()
    for line in _lines(results, source):
        tests = found.setdefault((line["dataset"], line["protocol"]), defaultdict(dict))
        both = [v for title in source["columns"] for v in _select(results, source, title, line)[:1]]
        if len(both) == 2 and both[0].context == both[1].context:
            parts = [variant.on([min(both[0].by_split())]) for variant in both]
            runs = [[row["accuracy"] for row in part.finished] for part in parts]
            if min(map(len, runs)) > 1:
                tests[spelled(parts[1].label)][line["backbone"]] = p_value(*runs), parts
    entries, (title,), blocks = [], spec["columns"], []
    for (dataset, protocol), tests in found.items():
        line = {"dataset": dataset, "protocol": protocol}
        for settings, own in sorted(tests.items()):
            partly = f"over {', '.join(own)} only" if {*own} != {*layouts()["backbones"]} else ""
            marks = Marks.of(part.marks for _, parts in own.values() for part in parts)
            figures = fmean(p for p, _ in own.values()), None, len(own)
            entries.append(
                Entry(line, title, "ok", *figures, settings, partly, marks, note=settings)
            )
        if not tests:
            entries.append(Entry(line, title))
    entries = [_beside_paper(spec, entry) for entry in entries]
    for line in _printable(spec, entries):
        test = next(entry for entry in entries if entry.line == line)
        rows = {"ours": [test.cell()]} | _comparisons(results, spec, line, {})
        blocks.append((line, rows | {"conclusion": [Cell(CONCLUSIONS[test.extra["agrees"]])]}))
    return Table(long_frame(entries), [_laid_out(results, name, blocks)])


def paper_table(results: Results, name: str) -> Table:
    if "tests" in (spec := layouts()["tables"][name]):
        return _t_tests(results, name, spec)
    entries, blocks, shown = list(_long(results, spec)), [], []
    for line in _printable(spec, entries):
        shown.append(variants := _shown(results, spec, line))
        ours = {"ours": _cells(spec, line, variants)}
        blocks.append((line, ours | _comparisons(results, spec, line, variants)))
    return Table(long_frame(entries), [_laid_out(results, name, blocks, _counts(shown, spec))])
