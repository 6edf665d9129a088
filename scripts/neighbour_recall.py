"""How many of each node's ten nearest neighbours the index finds, and what the rest cost.

Name graphs to measure only those, as in `python -m scripts.neighbour_recall pubmed`.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest import mock

import faiss
import torch
from torch import Tensor

from lfr.core.graph import Graph, Split
from lfr.data import Catalogued, Dataset, Demo
from lfr.defenses import FeaturesOnly, LFRRobust, LFRScreen, embedding
from lfr.models import GCN
from lfr.numerics import neighbours
from lfr.training import Task

COUNT, SAMPLE = 10, 1000
#: Each with its seeds, and a smaller search than the usual one, in lists.
GRAPHS: dict[str, tuple[Dataset, int, int]] = {
    "pubmed": (Catalogued(source="pubmed"), 3, 1),
    "coauthor_cs": (Catalogued(source="coauthor_cs"), 3, 1),
    "demo": (Demo(nodes=200_000), 1, 32),
}
BACKBONE = GCN(hidden=32, epochs=60)
DEFENSES = {
    "features_only": FeaturesOnly(),
    "lfr_robust": LFRRobust(strictness=1, neighbour_weight=1),
    "lfr_screen": LFRScreen(min_score=0.1, neighbour_weight=0.25),
}

Search = Callable[[Tensor, int], tuple[Tensor, Tensor]]


def all_pairs(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `neighbours.exactly`, in blocks that suit 200,000 rows."""
    points = rows.contiguous().numpy()
    found = faiss.knn(points, points, count + 1, faiss.METRIC_INNER_PRODUCT)
    values, columns = map(torch.as_tensor, found)
    top = values.masked_fill(columns == torch.arange(len(rows))[:, None], -1.0).topk(count, 1)
    return top.values, columns.gather(1, top.indices)


def recall(rows: Tensor, found: Tensor) -> float:
    """`found` are the neighbours' similarities. One that ties with the last true one counts."""
    sample = torch.randperm(len(rows), generator=torch.manual_seed(0))[:SAMPLE]
    similarities = (rows[sample] @ rows.T).scatter_(1, sample[:, None], -1.0)
    return float((found[sample] >= similarities.topk(COUNT).values[:, -1:] - 1e-6).float().mean())


def measure(graph: Graph, split: Split, seeds: int, search: Search) -> str:
    recalls = []

    def noted(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        found = search(rows.detach(), count)
        if count == COUNT:
            recalls.append(recall(rows, found[0]))
        return found

    embedding._latest.cache_clear()
    clean, words = Task.of([graph], split, BACKBONE), []
    with mock.patch.object(embedding, "most_similar", noted):
        for name, defense in DEFENSES.items():
            fits = [defense.fit(replace(clean, seed=seed)) for seed in range(seeds)]
            right = [fit.predictions[0][split.test] == graph.labels[split.test] for fit in fits]
            words.append(f"{name} {fmean(one.mean() for one in right):.4f}")
    return f"recall {recalls[0]:.2f}, {', '.join(words)}"


def main() -> None:
    mirror = Path(folder) if (folder := os.getenv("LFR_DATA_MIRROR")) else None
    for name in sys.argv[1:] or GRAPHS:
        dataset, seeds, fewer = GRAPHS[name]
        graph = dataset.load(Path("data"), mirror)
        split = dataset.divide(graph)
        print(f"{name}, all pairs: {measure(graph, split, seeds, all_pairs)}", flush=True)
        for lists in (neighbours.lists_probed(graph.num_nodes), fewer):
            with mock.patch.object(neighbours, "lists_probed", return_value=lists):
                found = measure(graph, split, seeds, neighbours.approximately)
            print(f"{name}, {lists} list(s): {found}", flush=True)


if __name__ == "__main__":
    main()
