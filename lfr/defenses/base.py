"""What a defense is, and the one way in which all of them are tuned."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field

from lfr.core.errors import Skipped, Unsupported
from lfr.core.graph import Flips, Graph, PairTest
from lfr.core.protocol import Weights
from lfr.core.settings import EVERY_PROBLEM, LATER, Count, Settings
from lfr.models.base import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.weighted import AdjacencyPropagation, WeightedGraph
from lfr.runtime import resources
from lfr.runtime.progress import bar
from lfr.runtime.resources import require_memory
from lfr.training import Channel, Fit, Task, replay, train

Relaxation = Callable[[WeightedGraph], Propagation]
#: The merit of a candidate that the backbone cannot use.
UNUSABLE = -1.0


def relaxed(task: Task, matrix: Adjacency, weights: Weights = "normalized") -> Propagation:
    ones = torch.ones(1, task.graphs[0].num_nodes, 1, device=task.device)
    loops = task.backbone.self_loops
    return AdjacencyPropagation(matrix, ones, loops, normalized=weights == "normalized")


class Defense(Settings):
    """Override `propagation` to change what the backbone sees, or `fit` to change its training."""

    #: Tune over only so many of the candidates. A cell sets it when the others do not fit.
    first_candidates: Annotated[Count | None, LATER, Field(repr=False)] = None

    #: For each setting that may be `auto`, the values to choose among, mildest first.
    #: The first wins a tie.
    grid: ClassVar[dict[str, Sequence[Any]]] = {}
    #: The switches of `Protocol` that this defense reads and others do not.
    switches: ClassVar[tuple[str, ...]] = ()
    needs_features: ClassVar[bool] = False
    #: Whether `propagation` and `fit` accept a task with several graphs.
    stackable: ClassVar[bool] = False
    #: Whether the network that `fit` returns predicts through `propagation`, and in no other way.
    predicts_by_propagation: ClassVar[bool] = True
    #: Whether it marks weights with `reweighting`.
    reweighs: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "fit" in vars(cls) and "predicts_by_propagation" not in vars(cls):
            cls.predicts_by_propagation = False  # the promise was made for other code

    @classmethod
    def has_relaxation(cls) -> bool:
        """Whether the class that last changed the defense also says how to attack it."""
        names = {"relaxation", "edge_filter", "propagation", "fit", "transfer"}
        last = next(kind for kind in cls.__mro__ if names & vars(kind).keys())
        return last is not Defense and bool({"relaxation", "edge_filter"} & vars(last).keys())

    def overlooks(self, task: Task, flips: Flips) -> bool:
        """Whether training on the task's graph gives the same model with these flips as without."""
        names = {"unseen", "edge_filter", "propagation", "fit"}
        last = next(kind for kind in type(self).__mro__ if names & vars(kind).keys())
        if "unseen" not in vars(last):  # the promise was made for other code
            return False
        return not len(flips.features) and bool(self.unseen(task, *flips.pairs.T).all())

    def unseen(self, task: Task, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair: whether an edge there is sure to be dropped, with no other effect."""
        return np.zeros(len(u), bool)

    def check(self, graph: Graph, device: torch.device) -> None:
        """Raise `Skipped` if this defense cannot run on a graph like this one."""
        if self.needs_features and not graph.has_features:
            raise Skipped(f"{type(self).__name__} compares node features, and this graph has none")
        self.fitting(graph, device)

    def memory(self, graph: Graph, targeted: bool) -> float:
        """Bytes that it needs beyond the backbone's, with none of its settings at `auto`."""
        return 0

    def cheaper(self) -> str:
        """What to use where its `memory` is not to be had."""
        return ""

    def fitting(self, graph: Graph, device: torch.device, *, targeted: bool = False) -> Self:
        """Itself, without the candidates for `auto` that do not fit. `Skipped` if none does."""
        needs = [candidate.memory(graph, targeted) for candidate in self.candidates()]
        what = f"{type(self).__name__} on {graph.num_nodes} nodes"
        require_memory(needs[0], device, what, self.cheaper())
        available = resources.memory_of(device)
        count = next((count for count, need in enumerate(needs) if need > available), None)
        return self.model_copy(update={"first_candidates": count}) if count else self

    def uses_edges(self, backbone: Backbone) -> bool:
        return bool(backbone.hops)

    def propagation(self, task: Task) -> Propagation:
        return task.propagation()

    def fit(self, task: Task) -> Fit:
        """Train with these settings, of which none is `auto`."""
        return train(task, [Channel(task.network(), self.propagation(task))])

    def edge_filter(self, task: Task) -> PairTest | None:
        """Which new edges would get through, for an attacker who knows. None: all of them."""
        return None

    @classmethod
    def has_edge_filter(cls) -> bool:
        return cls.edge_filter is not Defense.edge_filter

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        """This defense's operator as a function of edge weights that has a gradient."""
        test = self.edge_filter(task)
        return lambda graph: relaxed(task, (graph.where(test) if test else graph).adjacency())

    def refuses_transfer(self) -> str:
        """Why a trained model cannot meet another graph, if that is known before training."""
        return ""

    def transfer(self, fit: Fit, task: Task) -> Fit:
        """Apply a trained model, unchanged, to the task's graph."""
        if not self.predicts_by_propagation:
            with replay.replaying(fit.trainings):
                again = self.fit(task)
            return replace(fit, logits=again.logits, kept_edges=again.kept_edges)
        propagation = self.propagation(task).to(task.device)
        propagation.load_state_dict(fit.channel.propagation.state_dict())
        with torch.no_grad():
            x = Features(task.graphs[0].features, 1, task.device)
            logits = fit.channel.network(x, propagation).cpu()
        return replace(fit, logits=logits, kept_edges=propagation.kept_edges())

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        """[E], for `graph.edges`: the higher, the more trusted.

        By default, the chance that both ends are predicted alike, plus 1 if the edge is kept.
        """
        ends = fit.logits[0].softmax(1).numpy()[task.graphs[0].edges.T]
        return (ends[0] * ends[1]).sum(1) + (fit.kept_edges[0] if fit.kept_edges else 0)

    def undecided(self) -> list[str]:
        return [name for name in self.grid if self.effective().get(name) == "auto"]

    def candidates(self) -> list[Self]:
        names = self.undecided()
        choices = itertools.product(*(self.grid[name] for name in names))
        return [
            self.model_copy(update=dict(zip(names, values, strict=True), first_candidates=None))
            for values in itertools.islice(choices, self.first_candidates)
        ]

    def tuning_candidates(self) -> list[Self]:
        """The candidates that a poisoning attack must beat at once, as `tune` comes after it."""
        return self.candidates()

    def merit(self, val_accuracy: float) -> float:
        """What `tune` maximises."""
        return val_accuracy

    def _recorded_fit(self, task: Task) -> Fit:
        """`fit`, with what `transfer` will need if it has to repeat it."""
        if self.predicts_by_propagation or not task.keep_best_weights:
            return self.fit(task)
        with replay.recording() as trainings:
            return replace(self.fit(task), trainings=trainings)

    def tune(self, task: Task) -> tuple[Self, Fit]:
        """Settle each `auto` by validation accuracy on a task of one graph, and train with that."""
        candidates = self.candidates()
        if len(candidates) == 1:
            return candidates[0], candidates[0]._recorded_fit(task)
        checkpoint = task.checkpoint.child("tuning")
        scores: list[float] = (checkpoint.load() or {"scores": []})["scores"]
        best = None
        for candidate in bar(candidates[len(scores) :], "tuning"):
            try:
                fit = candidate._recorded_fit(task)
                score = candidate.merit(fit.val_accuracy[0])
            except Unsupported:
                score = UNUSABLE
            if score > max(scores, default=UNUSABLE):
                best = fit
            scores.append(score)
            if checkpoint.due():
                checkpoint.save({"scores": scores})
        winner = candidates[scores.index(max(scores))]
        best = best or winner._recorded_fit(task)
        if unusable := scores.count(UNUSABLE):
            note = (
                f"{unusable} of {len(scores)} candidates were left out: this model cannot use them"
            )
            best = replace(best, notes=(*best.notes, note))
        return winner, best


class NoDefense(Defense):
    """The plain backbone."""

    switches = ("adjacency",)
    stackable = True
    problems = EVERY_PROBLEM

    def propagation(self, task: Task) -> Propagation:
        return task.propagation(weights=task.protocol.adjacency)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        return lambda graph: relaxed(task, graph.adjacency(), task.protocol.adjacency)
