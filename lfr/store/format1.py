"""All that is known of format 1. None of it changes when a method does.

Its items stored no spec, so one is found by working out its old key from today's spec. What a spec
holds beyond format 1 stays in that key, which then finds nothing. A stored row of format 1 is one
with no `spec`. It is read where it lies, until a command that runs names its cell.
"""

import json
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from lfr.core.settings import Settings, is_built_in, path_of, stable_name
from lfr.store.keys import METHODS, Row, Spec, choice_of, described, key_of, settings_of

log = logging.getLogger(__name__)

#: Each class's path under `lfr`, and the settings that it added which counted even at the default.
_CLASSES = {
    "models.base.Backbone": "layers hidden dropout lr weight_decay epochs",
    "models.appnp.APPNP": "steps teleport",
    "models.gat.GAT": "heads",
    "models.gcn.GCN": "",
    "models.gcnii.GCNII": "alpha theta",
    "models.grand.GRAND": "steps samples consistency temperature input_dropout",
    "models.graph_unet.GraphUNet": "depth pool_ratio",
    "models.jknet.JKNet": "",
    "models.mlp.MLP": "",
    "models.rung.RUNG": "steps anchor gamma under_root",
    "models.sage.SAGE": "",
    "models.sgc.SGC": "",
    "models.soft_median.SoftMedian": "teleport neighbours temperature",
    "attacks.base.NoAttack": "",
    "attacks.base.RatedAttack": "rate",
    "attacks.base.TargetedAttack": "targets",
    "attacks.collapse.Collapse": "mode adaptive tries rounds",
    "attacks.dice.DICE": "mode",
    "attacks.grbcd.GRBCD": "mode adaptive block_size epochs loss",
    "attacks.meta_pgd.MetaPGD": "adaptive block_size epochs steps step_size loss",
    "attacks.mettack.Mettack": "engine evade steps lr degree_test",
    "attacks.mettack.MettackExact": "engine evade steps lr degree_test",
    "attacks.nettack.Nettack": "engine evade budget degree_test",
    "attacks.pgd.PGD": "mode adaptive block_size epochs step_size loss through_reweighting",
    "attacks.prbcd.PRBCD": "mode adaptive block_size epochs step_size loss",
    "attacks.precomputed.Precomputed": "",
    "attacks.probe.Probe": "mode adaptive stages queries",
    "attacks.random.RandomFlips": "",
    "robustness.suite.Suite": "mode rate effort",
    "defenses.base.NoDefense": "",
    "defenses.features_only.FeaturesOnly": "",
    "defenses.gnnguard.GNNGuard": "variant cut weight_decay",
    "defenses.jaccard.Jaccard": "threshold",
    "defenses.lfr.LFR": "d alpha training share band filter",
    "defenses.prognn.ProGNN": "sparsity nuclear task_weight smoothness structure_lr momentum "
    "backbone_lr epochs inner",
    "defenses.robust.LFRRobust": "strictness neighbour_weight anchor benefit_of_doubt",
    "defenses.screen.LFRScreen": "min_score neighbour_weight benefit_of_doubt",
    "defenses.svd.SVD": "rank",
    "problems.graph.GraphProblem": "train_share val_share",
    "problems.link.LinkProblem": "val_share test_share dimensions",
}
_PATHS = {path.rpartition(".")[2]: path for path in _CLASSES}
_RELAXED = ("NoDefense", "GNNGuard", "Jaccard", "LFR", "LFRRobust", "LFRScreen", "SVD")
_NODES = {"method": "NodeProblem", "revision": 1, "settings": {}}
#: From so many nodes on, the search for neighbours was too narrow.
LARGE = 50_000


def _is(method: Settings, *names: str) -> bool:
    """`isinstance`, by the names of built-in classes."""
    return any(stable_name(path_of(kind)) in names for kind in type(method).__mro__)


