"""The results as one tidy frame, which every table reads, and its flat forms for users."""

import logging
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from lfr.experiment import stored
from lfr.registry import CHOICES, GROUPS
from lfr.report.budget import MODE, RATE
from lfr.report.marks import Marks
from lfr.report.paper import layouts
from lfr.report.variants import Results
from lfr.report.words import joined, spelled
from lfr.store import Result, require_store

log = logging.getLogger(__name__)

#: The columns that are a result's fields, unchanged.
FIELDS = ["key", "measure", "metric", "status", "seed", "split_seed", "data", "split"]
FIELDS += ["split_given", "accuracy", "val_accuracy", "certified", "confidence", "certificate"]
FIELDS += ["chosen", "flips", "edges", "edges_kept", "adversarial_removed", "worst_attack"]
FIELDS += ["response", "timings", "seconds", "device", "shortfalls", "targets", "command"]
FIELDS += ["moves"]
#: The columns that come from a result's threat, with their values under no attack.
THREAT = {"mode": "", "local_budget": None, "limits": "", "level_key": RATE, "level": 0.0}
THREAT |= {"share_of": "", "budget": None, "budget_of": None}
DERIVED = ["threat", "reason", "settings", "content", "identity", "measured", "correct", "tested"]
DERIVED += ["marks"]
#: The columns of results.csv before the settings, and after them.
LEADING = [*GROUPS, "seed", "split_seed", "status", "accuracy", "certified", "confidence"]
LEADING += ["seconds", "reason"]
DETAILS = ["val_accuracy", "flips", "edges", "edges_kept", "adversarial_removed", "device"]
DETAILS += ["data", "key", "problem", "metric", "budget", "budget_of", "certificate", "threat"]
DETAILS += ["mode", "moves"]
MARKS = ["doubts", "approximations"]


def _counted_rate(result: Result) -> float | None:
    """The rate of a file of attacked edges, which no setting states."""
    threat = result.threat
    if not threat or threat.level is not None or threat.changes != layouts()["usual_threat"]:
        return None
    if not result.flips_from_file or not result.flips or not result.clean_edges or result.targets:
        return None
    rate = result.flips / result.clean_edges
    return round(rate, 3) or rate


def tidy(results: Iterable[Result]) -> pd.DataFrame:
    """A row for each result. Nothing else in the report knows what a result holds."""
    records = []
    for result in results:
        record = {name: getattr(result, name) for name in FIELDS}
        record |= {group: result.names.get(group, "") for group in CHOICES}
        record |= {name: getattr(result.threat, name, clean) for name, clean in THREAT.items()}
        versions = {f"{group}.version": number for group, number in result.revisions.items()}
        stages = {f"{stage}_seconds": seconds for stage, seconds in result.timings.items()}
        record |= {
            "threat": result.threat.changes if result.threat else "",
            "reason": result.explanation,
            "settings": result.settings | versions,
            "content": result.content,
            "identity": result.variant,
            "budget_of": record["budget_of"] or None,
            "measured": {"accuracy": result.accuracy, **stages, **result.measured},
            "correct": {target.node: target.correct for target in result.targets},
            "tested": result.tested or result.nodes,  # the graph's size stands in
            "marks": Marks(result.warnings, result.approximations),
        }
        rate = _counted_rate(result)
        if rate:
            record |= {"level": rate, "share_of": "the edges"}
            record["settings"][RATE] = rate
        records.append(record)
    return pd.DataFrame(records, columns=[*FIELDS, *CHOICES, *THREAT, *DERIVED], dtype=object)


def _scored(results: Results) -> pd.DataFrame:
    """The rows that hold an accuracy, and not some other measurement."""
    return results.frame[results.frame.measure == "accuracy"]


def _flat(results: Results, settings: pd.DataFrame) -> pd.DataFrame:
    rows = _scored(results)
    names: dict[str, str] = {}
    for variant in results.variants:
        name = joined(*variant.named(*GROUPS, "problem", "metric").values(), spelled(variant.label))
        names |= {row.key: name for row in variant.rows}
    types = {"flips": "Int64", "moves": "Int64", "budget": "Int64", "certificate": "string"}
    types |= dict.fromkeys(["accuracy", "val_accuracy", "certified", "confidence"], "float")
    table = pd.DataFrame(rows[[*LEADING, *DETAILS]].to_dict("list"), rows.index).astype(types)
    parts = [
        table[LEADING],
        settings,
        pd.DataFrame(rows.chosen.tolist(), rows.index).add_prefix("chosen."),
        pd.DataFrame(rows.timings.tolist(), rows.index).add_suffix("_seconds"),
        table[DETAILS],
        pd.DataFrame([marks.columns() for marks in rows.marks], rows.index, MARKS),
        rows.key.map(names).rename("variant"),
    ]
    order = [*GROUPS, "split_seed", "seed", "key"]
    return pd.concat(parts, axis=1).sort_values(order, ignore_index=True)


def _settings(results: Results) -> pd.DataFrame:
    rows = _scored(results)
    return pd.DataFrame(rows.settings.tolist(), rows.index, dtype=object).sort_index(axis=1)


def results_frame(results: Results) -> pd.DataFrame:
    """The frame of results.csv. It has the mode, and each setting that differs among the rows."""
    settings = _settings(results)
    differing = [key for key in settings if len({*map(str, settings[key].fillna("").tolist())}) > 1]
    return _flat(results, settings[[key for key in settings if key in (MODE, *differing)]])


def _typed(values: pd.Series) -> pd.Series:
    kinds = {type(value) for value in values.dropna()}
    if kinds <= {int, float}:
        return values.astype("Int64" if kinds == {int} else float)
    return values.astype("boolean" if kinds == {bool} else "string")


def typed_frame(out: Path) -> pd.DataFrame:
    """The frame of `api.results`. It has every setting, each of one type.

    A word among numbers, such as `auto`, moves to the column `<setting>_rule`.
    """
    require_store(out, "api.results")
    results = Results(tidy(stored.read(out).current))
    for name in ("protocol", "problem", "metric"):
        mixed = sorted({*_scored(results)[name]})
        if len(mixed) > 1:
            advice = "Select one, or group by variant."
            log.warning("These rows mix the %ss %s. %s", name, ", ".join(mixed), advice)
    columns = {MODE: pd.Series(dtype="string")}
    for key, values in _settings(results).items():
        is_word = values.map(lambda value: isinstance(value, str))
        others = _typed(values.mask(is_word))
        is_numeric = others.dtype.kind in "if" and others.notna().any()
        if (values == "auto").any() or (is_word.any() and is_numeric):
            columns[str(key)] = others.astype(float) if is_numeric else others
            columns[f"{key}_rule"] = values.mask(~is_word & values.notna(), "fixed").astype(
                "string"
            )
        else:
            columns[str(key)] = _typed(values)
    return _flat(results, pd.DataFrame(columns))


def targets_frame(results: Results) -> pd.DataFrame:
    """The frame of targets.csv: a row for each target of each targeted attack."""
    rows = _scored(results)
    rows = rows[rows.targets.map(len) > 0]
    marks = pd.DataFrame([marks.columns() for marks in rows.marks], rows.index, MARKS)
    each = rows.targets.explode()
    targets = pd.DataFrame([*map(vars, each)], each.index, ["node", "degree", "margin", "correct"])
    flips = [len(target.flips) + len(target.feature_flips) for target in each]
    targets.insert(2, "flips", flips)
    return rows[[*GROUPS, "seed", "split_seed", "key"]].join(targets).join(marks)
