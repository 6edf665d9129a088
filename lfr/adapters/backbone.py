"""A caller's module in the place of a backbone."""

from typing import Any

from pydantic import ConfigDict, Field
from torch import nn

from lfr.adapters.model import ModelAdapter
from lfr.adapters.wrappers import plain_copy
from lfr.models import Network, PyGBackbone
from lfr.models.layers import Initializer
from lfr.models.pyg import PyGNetwork
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU


class ModuleBackbone(PyGBackbone):
    """Every training starts from a copy of the module, with the weights that it has."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    #: Its sample is the caller's graph, whose edges lend their attributes to the defense's.
    adapter: ModelAdapter = Field(exclude=True)
    #: Run on the caller's own edges, in place of the undirected, simple graph.
    own_edges: bool = Field(False, exclude=True)
    #: Under an inductive problem: the sample's subgraphs for training and for validation.
    parts: tuple[Any, ...] = Field((), exclude=True)

    def model(self, features: int, classes: int) -> nn.Module:
        return plain_copy(self.adapter.model)

    def trial(self) -> ModelAdapter:
        return self.adapter

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        model, seed = self.model(features, classes), int(init.rng.integers(2**31))
        with seeded_torch(seed, "weights", CPU):
            adapter = ModelAdapter(model, self.adapter.sample, [classes], self.adapter.inputs)
        return PyGNetwork(adapter, seed, on_sample=True, own_edges=self.own_edges, parts=self.parts)
