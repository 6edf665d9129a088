"""Tables whose cells are a mean over seeds: 1-6, 9, 11, and the project's own defense."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from lfr.report import paper
from lfr.report.statistics import OWN
from lfr.report.table import Entry, Table, summarise
from lfr.report.variants import Results, Variant, label, preferred
from lfr.store import Row

Line = tuple[str, str, str]  # dataset, backbone, protocol
TARGETS = 40
INFERRED = "The layout is inferred: the paper's main text was not at hand."


@dataclass(frozen=True)
class Column:
    title: str
    attack: str
    defense: str
    where: Mapping[str, Any] = field(default_factory=dict)
    value: Callable[[Row], float] = itemgetter("accuracy")
    digits: int = 3

    def admits(self, variant: Variant) -> bool:
        if self.attack in paper.ATTACKS and variant.mode == "evasion":  # the paper's are poisoning
            return False
        return variant.matches(paper.AS_PUBLISHED | dict(self.where))

    def variants(self, results: Results, line: Line) -> list[Variant]:
        dataset, backbone, protocol = line
        found = results.named(dataset, backbone, self.attack, self.defense, protocol)
        return preferred(filter(self.admits, found))


def lines_of(
    results: Results, datasets: Sequence[str], backbones: Sequence[str], columns: Sequence[Column]
) -> list[Line]:
    """The paper's lines, then those of other datasets, backbones or protocols that have rows."""
    others = {
        (variant.name("dataset"), variant.name("backbone"), variant.name("protocol"))
        for column in columns
        for variant in results.find(attack=column.attack, defense=column.defense)
        if column.admits(variant)
    }
    # What the paper has, but puts in another table, stays out of this one.
    elsewhere = {*paper.DATASETS, *paper.HETEROPHILOUS, *paper.BACKBONES, "mlp"} - {
        *datasets,
        *backbones,
    }
    added = sorted(line for line in others if elsewhere.isdisjoint(line[:2]))
    return list(dict.fromkeys([*((d, b, "paper") for d in datasets for b in backbones), *added]))


def _cost(results: Results, line: Line, column: Column) -> str:
    """Of one seed of a cell, if an epoch of its defense has been timed on its graph."""
    timed = results.find("epoch_time", dataset=line[0], defense=column.defense)
    for row in (row for variant in preferred(timed) for row in variant.finished):
        trainings = 1 if column.attack in ("none", "mettack") else TARGETS
        hours = row["epoch_seconds"] * row["settings"]["defense.epochs"] * trainings / 3600
        return f"about {hours:.1f} h" if hours < 48 else f"about {hours / 24:.0f} days"
    return ""


def _entries(
    results: Results, line: Line, column: Column, printed: float | None, spread: float | None
) -> Iterator[Entry]:
    names = dict(zip(("dataset", "backbone", "protocol"), line, strict=True))
    fixed: dict[str, Any] = {"paper": printed, "paper_std": spread, "digits": column.digits}
    fixed["extra"] = {"attack": column.attack, "defense": column.defense}
    variants = column.variants(results, line)
    if not variants:
        yield Entry(names, column.title, cost=_cost(results, line, column), **fixed)
    # Splits are kept apart: a column with more of them would be scored on other nodes.
    for variant in variants:
        settings = label(variant, variants, column.where)
        shared = label(variant, variants, [k for k in variant.settings if k.startswith(OWN)])
        for split, part in variant.by_split().items():
            own, context = (
                f"{s} split_seed={split}".strip() if split else s for s in (settings, shared)
            )
            yield Entry(
                names,
                column.title,
                settings=own,
                context=context,
                contest=f"{line} {column.attack} {context}" if column.digits == 3 else "",
                **fixed,
                **summarise(part, column.value),
            )


