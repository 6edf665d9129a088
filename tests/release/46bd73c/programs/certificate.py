import numpy as np

from lfr.defenses import Defense
from lfr.threats.certificate import Certificate


class NoEdges(Defense):
    def edge_filter(self, task):
        return lambda u, v: np.zeros(len(u), bool)

    def certificate(self):
        def radii(task, fit, nodes, local_budgets):
            return np.full(len(nodes), np.inf)

        return Certificate("any flips after the training", radii)
