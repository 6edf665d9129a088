"""What `benchmark.py` times. Each side is warmed up first, so neither pays for compiling."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.sparse.csgraph import breadth_first_order

from lfr.attacks import AttackContext, Nettack, deeprobust_engine
from lfr.attacks.meta.poisoner import ExactPoisoner, Poisoner, initial_weights
from lfr.attacks.nettack import FlipScorer, greedy_flips
from lfr.attacks.surrogate import Surrogate
from lfr.core.graph import Flips, Graph
from lfr.data import Catalogued, Demo, Files
from lfr.data.splits import stratified_split
from lfr.defenses import LFR, Defense, NoDefense, ProGNN
from lfr.defenses.prognn import ProGNNRun
from lfr.models import GCN, GCNII, SGC, Backbone, GraphUNet, JKNet
from lfr.problems.node import NodeInstance
from lfr.runtime.allocator import reusing_memory
from lfr.spectrum.basis import TOLERANCE, Basis, component_count, laplacian
from lfr.spectrum.solve import lowest_eigenpairs
from lfr.spectrum.source import Spectra
from lfr.training import Task
from scripts.peers import peer_gcn, peer_prognn

T = TypeVar("T")
Case = Iterator[Any]
QUICK_PUBMED_NODES = 8000


class Disagreement(Exception):  # noqa: N818
    """lfr and its peer computed different things, so their times cannot be compared."""


def agree(condition: Any, what: str) -> None:
    if not condition:
        raise Disagreement(f"lfr and its peer disagree on {what}")


@dataclass(frozen=True)
class Bench:
    quick: bool
    device: torch.device
    data: Path
    mirror: Path | None

    def context(self, name: Any = "cora") -> AttackContext:
        graph = Catalogued(source=name).load(self.data, self.mirror)
        return AttackContext(NodeInstance(graph, stratified_split(graph)), device=self.device)

    def task(self, context: AttackContext, **settings: Any) -> Task:
        options = {"device": self.device, "spectra": Spectra(self.device)}
        return Task.of([context.graph], context.split, GCN(**settings), **options)

    def timed(self, work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
        """The median time, and the last result."""
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            result = work()
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            times.append(time.perf_counter() - started)
        return median(times), result


def nettack(bench: Bench) -> Case:
    context = bench.context()
    graph, surrogate = context.graph, Surrogate(context)
    targets = context.split.test[:: 400 if bench.quick else 200].tolist()
    budgets = [(node, Nettack(budget="degree").budget_for(graph, node)) for node in targets]

    def attack() -> list[Flips]:
        scorer = FlipScorer(graph, surrogate.unpropagated(graph))
        return [greedy_flips(graph, scorer, *budget) for budget in budgets]

    seconds, ours = bench.timed(attack, 5)
    count = sum(map(len, ours))
    yield seconds / count
    deeprobust_engine.nettack(graph, surrogate, targets[0], 1)
    seconds, theirs = bench.timed(
        lambda: [deeprobust_engine.nettack(graph, surrogate, *budget) for budget in budgets]
    )
    agree([f.pairs.tolist() for f in ours] == [f.pairs.tolist() for f in theirs], "Nettack's flips")
    yield "DeepRobust Nettack", seconds / count


def mettack(bench: Bench, *, exact: bool = False) -> Case:
    context, steps, lr = bench.context(), 10 if bench.quick else 100, 0.1 if exact else 0.01
    graph, surrogate = context.graph, Surrogate(context)
    options: dict[str, Any] = {"steps": steps, "lr": lr, "degree_test": False, "seed": 0}
    flips = (ExactPoisoner if exact else Poisoner)(
        graph, context.split.train, surrogate.predictions, device=bench.device, **options
    ).flips()
    with reusing_memory() if exact else nullcontext():
        first = next(flips)
        seconds = bench.timed(lambda: list(islice(flips, 10)), 5)[0] / 10
    yield seconds
    peer = deeprobust_engine.meta_approx(context, surrogate, steps, lr, exact=exact)
    for parameter, value in zip(peer.weights, initial_weights(graph, 0, 0), strict=True):
        parameter.data = torch.as_tensor(value).to(parameter)
    peer._initialize = lambda: None  # keep those weights
    seconds, theirs = bench.timed(lambda: deeprobust_engine.run_meta_approx(peer, context, 1))
    agree(theirs.pairs.tolist() == [sorted(first)], "Mettack's flip")
    yield f"DeepRobust {type(peer).__name__}, {steps} inner steps", seconds


def training(defense: Defense, bench: Bench) -> Case:
    context = bench.context()
    task, labels, test = bench.task(context), context.graph.labels, context.split.test
    brief = replace(task, backbone=GCN(epochs=5))
    defense.fit(brief)  # which also computes the spectrum
    seconds, fit = bench.timed(lambda: defense.fit(task), 3)
    yield seconds
    torch.manual_seed(0)
    peer_gcn(brief)
    seconds, logits = bench.timed(lambda: peer_gcn(task), 1 if bench.quick else 3)
    ours, theirs = (
        (p == labels)[test].mean() for p in (fit.predictions[0], logits.argmax(1).numpy())
    )
    agree(abs(ours - theirs) < 0.03, f"test accuracy: {ours:.3f} against {theirs:.3f}")
    yield "PyG GCNConv(cached=True)", seconds


def on_pubmed(backbone: type[Backbone], bench: Bench) -> Case:
    context = bench.context("pubmed")
    task = replace(bench.task(context), backbone=backbone(epochs=30 if bench.quick else 200))
    accuracies = []
    for all_rows in (False, True):
        NoDefense().fit(replace(task, backbone=backbone(epochs=2), all_rows=all_rows))
        seconds, fit = bench.timed(partial(NoDefense().fit, replace(task, all_rows=all_rows)))
        accuracies.append((fit.predictions[0] == context.graph.labels)[context.split.test].mean())
        agree(np.ptp(accuracies) < 0.01, f"test accuracy: {accuracies}")
        yield ("lfr on all rows, without its kernels", seconds) if all_rows else seconds


def _against_dense(bench: Bench, graph: Graph, ours: Basis, repeats: int) -> float:
    operator = laplacian(graph.adjacency)
    matrix = torch.as_tensor(operator.astype(np.float32).toarray(), device=bench.device)
    seconds, (values, _) = bench.timed(lambda: torch.linalg.eigh(matrix), repeats)
    error = (ours.values.cpu() - values[: len(ours.values)].cpu()).abs().max()
    agree(max(float(error), ours.residual(operator)) < TOLERANCE, "the eigenpairs")
    return seconds


def spectrum(bench: Bench) -> Case:
    graph = bench.context("pubmed").graph
    if bench.quick:
        order = breadth_first_order(graph.adjacency, 0, return_predecessors=False)
        graph = graph.subgraph(order[:QUICK_PUBMED_NODES])
    count = component_count(graph.num_nodes, 5)
    seconds, basis = bench.timed(lambda: lowest_eigenpairs(graph.adjacency, count, bench.device))
    yield seconds
    yield f"torch.linalg.eigh, {graph.num_nodes} nodes", _against_dense(bench, graph, basis, 1)


def spectrum_update(bench: Bench) -> Case:
    context = bench.context()
    poisoned = context.graph.flip(Nettack().attacker(context)(int(context.split.test[0])))
    spectra, count = Spectra(bench.device, near=context.graph), component_count(2708, 25)
    spectra.lowest(context.graph, count)
    seconds, basis = bench.timed(lambda: spectra.lowest(poisoned, count), 5)
    yield seconds
    yield "torch.linalg.eigh", _against_dense(bench, poisoned, basis, 3)


def prognn(bench: Bench) -> Case:
    epochs = 2 if bench.quick else 3
    settings = ProGNN(smoothness=1e-3, backbone_lr=5e-4, epochs=epochs)
    task = bench.task(bench.context(), dropout=0)  # without dropout, both take the same steps
    run = ProGNNRun(settings, task)
    numbers = iter(range(epochs))
    yield bench.timed(lambda: run.epoch(next(numbers)), epochs)[0]
    small = bench.task(generated(100))
    peer_prognn(settings, small, small.network())
    seconds, peer = bench.timed(lambda: peer_prognn(settings, task, task.network()))
    agree(
        (peer.estimator.estimated_adj - run.structure.matrix).abs().max() < 1e-4,
        "the learned graph",
    )
    yield "DeepRobust ProGNN", seconds / epochs


def generated(nodes: int) -> AttackContext:
    graph = Demo(nodes=nodes).load()
    return AttackContext(NodeInstance(graph, stratified_split(graph)))


def nettack_at(nodes: int, bench: Bench) -> Case:
    """Per flip. The cost does not depend on the surrogate's weights, so they are random."""
    graph = generated(nodes).graph
    scorer = FlipScorer(graph, np.random.default_rng(0).normal(size=(nodes, graph.num_classes)))
    targets = range(nodes // 2, nodes // 2 + 10)
    seconds, flips = bench.timed(lambda: [greedy_flips(graph, scorer, t, 3) for t in targets], 3)
    yield seconds / sum(map(len, flips))


def epoch_at(nodes: int, bench: Bench) -> Case:
    task = bench.task(generated(nodes), epochs=30)
    yield bench.timed(lambda: NoDefense().fit(task), 3)[0] / 30


def reading_at(rows: int, bench: Bench) -> Case:
    """An edge list in CSV, with a node for every ten rows. Writing it takes little memory."""
    rng, nodes, piece = np.random.default_rng(0), rows // 10, 50_000
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "nodes.csv").open("w") as file:
            file.write("id,label,age\n")
            file.writelines(f"n{node},{node % 5},{node % 89}\n" for node in range(nodes))
        with Path(folder, "edges.csv").open("w") as file:
            file.write("source,target\n")
            for _ in range(rows // piece):
                file.writelines(
                    f"n{a},n{b}\n" for a, b in rng.integers(nodes, size=(piece, 2)).tolist()
                )
        yield bench.timed(Files(path=Path(folder)).load)[0]


def stacked_cell(bench: Bench) -> Case:
    """Forty Nettack-One targets of Cora under LFR at d = 25, as one stacked model."""
    context = bench.context()
    attacker, task = Nettack().attacker(context), bench.task(context)
    graphs = [task.graphs[0].flip(attacker(node)) for node in context.split.test[:40].tolist()]
    stacked = replace(task, graphs=graphs, spectra=Spectra(bench.device, near=context.graph))
    yield bench.timed(lambda: LFR(d=25).fit(stacked))[0]


AGAINST_PEERS: dict[str, Callable[[Bench], Case]] = {
    "nettack": nettack,
    "mettack": mettack,
    "mettack_exact": partial(mettack, exact=True),
    "train_gcn": partial(training, NoDefense()),
    "train_lfr": partial(training, LFR(d=50)),
    "pubmed_gcn": partial(on_pubmed, GCN),
    "pubmed_jknet": partial(on_pubmed, JKNet),
    "pubmed_sgc": partial(on_pubmed, SGC),
    "pubmed_graph_unet": partial(on_pubmed, GraphUNet),
    "pubmed_gcnii": partial(on_pubmed, GCNII),
    "spectrum": spectrum,
    "spectrum_update": spectrum_update,
    "prognn": prognn,
}
ALONE: dict[str, Callable[[Bench], Case]] = {
    "nettack_20k": partial(nettack_at, 20_000),
    "nettack_200k": partial(nettack_at, 200_000),
    "epoch_20k": partial(epoch_at, 20_000),
    "epoch_200k": partial(epoch_at, 200_000),
    "read_500k": partial(reading_at, 500_000),
    "read_5m": partial(reading_at, 5_000_000),
    "stacked_cell": stacked_cell,
}
