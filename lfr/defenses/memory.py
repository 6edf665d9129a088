"""Whether a defense can run on a graph, in this machine's memory."""

import torch

from lfr.core.errors import Skipped
from lfr.core.graph import Graph
from lfr.defenses.tuning import D, candidates
from lfr.runtime import resources


def fitting(defense: D, graph: Graph, device: torch.device, *, targeted: bool = False) -> D:
    """The defense without the candidates that do not fit. `Skipped` if it cannot run at all."""
    name = type(defense).__name__
    if defense.traits.needs_features and not graph.has_features:
        raise Skipped(f"{name} compares node features, and this graph has none")
    defense.check(graph)
    needs = [candidate.memory(graph, targeted) for candidate in candidates(defense)]
    what = f"{name} on {graph.num_nodes} nodes"
    resources.require_memory(needs[0], device, what, defense.traits.cheaper)
    available = resources.memory_of(device)
    count = next((count for count, need in enumerate(needs) if need > available), None)
    return defense.model_copy(update={"first_candidates": count}) if count else defense
