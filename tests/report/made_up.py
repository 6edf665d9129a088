"""Made-up rows, and the report's tables of them."""

import numpy as np

from lfr.report import all_tables
from lfr.report.page import page
from lfr.report.paper.verdicts import verdicts
from lfr.report.typesetting import latex, markdown
from lfr.report.variants import Results


def rows(accuracies, attack="mettack", defense="none", settings=None, **fields):
    """One row per seed. A list in place of an accuracy is the outcomes of targets."""
    made = []
    for seed, accuracy in enumerate(accuracies):
        row = {
            "measure": "accuracy", "dataset": "cora", "backbone": "gcn", "attack": attack,
            "defense": defense, "protocol": "paper", "seed": seed, "split_seed": 0, "split": "s",
            "data": "d", "settings": settings or {}, "method_versions": {"pipeline": 1},
            "status": "ok", "reason": "", "accuracy": np.mean(accuracy), "timings": {"training": 2},
        }  # fmt: skip
        if isinstance(accuracy, list):
            row["targets"] = [{"node": n, "correct": bool(c)} for n, c in enumerate(accuracy)]
        made.append(row | fields)
    return made


def suite(accuracy, defense="none", rate=0.1, adaptive=("pgd", "probe"), **fields):
    settings = {"attack.mode": "evasion", "attack.rate": rate, "attack.effort": 1.0}
    members = [
        {"attack": name, "kind": "adaptive", "accuracy": accuracy if name in adaptive else None}
        for name in ("pgd", "probe")
    ]
    return rows([accuracy], "suite", defense, settings, members=members, **fields)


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
    if attack == "feature_suite":
        given.setdefault("budget_of", "the 4961 ones, at 273 nodes")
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


def results(*groups):
    return Results([row for group in groups for row in group])


def table(name, *groups, layout=None):
    return all_tables(results(*groups), layout)[name]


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
