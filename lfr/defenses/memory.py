"""Whether a defense can run on a graph, with this machine's memory and solvers."""

from itertools import takewhile

import torch

from lfr.core.errors import Skipped
from lfr.core.graph import Graph
from lfr.defenses.base import Defense
from lfr.defenses.lfr import LFR, stored_count
from lfr.defenses.prognn import ProGNN
from lfr.defenses.tuning import D, candidates
from lfr.numerics.eigh import MOST_ROWS, require_decomposable
from lfr.runtime import resources
from lfr.spectrum.source import dense_rows


def _dense_rows(defense: Defense, graph: Graph, targeted: bool) -> int:
    """Of the largest matrix that it decomposes whole."""
    if isinstance(defense, ProGNN) and defense.nuclear:
        return graph.num_nodes
    if isinstance(defense, LFR) and defense.basis == "eigen":
        return dense_rows(graph, stored_count(defense, graph.num_nodes, near=targeted))
    return 0


def affordable(defense: D, graph: Graph, targeted: bool, memory: float, kind: str) -> list[D]:
    """The leading candidates that fit `memory` bytes, and the solver of this `kind` of device."""

    def fits(candidate: Defense) -> bool:
        rows = _dense_rows(candidate, graph, targeted)
        return candidate.memory(graph, targeted) <= memory and rows <= MOST_ROWS[kind]

    return list(takewhile(fits, candidates(defense)))


def fitting(defense: D, graph: Graph, device: torch.device, *, targeted: bool = False) -> D:
    """The defense without the candidates that do not fit. `Skipped` if it cannot run at all."""
    name, options = type(defense).__name__, candidates(defense)
    first = defense.at_first_trial()
    if first.traits.needs_features and not graph.has_features:
        raise Skipped(f"{name} compares node features, and this graph has none")
    first.check(graph)
    what, advice = f"{name} on {graph.num_nodes} nodes", first.traits.cheaper
    resources.require_memory(options[0].memory(graph, targeted), device, what, advice)
    require_decomposable(_dense_rows(options[0], graph, targeted), device, what, advice)
    count = len(affordable(defense, graph, targeted, resources.memory_of(device), device.type))
    if count == len(options):
        return defense
    return defense.model_copy(update={"first_candidates": count})
