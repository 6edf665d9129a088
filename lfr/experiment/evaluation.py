"""A cell's accuracy, as a row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.attacks import GlobalAttack
from lfr.core.graph import Graph
from lfr.defenses.bands import density_of
from lfr.defenses.memory import fitting
from lfr.experiment.cell import Cell
from lfr.experiment.exports import export
from lfr.experiment.poisoning import assessed
from lfr.experiment.victims import victim_of
from lfr.robustness.suite import BaseSuite
from lfr.runtime.resources import CPU, require_memory
from lfr.store import Row, Store

_OF_A_TARGET = ("node", "degree", "flips", "feature_flips", "margin", "correct")


def _edge_summary(counts: Sequence[dict[str, Any]]) -> Row:
    total = {
        name: sum(c[name] for c in counts) for name in ("edges", "inserted", "kept", "removed")
    }
    return {
        "edges": total["edges"] / len(counts),
        "edges_kept": total["kept"] / len(counts),
        "adversarial_removed": total["removed"] / total["inserted"] if total["inserted"] else None,
    }


def _budget(cell: Cell) -> Row:
    """What the attack's `rate` came to, and what it is a share of."""
    attack, problem = cell.attack, cell.instance
    if isinstance(attack, BaseSuite):
        attack = attack.control()
    if not (isinstance(attack, GlobalAttack) and hasattr(attack, "rate")):
        return {}
    return {"budget": attack.threat_model(problem).budget, "budget_of": attack.rate_of(problem)}


def _replaced(cell: Cell) -> list[str]:
    """The command's settings of the backbone that did not reach this training."""
    changed = cell.backbone.identity()
    return [
        f"the defense has its own value in place of backbone.{name}"
        for name in cell.defense.traits.replaces
        if name in changed
    ]


def _response(network: Any, graph: Graph) -> Row:
    """A learned filter's gain at even steps of λ, and how much of the spectrum is below each."""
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


def evaluate(cell: Cell, store: Store, device: torch.device, workers: int = 1) -> Row:
    """`workers` share this machine's GPUs."""
    if (smaller := fitted(cell, device)) is not cell:
        row, count = evaluate(smaller, store, device, workers), smaller.defense.first_candidates
        store.drop_progress(smaller.key)
        note = f"tuned over the first {count} candidate(s) only: the others do not fit this machine"
        if cheaper := cell.defense.traits.cheaper:
            note += f" ({cheaper})"
        row["reason"] = "; ".join(filter(None, [note, row["reason"]]))
        own = {"key": cell.key, "spec": cell.header()["spec"], "candidates": count}
        return row | smaller.header() | own
    victim = victim_of(cell, store, device, workers)
    what = f"{type(cell.backbone).__name__} under {type(cell.defense).__name__}"
    require_memory(victim.memory_needed(), device, f"{what} on {cell.graph.num_nodes} nodes")
    result, row = assessed(cell, victim, store)
    attacked, spectrum = result.attacked, victim.task.spectra.seconds
    row |= {
        "accuracy": result.accuracy,
        "val_accuracy": result.val_accuracy,
        "chosen": result.chosen,
        **_edge_summary(result.edge_counts),
    }
    if bound := result.bound:
        row |= {"certified": bound.certified, "certificate": bound.statement}
        row |= {} if bound.confidence is None else {"confidence": bound.confidence}
    if cell.attack.evasion and hasattr(
        network := victim.trained[1].channel.network, "frequency_response"
    ):
        row["response"] = _response(network, victim.task.graphs[0])
    export(cell, result, victim)
    if cell.targeted:
        row["targets"] = [{k: one[k] for k in _OF_A_TARGET if k in one} for one in result.outcomes]
    else:
        row |= {"tested": len(cell.instance.labels()), **_budget(cell)}
    training = max(0.0, result.seconds - spectrum)
    return row | {
        "flips": sum(map(len, attacked.flips)),
        "reason": "; ".join([*result.notes, *_replaced(cell)]),
        "timings": {"attack": attacked.seconds, "spectrum": spectrum, "training": training},
    }
