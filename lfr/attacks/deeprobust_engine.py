"""DeepRobust's Nettack and MetaApprox, given this project's surrogate and returning flips."""

import contextlib
import functools
import importlib
import io
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.attacks.base import AttackContext
from lfr.attacks.degree_test import THRESHOLD
from lfr.attacks.surrogate import HIDDEN, Surrogate
from lfr.core.graph import Flips, Graph
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU

#: The module whose names each package's other modules import from the package itself.
_BASE_MODULES = {
    "targeted_attack": "base_attack",
    "global_attack": "base_attack",
    "defense": "gcn",
    "data": "dataset",
}


@functools.cache
def load(package: str, module: str) -> Any:
    """`deeprobust.graph.<package>.<module>`, without the package's `__init__`.

    That imports torch_scatter and torch_sparse, which the modules used here never need.
    """
    name = f"deeprobust.graph.{package}"
    if name in sys.modules:
        return importlib.import_module(f"{name}.{module}")
    stand_in = sys.modules[name] = ModuleType(name)
    try:
        stand_in.__path__ = [
            str(Path(importlib.import_module("deeprobust").__path__[0], "graph", package))
        ]
        base = vars(importlib.import_module(f"{name}.{_BASE_MODULES[package]}"))
        vars(stand_in).update({key: base[key] for key in base if not key.startswith("_")})
        return importlib.import_module(f"{name}.{module}")
    finally:
        del sys.modules[name]


def as_model(surrogate: Surrogate, device: torch.device = CPU) -> SimpleNamespace:
    """All that DeepRobust's attacks read from their surrogate GCN."""
    features, classes = len(surrogate.first), surrogate.second.shape[1]
    return SimpleNamespace(
        gc1=SimpleNamespace(weight=torch.as_tensor(surrogate.first).double()),
        gc2=SimpleNamespace(weight=torch.as_tensor(surrogate.second).double()),
        output=torch.eye(classes)[surrogate.predictions].to(device),
        nfeat=features,
        nclass=classes,
        hidden_sizes=[HIDDEN],
        with_relu=False,
    )


def nettack(
    graph: Graph, surrogate: Surrogate, target: int, budget: int, *, degree_test: bool = True
) -> Flips:
    attack = load("targeted_attack", "nettack").Nettack(as_model(surrogate), graph.num_nodes)
    adjacency = sp.csr_matrix(graph.adjacency, dtype=np.float64)
    cutoff = THRESHOLD if degree_test else np.inf
    features = sp.csr_matrix(graph.features)
    attack.attack(
        features, adjacency, graph.labels, target, budget, ll_cutoff=cutoff, verbose=False
    )
    # It may flip a pair back, which leaves no flip.
    pairs = [tuple(sorted(pair)) for pair in attack.structure_perturbations]
    return Flips.of([pair for pair in dict.fromkeys(pairs) if pairs.count(pair) % 2])


def meta_approx(
    context: AttackContext, surrogate: Surrogate, steps: int, lr: float, *, exact: bool = False
) -> Any:
    module = load("global_attack", "mettack")
    attack = (module.Metattack if exact else module.MetaApprox)(
        as_model(surrogate, context.device),
        context.graph.num_nodes,
        device=context.device,
        lambda_=0,
        train_iters=steps,
        lr=lr,
    )
    return attack.to(context.device)


def run_meta_approx(
    attack: Any, context: AttackContext, budget: int, *, degree_test: bool = False
) -> Flips:
    graph, train = context.graph, context.split.train
    unlabelled = np.setdiff1d(np.arange(graph.num_nodes), train)
    labels = graph.with_labels_of(train).labels.clip(min=0)
    dense = graph.features.toarray(), graph.adjacency.toarray()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        attack.attack(*dense, labels, train, unlabelled, budget, ll_constraint=degree_test)
    return Flips.between(graph.adjacency, sp.csr_array(attack.modified_adj.cpu().numpy()))


def mettack(
    context: AttackContext,
    surrogate: Surrogate,
    budget: int,
    *,
    steps: int,
    lr: float,
    degree_test: bool,
) -> Flips:
    with seeded_torch(context.seed, "deeprobust", context.device):
        attack = meta_approx(context, surrogate, steps, lr)
        return run_meta_approx(attack, context, budget, degree_test=degree_test)
