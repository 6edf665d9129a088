"""Models that a release saved, with the logits that it gave. To pin a release:

cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH_TO_THIS_FILE NEW_FOLDER
"""

import sys
from pathlib import Path

import torch

from lfr import api, defenses
from lfr.models import GCN, SGC
from tests.robustness.models import Two, small_data

SMALL = GCN(hidden=4)
CASES = {
    "none": (defenses.NoDefense(), SGC()),
    "lfr": (defenses.LFR(d=20), SMALL),
    "jaccard_own": (defenses.Jaccard(threshold=0.05), Two),
    "svd_parallel": (defenses.SVD(rank=10), lambda: torch.nn.DataParallel(Two())),
    "gnnguard": (defenses.GNNGuard(variant="paper"), SMALL),
    "prognn": (defenses.ProGNN(epochs=3), SMALL),
    "lfr_screen": (defenses.LFRScreen(min_score=0.25, neighbour_weight=0.25), SMALL),
    "lfr_robust": (defenses.LFRRobust(strictness=1, neighbour_weight=1), SMALL),
}


def graphs(name):
    """The training graph's edges, and another's unless the defense predicts on no other."""
    edges = small_data().edge_index
    return [edges] if name == "prognn" else [edges, edges[:, edges.sum(0) % 7 > 0]]


def pin(folder):
    data, logits = small_data(), {}
    for name, (defense, backbone) in CASES.items():
        backbone = backbone() if callable(backbone) else backbone
        model = api.defend(data, defense, backbone, epochs=30).model
        model.save(folder / f"{name}.pt")
        logits[name] = torch.stack([model(data.x, edges) for edges in graphs(name)])
    torch.save(logits, folder / "logits.pt")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
