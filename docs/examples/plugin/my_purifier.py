import numpy as np
import torch
from torch.nn.functional import leaky_relu, normalize, softplus

from lfr.core.graph import Graph
from lfr.defenses import Defense
from lfr.training import Task


def embedded(weight: torch.Tensor, x: torch.Tensor, graph: Graph) -> torch.Tensor:
    h = x @ weight
    u, v = graph.edge_index()
    return leaky_relu(h.index_add(0, u, h[v]) / torch.tensor(graph.degrees + 1)[:, None])


class Purifier(Defense):
    """Keep the edges whose ends an encoder finds alike, and join each node to its nearest."""

    least: float = 0.3

    def pretrain(self, task: Task) -> torch.Tensor:
        graph = task.graphs[0]
        x = torch.tensor(graph.features.toarray())
        weight = torch.nn.init.xavier_uniform_(torch.empty(x.shape[1], 32)).requires_grad_()
        adam = torch.optim.Adam([weight], 0.005)
        for _ in range(30):  # tell the real nodes from those with shuffled features
            real = embedded(weight, x, graph)
            fake = embedded(weight, x[torch.randperm(len(x))], graph)
            summary = real.mean(0).sigmoid()
            adam.zero_grad()
            (softplus(-real @ summary) + softplus(fake @ summary)).mean().backward()
            adam.step()
        return weight.detach()

    def purify(self, state: torch.Tensor, graph: Graph) -> np.ndarray:
        z = embedded(state, torch.tensor(graph.features.toarray()), graph)
        z = normalize(z - z.mean(0))
        u, v = graph.edges.T
        alike = (z[u] * z[v]).sum(1).numpy() > self.least
        nearest = (z @ z.T).fill_diagonal_(-1).argmax(1)
        return np.concatenate([graph.edges[alike], np.c_[np.arange(len(z)), nearest]])
