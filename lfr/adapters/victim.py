"""A caller's trained model, on the caller's own graph, as a victim."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.adapters.checks import check_arguments, check_follows_edges, check_steady, reads
from lfr.adapters.convention import edge_values
from lfr.adapters.deployed import Defended
from lfr.adapters.graph import InputGraph
from lfr.adapters.messages import presence_in
from lfr.adapters.model import ModelAdapter
from lfr.adapters.nodes import with_nodes
from lfr.adapters.relaxing import Relaxing
from lfr.adapters.wrappers import device_of, plain_copy
from lfr.attacks.base import FeatureModel, RelaxedModel
from lfr.core.errors import InputError, Skipped, Unsupported, first_line
from lfr.core.graph import Flips
from lfr.core.metrics import chosen_metric, score
from lfr.defenses import NoDefense
from lfr.problems.node import NodeInstance
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.suite import WIDE_SOURCE
from lfr.robustness.victim import Prediction, Victim
from lfr.runtime.randomness import seeded_torch
from lfr.threats import Injection, Perturbation
from lfr.threats.certificate import Proof
from lfr.threats.profile import Profile

#: A `Data` → a model that was trained on it from the start.
Train = Callable[[Any], nn.Module]


def adapted(model: Any, given: InputGraph, data: Any = None) -> ModelAdapter:
    """A checked copy of the model, to run on the caller's graph or on `data`."""
    if not isinstance(model, nn.Module):
        raise InputError(f"A {type(model).__name__} is no model. Give a torch.nn.Module.")
    data = given.model_input if data is None else data
    adapter = ModelAdapter(plain_copy(model), data, given.widths, given.inputs)
    check_steady(adapter)
    check_arguments(adapter)
    return adapter


