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
    text = _markdown(["Dataset", *columns], cells.fillna("not run").itertuples())
    return text + (f"\n{FEWER} Fewer runs than the paper has.\n" if FEWER in text else "")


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


#: For each backbone and defense, the text of each result that it has, by the column's title.
Board = dict[tuple[str, str], dict[str, str]]


def _result(row: dict[Any, Any]) -> str:
    text = f"{row['mean']:.3f}{_signs(row)}"
    if pd.notna(row["certified"]):
        bound = f"{row['certified']:.3f}"
        text = f"{text}, proved" if bound == text else f"{bound} to {text}"
    if pd.notna(row["confidence"]):
        text += f" ({100 * row['confidence']:g} % confidence)"
    return text if row["splits"] == 3 else f"{text} ({row['splits']})"


def _board(name: str, keys: list[str], columns: dict[str, tuple[object, ...]]) -> Board:
    """Cora's results in a leaderboard. `columns` gives each title its values of the `keys`."""
    rows = _csv(name).query("dataset == 'cora' and metric == 'accuracy' and status == 'ok'")
    rows = rows[(rows.settings == "") & rows.limits.isin(["", "20 edges each"])]
    rows = rows.assign(level=rows.rate.fillna(rows.nodes), local=rows.local_budget.fillna(0))
    titles = {values: title for title, values in columns.items()}
    board: Board = defaultdict(dict)
    for row in rows.to_dict("records"):
        title = titles.get(tuple(row[key] for key in keys))
        if title:
            board[row["backbone"], row["defense"]][title] = _result(row)
    return board


def _filled_tables(board: Board, titles: Iterable[str]) -> str:
    """The models that were attacked: the columns that half of them have, and then the others."""
    board = {model: results for model, results in board.items() if {*results} - {"Clean"}}
    counts = {title: sum(title in results for results in board.values()) for title in titles}
    common = [title for title, count in counts.items() if count >= len(board) / 2]
    if common == ["Clean"]:
        common = [title for title, count in counts.items() if count]
    rare = [title for title, count in counts.items() if count and title not in common]
    tables = []
    for columns in filter(None, (common, rare)):
        lines = [
            [f"`{backbone}`", f"`{defense}`", *(results.get(title, DASH) for title in columns)]
            for (backbone, defense), results in board.items()
            if any(title in results for title in columns)
        ]
        tables.append(_markdown(["Backbone", "Defense", *columns], lines))
    return "\nFewer models have these results:\n\n".join(tables)


#: The columns of `experiment=leaderboard`: a mode and a rate.
MODES: dict[str, tuple[object, ...]] = {
    "Clean": ("clean", 0),
    **{f"Evasion, {percent} %": ("evasion", percent / 100) for percent in (10, 20)},
    **{f"Poisoning, {percent} %": ("poisoning", percent / 100) for percent in (10, 20)},
}


def leaderboard() -> str:
    return _filled_tables(_board("leaderboard", ["mode", "level"], MODES), MODES)


#: The columns of `experiment=inductive`: a mode, a threat, a local budget, and a rate or nodes.
THREATS: dict[str, tuple[object, ...]] = {
    "Clean": ("clean", "", 0, 0),
    **{f"Local, {n} %": ("evasion", "edges", 0.5, n / 100) for n in (10, 25, 50)},
    **{f"Any edges, {n} %": ("evasion", "edges", 0, n / 100) for n in (10, 25, 50)},
    "Features, 10 %": ("evasion", "features", 0, 0.1),
    "Injection": ("evasion", "injection", 0, 60),
}


def _new_nodes() -> Board:
    return _board("inductive", ["mode", "threat", "local", "level"], THREATS)


def inductive() -> str:
    return _filled_tables(_new_nodes(), THREATS)


def headline_worst_cases() -> str:
    """Three lines of `inductive`, in the README's words."""
    models = {
        "none": "GCN",
        "taught_features": "A classifier that ignores the edges",
        "lfr_certified": "`lfr_certified`",
    }
    board = _new_nodes()
    lines = [
        [model, *(board["gcn", defense].get(title, DASH) for title in ("Clean", "Local, 25 %"))]
        for defense, model in models.items()
    ]
    return _markdown(["Accuracy", "No attack", "Worst case"], lines)


def polynomial() -> str:
    """A line for each dataset, with the means of the two forms under each attack."""
    attacks = {"none": "No attack", "mettack": "Mettack"}

    def cell(rows: pd.DataFrame) -> str:
        both = rows.set_index("column").reindex(["Eigenvectors", "Polynomial"])
        if both["mean"].isna().any():
            return DASH
        return "{:.3f} / {:.3f}".format(*both["mean"]) + f" ({both.runs.min():.0f})"

    lines = [
        [_title("dataset", str(name)), *(cell(rows[rows.attack == attack]) for attack in attacks)]
        for name, rows in _csv("polynomial").groupby("dataset", sort=False)
    ]
    return _markdown(["Dataset", *attacks.values()], lines)


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        headline,
        headline_worst_cases,
        verdicts,
        controls,
        leaderboard,
        inductive,
        polynomial,
    )
}


def rewritten() -> dict[Path, str]:
    """Each page as it should read."""
    return {
        page: BLOCK.sub(lambda m: f"{m[1]}\n{TABLES[m[2]]()}\n{m[3]}", page.read_text("utf-8"))
        for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    }


def main() -> None:
    for page, text in rewritten().items():
        write_text(page, text)


if __name__ == "__main__":
    main()
