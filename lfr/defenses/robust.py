"""`lfr_robust`: this project's own defense. It is not in the paper.

The backbone trains on the features' nearest-neighbour graph, and never on the given edges. So it
can neither be poisoned nor memorise the clean graph. The edges only low-pass its class
probabilities p, at prediction, in steps of

    q_i ← (Σ_j w_ij s(q_j) + κ Σ_j K_ij s(q_j) + α p_i) / (Σ_j w_ij + κ + α)

K is the normalised neighbour graph, and s squares and renormalises. A message is a probability
vector, so no edge can send more than its weight w_ij. That grows with the likeness of its ends'
features, with the agreement of their q, and if it closes a triangle.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from lfr.core.graph import Graph, row_indices
from lfr.core.metrics import class_weights
from lfr.core.settings import Auto, Fraction, NonNegative, Positive
from lfr.core.work import ModelWork, Size
from lfr.defenses.base import Defense, Relaxation
from lfr.defenses.embedding import embedding_memory, embedding_work, ridge
from lfr.defenses.features_only import FeaturesOnly, NeighbourPropagation
from lfr.defenses.traits import Inputs, Training, Traits, UnderAttack
from lfr.defenses.tuning import fitted
from lfr.models import Backbone
from lfr.models.propagation import Propagation
from lfr.models.reweighting import reweighting
from lfr.models.weighted import WeightedGraph
from lfr.numerics.similarity import overlap
from lfr.training import Channel, Fit, Task, replay

STEPS = 10
RIDGE_TEMPERATURE = 0.12
#: A training node's label holds it this many times as firmly as p holds any other node.
LABEL_ANCHOR = 4
#: An edge's weight is from 0.4 to 1.6 by its ends' cosine, and switches around `LIKE`.
LIKE, LIKE_WIDTH, LIKE_EFFECT = 0.15, 0.1, 0.6
#: What is left of an edge whose ends wholly disagree, so that a wrong node can be won back.
LEAST_TRUST = 0.03


class TrustedSmoothing(NeighbourPropagation):
    def __init__(self, settings: "LFRRobust", task: Task, graph: WeightedGraph) -> None:
        super().__init__(task, graph.features)
        self._settings, self._graph, known = settings, graph, task.graphs[0]
        self._guess = (ridge(self.guides.low, task) / RIDGE_TEMPERATURE).softmax(1)
        labels = torch.as_tensor(known.labels[task.train])
        self._labels = torch.zeros_like(self._guess)
        self._labels[task.train] = one_hot(labels, known.num_classes).to(self._guess)
        # Most neighbours are of the large classes, so smoothing drifts towards those.
        weights = class_weights(task.metric, known.labels[task.train], known.num_classes)
        self._bias = torch.as_tensor(weights).to(self._guess).log() / 2
        embedding, ends = self.guides.embedding, (row_indices(graph.entries), graph.entries.indices)
        likeness = ((graph.products(embedding) - LIKE) / LIKE_WIDTH).sigmoid()
        closes = torch.as_tensor(overlap(graph.as_matrix() > 0.5, *ends) > 0).to(likeness)
        self._prior = graph.matrix.values * (1 + LIKE_EFFECT * (2 * likeness - 1)) * (1 + closes)

    def weights(self, q: Tensor) -> Tensor:
        """w, at each entry of the graph."""
        agreement = self._graph.products(normalize(reweighting(q), dim=1)).clamp(min=1e-6)
        return self._prior * (LEAST_TRUST + agreement ** float(self._settings.strictness))

    def kept_edges(self) -> list[np.ndarray]:
        """All, as no weight is 0."""
        return [np.ones(self._graph.as_matrix().nnz // 2, bool)]

    def finished(self, logits: Tensor) -> Tensor:
        settings, matrix, labelled = self._settings, self._graph.matrix, self._labels.sum(1, True)
        p = (super().finished(logits)[0].softmax(1) + self._guess) / 2 * (1 - labelled)
        q = p = p + self._labels
        anchor = settings.anchor * (1 + (LABEL_ANCHOR - 1) * labelled)
        guide = float(settings.neighbour_weight)
        for _ in range(STEPS):
            weights, sent = self.weights(q), normalize(q.square(), 1, dim=1)
            total = matrix.pattern.row_sums(weights)[:, None] + guide + anchor
            q = (
                matrix.with_values(weights) @ sent + guide * (self._matrix @ sent) + anchor * p
            ) / total
        return (q + 1e-4).log()[None] + self._bias


class LFRRobust(Defense):
    """The features' prediction, smoothed over the edges as far as each can be trusted."""

    strictness: NonNegative | Auto = "auto"  # the power of the ends' agreement in w
    neighbour_weight: NonNegative | Auto = "auto"  # κ
    anchor: Positive = 0.8  # α
    #: The validation accuracy that a κ of 1 may lose and still be chosen. It is harder to attack.
    benefit_of_doubt: Fraction = 0.005

    remembers = ("train",)
    grid: ClassVar[dict[str, Any]] = {
        "strictness": (1.0, 0.0, 2.0, 4.0),
        "neighbour_weight": (1.0, 0.3),
    }

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        is_firm = self.neighbour_weight != "auto" and self.neighbour_weight >= 1
        bonus = self.benefit_of_doubt if is_firm else 0
        return Traits(
            inputs=Inputs(needs_features=True, reads_edges=True),
            training=Training(bonus=bonus),
            under_attack=UnderAttack(reweighs=True),
        )

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        plain, smoothing = backbone.estimate_time(size), embedding_work(size)
        trained_once = replace(plain, epochs=0, shared=plain.training)
        return trained_once.plus(operator=smoothing, gradient=smoothing / 3)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return embedding_memory(graph) + 200 * graph.num_edges

    def propagation(self, task: Task) -> Propagation:
        return TrustedSmoothing(self, task, WeightedGraph.whole(task.graphs[0], task.device))

    def fit(self, task: Task) -> Fit:
        keeping = replace(task, keep_best_weights=True)
        baseline = task.remember("baseline", lambda: fitted(FeaturesOnly(), keeping))
        channel = Channel(baseline.channel.network, self.propagation(task))
        fit = self.transfer(replace(baseline, channel=channel), task)
        scores = task.validation_score(fit.logits)
        return replay.through_propagation(replace(fit, val_accuracy=scores), task)

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        """Each edge's weight at the end, with the agreement counted at least once."""
        graph = WeightedGraph.whole(task.graphs[0], task.device)
        strict = self.model_copy(update={"strictness": max(1.0, float(self.strictness))})
        weights = TrustedSmoothing(strict, task, graph).weights(fit.logits[0].exp().to(task.device))
        return weights.cpu().numpy()[row_indices(graph.entries) < graph.entries.indices]

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        return lambda graph: TrustedSmoothing(self, task, graph)
