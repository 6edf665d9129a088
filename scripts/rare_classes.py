"""Compare the default training on rare classes with PyG's class-weighted GCN."""

import itertools

import pandas as pd

from lfr import api
from tests.training.rare_graphs import STRENGTHS, rare_graph, weighted_gcn


def main() -> None:
    rows = []
    grid = itertools.product(STRENGTHS, (0.02, 0.05, 0.1), (4, 64), range(3))
    for seed, (signal, share, width, _) in enumerate(grid, 1000):
        data = rare_graph(seed, share, STRENGTHS[signal], width)
        theirs = weighted_gcn(data, hidden=128, epochs=200)
        rows.append({"signal": signal, "lfr": api.score(data).accuracy, "weighted GCN": theirs})
    table = pd.DataFrame(rows)
    table["difference"] = table["lfr"] - table["weighted GCN"]
    print(table.groupby("signal", sort=False).agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    main()
