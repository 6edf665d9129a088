"""Adversarial training with self-training (Gosch et al., 2023)."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor

from lfr.attacks import PGD, AttackContext, FeaturePGD, GlobalAttack, PGDInjection
from lfr.attacks.base import FeatureModel, KnownModel, RelaxedModel
from lfr.core.graph import UNLABELLED, Flips, Graph, Split
from lfr.core.settings import Count, Fraction, NonNegative
from lfr.core.work import MS, SERIAL, US, ModelWork, Size
from lfr.defenses.base import Defense, NoDefense, relaxed
from lfr.defenses.traits import Inputs, Traits, UnderAttack
from lfr.defenses.tuning import fitted
from lfr.models import Backbone
from lfr.models.base import Network
from lfr.models.layers import Features
from lfr.models.relaxed_features import RelaxedFeatures
from lfr.models.weighted import WeightedGraph
from lfr.problems.inductive import InductiveInstance
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats import Perturbation
from lfr.threats.profile import Profile
from lfr.training import Channel, Fit, Task, Trainer, replay

#: The attacked validation nodes are scored every so many epochs.
VALIDATING_EVERY = 10
#: The candidates for insertion, for each edge of the graph.
BLOCK = 2


class _InTraining:
    """The network as it is now, as far as an attack asks for it."""

    profile = Profile()

    def __init__(self, task: Task, network: Network) -> None:
        self.task, self._graph, self.network = task, task.only_graph, network
        self._x = Features(self._graph.features, 1, task.device)

    def inputs(self, graph: Graph) -> tuple[Channel, Features]:
        same = graph.features is self._graph.features
        x = self._x if same else Features(graph.features, 1, self.task.device)
        return Channel(self.network, self.task.propagation([graph.adjacency])), x

    @torch.no_grad()
    def logits(self, flips: Perturbation) -> Tensor:
        channel, x = self.inputs(flips.apply(self._graph))
        return channel(x)[0].cpu()

    def _on(self, task: Task, x: Features, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        graph = WeightedGraph.of(edge_index, edge_weight, task.only_graph.num_nodes)
        return self.network(x, relaxed(task, graph.adjacency()))[0]

    def relaxed(self) -> RelaxedModel:
        return lambda *edges: self._on(self.task, self._x, *edges)

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        task = replace(self.task, graphs=[perturbation.apply(self._graph)])
        real = self.inputs(task.only_graph)[1]
        return lambda rows, *edges: self._on(task, RelaxedFeatures(real, nodes, rows), *edges)


@contextmanager
def _frozen(network: Network) -> Iterator[None]:
    """The attacker needs no gradient in the weights."""
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    network.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_()


class Adversarial(Defense):
    """Each epoch attacks the network on its training graph, and takes one step on the result.

    A clean model labels the nodes that have no label. The epoch is chosen by the mean of the
    clean and the attacked validation score.
    """

    threat: Literal["edges", "features", "injection"] = "edges"
    #: The attack's budget, as `attack.rate`. An injection has five times that many edges a node.
    rate: Fraction = 0.2
    local_budget: NonNegative | None = 0.5  # for edges: the most flips at a node, by its degree
    steps: Count = 10  # of each attack
    warm_up: int = 10  # the first epochs, which are clean; or half, if there are no more than that

    traits = Traits(inputs=Inputs(ignores_features=True), under_attack=UnderAttack(memorises=True))

    def effective(self) -> dict[str, Any]:
        return self.model_dump(
            mode="json", exclude=None if self.threat == "edges" else {"local_budget"}
        )

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        plain, tried = backbone.estimate_time(size), size.with_more(BLOCK * size.edges)
        block = (3 * MS + 0.25 * US * tried.edges) * SERIAL
        step = 1.2 * backbone.estimate_time(tried).gradient + block
        return plain.plus(epoch=plain.epoch + self.steps * step)

    def memory(self, graph: Graph, targeted: bool) -> float:
        dense = graph.num_nodes * graph.num_features if self.threat == "features" else 0
        return 500 * (1 + BLOCK + 8 * self.rate) * graph.num_edges + 90 * dense

    def receptive_field(self, backbone: Backbone) -> int | None:
        return backbone.receptive_field

    def _attack(self, graph: Graph, attacked: int) -> GlobalAttack:
        if self.threat == "features":
            return FeaturePGD(rate=self.rate, epochs=self.steps)
        block = max(1, BLOCK * graph.num_edges)
        if self.threat == "injection":  # of 20 edges each
            return PGDInjection(
                nodes=max(1, round(self.rate * attacked / 4)), epochs=self.steps, block_size=block
            )
        return PGD(
            rate=self.rate,
            local_budget=self.local_budget,
            epochs=self.steps,
            block_size=block,
            step_size=0.6,
        )

    def attacked(self, model: _InTraining, nodes: np.ndarray, seed: int) -> Perturbation:
        """Against those nodes of the model's graph, with a budget that is counted at them."""
        task, graph, nobody = model.task, model.task.only_graph, nodes[:0]
        problem = InductiveInstance(graph, Split(nobody, nobody, nodes), task.metric)
        attack, known = self._attack(graph, len(nodes)), cast("KnownModel", model)
        local = attack.threat_model(problem).local_budgets
        context = AttackContext(problem, seed, task.device, known=known, local_budgets=local)
        with _frozen(model.network):
            return attack.run(context, ())[0]

    def fit(self, task: Task) -> Fit:
        run = AdversarialRun(self, task)
        epochs = task.backbone.epochs
        clean_epochs = self.warm_up if self.warm_up < epochs else epochs // 2
        with reusing_memory():
            for epoch in bar(range(epochs), "adversarial training"):
                run.epoch(attacked=epoch >= clean_epochs)
                if (epochs - 1 - epoch) % VALIDATING_EVERY == 0:
                    run.validate()
        return replay.through_propagation(run.finish(), task)