def _plug_ins_hooks(defense: Settings, *hooks: str) -> dict[str, Any]:
    """Those of the last plug-in class that defines any of them."""
    for kind in type(defense).__mro__:
        defined = {name: hook for name, hook in vars(kind).items() if name in hooks}
        if defined and not is_built_in(path_of(kind)):
            return defined
    return {}


def _own_aggregation(backbone: Any) -> bool:
    try:
        return _is(backbone, "PyGBackbone") and not backbone.trial().is_convolution
    except Exception:  # the cell itself reports what is wrong with the model
        return True


def _corrections_of_flips(backbone: Settings, attack: Any, victim: Any) -> list[str]:
    own = _plug_ins_hooks(victim, "relaxation", "edge_filter", "propagation", "fit", "transfer")
    relaxed = own.keys() & {"relaxation", "edge_filter"} if own else _is(victim, *_RELAXED)
    inexact = _is(victim, "LFRScreen") or (_is(victim, "SVD") and _is(backbone, "GraphUNet"))
    defended, tuned = attack.victim == "defended", victim.grid and not _is(victim, "LFR")
    due = {
        "all candidates": defended and tuned and _is(attack, "MetaPGD"),
        "own aggregation": attack.victim and _own_aggregation(backbone),
        "exact relaxation": defended and (inexact or not relaxed),
    }
    return [name for name in due if due[name]]


def _corrections_of_size(method: Settings, nodes: int) -> list[str]:
    searches = _is(method, "FeaturesOnly", "LFRRobust", "LFRScreen")
    return ["wider search"] if searches and nodes >= LARGE else []


def _corrections(backbone: Any, attack: Any, defense: Any, weights: str, nodes: int) -> list[str]:
    """Each one's name entered the keys of just the results that it changed."""
    plain = described(defense)["method"] in ("NoDefense", "Jaccard") and weights == "normalized"
    own = _plug_ins_hooks(defense, "fit", "predicts_by_propagation")
    refits = not own.get("predicts_by_propagation") if own else _is(defense, "ProGNN")
    due = {
        "own aggregation": not plain and _own_aggregation(backbone),
        "defended evasion": attack.evasion and (_is(attack, "TargetedAttack") or refits),
        "wide sources": _is(attack, "Suite") and not attack.evasion,
    }
    names = {*filter(due.get, due), *_corrections_of_flips(backbone, attack, defense)}
    return sorted(names) + _corrections_of_size(defense, nodes)


def lacks_correction(row: Row, methods: dict[str, Settings]) -> bool:
    backbone, attack, defense = (methods[group] for group in METHODS)
    weights = row["settings"].get("protocol.adjacency", "normalized")
    due = _corrections(backbone, attack, defense, weights, row.get("nodes", 0))
    return not {*due} <= {*row.get("corrected", ())}


def _settings(method: Settings) -> dict[str, Any]:
    """As a row showed them."""
    counted = " ".join(_CLASSES[path] for name, path in _PATHS.items() if _is(method, name)).split()
    unshown = method.defaulted().keys() - counted
    return {name: value for name, value in method.effective().items() if name not in unshown}


def _method(method: Settings, nodes: int, hashes_code: bool = True) -> Spec:
    spec, settings = described(method), _settings(method)
    if _is(method, "Mettack", "MettackExact", "Nettack"):
        del settings["evade"]
    if not _is(method, "DICE", "Suite"):
        settings.pop("mode", None)
    path = f"lfr.{_PATHS[spec['method']]}" if spec["method"] in _PATHS else spec["method"]
    old = {"class": path, "version": method.version} | settings | spec["settings"]
    if _is(method, "Collapse", "GRBCD", "PGD", "PRBCD", "Probe"):
        old["mode"] = None
    if hashes_code and "code" in spec:
        old["code"] = spec["code"]
    if corrected := _corrections_of_size(method, nodes):
        old["corrected"] = corrected
    return old


