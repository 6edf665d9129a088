"""What is attacked: a model that predicts on a graph, can be refitted, and gives a gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import FeatureModel, RelaxedModel
from lfr.attacks.targets import choose_targets, choose_targets_by_class, margins
from lfr.core.errors import Skipped
from lfr.core.graph import UNLABELLED, Flips, Graph
from lfr.core.settings import Settings
from lfr.numerics.agreement import agree
from lfr.problems import ProblemInstance
from lfr.robustness.warnings import one_class
from lfr.runtime.progress import bar
from lfr.threats import Perturbation
from lfr.threats.certificate import Proof
from lfr.threats.profile import Profile
from lfr.training import Fit

#: What happened to one target, in plain values, which a checkpoint can hold.
TargetOutcome = dict[str, Any]


class NoRelaxation(Skipped):
    """A gradient attack cannot follow this model. `find_flips` adds the attack's way out."""


@dataclass(frozen=True)
class Prediction:
    logits: Tensor  # [N, C], on the CPU
    val_accuracy: float
    chosen: dict[str, Any] = field(default_factory=dict)  # each `auto`, as it was settled
    kept_edges: np.ndarray | None = None  # a mask over the attacked graph's `edges`, if known
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: Fit, chosen: dict[str, Any] | None = None, replica: int = 0) -> "Prediction":
        kept = fit.kept_edges[replica] if fit.kept_edges else None
        return cls(fit.logits[replica], fit.val_accuracy[replica], chosen or {}, kept, fit.notes)


class Victim(ABC):
    """A model on a problem, whose graph is clean and has all its labels."""

    def __init__(self, problem: ProblemInstance, device: torch.device) -> None:
        self.problem = problem
        self.device = device

    @cached_property
    def profile(self) -> Profile:
        """What it can do. Nothing is trained for this."""
        return Profile()

    def defenses(self) -> Sequence[Settings]:
        """The settled defenses among which `refit` chooses, with the trained model's first."""
        return [] if self.profile.defense is None else [self.profile.defense]

    @abstractmethod
    def undefended(self) -> "Victim":
        """What an attacker who does not know this model would attack in its place."""

    @abstractmethod
    def predict(self, perturbation: Perturbation) -> Prediction:
        """The real model, trained on the clean graph, on the perturbed one."""

    @abstractmethod
    def refit(self, perturbation: Perturbation) -> Prediction:
        """The real model, trained afresh on the perturbed graph."""

    def logits(self, flips: Perturbation | None = None, *, test_only: bool = False) -> Tensor:
        """[N, C]: the trained model's logits, on the clean graph or on the perturbed one.

        `test_only` gives those of the test items, [n, C], for a search that flips edges thousands
        of times. That is faster, and may round in another way.
        """
        if test_only and isinstance(flips, Flips) and self._checked_queries:
            return self._checked_queries(flips)
        outputs = self._clean_logits if flips is None else self.predict(flips).logits
        return self.problem.logits(outputs) if test_only else outputs

    def _queries(self) -> Callable[[Flips], Tensor] | None:
        """A faster way to the test items' logits under flipped edges, if it has one."""
        return None

    @cached_property
    def _checked_queries(self) -> Callable[[Flips], Tensor] | None:
        """None unless they are the real logits on a graph that is far from the clean one."""
        if self.profile.randomised:  # one sample cannot be compared with a vote
            return None
        flips = Flips.scrambling(self.problem.graph)
        with suppress(Exception):  # a plug-in may fail in any way here, and still be asked slowly
            queries = self._queries()
            if queries and agree(queries(flips), self.problem.logits(self.logits(flips))):
                return queries
        return None

    @cached_property
    def _clean_logits(self) -> Tensor:
        return self.predict(Flips.of()).logits

    def proof(self, perturbation: Perturbation | None = None) -> Proof | None:
        """The trained model's certificate, on the clean graph or on the perturbed one."""
        return self._clean_proof if perturbation is None else self._proof(perturbation)

    @cached_property
    def _clean_proof(self) -> Proof | None:
        return self._proof(Flips.of())

    def _proof(self, perturbation: Perturbation) -> Proof | None:
        return None

    def relaxed(self) -> RelaxedModel:
        """The logits as a function of edge weights. `Skipped` unless they are the real ones."""
        return self._checked_relaxation

    @abstractmethod
    def _relaxation(self) -> RelaxedModel: ...

    @cached_property
    def _checked_relaxation(self) -> RelaxedModel:
        relaxed = self._relaxation()
        if not self._is_real(relaxed, Flips.of()):
            raise NoRelaxation(
                "the relaxation does not give this model's logits on the clean graph, so an "
                "attack through it would not be adaptive. Correct `relaxation`"
            )
        return relaxed

    def _is_real(self, relaxed: RelaxedModel, flips: Flips) -> bool:
        """Whether it gives the real model's logits on the graph with these flips."""
        if self.profile.randomised:  # one sample cannot be compared with a vote
            return True
        logits = on_whole_edges(relaxed, flips.apply(self.problem.graph), self.device)
        return agree(logits, self.logits(flips if len(flips) else None))

    @abstractmethod
    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        """The logits close to that graph, as a function of those nodes' features and edge weights.

        `Skipped` unless they are the real ones there.
        """

    def unrolled(self, edge_index: Tensor, edge_weight: Tensor, steps: int, draw: int) -> Tensor:
        """The logits after `steps` of training on these weights, with a gradient in them."""
        raise Skipped("this model's training cannot be unrolled")

    def choose_targets(self, count: int, seed: int) -> list[int]:
        """Test nodes for a targeted attack."""
        return correct_targets(self.problem, self.logits(), self.problem.split.test, count, seed)

    def on_targets(
        self,
        targets: Sequence[int],
        flips: Sequence[Flips],
        *,
        evasion: bool,
        grouped: bool = False,
    ) -> tuple[list[TargetOutcome], dict[str, Any]]:
        """Each target's outcome on its own graph, and the settings that were chosen."""
        outcomes = []
        chosen = {}
        for node, its_flips in bar(list(zip(targets, flips, strict=True)), "targets"):
            prediction = self.predict(its_flips) if evasion else self.refit(its_flips)
            outcomes.append(outcome(self.problem.graph, node, its_flips, its_flips, prediction))
            chosen = prediction.chosen
        return outcomes, chosen


