"""What each method costs, as formulas in the size of a graph.

The numbers are seconds on the reference machine of `speed.py`, fitted to timings on six graphs.
A plug-in costs what the built-in class that it extends does, until its own rows say otherwise.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from lfr import attacks, defenses, models
from lfr.attacks.base import Adversary, RatedAttack
from lfr.attacks.gradient import WhiteBoxAttack
from lfr.core.graph import Graph
from lfr.defenses import Defense, NoDefense
from lfr.defenses.tuning import candidates
from lfr.experiment.speed import ARITHMETIC, EIGH, SERIAL, Work
from lfr.models import GCN, Backbone
from lfr.numerics.neighbours import APPROXIMATE_FROM
from lfr.robustness.suite import BaseSuite, Suite
from lfr.spectrum.basis import component_count
from lfr.spectrum.source import dense_rows

NS, US, MS = 1e-9, 1e-6, 1e-3
NOTHING = np.zeros(3)

#: An epoch: ms for each layer or hop; and ns for each entry of X, for each hidden unit of a node,
#: for each hidden unit of an edge, and for each logit that a hop moves.
EPOCH: dict[type, tuple[float, float, float, float, float]] = {
    models.MLP: (0.5, 0, 0.5, 0, 0),
    models.SGC: (0.4, 2, 0, 0, 1),
    models.GCN: (0.55, 0, 2.5, 0.3, 0),
    models.JKNet: (0.85, 0, 6, 1, 0),
    models.GCNII: (1.3, 0.6, 10, 0.65, 0),
    models.GraphUNet: (2.2, 0, 13, 1.5, 0),
    models.SAGE: (0.75, 5, 12, 0.4, 0),
    models.APPNP: (0.27, 14, 10, 0.2, 0.6),
    models.GPRGNN: (0.27, 14, 10, 0.2, 0.6),
    models.GAT: (3.8, 19, 24, 5, 88),
    models.RobustGCN: (0.9, 16, 30, 0.6, 2),
    models.RUNG: (0.7, 17, 7, 1.6, 17),
    models.GRAND: (0.85, 25, 55, 3.8, 4.4),
    models.SoftMedian: (2.7, 6, 180, 0, 76),
    Backbone: (1, 15, 15, 5, 10),  # a plug-in has none of the built-in ones' fast paths
}


@dataclass(frozen=True)
class Size:
    graph: Graph
    edges: float  # with those that an attack adds or tries
    outputs: int  # of a node
    scored: int = 0  # the test nodes
    scored_pairs: int = 0  # in the loss of link prediction

    @property
    def nodes(self) -> int:
        return self.graph.num_nodes

    def with_more(self, edges: float) -> "Size":
        return replace(self, edges=self.edges + edges)


def _width(backbone: Backbone, size: Size) -> int:
    return size.outputs if isinstance(backbone, models.SGC) else backbone.hidden


def backbone_epoch(backbone: Backbone, size: Size) -> Work:
    call, entry, node, edge, hop = next(EPOCH[k] for k in type(backbone).__mro__ if k in EPOCH)
    n, h, depth = size.nodes, _width(backbone, size), getattr(backbone, "depth", 1)
    layers, x = max(backbone.layers, depth + 1), size.graph.features
    rows = 1 if backbone.hops else 0.3  # without hops, only labelled nodes are computed
    ns = rows * x.nnz * (entry + 0.07 * h) + 1.5 * x.shape[1] * h
    ns += max(1, layers - 1) * h * (node * n * (1 + h / 256) + edge * size.edges)
    ns += (hop * backbone.hops + 1) * (n + size.edges) * size.outputs
    ns += 25 * size.scored_pairs * size.outputs
    if isinstance(backbone, models.GraphUNet) and depth > 1:  # its deeper levels are dense
        ns += 7 * 2**depth * n**2
    return call * MS * max(layers, backbone.hops) * SERIAL + ns * NS * ARITHMETIC


def _noisy_pass(backbone: Backbone, defense: defenses.Smoothed, size: Size) -> Work:
    noisy = size.with_more(defense.add * size.nodes**2 / 2)
    return backbone_epoch(backbone, noisy) / 3 + (MS + 0.1 * US * noisy.edges) * SERIAL


def _epoch(backbone: Backbone, defense: Defense, size: Size) -> Work:
    plain = backbone_epoch(backbone, size)
    n, e, h = size.nodes, size.edges, _width(backbone, size) * max(1, backbone.hops - 1) ** 0.5
    match defense:
        case defenses.GNNGuard(variant="paper"):
            return 2 * plain + 5 * NS * e * h * ARITHMETIC
        case defenses.GNNGuard():
            return 1.5 * plain + 0.7 * NS * e * h * ARITHMETIC
        case defenses.GARNET(neighbours=count):
            return backbone_epoch(backbone, replace(size, edges=0.8 * n * min(count, n)))
        case defenses.SVD(rank=rank):
            return 1.3 * plain + 0.1 * NS * n * min(int(rank), n) * (h + 8) * ARITHMETIC
        case defenses.LFR():
            if defense.basis == "polynomial":
                low = defense.order * (0.2 * MS * SERIAL + 0.5 * NS * (3 * n + e) * h * ARITHMETIC)
            elif size.graph.batch is not None:
                low = plain
            else:
                low = n * band_size(defense, n) * (1.5 + 0.06 * h) * NS * ARITHMETIC
            return plain + (low + plain if defense.training == "joint" else defense.alpha * low)
        case defenses.Smoothed():
            return plain + 2 * _noisy_pass(backbone, defense, size)
        case defenses.Adversarial():
            tried = size.with_more(2 * e)
            step = (
                1.2 * backbone_epoch(backbone, tried) + (3 * MS + 0.25 * US * tried.edges) * SERIAL
            )
            return 2 * plain + defense.steps * step
        case defenses.ProGNN():
            dense = n**2 * (1 + defense.inner) * (2 + 0.06 * h) * NS * ARITHMETIC
            structure = 40 * NS * n**2 * ARITHMETIC
            if defense.nuclear:
                structure += 0.14 * NS * n**3 * EIGH
            return (1 + defense.inner) * plain + dense + structure / defense.stride
    return plain


def band_size(defense: defenses.LFR, nodes: int) -> int:
    return nodes if defense.band == "all" else component_count(nodes, float(defense.d))


def truncation(size: Size, rank: int) -> Work:
    n = size.nodes
    return (0.3 * n**3 if 5 * rank >= n else n * rank * (100 + 6 * rank)) * NS * SERIAL


def spectrum(size: Size, count: int) -> Work:
    if rows := dense_rows(size.graph, count):
        return 0.11 * NS * rows**3 * EIGH + 10 * NS * size.nodes * count * SERIAL
    return count * (0.9 * size.nodes * count + 30 * (size.nodes + size.edges)) * NS * ARITHMETIC


def _embedding(size: Size) -> Work:
    pairs = size.nodes * min(size.nodes, APPROXIMATE_FROM)
    return 500 * NS * size.graph.features.nnz * SERIAL + 10 * NS * pairs * ARITHMETIC


def _rebuilding(defense: defenses.GARNET, size: Size) -> Work:
    compared = min(size.nodes, APPROXIMATE_FROM)
    each = 10 * size.nodes + (2.5 * size.graph.features.nnz if defense.with_features else 0)
    return 2 * truncation(size, int(defense.dimensions)) + compared * each * NS * ARITHMETIC


def _operator(backbone: Backbone, defense: Defense, size: Size) -> Work:
    """What a model computes once for each graph, but for the spectra that are stored."""
    graph, n = size.graph, size.nodes
    work = 2 * backbone_epoch(backbone, size)
    if isinstance(backbone, models.SoftMedian):
        work += 0.012 * NS * n**3 * ARITHMETIC
    match defense:
        case defenses.Jaccard() | defenses.GNNGuard():
            work += 15 * NS * size.edges * graph.features.nnz / n * SERIAL
        case defenses.SVD(rank=rank):
            work += truncation(size, min(int(rank), 50))
        case defenses.Smoothed():
            work += defense.votes * _noisy_pass(backbone, defense, size)
        case defenses.GARNET():
            work += _rebuilding(defense, size)
        case defenses.LFR() if graph.batch is not None:
            work += 0.1 * MS * n * SERIAL
        case defenses.LFRScreen() | defenses.LFRRobust() | defenses.FeaturesOnly():
            work += _embedding(size) / 2
    return work


def training(backbone: Backbone, defense: Defense, size: Size) -> Work:
    """With each candidate for `auto` in turn."""
    options = candidates(defense)
    epochs = defense.epochs if isinstance(defense, defenses.ProGNN) else backbone.epochs
    each = [epochs * _epoch(backbone, option, size) for option in options]
    if isinstance(
        defense, defenses.LFRRobust | defenses.TaughtFeatures
    ):  # its candidates share one network
        each = each[:1]
    if isinstance(defense, defenses.TaughtFeatures):
        each.append(150 * NS * size.graph.features.nnz * size.outputs * SERIAL)
    if isinstance(defense, defenses.Smoothed):  # its certificate
        each.append(defense.samples * _noisy_pass(backbone, defense, size))
    if isinstance(defense, defenses.STRG):  # its candidates share one teacher
        each.append(defense.epochs * backbone_epoch(defense.teacher, size))
    return sum(each, NOTHING) + sum(_operator(backbone, option, size) for option in options)


def typical_candidate(defense: Defense) -> Defense:
    """Tuning has not chosen yet, so a candidate from the cheaper middle stands for its choice."""
    options = candidates(defense)
    return options[(len(options) - 1) // 2]


def _update(defense: Defense, size: Size) -> Work:
    """Of the clean graph's spectrum, for one target's flips."""
    if not isinstance(defense, defenses.LFR) or defense.basis != "eigen":
        return NOTHING
    count = band_size(defense, size.nodes)
    rows = min(1.3 * count + 300, size.nodes)
    return 0.15 * NS * rows**3 * EIGH + 0.06 * NS * size.nodes * rows**2 * ARITHMETIC


def flip_count(attack: Adversary, graph: Graph) -> int:
    """Of a global attack, as far as its settings tell."""
    rated = isinstance(attack, RatedAttack | Suite)
    return int(cast("RatedAttack", attack).rate * graph.num_edges) if rated else 0


def scoring(backbone: Backbone, defense: Defense, attack: Adversary, size: Size) -> Work:
    """The trainings and predictions that turn an attack's flips into a figure."""
    attacked, typical = size.with_more(flip_count(attack, size.graph)), typical_candidate(defense)
    tuned, graphs = training(backbone, defense, attacked), attack.target_count
    if attack.evasion:
        return tuned + max(1, graphs) * _operator(backbone, typical, attacked)
    if not graphs:
        return tuned
    if isinstance(attack, attacks.TargetedAttack) and attack.grouped:
        graphs = min(graphs, math.ceil(2 + graphs / 5))
    if isinstance(defense, defenses.Jaccard):  # it drops all the flips of many targets
        graphs = math.ceil(0.7 * graphs)
    each = training(backbone, typical, size) + _update(typical, size)
    return graphs * each + (NOTHING if len(candidates(defense)) == 1 else tuned)


