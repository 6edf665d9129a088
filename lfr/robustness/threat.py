"""What an attacker may do."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lfr.attacks import Attack, AttackContext, GlobalAttack, TargetedAttack
from lfr.attacks.base import RatedAttack
from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph, PairTest
from lfr.problems import ProblemInstance
from lfr.runtime.progress import Checkpoint


@dataclass(frozen=True)
class Threat:
    """Under evasion the flips meet a trained model. Under poisoning it is trained on them."""

    evasion: bool | None = None  # None: as the attack says
    targets: tuple[int, ...] | None = None  # of a targeted attack; None: the victim's choice
    #: Gives the test that inserted edges must pass. It is called only if the attack has to run.
    insertable: Callable[[], PairTest | None] = lambda: None
    seed: int = 0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)


def check_budget(attack: Attack, graph: Graph, flips: Flips, target: int | None = None) -> None:
    """An accuracy under flips that break the rules would pass for one under the stated attack."""
    name = type(attack).__name__
    if not isinstance(flips, Flips):
        raise InputError(f"{name} returned a {type(flips).__name__}. Return Flips.of(pairs).")
    if len(flips.pairs) and not 0 <= flips.pairs.min() <= flips.pairs.max() < graph.num_nodes:
        raise InputError(f"{name} flipped a node outside 0 to {graph.num_nodes - 1}. Correct it.")
    budget = attack.budget(graph) if isinstance(attack, GlobalAttack) else None
    if isinstance(attack, TargetedAttack) and target is not None:
        budget = attack.budget_for(graph, target)
    if budget is not None and len(flips) > budget:
        raise InputError(
            f"{name} made {len(flips)} flips, over its budget of {budget}. Correct it."
        )
    if graph.batch is not None:
        first, second = graph.batch[flips.pairs.T]
        if (first != second).any():
            raise InputError(f"{name} joined two graphs of the collection. Correct it.")
        made = np.bincount(first, minlength=len(graph.starts) - 1)
        if isinstance(attack, RatedAttack) and (over := made > attack.budgets(graph)).any():
            raise InputError(f"{name} is over its budget in graph {over.argmax() + 1}. Correct it.")


def check_held_out(attack: Attack, problem: ProblemInstance, flips: Flips) -> None:
    """Such a flip would give an answer away, or change it."""
    if problem.is_held_out(*flips.pairs.T).any():
        raise InputError(
            f"{type(attack).__name__} flipped a validation or test pair. Keep it off "
            "context.problem.held_out."
        )


def check_insertions(attack: Attack, context: AttackContext, flips: Flips) -> None:
    inserted = flips.pairs[~context.graph.has_edges(flips.pairs)]
    if len(refused := inserted[~context.may_insert(*inserted.T)]):
        raise InputError(
            f"{type(attack).__name__} joined the nodes {refused[0].tolist()}, which no edge of "
            "this graph's kinds could. Insert only pairs that pass context.may_insert(u, v)."
        )
