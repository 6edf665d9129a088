"""What a guarantee costs: clean against certified accuracy, over the values of one setting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from lfr.report.chart import Chart, Guide, Point, point_of, sentences
from lfr.report.choices import in_words
from lfr.report.draws import Budget, budget_of, setups_of
from lfr.report.paper import layouts
from lfr.report.paper.pairs import on_runs_of
from lfr.report.rows import Marks
from lfr.report.selection import best_on_validation, validation_mean
from lfr.report.table import Entry, Table, pivot, summarise
from lfr.report.threats import is_suite, share_of, threat_notes
from lfr.report.variants import OWN, Results, Variant, spelled, splits_in_words

NAME = "tradeoff"
COLUMNS = ["dataset", "problem", "backbone", "defense", "settings", "threat", "mode", "setting"]
COLUMNS += ["value", "clean", "certified", "confidence", "attack", "attacked", "val_accuracy"]
COLUMNS += ["runs", "status", "doubts", "approximations"]


class _Model(NamedTuple):
    clean: Variant
    attacked: Variant  # it holds the certificate

    def on_runs_of(self, other: Variant) -> "_Model":
        return _Model(on_runs_of(self.clean, other), on_runs_of(self.attacked, other))


def _certified(results: Results) -> dict[tuple[str, str, Budget], list[_Model]]:
    """By graph and budget, each set-up that has both a clean figure and a certificate."""
    variants = [variant for variant in results.select() if variant.finished]
    defenses = {v.name("defense") for v in variants if v.certificate.bound is not None}
    graphs, found = defaultdict(list), defaultdict(list)
    for variant in (v for v in variants if v.name("defense") in defenses):
        graphs[variant.name("dataset"), variant.name("data")].append(variant)
    for graph, here in sorted(graphs.items()):
        for own in setups_of(here).values():
            clean = next((variant for variant in own if not variant.mode), None)
            # Every attack with one budget gives the same certificate.
            own.sort(key=lambda variant: (len(variant.finished), is_suite(variant)))
            proved = {budget_of(v): v for v in own if v.certificate.bound is not None}
            for budget, attacked in proved.items():
                if clean and budget.level:
                    found[*graph, budget].append(_Model(clean, attacked))
    return found


def _sweeps(models: Sequence[_Model]) -> Iterator[tuple[str, list[_Model]]]:
    """Each run of models that differ in one number alone, with that setting."""
    sweeps = defaultdict(list)
    for model in models:
        names = tuple(model.clean.names("backbone", "defense", "protocol").values())
        for key, value in model.clean.settings.items():
            if key.startswith("defense.") and type(value) in (int, float):
                rest = {k: v for k, v in model.clean.identity.items() if k != key}
                sweeps[key, names, spelled(rest)].append(model)
    for (key, *_), swept in sorted(sweeps.items()):
        swept.sort(key=lambda model: model.clean.settings[key])
        # A mean over other splits than its neighbours' would bend the curve.
        runs = swept[0].clean
        for variant in (variant for model in swept for variant in model):
            runs = on_runs_of(runs, variant)
        if len(swept) > 1 and runs.finished:
            yield key, [model.on_runs_of(runs) for model in swept]


def _floor(results: Results, like: _Model) -> _Model | None:
    """On the same runs, and taught by the same backbone if that ran. It reads no edge."""
    free, runs = ("backbone.", *OWN), len(like.clean.finished)
    where = like.clean.names("dataset", "data", "protocol") | {"defense": layouts()["floor"]}
    floors = [
        floor
        for variant in results.select(where, attack="none")
        if variant.apart_from(*free) == like.clean.apart_from(*free)
        and len((floor := on_runs_of(variant, like.clean)).finished) == runs
    ]
    threat = budget_of(like.attacked).threat
    if not floors or (threat.changes, threat.mode) != ("edges", "evasion"):
        return None
    same = [floor for floor in floors if floor.name("backbone") == like.clean.name("backbone")]
    return _Model(best := best_on_validation(same or floors), best)


def _shown(
    results: Results, model: _Model, like: Variant, key: str
) -> tuple[dict[str, object], list[Entry], Point]:
    """A model's record, entries and point. The floor has no `key`, and no attack moves it."""
    (threat, level), display, names = budget_of(like), results.display, model.clean.names
    clean, attacked, value = *map(summarise, model), model.clean.settings.get(key)
    proof = model.attacked.certificate
    bound, marks = proof.bound if key else clean["mean"], Marks.of(v.marks for v in model)
    settings = spelled(model.clean.overrides, [key, "dataset.largest_component"])
    series = display.model(*names("backbone", "defense").values(), alone=False)
    own = {k: v for k, v in model.clean.overrides.items() if k.startswith(("backbone.", *OWN))}
    series = sentences([series, spelled(own, [key])])
    dataset, words = display.title("dataset", like.name("dataset")), threat.words(level)
    record = names("dataset", "problem", "backbone", "defense") | proof.columns() | marks.columns()
    record |= {"settings": settings, "threat": words, "mode": threat.mode, "status": "ok"}
    record |= {"setting": key, "value": value, "clean": clean["mean"], "certified": bound}
    record |= {"attack": model.attacked.name("attack"), "attacked": attacked["mean"]}
    record |= {"val_accuracy": validation_mean(model.clean), "runs": clean["runs"]}

    line = {"dataset": dataset, "threat": words, "model": series}
    line["setting"] = spelled({key: value}) if key else "the floor"
    splits = f"on {splits_in_words(model.clean.splits, model.clean.draws)}"
    entries = [
        Entry(line, "Clean", note=splits, **clean),
        Entry(line, "Certified", "ok", bound, note=proof.note),
    ]
    if key:
        title = display.title("attack", model.attacked.name("attack"))
        entries.append(Entry(line, "Attacked", "ok", attacked["mean"], marks=marks, note=title))
    if threat.changes == "edges":
        words += f"\n(% of {share_of(like)})"
    series = f"{series}, by {key}" if key else f"{series} (the floor)"
    place = f"{dataset}: {words}", f"{series}, {proof.note}" if proof.note else series
    point = point_of(
        results,
        *place,
        bound,
        clean["mean"],
        defense=model.clean.name("defense"),
        quantity="clean {}",
    )
    return record, entries, replace(point, label=f"{value:g}" if key else "")


def tradeoff(results: Results) -> Table:
    records, entries, points, guides, attacked = [], [], [], [], []
    for models in _certified(results).values():
        for key, swept in _sweeps(models):
            attacked.append(like := swept[0].attacked)
            shown = [_shown(results, model, like, key) for model in swept]
            if floor := _floor(results, swept[0]):
                shown.append(_shown(results, floor, like, ""))
                guides.append(Guide(shown[-1][2].panel, "", shown[-1][2].at))
            for record, own, point in (one for one in shown if one[0] not in records):
                records.append(record)
                entries += own
                points.append(point)
    metric = in_words(results.metric)
    notes = threat_notes(attacked, results.display)
    note = sentences(
        [
            "Means on the test nodes, over the runs that all values share. Certified is a proven "
            "lower bound under the threat, and Attacked is what the attack in its footnote left.",
            *notes,
        ]
    )
    title = f"Clean against certified {metric}"
    if results.problem != "node":
        title = f"{results.display.title('problem', results.problem)}: {title.lower()}"
    caption = sentences([f"Clean against certified {metric}. A label is the setting.", *notes])
    return Table(
        pd.DataFrame(records, columns=COLUMNS),
        [pivot(NAME, title, entries, note, results.display)],
        Chart(NAME, caption, points, "paths", f"certified {metric}", guides=guides),
    )
