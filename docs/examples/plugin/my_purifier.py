import torch
from torch.nn.functional import leaky_relu, normalize, softplus
from torch_geometric.nn import GCNConv

from lfr.core.graph import Graph
from lfr.defenses import Defense
from lfr.training import Task


class Purifier(Defense):
    least: float = 0.3  # the cosine of its ends that an edge needs to stay

    def pretrain(self, task: Task) -> dict:
        graph = task.graphs[0]
        x, edges = torch.tensor(graph.features.toarray()), graph.edge_index()
        encoder = GCNConv(graph.num_features, 32)
        adam = torch.optim.Adam(encoder.parameters(), 0.005)
        for _ in range(30):  # tell the real nodes from those with shuffled features
            real, fake = (leaky_relu(encoder(h, edges)) for h in (x, x[torch.randperm(len(x))]))
            summary = real.mean(0).sigmoid()
            adam.zero_grad()
            (softplus(-real @ summary) + softplus(fake @ summary)).mean().backward()
            adam.step()
        return encoder.state_dict()

    def purify(self, state: dict, graph: Graph) -> torch.Tensor:
        x, edges = torch.tensor(graph.features.toarray()), graph.edge_index()
        encoder = GCNConv(graph.num_features, 32).requires_grad_(False)
        encoder.load_state_dict(state)
        z = leaky_relu(encoder(x, edges))
        z = normalize(z - z.mean(0))
        alike = (z[edges[0]] * z[edges[1]]).sum(1) > self.least
        nearest = (z @ z.T).fill_diagonal_(-1).argmax(1)  # each node also gets an edge to this one
        return torch.cat([edges.T[alike], torch.stack([torch.arange(len(z)), nearest], 1)])
