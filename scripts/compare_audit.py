"""Audit PyG's own GCN, GAT and GraphSAGE on Cora, beside PyG's PRBCDAttack on the same models.

PRBCD attacks the GCN directly. Its flips are transferred to the others, which take no edge weights.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.contrib.nn import PRBCDAttack
from torch_geometric.data import Data

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lfr import api
from lfr.data import Catalogued

RATE = 0.1


def accuracy(model: nn.Module, data: Any, edge_index: Tensor) -> float:
    right = model(data.x, edge_index).argmax(1) == data.y
    return float(right[data.test_idx].double().mean())


def trained(model: nn.Module, data: Any) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(100):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)[data.train_idx]
        nn.functional.cross_entropy(logits, data.y[data.train_idx]).backward()
        optimizer.step()
    return model.eval()


def toggled(data: Any, flips: Tensor) -> Tensor:
    both = torch.cat([data.edge_index, flips.T, flips.T.flip(0)], 1)
    edges, counts = both.unique(dim=1, return_counts=True)
    return edges[:, counts == 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the dataset cache")
    parser.add_argument("--mirror", type=Path, default=os.getenv("LFR_DATA_MIRROR") or None)
    options, dataset = parser.parse_args(), Catalogued(source="cora")
    graph = dataset.load(options.data, options.mirror)
    split = {
        f"{name}_idx": torch.tensor(part) for name, part in vars(dataset.divide(graph)).items()
    }
    x, y = torch.tensor(graph.features.toarray()), torch.tensor(graph.labels)
    data, sizes = (
        Data(x, graph.edge_index(), y=y, **split),
        (graph.num_features, 64, 2, graph.num_classes),
    )
    torch.manual_seed(0)
    models = [pyg.GCN(*sizes, 0.5), pyg.GAT(*sizes, 0.5, heads=8), pyg.GraphSAGE(*sizes, 0.5)]
    models = [trained(model, data) for model in models]
    peer = PRBCDAttack(models[0], 250_000, lr=2000, loss="tanh_margin", log=False)
    theirs, _ = peer.attack(x, data.edge_index, y, int(RATE * graph.num_edges), data.test_idx)
    print("model,clean,prbcd,worst,seconds")
    for model in models:
        started = time.perf_counter()
        audit = api.evaluate(model, data, rates=[RATE / 2, RATE], progress=False)
        seconds = time.perf_counter() - started
        if accuracy(model, data, toggled(data, audit.flips[RATE])) != audit.worst[RATE]:
            sys.exit("Error: the flips, applied by hand, give another accuracy.")
        figures = audit.clean, accuracy(model, data, theirs), audit.worst[RATE]
        print(
            type(model).__name__,
            *(f"{f:.3f}" for f in figures),
            f"{seconds:.0f}",
            sep=",",
            flush=True,
        )


if __name__ == "__main__":
    main()
