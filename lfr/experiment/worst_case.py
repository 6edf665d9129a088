"""A cell whose attack is the suite. Its members' flips are stored as their own cells' would be."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from lfr.core.errors import Skipped
from lfr.core.protocol import Protocol
from lfr.experiment.cell import Cell
from lfr.experiment.poisoning import kept_flips, poisoning, threat_of
from lfr.experiment.store import Row, Store
from lfr.robustness import Assessment, Attacked, DefendedVictim, Threat
from lfr.robustness.assessment import find_flips
from lfr.robustness.suite import Member, Score, Suite, record, run_members, weak_signs
from lfr.runtime.progress import bar


def worst_member(
    cell: Cell, suite: Suite, victim: DefendedVictim, store: Store, device: torch.device
) -> tuple[Assessment, Row]:
    """The most harmful member's result, and what the row says of all of them."""
    checkpoint = victim.task.checkpoint

    def in_turn() -> Iterator[Member]:
        for member in bar(suite.members(victim), "attacks"):
            # One training's progress must not be taken for that of the next member.
            victim.keep_progress_in(checkpoint.child(member.name))
            yield member

    def flips_of(member: Member) -> Attacked:
        own = replace(cell, attack=member.attack)
        if not member.source:
            return find_flips(
                victim, member.attack, threat_of(own, store, device), kept_flips(own, store)
            )
        member.source.check(cell.graph, device)
        other = replace(own, backbone=member.backbone, defense=member.source, protocol=Protocol())
        return poisoning(other, store, device)

    results = list(run_members(victim, in_turn(), Threat(suite.evasion), flips_of))
    ran = [(member, result) for member, result in results if isinstance(result, Assessment)]
    if not ran:
        raise Skipped(str(results[0][1]))
    member, worst = min(ran, key=lambda pair: pair[1].accuracy)
    scores = [Score(m.name, m.kind, suite.rate, result.accuracy) for m, result in ran]
    signs = weak_signs(scores, suite.rate) if cell.defense.uses_edges(cell.backbone) else []
    members_ran = [record(*pair) for pair in results]
    return replace(worst, notes=signs), {"worst_attack": member.name, "members": members_ran}
