"""The poisoned graphs that Jin et al. (2020) published with Pro-GNN."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from lfr.attacks.attack_file import read_attack
from lfr.attacks.base import AttackContext, GlobalAttack
from lfr.attacks.nettack import threat_per_target
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Graph
from lfr.data.benchmark import DATASETS, Benchmark, BenchmarkOrigin, PublishedFile
from lfr.problems.base import ProblemInstance
from lfr.runtime.files import content_digest
from lfr.threats import Threat

RATES = (0.05, 0.1, 0.15, 0.2, 0.25)


class Published(GlobalAttack):
    """Metattack's graph for a `rate`; or with `flips`, Nettack's, which is scored on its targets.

    The dataset must be read with the same `benchmark`. A level of 0 is the clean graph.
    """

    rate: float = 0.1
    flips: Annotated[int, Field(ge=0, le=5)] | None = None  # for each target

    seeded = False

    @field_validator("rate")
    @classmethod
    def _is_published(cls, rate: float) -> float:
        if rate not in (0, *RATES):
            raise ValueError(f"one of the published rates {', '.join(map(str, RATES))}")
        return rate

    @property
    def benchmark(self) -> Benchmark:
        return "metattack" if self.flips is None else "nettack"

    @property
    def level(self) -> float:
        return self.rate if self.flips is None else self.flips

    def effective(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"flips" if self.flips is None else "rate"})

    def stated_threat(self, problem: ProblemInstance) -> Threat | None:
        threat = super().stated_threat(problem)
        assert threat
        if self.flips is None:
            return replace(threat, share_of="the edges")  # under problem=inductive too
        return threat_per_target(threat, self.flips)

    def counted(self, threat: Threat, problem: ProblemInstance) -> Threat:
        return threat

    def scaled_to(self, problem: ProblemInstance) -> Self:
        return self

    def file(self, graph: Graph) -> PublishedFile:
        origin = graph.origin
        if isinstance(origin, BenchmarkOrigin) and origin.benchmark == self.benchmark:
            return origin.poisoned_file(self.level)
        name = self.benchmark.capitalize()
        if isinstance(origin, BenchmarkOrigin):
            raise InputError(
                f"{name}'s graphs were not made for dataset.benchmark={origin.benchmark}. "
                "attack.rate chooses Metattack's, and attack.flips Nettack's."
            )
        raise InputError(
            f"attack=published has {name}'s graphs for dataset={','.join(DATASETS[self.benchmark])}"
            " alone. Use one of those, or give a file of your own with attack=precomputed."
        )

    def check(self, graph: Graph) -> None:
        self.file(graph)

    def also_reads(self, graph: Graph) -> dict[str, str]:
        """A skipped cell has a key of its own, so it runs once its file is there."""
        has_file = self.level and isinstance(graph.origin, BenchmarkOrigin)
        path = self.file(graph).local() if has_file else None
        return {"file": content_digest(path)} if path else {}

    def _has_its_level(self, flips: Flips, graph: Graph) -> bool:
        if self.flips is None:
            return abs(len(flips) / graph.num_edges - self.rate) < RATES[0] / 2
        splits = graph.origin.splits if graph.origin else None
        targets = 0 if splits is None or splits.targets is None else int(splits.targets.sum())
        # There may be fewer, as the attack on one target can undo a flip at another.
        return 0 < len(flips) <= self.flips * targets

    def perturb(self, context: AttackContext) -> Flips:
        if not self.level:
            return Flips.of()
        graph = context.graph
        file = self.file(graph)
        path = file.local()
        if not path:
            raise Skipped(file.absence)
        try:
            poisoned = read_attack(path, graph, "graph", features_file="none")
        except InputError:  # its advice is for attack=precomputed
            raise InputError(
                f"{path} is damaged, or belongs to another graph. Replace or delete that file."
            ) from None
        if poisoned.nodes != graph.num_nodes or not self._has_its_level(poisoned.flips, graph):
            raise InputError(
                f"{path} has {poisoned.nodes} nodes and {len(poisoned.flips)} flips, so it is not "
                "the published graph of that name. Replace or delete that file."
            )
        return poisoned.flips
