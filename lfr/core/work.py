"""Estimates of time, which each method gives for itself.

Work is counted in seconds on the reference machine, one core of an AMD Zen 3, and by kind, because
another machine is faster at some kinds only. The built-in formulas were fitted on six graphs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from lfr.core.graph import Graph
from lfr.core.settings import Settings

NS, US, MS = 1e-9, 1e-6, 1e-3

#: Seconds for each kind, as in `3 * MS * SERIAL + 2 * NS * size.edges * ARITHMETIC`.
Work = np.ndarray
KINDS = (
    SERIAL,  # Python, launches and whatever else no GPU or second thread shortens
    ARITHMETIC,  # on the device's arrays
    EIGH,  # the cubic part of a dense decomposition
    EIGH_STEPS,  # its steps from row to row, which a GPU cannot do at once
    PRODUCTS,  # of large square matrices, in half precision on a GPU
    HOST,  # arithmetic that stays on the CPU whatever the device
) = np.eye(6)
NOTHING = np.zeros(len(KINDS))


def eigh_work(rows: float) -> Work:
    return 0.11 * NS * rows**3 * EIGH + 25 * US * rows * EIGH_STEPS


def replica_bytes(graph: Graph) -> int:
    """Estimate what the host holds for each graph of a stack: its matrices, and its logits."""
    return 200 * (graph.num_edges + graph.num_nodes) + 12 * graph.num_nodes * graph.num_classes


@dataclass(frozen=True)
class Size:
    """The graph that an estimate is for."""

    graph: Graph
    edges: float  # with those that an attack adds or tries
    outputs: int  # of a node
    test_nodes: int = 0
    trained_pairs: int = 0  # in the loss of link prediction

    @property
    def nodes(self) -> int:
        return self.graph.num_nodes

    def with_more(self, edges: float) -> Self:
        return replace(self, edges=self.edges + edges)


class EpochRates(NamedTuple):
    """What a backbone's epoch takes, by what it grows with."""

    layer: float  # ms for each layer or hop
    feature: float  # ns for each entry of X
    node: float  # ns for each hidden unit of a node
    edge: float  # ns for each hidden unit of an edge
    hop: float = 0.0  # ns for each logit that a hop moves


@dataclass(frozen=True)
class ModelWork:
    """The estimate for a backbone, or for a backbone under one candidate of a defense."""

    epochs: int
    epoch: Work  # one of those of a training
    gradient: Work  # one pass forward and back, as an attacker makes it
    operator: Work  # what is computed for each graph, the prediction included
    #: What all the candidates of a grid share, such as a teacher.
    shared: Work = field(default_factory=NOTHING.copy)
    #: What each target's graph takes to update a stored spectrum.
    update: Work = field(default_factory=NOTHING.copy)

    @property
    def training(self) -> Work:
        return self.epochs * self.epoch + self.operator + self.shared

    def plus(self, **more: Work) -> Self:
        """Return it with more work in the named fields."""
        return replace(self, **{name: getattr(self, name) + more[name] for name in more})


@dataclass(frozen=True)
class VictimWork:
    """What an attack's estimate knows of its victim."""

    at: Callable[[Size], ModelWork]  # with a typical candidate of its defense
    candidates: Sequence[Settings]  # those between which its operator differs
    rewires_by_features: bool  # its operator is built again when the features change
