"""A caller's module in the place of a backbone."""

from typing import Any

from pydantic import ConfigDict, Field
from torch import nn

from lfr.models import Network, PyGBackbone
from lfr.models.convention import copied
from lfr.models.foreign import Foreign
from lfr.models.layers import Initializer
from lfr.models.pyg import PyGNetwork
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU


class GivenModel(PyGBackbone):
    """Every training starts from a copy of the module, with the weights that it has."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    foreign: Foreign = Field(exclude=True)
    #: A `Data` to run on, in place of the undirected, simple graph.
    own_graph: Any = Field(None, exclude=True)

    def model(self, features: int, classes: int) -> nn.Module:
        return copied(self.foreign.model)

    def trial(self) -> Foreign:
        return self.foreign

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        model, seed = self.model(features, classes), int(init.rng.integers(2**31))
        with seeded_torch(seed, "weights", CPU):
            foreign = Foreign(model, self.foreign.sample, [classes])
        return PyGNetwork(model, features, seed, foreign, self.own_graph)
