"""How many of each node's ten nearest neighbours by features the approximate index finds."""

import os
from pathlib import Path

import torch
from torch import Tensor

from lfr.data import Catalogued, Demo
from lfr.defenses.embedding import embed
from lfr.numerics.neighbours import approximately

COUNT, SAMPLE = 10, 1000


def found_and_best(rows: Tensor, sample: int = SAMPLE) -> tuple[Tensor, Tensor]:
    """The similarities [sample, COUNT] of the index's neighbours, and of the true ones."""
    columns = approximately(rows, COUNT)[1][:sample]
    similarities = (rows[:sample] @ rows.T).fill_diagonal_(-1)
    return similarities.gather(1, columns), similarities.topk(COUNT).values


def recall(found: Tensor, best: Tensor) -> float:
    """A neighbour that ties with the last true one counts."""
    return float((found >= best[:, -1:] - 1e-6).float().mean())


def main() -> None:
    mirror = Path(folder) if (folder := os.getenv("LFR_DATA_MIRROR")) else None
    datasets = {name: Catalogued(source=name) for name in ("pubmed", "coauthor_cs")}
    for name, dataset in (
        datasets | {f"demo {n}": Demo(nodes=n) for n in (20_000, 200_000)}
    ).items():
        rows = embed(dataset.load(Path("data"), mirror).features)
        found, best = found_and_best(
            rows[torch.randperm(len(rows), generator=torch.manual_seed(0))]
        )
        print(
            f"{name}: recall {recall(found, best):.3f}, similarity {found.sum() / best.sum():.3f}"
        )


if __name__ == "__main__":
    main()
