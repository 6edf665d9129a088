"""What a model's `hops` save on a large graph: scoring one node, and auditing one target."""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from lfr import api
from lfr.attacks import PGD
from lfr.defenses import Jaccard, LFRCertified, NoDefense

CLASSES, FEATURES, DEGREE = 4, 64, 10


def planted_graph(size: int, *, binary: bool = False) -> Data:
    """Four in five edges lie within a class."""
    torch.manual_seed(0)
    y = torch.arange(size) % CLASSES
    u, v = torch.randint(size, (2, size * DEGREE // 2))
    v = torch.where(torch.rand(len(u)) < 0.8, v // CLASSES * CLASSES + y[u], v) % size
    x = torch.randn(size, FEATURES) + 0.25 * torch.randn(CLASSES, FEATURES)[y]
    part = torch.rand(size)
    return Data(
        (x > 1).float() if binary else x,
        to_undirected(torch.stack([u, v])[:, u != v], num_nodes=size),
        y=y,
        train_mask=part < 0.3,
        val_mask=(part >= 0.3) & (part < 0.5),
        test_mask=part >= 0.5,
    )


def seconds(action: Callable[[], Any], repeats: int = 1) -> float:
    """The least CPU time of so many runs."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        action()
        times.append(time.process_time() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    size = parser.parse_args().nodes
    logging.disable(logging.WARNING)
    for defense in (Jaccard(threshold=0.01), LFRCertified(weight=1), NoDefense()):
        data = planted_graph(size, binary=isinstance(defense, Jaccard))
        model = api.defend(data, defense, epochs=5).model
        is_right = model(data).argmax(1) == data.y
        target = int((is_right & data.test_mask).nonzero()[0])
        whole = seconds(partial(model, data), 3)
        one = seconds(partial(model.score, [target], data), 5)
        name = type(defense).__name__
        print(f"{name}: whole graph {whole:.3f} s, one node {one:.3f} s, {whole / one:.0f}x")
    rate = 20 / data.num_edges  # 10 flips
    audit = partial(api.evaluate, model, data, rate, targets=[target], attacks=[PGD(epochs=10)])
    near = seconds(partial(audit, progress=False))
    # With a `prepare`, the model's own hops are not taken for granted.
    whole = seconds(partial(audit, progress=False, prepare=lambda data: data))
    print(f"One target: whole graph {whole:.1f} s, neighbourhood {near:.1f} s, {whole / near:.0f}x")


if __name__ == "__main__":
    main()
