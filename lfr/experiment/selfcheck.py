"""Every path that runs on a device, beside a reference, on a generated graph.

A GPU's reference is the CPU. The CPU's is its own plain arithmetic, where it has a faster form.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.attacks import Attack
from lfr.core.errors import Skipped, first_line
from lfr.core.graph import Flips, normalize
from lfr.core.protocol import Protocol
from lfr.data import Demo
from lfr.defenses import LFR, Defense, GNNGuard, NoDefense, ProGNN
from lfr.defenses.tuning import candidates, fitted
from lfr.experiment.discovery import every_method
from lfr.models import GCN, Backbone
from lfr.models.layers import Dropout, Features
from lfr.numerics.dense import matmul
from lfr.numerics.rows import Rows
from lfr.numerics.shrinkage import ERROR, by_eigh, by_products
from lfr.numerics.sparse import SparseMatrix
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim
from lfr.robustness.assessment import find_flips
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.runtime.resources import CPU, full_precision
from lfr.spectrum.basis import Basis, laplacian
from lfr.spectrum.chebyshev import lowest_by_filtering
from lfr.spectrum.solve import lowest_eigenpairs
from lfr.spectrum.source import Spectra
from lfr.spectrum.twins import lowest_by_merging
from lfr.training import Task

NODES, EPOCHS, COMPONENTS = 1000, 6, 40
#: Relative differences. Adam and discrete choices amplify rounding, and one product does not.
ONE_PRODUCT, ITERATED, TRAINED = 1e-5, 2e-3, 2e-2

#: For every method that has them, so that it takes a moment.
QUICK: dict[str, Any] = {"epochs": EPOCHS, "d": 10, "smoothness": 1e-3}
QUICK |= {"votes": 20, "warm_up": EPOCHS - 1}
QUICK_ATTACKS: dict[str, Any] = {"rate": 0.005, "epochs": 3, "steps": 3, "block_size": 3000}
QUICK_ATTACKS |= {"targets": 2, "stages": 2, "queries": 2, "calls": 4, "start": "none"}
#: Settings under which a built-in runs other code.
VARIANTS = {
    "gnnguard, paper": GNNGuard(variant="paper"),
    "lfr, polynomial": LFR(d=10, basis="polynomial", order=4),
    "prognn, products": ProGNN(epochs=2, shrinkage="products"),
}

#: (device, whether to use plain arithmetic) → a result.
Compute = Callable[[torch.device, bool], Tensor]


@dataclass(frozen=True)
class Finding:
    name: str
    difference: float | None = None
    tolerance: float = 0.0
    speed_up: float = math.nan
    error: str = ""

    @property
    def passed(self) -> bool:
        return not self.error and (self.difference is None or self.difference <= self.tolerance)

    def __str__(self) -> str:
        detail = self.error
        if self.difference is not None:
            detail = f"difference {self.difference:.0e} (up to {self.tolerance:.0e})"
            detail += f"  speed-up {self.speed_up:.1f}x"
        return f"{'ok' if self.passed else 'FAILED':7}{self.name:36}{detail}".rstrip()


def _noise(device: torch.device, *shape: int) -> Tensor:
    return torch.as_tensor(generator(0, "check").standard_normal(shape, np.float32), device=device)


def _with_gradient(result: Tensor, *inputs: Tensor) -> Tensor:
    gradients = torch.autograd.grad(result, inputs, _noise(result.device, *result.shape))
    return torch.cat([part.flatten() / math.sqrt(part.numel()) for part in (result, *gradients)])


class _Cases:
    def __init__(self) -> None:
        self.graph = Demo(nodes=NODES).load()
        self.split = Demo().divide(self.graph)
        self.poisoned = [self.graph.flip(Flips.of((node, NODES - 1 - node))) for node in range(3)]

    def task(self, device: torch.device, backbone: Backbone | None = None) -> Task:
        settings, last = backbone or GCN(epochs=EPOCHS), Protocol(scored="last")
        options = {"device": device, "protocol": last, "spectra": Spectra(device)}
        return Task.of([self.graph], self.split, settings, **options)

    def victim(self, defense: Defense, device: torch.device) -> DefendedVictim:
        return DefendedVictim(NodeInstance(self.graph, self.split), defense, self.task(device))

    def sparse_product(self, width: int, device: torch.device, plain: bool) -> Tensor:
        matrix = SparseMatrix(normalize(self.graph.adjacency, 1), device)
        values, h = matrix.values.requires_grad_(), _noise(device, 1, NODES, width).requires_grad_()
        entries = matrix.pattern.rows, matrix.pattern.columns
        left = h.new_zeros(NODES, NODES).index_put(entries, values) if plain else matrix
        return _with_gradient(left @ h, values, h)

    def product_over_nan(self, device: torch.device, plain: bool) -> Tensor:
        """Sparse products write into uninitialised memory, which beta = 0 must not read."""
        matrix, h = SparseMatrix(self.graph.adjacency, device).csr, _noise(device, NODES, 8)
        out = h.new_full(h.shape, 0.0 if plain else math.nan)
        return torch.addmm(out, matrix, h, beta=0, out=out)

    def shrinkage(self, device: torch.device, plain: bool) -> Tensor:
        """What is taken off the adjacency."""
        given = torch.as_tensor(self.graph.adjacency.toarray(), device=device)
        shrunk = given.clone()
        (by_eigh if plain else by_products)(shrunk, 0.015)
        return given - shrunk

    def feature_product(self, device: torch.device, plain: bool) -> Tensor:
        x = Features(self.graph.features, 1, device).at(Rows.all(NODES, device))
        weight = _noise(device, 1, self.graph.num_features, 128).requires_grad_()
        return _with_gradient((x.dense if plain else x) @ weight, weight)

    def dense_product(self, device: torch.device, plain: bool) -> Tensor:
        left, right = (_noise(device, 1, rows, 128).requires_grad_() for rows in (NODES, 128))
        return _with_gradient((torch.matmul if plain else matmul)(left, right), left, right)

    def dropout(self, device: torch.device, plain: bool) -> Tensor:
        drop, h = Dropout(0.5, generator(0, "check"), device), _noise(device, 1, NODES, 128)
        return drop(h, None if plain else Rows.all(NODES, device))

    def training(
        self,
        backbone: Backbone | None,
        defense: Defense,
        stacked: bool,
        device: torch.device,
        plain: bool,
    ) -> Tensor:
        task = replace(self.task(device, backbone), all_rows=plain)
        if not stacked:
            return fitted(defense, task).logits
        graphs = Task.of(self.poisoned, self.split, task.backbone).graphs
        stacks = [[graph] for graph in graphs] if plain else [graphs]
        return torch.cat([defense.fit(replace(task, graphs=stack)).logits for stack in stacks])

    def spectrum(self, solver: str, device: torch.device, plain: bool) -> Tensor:
        """A filter of the low band, on noise. It does not depend on the choice of basis."""
        graph = self.poisoned[0]
        operator, basis = laplacian(graph.adjacency), None
        if plain:
            values, vectors = torch.linalg.eigh(torch.as_tensor(operator.toarray()))
            basis = Basis(values.float(), vectors.float()).take(slice(COMPONENTS))
        elif solver == "dense":
            basis = lowest_eigenpairs(graph.adjacency, COMPONENTS, device)
        elif solver == "update":
            basis = Spectra(device, near=self.graph).lowest(graph, COMPONENTS)
        else:
            solve = lowest_by_filtering if solver == "filtered" else lowest_by_merging
            basis = solve(operator, COMPONENTS, device)
        if basis is None:
            raise ArithmeticError("it did not converge")
        values, vectors = basis.values.cpu(), basis.vectors.cpu()
        return vectors * (values[-1] - values) @ (vectors.T @ _noise(CPU, NODES, 8))

    def meta_gradient(self, device: torch.device, plain: bool) -> Tensor:
        from lfr.attacks.meta import gradient, poisoner  # noqa: PLC0415  Numba is slow to import.

        graph, dtype = self.graph, torch.float64 if plain else torch.float32
        compute = gradient.MetaGradient(graph, self.split.train, graph.labels, 20, device, dtype)
        nodes = torch.arange(NODES, device=device)
        factors = compute(graph.adjacency, *poisoner.initial_weights(graph, 0, 0), 0.01)
        return factors.between(nodes, nodes)

    def edge_gradient(self, defense: Defense, device: torch.device, plain: bool) -> Tensor:
        edges = self.graph.edge_index().to(device)
        weights = torch.ones(edges.shape[1], device=device, requires_grad=True)
        return _with_gradient(self.victim(defense, device).relaxed()(edges, weights), weights)

    def attack(self, method: Attack, device: torch.device, plain: bool) -> Tensor:
        """The loss that the flips cause: a near tie may change a flip, and hardly the harm."""
        flips = find_flips(self.victim(NoDefense(), device), method).flips[0]
        logits = self.victim(NoDefense(), CPU).logits(flips)[:NODES]
        return torch.nn.functional.cross_entropy(logits, torch.as_tensor(self.graph.labels))

    def all(self, plug_ins: Sequence[str], *, on_gpu: bool) -> Iterator[tuple[str, Compute, float]]:
        for width in (8, 128):
            yield f"sparse product, {width} wide", partial(self.sparse_product, width), ONE_PRODUCT
        yield "sparse product over NaN", self.product_over_nan, ONE_PRODUCT
        yield "shrinkage by products", self.shrinkage, 2 * ERROR
        yield "feature product", self.feature_product, ONE_PRODUCT
        yield "dense product", self.dense_product, ONE_PRODUCT
        yield "dropout", self.dropout, 0.0
        models: dict[str, tuple[Backbone | None, Defense]] = {}
        for name, backbone in every_method("backbone", plug_ins, **QUICK).items():
            models[f"backbone {name}"] = backbone, NoDefense()
        # The last candidate does the most.
        defenses = every_method("defense", plug_ins, **QUICK) | VARIANTS
        defenses = {name: candidates(defense)[-1] for name, defense in defenses.items()}
        models |= {f"defense {name}": (None, defense) for name, defense in defenses.items()}
        for name, (backbone, defense) in models.items():
            yield name, partial(self.training, backbone, defense, False), TRAINED
            if (backbone or GCN).stackable and defense.traits.training.stackable:
                yield f"{name}, stacked", partial(self.training, backbone, defense, True), TRAINED
        for solver in ("dense", "filtered", "merged", "update"):
            yield f"spectrum, {solver}", partial(self.spectrum, solver), ITERATED
        yield "Mettack's gradient", self.meta_gradient, ITERATED
        for name, defense in defenses.items() if on_gpu else ():
            yield f"edge gradient, {name}", partial(self.edge_gradient, defense), TRAINED
        for name, method in every_method("attack", plug_ins, **QUICK_ATTACKS).items():
            if isinstance(method, Attack):
                yield f"attack {name}", partial(self.attack, method), TRAINED


def _compared(
    name: str, compute: Compute, tolerance: float, device: torch.device
) -> Finding | None:
    """None for a method that has no meaning on this graph."""

    def timed(device: torch.device, plain: bool) -> tuple[Tensor, float]:
        started = time.perf_counter()
        return compute(device, plain).detach().cpu().double(), time.perf_counter() - started

    try:
        compute(device, False)  # loads its kernels
        if device == CPU and name.startswith("attack"):
            return Finding(name)  # it has one form only, and has kept its threat model
        (ours, seconds), (expected, reference) = timed(device, False), timed(CPU, device == CPU)
        difference = float((ours - expected).norm() / expected.norm())
    except Skipped:
        return None
    except Exception as error:
        return Finding(name, error=first_line(error))
    return Finding(name, difference, tolerance, reference / seconds)


@full_precision()
def findings(device: torch.device, plug_ins: Sequence[str] = ()) -> list[Finding]:
    """`plug_ins` are the folders of --config-dir."""
    cases = list(_Cases().all(plug_ins, on_gpu=device != CPU))
    return [found for case in bar(cases, "checking") if (found := _compared(*case, device))]
