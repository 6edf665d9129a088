"""Cells that measure a graph and train nothing: Tables 7 and 10, Figure 1, and the theory."""

import time
from typing import Any

import numpy as np
import torch

from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Graph
from lfr.defenses import LFR, ProGNN
from lfr.defenses.memory import fitting
from lfr.defenses.prognn import ProGNNRun
from lfr.experiment.attacking import poisoning
from lfr.experiment.cell import Cell
from lfr.models import GCN
from lfr.runtime.progress import bar
from lfr.runtime.resources import CPU, require_memory
from lfr.spectrum import theory
from lfr.spectrum.basis import component_count
from lfr.spectrum.solve import lowest_eigenpairs
from lfr.store import Store
from lfr.training import Task

#: By name, the numbers and lists that a measure gives.
Measured = dict[str, Any]
ZERO = 1e-9
#: The theory is checked on evenly spaced samples of a global attack's flips and of the highs.
SAMPLED_FLIPS, SAMPLED_HIGHS = 40, 200


def statistics(cell: Cell, store: Store, device: torch.device) -> Measured:
    graph = cell.graph
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "classes": graph.num_classes,
        "features": graph.num_features,
        "density": 2 * graph.num_edges / (graph.num_nodes * (graph.num_nodes - 1)),
    }


def spectrum_time(cell: Cell, store: Store, device: torch.device) -> Measured:
    if not isinstance(cell.defense, LFR) or cell.defense.d == "auto":
        raise InputError("measure=spectrum_time needs defense=lfr and a number for defense.d.")
    count, started = component_count(cell.graph.num_nodes, cell.defense.d), time.perf_counter()
    lowest_eigenpairs(cell.graph.adjacency, count, device)
    return {"spectrum_seconds": time.perf_counter() - started}


def epoch_time(cell: Cell, store: Store, device: torch.device) -> Measured:
    """One epoch of Pro-GNN, whose decomposition takes nearly all of it, whatever the backbone."""
    if not isinstance(cell.defense, ProGNN):
        raise InputError("measure=epoch_time needs defense=prognn.")
    fitting(cell.defense, cell.graph, device)
    run = ProGNNRun(cell.defense, Task.of([cell.graph], cell.split, GCN(), device=device))
    started = time.perf_counter()
    run.epoch(0)
    run.finish()  # which waits for the device
    return {"epoch_seconds": time.perf_counter() - started}


def _spaced(items: np.ndarray, most: int) -> np.ndarray:
    return items[:: -(-len(items) // most) or 1]


def _theory(graph: Graph, pairs: theory.Eigenpairs, groups: list[Flips]) -> Measured:
    """Shares over the groups of flips, and over the frequencies that those flips can move."""
    values, vectors = pairs.values, pairs.vectors
    low = pairs.take((values > ZERO) & (values < 1 - ZERO))
    high = pairs.take(
        _spaced(np.flatnonzero((values < -ZERO) & (values > ZERO - 1)), SAMPLED_HIGHS)
    )
    shares: dict[str, list[float]] = {
        "assumption_at_flips": [],
        "in_interval": [],
        "moves_less": [],
    }
    for flips in groups:
        touched = vectors[np.unique(flips.pairs)]
        touched = touched[:, np.abs(touched).max(0) > ZERO]
        shares["assumption_at_flips"].append(_one_signed(touched).mean())
        b, a = (p.take(np.abs(p.vectors[flips.pairs.ravel()]).max(0) > ZERO) for p in (low, high))
        if len(a.values) and len(b.values):
            moves_b, moves_a = (np.abs(theory.first_order_shifts(p, graph, flips)) for p in (b, a))
            shares["in_interval"].append(theory.in_robust_interval(b, a, flips).mean())
            shares["moves_less"].append((moves_b[:, None] < moves_a).mean())
    means = {name: float(np.mean(found)) if found else None for name, found in shares.items()}
    return {
        "assumption_everywhere": float(_one_signed(vectors).mean()),
        **means,
        "groups": len(groups),
    }


def _one_signed(vectors: np.ndarray) -> np.ndarray:
    """By column: whether it or its negative has no negative entry."""
    return (vectors.min(0) > -ZERO) | (vectors.max(0) < ZERO)


def spectrum_shift(cell: Cell, store: Store, device: torch.device) -> Measured:
    graph = cell.graph
    require_memory(5 * 8 * graph.num_nodes**2, CPU, "The whole spectrum")
    attacked, pairs = poisoning(cell, store, device), theory.Eigenpairs.of(graph)
    if not (made := attacked.by_target):
        raise Skipped("the spectrum's shift is measured under attacks that flip edges")
    after = np.stack([theory.eigenvalues(graph.flip(f)) for f in bar(made, "spectra")])
    if attacked.targets:  # The corollaries cover flips that all insert or all delete.
        groups = [f for f in made if len(set(graph.has_edges(f.pairs))) == 1]
    else:
        groups = [Flips(pair) for pair in _spaced(attacked.flips[0].pairs, SAMPLED_FLIPS)]
    change = theory.absolute_change(pairs.values, after).mean(0)
    relative = theory.relative_change(pairs.values, after).mean(0)
    bands = {"low": pairs.values > ZERO, "high": pairs.values < -ZERO}
    return {
        "eigenvalues": pairs.values.round(4).tolist(),
        "absolute_change": [float(f"{value:.3g}") for value in change.round(9)],
        **{f"absolute_{name}": float(change[band].mean()) for name, band in bands.items()},
        **{f"relative_{name}": float(relative[band].mean()) for name, band in bands.items()},
        **_theory(graph, pairs, groups),
    }


MEASURES = {
    measure.__name__: measure for measure in (statistics, spectrum_time, epoch_time, spectrum_shift)
}
