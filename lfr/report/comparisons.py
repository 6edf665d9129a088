"""Tables that compare variants: the t-test (8) and the protocol controls."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from statistics import fmean
from typing import Any

from lfr.report import paper
from lfr.report.accuracy_tables import CLEAN, Column, Line, lines_of
from lfr.report.doubts import doubts_of
from lfr.report.gains import INTERVALS, gains, interval_fields, splits_in_words
from lfr.report.metrics import in_words
from lfr.report.statistics import Baselines, context, paired, pooled
from lfr.report.table import ABSENT, Entry, Table, summarise
from lfr.report.variants import Results, Variant, label, preferred, spelled, substance
from lfr.store import Row

__all__ = ["controls", "gains", "polynomial", "table_8"]


def _p_value(results: Results, line: Line) -> tuple[float, str, list[Row]] | None:
    """For the runs that Table 4 shows on this line, with their settings and their rows."""
    plain, defended = (column.variants(results, line) for column in CLEAN)
    if not plain or not defended or context(plain[0]) != context(defended[0]):
        return None
    split, runs = next(iter(plain[0].by_split().items()))
    both = runs, defended[0].by_split().get(split, Variant([]))
    first, second = ([row["accuracy"] for row in part.finished] for part in both)
    if min(len(first), len(second)) < 2:
        return None
    from scipy.stats import ttest_ind  # noqa: PLC0415  It takes a second to import.

    with warnings.catch_warnings(action="ignore"):  # SciPy warns of runs that are all alike
        p = 1.0 if len({*first, *second}) == 1 else float(ttest_ind(first, second).pvalue)
    return p, label(defended[0], defended), [*both[0].rows, *both[1].rows]


def table_8(results: Results) -> Table:
    found: dict[tuple[str, str], dict[str, dict[str, float]]] = {}
    rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for line in lines_of(results, paper.DATASETS, paper.BACKBONES, CLEAN[1:]):
        by_settings = found.setdefault((line[0], line[2]), {})
        if test := _p_value(results, line):
            by_settings.setdefault(test[1], {})[line[1]] = test[0]
            rows[line[0], line[2], test[1]] += test[2]
    entries = []
    for (dataset, protocol), by_settings in found.items():
        names, printed = {"dataset": dataset, "protocol": protocol}, paper.TABLE_8.get(dataset)
        entries += [
            Entry(
                names,
                "p-value",
                "ok",
                fmean(tests.values()),
                runs=len(tests),
                settings=settings,
                reason="" if {*tests} == {*paper.BACKBONES} else f"over {', '.join(tests)} only",
                paper=printed,
                doubts=doubts_of(rows[dataset, protocol, settings]),
            )
            for settings, tests in sorted(by_settings.items())
        ] or [Entry(names, "p-value", paper=printed)]
    note = "Two-sided ttest_ind between the runs with and without LFR, averaged over backbones."
    return Table("table_08", "Table 8: t-test on clean accuracy", entries, note)


def polynomial(results: Results) -> Table:
    """Each run of LFR's polynomial form, beside the run that differs from it in that alone."""

    def apart_from_basis(variant: Variant) -> tuple[str, ...]:
        settings = substance(variant.settings) | {"defense.basis": None, "defense.order": None}
        return *map(variant.name, ("dataset", "backbone", "attack", "protocol")), spelled(settings)

    variants, entries = preferred(results.find(defense="lfr")), []
    exact = {apart_from_basis(v): v for v in variants if v.matches({"defense.basis": "eigen"})}
    for variant in sorted(variants, key=apart_from_basis):
        if (other := exact.get(place := apart_from_basis(variant))) and other is not variant:
            line = dict(zip(("dataset", "backbone", "attack", "protocol"), place, strict=False))
            settings = label(variant, [], ["defense.basis"])
            for column, own in (("Eigenvectors", other), ("Polynomial", variant)):
                fields = summarise(own, itemgetter("accuracy"))
                entries.append(Entry(line, column, settings=settings, **fields))
            if gap := paired(variant, other):
                entries.append(Entry(line, "Difference", settings=settings, **interval_fields(gap)))
    note = f"The polynomial is this project's approximation. The difference is paired. {INTERVALS}"
    caption = f"LFR's two forms: {in_words(results.metric)}"
    return Table("polynomial", caption, entries, note, results.display, ABSENT)


def _controls() -> Iterator[tuple[str, str, dict[str, Any], str]]:
    """Protocol, defense, switches, and the name of the line."""
    yield "paper", "none", {}, "GCN"
    yield "paper", "lfr", {}, "LFR"
    for warm, start in ((True, "warm start"), (False, "fresh start")):
        where = {"protocol.warm_start": warm}
        yield "released", "none", where, f"GCN, {start}"
        yield "released", "none", where | {"protocol.adjacency": "raw"}, f"GCN on raw A, {start}"
        yield "released", "lfr", where, f"LFR on raw A, {start}"


def controls(results: Results) -> Table:
    baselines, entries = Baselines(results), []
    released = {v.name("dataset") for v in results.find(protocol="released", backbone="gcn")}
    for dataset in dict.fromkeys([*paper.DATASETS[:2], *sorted(released)]):
        for protocol, defense, where, model in _controls():
            line = {"dataset": dataset, "protocol": protocol, "model": model}
            for attack in paper.ATTACKS[:2]:
                column = Column(paper.title(attack), attack, defense, where)
                variants = column.variants(results, (dataset, "gcn", protocol))
                if not variants:
                    entries.append(Entry(line, column.title))
                    continue
                variant, settings = variants[0], label(variants[0], variants, where)
                fields = summarise(variant, column.value)
                fields["std"] = None
                if accuracy := pooled(variant):
                    fields |= interval_fields(accuracy) | {"status": fields["status"]}
                    if not fields["reason"] and variant.splits != 3:
                        fields["reason"] = splits_in_words(variant.splits, variant.draws)
                entries.append(Entry(line, column.title, settings=settings, **fields))
                gain = baselines.gain(variant)
                plain = defense == "none" and "protocol.adjacency" not in where
                fields = interval_fields(gain) if gain else {"status": "baseline"} if plain else {}
                entries.append(Entry(line, f"{column.title}: gain", **fields))
    note = (
        "Accuracy on the targets of three splits, with a 95 % interval over the splits. A gain is "
        "paired with GCN under the same protocol and start. The protocols pick different targets."
    )
    return Table("controls", "Where the gain comes from", entries, note)
