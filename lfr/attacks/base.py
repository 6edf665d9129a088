"""What an attack is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field

from lfr.core.caveats import Caveat
from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph, PairTest, Split
from lfr.core.settings import EVERY_PROBLEM, Count, NonNegative, Settings, built_in_defaults
from lfr.core.work import Size, VictimWork, Work
from lfr.problems.base import Problem, ProblemInstance
from lfr.runtime.progress import Checkpoint, bar
from lfr.runtime.resources import CPU
from lfr.threats import Mode, Perturbation, Threat, ThreatModel
from lfr.threats.certificate import Proof
from lfr.threats.local import flips_at, local_budgets
from lfr.threats.profile import Profile

Engine = Literal["native", "deeprobust"]
#: Which of a filtering defense's candidate settings inserted edges must get past.
Evade = Literal["none", "middle", "strictest"]
#: (edge_index, edge_weight) → logits [N, C], differentiable in the weights.
RelaxedModel = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
#: (the features of some nodes [n, F], edge_index, edge_weight) → logits, differentiable in both.
FeatureModel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
Rate = Annotated[float, Field(ge=0, le=1)]


class KnownModel(Protocol):
    """The trained model that an attacker knows. Each of these is computed only if it is used."""

    def logits(self, flips: Perturbation, *, test_only: bool = False) -> torch.Tensor:
        """[N, C]: the real ones, on the graph with these flips. Or, faster, the test items'."""

    def relaxed(self) -> RelaxedModel: ...

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        """For the features of `nodes`, with the defense as it is on the perturbed graph."""

    @property
    def profile(self) -> Profile: ...

    def proof(self) -> Proof | None:
        """Its defense's certificate, on the clean graph."""

    def unrolled(
        self, edge_index: torch.Tensor, edge_weight: torch.Tensor, steps: int, draw: int
    ) -> torch.Tensor:
        """The logits after `steps` of training from the `draw`-th weights, with a gradient."""

    def defenses(self) -> Sequence[Settings]:
        """Its defense with each value that `auto` may take, with the trained model's first."""


