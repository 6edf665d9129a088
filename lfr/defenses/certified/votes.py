"""`lfr_certified`: this project's own defense, for nodes that arrive after the training.

The training graph is the defender's own history, and is trusted. A teacher labels its nodes, those
labels are low-passed over it, and each old node's vote is then frozen. A student learns the same
labels from the features. A new node adds its old neighbours' votes to what the student says.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.core.errors import Skipped
from lfr.core.graph import Graph, normalize
from lfr.core.metrics import class_weights, loss_weights
from lfr.core.settings import Auto, NonNegative
from lfr.core.work import NS, SERIAL, ModelWork, Size
from lfr.defenses.base import Defense, NoDefense, Relaxation
from lfr.defenses.certified.ballot import QUANTUM, Ballot, in_quanta
from lfr.defenses.certified.student import Student, StudentNetwork
from lfr.defenses.traits import Inputs, Traits
from lfr.defenses.tuning import fitted
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.weighted import WeightedGraph
from lfr.threats.certificate import Certificate, Turning
from lfr.threats.local import local_budgets
from lfr.training import Channel, Fit, Task

#: The low-pass filter: so many steps, each of which takes this share from the neighbours.
STEPS, SPREAD = 10, 0.8
#: Where neighbours differ, the filter is left out if that gains so much on the validation nodes.
CLEAR_GAIN = 0.03
#: The powers that sharpen an old node's probabilities into the student's target, and into its vote.
TARGET_POWER, VOTE_POWER = 2, 8
#: `auto` goes by the validation nodes' certificates under this local budget.
USUAL_LOCAL_BUDGET = 0.5


def _sharpened(q: np.ndarray, power: float) -> np.ndarray:
    q = (q / q.max(1, keepdims=True)) ** power
    return q / q.sum(1, keepdims=True)


def _hashed(graph: Graph) -> np.ndarray:
    return pd.util.hash_array(graph.node_ids.astype(object), categorize=False).view(np.int64)


class OldNodes(Propagation):
    """The hashes of their ids, and what the teacher says of them. Nothing propagates with it."""

    def __init__(self, ids: np.ndarray, beliefs: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("ids", torch.as_tensor(ids))
        self.register_buffer("beliefs", torch.as_tensor(beliefs, dtype=torch.float32))

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        raise NotImplementedError

    def adjacency(self) -> Adjacency:
        raise NotImplementedError


class _Tally:
    """A trained model on one graph. It finds its old nodes there by their ids."""

    def __init__(self, graph: Graph, fit: Fit, weight: float) -> None:
        known, student = fit.channel.propagation.state_dict(), fit.channel.network
        assert isinstance(student, StudentNetwork)
        self._graph, self._student = graph, student
        places = pd.Index(known["ids"].cpu().numpy()).get_indexer(pd.Index(_hashed(graph)))
        self.is_old = places >= 0
        beliefs, present = known["beliefs"].cpu().double().numpy(), places[self.is_old]
        votes, self.beliefs = in_quanta(weight * _sharpened(beliefs, VOTE_POWER)), beliefs[present]
        self.votes = np.zeros((graph.num_nodes, beliefs.shape[1]), np.int64)
        self.votes[self.is_old], self._absent = votes[present], np.delete(votes, present, 0)

    def _own(self, nodes: np.ndarray) -> np.ndarray:
        return in_quanta(self._student.exactly(self._graph.features[nodes]))

    def _ballot(self, local: np.ndarray | None = None) -> Ballot:
        reachable = self.is_old if local is None else self.is_old & (local > 0)
        return Ballot(self._graph.adjacency, self.votes, reachable)

    def frozen(self) -> np.ndarray:
        """[N, C]: the old nodes' logits, and 0 for the others."""
        logits = np.zeros(self.votes.shape)
        logits[self.is_old] = np.log(self.beliefs + 1e-6)
        return logits

    def logits(self) -> Tensor:
        """[1, N, C]. Each row's largest is 0, so that float32 keeps the order near it."""
        new, logits = np.flatnonzero(~self.is_old), self.frozen()
        logits[new] = self._ballot().scores(new, self._own(new)) * QUANTUM
        return torch.as_tensor(logits - logits.max(1, keepdims=True)).float()[None]

    def radii(self, nodes: np.ndarray, local: np.ndarray | None) -> np.ndarray:
        radii, new = np.full(len(nodes), np.inf), ~self.is_old[nodes]
        if local is None and len(self._absent):  # the graph is a part, and any old node may join
            votes, adjacency = np.vstack([self.votes, self._absent]), self._graph.adjacency.copy()
            adjacency.resize((len(votes),) * 2)
            ballot = Ballot(adjacency, votes, np.ones(len(votes), bool))
        else:
            ballot = self._ballot(local)
        radii[new] = ballot.costs(nodes[new], self._own(nodes[new])) - 1
        return radii

    def turning(self) -> Turning:
        ballot = self._ballot()

        def turn(node: int, room: np.ndarray) -> np.ndarray | None:
            if self.is_old[node]:
                return None
            return ballot.turning(node, self._own(np.array([node]))[0], room)

        return turn


