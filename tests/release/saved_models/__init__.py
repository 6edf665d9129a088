"""Models that a release saved, with the logits that it gave. To pin a release:

cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH_TO_THIS_FILE NEW_FOLDER
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch_geometric import transforms

from lfr import api, defenses
from lfr.models import GCN, SGC
from tests.robustness.models import GivesProbabilities, GivesTuple, NeedsWeights, Two, small_data

SMALL = GCN(hidden=4)


class ReadsAge(Two):
    def forward(self, x, edge_index, age):
        return super().forward(x * age[:, None], edge_index)


def with_weights(data):
    return data.update({"edge_weight": 1.0 + data.edge_index.sum(0) % 5})


def with_age(data):
    return data.update({"age": 1.0 + torch.arange(150) % 3})


def with_ids(data):
    return data.update({"n_id": 1000 + 7 * torch.arange(150)})


def without_features(data):
    del data.x
    return data.update({"num_nodes": 150})


@dataclass
class Case:
    defense: defenses.Defense
    backbone: object = SMALL  # or a function that makes the user's own module
    change: Callable = lambda data: data
    prepare: Callable | None = None

    def module(self):
        return self.backbone() if callable(self.backbone) else None

    def graphs(self):
        """The training graph, and another unless the defense predicts on no other."""
        data, other = small_data(), small_data()
        other.edge_index = data.edge_index[:, data.edge_index.sum(0) % 7 > 0]
        graphs = [data] if isinstance(self.defense, defenses.ProGNN) else [data, other]
        return [self.change(graph) for graph in graphs]


JACCARD = defenses.Jaccard(threshold=0.05)
CASES = {
    "none": Case(defenses.NoDefense(), SGC()),
    "lfr": Case(defenses.LFR(d=20)),
    "jaccard_own": Case(JACCARD, Two),
    "svd_parallel": Case(defenses.SVD(rank=10), lambda: torch.nn.DataParallel(Two())),
    "gnnguard": Case(defenses.GNNGuard(variant="paper")),
    "prognn": Case(defenses.ProGNN(epochs=3)),
    "lfr_screen": Case(defenses.LFRScreen(min_score=0.25, neighbour_weight=0.25)),
    "lfr_robust": Case(defenses.LFRRobust(strictness=1, neighbour_weight=1)),
    "lfr_certified": Case(defenses.LFRCertified(weight=1)),
    "lfr_certified_ids": Case(defenses.LFRCertified(weight=1), change=with_ids),
    "smoothed": Case(defenses.Smoothed(add=0.03, votes=12, samples=30)),
    "no_features": Case(defenses.NoDefense(), change=without_features),
    "own_weights": Case(JACCARD, NeedsWeights, with_weights),
    "own_probabilities": Case(JACCARD, GivesProbabilities),
    "own_tuple": Case(JACCARD, GivesTuple),
    "own_age": Case(JACCARD, ReadsAge, with_age, lambda data: data),
    "own_matrix": Case(JACCARD, Two, transforms.ToSparseTensor(layout=torch.sparse_csr)),
}


def pin(folder):
    logits = {}
    for name, case in CASES.items():
        torch.manual_seed(0)
        backbone = case.module() or case.backbone
        graphs = case.graphs()
        model = api.defend(graphs[0], case.defense, backbone, prepare=case.prepare, epochs=30).model
        model.save(folder / f"{name}.pt")
        logits[name] = torch.stack([model(graph) for graph in graphs])
    torch.save(logits, folder / "logits.pt")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
