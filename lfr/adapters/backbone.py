"""A caller's module in the place of a backbone, on the caller's graph with all its attributes."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn

from lfr.adapters.graph import pair_codes
from lfr.models import Network, PyGBackbone
from lfr.models.layers import Initializer
from lfr.models.propagation import WeightedEdges
from lfr.models.pyg import PyGNetwork
from lfr.modules.attributes import places_in, with_edges, with_nodes
from lfr.modules.new_edges import TYPICAL, NewEdges
from lfr.modules.runner import ModuleRunner
from lfr.modules.wrappers import plain_copy


def has_one_way_edges(data: Any) -> bool:
    edges = data.edge_index
    return bool((places_in(edges, edges.flip(0), data.num_nodes) < 0).any())


def _on_pairs(data: Any, edge_index: Tensor) -> Any:
    """`data` with its own edges between the pairs of `edge_index`, and new ones for the others.

    Its self-loops stay, as no defense sees them.
    """
    old = data.edge_index.T.cpu().numpy()
    wanted = edge_index.T.cpu().numpy()
    keep = np.isin(pair_codes(old), pair_codes(wanted), kind="sort") | (old[:, 0] == old[:, 1])
    is_new = ~np.isin(pair_codes(wanted), pair_codes(old), kind="sort")
    changed = copy.copy(data)
    NewEdges(data).change(changed, keep, wanted[is_new], TYPICAL)
    return changed


class ModuleNetwork(PyGNetwork):
    """The runner's sample is the caller's graph, and lends its attributes to the defense's graph.

    Args:
        runner: The module.
        seed: Of its dropout.
        own_edges: The module reads the sample's edges as they are, where the defense keeps their
            pair. Otherwise it reads the defense's undirected, simple graph.
        stages: Under an inductive problem, the sample's subgraphs for training and validation.
    """

    def __init__(
        self, runner: ModuleRunner, seed: int, *, own_edges: bool, stages: Sequence[Any] = ()
    ) -> None:
        super().__init__(runner, seed)
        self._own_edges = own_edges
        self._stages = stages
        #: A defense's latest edges, the `Data` on them, and its edges' places among them.
        self._latest: tuple[Tensor, Any, Tensor] | None = None

    def without_graph(self, x: Tensor) -> Any:
        """The sample or the stage that `x` belongs to. An attacker may have added nodes."""
        samples = [self.runner.sample, *(copy.copy(stage).to(x.device) for stage in self._stages)]
        fitting = [one for one in samples if one.num_nodes == len(x)]
        fitting = fitting or [one for one in samples if torch.equal(one.x, x[: one.num_nodes])]
        sample = fitting[0]
        if len(x) > sample.num_nodes:
            sample = with_nodes(sample, sp.csr_array(x[sample.num_nodes :].detach().cpu().numpy()))
        sample.x = x
        return sample

    def on_graph(self, x: Tensor, graph: WeightedEdges) -> tuple[Any, Tensor]:
        edge_index, weights = graph
        if not self._own_edges:
            return with_edges(self.without_graph(x), edge_index), weights
        if self._latest is None or self._latest[0] is not edge_index:
            data = _on_pairs(self.without_graph(x), edge_index)
            self._latest = edge_index, data, places_in(edge_index, data.edge_index, len(x))
        _, data, places = self._latest
        data = copy.copy(data)
        data.x = x
        return data, torch.cat([weights, weights.new_ones(1)])[places]  # the last is a self-loop's

    @cached_property
    def _is_directed(self) -> bool:
        return self._own_edges and has_one_way_edges(self.runner.sample)

    def accepts_operators(self) -> bool:
        return not self._is_directed and super().accepts_operators()


class ModuleBackbone(PyGBackbone):
    """Every training starts from a copy of the module, with the weights that it has.

    `ModuleNetwork` explains the fields.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    runner: ModuleRunner = Field(exclude=True)
    own_edges: bool = Field(False, exclude=True)
    stages: tuple[Any, ...] = Field((), exclude=True)

    def model(self, features: int, classes: int) -> nn.Module:
        return plain_copy(self.runner.model)

    def trial(self) -> ModuleRunner:
        return self.runner

    @property
    def receptive_field(self) -> None:
        return None  # the caller states it, as `hops`

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        runner = self.runner.on(self.runner.sample, self.model(features, classes))
        seed = int(init.rng.integers(2**31))
        return ModuleNetwork(runner, seed, own_edges=self.own_edges, stages=self.stages)
