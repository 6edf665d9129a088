"""A caller's trained model, on the caller's own graph, as a victim."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lfr.adapters.deployed import Defended
from lfr.adapters.graph import CallersGraph
from lfr.attacks.base import FeatureModel, RelaxedModel
from lfr.core.errors import InputError, Skipped, Unsupported, first_line
from lfr.core.graph import Flips, Graph
from lfr.defenses import NoDefense
from lfr.modules.attributes import edge_lists, edge_values, with_nodes
from lfr.modules.checks import reads
from lfr.modules.keeping import KeptProducts
from lfr.modules.new_edges import TYPICAL, Choice
from lfr.modules.runner import Contract, ModuleRunner
from lfr.modules.wrappers import device_of, plain_copy
from lfr.problems import ProblemInstance
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.suite import WIDE_SOURCE
from lfr.robustness.victim import Prediction, Victim
from lfr.runtime.randomness import seeded_torch
from lfr.threats import Injection, Perturbation
from lfr.threats.profile import Profile

#: A `Data` → a model that was trained on it from the start.
Train = Callable[[Any], nn.Module]

HELD = (
    "No exact gradient passes through `prepare`. So the gradient attacks held what it computes "
    "fixed, and their flips were scored with it."
)
INEXACT = (
    "The model's gradient in its edges is not exact: an absent edge still has an effect in it. "
    "The gradient attacks may be weak."
)


def runner_for(model: Any, given: CallersGraph, sample: Any, contract: Contract) -> ModuleRunner:
    """A copy of the model, after its first run on `sample`, which has the edges of `given`."""
    if not isinstance(model, nn.Module):
        raise InputError(f"A {type(model).__name__} is no model. Give a torch.nn.Module.")
    model = plain_copy(model)
    if isinstance(model, Defended) and not contract.forward:
        contract = Contract(Defended.__call__, "logits")
    runner = given.runner_type(model, sample, contract, given.inputs)
    runner.sample_logits  # noqa: B018  A call that fails does so here.
    return runner


def holding(clean: Graph, prepared: Graph, relaxed: RelaxedModel) -> RelaxedModel:
    """For flips of `clean`, a relaxation of `prepared`. Where the two differ, nothing changes."""
    added = prepared.edge_index()
    added = added[:, ~clean.has_edges(added.T.numpy())]

    def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        pairs = edge_index.T.cpu().numpy()
        is_free = torch.as_tensor(clean.has_edges(pairs) == prepared.has_edges(pairs))
        edges = torch.cat([edge_index[:, is_free], added.to(edge_index)], 1)
        weights = torch.cat([edge_weight[is_free], edge_weight.new_ones(added.shape[1])])
        return relaxed(edges, weights)

    return logits


class ModelVictim(Victim):
    """The model that `runner` runs, on `given`.

    Attributes:
        notes: What to know about how the model was run. Some are added as it is attacked.
    """

    def __init__(
        self,
        runner: ModuleRunner,
        given: CallersGraph,
        problem: ProblemInstance,
        train: Train | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(problem, device_of(runner.model))
        for parameter in runner.model.parameters():
            if not nn.parameter.is_lazy(parameter):  # `to_hetero` may leave some unused
                parameter.requires_grad_(False)
        self._runner = runner
        self._given = given
        self._data = runner.sample
        self._train = train
        self._seed = seed
        self._choice = TYPICAL
        self.notes = self._first_notes()

    def _first_notes(self) -> list[str]:
        """What the model leaves unread."""
        if self._runner.ignores_edges:
            return ["The model ignores the edges. If x was computed from them, give prepare=."]
        given = self._runner.inputs(self._data)
        uneven = [
            name
            for name in edge_values(given)
            if any((s[name] != s[name][:1]).any() for s in edge_lists(given) if name in s)
        ]
        return [f"The model does not read data.{n}." for n in uneven if not reads(self._runner, n)]

    def with_choice(self, choice: Choice) -> Self:
        """The same victim, against an attacker whose new edges have these attributes."""
        other = copy.copy(self)
        other._choice = choice
        for name in ("_checked_relaxation", "_checked_queries"):  # they insert the old choice
            vars(other).pop(name, None)
        return other

    def _flipped(self, perturbation: Perturbation) -> Any:
        return self._given.flipped(perturbation, self._data, self._choice)

    def _run(self, runner: ModuleRunner, clean: Any, perturbation: Perturbation) -> Prediction:
        data = self._given.flipped(perturbation, clean, self._choice)
        try:
            with torch.no_grad():
                return Prediction(runner(data).cpu(), float("nan"))
        except (RuntimeError, IndexError, ValueError) as error:
            if not isinstance(perturbation, Injection) or isinstance(error, torch.OutOfMemoryError):
                raise
            raise InputError(
                f"The model failed on a graph with more nodes: {first_line(error)}. If it knows "
                "each node by its index, no node can be injected. Audit another threat."
            ) from error

    def predict(self, perturbation: Perturbation) -> Prediction:
        return self._run(self._runner, self._data, perturbation)

    def _queries(self) -> Callable[[Flips], Tensor] | None:
        features = [store.x for store in self._data.node_stores if "x" in store]
        products = KeptProducts(self._runner.model, features)

        def query(flips: Flips) -> Tensor:
            given = self._runner.inputs(self._flipped(flips))
            with torch.no_grad(), products.also_after_aggregation():
                outputs = self._runner.run(given)
            return self.problem.logits(outputs.cpu())

        return query

    def refit(self, perturbation: Perturbation) -> Prediction:
        if self._train is None:
            raise InputError("Poisoning trains the model again. Give a function for that: train=.")
        given = self._given
        poisoned = given.inputs(given.flipped(perturbation, choice=self._choice)).clone()
        with seeded_torch(self._seed, "training", self.device), torch.enable_grad():
            model = self._train(poisoned)
        if not isinstance(model, nn.Module):
            raise InputError(f"`train` returned {type(model).__name__}. Return the trained model.")
        runner = runner_for(model, given, self._runner.sample, self._runner.contract)
        return self._run(runner, runner.sample, perturbation)

    @cached_property
    def _surrogate(self) -> Victim:
        task = self.problem.task(WIDE_SOURCE, seed=self._seed, device=self.device)
        return DefendedVictim(self.problem, NoDefense(), task)

    def undefended(self) -> Victim:
        return self._surrogate

    @cached_property
    def profile(self) -> Profile:
        return Profile(reads_edges=not self._runner.ignores_edges)

    def _relaxed_on(
        self, runner: ModuleRunner, given: CallersGraph, data: Any, edges: Tensor, weights: Tensor
    ) -> Tensor:
        """`data` has the clean edges of `given`. The other `edges` are added as candidates."""
        pairs = edges.T.cpu().numpy()
        data = given.with_changes(
            data, pairs[:0], pairs[~given.graph.has_edges(pairs)], self._choice
        )
        return runner.relaxed(data, given.presence(data, edges, weights))

    def _held(self) -> RelaxedModel | None:
        """A relaxation in which what `prepare` computed on the clean graph stays as it is."""
        try:
            prepared = self._given.prepared()
        except InputError:  # it is no graph of the same kind
            return None
        if prepared.graph.num_nodes != self._given.graph.num_nodes:
            return None
        runner = self._runner.on(prepared.data)
        runner.inputs = prepared.inputs
        if runner.edge_gradient is None:
            return None
        if not runner.edge_gradient.is_exact:
            self.note(INEXACT)
        relaxed = partial(self._relaxed_on, runner, prepared, runner.sample)
        return holding(self._given.graph, prepared.graph, relaxed)

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _relaxation(self) -> RelaxedModel:
        gradient = self._runner.edge_gradient
        is_exact = gradient is not None and gradient.is_exact
        if not is_exact and self._given.inputs.prepare:
            held = self._held()
            if held:
                self.note(HELD)
                return held
        if gradient is None:
            raise Unsupported("the model gives no gradient in its edges")
        if not is_exact:
            self.note(INEXACT)
        return partial(self._relaxed_on, self._runner, self._given, self._data)

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        runner = self._runner
        data = self._flipped(perturbation)
        if not data.x.is_floating_point():
            raise Skipped("x holds integers, which have no gradient")
        places = torch.as_tensor(nodes, device=self.device)
        x = data.x.to_dense()
        unwired = data
        if isinstance(perturbation, Injection):
            unwired = with_nodes(self._data, perturbation.x)

        def logits(rows: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            gradient = runner.edge_gradient if edge_weight.requires_grad else None
            follows_edges = gradient and (gradient.is_exact or not self._given.inputs.prepare)
            changed = copy.copy(unwired if follows_edges else data)
            changed.x = x.index_copy(0, places, rows.to(x).view(len(rows), *x.shape[1:]))
            with suppress(InputError):  # from a `prepare` that cannot take a gradient
                if follows_edges:
                    result = self._relaxed_on(runner, self._given, changed, edge_index, edge_weight)
                else:
                    result = runner(changed)
                if result.requires_grad:
                    return result
            raise Skipped("the model gives no gradient in x")

        return logits
