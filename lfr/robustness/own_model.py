"""A caller's trained model, on the caller's own graph, as a victim."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.attacks.base import Victim as Relaxed
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.defenses import Defense, NoDefense
from lfr.models.convention import copied, device_of
from lfr.models.foreign import Foreign
from lfr.models.messages import presence_in
from lfr.robustness.caller import CallerGraph
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.deployed import Defended
from lfr.robustness.suite import WIDE_SOURCE
from lfr.robustness.victim import Prediction, Victim
from lfr.runtime.randomness import seeded_torch
from lfr.training import Task

#: A `Data` → a model that was trained on it from the start.
Train = Callable[[Any], nn.Module]


def steady(model: Any, caller: CallerGraph, data: Any = None) -> Foreign:
    """A copy of the model, to run on the caller's graph or on `data`."""
    if not isinstance(model, nn.Module):
        raise InputError(f"A {type(model).__name__} is no model. Give a torch.nn.Module.")
    with seeded_torch(0, "trial", device_of(model)):
        foreign = Foreign(
            copied(model), caller.model_input if data is None else data, caller.widths
        )
    if not foreign.convention.steady:
        raise InputError(
            "In eval mode the model gives other outputs on each call, so it has no one accuracy. "
            "Pass training=self.training to its F.dropout calls."
        )
    return foreign


class ModelVictim(Victim):
    """It works on a copy of `model`, on that model's device. `scored` replaces the test nodes."""

    def __init__(
        self,
        model: nn.Module,
        caller: CallerGraph,
        scored: np.ndarray | None = None,
        train: Train | None = None,
        seed: int = 0,
    ) -> None:
        self._foreign, self._caller, self._train = steady(model, caller), caller, train
        self._data, self._seed = self._foreign.sample, seed
        with torch.no_grad():
            graph, self.classes = caller.for_width(self._foreign(self._data).shape[1])
        split = caller.split if scored is None else replace(caller.split, test=scored)
        super().__init__(graph, split, device_of(model))

    def _run(self, foreign: Foreign, flips: Flips) -> Prediction:
        with torch.no_grad():
            logits = foreign(self._caller.flipped(flips, foreign.sample)).cpu()
        return Prediction(logits, self.accuracy(logits, self.split.val))

    def predict(self, flips: Flips) -> Prediction:
        return self._run(self._foreign, flips)

    def refit(self, flips: Flips) -> Prediction:
        if self._train is None:
            raise InputError("Poisoning trains the model again. Give a function for that: train=.")
        with seeded_torch(self._seed, "training", self.device), torch.enable_grad():
            model = self._train(self._caller.flipped(flips).clone())
        if not isinstance(model, nn.Module):
            raise InputError(f"`train` returned {type(model).__name__}. Return the trained model.")
        return self._run(steady(model, self._caller), flips)

    @cached_property
    def _surrogate(self) -> Victim:
        task = Task.of([self.graph], self.split, WIDE_SOURCE, seed=self._seed, device=self.device)
        return DefendedVictim(self.graph, self.split, NoDefense(), task)

    def undefended(self) -> Victim:
        return self._surrogate

    def settled_defense(self) -> Defense | None:
        model = self._foreign.model
        return model.defense if isinstance(model, Defended) else None

    @property
    def reweighs(self) -> bool:
        model = self._foreign.model
        return isinstance(model, Defended) and model.victim(self.graph, self.split).reweighs

    def _relaxation(self) -> Relaxed:
        foreign, caller, size = self._foreign, self._caller, self.graph.num_nodes
        if isinstance(foreign.model, Defended):
            return foreign.model.victim(self.graph, self.split).relaxed()
        foreign.model.requires_grad_(False)
        everything = np.ones(len(caller.places), bool)

        def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            pairs = edge_index.T.cpu().numpy()
            data = caller.with_changes(self._data, everything, pairs[~self.graph.has_edges(pairs)])
            return foreign.relaxed(
                data, presence_in(edge_index, edge_weight, size)(data.edge_index)
            )

        edges = self.graph.edge_index().to(self.device)
        weights = torch.ones(edges.shape[1], device=self.device, requires_grad=True)
        try:
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad(logits(edges, weights).square().sum(), weights)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise Skipped(f"the model gives no gradient in its edges ({cause})") from error
        if not gradient.any():
            raise Skipped("the model's gradient in its edges is zero")
        return logits
