"""What a defense is given, and what it returns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.errors import Diverged, Unsupported
from lfr.core.graph import Graph, Split
from lfr.core.metrics import Metric
from lfr.core.protocol import Protocol, Weights
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation, SparsePropagation
from lfr.runtime.cache import Keep, keep_nothing
from lfr.runtime.progress import Checkpoint
from lfr.runtime.randomness import generator
from lfr.runtime.resources import CPU
from lfr.spectrum.source import Spectra
from lfr.training.history import History
from lfr.training.objective import NodeClassification, Objective

T = TypeVar("T")
#: Where a purifier's operator has its state, in its `state_dict()`.
PRETRAINED = "pretrained._extra_state"


class _WholePropagation(SparsePropagation):
    """The usual operator on all the edges of some graphs."""

    def __init__(self, task: "Task", normalized: bool) -> None:
        adjacencies = [graph.adjacency for graph in task.graphs]
        super().__init__(adjacencies, task.device, task.backbone.self_loops, normalized=normalized)
        self._counts = [graph.num_edges for graph in task.graphs]

    def kept_edges(self) -> Sequence[np.ndarray]:
        return [np.ones(count, bool) for count in self._counts]


@dataclass(frozen=True)
class Task:
    """All that a defense may see. Build one with `Task.of`, which hides the other labels."""

    graphs: Sequence[Graph]  # one per replica; they differ in their edges only
    train: np.ndarray
    val: np.ndarray
    backbone: Backbone
    protocol: Protocol = field(default_factory=Protocol)
    seed: int = 0
    device: torch.device = CPU
    spectra: Spectra = field(default_factory=Spectra)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    keep: Keep = keep_nothing  # for long work that cells share, such as a pretraining
    start: dict[str, Any] | None = None  # an earlier `Fit.state`, to carry on from
    keep_best_weights: bool = False  # leave the scored weights in `Fit.channel`
    #: Also record `Fit.history`, `Fit.scored_weights` and `Fit.trainings`. It changes no result.
    watched: bool = False
    #: Compute every row with the plainest operators. It is slower, and rounds alike in every
    #: release, which the choice of targets and the surrogate rely on.
    all_rows: bool = False
    #: For links and whole graphs: what to train on, and how many outputs each node has.
    learning: Callable[["Task"], Objective] | None = None
    width: int | None = None
    metric: Metric = "accuracy"  # it weighs the loss, and chooses the epoch and each `auto`
    #: Where the validation nodes are new: the graph that they join, and the split in it. `val` is
    #: then empty. `operator` is the defense's, for that graph.
    validation: tuple[Graph, Split] | None = None
    operator: Callable[["Task"], Propagation] | None = None
    #: For a trained model on another graph: what its defense's `pretrain` returned, as one item.
    pretrained: tuple[Any, ...] = ()
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, graphs: Sequence[Graph], split: Split, backbone: Backbone, **options: Any
    ) -> "Task":
        known = np.concatenate([split.train, split.val])
        hidden = [graph.with_labels_of(known) for graph in graphs]
        return cls(hidden, split.train, split.val, backbone, **options)

    @property
    def only_graph(self) -> Graph:
        if len(self.graphs) > 1:
            raise Unsupported("this defense trains on one graph at a time")
        return self.graphs[0]

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For work that all the candidates of a tuning share. It lasts as long as this task."""
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def objective(self) -> Objective:
        if self.learning:
            return self.learning(self)
        val = self.train if self.validation else self.val  # the trainer then validates elsewhere
        return NodeClassification(self.graphs[0], self.train, val, self.metric, self.device)

    def for_validation(self) -> "Task":
        """The task on the graph in which the validation nodes are scored."""
        if not self.validation:
            return self
        graph, split = self.validation
        parts: dict[str, Any] = {"graphs": [graph], "train": split.train, "val": split.val}
        return self.remember("validation", lambda: replace(self, **parts, validation=None))

    def sharing(self, **changes: Any) -> "Task":
        """A task with these changes, which shares what this one remembers."""
        task = replace(self, **changes)
        object.__setattr__(task, "_memory", self._memory)
        return task

    def for_transfer(self) -> "Task":
        """This task, for a model that will predict on other graphs.

        It keeps no progress, which could be mistaken for that of a training on an attacked graph.
        """
        return replace(self, keep_best_weights=True, checkpoint=Checkpoint())

    def pretrained_as(self, trained: Propagation) -> "Task":
        """This task with the pretrained state of that operator, if it holds one."""
        learned = trained.state_dict()
        return self.sharing(pretrained=(learned[PRETRAINED],)) if PRETRAINED in learned else self

    def validation_score(self, logits: Tensor) -> list[float]:
        """[B]: the metric, from the outputs [B, N, ·] on this task's graph."""
        objective = self.objective()
        rows = objective.rows["val"].take(logits.to(self.device))
        return objective.metric(objective.readout(rows, "val")).tolist()

    def initializer(self, stage: str, *, fan_out: bool = False) -> Initializer:
        return Initializer(generator(self.seed, stage), len(self.graphs), fan_out=fan_out)

    def network(self, stage: str = "weights", *, fan_out: bool = False) -> Network:
        graph, init = self.graphs[0], self.initializer(stage, fan_out=fan_out)
        network = self.backbone.build(graph.num_features, self.width or graph.num_classes, init)
        if graph.batch is not None:
            network.batch = torch.as_tensor(graph.batch, device=self.device)
        return network.to(self.device)

    def propagation(
        self, adjacencies: Sequence[sp.csr_array] | None = None, weights: Weights = "normalized"
    ) -> SparsePropagation:
        """The backbone's usual operator, on the task's graphs or on `adjacencies`."""
        normalized = weights == "normalized"
        if not adjacencies:
            return _WholePropagation(self, normalized)
        loops = self.backbone.self_loops
        return SparsePropagation(adjacencies, self.device, loops, normalized=normalized)


