"""Write the result tables of the README and the docs from the reference run's CSV files.

Each stands between `<!-- reference: NAME -->` and `<!-- end -->`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lfr.report.choices import Display
from lfr.report.marks import APPROXIMATE, DOUBTFUL
from lfr.report.paper import layouts
from lfr.report.paper.tables import FEWER
from lfr.report.words import DASH
from lfr.runtime.files import write_text

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "outputs/reference"
SMALL = ("cora", "citeseer")
BLOCK = re.compile(r"(<!-- reference: (\w+) -->\n).*?(<!-- end -->)", re.S)


def _csv(name: str) -> pd.DataFrame:
    words = ("settings", "reason", "doubts", "approximations", "threat", "limits")
    table = pd.read_csv(REFERENCE / f"tables/{name}.csv", dtype=dict.fromkeys(words, str))
    return table.fillna({word: "" for word in words if word in table})


def _markdown(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def _title(group: str, name: str) -> str:
    return Display().title(group, name)


def _signs(row: dict[Any, Any]) -> str:
    return (DOUBTFUL if row["doubts"] else "") + (APPROXIMATE if row["approximations"] else "")


def _points(value: float) -> str:
    return f"{100 * value:+.1f}".replace("-", "−")


def headline() -> str:
    """VanillaGCN, undefended / with LFR, as Tables 1 to 4 print them."""
    numbers = {"none": 4, "nettack_one": 1, "nettack_multi": 2, "mettack": 3}
    columns = {}
    for attack, number in numbers.items():
        table = pd.read_csv(REFERENCE / f"tables/wide/table_{number:02}.csv", dtype=str)
        lines = table[table.Backbone == _title("backbone", "gcn")].set_index("Dataset")
        undefended, defended = (lines[name].str.split().str[0] for name in ("Undefended", "LFR"))
        columns[_title("attack", attack)] = undefended + " / " + defended
    cells = pd.DataFrame(columns).reindex([_title("dataset", d) for d in layouts()["datasets"]])
    text = _markdown(["", *columns], cells.fillna("not run").itertuples())
    return text + (f"\n{FEWER} Fewer than five runs.\n" if FEWER in text else "")


def _interval(mean: float, low: float, high: float, signs: str = "") -> str:
    return (
        _points(mean) + signs + (f" ({_points(low)} to {_points(high)})" if pd.notna(low) else "")
    )


def verdicts() -> str:
    lines, rows = [], _csv("verdicts").to_dict("records")
    for row in rows:
        gain = "–"
        if pd.notna(row["gain"]):
            gain = _interval(row["gain"], row["low"], row["high"], _signs(row))
        if pd.notna(row["clean_gain"]):
            clean = _interval(row["clean_gain"], row["clean_low"], row["clean_high"])
            gain += f"; with no attack {clean}"
        lines.append([row["claim"], row["verdict"], gain])
    header = ["The paper's claim", "Verdict", "LFR's gain in points, with its 95 % interval"]
    table = _markdown(header, lines)
    if reasons := sorted({row["approximations"] for row in rows} - {""}):
        table += f"\n{APPROXIMATE} On some splits, {'; '.join(reasons)}.\n"
    return table


def controls() -> str:
    rows = _csv("controls").query("column == 'Nettack-Multi'").set_index(["dataset", "model"])
    models = ["GCN, warm start", "GCN on raw A, warm start", "LFR on raw A, warm start"]
    lines = [
        [_title("dataset", dataset), *(f"{rows['mean'][dataset, model]:.2f}" for model in models)]
        for dataset in SMALL
    ]
    return _markdown(["Nettack-Multi", *(model.partition(",")[0] for model in models)], lines)


#: At 10 % on Cora, under evasion and under poisoning.
PUBLISHED = {
    ("gcn", "none"): "0.687 / 0.529",
    ("gcn", "jaccard"): "0.672 / 0.546",
    ("gcn", "svd"): "0.083 / 0.079",
    ("gcn", "gnnguard"): "0.659 / 0.593",
    ("gcn", "prognn"): "0.684 / 0.526",
    ("grand", "none"): "0.696 / 0.551",
    ("soft_median", "none"): "0.724 / 0.552",
    ("rung", "none"): "0.757 / –",
}


def _leaderboard(dataset: str, published: dict[tuple[str, str], str]) -> str:
    rows = _csv("leaderboard").query("metric == 'accuracy' and settings == '' and rate != 0.05")
    rows = rows[rows.dataset == dataset]

    def cell(row: dict[Any, Any]) -> str:
        if row["status"] != "ok":
            return str(row["status"])
        figure = f"{row['mean']:.3f}{_signs(row)}"
        return figure if row["splits"] == 3 else f"{figure} ({row['splits']})"

    lines = [
        [
            f"`{backbone}`",
            f"`{defense}`",
            *map(cell, own.to_dict("records")),
            *[published.get((str(backbone), str(defense)), "")] * bool(published),
        ]
        for (backbone, defense), own in rows.groupby(["backbone", "defense"], sort=False)
    ]
    figures = ["Clean", "Evasion 10 %", "Evasion 20 %", "Poisoning 10 %", "Poisoning 20 %"]
    figures += ["Published evasion / poisoning"] * bool(published)
    return _markdown(["Backbone", "Defense", *figures], lines)


def leaderboard() -> str:
    return _leaderboard("cora", PUBLISHED)


def leaderboard_citeseer() -> str:
    return _leaderboard("citeseer", {})


#: The columns of `experiment=inductive`: a threat, its local budget, and its rate or its nodes.
THREATS = {
    "Clean": ("", 0, 0),
    **{f"Local, {percent} %": ("edges", 0.5, percent / 100) for percent in (10, 25, 50)},
    **{f"Any edges, {percent} %": ("edges", 0, percent / 100) for percent in (10, 25, 50)},
    "Features, 10 %": ("features", 0, 0.1),
    "Injection": ("injection", 0, 60),
}


def _bracket(row: dict[Any, Any]) -> str:
    if row["status"] != "ok":
        return DASH if row["status"] == "not run" else str(row["status"])
    figure = f"{row['mean']:.3f}{_signs(row)}"
    if pd.notna(row["certified"]):
        figure = f"{row['certified']:.3f} to {figure}"
    if pd.notna(row["confidence"]):
        figure += f" ({100 * row['confidence']:g} % confidence)"
    return figure if row["splits"] == 3 else f"{figure} ({row['splits']})"


def _inductive(dataset: str) -> str:
    rows = _csv("inductive").query(
        "metric == 'accuracy' and settings == '' and mode != 'poisoning'"
    )
    rows = rows[(rows.dataset == dataset) & rows.limits.isin(["", "20 edges each"])]
    rows = rows.assign(level=rows.rate.fillna(rows.nodes), local=rows.local_budget.fillna(0))
    cells: dict[tuple[str, str], dict[Any, str]] = defaultdict(dict)
    for row in rows.to_dict("records"):
        place = row["threat"], row["local"], row["level"]
        cells[row["backbone"], row["defense"]][place] = _bracket(row)
    ran = {name: own for name, own in cells.items() if {*own.values()} != {DASH}}
    columns = {
        title: place
        for title, place in THREATS.items()
        if any(own.get(place, DASH) != DASH for own in ran.values())
    }
    lines = [
        [f"`{backbone}`", f"`{defense}`", *(own.get(place, DASH) for place in columns.values())]
        for (backbone, defense), own in ran.items()
    ]
    return _markdown(["Backbone", "Defense", *columns], lines)


def inductive() -> str:
    return _inductive("cora")


def inductive_citeseer() -> str:
    return _inductive("citeseer")


def _side_by_side(rows: pd.DataFrame, columns: list[str], attacks: dict[str, str]) -> str:
    """A line for each dataset, with the means of two `columns` under each attack."""

    def cell(own: pd.DataFrame) -> str:
        both = own.set_index("column").reindex(columns).dropna(subset="mean")
        if len(both) < len(columns):
            return "not run"
        return "{:.3f} / {:.3f}".format(*both["mean"]) + f" ({both.runs.min():.0f})"

    lines = [
        [name, *(cell(own[own.attack == attack]) for attack in attacks)]
        for name, own in rows.groupby("dataset", sort=False)
    ]
    return _markdown(["", *attacks.values()], lines)


def appendix_g() -> str:
    rows = _csv("appendix_g").query("backbone == 'gcn'")
    rows = rows[rows.settings.str.contains("hidden=32") | (rows.dataset == "cora")]
    names = {"cora": "Cora's links", "mutag": "MUTAG", "proteins": "PROTEINS"}
    rows = rows.sort_values("dataset").replace({"dataset": names})
    return _side_by_side(rows, ["Undefended", "LFR"], {"none": "No attack", "pgd": "`pgd`"})


def polynomial() -> str:
    rows = _csv("polynomial")
    rows["dataset"] = [_title("dataset", name) for name in rows.dataset]
    attacks = {"none": "No attack", "mettack": "Mettack"}
    return _side_by_side(rows, ["Eigenvectors", "Polynomial"], attacks)


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        headline,
        verdicts,
        controls,
        leaderboard,
        leaderboard_citeseer,
        inductive,
        inductive_citeseer,
        appendix_g,
        polynomial,
    )
}


def rewritten() -> dict[Path, str]:
    """Each page as it should read."""
    return {
        page: BLOCK.sub(lambda m: m[1] + TABLES[m[2]]() + m[3], page.read_text("utf-8"))
        for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    }


def main() -> None:
    for page, text in rewritten().items():
        write_text(page, text)


if __name__ == "__main__":
    main()
