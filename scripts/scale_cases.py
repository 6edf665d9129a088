"""The benchmark's cases on large generated graphs: how time and memory grow, and what is lost."""

from collections.abc import Callable
from functools import partial

from lfr.attacks import PGD, PRBCD, Anneal, Attack, FeaturePGD, PGDInjection
from lfr.defenses import LFR, Defense, LFRScreen, NoDefense
from lfr.models import GCN
from lfr.problems.inductive import InductiveInstance, InductiveProblem
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim
from lfr.robustness.assessment import find_flips
from scripts.benchmark_cases import Bench, Case, generated

EPOCHS = 50


def defense_at(defense: Defense, nodes: int, bench: Bench) -> Case:
    """All that the defense prepares, and a short training."""
    defense.fit(bench.task(generated(2000), epochs=2))
    task = bench.task(generated(nodes), epochs=EPOCHS)
    yield bench.timed(lambda: defense.fit(task))[0]


def prbcd_at(nodes: int, bench: Bench) -> Case:
    """Five epochs and the final draws, with a block of a quarter of the nodes' number."""
    for context in (generated(2000), generated(nodes)):
        victim = DefendedVictim(
            NodeInstance(context.graph, context.split), NoDefense(), bench.task(context, epochs=5)
        )
        attack = PRBCD(rate=0.02, epochs=5, block_size=context.graph.num_nodes // 4)
        seconds = find_flips(victim, attack).seconds
    yield seconds


def attack_at(attack: Callable[[int], Attack], nodes: int, bench: Bench) -> Case:
    """Thirty epochs against a GCN on new nodes. The budget and the block grow with the graph."""
    for context in (generated(2000), generated(nodes)):
        problem = InductiveInstance(context.graph, InductiveProblem().drawn(context.graph, 0))
        task = problem.task(GCN(epochs=5), device=bench.device)
        victim = DefendedVictim(problem, NoDefense(), task)
        victim.logits()
        seconds = find_flips(victim, attack(context.graph.num_nodes)).seconds
    yield seconds


def anneal_at(nodes: int, bench: Bench) -> Case:
    """The seconds for a million moves against a GCN of 32 units on new nodes, from no flips."""
    for context, calls in ((generated(2000), 8), (generated(nodes), 200)):
        problem = InductiveInstance(context.graph, InductiveProblem().drawn(context.graph, 0))
        task = problem.task(GCN(hidden=32, epochs=20), device=bench.device)
        victim = DefendedVictim(problem, NoDefense(), task)
        victim.logits()
        attacked = find_flips(victim, Anneal(calls=calls, start="none"))
    yield 1e6 * attacked.seconds / (attacked.moves or 1)


_ATTACKS: dict[str, Callable[[int], Attack]] = {
    "local_pgd": lambda nodes: PGD(local_budget=0.5, epochs=30, block_size=nodes),
    "feature_pgd": lambda nodes: FeaturePGD(epochs=30),
    "injection": lambda nodes: PGDInjection(nodes=nodes // 200, epochs=30, block_size=nodes),
}
_GROWING: dict[str, Callable[[int, Bench], Case]] = {
    "polynomial": partial(defense_at, LFR(d=5, basis="polynomial")),
    "screen": partial(defense_at, LFRScreen(min_score=0.1, neighbour_weight=0.25)),
    "prbcd": prbcd_at,
    "anneal": anneal_at,
    **{name: partial(attack_at, attack) for name, attack in _ATTACKS.items()},
}
AT_SCALE: dict[str, Callable[[Bench], Case]] = {
    f"{name}_{nodes // 1000}k": partial(case, nodes)
    for name, case in _GROWING.items()
    for nodes in (20_000, 200_000)
}
