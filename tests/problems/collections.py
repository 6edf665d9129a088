import numpy as np
import torch
from torch_geometric.data import Data

from lfr.data import Files


def small_graphs(count=30, seed=0):
    """Rings with chords. Class 1 has more nodes of the second kind."""
    rng, graphs = np.random.default_rng(seed), []
    for index in range(count):
        size, label = int(rng.integers(6, 12)), index % 2
        pairs = {(node, node + 1) for node in range(size - 1)} | {(0, size - 1)}
        pairs |= {tuple(sorted(rng.choice(size, 2, replace=False).tolist())) for _ in range(4)}
        edges = torch.tensor(sorted(pairs)).T
        kinds = torch.tensor(rng.random(size) < (0.3, 0.7)[label]).long()
        x = torch.eye(2)[kinds]
        graphs.append(Data(x, torch.cat([edges, edges.flip(0)], 1), y=torch.tensor([label])))
    return graphs


def tu_texts(graphs):
    starts = np.cumsum([1, *(graph.num_nodes for graph in graphs)])
    edges = torch.cat([g.edge_index + int(s) for g, s in zip(graphs, starts, strict=False)], 1)
    lines = {
        "A": [f"{u}, {v}" for u, v in edges.T.tolist()],
        "graph_indicator": [n for n, graph in enumerate(graphs, 1) for _ in graph.x],
        "graph_labels": [2 * int(graph.y) - 1 for graph in graphs],
        "node_labels": [kind for graph in graphs for kind in graph.x.argmax(1).tolist()],
    }
    return {part: "".join(f"{line}\n" for line in own) for part, own in lines.items()}


def write_tu(folder, texts, encoding="utf-8"):
    folder.mkdir(parents=True, exist_ok=True)
    for part, text in texts.items():
        (folder / f"TOY_{part}.txt").write_bytes(text.encode(encoding))
    return folder


def load_tu(folder, **options):
    return Files(path=folder, format="tu", **options).load()
