"""Train the defended backbone on the poisoned graphs, and score it."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lfr.attacks import GlobalAttack, TargetedAttack
from lfr.attacks.targets import margins
from lfr.core.graph import Flips, Graph
from lfr.defenses import Defense
from lfr.experiment.cell import Cell
from lfr.experiment.exports import export_global, export_targets
from lfr.experiment.poisoning import Poisoning, poisoning
from lfr.experiment.store import Row, Store
from lfr.experiment.victims import clean_task, settled, trained_victim
from lfr.runtime.progress import bar
from lfr.runtime.resources import free_memory
from lfr.training import Fit, Task

log = logging.getLogger(__name__)


def _edge_counts(clean: Graph, poisoned: Graph, fit: Fit, replica: int) -> dict[str, int]:
    """Counted here because the defense may not know which edges are the attacker's."""
    adversarial = ~clean.has_edges(poisoned.edges)
    counts = {"edges": poisoned.num_edges, "inserted": int(adversarial.sum())}
    kept = fit.kept_edges[replica] if fit.kept_edges else np.ones(poisoned.num_edges, bool)
    return counts | {"kept": int(kept.sum()), "removed": int((adversarial & ~kept).sum())}


def _edge_summary(counts: Sequence[dict[str, Any]]) -> Row:
    total = {
        name: sum(c[name] for c in counts) for name in ("edges", "inserted", "kept", "removed")
    }
    return {
        "edges": total["edges"] / len(counts),
        "edges_kept": total["kept"] / len(counts),
        "adversarial_removed": total["removed"] / total["inserted"] if total["inserted"] else None,
    }


def _chosen(asked: Defense, tuned: Defense) -> dict[str, Any]:
    return {name: getattr(tuned, name) for name in asked.undecided()}


def stack_size(cell: Cell, device: torch.device, workers: int = 1) -> int:
    """How many targets train as one model. On a CPU, one at a time is the fastest."""
    if cell.protocol.warm_start or not (cell.defense.stackable and cell.backbone.stackable):
        return 1
    if cell.options.stack != "auto":
        return cell.options.stack
    if device.type == "cpu":
        return 1
    graph, backbone = cell.graph, cell.backbone
    activations = 12 * backbone.layers * backbone.hidden * (graph.num_nodes + graph.num_features)
    floats = activations + 8 * graph.features.nnz + 40 * graph.num_edges
    needed = 4 * floats + cell.defense.candidates()[-1].memory(graph, True) / 4  # a basis, twice
    return max(1, int(free_memory(device, workers) / 2 / needed))


def _score_global(cell: Cell, store: Store, task: Task, flips: Flips) -> Row:
    graph, test = cell.graph, cell.split.test
    poisoned = task.graphs[0].flip(flips)
    if cell.attack.evasion:
        tuned, fit = trained_victim(settled(cell.defense, cell, store, task), task)
        fit = tuned.transfer(fit, replace(task, graphs=[poisoned]))
    else:
        tuned, fit = cell.defense.tune(replace(task, graphs=[poisoned]))
    export_global(cell, flips, fit.logits[0])
    return {
        "accuracy": float((fit.predictions[0, test] == graph.labels[test]).mean()),
        "val_accuracy": fit.val_accuracy[0],
        "chosen": _chosen(cell.defense, tuned),
        **_edge_summary([_edge_counts(graph, poisoned, fit, 0)]),
    }