class Channel(nn.Module):
    """A network together with the operator it propagates with."""

    def __init__(self, network: Network, propagation: Propagation) -> None:
        super().__init__()
        self.network = network
        self.propagation = propagation

    def stem(self, x: Features) -> Tensor:
        return self.network.stem(x, self.propagation)

    def head(self, h: Tensor, drop: Drop = no_dropout) -> Tensor:
        return self.propagation.finished(self.network.head(h, self.propagation, drop))

    def forward(self, x: Features, drop: Drop = no_dropout) -> Tensor:
        return self.head(self.stem(x), drop)


@dataclass(frozen=True)
class Fit:
    logits: Tensor  # [B, N, C], on the CPU, of the weights that the protocol scores
    val_accuracy: list[float]  # [B]: the task's metric
    channel: Channel
    state: dict[str, Any]  # the last epoch's parameters and optimiser
    #: Per replica, a mask of the `graph.edges` that the model uses. None if that is not known.
    kept_edges: Sequence[np.ndarray] | None = None
    #: What `replay` needs, if the defense's `fit` does more than train through its operator.
    trainings: Sequence[list[Tensor]] | None = None
    notes: tuple[str, ...] = ()
    backbone: Backbone | None = None  # that of the channel's network, if it is not the task's
    merit: float | None = None  # what `auto` maximises, if that is not the validation score
    graphs: Sequence[Graph] = ()  # those that `kept_edges` is over, if they may not be the task's
    history: History | None = None  # of the channel's training, if the task was `watched`
    #: If a watched channel ends with other weights than the scored ones: each, and its value then.
    scored_weights: Sequence[tuple[Tensor, Tensor]] = ()

    def __post_init__(self) -> None:
        if not all(t.isfinite().all() for t in (self.logits, *self.state.get("parameters", ()))):
            raise Diverged(
                "the model's outputs or weights are NaN or infinite. Lower backbone.lr or "
                "backbone.layers, normalise the adjacency, or scale the features"
            )

    @property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(2).numpy()
