"""What an adaptive attacker learns of the defense: its edge filter, or its trained model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import Victim
from lfr.core.errors import Skipped
from lfr.defenses import Defense
from lfr.experiment.cell import Cell
from lfr.experiment.store import Store
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.spectrum.source import Spectra
from lfr.training import Fit, Task


def clean_task(cell: Cell, store: Store, device: torch.device) -> Task:
    return Task.of(
        [cell.graph],
        cell.split,
        cell.backbone,
        protocol=cell.protocol,
        seed=cell.options.seed,
        device=device,
        spectra=Spectra(device, store.arrays, near=cell.graph if cell.targeted else None),
    )


def settled(defense: Defense, cell: Cell, store: Store, task: Task) -> Defense:
    """With each `auto` chosen on the clean graph. Many attacks meet this victim, so it is kept."""
    candidates = defense.candidates()
    if len(candidates) == 1:
        return candidates[0]
    stored = store.arrays(
        "attacks",
        {"tuning": cell.victim_identity(defense), "data": [cell.graph.digest, cell.split.digest]},
        lambda: {"candidate": np.array(candidates.index(defense.tune(task)[0]))},
    )
    return candidates[int(stored["candidate"])]


def trained_victim(defense: Defense, task: Task) -> tuple[Defense, Fit]:
    return defense.tune(replace(task, keep_best_weights=True))


def differentiable(defense: Defense, task: Task) -> Victim:
    """The defended model, trained on the task's graph, as a function of edge weights."""
    if not task.backbone.hops:
        raise Skipped("this backbone ignores edges, so it has no gradient to attack")
    tuned, fit = trained_victim(defense, task)
    relax, network = tuned.relaxation(task, fit), fit.channel.network.requires_grad_(False)
    graph = task.graphs[0]
    x = Features(graph.features, 1, task.device)

    def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        return network(x, relax(WeightedGraph.of(edge_index, edge_weight, graph.num_nodes)))[0]

    return logits