def _white_box(attack: Any, backbone: Backbone, defense: Defense, size: Size) -> Work:
    """An attack on a trained model, without that model's training."""
    typical, flips = typical_candidate(defense), flip_count(attack, size.graph)
    tried = size.with_more(max(getattr(attack, "block_size", 20_000), 8 * flips))
    in_training_only = isinstance(defense, defenses.LFR | defenses.Adversarial)
    relaxed = NoDefense() if in_training_only else typical
    gradient = 1.5 * _epoch(backbone, relaxed, tried) + 0.25 * US * tried.edges * SERIAL
    if backbone.reweighs or isinstance(defense, defenses.LFRScreen | defenses.LFRRobust):
        gradient += _operator(backbone, relaxed, size) / 2
    if isinstance(typical, defenses.GARNET):  # it rebuilds its graph at each step
        gradient += _rebuilding(typical, size)
    match attack:
        case attacks.MetaPGD():
            several = defense.traits.grid_in_relaxation and len(candidates(defense)) > 1
            steps = 2.5 * attack.epochs * attack.steps * gradient
            return 2 * steps + training(backbone, defense, size) if several else steps
        case attacks.Probe():
            query = _operator(backbone, relaxed, size) + 3 * US * size.nodes * SERIAL
            return attack.stages * attack.queries * query
        case attacks.CollapseAll():
            ranks = [int(one.rank) for one in candidates(defense) if isinstance(one, defenses.SVD)]
            each = [truncation(size, rank + 30) for rank in ranks] or [NOTHING]
            stars = (6 + min(attack.rounds, 8)) * sum(each, NOTHING)
            return stars + min(4 * attack.rounds, 12) * each[-1]
        case attacks.Collapse():
            if not isinstance(typical, defenses.SVD):
                return NOTHING
            return attack.tries * attack.rounds / 2 * truncation(size, int(typical.rank) + 30)
        case attacks.FeaturePGD() | attacks.PGDInjection():
            rows = attack.nodes if isinstance(attack, attacks.PGDInjection) else size.scored
            step = (
                1.5 * _epoch(backbone, relaxed, size)
                + 25 * NS * rows * size.graph.num_features * SERIAL
            )
            if not defense.traits.ignores_features:
                step += 2 * _operator(backbone, relaxed, size)
            return attack.epochs * step
        case attacks.Optimal():
            return gradient + 2 * MS * min(flips, size.scored) * SERIAL
        case attacks.PRBCD():
            return attack.epochs * (gradient + 0.7 * US * tried.edges * SERIAL) + 2 * SERIAL
        case attacks.PGD() | attacks.GRBCD():
            return attack.epochs * gradient
    return 100 * gradient


