"""A cell's attack. Its flips are computed once for all the cells that share them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from lfr.attacks import Attack
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.core.protocol import Protocol
from lfr.defenses.memory import fitting
from lfr.experiment.cell import Cell
from lfr.experiment.fingerprint import Fingerprint, OfOneModel
from lfr.experiment.victims import victim_of
from lfr.robustness import Assessment, DefendedVictim
from lfr.robustness.assessment import find_flips, score_flips
from lfr.robustness.suite import BaseSuite, Findings, Member, worst
from lfr.runtime.cache import Arrays
from lfr.store import Store, key_of
from lfr.store.files import read_arrays
from lfr.store.result import MemberResult
from lfr.threats import Attacked


@dataclass(frozen=True)
class Attacks:
    """What a cell's attack did; or a suite's worst member, with what each of the others did."""

    worst: Assessment
    scored: tuple[Assessment, ...]  # of every attack that ran
    worst_name: str = ""
    members: tuple[MemberResult, ...] = ()

    @property
    def moves(self) -> int | None:
        """Those that its local searches tried, if it has any."""
        counts = [member.moves for member in self.members] or [self.worst.attacked.moves]
        return sum(filter(None, counts)) or None


def poisoning(
    cell: Cell,
    store: Store,
    device: torch.device,
    victim: DefendedVictim | None = None,
    start: Flips | None = None,
) -> Attacked:
    """The attack's flips. `victim` is the model that will be scored under them, if any will."""
    if not isinstance(cell.attack, Attack):
        raise InputError("The suite is many attacks. Name one, or use measure=accuracy.")
    model = victim or victim_of(cell, store, device)
    fingerprint = Fingerprint(model)
    is_adaptive = cell.attack.victim == "defended"
    # Poisoning scores a new model in any case.
    evades = is_adaptive and (cell.suite or cell.attack).evasion

    def keep(compute: Callable[[], Arrays]) -> Arrays:
        def stamped() -> Arrays:
            arrays = compute()
            stamp = fingerprint.stamp if is_adaptive else {}
            return arrays | {name: logits.numpy() for name, logits in stamp.items()}

        fits = fingerprint.fits if evades and victim else None
        return store.arrays("attacks", cell.attack_identity, stamped, fits)

    checkpoint = store.checkpoint(key_of(cell.attack_identity), cell.options.checkpoint_seconds)
    return find_flips(
        model,
        cell.attack,
        seed=cell.options.split_seed,
        keep=keep,
        checkpoint=OfOneModel(checkpoint, fingerprint) if evades else checkpoint,
        start=start,
    )


def stored_flips(cell: Cell) -> Attacked | None:
    arrays = cell.store(0.0).read("attacks", key_of(cell.attack_identity), ".npz", read_arrays)
    return Attacked.from_arrays(arrays) if arrays else None


def member_cell(cell: Cell, member: Member) -> Cell:
    """A member's flips are stored as those of this cell would be."""
    own = replace(cell, attack=member.attack, suite=cell.attack, refines=member.refines)
    if not member.source:
        return own
    return replace(own, backbone=member.backbone, defense=member.source, protocol=Protocol())


def _worst_member(cell: Cell, suite: BaseSuite, victim: DefendedVictim, store: Store) -> Attacks:
    checkpoint, device = victim.task.checkpoint, victim.device

    def flips_of(member: Member, start: Flips | None) -> Attacked:
        # One training's progress must not be taken for that of the next member.
        victim.keep_progress_in(checkpoint.child(member.name))
        own = member_cell(cell, member)
        if not member.source:
            return poisoning(own, store, device, victim, start)
        fitting(member.source, cell.graph, device)
        return poisoning(own, store, device)

    findings = Findings(victim, suite.members(victim), suite, flips_of)
    if not (lowest := worst(findings.assessments, suite.level)):
        raise Skipped(findings.records[0]["reason"])
    assessment = replace(
        findings.assessments[lowest],
        warnings=findings.warnings(suite.level),
        shortfalls=(),  # a member need not spend its budget to give the worst case
        remarks=(),
    )
    members = tuple(MemberResult(**record) for record in findings.records)
    return Attacks(assessment, tuple(findings.assessments.values()), lowest.name, members)


def assessed(cell: Cell, victim: DefendedVictim, store: Store) -> Attacks:
    if isinstance(cell.attack, BaseSuite):
        return _worst_member(cell, cell.attack, victim, store)
    assert isinstance(cell.attack, Attack)
    assessment = score_flips(victim, cell.attack, poisoning(cell, store, victim.device, victim))
    return Attacks(assessment, (assessment,))
