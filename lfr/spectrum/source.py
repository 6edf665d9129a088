"""Hands out spectra, decomposing each graph once."""

import functools
import time
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from lfr.core.graph import Graph
from lfr.core.work import ARITHMETIC, NS, SERIAL, Work, eigh_work
from lfr.runtime.cache import Arrays, Cache, no_cache
from lfr.runtime.resources import CPU
from lfr.spectrum.basis import Basis, component_count, laplacian
from lfr.spectrum.dominant import Factors, truncate, truncation_work
from lfr.spectrum.solve import ALWAYS_DENSE, is_filtered, lowest_eigenpairs, solver_memory
from lfr.spectrum.twins import twin_groups
from lfr.spectrum.update import updated_eigenpairs

VERSION = 1
#: The percentages in which a large graph is decomposed. A request gets the smallest that covers
#: it, never a larger one that happens to be stored: repeated eigenvalues leave the basis to the
#: solver, and a result must not depend on what ran before.
TIERS = (5, 8, 13, 65, 100)
#: An update needs this many times the components that it returns.
UPDATE_MARGIN = 1.25


def tier(num_nodes: int, count: float) -> int:
    sizes = [component_count(num_nodes, percent) for percent in TIERS]
    covering = [size for size in sizes if size >= count and num_nodes > ALWAYS_DENSE]
    return min(covering, default=num_nodes)


@functools.lru_cache(maxsize=8)
def _largest_component(graph: Graph) -> int:
    return int(np.bincount(connected_components(graph.adjacency, directed=False)[1]).max())


@functools.lru_cache(maxsize=8)
def _without_twins(graph: Graph) -> int:
    return int(twin_groups(laplacian(graph.adjacency)).max()) + 1


def dense_rows(graph: Graph, count: int) -> int:
    """About those of the largest matrix that is decomposed whole. 0 if filtering does without."""
    size = _largest_component(graph)
    if size <= ALWAYS_DENSE:
        return size
    return 0 if is_filtered(size, count) else min(size, _without_twins(graph))


class Spectrum(NamedTuple):
    """A stored spectrum: so many of the lowest eigenpairs of L, or of the `dominant` ones of A."""

    kind: Literal["count", "dominant"]
    size: int

    def spec(self, graph: Graph) -> dict[str, Any]:
        return {"graph": graph.structure_digest, self.kind: self.size, "v": VERSION}

    def estimate_time(self, graph: Graph) -> Work:
        nodes, count = graph.num_nodes, self.size
        if self.kind == "dominant":
            return truncation_work(nodes, count)
        if rows := dense_rows(graph, count):
            return eigh_work(rows) + 10 * NS * nodes * count * SERIAL
        return count * (0.9 * nodes * count + 30 * (nodes + graph.num_edges)) * NS * ARITHMETIC


def spectrum_memory(graph: Graph, count: int, *, updated: bool = False) -> int:
    """Bytes that `Spectra.lowest` needs at its peak. `updated`: for a `Spectra` with `near`."""
    count = tier(graph.num_nodes, UPDATE_MARGIN * count if updated else count)
    return max(solver_memory(_largest_component(graph), count), 4 * 4 * graph.num_nodes * count)


class Spectra:
    """With `near`, graphs are a few flips from that one: they are updated from it, and not kept."""

    def __init__(
        self, device: torch.device = CPU, cache: Cache = no_cache, near: Graph | None = None
    ) -> None:
        self._device, self._cache, self.near = device, cache, near
        self._latest: tuple[tuple[str, int], Basis] | None = None
        self.seconds = 0.0

    def lowest(self, graph: Graph, count: int) -> Basis:
        started = time.perf_counter()
        if self.near is None:
            basis = self._decomposition(graph, count).take(slice(count))
        else:
            old = self._decomposition(self.near, UPDATE_MARGIN * count)
            updated = updated_eigenpairs(old, self.near.adjacency, graph.adjacency, count)
            basis = updated or lowest_eigenpairs(graph.adjacency, count, self._device)
        self.seconds += time.perf_counter() - started
        return basis.to(self._device)

    def dominant(self, graph: Graph, rank: int) -> Factors:
        """`truncate`, computed once."""
        arrays = self._cache(
            "spectra",
            Spectrum("dominant", rank).spec(graph),
            lambda: dict(zip(("values", "vectors"), truncate(graph.adjacency, rank), strict=True)),
        )
        return arrays["values"], arrays["vectors"]

    def _decomposition(self, graph: Graph, needed: float) -> Basis:
        count = tier(graph.num_nodes, needed)

        def compute() -> Arrays:
            basis = lowest_eigenpairs(graph.adjacency, count, self._device)
            return {"values": basis.values.numpy(), "vectors": basis.vectors.numpy()}

        key = (graph.structure_digest, count)
        if not self._latest or self._latest[0] != key:
            self._latest = None
            arrays = self._cache("spectra", Spectrum("count", count).spec(graph), compute)
            basis = Basis(torch.as_tensor(arrays["values"]), torch.as_tensor(arrays["vectors"]))
            self._latest = key, basis.to(self._device)
        return self._latest[1]
