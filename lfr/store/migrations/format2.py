"""From a row of format 2 to a result. A row of format 1 has the same fields, or fewer.

Such a row was one flat dict, and said in sentences what a result says in fields.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from lfr.core.caveats import Caveat
from lfr.core.settings import Settings, is_built_in, path_of, stable_name
from lfr.robustness.warnings import NOISE, above_certificate
from lfr.store.result import Result
from lfr.store.sources import source_files
from lfr.threats import Threat

Row = dict[str, Any]

_GROUPS = ("dataset", "backbone", "attack", "defense", "protocol", "problem")
#: The fields of a row that a result has in another form. It has the others as they were.
_CONVERTED = {"settings", "method_versions", "config", "reason", "doubts", "unhashed", "corrected"}
_CONVERTED |= {"former_key", "priced_at", "budget", "budget_of", *_GROUPS}
#: What a finished row's `reason` could say, by the field and the code that say it now.
_SENTENCES = {
    "warnings": {
        "no_adaptive": "no adaptive attack ran",
        "no_gradient": "no gradient attack met this model",
        "transfer_wins": "a transferred attack beats the adaptive ones",
        "rises": "accuracy rises with the budget",
        "like_random": "no more harm than random flips",
        "memorised": "it trained on these very nodes, and may have memorised their clean graph",
        "few_candidates": r"tuned over the first (?P<count>\d+) candidate\(s\) only: the others do "
        r"not fit this machine(?P<advice>.*)",
    },
    "shortfalls": {
        "few_flips": r"only (?P<made>\d+) of (?P<budget>\d+) flips were made",
        "few_targets": r"only (?P<found>\d+) correct test nodes for (?P<asked>\d+) targets",
        "blocked_targets": r"no allowed flip left for (?P<count>\d+) target\(s\)",
        "replaced_setting": r"the defense has its own value in place of (?P<setting>[\w.]+)",
    },
    "remarks": {
        "isolated_targets": r"(?P<count>\d+) target\(s\) of degree 0",
        "remark": "(?P<text>.+)",
    },
}
#: By code, the setting that made an approximation, and the value at which it made none.
_APPROXIMATIONS = {
    "grouped": ("attack.grouped", False),
    "polynomial": ("defense.basis", "eigen"),
    "stride": ("defense.stride", 1),
}
#: Their rows said that they kept every edge, though they have no operator to count.
_WITHOUT_EDGE_COUNTS = ("FeaturesOnly", "TaughtFeatures", "LFRCertified", "Smoothed")
#: Measurements of a graph, whose names mean other things in a result.
_STATISTICS = {"edges", "classes"}
_TOO_LARGE = re.compile(r"needs about [\d.]+ GB|needs a dense decomposition|is above max_hours")


def _caveat(sentence: str) -> tuple[str, Caveat]:
    """With the field that it belongs in."""
    for field, patterns in _SENTENCES.items():
        for code, pattern in patterns.items():
            if match := re.fullmatch(pattern, sentence, re.DOTALL):
                values = {k: int(v) if v.isdecimal() else v for k, v in match.groupdict().items()}
                return field, Caveat.of(code, **values)
    raise AssertionError("any sentence is a remark")


def _caveats(row: Row) -> dict[str, list[Caveat]]:
    caveats: dict[str, list[Caveat]] = {field: [] for field in _SENTENCES}
    warnings = caveats["warnings"]
    warnings += [Caveat.of("data", text=text.rstrip(".")) for text in row.get("doubts", ())]
    for sentence in filter(None, row["reason"].split("; ")):
        field, caveat = _caveat(sentence)
        caveats[field].append(caveat)
    ran = [member for member in row.get("members", ()) if member["accuracy"] is not None]
    adaptive = {member["attack"] for member in ran if member["kind"] == "adaptive"}
    if adaptive == {"probe"} and Caveat("no_gradient") not in warnings:
        warnings.append(Caveat("no_gradient"))
    if "unhashed" in row or "former_key" in row:
        warnings.append(Caveat("unhashed"))
    # These two warnings are newer than the row, which holds all that they need.
    proven = None if "confidence" in row else row.get("certified")
    is_at_certificate = proven is not None and row["accuracy"] <= proven + NOISE
    is_unmoved = len({member["accuracy"] for member in ran}) == 1 and not warnings
    effort = row["settings"].get("attack.effort", 1)
    if ran and effort < 1 and not (is_at_certificate or is_unmoved):
        warnings.append(Caveat.of("low_effort", effort=effort))
    warnings += above_certificate(row["accuracy"], proven)
    caveats["approximations"] = [
        Caveat(code)
        for code, (key, exact) in _APPROXIMATIONS.items()
        if row["settings"].get(key, exact) != exact
    ]
    return caveats


def _changed_by_file(row: Row, store: Path) -> str:
    """What a precomputed attack changed, by its stored flips."""
    path = store / "attacks" / f"{row['attack_key']}.npz"
    with suppress(OSError, ValueError, BadZipFile), np.load(path) as arrays:
        if "injected" in arrays:
            return "injection"
        if "values" in arrays:
            return "features"
    return "edges"


def _threat(row: Row, settings: dict[str, Any], changes: str) -> Threat:
    """A plug-in inherited the settings of its threat, so those tell which it was."""
    mode, local = settings["attack.mode"], settings.get("attack.local_budget")
    if "attack.nodes" in settings and "attack.edges" in settings:
        limits = f"{settings['attack.edges']} edges each"
        if settings.get("attack.ones", "real") != "real":
            limits += f", attack.ones={settings['attack.ones']}"
        return Threat("injection", mode, "attack.nodes", settings["attack.nodes"], local, limits)
    budget_of, limits = row.get("budget_of", ""), ""
    share_of = "the edges at the test nodes" if row.get("problem") == "inductive" else "the edges"
    if "attack.editable" in settings:
        changes, editable = "features", settings["attack.editable"]
        where = {"test": "the test", "all": "all"}.get(str(editable), "the chosen")
        what = re.sub(r", at \d+ nodes|\d+ ", "", budget_of) or "the features"
        share_of = f"{what} at {where} nodes"
        if editable != "test":
            limits = f"attack.editable={editable if editable == 'all' else json.dumps(editable)}"
    rate = settings.get("attack.rate")
    level = rate if isinstance(rate, int | float) else None
    budget = row.get("budget")
    return Threat(changes, mode, "attack.rate", level, local, limits, share_of, budget, budget_of)


def _never_attacked(defense: str, warm_up: Any, epochs: Any) -> bool:
    """Adversarial training whose warm-up took every epoch."""
    are_fixed = isinstance(epochs, int) and isinstance(warm_up, int)
    return defense == "Adversarial" and are_fixed and epochs <= warm_up


def is_of_wrong_model(spec: dict[str, Any]) -> bool:
    """Whether stored flips, or a stored search, come from a training that was wrong."""
    training = spec.get("victim") or spec.get("tuning")
    if not training:
        return False
    defense, backbone = training["defense"], training["backbone"]
    warm_up = defense["settings"].get("warm_up", 10)
    return _never_attacked(defense["method"], warm_up, backbone["settings"].get("epochs"))


def _was_wrong(result: Result) -> bool:
    """Whether format 2 may have stored a wrong result for this cell."""
    settings, problem = result.settings, result.names["problem"]
    defense = stable_name(result.classes.get("defense", ""))
    if _never_attacked(defense, settings.get("defense.warm_up"), settings.get("backbone.epochs")):
        return True
    if not result.threat or result.threat.mode != "poisoning":
        return False
    # It says poisoning, though the attack may have left the training data clean.
    is_random = stable_name(result.classes.get("attack", "")) == "RandomFlips"
    return problem == "inductive" or (problem == "graph" and not is_random)


def with_plug_in(result: Result, defense: Settings) -> Result:
    """What can be told only from the code of its defense, once a command has named that."""
    plug_ins = [kind for kind in type(defense).__mro__ if not is_built_in(path_of(kind))]
    hooks = {name for kind in plug_ins for name in vars(kind)}
    result = result.but(migration={})
    if not hooks & {"propagation", "fit"}:
        return result
    if result.edges_kept == result.edges:  # It said so of any operator of its own.
        result = result.but(edges_kept=None, adversarial_removed=None)
    # What such a hook trains was trained again on the graph of the test.
    is_evaded = result.threat and result.threat.mode == "evasion"
    trains = any(b".backward(" in path.read_bytes() for path in source_files(type(defense)))
    if trains and "transfer" not in hooks and (is_evaded or result.names["problem"] == "inductive"):
        result = result.but(superseded=result.status == "ok")
    return result


def result_of(row: Row, store: Path) -> Result:
    """`store` is the folder that holds the row's flips."""
    is_ok = row["status"] == "ok"
    is_scored = row["measure"] == "accuracy"
    config = row.get("config", {})
    config = config | {"tuning": {"targets": "first"} | config.get("tuning", {})}
    names = {group: row[group] for group in _GROUPS if group in row}
    classes = {group: str(config[group]["_target_"]) for group in names if group in config}
    fields = {name: value for name, value in row.items() if name not in _CONVERTED}
    if not is_scored:
        measured = (fields.keys() - Result.model_fields.keys()) | (fields.keys() & _STATISTICS)
        fields["measured"] = {name: fields.pop(name) for name in sorted(measured)}
        if row["measure"] == "statistics" and is_ok:
            fields["measured"]["nodes"] = row["nodes"]
    elif is_ok:
        fields |= _caveats(row)

    if stable_name(classes.get("defense", "")) in _WITHOUT_EDGE_COUNTS:
        fields |= {"edges_kept": None, "adversarial_removed": None}
    if "defense" in row.get("sources", ()):
        fields["migration"] = {"plug_in": "unseen"}

    settings = dict(row["settings"])
    from_file = classes.get("attack", "").endswith("Precomputed")
    if names.get("attack", "none") != "none":
        settings.setdefault("attack.mode", "poisoning")
        changes = _changed_by_file(row, store) if from_file else "edges"
        fields["threat"] = _threat(row, settings, changes)
    if row.get("targets") and row.get("chosen") and settings.get("attack.mode") != "evasion":
        settings.setdefault("defense.tuning.targets", "first")

    result = Result(
        names={"problem": "node"} | names,
        classes=classes,
        settings=settings,
        flips_from_file=from_file,
        revisions=row["method_versions"],
        reason="" if is_ok else row["reason"],
        too_large=row["status"] == "skipped" and bool(_TOO_LARGE.search(row["reason"])),
        estimated_seconds=row.get("priced_at"),
        config=config,
        **fields,
    )
    return result.but(superseded=True) if is_ok and _was_wrong(result) else result
