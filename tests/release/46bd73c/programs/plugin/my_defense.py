import numpy as np

from lfr.core.graph import PairTest
from lfr.defenses import Defense
from lfr.numerics.similarity import overlap
from lfr.training import Task


class Triangles(Defense):
    """Keep the edges whose ends share at least `min_shared` neighbours."""

    min_shared: int = 1

    def edge_filter(self, task: Task) -> PairTest:
        def stays(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            return overlap(task.graphs[0].adjacency, u, v) >= self.min_shared

        return stays
