"""A poisoned graph that someone else made."""

from pathlib import Path
from typing import Any

import scipy.sparse as sp

from lfr.attacks.base import GlobalAttack, Scene
from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph
from lfr.data.matrices import read_adjacency
from lfr.runtime.files import content_digest


class Precomputed(GlobalAttack):
    """`path` is an `.npz` adjacency over the same nodes, in the same order."""

    path: Path

    seeded = False

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"path": content_digest(self.path)}

    def _adjacency(self, graph: Graph) -> sp.csr_array:
        adjacency = read_adjacency(self.path)
        if adjacency.shape[0] != graph.num_nodes:
            raise InputError(
                f"attack.path {self.path} has {adjacency.shape[0]} nodes, but the dataset has "
                f"{graph.num_nodes}. Use the graph that it was made for; published poisoned "
                "graphs usually need dataset.largest_component=true."
            )
        return adjacency

    def check(self, graph: Graph) -> None:
        self._adjacency(graph)

    def perturb(self, scene: Scene) -> Flips:
        return Flips.between(scene.graph.adjacency, self._adjacency(scene.graph))
