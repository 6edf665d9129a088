"""Time an epoch of each backbone under each defense, beside its bare matrix products.

With --against, another checkout trains the same models in turn with this one.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, os.getenv("LFR_CHECKOUT", str(ROOT)))

# Only names that every release has, since the other checkout runs this file too.
from lfr.data import Catalogued  # noqa: E402
from lfr.defenses import LFR, SVD, GNNGuard, Jaccard, NoDefense  # noqa: E402
from lfr.models import GCN, GCNII, SGC, GraphUNet, JKNet  # noqa: E402
from lfr.spectrum.source import Spectra  # noqa: E402
from lfr.store import Store  # noqa: E402
from lfr.training import Task  # noqa: E402

BACKBONES: dict[str, Any] = {
    "gcn": GCN,
    "jknet": JKNet,
    "sgc": SGC,
    "graph_unet": GraphUNet,
    "gcnii": GCNII,
}
DEFENSES = {
    "none": NoDefense(),
    "jaccard": Jaccard(threshold=0.02),
    "svd": SVD(rank=50),
    "gnnguard": GNNGuard(cut=0.1),
    "lfr": LFR(d=5),
}
PRODUCTS = ("mm.", "mm_.", "_linear_pointwise", "_embedding_bag")


class ProductClock(TorchDispatchMode):
    seconds = 0.0

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            started, result = time.perf_counter(), function(*args, **kwargs)
            self.seconds += time.perf_counter() - started
            return result

        return call

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = any(name in str(func) for name in PRODUCTS)
        return (self.timed(func) if is_product else func)(*args, **(kwargs or {}))


def measure(options: argparse.Namespace, dataset: Any, backbone: str, defense: str) -> dict:
    torch.set_num_threads(1)
    source = Catalogued(source=dataset, largest_component=dataset == "amazon_photo")
    graph = source.load(options.data, options.mirror)
    split, spectra = source.divide(graph), Spectra(cache=Store(options.out).arrays)

    def fit(epochs: int) -> Any:
        settings = BACKBONES[backbone](epochs=epochs)
        return DEFENSES[defense].fit(Task.of([graph], split, settings, spectra=spectra))

    fit(2)
    started, right = time.perf_counter(), fit(options.epochs).predictions[0] == graph.labels
    found = {"ms": time.perf_counter() - started}
    if "LFR_CHECKOUT" not in os.environ:
        from lfr.numerics import kernels  # noqa: PLC0415

        with ProductClock() as clock:
            for name in ("tiled_product", "pair_dots"):
                setattr(kernels, name, clock.timed(getattr(kernels, name)))
            fit(options.epochs)
        found["products_ms"] = clock.seconds
    per_epoch = {name: 1000 * seconds / options.epochs for name, seconds in found.items()}
    return per_epoch | {"accuracy": right[split.test].mean()}


def in_process(case: tuple[str, ...], checkout: Path | None = None) -> dict:
    env = os.environ | ({"LFR_CHECKOUT": str(checkout.resolve())} if checkout else {})
    command = [sys.executable, __file__, *sys.argv[1:], "--case", *case]
    return json.loads(subprocess.check_output(command, env=env))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["pubmed"])
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=BACKBONES)
    parser.add_argument("--defenses", nargs="+", choices=DEFENSES, default=DEFENSES)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--against", type=Path, help="a checkout of another commit")
    parser.add_argument("--out", type=Path, default=Path("outputs"), help="for the spectra")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the dataset cache")
    parser.add_argument("--mirror", type=Path, default=os.getenv("LFR_DATA_MIRROR") or None)
    parser.add_argument("--case", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(measure(options, *options.case)))
        return
    rows = {}
    for case in product(options.datasets, options.backbones, options.defenses):
        theirs = in_process(case, options.against) if options.against else {}
        rows[case] = in_process(case) | {f"their_{name}": v for name, v in theirs.items()}
    table = pd.DataFrame(rows).T.rename_axis(["dataset", "backbone", "defense"])
    means = table.groupby(["dataset", "defense"]).mean()
    if options.against:
        table, means = (part.assign(ratio=part.their_ms / part.ms) for part in (table, means))
    print(table.round(4).to_string(), "Over the backbones:", means.round(4).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
