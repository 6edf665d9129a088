"""Each defense's worst accuracy over all the attacks of one budget."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import yaml

from lfr.defenses import Defense
from lfr.experiment.schema import CONF
from lfr.report import paper
from lfr.report.metrics import ACCURACY, in_words
from lfr.report.table import ABSENT, Entry, Table, summarise
from lfr.report.variants import Results, Variant, label, preferred, spelled

_GRIDS = yaml.safe_load((CONF / "experiment/adaptive.yaml").read_bytes())["grids"]
#: The experiment's own. Any other defense that has rows follows them.
DEFENSES = tuple(_GRIDS[-1]["defense"].split(","))
FLOOR = "MLP (no edges)"
#: The settings that make one attack another, at the same budget.
STYLES = ("attack.evade", "attack.mode", "attack.adaptive")
#: The settings that describe the attack and its targets, and not the victim.
ATTACK_KEYS = ("attack.", "flips", "protocol.warm_start", "protocol.target_pool")
#: A dataset appears once one of these has been run on it.
ADAPTIVE = tuple(grid["attack"] for grid in _GRIDS if "attack.adaptive" in grid)
_OWN_ATTACKS = {name for grid in _GRIDS for name in grid["attack"].split(",")}

Budget = tuple[float, str]  # its place in the order, and its name


def _budget(variant: Variant) -> Budget | None:
    if variant.name("attack") == "none":
        return 0.0, "none"
    if rate := variant.settings.get("attack.rate"):
        return rate, f"{100 * rate:g} % of the edges"
    flips = variant.settings.get("attack.budget")
    if flips == "degree":
        return float("inf"), "Per target: its degree"
    return (1 + flips, f"Per target: {flips}") if flips else None


def _style(variant: Variant) -> str:
    styles = {key: value for key, value in variant.overrides.items() if key in STYLES}
    return f"{variant.name('attack')} {spelled(styles)}".strip()


def _first_split(variants: list[Variant], graphs: set[str]) -> list[Variant]:
    """Those on one of `graphs`, by their hashes; all, if none is named."""
    firsts = (
        variant.by_split().get(0) for variant in variants if variant.matches(paper.AS_PUBLISHED)
    )
    return preferred(
        first for first in firsts if first and (not graphs or first.settings["data"] in graphs)
    )


def _evades(variant: Variant) -> bool:
    return "attack.evade" in variant.overrides


def _owed(own: Sequence[Variant], rivals: Sequence[Variant]) -> set[str]:
    """The experiment's attacks that a rival has met, and that apply to this defense."""
    kinds = filter(None, (variant.built_in("defense") for variant in own))
    filters = any(map(_evades, own)) or any(
        kind.edge_filter is not Defense.edge_filter for kind in kinds
    )
    return {
        _style(rival)
        for rival in rivals
        if rival.finished and rival.name("attack") in _OWN_ATTACKS
        if filters or not _evades(rival)
    }


def _worst(
    line: dict[str, str],
    column: str,
    variants: list[Variant],
    rate: float,
    rivals: Sequence[Variant] = (),
) -> list[Entry]:
    """One entry for each set-up of the defense and the backbone; the most attacked comes first."""
    setups: dict[str, dict[str, Variant]] = defaultdict(dict)
    for variant in variants:
        own = {k: v for k, v in variant.settings.items() if not k.startswith(ATTACK_KEYS)}
        setups[spelled(own)].setdefault(_style(variant), variant)
    entries, owed = [], _owed(variants, rivals)
    for attacks in sorted(setups.values(), key=len, reverse=True):
        fields = {style: summarise(v, itemgetter("accuracy")) for style, v in attacks.items()}
        style = min(fields, key=lambda s: (fields[s]["mean"] is None, fields[s]["mean"]))
        finished = {name for name, found in fields.items() if found["mean"] is not None}
        missed = sorted(owed - finished)
        # Any of the attacks could have been the worst, had it been as strong as it should.
        doubts = [doubt for found in fields.values() for doubt in found["doubts"]]
        if missed and finished:
            doubts.append(f"may be too high, as it has not met {', '.join(missed)}")
        fields[style]["doubts"] = tuple(dict.fromkeys(doubts))
        implied = [*STYLES, "attack.rate", "attack.budget"]
        entries.append(
            Entry(
                line,
                column,
                settings=label(attacks[style], [], implied),
                extra={
                    "rate": rate if rate <= 1 else None,
                    "worst_attack": style,
                    "attacks": len(finished),
                    "defense": attacks[style].name("defense") if column != FLOOR else None,
                    "attacks_missed": len(missed),
                },
                **fields[style],
            )
        )
    return entries or [Entry(line, column)]


def adaptive_table(results: Results) -> Table:
    entries = []
    attacked = {
        variant.name("dataset") for name in ADAPTIVE for variant in results.find(attack=name)
    }
    if results.metric == ACCURACY:  # the experiment's own lines are listed before they run
        attacked.add(_GRIDS[0]["dataset"])
    for dataset in sorted(attacked):
        by_budget: dict[Budget, list[Variant]] = defaultdict(list)
        # Another experiment may have used another part of this graph.
        own_attacks = [v for name in ADAPTIVE for v in results.find(dataset=dataset, attack=name)]
        graphs = {variant.settings["data"] for variant in own_attacks}
        for variant in _first_split(
            results.find(dataset=dataset, backbone=_GRIDS[-1]["backbone"], protocol="paper"), graphs
        ):
            if budget := _budget(variant):
                by_budget[budget].append(variant)
        floor = _first_split(
            results.named(dataset, _GRIDS[0]["backbone"], "none", "none", "paper"), graphs
        )
        ran = {v.name("defense") for b, variants in by_budget.items() for v in variants if b[0]}
        for (rate, name), variants in sorted(by_budget.items()):
            line = {"dataset": dataset, "budget": name}
            for defense in [*DEFENSES, *sorted(ran.difference(DEFENSES))]:
                own = [variant for variant in variants if variant.name("defense") == defense]
                found = _worst(line, results.display.title("defense", defense), own, rate, variants)
                entries += found if own or defense in DEFENSES else []
            entries += _worst(line, FLOOR, floor, rate)
    note = (
        "VanillaGCN. The CSV names the worst attack of each cell, and counts the attacks that ran. "
        "The MLP is scored on all test nodes."
    )
    caption = f"Worst {in_words(results.metric)} over all attacks, adaptive ones included"
    return Table("adaptive", caption, entries, note, results.display, ABSENT)