def _self_trained(task: Task) -> Task:
    """With a label for every node that does not validate."""
    graph = task.only_graph
    guesses = task.remember("guesses", lambda: fitted(NoDefense(), task).predictions[0])
    nodes = np.union1d(np.setdiff1d(np.arange(graph.num_nodes), task.val), task.train)
    labels = np.where(graph.labels == UNLABELLED, guesses, graph.labels)
    return replace(task, graphs=[replace(graph, labels=labels)], train=nodes)


class AdversarialRun:
    """One training in progress."""

    def __init__(self, settings: Adversarial, task: Task) -> None:
        taught, network = _self_trained(task), task.network()
        self._settings, self._seeds = settings, generator(task.seed, "attacks")
        self._training = _InTraining(taught, network)
        self._validation = _InTraining(task.for_validation(), network)
        self._channel = Channel(network, settings.propagation(task))
        self._trainer = Trainer(taught, [self._channel])
        self._merit, self._best = -1.0, network.state_dict()

    def epoch(self, *, attacked: bool = True) -> None:
        model, graph = self._training, self._training.task.only_graph
        if attacked:
            seed = int(self._seeds.integers(2**31))
            graph = self._settings.attacked(model, model.task.train, seed).apply(graph)
        trainer = self._trainer
        trainer.step([trainer.loss_through(*model.inputs(graph))])
        if trainer.objective.margins is not None:  # they move with the clean validation nodes
            with torch.no_grad():
                trainer.judge(trainer.objective.rows["val"].take(self._channel(trainer.x)))

    def validate(self) -> None:
        model, task = self._validation, self._validation.task
        both = Flips.of(), self._settings.attacked(model, task.val, task.seed)
        logits = [model.logits(made)[None, : task.only_graph.num_nodes] for made in both]
        (clean,), (attacked,) = map(task.validation_score, logits)
        if self._trainer.history:  # `finish` must not pass the best epoch's loss off as the last's
            scores = {"val_accuracy": clean, "attacked_val_accuracy": attacked}
            self._trainer.history.note(val_loss=np.nan, **scores)
        merit = (clean + attacked) / 2
        if merit > self._merit:
            self._merit, self._best = merit, copy.deepcopy(model.network.state_dict())

    @torch.no_grad()
    def finish(self) -> Fit:
        self._channel.network.load_state_dict(self._best)
        self._trainer.validate(self._channel.stem(self._trainer.x))
        return replace(self._trainer.finish(), merit=self._merit)