class ModelVictim(Victim):
    """It works on a copy of `model`, on that model's device. `scored` replaces the test nodes."""

    def __init__(
        self,
        model: nn.Module,
        given: InputGraph,
        scored: np.ndarray | None = None,
        train: Train | None = None,
        seed: int = 0,
        metric: str = "auto",
    ) -> None:
        self._adapter, self._given, self._train = adapted(model, given), given, train
        check_follows_edges(self._adapter)
        for parameter in self._adapter.model.parameters():
            parameter.requires_grad_(False)
        self._relaxes: bool | None = None  # for a `Defended`, once it has been tried
        self._data, self._seed = self._adapter.sample, seed
        graph, self.classes = given.for_width(self._adapter.tried(self._data).shape[1])
        split = given.split if scored is None else replace(given.split, test=scored)
        self._trusted = 0
        if (
            self._defended
            and (is_trusted := self._defended.trusts(self._adapter.inputs(self._data))) is not None
        ):
            self._data.n_id = self._defended.with_ids(self._adapter.inputs(self._data)).n_id
            self._trusted = int(is_trusted[split.test].sum())
            split = replace(split, test=split.test[~is_trusted[split.test]])
            if self._trusted and not len(split.test):
                raise InputError(
                    "This model trained on all the scored nodes, and has frozen their predictions. "
                    "Score nodes that arrived later, with data.test_mask or targets=."
                )
        chosen = chosen_metric(metric, graph.labels[split.test])
        problem = NodeInstance(graph, split, chosen, joinable=given.kinds.insertable())
        super().__init__(problem, device_of(model))

    def notes(self) -> list[str]:
        """What the model leaves unread."""
        adapter = self._adapter
        if self._trusted:
            return [
                f"{self._trusted} nodes are not scored: their predictions were frozen in training."
            ]
        if self._defended and self._defended.defense.traits.under_attack.memorises:
            return ["If it trained on the scored nodes, it may have memorised their clean graph."]
        if self._defended:
            return []
        if adapter.ignores_edges:
            return ["The model ignores the edges. If x was computed from them, give prepare=."]
        given = adapter.inputs(self._data)
        uneven = [name for name in edge_values(given) if (given[name] != given[name][:1]).any()]
        return [f"The model does not read data.{n}." for n in uneven if not reads(adapter, n)]

    def _run(self, adapter: ModelAdapter, flips: Perturbation) -> Prediction:
        try:
            with torch.no_grad():
                logits = adapter(
                    self._given.flipped(
                        flips, self._data if adapter is self._adapter else adapter.sample
                    )
                ).cpu()
        except (RuntimeError, IndexError, ValueError) as error:
            if not isinstance(flips, Injection) or isinstance(error, torch.OutOfMemoryError):
                raise
            raise InputError(
                f"The model failed on a graph with more nodes: {first_line(error)}. If it knows "
                "each node by its index, no node can be injected. Audit another threat."
            ) from error
        labels = torch.as_tensor(self.problem.labels("val"))
        return Prediction(
            logits, float(score(self.problem.metric, logits[self.problem.split.val], labels))
        )

    def predict(self, flips: Perturbation) -> Prediction:
        return self._run(self._adapter, flips)

    def refit(self, flips: Perturbation) -> Prediction:
        if self._train is None:
            raise InputError("Poisoning trains the model again. Give a function for that: train=.")
        poisoned = self._given.inputs(self._given.flipped(flips)).clone()
        with seeded_torch(self._seed, "training", self.device), torch.enable_grad():
            model = self._train(poisoned)
        if not isinstance(model, nn.Module):
            raise InputError(f"`train` returned {type(model).__name__}. Return the trained model.")
        return self._run(adapted(model, self._given), flips)

    @cached_property
    def _surrogate(self) -> Victim:
        task = self.problem.task(WIDE_SOURCE, seed=self._seed, device=self.device)
        return DefendedVictim(self.problem, NoDefense(), task)

    def undefended(self) -> Victim:
        return self._surrogate

    @property
    def _defended(self) -> Defended | None:
        model = self._adapter.model
        return model if isinstance(model, Defended) else None

    @cached_property
    def profile(self) -> Profile:
        derived = self._flips_change_features()
        if not self._defended:
            return Profile(
                reads_edges=not self._adapter.ignores_edges, flips_change_features=derived
            )
        defense = self._defended.defense
        return Profile(
            defense=defense,
            certificate=defense.certificate(),
            reads_edges=defense.traits.inputs.reads_edges is not False,
            rewires_by_features=not defense.traits.inputs.ignores_features,
            flips_change_features=derived,
            reweighs=self._defended.reweighs,
            randomised=defense.traits.under_attack.randomised,
        )

    def _flips_change_features(self) -> bool:
        other = self._given.flipped(Flips.scrambling(self.problem.graph), self._data)
        return not torch.equal(
            *(self._adapter.inputs(own).x.to_dense() for own in (self._data, other))
        )

    def _proof(self, perturbation: Perturbation) -> Proof | None:
        if not self._defended:
            return None
        data = self._given.flipped(perturbation, self._data)
        victim, rank = self._defended.as_victim(self._adapter.inputs(data))
        proof = victim.proof()
        return proof and replace(proof, rank=rank.numpy())

    def _relaxation(self) -> RelaxedModel:
        if self._defended:
            victim, rank = self._defended.as_victim(self._adapter.inputs(self._data))
            logits, rank = victim.relaxed(), rank.to(victim.device)
            return lambda edge_index, edge_weight: logits(rank[edge_index], edge_weight)[rank]
        relaxing = self._adapter.relaxing
        return partial(self._relaxed_on, relaxing, self._data)

    def _relaxed_on(
        self, way: Relaxing, data: Any, edge_index: Tensor, edge_weight: Tensor
    ) -> Tensor:
        """`data` has the clean graph's edges."""
        pairs, everything = edge_index.T.cpu().numpy(), np.ones(len(self._given.places), bool)
        data = self._given.with_changes(
            data, everything, pairs[~self.problem.graph.has_edges(pairs)]
        )
        presence = presence_in(edge_index, edge_weight, data.num_nodes)(data.edge_index)
        return way(self._adapter, data, presence)

    @cached_property
    def _edge_gradient(self) -> Relaxing | None:
        with suppress(Unsupported):
            return self._adapter.relaxing
        return None

    def _near_defended(self, model: Defended, data: Any, nodes: np.ndarray) -> FeatureModel:
        victim, rank = model.as_victim(data)
        if self._relaxes is None:
            self._relaxes = victim.relaxes_features
        victim.relaxes_features = self._relaxes
        logits, rank = victim.near(Flips.of(), rank.numpy()[nodes]), rank.to(victim.device)
        return lambda rows, edge_index, edge_weight: logits(rows, rank[edge_index], edge_weight)[
            rank
        ]

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        data = self._given.flipped(perturbation, self._data)
        if self._defended:
            return self._near_defended(self._defended, self._adapter.inputs(data), nodes)
        if not data.x.is_floating_point():
            raise Skipped("x holds integers, which have no gradient")
        places, x = torch.as_tensor(nodes, device=self.device), data.x.to_dense()
        unwired = (
            with_nodes(self._data, perturbation.x) if isinstance(perturbation, Injection) else data
        )

        def logits(rows: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            way = self._edge_gradient if edge_weight.requires_grad else None
            own = copy.copy(unwired if way else data)
            own.x = x.index_copy(0, places, rows.to(x).view(len(rows), *x.shape[1:]))
            with suppress(InputError):  # from a `prepare` that cannot take a gradient
                found = (
                    self._relaxed_on(way, own, edge_index, edge_weight)
                    if way
                    else self._adapter(own)
                )
                if found.requires_grad:
                    return found
            raise Skipped("the model gives no gradient in x")

        return logits
