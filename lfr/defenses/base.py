"""What a defense is. Most override one method; docs/extending.md has an example of each."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from lfr.core.graph import Graph, PairTest
from lfr.core.protocol import Weights
from lfr.core.settings import EVERY_PROBLEM, Count, is_built_in
from lfr.core.spaces import Tunable
from lfr.core.work import ModelWork, Size
from lfr.defenses.purifying import PurifiedPropagation, holding_choices
from lfr.defenses.traits import Inputs, Training, Traits
from lfr.defenses.weighting import Edges, WeightedPropagation
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation, PrunedPropagation
from lfr.models.weighted import AdjacencyPropagation, WeightedGraph
from lfr.runtime.randomness import seeded_torch
from lfr.spectrum.source import Spectrum
from lfr.threats.certificate import Certificate
from lfr.training import Channel, Fit, Step, Task, replay, train
from lfr.training.counting import kept_edges

#: The methods through which a defense changes the model.
HOOKS = ("edge_filter", "edge_weights", "purify", "loss", "propagation", "fit", "transfer")
#: From a graph whose edges are partly there to the defense's operator on it, with a gradient.
Relaxation = Callable[[WeightedGraph], Propagation]


def relaxed(task: Task, matrix: Adjacency, weights: Weights = "normalized") -> Propagation:
    """The backbone's usual operator on any matrix that can multiply."""
    ones = torch.ones(1, task.graphs[0].num_nodes, 1, device=task.device)
    loops = task.backbone.self_loops
    return AdjacencyPropagation(matrix, ones, loops, normalized=weights == "normalized")


@dataclass(frozen=True)
class PlainRelaxation:
    """It holds only if the defense leaves every graph alone, which an attack checks first."""

    task: Task
    weights: Weights = "normalized"

    def __call__(self, graph: WeightedGraph) -> Propagation:
        return relaxed(self.task, graph.adjacency(), self.weights)


