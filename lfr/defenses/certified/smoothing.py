"""Sparse randomised smoothing (Bojchevski et al., 2020)."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from scipy.special import bdtr, betaincinv, comb

from lfr.core.graph import Graph, adjacency_of
from lfr.core.settings import Count
from lfr.core.work import MS, SERIAL, US, ModelWork, Size
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.defenses.traits import Inputs, Traits, UnderAttack
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Propagation
from lfr.models.weighted import WeightedGraph
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats.certificate import UNPROVED, Certificate
from lfr.training import Channel, Fit, Task, Trainer

Chance = Annotated[float, Field(gt=0, lt=0.5)]
#: No radius is sought beyond this.
LARGEST_RADIUS = 100


def _binomial(count: int, chance: float) -> np.ndarray:
    hits = np.arange(count + 1)
    return comb(count, hits) * chance**hits * (1 - chance) ** (count - hits)


def least_probability(add: float, delete: float, insertions: int, deletions: int) -> float:
    """A class that has more than this on the clean graph keeps over ½ after so many changes.

    P and Q are the laws of how many of the changed pairs a sample has as the attacked graph has
    them, from the clean and from the attacked graph. The worst classifier is right where P / Q is
    largest.
    """
    p = np.convolve(_binomial(insertions, add), _binomial(deletions, delete))
    q = np.convolve(_binomial(insertions, 1 - delete), _binomial(deletions, 1 - add))
    order = np.argsort(np.arctan2(q, p), kind="stable")
    return float(np.interp(0.5, np.append(0, q[order].cumsum()), np.append(0, p[order].cumsum())))


def lower_bound(hits: np.ndarray, samples: int, alpha: float) -> np.ndarray:
    """Clopper and Pearson's, which fails with a chance of `alpha`."""
    return np.where(hits > 0, betaincinv(hits.clip(min=1), samples - hits + 1, alpha), 0)


def radii_for(bounds: np.ndarray, add: float, delete: float) -> np.ndarray:
    """The most flips, of either kind, that a class with at least this probability survives."""
    radii = np.full(len(bounds), UNPROVED)
    for flips in range(LARGEST_RADIUS + 1):
        needed = max(
            least_probability(add, delete, some, flips - some) for some in range(flips + 1)
        )
        if not (proved := (bounds > needed) & (radii == flips - 1)).any():
            break
        radii[proved] = flips
    return radii


class Smoothed(Defense):
    """The backbone's most frequent answer on noisy copies of the graph, such as it trained on.

    Where no class wins significantly it abstains: a last column of the logits is then the largest.
    """

    add: Chance = 0.001  # p₊, the chance that a pair without an edge gets one
    delete: Annotated[float, Field(gt=0, lt=1)] = 0.4  # p₋, the chance that an edge is dropped
    votes: Count = 500  # the copies that choose the class
    samples: Count = 10_000  # the fresh ones that bound its probability
    significance: Chance = 0.01  # α, the chance that a prediction or a certificate is by luck

    traits = Traits(inputs=Inputs(ignores_features=True), under_attack=UnderAttack(randomised=True))

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        noisy = size.with_more(self.add * size.nodes**2 / 2)
        vote = backbone.estimate_time(noisy).epoch / 3 + (MS + 0.1 * US * noisy.edges) * SERIAL
        voting = backbone.estimate_time(size).plus(operator=self.votes * vote)
        return voting.plus(epoch=2 * vote, gradient=2 * vote, shared=self.samples * vote)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return 200 * self.add * graph.num_nodes**2

    def _added(self, size: int, rng: np.random.Generator) -> np.ndarray:
        codes = rng.choice(size**2, rng.binomial(size**2, self.add), replace=False, shuffle=False)
        pairs = np.column_stack(np.divmod(codes, size))
        return pairs[pairs[:, 0] < pairs[:, 1]]

    def noisy(self, graph: Graph, rng: np.random.Generator) -> sp.csr_array:
        added, kept = self._added(graph.num_nodes, rng), rng.random(graph.num_edges) >= self.delete
        pairs = np.concatenate([graph.edges[kept], added[~graph.has_edges(added)]])
        return adjacency_of(pairs, graph.num_nodes)

    def propagation(self, task: Task) -> Propagation:
        """On one noisy copy, which chooses the epoch."""
        return task.propagation([self.noisy(task.only_graph, generator(task.seed, "noise"))])

    def fit(self, task: Task) -> Fit:
        channel = Channel(task.network(), self.propagation(task))
        rng = generator(task.seed, "copies")
        trainer = Trainer(replace(task, keep_best_weights=True), [channel])
        for _ in bar(range(task.backbone.epochs), "training"):
            own = Channel(channel.network, task.propagation([self.noisy(task.only_graph, rng)]))
            trainer.step([trainer.loss_through(own, trainer.x)])
            with torch.no_grad():
                trainer.validate(channel.stem(trainer.x))
        fit = self.transfer(trainer.finish(), task)
        return replace(fit, val_accuracy=task.validation_score(fit.logits))

    @torch.no_grad()
    def _counts(self, task: Task, fit: Fit, copies: int, stage: str) -> np.ndarray:
        """[N, C]: how often each class wins."""
        graph, rng = task.only_graph, generator(task.seed, stage)
        x = Features(graph.features, 1, task.device)
        counts = np.zeros((graph.num_nodes, graph.num_classes), int)
        for _ in bar(range(copies), stage):
            logits = fit.channel.network(x, task.propagation([self.noisy(graph, rng)]))
            counts[np.arange(graph.num_nodes), logits[0].argmax(1).cpu().numpy()] += 1
        return counts

    def transfer(self, fit: Fit, task: Task) -> Fit:
        counts = self._counts(task, fit, self.votes, "voting")
        second, first = np.sort(counts)[:, -2:].T
        abstains = (
            2 * bdtr(second, first + second, 0.5) > self.significance
        )  # the two-sided sign test
        last = np.where(abstains, first + 1, -0.25)
        logits = np.log((np.column_stack([counts, last]) + 0.5) / self.votes)
        voted = torch.as_tensor(logits, dtype=torch.float32)[None]
        return replace(fit, logits=voted, kept_edges=None)  # each copy has other edges

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        """Each call has fresh noise, so that an attack's steps average over it."""
        size, rng = task.only_graph.num_nodes, generator(task.seed, "attacker's noise")

        def relax(graph: WeightedGraph) -> Propagation:
            pairs = torch.as_tensor(self._added(size, rng).T, device=task.device)
            ones = torch.ones(2 * pairs.shape[1], device=task.device)
            noise = WeightedGraph.of(torch.cat([pairs, pairs.flip(0)], 1), ones, size)
            return relaxed(task, (graph.scaled(1 - self.delete) + noise).adjacency())

        return relax

    def _radii(
        self, task: Task, fit: Fit, nodes: np.ndarray, local: np.ndarray | None
    ) -> np.ndarray:
        predicted = self.transfer(fit, task).predictions[0, nodes]
        counts = np.pad(self._counts(task, fit, self.samples, "sampling")[nodes], [(0, 0), (0, 1)])
        bounds = lower_bound(
            counts[np.arange(len(nodes)), predicted], self.samples, self.significance
        )
        return radii_for(bounds, self.add, self.delete)

    def certificate(self) -> Certificate:
        covers = "any flips after the training, anywhere in the graph"
        return Certificate(covers, self._radii, confidence=1 - self.significance)
