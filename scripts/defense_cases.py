"""The benchmark's cases for adversarial training and for certificates."""

from collections.abc import Callable

import torch

from lfr.defenses import Adversarial, LFRCertified, NoDefense
from lfr.defenses.adversarial import AdversarialRun
from lfr.defenses.tuning import fitted
from lfr.models import GCN, GPRGNN
from lfr.problems.inductive import InductiveInstance, InductiveProblem
from lfr.robustness import DefendedVictim
from lfr.runtime.allocator import reusing_memory
from scripts.benchmark_cases import Bench, Case, agree, generated
from scripts.peers import PeerGPRGNN, peer_adversarial_epoch

EPOCHS = 20


def adversarial(bench: Bench) -> Case:
    """One epoch: an attack of ten steps on the training graph, and a step of Adam."""
    graph = bench.context().graph.largest_component()
    problem = InductiveInstance(graph, InductiveProblem().drawn(graph, 0))
    task, defense = problem.task(GPRGNN(), device=bench.device), Adversarial(local_budget=None)
    run = AdversarialRun(defense, task)
    with reusing_memory():
        for _ in range(defense.warm_up):
            run.epoch(attacked=False)
        run.epoch()
        seconds = bench.timed(run.epoch, 9)[0]
    yield seconds
    fit, seen = run.finish(), task.only_graph
    peer = PeerGPRGNN(fit.channel.network).to(bench.device)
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
        victim.logits()
        seconds = bench.timed(lambda: _radii(victim))[0]  # noqa: B023
    yield seconds
    yield (
        f"its teacher's training, {EPOCHS} epochs",
        bench.timed(lambda: fitted(NoDefense(), task))[0],
    )


def _radii(victim: DefendedVictim) -> object:
    proof = victim.proof()
    return proof and proof.radii(victim.problem.split.test)


OF_DEFENSES: dict[str, Callable[[Bench], Case]] = {
    "adversarial": adversarial,
    "certify_1m": certifying,
}
