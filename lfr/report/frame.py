"""The rows as one flat frame, and its forms: typed, `results.csv` and the closing summary."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lfr.core.errors import InputError
from lfr.report.choices import capital
from lfr.report.rows import APPROXIMATE, DOUBTFUL, MODE, Certificate, Marks, read
from lfr.report.selection import validation_mean
from lfr.report.threats import BUDGET_KEYS, needs_saying, threat_notes, threat_of
from lfr.report.variants import Results, Variant, spelled
from lfr.store import Row

log = logging.getLogger(__name__)

CELL = ["dataset", "backbone", "attack", "defense", "protocol"]
LEADING = [*CELL, "seed", "split_seed", "status", "accuracy", "certified", "confidence"]
LEADING += ["seconds", "reason"]
DETAILS = ["val_accuracy", "flips", "edges", "edges_kept", "adversarial_removed", "device"]
DETAILS += ["data", "key", "problem", "metric", "budget", "budget_of", "certificate"]
MARKS = ["doubts", "approximations"]


def _scored(results: Results) -> list[Row]:
    return [row for row in results.rows if row["measure"] == "accuracy"]


def _settings(rows: Sequence[Row]) -> pd.DataFrame:
    found = pd.DataFrame([row["variant"].settings | row["settings"] for row in rows], dtype=object)
    hashes = {key for row in rows for key in row["content"]}
    return found[sorted({*found} - hashes)]


def _name(variant: Variant) -> str:
    names = variant.names(*CELL, "problem", "metric").values()
    return " ".join([*names, spelled(variant.label)]).strip()


def _frame(rows: Sequence[Row], settings: pd.DataFrame) -> pd.DataFrame:
    keys = dict.fromkeys(key for row in rows for key in row)
    measured = [key for key in keys if key.startswith("chosen.")]
    measured += [key for key in keys if key.endswith("_seconds")]
    table = pd.DataFrame(rows, columns=[*LEADING, *measured, *DETAILS])
    table = table.astype({"flips": "Int64", "budget": "Int64", "certificate": "string"})
    table = table.astype({"certified": float, "confidence": float})
    names = {
        variant: {"variant": _name(variant), "threat": threat_of(variant).changes}
        for variant in {row["variant"] for row in rows}
    }
    last = pd.DataFrame(
        [row["marks"].columns() | names[row["variant"]] for row in rows],
        columns=["threat", *MARKS, "variant"],
    )
    whole = pd.concat([table[LEADING], settings, table[[*measured, *DETAILS]], last], axis=1)
    return whole.sort_values([*CELL, "split_seed", "seed", "key"], ignore_index=True)


def results_frame(results: Results) -> pd.DataFrame:
    """With a column for each setting that differs among the rows."""
    rows = _scored(results)
    settings = _settings(rows)
    differing = [key for key in settings if len({*map(str, settings[key].fillna("").tolist())}) > 1]
    return _frame(rows, settings[differing])


def _typed(values: pd.Series) -> pd.Series:
    kinds = {type(value) for value in values.dropna()}
    if kinds <= {int, float}:
        return values.astype("Int64" if kinds == {int} else float)
    return values.astype("boolean" if kinds == {bool} else "string")


def typed_frame(out: Path) -> pd.DataFrame:
    """With every setting, each of one type. A word among numbers moves to `<setting>_rule`."""
    if not (out / "store").is_dir():
        raise InputError(f"{out} has no store. Name the paths.out of a run.")
    rows, columns = _scored(Results(read(out).current)), {MODE: pd.Series(dtype="string")}
    for name in ("protocol", "problem", "metric"):
        if len(found := sorted({row[name] for row in rows})) > 1:
            log.warning(
                "These rows mix the %ss %s. Select one, or group by variant.",
                name,
                ", ".join(found),
            )
    for key, values in _settings(rows).items():
        words = values.map(lambda value: isinstance(value, str))
        others = _typed(values.mask(words))
        is_numeric = others.dtype.kind in "if" and others.notna().any()
        if (values == "auto").any() or (words.any() and is_numeric):
            columns[str(key)] = others.astype(float) if is_numeric else others
            columns[f"{key}_rule"] = values.mask(~words & values.notna(), "fixed").astype("string")
        else:
            columns[str(key)] = _typed(values)
    return _frame(rows, pd.DataFrame(columns))


def targets_frame(results: Results) -> pd.DataFrame:
    names, details = [*CELL, "seed", "split_seed", "key"], ["node", "degree", "margin", "correct"]
    rows = [row for row in _scored(results) if row.get("targets")]
    cells = pd.DataFrame([row | row["marks"].columns() for row in rows], columns=[*names, *MARKS])
    cells = cells.loc[cells.index.repeat([len(row["targets"]) for row in rows])]
    targets = [target for row in rows for target in row["targets"]]
    columns = {name: [target[name] for target in targets] for name in details}
    columns["flips"] = [len(t["flips"]) + len(t.get("feature_flips", ())) for t in targets]
    return cells.assign(**columns)[[*names, *details[:2], "flips", *details[2:], *MARKS]]


def _decimal(value: float | None) -> str:
    return "-" if value is None or pd.isna(value) else f"{value:.3f}"


def _certified(certificate: Certificate) -> str:
    if certificate.bound is None or certificate.confidence is None:
        return _decimal(certificate.bound)
    return f"{certificate.bound:.3f} ({100 * certificate.confidence:g} % confidence)"


def _certificate_notes(variants: Sequence[Variant]) -> list[str]:
    lacking = (v for v in variants if v.certificate.bound is None and v.certificate.text)
    notes = {
        f"{v.name('defense')} under {v.name('attack')} has {v.certificate.note}." for v in lacking
    }
    if any(variant.certificate.bound is not None for variant in variants):
        return ["No attack within the threat can leave less than is certified.", *sorted(notes)]
    return sorted(notes)


def summary(stored: Sequence[Row]) -> str:
    """One line for each cell of a command, with its seeds pooled."""
    measured = sum(row["measure"] != "accuracy" and row["status"] == "ok" for row in stored)
    lines = [f"{measured} measurement(s) of the data are stored."] if measured else []
    if not (rows := _scored(results := Results(stored))):
        return "\n".join(lines)
    table = pd.DataFrame(rows, columns=[*LEADING, "problem", "metric"])
    settings, variants = _settings(rows), [*dict.fromkeys(row["variant"] for row in rows)]
    # One name may stand for two classes.
    settings = settings.join(pd.DataFrame([row["content"] for row in rows]).filter(like="_target_"))
    names, figure = [*CELL, "problem"] if set(table.problem) != {"node"} else CELL, "accuracy"
    if set(table.metric) != {"accuracy"}:
        names, figure = [*names, "metric"], "mean"
    # A setting is shown only if the names of the choices do not already imply it.
    by_name = settings.fillna("-").map(str).groupby([table[name] for name in names]).nunique().max()
    spaces = settings.filter(like=".search_space.").map(str, na_action="ignore")
    by_name.update(spaces.groupby([table[name] for name in names]).nunique().max())
    swept = list(by_name.index[by_name > 1])
    if needs_saying(variants):
        stated = [key for key in BUDGET_KEYS if key in settings and settings[key].notna().any()]
        swept = sorted({*swept, *stated})
    table[swept] = settings[swept].fillna("-").astype(str)
    if any(variant.mode for variant in variants):
        table["threat"] = [threat_of(row["variant"]).changes or "-" for row in rows]
        table["mode"] = [row["variant"].mode or "-" for row in rows]
        names, swept = [*names, "threat", "mode"], [key for key in swept if key != MODE]
    keys, records, numbers = [*names, *swept, "status"], [], dict[str, int]()
    unmet: dict[str, int] = {}
    for place, group in table.groupby(keys, sort=False):
        variant, mean = Variant([rows[i] for i in group.index]), _decimal(group.accuracy.mean())
        if variant.marks.approximations:
            mean += f" {APPROXIMATE}"
        if doubts := "; ".join(variant.marks.doubts):
            mean += f" {DOUBTFUL}{numbers.setdefault(doubts, len(numbers) + 1)}"
        if variant.unmet:
            mean += f" *{unmet.setdefault(variant.unmet, len(unmet) + 1)}"
        splits = str(variant.splits)
        if variant.draws > variant.splits:
            splits += f", attacked {variant.draws} times"
        record = dict(zip(keys, place, strict=True)) | {figure: mean}
        record["std"] = _decimal(group.accuracy.std())
        if any(one.certificate.bound is not None for one in variants):
            record["certified"] = _certified(variant.certificate)
        if any(key.startswith(("backbone.", "defense.")) for key in swept):  # to choose by
            record["validation"] = _decimal(validation_mean(variant))
        record |= {"runs": len(group), "splits": splits, "seconds": f"{group.seconds.sum():.1f}"}
        records.append(record)
    notes = [f"{DOUBTFUL}{number} Doubtful: {doubts}." for doubts, number in numbers.items()]
    notes += [f"*{number} {capital(words)}." for words, number in unmet.items()]
    notes += filter(None, [Marks.of(row["marks"] for row in rows).approximation_note()])
    notes += threat_notes(variants, results.display)
    notes += _certificate_notes(variants)
    return "\n".join(["", pd.DataFrame(records).to_string(index=False), *notes, *lines, ""])