@dataclass(frozen=True)
class AttackContext:
    """What the attacker has to work with.

    Attributes:
        problem: The clean `graph`, its `split`, and what is scored on it.
        seed: For all that the attack draws.
        device: Where to compute.
        checkpoint: Where a long attack keeps its progress.
        evaded: The filter of a defense, which new edges should get through.
        known: The `victim`, if the attack asks for one.
        local_budgets: [N], the most flips that each node may take; or None for any number.
        start: The best flips that a suite has found so far, for an attack that refines them.
        counts: Where an attack notes how many `moves` it tried, for its row.
    """

    problem: ProblemInstance
    seed: int = 0
    device: torch.device = CPU
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    evaded: PairTest | None = None
    known: KnownModel | None = None
    local_budgets: np.ndarray | None = None
    start: Flips | None = None
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.problem.graph

    @property
    def split(self) -> Split:
        return self.problem.split

    @property
    def victim(self) -> KnownModel:
        if self.known is None:
            raise InputError("This attack needs a trained model. Set its `victim` to 'defended'.")
        return self.known

    def may_insert(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair of nodes: whether the attack may add that edge."""
        allowed = self.problem.may_insert(u, v)
        if self.local_budgets is not None:
            allowed &= (self.local_budgets[u] > 0) & (self.local_budgets[v] > 0)
        return allowed & self.evaded(u, v) if self.evaded else allowed

    def may_flip(self, pairs: np.ndarray) -> np.ndarray:
        """[P] bool for `pairs` [P, 2]: whether each is an edge to delete, or may be added."""
        return self.graph.has_edges(pairs) | self.may_insert(*pairs.T)

    @property
    def insertable(self) -> PairTest | None:
        """`may_insert`; or None, which saves the test, if any pair of nodes will do."""
        restricted = self.evaded or self.problem.joinable or self.local_budgets is not None
        return self.may_insert if restricted else None

    def room(self, made: ArrayLike = ()) -> np.ndarray:
        """[N]: how many more flips each node may take after those `made` [P, 2]."""
        size = self.graph.num_nodes
        if self.local_budgets is None:
            return np.full(size, np.iinfo(np.int32).max)
        return self.local_budgets - flips_at(np.asarray(made), size)


class Adversary(Settings):
    """What `attack=` chooses: one attack, or a suite of them."""

    mode: Mode = "poisoning"
    #: A node takes at most this share of its degree in flips, rounded down.
    local_budget: NonNegative | None = None

    #: Whether the flips depend on the seed.
    seeded: ClassVar[bool] = True

    @property
    def victim(self) -> Literal["defended", "undefended"] | None:
        """The trained model that it needs in its context."""
        return None

    @property
    def target_count(self) -> int:
        """How many single nodes it attacks, each on a graph of its own. 0 for a global attack."""
        return 0

    @property
    def groups_targets(self) -> bool:
        return False

    def filter_to_evade(self) -> Evade:
        return "none"

    @property
    def evasion(self) -> bool:
        """Whether its flips meet a model that was trained on the clean graph."""
        return self.mode == "evasion"

    @property
    def level(self) -> float:
        """The size of its budget, along which a curve is drawn."""
        return float(getattr(self, "rate", 0))

    def at_rate(self, rate: float, graph: Graph) -> Self:
        if "rate" not in type(self).model_fields:
            raise InputError(f"{type(self).__name__} has no rate. Give attacks such as PGD().")
        return self.model_copy(update={"rate": rate})

    def evading_by_default(self) -> Self:
        """With evasion as its `mode`, unless it was given one."""
        is_built_in = "mode" in built_in_defaults(type(self))
        if is_built_in and "mode" not in self.model_fields_set:
            return self.model_copy(update={"mode": "evasion"})
        return self

    def usual_for(self, problem: Problem) -> Self:
        """With evasion as its default `mode`, if its changes would miss this problem's training."""
        is_spared = problem.spares_training(aimed=self.victim is not None)
        return self.evading_by_default() if is_spared else self

    def stated_threat(self, problem: ProblemInstance) -> Threat | None:
        """What its results say of the attacker. It is known before the attack runs."""
        settings = self.effective()
        where = "" if problem.exposed is None else " at the test nodes"
        return Threat(
            "edges",
            "evasion" if self.evasion else "poisoning",
            level=settings["rate"] if isinstance(settings.get("rate"), int | float) else None,
            local_budget=settings.get("local_budget"),
            share_of=f"the edges{where}",
        )

    def identity(self) -> dict[str, Any]:
        """Both modes share their flips, unless a plug-in declares a `mode` of its own."""
        identity = super().identity()
        if "mode" in built_in_defaults(type(self)):
            identity.pop("mode", None)
        return identity

    def revision_against(self, defense: Settings | None) -> int:
        """As `version`, for a change that concerns one defense or mode, and leaves other rows."""
        return 1

    def also_reads(self, graph: Graph) -> dict[str, str]:
        """A hash of whatever its flips depend on that the graph's digest leaves out."""
        return {}

    def check(self, graph: Graph) -> None:
        """Raise `InputError` if these settings do not suit this graph or this installation."""


class Attack(Adversary, ABC):
    """Subclass `GlobalAttack` or `TargetedAttack`. Its fields are its settings."""

    #: Whether it follows its victim's relaxation, and not only its predictions.
    needs_gradient: ClassVar[bool] = True
    #: Whether it cannot start without that relaxation's gradient in the edges.
    needs_edge_gradient: ClassVar[bool] = True
    #: Whether it runs on the CPU whatever the device, so that its job needs no GPU.
    cpu_only: ClassVar[bool] = False

    @property
    def changes_features(self) -> bool:
        return False

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> ThreatModel:
        """The rules that its flips are checked against."""
        mode: Mode = "evasion" if self.evasion else "poisoning"
        share = self.local_budget
        return ThreatModel(
            mode,
            local_budgets=None if share is None else local_budgets(problem.graph, share),
            may_insert=problem.may_insert,
            features=self.changes_features,
        )

    def scaled_to(self, problem: ProblemInstance) -> Self:
        """With its `rate`, if it has one, as a share of all edges and not of the exposed ones."""
        rate = getattr(self, "rate", None)
        if problem.exposed is None or not isinstance(rate, float):
            return self
        flips = round(rate * problem.exposed_edges)
        # A quarter more, so that rounding the product in any usual way gives that number back.
        return self.model_copy(update={"rate": (flips + 0.25) / max(1, problem.graph.num_edges)})

    @abstractmethod
    def run(self, context: AttackContext, targets: Sequence[int]) -> list[Perturbation]:
        """One set of flips for each target, or one perturbation in all."""

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        """Estimate its time, without the training of its victim."""
        model = victim.at(size)
        return 150 * model.gradient if self.victim else model.training

    def memory_needed(self, context: AttackContext, model: float) -> float:
        """Roughly its bytes at the peak, against a victim whose training takes `model` bytes."""
        own = 200 * (context.graph.num_edges + context.graph.num_nodes)
        return own + model if self.victim else own


class SurrogateAttack(Attack, ABC):
    """What Nettack and Mettack have in common."""

    engine: Engine = "native"  # this project's fast form, or DeepRobust's
    evade: Evade = "none"  # insert only edges that this candidate of the defense would keep

    def filter_to_evade(self) -> Evade:
        return self.evade

    def identity(self) -> dict[str, Any]:
        """`evade` acts only through the context's `insertable`, which is identified by itself."""
        return {key: value for key, value in super().identity().items() if key != "evade"}

    def check(self, graph: Graph) -> None:
        if self.engine == "deeprobust" and self.evade != "none":
            raise InputError("DeepRobust cannot evade a filter. Use attack.engine=native.")
        if self.engine == "deeprobust" and self.local_budget is not None:
            raise InputError("DeepRobust has no local budgets. Use attack.engine=native.")
        if self.engine == "deeprobust" and not find_spec("deeprobust"):
            raise InputError(
                "attack.engine=deeprobust needs DeepRobust. Install it with "
                "`pip install deeprobust`, or use attack.engine=native."
            )


class GlobalAttack(Attack, ABC):
    """One set of flips, scored on all test nodes."""

    def budget(self, graph: Graph) -> int | None:
        """How many flips are meant to be made, if that is known beforehand."""
        return None

    def counted(self, threat: Threat, problem: ProblemInstance) -> Threat:
        """That threat, with what its rate comes to on this split."""
        if threat.level is None or "rate" not in type(self).model_fields:
            return threat
        where = "" if problem.exposed is None else " at the test nodes"
        budget_of = f"the {problem.exposed_edges} edges{where}"
        return replace(threat, budget=self.threat_model(problem).budget, budget_of=budget_of)

    @abstractmethod
    def perturb(self, context: AttackContext) -> Perturbation: ...

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> ThreatModel:
        budget = self.scaled_to(problem).budget(problem.graph)
        return replace(super().threat_model(problem), budget=budget)

    def run(self, context: AttackContext, targets: Sequence[int]) -> list[Perturbation]:
        return [self.scaled_to(context.problem).perturb(context)]


class RatedAttack(GlobalAttack, ABC):
    """Its budget is a share of the edges, rounded down; in a collection, of each graph's."""

    rate: Rate = 0.1

    def budget(self, graph: Graph) -> int:
        return int(self.budgets(graph).sum())

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> ThreatModel:
        return replace(super().threat_model(problem), graph_budgets=self.budgets(problem.graph))

    def budgets(self, graph: Graph) -> np.ndarray:
        """For each graph of a collection, or for the only one."""
        batch = graph.batch
        edges = [graph.num_edges] if batch is None else np.bincount(batch, graph.degrees) / 2
        return (self.rate * np.asarray(edges) + 1e-9).astype(np.int64)


class TargetedAttack(Attack, ABC):
    """One set of flips for each target, scored on that node alone."""

    targets: Count = 40  # how many test nodes
    #: Under poisoning, train once for targets whose flips share no node. It is an approximation.
    grouped: bool = False

    @property
    def groups_targets(self) -> bool:
        return self.grouped and not self.evasion

    def effective(self) -> dict[str, Any]:
        return super().effective() | {"grouped": self.groups_targets}

    def approximations(self) -> list[Caveat]:
        return [Caveat("grouped")] if self.groups_targets else []

    def defaulted(self) -> dict[str, Any]:
        """Grouping changes no flip, so it is left to a row's key."""
        return super().defaulted() | {"grouped": False}

    @property
    def target_count(self) -> int:
        return self.targets

    @abstractmethod
    def budget_for(self, graph: Graph, target: int) -> int: ...

    @abstractmethod
    def attacker(self, context: AttackContext) -> Callable[[int], Flips]:
        """Prepare once; the result attacks any one node of the clean graph."""

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> ThreatModel:
        budget = None if target is None else self.budget_for(problem.graph, target)
        return replace(super().threat_model(problem), budget=budget)

    def run(self, context: AttackContext, targets: Sequence[int]) -> list[Perturbation]:
        attacker = self.attacker(context)
        return [attacker(target) for target in bar(targets, "attacking targets")]


class NoAttack(GlobalAttack):
    seeded = False
    problems = EVERY_PROBLEM

    @property
    def evasion(self) -> bool:
        return False

    def effective(self) -> dict[str, Any]:
        """With no flips, the two modes are one, and no budget counts."""
        return self.model_dump(mode="json", exclude={"mode", "local_budget"})

    def stated_threat(self, problem: ProblemInstance) -> None:
        return None

    def perturb(self, context: AttackContext) -> Flips:
        return Flips.of()
