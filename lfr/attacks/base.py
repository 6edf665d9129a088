"""What an attack is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field

from lfr.graph import Flips, Graph, PairTest, Split
from lfr.progress import Checkpoint
from lfr.resources import CPU
from lfr.settings import Count, Settings

Engine = Literal["native", "deeprobust"]
Rate = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Scene:
    """What the attacker has to work with."""

    graph: Graph
    split: Split
    seed: int = 0
    device: torch.device = CPU
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    insertable: PairTest | None = None  # narrows the edges that Nettack and Mettack may add


class Attack(Settings):
    #: Whether the flips depend on the seed.
    seeded: ClassVar[bool] = True

    def check(self, graph: Graph) -> None:
        """Raise `InputError` if these settings do not suit this graph or this installation."""


class GlobalAttack(Attack, ABC):
    """One set of flips, scored on all test nodes."""

    def budget(self, graph: Graph) -> int | None:
        """How many flips are meant to be made, if that is known beforehand."""
        return None

    @abstractmethod
    def perturb(self, scene: Scene) -> Flips: ...


class RatedAttack(GlobalAttack, ABC):
    """Its budget is a share of the edges, rounded down."""

    rate: Rate = 0.1

    def budget(self, graph: Graph) -> int:
        return int(self.rate * graph.num_edges + 1e-9)


class TargetedAttack(Attack, ABC):
    """One set of flips for each target, scored on that node alone."""

    targets: Count = 40

    @abstractmethod
    def budget_for(self, graph: Graph, target: int) -> int: ...

    @abstractmethod
    def attacker(self, scene: Scene) -> Callable[[int], Flips]:
        """Prepare once; the result attacks any one node of the clean graph."""


class NoAttack(GlobalAttack):
    seeded = False

    def perturb(self, scene: Scene) -> Flips:
        return Flips.of()