def _switches(protocol: Settings, defense: Settings, targeted: bool) -> dict[str, Any]:
    read = ["scored", "decayed"]
    if _is(defense, "NoDefense"):
        read += ["adjacency"]
    if _is(defense, "LFR"):
        read += ["lfr_adjacency", "lfr_init"]
    if targeted:
        read += ["warm_start", "target_pool"]
    old = {name: getattr(protocol, name) for name in read}
    if protocol.version > 1:
        old["version"] = protocol.version
    return old | protocol.identity()


def _hashed(spec: Spec, hashes_code: bool) -> Any:
    """What format 1 hashed for a row, flips or a tuning. A spectrum's spec is as it was."""
    if "problem" not in spec:
        return spec
    nodes = spec["nodes"]

    def converted(part: Spec) -> Spec:
        old = {
            name: _method(value, nodes, hashes_code) if isinstance(value, Settings) else value
            for name, value in part.items()
        }
        if "protocol" in part:
            del old["targeted"]
            old["protocol"] = _switches(part["protocol"], part["defense"], part["targeted"])
        return old

    old = converted(spec)
    del old["nodes"]
    posed = {"problem": old.pop("problem"), "metric": old.pop("metric")}
    if described(spec["problem"]) == _NODES:
        del posed["problem"]
    if spec["metric"] == "accuracy":
        del posed["metric"]
    corrected = []
    if "tuning" in spec:
        old["tuning"] = [*converted(spec["tuning"]).values(), *posed.values()]
        old["data"] = [old.pop("graph"), old.pop("split")]
    elif "attack" in spec:
        old |= posed
        if victim := spec.get("victim"):
            old["victim"] = [*converted(victim).values(), *posed.values()]
            corrected = _corrections_of_flips(victim["backbone"], spec["attack"], victim["defense"])
    else:
        if not old["evasion"]:
            del old["evasion"]
        if "flips" in spec:
            old["attack"] = _hashed(old.pop("flips"), hashes_code)
        if "protocol" in spec:
            methods = spec["backbone"], spec["flips"]["attack"], spec["defense"]
            corrected = _corrections(*methods, spec["protocol"].adjacency, nodes)
    return old | {"corrected": corrected} if corrected else old


def key(spec: Spec, *, hashes_code: bool = True) -> str:
    """The first release hashed no plug-in's code."""
    return str(key_of(_hashed(spec, hashes_code)))


def _pairing(row: Row) -> str:
    """The slot in which the store notes the corrections that are due to rows like this one."""
    words = ["corrections", *(choice_of(row, group) for group in METHODS)]
    words += [json.dumps(settings_of(row, group), sort_keys=True) for group in METHODS[:2]]
    words.append(str(row["settings"].get("protocol.adjacency")))
    return " ".join([*words, "large"] if row.get("nodes", 0) >= LARGE else words)


def is_corrected_since(row: Row, notes: dict[str, Any]) -> bool:
    """Whether a command has named its methods since they were corrected."""
    if "spec" in row or "protocol" not in row:
        return False
    own = {"{}": " ".join(row.get("corrected", ()))}
    return bool(notes["slots"].get(_pairing(row), own) != own)


def upgraded_notes(notes: dict[str, Any]) -> dict[str, Any]:
    """With stable names, and with today's hashes as far as `renamed` knows them."""
    renamed = notes.setdefault("renamed", {})
    for part in ("slots", "first_code"):
        notes[part] = {re.sub(r" lfr\.[\w.]+\.", " ", k): v for k, v in notes.get(part, {}).items()}
    for slots in notes["slots"].values():
        slots |= {name: renamed.get(content, content) for name, content in slots.items()}
    return notes