def on_whole_edges(relaxed: RelaxedModel, graph: Graph, device: torch.device) -> Tensor:
    edges = graph.edge_index().to(device)
    with torch.no_grad():
        return relaxed(edges, torch.ones(edges.shape[1], device=device))


def correct_targets(
    problem: ProblemInstance, logits: Tensor, pool: np.ndarray, count: int, seed: int
) -> list[int]:
    """Choose targets among the nodes of `pool` that these logits get right."""
    labels = problem.graph.labels[pool]
    margin = margins(logits[pool], labels)
    if problem.metric == "accuracy":
        targets = choose_targets(pool, margin, count, seed)
    else:
        targets = choose_targets_by_class(pool, margin, labels, count, seed)
    if not len(targets):
        raise Skipped("no test node in the target pool is classified correctly")
    return targets.tolist()


def edge_counts(
    clean: Graph, perturbation: Perturbation, kept: np.ndarray | None
) -> dict[str, int | None]:
    """The attacked graph's `edges`, those `inserted`, those `kept`, and the inserted `removed`.

    The last two are None if it is not known which edges the defense kept.
    """
    attacked = perturbation.apply(clean)
    inserted = ~clean.has_edges(attacked.edges)
    return {
        "edges": attacked.num_edges,
        "inserted": int(inserted.sum()),
        "kept": None if kept is None else int(kept.sum()),
        "removed": None if kept is None else int((inserted & ~kept).sum()),
    }


def outcome(
    clean: Graph, node: int, flips: Flips, all_flips: Flips, prediction: Prediction
) -> TargetOutcome:
    """One target's outcome. `all_flips` made the predicted graph, and may hold other targets'."""
    logits = prediction.logits[[node]]
    label = clean.labels[[node]]
    labelled = np.flatnonzero(clean.labels != UNLABELLED)
    predicted = prediction.logits.argmax(1).numpy()[labelled]
    return {
        "node": node,
        "degree": int(clean.degrees[node]),
        "flips": flips.pairs.tolist(),
        **({"feature_flips": flips.features.tolist()} if len(flips.features) else {}),
        "margin": float(margins(logits, label)[0]),
        "correct": bool(logits.argmax() == label[0]),
        "one_class": bool(one_class(predicted, clean.labels[labelled])),
        "logits": logits[0].tolist(),
        "val_accuracy": prediction.val_accuracy,
        **edge_counts(clean, all_flips, prediction.kept_edges),
    }