def search(attack: Adversary, backbone: Backbone, defense: Defense, size: Size) -> Work:
    """The attack itself. `defense` is that of the model which it attacks."""
    n, f, c = size.nodes, size.graph.num_features, size.outputs
    flips, surrogate = flip_count(attack, size.graph), 200 * backbone_epoch(GCN(hidden=16), size)
    match attack:
        case attacks.Mettack(engine="deeprobust"):
            return flips * attack.steps * (5 * MS * SERIAL + 0.15 * NS * n**3 * ARITHMETIC)
        case attacks.MettackExact():
            return (surrogate.sum() + flips * (50 * US * attack.steps + 6 * NS * n**2)) * SERIAL
        case attacks.Mettack():
            step = 0.35 * MS * SERIAL + 6 * NS * (n + f) * c * ARITHMETIC
            return surrogate + flips * attack.steps * step
        case attacks.Nettack():
            budget = 2 * size.edges / n if attack.budget == "degree" else attack.budget
            flip = n * (200 * US if attack.engine == "deeprobust" else 40 * NS * c) + 1 * MS
            if attack.features:
                flip += 30 * NS * size.graph.features.nnz
            choosing = 1.5 * training(backbone, NoDefense(), size)
            return ((surrogate + choosing).sum() + attack.targets * budget * flip) * SERIAL
        case WhiteBoxAttack() | attacks.MetaPGD():
            return _white_box(attack, backbone, defense, size)
        case attacks.NoAttack() | attacks.RandomFlips() | attacks.DICE() | attacks.Precomputed():
            return 50 * US * flips * SERIAL
        case attacks.RandomFeatures() | attacks.RandomInjection():
            return 20 * NS * size.scored * f * SERIAL
    if attack.victim:
        return _white_box(attack, backbone, defense, size)
    return training(backbone, NoDefense(), size)


def suite_scoring(suite: BaseSuite, backbone: Backbone, defense: Defense, size: Size) -> Work:
    """For the flips of one member."""
    attacked = size.with_more(flip_count(suite, size.graph))
    if suite.evasion:
        return _operator(backbone, typical_candidate(defense), attacked)
    return training(backbone, defense, attacked)
