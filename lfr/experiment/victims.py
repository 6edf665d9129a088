"""A cell's backbone and defense as a victim, with what the store remembers of it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic_core import to_jsonable_python

from lfr.core.graph import Graph
from lfr.core.work import replica_bytes
from lfr.defenses import Defense
from lfr.defenses.tuning import Trial, candidates, tune
from lfr.experiment.cell import Cell
from lfr.robustness import DefendedVictim
from lfr.runtime.cache import Arrays
from lfr.runtime.progress import Checkpoint
from lfr.runtime.resources import CPU, free_memory, memory_of
from lfr.spectrum.source import Spectra
from lfr.store import Store, key_of
from lfr.store.keys import Spec
from lfr.training import Task


def kept(cell: Cell, store: Store, identity: Spec, run: Callable[[Checkpoint], Arrays]) -> Arrays:
    """The result of long work. Of all the cells that need it one runs it, and any resumes it."""
    checkpoint = store.checkpoint(key_of(identity), cell.options.checkpoint_seconds)
    return store.arrays("attacks", identity, lambda: run(checkpoint))


def clean_task(cell: Cell, store: Store, device: torch.device) -> Task:
    updates = cell.targeted and not cell.instance.is_inductive
    return cell.instance.task(
        cell.backbone,
        protocol=cell.protocol,
        seed=cell.options.seed,
        device=device,
        spectra=Spectra(device, store.arrays, near=cell.graph if updates else None),
        keep=partial(kept, cell, store),
    )


def settled(defense: Defense, cell: Cell, store: Store, task: Task) -> Defense:
    """The defense with its grid decided on the clean graph. Cells share that, so it is kept."""
    options = candidates(defense)
    if len(options) == 1:
        return options[0]

    def choose(checkpoint: Checkpoint) -> Arrays:
        best, _ = tune(defense, replace(task, checkpoint=checkpoint))
        return {"candidate": np.array(options.index(best))}

    stored = kept(cell, store, cell.tuning_identity(defense), choose)
    return options[int(stored["candidate"])]


def kept_trials(
    cell: Cell,
    store: Store,
    defense: Defense,
    graph: Graph,
    run: Callable[[Checkpoint], list[Trial]],
) -> list[Trial]:
    """A search's trials. Of all the cells that need them, one runs it."""

    def search(checkpoint: Checkpoint) -> Arrays:
        return {"trials": np.array(json.dumps(to_jsonable_python(run(checkpoint))))}

    stored = kept(cell, store, cell.search_identity(defense, graph.digest), search)
    return json.loads(str(stored["trials"]))


def stack_size(cell: Cell, device: torch.device, workers: int = 1) -> int:
    """How many targets train as one model. On a CPU, one at a time is the fastest."""
    if cell.protocol.warm_start or not (
        cell.defense.traits.training.stackable and cell.backbone.stackable
    ):
        return 1
    if cell.options.stack != "auto":
        return cell.options.stack
    if device.type == "cpu":
        return 1
    graph = cell.graph
    backbone = cell.backbone.at_extremes()[1]
    activations = 12 * backbone.layers * backbone.hidden * (graph.num_nodes + graph.num_features)
    floats = activations + 40 * graph.num_edges
    needed = 4 * floats + candidates(cell.defense)[-1].memory(graph, True) / 4  # a basis, twice
    on_device = free_memory(device, workers) / 2 / needed
    on_host = memory_of(CPU) / workers / 2 / replica_bytes(graph)
    return max(1, int(min(on_device, on_host)))


def victim_of(cell: Cell, store: Store, device: torch.device, workers: int = 1) -> DefendedVictim:
    task = clean_task(cell, store, device)
    checkpoint = store.checkpoint(cell.key, cell.options.checkpoint_seconds)
    return DefendedVictim(
        cell.instance,
        cell.defense,
        replace(task, checkpoint=checkpoint, watched=cell.options.exports_inside),
        tuning=cell.tuning,
        keep_trials=partial(kept_trials, cell, store),
        settle=lambda defense: settled(defense, cell, store, task),
        stack=lambda defense: stack_size(replace(cell, defense=defense), device, workers),
    )
