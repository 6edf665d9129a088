"""Rows as flat tables: `results.csv`, `targets.csv` and the closing summary."""

from collections.abc import Sequence

import pandas as pd

from lfr.report.doubts import MARK, doubts_of, with_rises
from lfr.report.metrics import ACCURACY, metric_of
from lfr.report.variants import Variant
from lfr.store import Row

CELL = ["dataset", "backbone", "attack", "defense", "protocol"]
LEADING = [*CELL, "seed", "split_seed", "status", "accuracy", "seconds", "reason"]
DETAILS = [
    "val_accuracy",
    "flips",
    "edges",
    "edges_kept",
    "adversarial_removed",
    "device",
    "data",
    "key",
]
TARGET_DETAILS = ["node", "degree", "flips", "margin", "correct"]


def _settings(rows: Sequence[Row]) -> pd.DataFrame:
    versions = [{f"{g}.version": v for g, v in row["method_versions"].items()} for row in rows]
    return pd.DataFrame(
        [row["settings"] | v for row, v in zip(rows, versions, strict=True)], dtype=object
    )


def _problems(rows: Sequence[Row]) -> pd.DataFrame:
    found = [(row.get("problem", "node"), metric_of(row)) for row in rows]
    return pd.DataFrame(found, columns=["problem", "metric"], dtype=object)


def results_table(rows: Sequence[Row]) -> pd.DataFrame:
    """With a column for each setting that differs among the rows."""
    table = pd.DataFrame(rows, columns=[*LEADING, *DETAILS]).astype({"flips": "Int64"})
    settings = _settings(rows)
    differing = sorted(
        name for name in settings if settings[name].astype(str).nunique(dropna=False) > 1
    )
    chosen = pd.DataFrame([row.get("chosen", {}) for row in rows]).add_prefix("chosen.")
    timings = pd.DataFrame([row.get("timings", {}) for row in rows]).add_suffix("_seconds")
    parts = [table[LEADING], settings[differing], chosen, timings, table[DETAILS], _problems(rows)]
    doubts = ["; ".join(doubts_of([row])) for row in rows]
    return (
        pd.concat(parts, axis=1)
        .assign(doubts=doubts)
        .sort_values([*CELL, "split_seed", "seed", "key"])
    )


def targets_table(rows: Sequence[Row]) -> pd.DataFrame:
    names = [*CELL, "seed", "split_seed", "key"]
    targeted = [row for row in rows if row.get("targets")]
    cells = pd.DataFrame(targeted, columns=names)
    cells = cells.loc[cells.index.repeat([len(row["targets"]) for row in targeted])]
    targets = [target for row in targeted for target in row["targets"]]
    details = {name: [target[name] for target in targets] for name in TARGET_DETAILS}
    counts = [len(target["flips"]) + len(target.get("feature_flips", ())) for target in targets]
    doubts = ["; ".join(doubts_of([row])) for row in targeted]
    return cells.assign(**details | {"flips": counts, "doubts": [doubts[i] for i in cells.index]})


def _decimal(value: float) -> str:
    return "-" if pd.isna(value) else f"{value:.3f}"


def summary(rows: Sequence[Row]) -> str:
    """One line for each cell of a command, with its seeds pooled."""
    measured = sum(row["measure"] != "accuracy" and row["status"] == "ok" for row in rows)
    lines = [f"{measured} measurement(s) of the data are stored."] if measured else []
    rows = with_rises([row for row in rows if row["measure"] == "accuracy"])
    if not rows:
        return "\n".join(lines)
    table = pd.DataFrame(rows, columns=LEADING).join(_problems(rows))
    settings = _settings(rows)
    names = [*CELL, "problem"] if set(table.problem) != {"node"} else [*CELL]
    figure = ACCURACY
    if set(table.metric) != {ACCURACY}:
        names, figure = [*names, "metric"], "mean"
    # A setting is shown only if the names of the choices do not already imply it.
    swept = [
        name
        for name in settings
        if settings[name].map(str).groupby([table[key] for key in names]).nunique().max() > 1
    ]
    table[swept] = settings[swept].fillna("-").astype(str)
    keys, records, numbers = [*names, *swept, "status"], [], dict[str, int]()
    for place, group in table.groupby(keys, sort=False):
        variant = Variant([rows[index] for index in group.index])
        mark = ""
        if doubts := "; ".join(variant.doubts):
            mark = f" {MARK}{numbers.setdefault(doubts, len(numbers) + 1)}"
        splits = str(variant.splits)
        if variant.draws > variant.splits:
            splits += f", attacked {variant.draws} times"
        records.append(
            dict(zip(keys, place, strict=True))
            | {figure: _decimal(group.accuracy.mean()) + mark}
            | {"std": _decimal(group.accuracy.std()), "runs": len(group), "splits": splits}
            | {"seconds": f"{group.seconds.sum():.1f}"}
        )
    notes = [f"{MARK}{number} Doubtful: {doubts}." for doubts, number in numbers.items()]
    return "\n".join(["", pd.DataFrame(records).to_string(index=False), *notes, *lines, ""])
