"""Tables that set a variant beside its baseline: the controls, and the layouts under `pairs`."""

from collections.abc import Iterator
from itertools import product

from lfr.report.budget import MODE
from lfr.report.paper import Spec, layouts
from lfr.report.statistics import gain_of, is_hurt, paired, pooled
from lfr.report.table import INTERVALS, Entry, Score, Table, long_frame, pivot
from lfr.report.threats import threat_note, threat_tags
from lfr.report.variants import Results, Variant
from lfr.report.words import joined, metric_name, spelled, splits_in_words

LINE = ("dataset", "backbone", "attack", "protocol")


def _entries(results: Results, spec: Spec, variant: Variant, tag: str) -> Iterator[Entry]:
    line = ({"task": results.title} if "kinds" in spec else {}) | variant.named(*LINE)
    settings = spelled(variant.label, spec["where"])
    context = joined(tag, spelled(variant.label, [*spec["where"], MODE]))
    columns = {}
    for title, changes in spec["columns"].items():
        if "defense" in changes:
            other = results.baseline(variant, changes["defense"])
        else:
            other = results.changed(variant, changes)
        columns[title] = other.on_runs_of(variant) if other and "same_runs" in spec else other
        yield Entry(line, title, Score.of(columns[title]), settings, context=context)
    for title, names in spec["gains"].items():
        first, second = (columns[name] for name in names)
        gain = paired(first, second) if first and second else None
        if gain:
            score = Score.of_gain(gain, is_hurt(results, variant))
            yield Entry(line, title, score, settings, context=context)


def paired_table(results: Results, name: str) -> Table:
    spec = layouts()["pairs"][name]
    kinds = [results.of(*kind) for kind in spec["kinds"]] if "kinds" in spec else [results]
    selected = {
        variant: kind
        for kind in kinds
        for variant in sorted(kind.select(spec["where"]), key=lambda v: v.order(*LINE))
    }
    tags = threat_tags([*selected])
    entries = [e for v, kind in selected.items() for e in _entries(kind, spec, v, tags[v])]
    caption = spec["caption"].format(metric=metric_name(results.metric))
    note = joined(spec["note"], threat_note([*selected], results.display), INTERVALS)
    grid = pivot(results, name, caption, entries, note, [*spec["columns"], *spec["gains"]])
    return Table(long_frame(entries), [grid])


def controls(results: Results) -> Table:
    spec = layouts()["controls"]
    released = results.select(protocol="released", backbone=spec["backbone"])
    datasets = dict.fromkeys([*spec["datasets"], *sorted(v.names["dataset"] for v in released)])
    entries = []
    for dataset, model, attack in product(datasets, spec["models"], spec["attacks"]):
        where = spec["models"][model]
        title = results.display.title("attack", attack)
        line = {"dataset": dataset, "protocol": where["protocol"], "model": model}
        names = {"dataset": dataset, "backbone": spec["backbone"], "attack": attack}
        variants = results.select(layouts()["published"] | where | names)
        if not variants:
            entries.append(Entry(line, title))
            continue
        variant = variants[0]
        score = Score.of(variant)
        accuracy = pooled(variant)
        if accuracy:
            splits = splits_in_words(variant.splits, variant.draws)
            reason = score.reason or (splits if variant.splits != spec["splits"] else "")
            score = Score.estimated(accuracy, reason)._replace(status=score.status)
        settings = spelled(variant.label, where)
        entries.append(Entry(line, title, score, settings, note=settings))
        gain = gain_of(results, variant)
        no_gain = Score("baseline") if results.baseline(variant) is variant else Score()
        entries.append(Entry(line, f"{title}: gain", Score.estimated(gain) if gain else no_gain))
    grid = pivot(results, "controls", spec["caption"], entries, spec["note"])
    return Table(long_frame(entries), [grid])
