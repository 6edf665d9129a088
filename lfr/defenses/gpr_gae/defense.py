"""`gpr_gae` as a defense: its settings, its training and its relaxation."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from lfr.core.graph import Graph
from lfr.core.settings import Count, NonNegative, Positive
from lfr.core.work import ARITHMETIC, MS, NS, SERIAL, ModelWork, Size, Work
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.defenses.gpr_gae.autoencoder import WIDENING, Autoencoder
from lfr.defenses.gpr_gae.pretraining import VALIDATE_EVERY, Pretraining
from lfr.defenses.traits import Inputs, Traits, UnderAttack
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Propagation
from lfr.models.reweighting import reweighting
from lfr.models.weighted import WeightedGraph
from lfr.runtime.cache import Arrays
from lfr.runtime.progress import Checkpoint
from lfr.training import Channel, Fit, Task, replay, train


class GPRGAE(Defense):
    """An autoencoder weighs each edge, for a backbone that was trained without it."""

    hidden: Count = 128  # of the encoder
    hops: Count = 7  # K: the number of filters, and the reach of the widest
    epochs: Count = 2000
    noise: Positive = 0.75  # the false edges of an epoch, for each true one
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.7  # of the features
    lr: Positive = 0.01
    weight_decay: NonNegative = 1e-4
    steps: Count = 5  # the most times that a graph is purified

    traits = Traits(inputs=Inputs(needs_features=True), under_attack=UnderAttack(reweighs=True))

    def _pass_work(self, size: Size) -> Work:
        """Estimate one scoring of all the edges."""
        encoded, decoded = (self.hops + 1) * self.hidden, 2 * WIDENING * self.hidden
        of_nodes = size.nodes * encoded * (0.024 * decoded + 4)
        of_edges = size.edges * (0.4 * decoded + 0.3 * encoded)
        return (of_nodes + of_edges) * NS * ARITHMETIC + 1.5 * MS * SERIAL

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        epoch = (3 + 1 / VALIDATE_EVERY) * self._pass_work(size.with_more(self.noise * size.edges))
        purifying = self.steps * self._pass_work(size)
        return backbone.estimate_time(size).plus(
            shared=self.epochs * epoch, operator=purifying, gradient=2 * purifying
        )

    def memory(self, graph: Graph, targeted: bool) -> float:
        encoded, decoded = (self.hops + 1) * self.hidden, 2 * WIDENING * self.hidden
        held = max(3, self.steps + 1)  # an attacker's gradient keeps each step's activations
        of_nodes = 4 * held * graph.num_nodes * (2 * encoded + decoded)
        weights = encoded * decoded + graph.num_features * self.hidden
        return of_nodes + 400 * (1 + self.noise) * graph.num_edges + 30 * weights

    def pretrain(self, task: Task) -> dict[str, Tensor]:
        """The weights of an `Autoencoder`. They depend on no label, backbone or attack."""
        graphs = task.only_graph, task.for_validation().only_graph

        def run(checkpoint: Checkpoint) -> Arrays:
            init = task.initializer("autoencoder")
            start = Autoencoder.drawn(graphs[0].num_features, self.hidden, self.hops, init)
            settings = self.epochs, self.noise, self.dropout, self.lr, self.weight_decay
            weights = Pretraining(*settings).run(start, task, checkpoint)
            return {name: weight.numpy(force=True) for name, weight in weights.items()}

        identity = {
            "pretraining": self.model_copy(update={"steps": 1}),
            "graphs": [graph.with_labels_of(task.train[:0]).digest for graph in graphs],
            "seed": task.seed,
        }
        arrays = task.keep(identity, run)
        return {name: torch.as_tensor(array, device=task.device) for name, array in arrays.items()}

    @torch.no_grad()
    def purify(self, state: Any, graph: Graph) -> tuple[np.ndarray, Tensor]:
        network = Autoencoder(**state)
        device = network.encoder.device
        whole = WeightedGraph.whole(graph, device)
        h = network.embedded(Features(graph.features, 1, device))
        pattern = whole.matrix.pattern
        return graph.edges, network.scores(h, whole, self.steps)[pattern.rows < pattern.columns]

    def fit(self, task: Task) -> Fit:
        """As its authors do, it trains the backbone on the graph as it is given."""
        operator = self.propagation(task)
        plain = task.sharing(operator=None, keep_best_weights=True)
        fit = train(plain, [Channel(task.network(), task.propagation())])
        fit = self.transfer(replace(fit, channel=Channel(fit.channel.network, operator)), task)
        if not task.validation:  # otherwise the caller scores it, on the validation graph
            fit = replace(fit, val_accuracy=task.validation_score(fit.logits))
        return replay.through_propagation(fit, task)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        """An edge weighs its relaxed weight times its score, in every step."""
        (state,) = task.pretrained_as(fit.channel.propagation).pretrained
        network = Autoencoder(**{name: part.to(task.device) for name, part in state.items()})
        clean = network.embedded(Features(task.only_graph.features, 1, task.device))

        def relax(graph: WeightedGraph) -> Propagation:
            h = network.embedded(graph.features) if graph.features else clean
            scores = reweighting(network.scores(h, graph, self.steps))
            return relaxed(task, graph.scaled(scores).adjacency())

        return relax
