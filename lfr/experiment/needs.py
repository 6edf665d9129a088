"""The stored results that a cell needs: attacks, spectra, and the trials of searches.

Cells share them. A plan estimates each once and may give it a job, in which a worker computes it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, cast

import torch

from lfr.attacks import Attack, AttackContext
from lfr.core.work import Work
from lfr.defenses import Defense, NoDefense
from lfr.experiment import estimates
from lfr.experiment.attacking import poisoning, stored_flips
from lfr.experiment.cell import STALE, Cell
from lfr.experiment.evaluation import fitted
from lfr.robustness.targets import tuning_flips
from lfr.spectrum.source import Spectra, Spectrum
from lfr.store import Store, key_of


@dataclass(frozen=True, eq=False)
class Need(ABC):
    cell: Cell  # the one that asks for it
    after: tuple["Need", ...]  # what it is computed from

    part: ClassVar[str]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        """Cells that share a store share their needs."""
        place = self.cell.options.paths.out, self.key
        return isinstance(other, Need) and place == (other.cell.options.paths.out, other.key)

    @property
    @abstractmethod
    def key(self) -> str: ...

    @abstractmethod
    def estimate_time(self) -> Work: ...

    def memory(self) -> float:
        return estimates.model_memory(self.cell)

    @property
    def cpu_only(self) -> bool:
        return False

    @property
    def stands_alone(self) -> bool:
        """Whether `compute` can make it, without the cell that asks for it."""
        return True

    def is_stored(self) -> bool:
        return _holds(self.cell, "attacks", self.key)

    def compute(self, store: Store, device: torch.device) -> None:  # noqa: B027
        """Put it in the store. Whatever is missing there, the first cell to read it computes."""


def _holds(cell: Cell, kind: str, key: str) -> bool:
    return kind not in STALE.get(cell.options.rerun, ()) and cell.store(0.0).holds(kind, key)


@dataclass(frozen=True, eq=False)
class AttackNeed(Need):
    attacked: Cell  # the cell itself, or that of a member of its suite

    part = "attack"

    @property
    def _attack(self) -> Attack:
        return cast("Attack", self.attacked.attack)

    @cached_property
    def key(self) -> str:
        return key_of(self.attacked.attack_identity)

    def estimate_time(self) -> Work:
        return estimates.attack_work(self.cell, self.attacked)

    def memory(self) -> float:
        return self._attack.memory_needed(AttackContext(self.cell.instance), super().memory())

    @property
    def cpu_only(self) -> bool:
        return self._attack.cpu_only

    @property
    def stands_alone(self) -> bool:
        return not self.attacked.refines

    def compute(self, store: Store, device: torch.device) -> None:
        cell = self.attacked
        poisoning(fitted(cell, device) if cell.victim is cell.defense else cell, store, device)


@dataclass(frozen=True, eq=False)
class SpectrumNeed(Need):
    spectrum: Spectrum
    poison: AttackNeed | None  # None for the clean graph

    part = "spectrum"

    @cached_property
    def key(self) -> str:
        """Not the store's, which is the hash of a graph that may not exist yet."""
        source = self.poison.key if self.poison else self.cell.graph.digest
        return key_of({"of": source, **self.spectrum._asdict()})

    def estimate_time(self) -> Work:
        return self.spectrum.estimate_time(self.cell.graph)

    @property
    def cpu_only(self) -> bool:
        return self.spectrum.kind == "dominant"

    def is_stored(self) -> bool:
        graph = self.cell.graph
        if self.poison:
            if not (attacked := stored_flips(self.poison.attacked)):
                return False
            graph = attacked.flips[0].apply(graph)
        return _holds(self.cell, "spectra", key_of(self.spectrum.spec(graph)))

    def compute(self, store: Store, device: torch.device) -> None:
        graph, spectra = self.cell.graph, Spectra(device, store.arrays)
        if self.poison:
            graph = poisoning(self.poison.attacked, store, device).flips[0].apply(graph)
        solve = spectra.lowest if self.spectrum.kind == "count" else spectra.dominant
        solve(graph, self.spectrum.size)


@dataclass(frozen=True, eq=False)
class TrialsNeed(Need):
    defense: Defense
    poison: AttackNeed | None

    part = "trials"

    @property
    def stands_alone(self) -> bool:
        return False

    @cached_property
    def key(self) -> str:
        cell = self.cell
        if not self.poison:
            digest = cell.graph.digest
        elif not (attacked := stored_flips(self.poison.attacked)):
            digest = self.poison.key  # it stands for a graph that does not exist yet
        elif attacked.targets:
            digest = tuning_flips(attacked.by_target, cell.tuning).apply(cell.graph).digest
        else:
            digest = attacked.flips[0].apply(cell.graph).digest
        return key_of(cell.search_identity(self.defense, digest))

    def estimate_time(self) -> Work:
        return estimates.trials_work(self.cell, self.defense)


def needs_of(cell: Cell) -> list[Need]:
    """List them, each after those that it is computed from."""
    is_trained = cell.kind == "rows"
    on_clean = is_trained and estimates.uses_clean_model(cell)
    # An inductive training has other graphs than the whole one, whose spectra no plan can name.
    spectra = estimates.spectra_of(cell) if is_trained and not cell.instance.is_inductive else []
    clean = tuple(SpectrumNeed(cell, (), one, None) for one in spectra if on_clean or cell.targeted)
    attacks = [
        AttackNeed(cell, clean if attacked.victim is cell.defense else (), attacked)
        for attacked in estimates.attack_cells(cell)
    ]
    poisons = attacks if is_trained and not cell.attack.evasion else []
    needs: list[Need] = [*clean, *attacks]
    if not cell.targeted:  # a target's spectrum is updated from the clean one
        needs += [SpectrumNeed(cell, (p,), one, p) for p in poisons for one in spectra]
    if cell.attack.victim == "undefended" and cell.backbone.spaces():
        needs.append(TrialsNeed(cell, (), NoDefense(), None))
    if is_trained and cell.searches:
        graphs = [None, *poisons] if on_clean else poisons
        needs += [TrialsNeed(cell, (), cell.defense, poison) for poison in graphs]
    return needs