class _RelaxedVotes(OldNodes):
    def __init__(self, parts: list[Tensor], graph: WeightedGraph) -> None:
        super().__init__(np.zeros(0, np.int64), np.zeros(0))
        (self._votes, self._frozen, self._is_old), self._graph = parts, graph

    def finished(self, logits: Tensor) -> Tensor:
        logits = (logits + self._graph.matrix @ self._votes).lerp(self._frozen, self._is_old)
        return logits - logits.detach().amax(2, keepdim=True)


def _taught(task: Task, teacher: np.ndarray, spread: float) -> Channel:
    """`teacher` [N, C] holds probabilities. The student's own are mixed in once."""
    graph, student = task.only_graph, StudentNetwork(task.only_graph.num_features, teacher.shape[1])
    operator = normalize(graph.adjacency, 1.0)
    labels = np.eye(graph.num_classes)[graph.labels[task.train]]
    beliefs = teacher
    for mixed in (False, True):
        start = (beliefs + np.exp(student.exactly(graph.features))) / 2 if mixed else teacher.copy()
        start[task.train] = labels
        beliefs = start
        for _ in range(STEPS):
            beliefs = spread * (operator @ beliefs) + (1 - spread) * start
        beliefs = beliefs / beliefs.sum(1, keepdims=True)
        beliefs[task.train] = labels
        guessed = beliefs.argmax(1)
        weights = class_weights(task.metric, guessed, graph.num_classes)[guessed]
        student.learn(graph.features, _sharpened(beliefs, TARGET_POWER), weights)
    return Channel(student, OldNodes(_hashed(graph), beliefs)).to(task.device)


def _lesson(task: Task) -> Fit:
    """All that does not depend on the weight of the votes."""
    teacher, other = fitted(NoDefense(), task).logits, task.for_validation()
    fits, probabilities = [], teacher[0].double().softmax(1).numpy()
    for spread in (SPREAD, 0.0):
        fit = Fit(teacher, [], _taught(task, probabilities, spread), {}, backbone=Student())
        scores = other.validation_score(_Tally(other.only_graph, fit, 0).logits())
        fits.append(replace(fit, val_accuracy=scores))
    return fits[fits[1].val_accuracy[0] > fits[0].val_accuracy[0] + CLEAR_GAIN]


class TaughtFeatures(Defense):
    """The features-only baseline for new nodes: a classifier that the trusted graph has taught."""

    traits = Traits(
        inputs=Inputs(
            needs_features=True, ignores_features=True, needs_new_nodes=True, reads_edges=False
        )
    )

    def _tally(self, task: Task, fit: Fit) -> _Tally:
        return _Tally(task.only_graph, fit, 0)

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        teacher = backbone.estimate_time(size)
        student = 150 * NS * size.graph.features.nnz * size.outputs * SERIAL
        return replace(teacher, epochs=0, shared=teacher.training + student)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return 80 * graph.num_nodes * graph.num_classes + 30 * graph.features.nnz

    def fit(self, task: Task) -> Fit:
        if not task.validation:
            raise Skipped(
                "it would only repeat what it knows of the graph that it was trained on. Use "
                "problem=inductive"
            )
        return self.transfer(task.remember("lesson", lambda: _lesson(task)), task)

    def transfer(self, fit: Fit, task: Task) -> Fit:
        return replace(fit, logits=self._tally(task, fit).logits())

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        tally = self._tally(task, fit)
        arrays = tally.votes * QUANTUM, tally.frozen(), tally.is_old[:, None]
        parts = [torch.as_tensor(part, dtype=torch.float32, device=task.device) for part in arrays]
        return lambda graph: _RelaxedVotes(parts, graph)

    def receptive_field(self, backbone: Backbone) -> int:
        return 1  # a node adds its old neighbours' votes

    def certificate(self) -> Certificate:
        return Certificate(
            "any flips after the training, whose graph is trusted",
            lambda task, fit, nodes, local: self._tally(task, fit).radii(nodes, local),
            separable=True,
            turning=lambda task, fit: self._tally(task, fit).turning(),
        )


class LFRCertified(TaughtFeatures):
    """A new node scores the student's log-probabilities, plus its old neighbours' votes."""

    #: Of a vote. More raises the clean accuracy and lowers the certified one; `auto` takes the best
    #: mean of the two.
    weight: NonNegative | Auto = "auto"

    grid: ClassVar[dict[str, Any]] = {"weight": (0.5, 0.25, 1.0, 2.0, 0.0)}

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(replace(TaughtFeatures.traits.inputs, reads_edges=bool(self.weight)))

    def _tally(self, task: Task, fit: Fit) -> _Tally:
        return _Tally(task.only_graph, fit, float(self.weight))

    def fit(self, task: Task) -> Fit:
        fit, other = super().fit(task), task.for_validation()
        tally, local = self._tally(other, fit), local_budgets(other.only_graph, USUAL_LOCAL_BUDGET)
        labels = other.only_graph.labels[other.val]
        right = tally.logits()[0, other.val].argmax(1).numpy() == labels
        proved = right & (tally.radii(other.val, local) >= local[other.val])
        weights = loss_weights(task.metric, labels)
        return replace(fit, merit=float(np.mean(weights * (right.astype(float) + proved) / 2)))
