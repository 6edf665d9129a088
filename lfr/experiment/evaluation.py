"""A cell's accuracy, as a result."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.attacks import GlobalAttack
from lfr.core.caveats import Caveat
from lfr.core.graph import Graph
from lfr.defenses.bands import density_of
from lfr.defenses.memory import fitting
from lfr.experiment.attacking import assessed
from lfr.experiment.cell import Cell
from lfr.experiment.exports import export
from lfr.experiment.victims import victim_of
from lfr.robustness.suite import BaseSuite
from lfr.runtime.resources import CPU, require_memory
from lfr.store import Result, Store
from lfr.store.result import Target
from lfr.threats import Attacked, Threat


def _total(counts: Sequence[dict[str, Any]], name: str) -> int | None:
    """Over the attacked graphs. None if the defense cannot give that count."""
    values = [one[name] for one in counts]
    return None if None in values else sum(values)


def _ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else part / whole


def _threat_as_run(cell: Cell, attacked: Attacked) -> Threat | None:
    """With what the attack really changed, and what its rate came to."""
    threat = cell.threat
    attack = cell.attack.control() if isinstance(cell.attack, BaseSuite) else cell.attack
    if threat is None or not isinstance(attack, GlobalAttack):
        return threat
    (perturbation,) = attacked.flips
    if len(perturbation):
        threat = replace(threat, changes=perturbation.changes)
    return attack.counted(threat, cell.instance)


def _replaced(cell: Cell) -> list[Caveat]:
    """The command's settings of the backbone that did not reach this training."""
    changed = cell.backbone.identity()
    names = [name for name in cell.defense.traits.training.replaces if name in changed]
    return [Caveat.of("replaced_setting", setting=f"backbone.{name}") for name in names]


def _target(outcome: dict[str, Any]) -> Target:
    return Target(**{f.name: outcome[f.name] for f in fields(Target) if f.name in outcome})


def _response(network: Any, graph: Graph) -> dict[str, list[float]] | None:
    """A learned filter's gain at even steps of λ, and how much of the spectrum is below each."""
    if not hasattr(network, "frequency_response"):
        return None
    loops = sp.eye_array(graph.num_nodes, dtype="f4", format="csr")  # the filter is one of I − Â
    looped = replace(graph, adjacency=graph.adjacency + loops)
    eigenvalues, density = np.linspace(0, 2, 41), density_of(looped, CPU)
    shares = (density.count_below(eigenvalues) / graph.num_nodes).clip(0, 1)
    gains = network.frequency_response(eigenvalues)
    return {
        "gains": [float(f"{gain:.4g}") for gain in gains],
        "share_below": shares.round(3).tolist(),
    }


def fitted(cell: Cell, device: torch.device) -> Cell:
    """The cell itself, or one that tunes over fewer candidates, with a key of its own."""
    defense = fitting(cell.defense, cell.graph, device, targeted=cell.targeted)
    return cell if defense is cell.defense else replace(cell, defense=defense)


def _with_fewer_candidates(cell: Cell, result: Result, count: int) -> Result:
    """It goes under the key of the cell that was asked for, until a larger machine runs that."""
    cheaper = cell.defense.traits.limits.cheaper
    warning = Caveat.of("few_candidates", count=count, advice=f" ({cheaper})" if cheaper else "")
    return result.but(
        key=cell.header.key,
        spec=cell.header.spec,
        candidates=count,
        warnings=(warning, *result.warnings),
    )


def evaluate(asked: Cell, store: Store, device: torch.device, workers: int = 1) -> Result:
    """Attack, train and score. `workers` share this machine's GPUs."""
    cell = fitted(asked, device)
    victim = victim_of(cell, store, device, workers)
    what = f"{type(cell.backbone).__name__} under {type(cell.defense).__name__}"
    require_memory(victim.profile.memory, device, f"{what} on {cell.graph.num_nodes} nodes")
    attacks = assessed(cell, victim, store)
    worst = attacks.worst
    counts = worst.edge_counts
    spectrum_seconds = victim.task.spectra.seconds
    response = None
    if cell.attack.evasion:
        response = _response(victim.trained[1].channel.network, victim.task.graphs[0])
    methods = (cell.attack, cell.backbone, cell.defense)
    result = cell.header.but(
        threat=_threat_as_run(cell, worst.attacked),
        warnings=(*cell.data_warnings, *worst.warnings),
        shortfalls=(*worst.shortfalls, *_replaced(cell)),
        approximations=tuple(caveat for method in methods for caveat in method.approximations()),
        remarks=tuple(worst.remarks),
        accuracy=worst.accuracy,
        val_accuracy=worst.val_accuracy,
        tested=None if cell.targeted else len(cell.instance.labels()),
        certified=worst.certified,
        confidence=worst.bound.confidence if worst.bound else None,
        certificate=worst.bound.statement if worst.bound else "",
        chosen=worst.chosen,
        flips=sum(map(len, worst.attacked.flips)),
        edges=_ratio(_total(counts, "edges"), len(counts)),
        edges_kept=_ratio(_total(counts, "kept"), len(counts)),
        adversarial_removed=_ratio(_total(counts, "removed"), _total(counts, "inserted")),
        targets=tuple(map(_target, worst.outcomes)),
        members=attacks.members,
        moves=attacks.moves,
        worst_attack=attacks.worst_name,
        response=response,
        timings={
            "attack": sum(one.attacked.seconds for one in attacks.scored),
            "spectrum": spectrum_seconds,
            "training": max(0.0, sum(one.seconds for one in attacks.scored) - spectrum_seconds),
        },
        exports=export(asked, worst, victim),
    )
    if cell is asked:
        return result
    store.drop_progress(cell.key)
    return _with_fewer_candidates(asked, result, cell.defense.first_candidates or 0)
