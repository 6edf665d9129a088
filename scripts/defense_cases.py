"""The benchmark's cases for adversarial training and for certificates."""

from collections.abc import Callable
from dataclasses import replace

import torch

from lfr.defenses import Adversarial, LFRCertified, NoDefense
from lfr.defenses.tuning import fitted
from lfr.models import GCN, GPRGNN
from lfr.problems.inductive import InductiveInstance, InductiveProblem
from lfr.robustness import DefendedVictim
from scripts.benchmark_cases import Bench, Case, agree, generated
from scripts.peers import PeerGPRGNN, peer_adversarial_epoch

EPOCHS = 20


def adversarial(bench: Bench) -> Case:
    """Our epoch includes its share of the teacher and of the attacked validation."""
    graph = bench.context().graph.largest_component()
    problem = InductiveInstance(graph, InductiveProblem().drawn(graph, 0))
    task, defense = (
        problem.task(GPRGNN(epochs=EPOCHS), device=bench.device),
        Adversarial(warm_up=0, local_budget=None),
    )
    fitted(defense, replace(task, backbone=GPRGNN(epochs=1)))
    seconds, fit = bench.timed(lambda: fitted(defense, task))
    yield seconds / EPOCHS
    peer, seen = PeerGPRGNN(fit.channel.network).to(bench.device), task.only_graph
    x, edges = (
        torch.as_tensor(seen.features.toarray()).to(bench.device),
        seen.edge_index().to(bench.device),
    )
    agree(torch.allclose(peer.eval()(x, edges).cpu(), fit.logits[0], atol=1e-3), "GPRGNN's logits")
    labels, budget = fit.logits[0].argmax(1).to(bench.device), round(defense.rate * seen.num_edges)
    seconds = bench.timed(
        lambda: peer_adversarial_epoch(peer, x, edges, labels, budget, defense.steps), 5
    )[0]
    yield f"PyG PRBCDAttack, {defense.steps} steps", seconds


def certifying(bench: Bench) -> Case:
    """A tenth of a million nodes are new. The teacher is timed over a tenth of its 200 epochs."""
    for nodes in (2000, 100_000 if bench.quick else 1_000_000):
        graph = generated(nodes).graph
        problem = InductiveInstance(graph, InductiveProblem().drawn(graph, 0))
        task = problem.task(GCN(epochs=EPOCHS), device=bench.device)
        victim = DefendedVictim(problem, LFRCertified(weight=0.5), task)
        victim.clean_logits()
        seconds = bench.timed(lambda: _radii(victim))[0]  # noqa: B023
    yield seconds
    yield (
        f"its teacher's training, {EPOCHS} epochs",
        bench.timed(lambda: fitted(NoDefense(), task))[0],
    )


def _radii(victim: DefendedVictim) -> object:
    proof = victim.proof()
    return proof and proof.radii(victim.split.test)


OF_DEFENSES: dict[str, Callable[[Bench], Case]] = {
    "adversarial": adversarial,
    "certify_1m": certifying,
}