def accuracy_table(
    results: Results,
    name: str,
    caption: str,
    columns: Sequence[Column],
    *,
    datasets: Sequence[str] = paper.DATASETS,
    backbones: Sequence[str] = paper.BACKBONES,
    printed: Mapping[tuple[str, str], Sequence[float]] | None = None,
    note: str = INFERRED,
    spreads: Mapping[tuple[str, str], Sequence[float]] | None = None,
) -> Table:
    entries: list[Entry] = []
    # The clean, undefended column is in most tables, so it alone adds no line.
    telling = [c for c in columns if (c.attack, c.defense) != ("none", "none")]
    telling = [c for c in telling if c.defense == paper.OWN_DEFENSE] or telling
    for line in lines_of(results, datasets, backbones, telling):
        blank: Sequence[float | None] = [None] * len(columns)
        figures = ((given or {}).get(line[:2], blank) for given in (printed, spreads))
        for column, value, spread in zip(columns, *figures, strict=True):
            entries += _entries(results, line, column, value, spread)
    if costly := next((entry for entry in entries if entry.cost), None):
        note += (
            " A time in brackets is what one seed would take on one core, from one timed epoch. To "
            f"run such a cell: python run.py experiment=table{int(name[-2:])} "
            f"defense={costly.extra['defense']} dataset={costly.line['dataset']} "
            f"backbone={costly.line['backbone']} seed=0"
        )
    single = [entry.runs == 1 for entry in entries if entry.mean is not None]
    note += " A cell without ± has one seed." * any(single)
    note += " Ours agrees with the paper's figure if the two ± ranges meet." * bool(printed)
    return Table(name, caption, entries, note.strip(), results.display)


def _defended(attack: str, *defenses: str) -> list[Column]:
    return [Column(paper.title(defense), attack, defense) for defense in defenses]


CLEAN = _defended("none", "none", "lfr")


def _training_seconds(row: Row) -> float:
    return row["timings"]["training"]


def accuracy_tables(results: Results) -> Iterator[Table]:
    for number, attack in enumerate(paper.ATTACKS, 1):
        columns = [Column("No attack", "none", "none"), *_defended(attack, *paper.DEFENSES)]
        scope = (
            ""
            if attack == "mettack"
            else "No attack is scored on all test nodes, the rest on the targets. "
        )
        caption = f"Table {number}: accuracy under {paper.title(attack)}"
        yield accuracy_table(results, f"table_{number:02}", caption, columns, note=scope + INFERRED)
    yield accuracy_table(results, "table_04", "Table 4: clean accuracy", CLEAN, note="")

    small: dict[str, Any] = {"datasets": paper.DATASETS[:2], "backbones": ["gcn"]}
    columns = [
        Column(
            f"{band}, {kind}",
            "mettack",
            "lfr",
            {"defense.band": band, "defense.filter": kind, "defense.d": 25},
        )
        for band in ("low", "high", "random", "all")
        for kind in ("learned", "fixed")
    ]
    caption = "Table 5: accuracy of LFR under Mettack at d = 25, by band and filter"
    yield accuracy_table(results, "table_05", caption, columns, **small)
    columns = []
    for training in ("alternating", "joint"):
        where = {"defense.training": training, "defense.d": 25}
        columns.append(Column(f"{training}: accuracy", "mettack", "lfr", where))
        columns.append(
            Column(f"{training}: seconds", "mettack", "lfr", where, _training_seconds, 1)
        )
    caption = "Table 6: alternating against joint training under Mettack at d = 25"
    yield accuracy_table(results, "table_06", caption, columns, **small)

    yield accuracy_table(
        results,
        "table_09",
        "Table 9: accuracy with and without shared weights, under Mettack",
        _defended("mettack", "none", "lfr_noshare", "lfr"),
        datasets=[dataset for dataset, _ in paper.TABLE_9],
        backbones=["gcn"],
        printed=paper.TABLE_9,
        spreads=paper.SPREADS_9,
        note="The paper's Amazon Photo NoShare value repeats its Citeseer LFR value: a misprint?",
    )
    columns = [
        Column(f"{paper.title(defense)}, {state}", attack, defense)
        for defense in ("none", "gnnguard", "lfr")
        for attack, state in (("none", "clean"), ("mettack", "attacked"))
    ]
    yield accuracy_table(
        results,
        "table_11",
        "Table 11: accuracy on heterophilous graphs, clean and under Mettack",
        columns,
        datasets=paper.HETEROPHILOUS,
        backbones=["gcn", "jknet"],
        printed=paper.TABLE_11,
        spreads=paper.SPREADS_11,
        note="",
    )
    columns = [
        Column(f"{paper.title(attack, 'Clean')}: {name}", attack, defense)
        for attack in ("none", *paper.ATTACKS)
        for defense, name in (("none", "GCN"), (paper.OWN_DEFENSE, "screened"))
    ]
    yield accuracy_table(
        results,
        paper.OWN_DEFENSE,
        "Accuracy of lfr_screen, this project's own defense, if the attacker does not know of it",
        columns,
        datasets=paper.DATASETS + paper.HETEROPHILOUS,
        backbones=["gcn"],
        note="It is not in the paper.",
    )
