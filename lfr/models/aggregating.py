"""What the backbones that aggregate in their own way have in common.

They take the graph behind an operator, and not the operator. Under LFR's second channel they
fall back on the operator, and under one that is no graph they are `Unsupported`.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from lfr.core.errors import Unsupported
from lfr.models.base import Backbone, Network
from lfr.models.propagation import Propagation
from lfr.models.weighted import AdjacencyPropagation, WeightedGraph

_prepared: WeakKeyDictionary[Propagation, dict[Any, Any]] = WeakKeyDictionary()


class AggregatingNetwork(Network, ABC):
    @abstractmethod
    def prepare(self, graph: WeightedGraph) -> Any:
        """What its aggregation needs of a graph. It may depend on no parameter."""

    def prepared(self, propagate: Propagation) -> Any:
        """Once for each operator. None if the operator is to be used in its place."""
        if propagate.replaces_aggregation:
            return None
        if any(True for _ in propagate.parameters()):  # its graph changes as it trains
            return self.prepare(_graph_of(propagate, self))
        known = _prepared.setdefault(propagate, {})
        if type(self) not in known:
            known[type(self)] = self.prepare(_graph_of(propagate, self))
        return known[type(self)]


def _graph_of(propagate: Propagation, network: Network) -> WeightedGraph:
    if isinstance(propagate, AdjacencyPropagation) and (graph := propagate.graph()):
        return graph
    if edges := propagate.weighted_edges():
        return WeightedGraph.of(*edges, propagate.num_nodes)
    raise Unsupported(
        f"{type(network).__name__.removesuffix('Network')} has its own aggregation, and this "
        "defense is an operator, not a graph to give it"
    )


class AggregatingBackbone(Backbone, ABC):
    stackable: ClassVar[bool] = False
