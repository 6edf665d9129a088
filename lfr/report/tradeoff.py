"""What a guarantee costs: clean against certified accuracy, over the values of one setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from lfr.report.budget import Budget
from lfr.report.chart import Chart, Guide, Point
from lfr.report.marks import Marks
from lfr.report.paper import layouts
from lfr.report.selection import best_on_validation, validation_mean
from lfr.report.table import Entry, Score, Table, pivot
from lfr.report.threats import budget_note, threat_note
from lfr.report.variants import MODEL_KEYS, Results, Variant, only
from lfr.report.words import joined, metric_name, spelled, splits_in_words
from lfr.report.worst_case import Model

NAME = "tradeoff"
COLUMNS = ["dataset", "problem", "backbone", "defense", "settings", "threat", "mode", "setting"]
COLUMNS += ["value", "clean", "certified", "confidence", "attack", "attacked", "val_accuracy"]
COLUMNS += ["runs", "status", "doubts", "approximations"]
NOTE = (
    "Means on the test nodes, over the runs that all values share. Certified is a proven lower "
    "bound under the threat, and Attacked is what the attack in its footnote reached."
)


class _Pair(NamedTuple):
    clean: Variant
    attacked: Variant  # it holds the certificate


def _certified(results: Results) -> list[list[_Pair]]:
    """For each graph and budget, the models that have both a clean result and a certificate."""
    variants = [variant for variant in results.select() if variant.finished]
    defenses = {v.names["defense"] for v in variants if v.proof.bound is not None}
    models = defaultdict(list)
    for variant in variants:
        if variant.names["defense"] in defenses:
            models[Model.of(variant)].append(variant)
    pairs: dict[tuple[str, str, Budget], list[_Pair]] = defaultdict(list)
    for model, group in sorted(models.items()):
        clean = next((variant for variant in group if not variant.mode), None)
        # Every attack with one budget gives the same certificate, so the fullest stands for all.
        group.sort(key=lambda variant: (len(variant.finished), variant.is_suite))
        proved = {variant.budget: variant for variant in group if variant.proof.bound is not None}
        for budget, attacked in proved.items():
            if clean and budget.level:
                pairs[model.dataset, model.data, budget].append(_Pair(clean, attacked))
    return list(pairs.values())


def _sweeps(pairs: Sequence[_Pair]) -> Iterator[tuple[str, list[_Pair]]]:
    """Each series of models that differ in one number alone, with that setting."""
    sweeps = defaultdict(list)
    for pair in pairs:
        names = tuple(pair.clean.named("backbone", "defense", "protocol").values())
        for key, value in only(pair.clean.settings, "defense.").items():
            if type(value) in (int, float):
                sweeps[key, names, spelled(pair.clean.identity, [key])].append(pair)
    for (key, *_), swept in sorted(sweeps.items()):
        swept.sort(key=lambda pair: pair.clean.settings[key])
        # A mean over other splits than its neighbours' would bend the curve.
        runs = swept[0].clean
        for pair in swept:
            runs = runs.on_runs_of(pair.clean).on_runs_of(pair.attacked)
        if len(swept) > 1 and runs.finished:
            yield key, [_Pair(*(variant.on_runs_of(runs) for variant in pair)) for pair in swept]


def _floor(results: Results, like: _Pair) -> Variant | None:
    """The features-only baseline on the same runs, taught by the same backbone if that ran."""
    budget = like.attacked.budget
    if (budget.changes, budget.mode) != (layouts()["usual_threat"], "evasion"):
        return None  # any other attack can reach it
    where = like.clean.named("dataset", "data", "protocol") | layouts()["floor"]
    floors = [
        variant.on_runs_of(like.clean)
        for variant in results.select(where, attack="none")
        if variant.apart_from(*MODEL_KEYS) == like.clean.apart_from(*MODEL_KEYS)
    ]
    floors = [floor for floor in floors if len(floor.finished) == len(like.clean.finished)]
    same = [floor for floor in floors if floor.named("backbone") == like.clean.named("backbone")]
    return best_on_validation(same or floors) if floors else None


def _record(pair: _Pair, budget: Budget, key: str) -> dict[str, Any]:
    """One line of the CSV. The baseline has no `key`, and is its own bound."""
    clean = Score.of(pair.clean)
    return {
        **pair.clean.named("dataset", "problem", "backbone", "defense"),
        **pair.attacked.proof.columns(),
        **Marks.of(variant.marks for variant in pair).columns(),
        "settings": spelled(pair.clean.overrides, [key, "dataset.largest_component"]),
        "threat": budget.words(),
        "mode": budget.mode,
        "setting": key,
        "value": pair.clean.settings.get(key),
        "clean": clean.mean,
        "certified": pair.attacked.proof.bound if key else clean.mean,
        "attack": pair.attacked.names["attack"],
        "attacked": Score.of(pair.attacked).mean,
        "val_accuracy": validation_mean(pair.clean),
        "runs": clean.runs,
        "status": "ok",
    }


def _shown(results: Results, pair: _Pair, like: Variant, key: str) -> tuple[list[Entry], Point]:
    """The entries and the point of one model, under the threat of `like`."""
    display = results.display
    record = _record(pair, like.budget, key)
    model = display.model(record["backbone"], record["defense"], alone=False)
    model = joined(model, spelled(only(pair.clean.overrides, *MODEL_KEYS), [key]))
    setting = spelled({key: record["value"]}) if key else "features-only baseline"
    line = {"dataset": record["dataset"], "threat": record["threat"], "model": model}
    line["setting"] = setting
    splits = f"on {splits_in_words(pair.clean.splits, pair.clean.draws)}"
    confidence = pair.attacked.proof.note
    entries = [
        Entry(line, "Clean", Score.of(pair.clean), note=splits),
        Entry(line, "Certified", Score("ok", record["certified"]), note=confidence),
    ]
    if key:
        score = Score("ok", record["attacked"], marks=Marks.of(variant.marks for variant in pair))
        entries.append(Entry(line, "Attacked", score, note=display.of(pair.attacked, "attack")))
    share = f"(% of {like.share_of})" if like.share_of else ""
    point = Point(
        panel=joined(f"{display.of(like, 'dataset')}: {record['threat']}", share, by="\n"),
        series=joined(model, f"by {key}" if key else setting, confidence, by=", "),
        at=record["certified"],
        value=record["clean"],
        quantity="clean {metric}",
        label=f"{record['value']:g}" if key else "",
    )
    return entries, point.within(results, record["defense"])


def tradeoff(results: Results) -> Table:
    lines = []
    for pairs in _certified(results):
        for key, swept in _sweeps(pairs):
            floor = _floor(results, swept[0])
            lines += [(pair, swept[0].attacked, key) for pair in swept]
            if floor:
                lines.append((_Pair(floor, floor), swept[0].attacked, ""))
    records = []
    entries = []
    points = []
    guides = []
    for pair, like, key in lines:
        record = _record(pair, like.budget, key)
        if record not in records:
            new_entries, point = _shown(results, pair, like, key)
            records.append(record)
            entries += new_entries
            points.append(point)
            if not key:
                guides.append(Guide(point.panel, "", point.at))
    attacked = [like for _, like, _ in lines]
    metric = metric_name(results.metric)
    title = f"Clean against certified {metric}"
    note = joined(NOTE, threat_note(attacked, results.display))
    caption = joined(f"{title}. A label is the setting.", budget_note(attacked, results.display))
    return Table(
        pd.DataFrame(records, columns=COLUMNS),
        [pivot(results, NAME, results.titled(title), entries, note)],
        Chart(NAME, caption, points, "paths", f"certified {metric}", guides=guides),
    )
