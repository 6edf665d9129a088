"""One Mettack step after another."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee

from lfr.attacks.degree_test import DegreeTest
from lfr.attacks.meta import exact
from lfr.attacks.meta.gradient import MetaGradient
from lfr.attacks.meta.search import best_flip
from lfr.attacks.surrogate import HIDDEN
from lfr.core.graph import Flips, Graph, PairTest
from lfr.core.metrics import Metric
from lfr.runtime.randomness import generator
from lfr.runtime.resources import full_precision

Weights = tuple[np.ndarray, np.ndarray]


def initial_weights(graph: Graph, seed: int, flip: int) -> Weights:
    """W₁ and W₂ from ±1/√fan_out. They depend on the flip's number, which makes resuming exact."""
    rng = generator(seed, "mettack", flip)
    first = rng.uniform(-1, 1, (graph.num_features, HIDDEN)) / np.sqrt(HIDDEN)
    second = rng.uniform(-1, 1, (HIDDEN, graph.num_classes)) / np.sqrt(graph.num_classes)
    return first, second


class Poisoner:
    def __init__(
        self,
        graph: Graph,
        train: np.ndarray,
        pseudo_labels: np.ndarray,
        *,
        steps: int,
        lr: float,
        degree_test: bool,
        seed: int,
        device: torch.device,
        insertable: PairTest | None = None,
        local_budgets: np.ndarray | None = None,
        metric: Metric = "accuracy",
    ) -> None:
        # Renumbering so that neighbours lie close in memory speeds up every product with Â.
        self._original = reverse_cuthill_mckee(graph.adjacency, symmetric_mode=True).astype("i8")
        self._position = np.argsort(self._original)
        self._clean = graph.subgraph(self._original)
        self._lr, self._degree_test, self._seed = lr, degree_test, seed
        self._insertable, self._metric = insertable, metric
        self._room = None if local_budgets is None else local_budgets[self._original]
        self._prepare(self._position[train], pseudo_labels[self._original], steps, device)

    def _prepare(
        self, train: np.ndarray, guesses: np.ndarray, steps: int, device: torch.device
    ) -> None:
        self._gradient = MetaGradient(
            self._clean, train, guesses, steps, device, metric=self._metric
        )

    def _best(self, graph: Graph, weights: Weights, *allowed: PairTest) -> tuple[int, int] | None:
        factors = self._gradient(graph.adjacency, *weights, self._lr)
        return best_flip(factors, self._clean.edges, *allowed)

    def flips(self, done: Sequence[Sequence[int]] = ()) -> Iterator[tuple[int, int]]:
        """The flips that follow `done`, for as long as any is allowed."""
        made = Flips.of(done)
        graph, count = self._clean.flip(Flips(self._position[made.pairs])), len(made)
        while pair := self._next(graph, count):
            yield int(self._original[pair[0]]), int(self._original[pair[1]])
            graph, count = graph.flip(Flips.of(pair)), count + 1

    @full_precision()
    def _next(self, graph: Graph, count: int) -> tuple[int, int] | None:
        degrees = graph.degrees
        test = DegreeTest(self._clean.degrees, degrees) if self._degree_test else None
        free = np.ones(graph.num_nodes, bool)
        if self._room is not None:
            free = (graph.adjacency != self._clean.adjacency).sum(axis=1) < self._room

        def unnoticed(u: np.ndarray, v: np.ndarray, change: int) -> np.ndarray:
            return free[u] & free[v] & (not test or test.passes(degrees[u], degrees[v], change))

        # No pair is flipped twice, so insertions are new pairs and deletions are clean edges.
        def may_insert(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            pairs = np.column_stack([u, v])
            allowed = (u != v) & ~graph.has_edges(pairs) & ~self._clean.has_edges(pairs)
            if self._insertable:
                allowed &= self._insertable(self._original[u], self._original[v])
            return allowed & unnoticed(u, v, 1)

        def may_delete(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            pairs = np.column_stack([u, v])
            present = graph.has_edges(pairs) & self._clean.has_edges(pairs)
            return present & (degrees[u] > 1) & (degrees[v] > 1) & unnoticed(u, v, -1)

        return self._best(graph, initial_weights(graph, self._seed, count), may_insert, may_delete)


class ExactPoisoner(Poisoner):
    """With the true meta-gradient, on the CPU whatever the device."""

    def _prepare(
        self, train: np.ndarray, guesses: np.ndarray, steps: int, device: torch.device
    ) -> None:
        self._exact = exact.ExactGradient(
            self._clean, train, guesses, steps, self._lr, self._metric
        )

    def _best(self, graph: Graph, weights: Weights, *allowed: PairTest) -> tuple[int, int] | None:
        return exact.best_flip(self._exact(graph.adjacency, *weights), graph.adjacency, *allowed)
