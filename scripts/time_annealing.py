"""The time of one call of annealing against each model, on Cora's new nodes.

Name models to time only those, as in `python -m scripts.time_annealing svd garnet`.
"""

import os
import sys
from pathlib import Path

from lfr.attacks import Anneal
from lfr.data import Catalogued
from lfr.defenses import (
    GARNET,
    GPRGAE,
    SVD,
    Defense,
    GNNGuard,
    Jaccard,
    LFRRobust,
    LFRScreen,
    NoDefense,
)
from lfr.models import APPNP, GAT, GCN, RUNG, Backbone, SoftMedian
from lfr.problems.inductive import InductiveInstance, InductiveProblem
from lfr.robustness import DefendedVictim
from lfr.robustness.assessment import find_flips

#: Each with enough calls for a few seconds.
MODELS: dict[str, tuple[Backbone, Defense, int]] = {
    "gcn": (GCN(), NoDefense(), 2000),
    "appnp": (APPNP(), NoDefense(), 2000),
    "jaccard": (GCN(), Jaccard(threshold=0.01), 2000),
    "gat": (GAT(), NoDefense(), 600),
    "rung": (RUNG(), NoDefense(), 600),
    "gnnguard": (GCN(), GNNGuard(cut=0.05), 600),
    "lfr_robust": (GCN(), LFRRobust(strictness=1, neighbour_weight=1), 200),
    "soft_median": (SoftMedian(), NoDefense(), 60),
    "lfr_screen": (GCN(), LFRScreen(min_score=0.1, neighbour_weight=0.25), 60),
    "svd": (GCN(), SVD(rank=50), 60),
    "garnet": (GCN(), GARNET(dimensions=150, with_features=False), 20),
    "garnet_with_features": (GCN(), GARNET(dimensions=50, with_features=True), 20),
    "gpr_gae": (GCN(), GPRGAE(epochs=1), 20),  # a call takes as long after any training
}


def main() -> None:
    mirror = Path(folder) if (folder := os.getenv("LFR_DATA_MIRROR")) else None
    graph = Catalogued(source="cora", largest_component=True).load(Path("data"), mirror)
    problem = InductiveInstance(graph, InductiveProblem().drawn(graph, 0))
    for name in sys.argv[1:] or MODELS:
        backbone, defense, calls = MODELS[name]
        victim = DefendedVictim(problem, defense, problem.task(backbone))
        find_flips(victim, Anneal(calls=1, start="none"))  # this trains and compiles
        attacked = find_flips(victim, Anneal(calls=calls, start="none"))
        rate = (attacked.moves or 0) / attacked.seconds
        print(f"{name}: {1000 * attacked.seconds / calls:.1f} ms a call, {rate:.0f} moves a second")


if __name__ == "__main__":
    main()
