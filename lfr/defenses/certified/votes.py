"""`lfr_certified`: this project's own defense, for nodes that arrive after the training.

The training graph is the defender's own history, and is trusted. A teacher labels its nodes, those
labels are low-passed over it, and each old node's vote is then frozen. A student learns the same
labels from the features. A new node adds its old neighbours' votes to what the student says,
and with `new_votes` those of its new neighbours that are surer than itself.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from lfr.core.errors import Skipped
from lfr.core.graph import Graph, normalize
from lfr.core.metrics import class_weights, loss_weights
from lfr.core.settings import Auto, NonNegative
from lfr.core.work import NS, SERIAL, ModelWork, Size
from lfr.defenses.base import Defense, NoDefense, Relaxation
from lfr.defenses.certified.student import Student, StudentNetwork
from lfr.defenses.certified.tally import OldNodes, Tally, hashed_ids, sharpened
from lfr.defenses.traits import Inputs, Traits
from lfr.defenses.tuning import fitted
from lfr.models import Backbone
from lfr.threats.certificate import Certificate
from lfr.threats.local import local_budgets
from lfr.training import Channel, Fit, Task

#: The low-pass filter: so many steps, each of which takes this share from the neighbours.
STEPS, SPREAD = 10, 0.8
#: Where neighbours differ, the filter is left out if that gains so much on the validation nodes.
CLEAR_GAIN = 0.03
#: The power that sharpens an old node's probabilities into the student's target.
TARGET_POWER = 2
#: `auto` goes by the validation nodes' certificates under this local budget.
USUAL_LOCAL_BUDGET = 0.5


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
        student.learn(graph.features, sharpened(beliefs, TARGET_POWER), weights)
    return Channel(student, OldNodes(hashed_ids(graph), beliefs)).to(task.device)


def _lesson(task: Task) -> Fit:
    """All that does not depend on the weight of the votes."""
    teacher, other = fitted(NoDefense(), task).logits, task.for_validation()
    fits, probabilities = [], teacher[0].double().softmax(1).numpy()
    for spread in (SPREAD, 0.0):
        fit = Fit(teacher, [], _taught(task, probabilities, spread), {}, backbone=Student())
        scores = other.validation_score(Tally(other.only_graph, fit, 0).logits())
        fits.append(replace(fit, val_accuracy=scores))
    return fits[fits[1].val_accuracy[0] > fits[0].val_accuracy[0] + CLEAR_GAIN]


class TaughtFeatures(Defense):
    """The features-only baseline for new nodes: a classifier that the trusted graph has taught."""

    traits = Traits(
        inputs=Inputs(
            needs_features=True,
            ignores_features=True,
            needs_new_nodes=True,
            reads_edges=False,
            hears_new_nodes=False,
        )
    )

    def _tally(self, task: Task, fit: Fit) -> Tally:
        return Tally(task.only_graph, fit, 0)

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        teacher = backbone.estimate_time(size)
        student = 150 * NS * size.graph.features.nnz * size.outputs * SERIAL
        return replace(teacher, epochs=0, shared=teacher.training + student)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return 100 * graph.num_nodes * graph.num_classes + 30 * graph.features.nnz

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
        return self._tally(task, fit).relaxation(task.device)

    def receptive_field(self, backbone: Backbone) -> int:
        return 1  # a node adds its neighbours' votes

    def certificate(self) -> Certificate:
        return Certificate(
            "any flips after the training, whose graph is trusted",
            lambda task, fit, nodes, local: self._tally(task, fit).radii(nodes, local),
            separable=True,
            turning=lambda task, fit: self._tally(task, fit).turning(),
        )


class LFRCertified(TaughtFeatures):
    """A new node scores the student's log-probabilities, plus its neighbours' votes."""

    #: Of a vote. More raises the clean accuracy and lowers the certified one; `auto` takes the best
    #: mean of the two.
    weight: NonNegative | Auto = "auto"
    #: Whether a new node votes too, by the student's probabilities. Only its neighbours that are
    #: less sure hear it, so a flip still acts on one node. Injected nodes can then vote.
    new_votes: bool = False

    grid: ClassVar[dict[str, Any]] = {"weight": (0.5, 0.25, 1.0, 2.0, 0.0)}

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        inputs = TaughtFeatures.traits.inputs
        return Traits(
            replace(inputs, reads_edges=bool(self.weight), hears_new_nodes=self.new_votes)
        )

    def _tally(self, task: Task, fit: Fit) -> Tally:
        return Tally(task.only_graph, fit, float(self.weight), new_votes=self.new_votes)

    def fit(self, task: Task) -> Fit:
        fit, other = super().fit(task), task.for_validation()
        tally, local = self._tally(other, fit), local_budgets(other.only_graph, USUAL_LOCAL_BUDGET)
        labels = other.only_graph.labels[other.val]
        right = tally.logits()[0, other.val].argmax(1).numpy() == labels
        proved = right & (tally.radii(other.val, local) >= local[other.val])
        weights = loss_weights(task.metric, labels)
        return replace(fit, merit=float(np.mean(weights * (right.astype(float) + proved) / 2)))
