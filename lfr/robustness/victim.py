"""What is attacked: a model that predicts on a graph, gives a gradient, and can be refitted."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import Evade, FeatureModel, RelaxedModel
from lfr.attacks.targets import choose_targets, choose_targets_by_class, margins
from lfr.core.errors import Skipped
from lfr.core.graph import Flips, Graph, PairTest
from lfr.defenses import Defense
from lfr.numerics.agreement import agree
from lfr.problems import ProblemInstance
from lfr.robustness.certificates import Certifier
from lfr.runtime.progress import bar
from lfr.threats import Perturbation
from lfr.threats.certificate import Certificate, Proof
from lfr.training import Fit

#: What happened to one target, in plain values.
TargetOutcome = dict[str, Any]


@dataclass(frozen=True)
class Prediction:
    logits: Tensor  # [N, C], on the CPU
    val_accuracy: float
    chosen: dict[str, Any] = field(default_factory=dict)  # each `auto`, as it was settled
    kept_edges: np.ndarray | None = None  # a mask over the attacked graph's `edges`
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: Fit, chosen: dict[str, Any] | None = None, replica: int = 0) -> "Prediction":
        kept = fit.kept_edges[replica] if fit.kept_edges else None
        return cls(fit.logits[replica], fit.val_accuracy[replica], chosen or {}, kept, fit.notes)


def on_whole_edges(relaxed: RelaxedModel, graph: Graph, device: torch.device) -> Tensor:
    edges = graph.edge_index().to(device)
    with torch.no_grad():
        return relaxed(edges, torch.ones(edges.shape[1], device=device))


def edge_counts(
    clean: Graph, perturbation: Perturbation, kept: np.ndarray | None
) -> dict[str, int | None]:
    """The attacked graph's edges, those `inserted`, those `kept`, and the inserted `removed`.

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


