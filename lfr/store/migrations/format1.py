"""The keys of format 1, and the corrections that its rows may lack.

Its items stored no spec, so one is found by working out its old key from today's spec. What a spec
holds beyond format 1 stays in that key, which then finds nothing.
"""

import json
from collections.abc import Mapping
from typing import Any

from lfr.attacks import NoAttack
from lfr.core.settings import Settings, is_built_in, path_of, stable_name
from lfr.defenses import NoDefense
from lfr.models import GCN
from lfr.store.keys import METHODS, Key, Spec, described, key_of
from lfr.store.methods import built_in_methods
from lfr.store.result import Result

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


def _pairing(result: Result, settings: dict[str, Any]) -> str:
    """What rows share to which the same corrections are due. `settings` are as format 1's."""
    shown = result.but(settings=settings)
    words = ["corrections", *map(result.choice, METHODS)]
    words += [json.dumps(shown.settings_of(group), sort_keys=True) for group in METHODS[:2]]
    words.append(str(settings.get("protocol.adjacency")))
    return " ".join([*words, "large"] if result.nodes >= LARGE else words)


def marked(result: Result, settings: dict[str, Any], corrected: list[str]) -> Result:
    """A row of format 1, superseded if it lacks a correction of its built-in methods."""
    if result.measure != "accuracy":
        return result
    # No correction is due to these, so in a plug-in's place they leave those of the other methods.
    plain = {"backbone": GCN(), "attack": NoAttack(), "defense": NoDefense()}
    backbone, attack, defense = map((plain | built_in_methods(result)).__getitem__, METHODS)
    weights = settings.get("protocol.adjacency", "normalized")
    due = _corrections(backbone, attack, defense, weights, result.nodes)
    return result.but(
        superseded=result.superseded or (result.status == "ok" and not {*due} <= {*corrected}),
        migration={"pairing": _pairing(result, settings), "corrected": " ".join(corrected)},
    )


def informed(
    result: Result, renamed: dict[str, str], first_code: dict[str, str], due: dict[str, str]
) -> Result:
    """A row of format 1, with what commands have shown of its methods since.

    Args:
        result: The row.
        renamed: By its old value, each hash as it is today, so that old rows pair with new ones.
        first_code: By group, its plug-in's code when that was first hashed.
        due: By pairing, the corrections that are due.
    """
    result = result.but(
        attack_key=renamed.get(result.attack_key, result.attack_key),
        identity={part: renamed.get(old, old) for part, old in result.identity.items()},
    )
    sources = {group: code for group, code in first_code.items() if code}
    if sources and not result.sources:
        result = result.but(sources=sources, identity={})
    corrected = result.migration.get("corrected", "")
    if due.get(result.migration.get("pairing", ""), corrected) != corrected:
        result = result.but(superseded=True)
    return result


def learned_from(
    headers: Mapping[Key, Result],
) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """What these cells show: `renamed` and `due` of `informed`, and each plug-in's code between."""
    renamed, code, due = {}, {}, {}
    for cell_key, header in headers.items():
        spec, nodes = cell_key.spec, header.nodes
        methods = {"backbone": spec.get("backbone"), "defense": spec.get("defense")}
        if "flips" in spec:
            renamed[key(spec["flips"])] = header.attack_key
            methods["attack"] = spec["flips"]["attack"]
        settings = header.settings_of("protocol")
        for group, method in methods.items():
            if method:
                renamed[key_of(_method(method, nodes))] = header.identity[group]
                code[header.choice(group)] = header.sources.get(group, "")
                settings |= {f"{group}.{name}": value for name, value in _settings(method).items()}
        if "protocol" in spec:
            if "attack.evade" in settings:
                settings["attack.evade"] = header.settings["attack.evade"]
            weights = spec["protocol"].adjacency
            backbone, attack, defense = map(methods.get, METHODS)
            due[_pairing(header, settings)] = " ".join(
                _corrections(backbone, attack, defense, weights, nodes)
            )
    return renamed, code, due