class Defense(Tunable):
    """Trains any backbone on a graph that may be poisoned. Its fields are its settings.

    Override `edge_filter`, `edge_weights`, `purify` or `loss`, and all else follows from that.
    Override `propagation` for an operator of your own, or `fit` for a training of your own.

    Attributes:
        grid: For each setting that may be `auto`, the values to choose among, the mildest first.
            The first wins a tie.
        traits: See `Traits`.
        remembers: What it predicts with besides its weights, and so what a saved model holds: the
            labels of the "train" or the "val" nodes, or the training's "logits".
    """

    #: Tune over only so many of the candidates. A cell sets it when the others do not fit.
    first_candidates: Annotated[Count | None, Field(repr=False)] = None

    grid: ClassVar[dict[str, Sequence[Any]]] = {}
    traits: ClassVar[Traits] = Traits()
    remembers: ClassVar[tuple[str, ...]] = ()

    def _overrides(self, *hooks: str) -> bool:
        return any(getattr(type(self), hook) is not getattr(Defense, hook) for hook in hooks)

    @model_validator(mode="after")
    def _has_no_idle_hook(self) -> Self:
        """A hook that is never called would leave no sign in the defense's score."""
        kind = type(self).__name__
        if not self._overrides(*HOOKS):
            for name, value in vars(type(self)).items():
                if inspect.isfunction(value) and name[0] != "_" and not hasattr(Defense, name):
                    raise ValueError(
                        f"{kind}.{name} is never called. Name it one of {', '.join(HOOKS)}"
                    )
            if self._overrides("pretrain"):
                raise ValueError(f"{kind}.pretrain is never called. Define `purify(state, graph)`")
        rivals = ["edge_filter", "edge_weights"]
        if is_built_in(self.propagation.__module__):  # one's own may call `purify` by itself
            rivals.append("propagation")
        if self._overrides("purify") and self._overrides(*rivals):
            raise ValueError(
                f"{kind}.purify alone chooses the graph. Extend `Defense` itself, and do there "
                "what `edge_filter` or `edge_weights` would"
            )
        return self

    def edge_filter(self, task: Task) -> PairTest | None:
        """A function of two arrays of nodes, which says for each pair whether an edge stays."""
        return None

    def edge_weights(self, edges: Edges) -> Tensor | None:
        """[P], none negative: each edge's weight. It may use `edges.learned` parameters."""
        return None

    def pretrain(self, task: Task) -> Any:
        """Learn any state for `purify`. It runs once for each training, and never under evasion."""
        return None

    def purify(self, state: Any, graph: Graph) -> Any:
        """The pairs [P, 2] of the graph to use in place of `graph`, or those and their weights."""
        return graph.edges

    def _pretrained(self, task: Task) -> Any:
        if task.pretrained:
            return task.pretrained[0]
        # What it trains is kept in the state, so no tape records it.
        with replay.using(None), seeded_torch(task.seed, "pretrain", task.device):
            state = self.pretrain(task.sharing(operator=None, start=None))
        return state.eval() if isinstance(state, nn.Module) else state

    def loss(self, step: Step) -> Tensor:
        """What an epoch minimises."""
        return step.task_loss

    def propagation(self, task: Task) -> Propagation:
        """The operator that the backbone propagates with."""
        if self._overrides("purify"):
            return PurifiedPropagation(self.purify, self._pretrained(task), task)
        test = self.edge_filter(task)
        if self.edge_weights(Edges.of(task)) is not None:
            whole = WeightedGraph.whole(task.only_graph, task.device)
            return WeightedPropagation(self.edge_weights, task, whole.where(test))
        if test is None:
            return task.propagation()
        kept = [test(*graph.edges.T) for graph in task.graphs]
        return PrunedPropagation(task.graphs, kept, task.device, task.backbone.self_loops)

    def fit(self, task: Task) -> Fit:
        """Train with these settings, of which none is `auto`."""
        fit = train(task, [Channel(task.network(), self.propagation(task))], loss=self.loss)
        return replay.through_propagation(fit, task)

    def transfer(self, fit: Fit, task: Task) -> Fit:
        """Apply a trained model, unchanged, to the task's graph."""
        if fit.trainings is not None:
            with replay.replaying(fit.trainings):
                again = self.fit(task.pretrained_as(fit.channel.propagation))
            return replace(
                fit, logits=again.logits, kept_edges=again.kept_edges, graphs=again.graphs
            )
        propagation = trained_operator(self, fit, task)
        with torch.no_grad():
            x = Features(task.graphs[0].features, 1, task.device)
            logits = fit.channel.network(x, propagation).cpu()
        kept = kept_edges(propagation, task.graphs)
        return replace(fit, logits=logits, kept_edges=kept, graphs=task.graphs)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        """What gradient attacks follow. On the task's graph it must give the real logits."""
        task = task.pretrained_as(fit.channel.propagation)
        if task.pretrained:
            held = partial(holding_choices, self.purify, task.pretrained[0], task)
            return lambda graph: relaxed(task, held(graph).adjacency())
        test = self.edge_filter(task)

        def weighed(graph: WeightedGraph) -> Propagation:
            operator = WeightedPropagation(self.edge_weights, task, graph.where(test))
            operator.load_state_dict(fit.channel.propagation.state_dict())
            return operator

        if self.edge_weights(Edges.of(task)) is not None:
            return weighed
        if test is None:
            return PlainRelaxation(task)
        return lambda graph: relaxed(task, graph.where(test).adjacency())

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        """[E], for `graph.edges`: the higher, the more trusted.

        An edge's weight; or else the chance that its ends are predicted alike, plus 1 if it stays.
        """
        if isinstance(fit.channel.propagation, WeightedPropagation | PurifiedPropagation):
            operator = trained_operator(self, fit, task)
            if isinstance(operator, WeightedPropagation):
                return operator.scores()
            if isinstance(operator, PurifiedPropagation) and operator.weighs_edges:
                return operator.weights[*task.graphs[0].edges.T]
        ends = fit.logits[0].softmax(1).numpy()[task.graphs[0].edges.T]
        alike = (ends[0] * ends[1]).sum(1)
        if not fit.kept_edges or fit.kept_edges[0].all():
            return alike
        return alike + fit.kept_edges[0]

    def receptive_field(self, backbone: Backbone) -> int | None:
        """The hops around a node that its logits depend on, or None for the whole graph."""
        return None

    @property
    def keeps_direction(self) -> bool:
        """Whether it only drops, weighs or adds pairs, so that one-way edges can stay one-way."""
        return not self._overrides("propagation", "transfer")

    def certificate(self) -> Certificate | None:
        """Its proof that predictions survive flips, if it has one."""
        return None

    def unseen(self, task: Task, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair: whether an edge there is sure to be dropped, with no other effect."""
        return np.zeros(len(u), bool)

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        """Estimate its time, with none of its settings at `auto`."""
        return backbone.estimate_time(size)

    def stored_spectrum(self, graph: Graph, targeted: bool) -> Spectrum | None:
        """What it asks `task.spectra` for, so that a sweep can compute that once, ahead of it."""
        return None

    def dense_rows(self, graph: Graph, targeted: bool) -> int:
        """The rows of the largest matrix that it decomposes whole."""
        return 0

    def memory(self, graph: Graph, targeted: bool) -> float:
        """Bytes that it needs beyond the backbone's, with none of its settings at `auto`."""
        return 0

    def check(self, graph: Graph) -> None:
        """Raise `Skipped` if it has no meaning on a graph like this one."""


def trained_operator(defense: Defense, fit: Fit, task: Task) -> Propagation:
    """The defense's operator on the task's graph, with all that it learned in `fit`."""
    trained = fit.channel.propagation
    operator = defense.propagation(task.pretrained_as(trained)).to(task.device)
    operator.load_state_dict(trained.state_dict())
    return operator


class NoDefense(Defense):
    """The plain backbone."""

    traits = Traits(
        inputs=Inputs(ignores_features=True),
        training=Training(stackable=True, switches=("adjacency",)),
    )
    problems = EVERY_PROBLEM

    def propagation(self, task: Task) -> Propagation:
        return task.propagation(weights=task.protocol.adjacency)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        return PlainRelaxation(task, task.protocol.adjacency)

    def receptive_field(self, backbone: Backbone) -> int | None:
        return backbone.receptive_field

    @property
    def keeps_direction(self) -> bool:
        return True
