"""What an attack is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field

from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph, PairTest, Split
from lfr.core.settings import EVERY_PROBLEM, LATER, Count, Settings
from lfr.problems.base import ProblemInstance
from lfr.runtime.progress import Checkpoint
from lfr.runtime.resources import CPU

Mode = Literal["evasion", "poisoning"]
Engine = Literal["native", "deeprobust"]
#: Which of a filtering defense's candidate settings inserted edges must get past.
Evade = Literal["none", "middle", "strictest"]
#: (edge_index, edge_weight) → logits [N, C], differentiable in the weights.
RelaxedModel = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
#: (edge_index, edge_weight, steps, a number for the initial weights) → logits after training.
Unrolled = Callable[[torch.Tensor, torch.Tensor, int, int], torch.Tensor]
Rate = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class AttackContext:
    """What the attacker has to work with."""

    problem: ProblemInstance
    seed: int = 0
    device: torch.device = CPU
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    insertable: PairTest | None = None  # narrows the edges that may be added
    victim: RelaxedModel | None = None
    #: The same model's real logits [N, C] on the graph with these flips.
    predict: Callable[[Flips], torch.Tensor] | None = None
    unrolled: Unrolled | None = None
    defense: Settings | None = None  # that model's, with each `auto` settled
    tuning_candidates: int = 1  # the defense's, which `unrolled` takes in turn by its draw

    @property
    def graph(self) -> Graph:
        return self.problem.graph

    @property
    def split(self) -> Split:
        return self.problem.split

    def may_insert(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair: whether it passes `insertable`, and is not held out for scoring."""
        allowed = ~self.problem.is_held_out(u, v)
        return allowed & self.insertable(u, v) if self.insertable else allowed


class Attack(Settings):
    """Under `evasion` its flips meet a model that was trained on the clean graph."""

    mode: Annotated[Mode, LATER] = "poisoning"

    #: Whether the flips depend on the seed.
    seeded: ClassVar[bool] = True
    #: Whether it needs its victim's relaxation, and not only its predictions.
    needs_gradient: ClassVar[bool] = True

    @property
    def victim(self) -> Literal["defended", "undefended"] | None:
        """The trained model that this attack needs in its context."""
        return None

    @property
    def evasion(self) -> bool:
        return self.mode == "evasion"

    def identity(self) -> dict[str, Any]:
        """Both modes share their flips, unless a subclass declares a `mode` of its own."""
        identity = super().identity()
        if LATER in type(self).model_fields["mode"].metadata:
            identity.pop("mode", None)
        return identity

    def memory_needed(self, context: AttackContext, model: float) -> float:
        """Roughly its bytes at the peak, against a victim whose training takes `model` bytes."""
        return model * bool(self.victim) + 200 * (context.graph.num_edges + context.graph.num_nodes)

    def check(self, graph: Graph) -> None:
        """Raise `InputError` if these settings do not suit this graph or this installation."""


class SurrogateAttack(Attack):
    """What Nettack and Mettack have in common."""

    engine: Engine = "native"
    evade: Evade = "none"

    def identity(self) -> dict[str, Any]:
        """`evade` acts only through the context's `insertable`, which is identified by itself."""
        return {key: value for key, value in super().identity().items() if key != "evade"}

    def check(self, graph: Graph) -> None:
        if self.engine == "deeprobust" and self.evade != "none":
            raise InputError("DeepRobust cannot evade a filter. Use attack.engine=native.")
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

    @abstractmethod
    def perturb(self, context: AttackContext) -> Flips: ...


class RatedAttack(GlobalAttack, ABC):
    """Its budget is a share of the edges, rounded down; in a collection, of each graph's."""

    rate: Rate = 0.1

    def budget(self, graph: Graph) -> int:
        return int(self.budgets(graph).sum())

    def budgets(self, graph: Graph) -> np.ndarray:
        """For each graph of a collection, or for the only one."""
        batch = graph.batch
        edges = [graph.num_edges] if batch is None else np.bincount(batch, graph.degrees) / 2
        return (self.rate * np.asarray(edges) + 1e-9).astype(np.int64)


class TargetedAttack(Attack, ABC):
    """One set of flips for each target, scored on that node alone."""

    targets: Count = 40

    @abstractmethod
    def budget_for(self, graph: Graph, target: int) -> int: ...

    @abstractmethod
    def attacker(self, context: AttackContext) -> Callable[[int], Flips]:
        """Prepare once; the result attacks any one node of the clean graph."""


class NoAttack(GlobalAttack):
    seeded = False
    problems = EVERY_PROBLEM

    @property
    def evasion(self) -> bool:
        return False

    def effective(self) -> dict[str, Any]:
        """With no flips, the two modes are one."""
        return self.model_dump(mode="json", exclude={"mode"})

    def perturb(self, context: AttackContext) -> Flips:
        return Flips.of()
