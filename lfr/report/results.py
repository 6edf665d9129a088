"""Rows as flat tables: `results.csv`, `targets.csv` and the closing summary."""

from collections.abc import Sequence

import pandas as pd

from lfr.experiment.store import Row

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
    table = pd.DataFrame(rows, columns=["problem", "metric"], dtype=object)
    return table.where(table.notna(), pd.Series({"problem": "node", "metric": "accuracy"}), axis=1)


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
    return pd.concat(parts, axis=1).sort_values([*CELL, "split_seed", "seed", "key"])


def targets_table(rows: Sequence[Row]) -> pd.DataFrame:
    names = [*CELL, "seed", "split_seed", "key"]
    targeted = [row for row in rows if row.get("targets")]
    cells = pd.DataFrame(targeted, columns=names)
    cells = cells.loc[cells.index.repeat([len(row["targets"]) for row in targeted])]
    targets = [target for row in targeted for target in row["targets"]]
    details = {name: [target[name] for target in targets] for name in TARGET_DETAILS}
    counts = [len(target["flips"]) + len(target.get("feature_flips", ())) for target in targets]
    return cells.assign(**details | {"flips": counts})


def summary(rows: Sequence[Row]) -> str:
    """One line for each cell of a command, with its seeds pooled."""
    measured = sum(row["measure"] != "accuracy" and row["status"] == "ok" for row in rows)
    lines = [f"{measured} measurement(s) of the data are stored."] if measured else []
    rows = [row for row in rows if row["measure"] == "accuracy"]
    if not rows:
        return "\n".join(lines)
    table = pd.DataFrame(rows, columns=LEADING).join(_problems(rows))
    settings = _settings(rows)
    names = [*CELL, *["problem", "metric"] * any("problem" in row for row in rows)]
    # A setting is shown only if the names of the choices do not already imply it.
    swept = [
        name
        for name in settings
        if settings[name].map(str).groupby([table[key] for key in names]).nunique().max() > 1
    ]
    table[swept] = settings[swept].fillna("-").astype(str)
    pooled = table.groupby([*names, *swept, "status"], sort=False, as_index=False).agg(
        accuracy=("accuracy", "mean"),
        std=("accuracy", "std"),
        runs=("seed", "size"),
        seconds=("seconds", "sum"),
    )
    formats = {"accuracy": "{:.3f}".format, "std": "{:.3f}".format, "seconds": "{:.1f}".format}
    return "\n".join(
        ["", pooled.to_string(index=False, formatters=formats, na_rep="-"), *lines, ""]
    )
