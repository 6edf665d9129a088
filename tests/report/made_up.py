"""Made-up results, and the report's tables of them."""

from itertools import count

import numpy as np

from lfr.core.caveats import Caveat
from lfr.registry import CHOICES
from lfr.report import table_makers
from lfr.report.frame import tidy
from lfr.report.latex import latex
from lfr.report.page import page
from lfr.report.paper.verdicts import verdicts
from lfr.report.typesetting import markdown
from lfr.report.variants import Results
from lfr.store.result import Result, Target
from lfr.threats import Threat

KEYS = map("{:08}".format, count())


def threat_of(settings, problem="node", **fields):
    share = "the edges at the test nodes" if problem == "inductive" else "the edges"
    usual = {"changes": "edges", "level_key": "attack.rate", "share_of": share, "limits": ""}
    if "attack.editable" in settings:
        usual |= {"changes": "features", "share_of": "the ones at the test nodes"}
    if "attack.nodes" in settings:
        usual |= {"changes": "injection", "level_key": "attack.nodes", "share_of": ""}
        usual["limits"] = "20 edges each"
    usual |= {"mode": settings["attack.mode"], "level": settings.get(usual["level_key"])}
    return Threat(**usual | {"local_budget": settings.get("attack.local_budget")} | fields)


def rows(accuracies, attack="mettack", defense="none", settings=None, threat=(), **fields):
    """One result per seed. A list in place of an accuracy is the outcomes of targets."""
    names = {"dataset": "cora", "backbone": "gcn", "attack": attack, "defense": defense}
    names |= {"protocol": "paper", "problem": "node"}
    names |= {group: fields.pop(group) for group in CHOICES if group in fields}
    settings = dict(settings or {})
    if defense == "lfr":
        usual = {"band": "low", "basis": "eigen", "predict": "main"}
        settings = {f"defense.{key}": value for key, value in usual.items()} | settings
    if attack != "none":
        settings.setdefault("attack.mode", "poisoning")
        fields["threat"] = threat_of(settings, names["problem"], **dict(threat))
    if settings.get("attack.grouped"):
        fields.setdefault("approximations", (Caveat("grouped"),))
    made = []
    for seed, accuracy in enumerate(accuracies):
        usual = {"key": next(KEYS), "measure": "accuracy", "metric": "accuracy", "status": "ok"}
        usual |= {"seed": seed, "split_seed": 0, "split": "s", "data": "d", "seconds": 1.0}
        usual |= {"accuracy": float(np.mean(accuracy)), "timings": {"training": 2}}
        if isinstance(accuracy, list):
            usual["targets"] = [Target(n, 1, [], 0.0, bool(c)) for n, c in enumerate(accuracy)]
        made.append(Result(names=names, settings=settings, **usual | fields))
    return made


def suite(accuracy, defense="none", rate=0.1, settings=(), **fields):
    settings = {"attack.mode": "evasion", "attack.rate": rate, **dict(settings)}
    return rows([accuracy], "suite", defense, settings, **fields)


def new_nodes(accuracy, attack="suite", defense="none", splits=(0,), validation=0.5, **given):
    """Rows of the inductive problem. `rate`, `nodes` and `local_budget` are the attack's."""
    usual = {
        "none": {},
        "feature_suite": {"rate": 0.1, "editable": "test"},
        "injection_suite": {"nodes": 60, "edges": 20, "local_budget": None},
    }.get(attack, {"rate": 0.1, "local_budget": None})
    settings = {f"attack.{key}": given.pop(key, value) for key, value in usual.items()}
    settings |= {"dataset.largest_component": True} | given.pop("settings", {})
    if attack != "none":
        settings.setdefault("attack.mode", "evasion")
    given |= {"problem": "inductive", "val_accuracy": validation}
    return [
        row
        for split in splits
        for row in rows([accuracy], attack, defense, settings, split_seed=split, **given)
    ]


def pair(gains, attack="mettack", plain=0.7, **names):
    """Undefended and LFR rows for `gains` [splits, seeds]."""
    return [
        row
        for split, by_seed in enumerate(gains)
        for defense, added in (("none", 0 * np.array(by_seed)), ("lfr", np.array(by_seed)))
        for row in rows((plain + added).tolist(), attack, defense, split_seed=split, **names)
    ]


def on(dataset, backbone="gcn"):
    return {"dataset": dataset, "data": dataset, "backbone": backbone}


def results(*groups, layout=None):
    return Results(tidy(row for group in groups for row in group), layout=layout)


def table(name, *groups, layout=None):
    return table_makers(results(*groups, layout=layout))[name]()


def finished(name, *groups):
    return table(name, *groups).frame.query("status != 'not run'")


def wide(name, *groups):
    """The table as it is printed, by its labels."""
    (grid,) = table(name, *groups).grids
    return grid.frame().set_index(grid.side).sort_index()


def as_markdown(found):
    return "\n".join(map(markdown, found.grids))


def as_latex(found):
    return "\n".join(map(latex, found.grids))


def as_page(found, *groups):
    return page(results(*groups), verdicts(results(*groups)), [found], {})


def verdict(claim, *groups):
    return next(one for one in verdicts(results(*groups)) if claim in one.claim)


def curves(found):
    """By panel and series, the value at each budget."""
    drawn = {}
    for point in found.chart.points:
        drawn.setdefault(point.panel, {}).setdefault(point.series, {})[point.at] = point.value
    return drawn
