"""Tables that set a variant beside its baseline: the controls, and the layouts under `pairs`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from lfr.report.budget import MODE
from lfr.report.paper import Spec, layouts
from lfr.report.statistics import is_hurt, paired, pooled
from lfr.report.table import Entry, Score, Table, long_frame, pivot
from lfr.report.threats import threat_note, threat_tags
from lfr.report.variants import Results, Variant, shared_splits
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
    shared = shared_splits([variant, *filter(None, columns.values())])
    columns = {title: other and other.within(shared) for title, other in columns.items()}
    for title, other in columns.items():
        yield Entry(line, title, Score.of(other), settings, context=context)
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
    note = joined(spec["note"], threat_note([*selected], results.display))
    grid = pivot(results, name, caption, entries, note, [*spec["columns"], *spec["gains"]])
    return Table(long_frame(entries), [grid])


def controls(results: Results) -> Table:
    spec = layouts()["controls"]
    released = results.select(protocol="released", backbone=spec["backbone"])
    datasets = dict.fromkeys([*spec["datasets"], *sorted(v.names["dataset"] for v in released)])
    rivals: dict[tuple[str, str], dict[str, Variant]] = defaultdict(dict)
    for dataset, model, attack in product(datasets, spec["models"], spec["attacks"]):
        names = {"dataset": dataset, "backbone": spec["backbone"], "attack": attack}
        for variant in results.select(layouts()["published"] | spec["models"][model] | names)[:1]:
            rivals[dataset, attack][model] = variant
    entries = []
    for dataset, model, attack in product(datasets, spec["models"], spec["attacks"]):
        where = spec["models"][model]
        title = results.display.title("attack", attack)
        line = {"dataset": dataset, "protocol": where["protocol"], "model": model}
        whole = rivals[dataset, attack].get(model)
        if not whole:
            entries.append(Entry(line, title))
            continue
        variant = whole.within(shared_splits(rivals[dataset, attack].values()))
        score = Score.of(variant)
        accuracy = pooled(variant)
        if accuracy:
            splits = splits_in_words(variant.splits, variant.draws)
            reason = score.reason or (splits if variant.splits != spec["splits"] else "")
            score = Score.estimated(accuracy, reason, is_gain=False)._replace(status=score.status)
        settings = spelled(variant.label, where)
        entries.append(Entry(line, title, score, settings, note=settings))
        baseline = results.baseline(whole)
        gain = paired(variant, baseline) if baseline and baseline is not whole else None
        no_gain = Score("baseline") if baseline is whole else Score()
        entries.append(Entry(line, f"{title}: gain", Score.estimated(gain) if gain else no_gain))
    grid = pivot(results, "controls", spec["caption"], entries, spec["note"])
    return Table(long_frame(entries), [grid])