class Victim(ABC):
    """`graph` is the clean graph with all its labels, and `split.test` is what is scored."""

    def __init__(self, problem: ProblemInstance, device: torch.device) -> None:
        self.problem, self.device = problem, device
        self.graph, self.split = problem.graph, problem.split
        self._relaxed: RelaxedModel | None = None

    @abstractmethod
    def predict(self, perturbation: Perturbation) -> Prediction:
        """The real model, trained on the clean graph, on the perturbed one."""

    @abstractmethod
    def refit(self, perturbation: Perturbation) -> Prediction:
        """The real model, trained afresh on the perturbed graph."""

    @abstractmethod
    def undefended(self) -> "Victim":
        """What an attacker who does not know this model would attack in its place."""

    @abstractmethod
    def _relaxation(self) -> RelaxedModel: ...

    def _is_real(self, relaxed: RelaxedModel, flips: Flips) -> bool:
        """Whether it gives the real model's logits on the graph with these flips."""
        if self.is_randomised:  # one sample cannot be compared with a vote
            return True
        real = self.predict(flips).logits if len(flips) else self.clean_logits()
        return agree(on_whole_edges(relaxed, flips.apply(self.graph), self.device), real)

    def relaxed(self) -> RelaxedModel:
        """The logits as a function of edge weights. `Skipped` unless they are the real ones."""
        if self._relaxed is None:
            relaxed = self._relaxation()
            if not self._is_real(relaxed, Flips.of()):
                raise Skipped(
                    "the relaxation does not give this model's logits on the clean graph, so an "
                    "attack through it would not be adaptive. Correct `relaxation`, or use "
                    "attack.adaptive=false"
                )
            self._relaxed = relaxed
        return self._relaxed

    @abstractmethod
    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        """The logits close to that graph, as a function of those nodes' features and edge weights.

        `Skipped` unless they are the real ones there.
        """

    @property
    def rewires_by_features(self) -> bool:
        """Whether the result of `near` may be another once the features have changed."""
        return False

    def unrolled(self, edge_index: Tensor, edge_weight: Tensor, steps: int, draw: int) -> Tensor:
        """The logits after `steps` of training on these weights, with a gradient in them."""
        raise Skipped("this model's training cannot be unrolled")

    def certificate(self) -> Certificate | None:
        """Its defense's, for what it covers. Nothing is trained for this."""
        return None

    def proof(self, perturbation: Perturbation | None = None) -> Proof | None:
        """The trained model's certificate, on the clean graph or on the perturbed one."""
        return None

    @cached_property
    def certifier(self) -> Certifier | None:
        certificate = self.certificate()
        return Certifier(self, certificate) if certificate else None

    def tuning_candidates(self) -> int:
        """Among how many settings `refit` chooses, if `unrolled` tells them apart."""
        return 1

    def edge_filter(self, which: Evade) -> PairTest | None:
        """The new edges that its defense would let through."""
        return None

    @property
    def reads_edges(self) -> bool:
        return True

    def memory_needed(self) -> float:
        """Roughly the bytes that its training takes, if that is known."""
        return 0

    def settled_defense(self) -> Defense | None:
        return None

    def candidate_defenses(self) -> list[Defense]:
        """Those among which `refit` chooses."""
        settled = self.settled_defense()
        return [] if settled is None else [settled]

    @property
    def reweighs(self) -> bool:
        """Whether its gradient differs under `holding_reweighting`."""
        return False

    @property
    def may_memorise(self) -> bool:
        """Whether its training rewards predicting the scored nodes without reading their edges."""
        return False

    @property
    def flips_change_features(self) -> bool:
        """Whether some of what it reads as features is computed from the edges."""
        return False

    @property
    def is_randomised(self) -> bool:
        """Whether each prediction is a vote on many random graphs."""
        return False

    def logits(self, flips: Perturbation) -> Tensor:
        return self.predict(flips).logits

    def clean_logits(self) -> Tensor:
        return self.logits(Flips.of())

    def choose_targets(self, count: int, seed: int) -> list[int]:
        return self._targets_by(self.clean_logits(), self.split.test, count, seed)

    def _targets_by(self, logits: Tensor, pool: np.ndarray, count: int, seed: int) -> list[int]:
        labels = self.graph.labels[pool]
        margin = margins(logits[pool], labels)
        if self.problem.metric == "accuracy":
            targets = choose_targets(pool, margin, count, seed)
        else:
            targets = choose_targets_by_class(pool, margin, labels, count, seed)
        if not len(targets):
            raise Skipped("no test node in the target pool is classified correctly")
        return targets.tolist()

    def outcome(
        self, node: int, flips: Flips, prediction: Prediction, made: Flips | None = None
    ) -> TargetOutcome:
        """`made` are all the flips in the predicted graph, if it holds other targets' too."""
        logits, label = prediction.logits[[node]], self.graph.labels[[node]]
        return {
            "node": node,
            "degree": int(self.graph.degrees[node]),
            "flips": flips.pairs.tolist(),
            **({"feature_flips": flips.features.tolist()} if len(flips.features) else {}),
            "margin": float(margins(logits, label)[0]),
            "correct": bool(logits.argmax() == label[0]),
            "logits": logits[0].tolist(),
            "val_accuracy": prediction.val_accuracy,
            **edge_counts(self.graph, made or flips, prediction.kept_edges),
        }

    def on_targets(
        self,
        targets: Sequence[int],
        flips: Sequence[Flips],
        *,
        evasion: bool,
        grouped: bool = False,
    ) -> tuple[list[TargetOutcome], dict[str, Any]]:
        """Each target's outcome on its own graph, and the settings that were chosen."""
        outcomes, chosen = [], {}
        for node, own in bar(list(zip(targets, flips, strict=True)), "targets"):
            prediction = self.predict(own) if evasion else self.refit(own)
            outcomes.append(self.outcome(node, own, prediction))
            chosen = prediction.chosen
        return outcomes, chosen