def _score_targets(cell: Cell, task: Task, attacked: Poisoning, workers: int) -> Row:
    """One poisoned graph and one training per target; progress is kept after each."""
    graph, count, checkpoint = cell.graph, len(attacked.targets), task.checkpoint

    def task_for(indices: Sequence[int], start: dict[str, Any] | None = None) -> Task:
        graphs = [task.graphs[0].flip(attacked.flips[index]) for index in indices]
        part = checkpoint.child(f"target{indices[0]}")
        return replace(task, graphs=graphs, checkpoint=part, start=start)

    state = checkpoint.load() or {"outcomes": [], "chosen": {}, "start": None}
    outcomes: list[Row] = state["outcomes"]
    if cell.defense.undecided() and not state["chosen"]:
        state["chosen"] = _chosen(cell.defense, cell.defense.tune(task_for([0]))[0])
        checkpoint.save(state)
    defense = cell.defense.model_copy(update=state["chosen"])
    if cell.protocol.warm_start and state["start"] is None:
        state["start"] = defense.fit(task).state

    def stacks(size: int) -> Iterator[tuple[range, Task, Fit]]:
        while indices := range(len(outcomes), min(len(outcomes) + size, count)):
            stacked = task_for(indices, state["start"])
            try:
                fit = defense.fit(stacked)
            except torch.OutOfMemoryError:
                if not (size := len(indices) // 2):
                    raise
                log.info("Out of memory; going on with stack=%d", size)
            else:
                yield indices, stacked, fit
                del fit  # before the next stack asks for its memory

    size = stack_size(replace(cell, defense=defense), task.device, workers)
    total = -(-(count - len(outcomes)) // size)
    for indices, stacked, fit in bar(stacks(size), "targets", total=total):
        for replica, index in enumerate(indices):
            node, flips = attacked.targets[index], attacked.flips[index]
            outcomes.append(
                {
                    "node": node,
                    "degree": int(graph.degrees[node]),
                    "flips": flips.pairs.tolist(),
                    "margin": float(margins(fit.logits[replica, [node]], graph.labels[[node]])[0]),
                    "correct": bool(fit.logits[replica, node].argmax() == graph.labels[node]),
                    "logits": fit.logits[replica, node].tolist(),
                    "val_accuracy": fit.val_accuracy[replica],
                    **_edge_counts(graph, stacked.graphs[replica], fit, replica),
                }
            )
        if cell.protocol.warm_start:
            state["start"] = fit.state
        checkpoint.save(state)
        stacked.checkpoint.discard()
        del fit
    logits = torch.tensor([outcome["logits"] for outcome in outcomes])
    export_targets(cell, attacked.targets, attacked.flips, logits)
    kept_keys = ("node", "degree", "flips", "margin", "correct")
    return {
        "accuracy": float(np.mean([outcome["correct"] for outcome in outcomes])),
        "val_accuracy": float(np.mean([outcome["val_accuracy"] for outcome in outcomes])),
        "chosen": state["chosen"],
        **_edge_summary(outcomes),
        "targets": [{key: outcome[key] for key in kept_keys} for outcome in outcomes],
    }


def _shortfalls(cell: Cell, attacked: Poisoning) -> list[str]:
    """Where the attack could not do all that its settings ask."""
    attack, graph, notes = cell.attack, cell.graph, []
    if isinstance(attack, TargetedAttack):
        targets = attacked.targets
        if len(targets) < attack.targets:
            notes.append(f"only {len(targets)} correct test nodes for {attack.targets} targets")
        if isolated := int((graph.degrees[targets] == 0).sum()):
            notes.append(f"{isolated} target(s) of degree 0")
        made = zip(targets, attacked.flips, strict=True)
        if short := sum(len(flips) < attack.budget_for(graph, node) for node, flips in made):
            notes.append(f"no allowed flip left for {short} target(s)")
    elif isinstance(attack, GlobalAttack) and len(attacked.flips[0]) < (attack.budget(graph) or 0):
        notes.append(f"only {len(attacked.flips[0])} of {attack.budget(graph)} flips were made")
    return notes


def fitted(cell: Cell, device: torch.device) -> Cell:
    """The cell itself, or one that tunes over fewer candidates, with a key of its own."""
    defense = cell.defense.fitting(cell.graph, device, targeted=cell.targeted)
    return cell if defense is cell.defense else replace(cell, defense=defense)


def evaluate(cell: Cell, store: Store, device: torch.device, workers: int = 1) -> Row:
    """`workers` share this machine's GPUs."""
    cell.defense.check(cell.graph, device)
    if (smaller := fitted(cell, device)) is not cell:
        row, count = evaluate(smaller, store, device, workers), smaller.defense.first_candidates
        store.drop_progress(smaller.key)
        note = f"tuned over the first {count} candidate(s) only: the others need more memory"
        row["reason"] = "; ".join(filter(None, [note, row["reason"]]))
        return row | smaller.header() | {"key": cell.key, "candidates": count}
    attacked = poisoning(cell, store, device)
    checkpoint = store.checkpoint(cell.key, cell.options.checkpoint_seconds)
    task = replace(clean_task(cell, store, device), checkpoint=checkpoint)
    spectra = task.spectra
    started = time.perf_counter()
    if cell.targeted:
        result = _score_targets(cell, task, attacked, workers)
    else:
        result = _score_global(cell, store, task, attacked.flips[0])
    training = time.perf_counter() - started - spectra.seconds
    return result | {
        "flips": sum(map(len, attacked.flips)),
        "reason": "; ".join(_shortfalls(cell, attacked)),
        "timings": {"attack": attacked.seconds, "spectrum": spectra.seconds, "training": training},
    }