def upgraded_rows(rows: Sequence[Row], notes: dict[str, Any]) -> list[Row]:
    """With today's hashes, so that they pair with later rows; and without those that have moved."""
    renamed, keys = notes["renamed"], {row["key"] for row in rows}
    copied = {row.get("former_key") for row in rows}
    rows = [row for row in rows if row["key"] not in copied and renamed.get(row["key"]) not in keys]
    for row in (row for row in rows if "spec" not in row):
        row["attack_key"] = renamed.get(row["attack_key"], row["attack_key"])
        if "identity" in row:
            row["identity"] = {part: renamed.get(old, old) for part, old in row["identity"].items()}
        if "former_key" in row:
            row["unhashed"] = True
        first = {g: notes["first_code"].get(choice_of(row, g)) for g in METHODS if g in row}
        if "sources" not in row and any(first.values()):
            row["sources"] = {group: code for group, code in first.items() if code}
            row.pop("identity", None)
    return rows


def _find(cell: Any, store: Any, notes: dict[str, Any]) -> Row | None:
    """Rows with no hash of their plug-in count as those of the first code that is seen."""
    row: Row | None = store.row(cell.kind, cell.key)
    first = {
        group: notes["first_code"].setdefault(choice_of(cell.header(), group), code)
        for group, code in cell.sources.items()
    }
    if first and first == cell.sources:
        unhashed = store.row(cell.kind, key(cell.key.spec, hashes_code=False))
        if unhashed:
            notes["renamed"][unhashed["key"]] = cell.key
            return row or unhashed | {"former_key": unhashed["key"]}
    return row


def _note(cell: Any, notes: dict[str, Any]) -> None:
    """Its old hashes, and the corrections that are due to it."""
    header, nodes = cell.header(), cell.graph.num_nodes
    methods = {group: getattr(cell, group) for group in METHODS if group in header}
    renamed = notes["renamed"]
    renamed[key(cell.key.spec)] = cell.key
    renamed[key(cell.attack_identity)] = header["attack_key"]
    for group, method in methods.items():
        renamed[key_of(_method(method, nodes))] = header["identity"][group]
    if "protocol" in header:
        settings = settings_of(header, "protocol")
        for group, method in methods.items():
            settings |= {f"{group}.{name}": value for name, value in _settings(method).items()}
        if "attack.evade" in settings:
            settings["attack.evade"] = header["settings"]["attack.evade"]
        due = _corrections(cell.backbone, cell.attack, cell.defense, cell.protocol.adjacency, nodes)
        notes["slots"][_pairing(header | {"settings": settings})] = {"{}": " ".join(due)}


def find_rows(cells: Sequence[Any], store: Any, notes: dict[str, Any]) -> dict[Any, Row]:
    """These cells' rows of format 1. If the store has any at all, `notes` learns the old hashes."""
    rows = {cell: _find(cell, store, notes) for cell in cells}
    if any("spec" not in row for row in store.rows() + store.rows("measurements")):
        for cell in cells:
            _note(cell, notes)
    return {cell: row for cell, row in rows.items() if row and "spec" not in row}


def move_rows(rows: dict[Any, Row], store: Any) -> None:
    """To today's keys, with their exports.

    Each step is atomic and may be repeated. The notes hide an old row that outlives its copy.
    """
    exports, unhashed = store.root.with_name("cells"), 0
    for cell, row in rows.items():
        if not (path := store.find(cell.kind, row["key"], ".json")):
            continue  # the command names its cell twice
        if (exports / row["key"]).exists() and not (exports / cell.key).exists():
            (exports / row["key"]).rename(exports / cell.key)
        moved = row | cell.header() | {"config": row["config"]}
        if "candidates" in row:  # it ran with fewer than its cell has
            moved["settings"] |= settings_of(row, "defense")
        moved.pop("corrected", None)
        if moved.pop("former_key", None):
            moved["unhashed"] = True
            unhashed += 1
        written = path.stat().st_mtime_ns  # `rerun` and the reports go by it
        store.write_row(cell.kind, moved)
        os.utime(store.find(cell.kind, cell.key, ".json"), ns=(written, written))
    if unhashed:
        log.warning(
            "Reusing %d row(s) that were stored with no hash of their plug-in's code. They are "
            "marked as doubtful until they run again with rerun=cells.",
            unhashed,
        )
