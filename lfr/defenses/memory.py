"""Whether a defense can run on a graph, with this machine's memory and solvers."""

from itertools import takewhile

import torch

from lfr.core.errors import Skipped
from lfr.core.graph import Graph
from lfr.defenses.base import Defense
from lfr.defenses.tuning import D, candidates
from lfr.numerics.eigh import MOST_ROWS, require_decomposable
from lfr.runtime import resources


def affordable(defense: D, graph: Graph, targeted: bool, memory: float, kind: str) -> list[D]:
    """The leading candidates that fit `memory` bytes, and the solver of this `kind` of device."""

    def fits(candidate: Defense) -> bool:
        rows = candidate.dense_rows(graph, targeted)
        return candidate.memory(graph, targeted) <= memory and rows <= MOST_ROWS[kind]

    return list(takewhile(fits, candidates(defense)))


def fitting(defense: D, graph: Graph, device: torch.device, *, targeted: bool = False) -> D:
    """The defense without the candidates that do not fit. `Skipped` if it cannot run at all."""
    name = type(defense).__name__
    options = candidates(defense)
    first = defense.at_first_trial()
    if first.traits.inputs.needs_features and not graph.has_features:
        raise Skipped(f"{name} compares node features, and this graph has none")
    first.check(graph)
    what = f"{name} on {graph.num_nodes} nodes"
    advice = first.traits.limits.cheaper
    resources.require_memory(options[0].memory(graph, targeted), device, what, advice)
    require_decomposable(options[0].dense_rows(graph, targeted), device, what, advice)
    count = len(affordable(defense, graph, targeted, resources.memory_of(device), device.type))
    if count == len(options):
        return defense
    return defense.model_copy(update={"first_candidates": count})
