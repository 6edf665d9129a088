"""How far Pro-GNN's learned graph moves when products stand in for the decomposition.

`python -m scripts.check_shrinkage` trains 100 epochs in each way on three graphs of unlike norms.
"""

import os
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from lfr.core.graph import Graph
from lfr.data import Catalogued, Demo
from lfr.data.splits import stratified_split
from lfr.defenses import ProGNN, prognn
from lfr.models import GCN
from lfr.numerics.shrinkage import by_products
from lfr.spectrum.dominant import truncate
from lfr.training import Task

#: Whole graphs would take hours on a CPU.
EPOCHS, NODES = 100, 500


def core_of(name: str) -> Graph:
    """The nodes that weigh most in A's leading eigenvector, and so keep nearly all its norm."""
    mirror = os.getenv("LFR_DATA_MIRROR")
    graph = Catalogued(source=name).load(Path("data"), Path(mirror) if mirror else None)
    weights = np.abs(truncate(graph.adjacency, 1)[1][:, 0])
    return graph.subgraph(np.sort(np.argsort(-weights, kind="stable")[:NODES]))


def learned(graph: Graph, dtype: torch.dtype | None) -> torch.Tensor:
    """S after the training: by products in `dtype`, or else exact."""
    settings = ProGNN(shrinkage="products" if dtype else "eigh", smoothness=1e-3)
    run = prognn.ProGNNRun(settings, Task.of([graph], stratified_split(graph), GCN(hidden=16)))
    with mock.patch.object(prognn, "by_products", partial(by_products, dtype=dtype)):
        for epoch in range(EPOCHS):
            run.epoch(epoch)
    return run.structure.matrix


def main() -> None:
    print("graph, nodes, norm, and S's distance from the exact one, in float32 and float16")
    graphs = {name: core_of(name) for name in ("cora", "amazon_photo")}
    for name, graph in ({"demo": Demo(nodes=NODES).load()} | graphs).items():
        exact = learned(graph, None)
        errors = [learned(graph, dtype) - exact for dtype in (torch.float32, torch.float16)]
        shares = [f"{error.norm() / exact.norm():.2%}" for error in errors]
        norm = np.linalg.norm(graph.adjacency.toarray(), 2)
        print(name, graph.num_nodes, f"{norm:.1f}", *shares, flush=True)


if __name__ == "__main__":
    main()
