"""Tables that set a variant beside its baseline: the controls, and the layouts under `pairs`."""

from collections.abc import Iterator
from itertools import product

from lfr.report.choices import in_words
from lfr.report.paper import Spec, layouts
from lfr.report.statistics import gain_of, is_hurt, paired, pooled
from lfr.report.table import INTERVALS, Entry, Table, caveats, estimated, summarise
from lfr.report.variants import Results, Variant, spelled, splits_in_words

GROUPS = ("dataset", "backbone", "attack", "protocol")


def on_runs_of(variant: Variant, other: Variant) -> Variant:
    runs = {(row["split_seed"], row["seed"]) for row in other.finished}
    return Variant([row for row in variant.rows if (row["split_seed"], row["seed"]) in runs])


def _entries(results: Results, spec: Spec) -> Iterator[Entry]:
    for variant in sorted(results.select(spec["where"]), key=lambda v: v.order(*GROUPS)):
        line = ({"task": results.title} if "kinds" in spec else {}) | variant.names(*GROUPS)
        label, columns = spelled(variant.label, spec["where"]), {}
        place: Spec = {"settings": label, "context": label}
        for title, changes in spec["columns"].items():
            if "defense" in changes:
                other = results.baseline(variant, changes["defense"])
            else:
                other = results.changed(variant, changes)
            columns[title] = on_runs_of(other, variant) if other and "same_runs" in spec else other
            yield Entry(line, title, **place, **summarise(columns[title]))
        for title, names in spec["gains"].items():
            first, second = (columns[name] for name in names)
            if first and second and (gain := paired(first, second)):
                reason = caveats(gain, is_hurt(results, variant))
                yield Entry(line, title, reason=reason, **place, **estimated(gain))


def paired_table(results: Results, name: str) -> Table:
    spec = layouts()["pairs"][name]
    kinds = [results.of(*kind) for kind in spec["kinds"]] if "kinds" in spec else [results]
    entries = [entry for kind in kinds for entry in _entries(kind, spec)]
    caption, note = spec["caption"].format(metric=in_words(results.metric)), spec["note"]
    order = [*spec["columns"], *spec["gains"]]
    return Table.of(name, caption, entries, f"{note} {INTERVALS}", results.display, order)


def controls(results: Results) -> Table:
    spec, entries = layouts()["controls"], []
    released = results.select(protocol="released", backbone=spec["backbone"])
    datasets = dict.fromkeys([*spec["datasets"], *sorted(v.name("dataset") for v in released)])
    for dataset, model, attack in product(datasets, spec["models"], spec["attacks"]):
        own, title = spec["models"][model], results.display.title("attack", attack)
        line = {"dataset": dataset, "protocol": own["protocol"], "model": model}
        names = {"dataset": dataset, "backbone": spec["backbone"], "attack": attack}
        if not (variants := results.select(layouts()["published"] | own | names)):
            entries.append(Entry(line, title))
            continue
        variant, settings = variants[0], spelled(variants[0].label, own)
        fields: Spec = summarise(variant) | {"std": None}
        if accuracy := pooled(variant):
            fields |= estimated(accuracy) | {"status": fields["status"]}
            if not fields["reason"] and variant.splits != spec["splits"]:
                fields["reason"] = splits_in_words(variant.splits, variant.draws)
        entries.append(Entry(line, title, settings=settings, note=settings, **fields))
        fields = {"status": "baseline"} if results.baseline(variant) is variant else {}
        if gain := gain_of(results, variant):
            fields = estimated(gain)
        entries.append(Entry(line, f"{title}: gain", **fields))
    return Table.of("controls", spec["caption"], entries, spec["note"], results.display)
