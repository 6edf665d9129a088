"""Pro-GNN (Jin et al., 2020)."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from lfr.core.caveats import Caveat
from lfr.core.errors import Skipped
from lfr.core.graph import Graph
from lfr.core.settings import Count, NonNegative, Positive
from lfr.core.work import ARITHMETIC, NS, ModelWork, Size, eigh_work
from lfr.defenses.base import Defense
from lfr.defenses.svd import KEPT_WEIGHT
from lfr.defenses.traits import Limits, Training, Traits
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, DenseAdjacency, Propagation, inverse_sqrt
from lfr.numerics.dense import matmul
from lfr.numerics.shrinkage import by_eigh, by_products, products_work
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.training import Channel, Fit, Task, Trainer

#: A, S, momentum, XXᵀ, two gradients, and the vectors and work space of `eigh`.
DENSE_MATRICES = 10
DEGREE_FLOOR = 1e-3
BAND_ENTRIES = 2**17


def _bands(size: int, count: int = 0) -> list[slice]:
    """So many slices of the rows; by default, as many as keep each in a processor's cache."""
    step = -(-size // count) if count else max(16, BAND_ENTRIES // size)
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]


class LearnedPropagation(Propagation):
    """N(S + sI) h for a dense S [N, N]."""

    def __init__(self, structure: Tensor, self_loops: float) -> None:
        super().__init__()
        self._self_loops = self_loops
        self.use(structure)

    def use(self, structure: Tensor, *, lasting: bool = False) -> None:
        """`lasting` says that many steps will follow on it."""
        self._structure, self._lasting = structure, lasting
        self._spread_features: Tensor | None = None
        self._scale = inverse_sqrt(structure.sum(1, keepdim=True) + self._self_loops)
        self._adjacency: Adjacency | None = None

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        h = h * self._scale
        return matmul(self._structure[None], h).add_(h, alpha=self._self_loops) * self._scale

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """As (ÂX) W, which spares each step two products with S, when X is the narrower."""
        if not (self._lasting and isinstance(h, Features) and weight.shape[1] < len(self._scale)):
            return super().transformed(h, weight, hop)
        if self._spread_features is None:
            scaled = self._structure * self._scale
            scaled.diagonal().add_(self._scale[:, 0], alpha=self._self_loops)
            self._spread_features = (h.projected(scaled[None]) * self._scale).contiguous()
        return matmul(self._spread_features, weight)

    def adjacency(self) -> Adjacency:
        if not torch.is_grad_enabled() and self._structure.requires_grad:
            return DenseAdjacency(self._structure[None])  # not kept: it has no gradient
        self._adjacency = self._adjacency or DenseAdjacency(self._structure[None])
        return self._adjacency


class Structure:
    """The learned adjacency S, and its proximal gradient step."""

    def __init__(self, settings: "ProGNN", graph: Graph, device: torch.device) -> None:
        self._settings = settings
        self._given = torch.as_tensor(graph.adjacency.toarray(), device=device)
        self.matrix, self.velocity = self._given.clone(), torch.zeros_like(self._given)
        if settings.smoothness:
            gram = graph.features @ graph.features.T.toarray()
            self._gram = torch.as_tensor(gram, device=device)  # K = XXᵀ

    def step(self, task_gradient: Tensor, epochs: int = 1) -> None:
        """As `epochs` steps of momentum under this gradient of the loss, which it overwrites."""
        settings, matrix, velocity = self._settings, self.matrix, self.velocity
        gradient = task_gradient.mul_(settings.task_weight)
        if settings.smoothness:
            self._add_smoothness(gradient)
        # After k steps v = μᵏv + Σμⁱ g, and the velocities sum to μΣμⁱ v + (k − μΣμⁱ) / (1 − μ) g.
        momentum, rate = settings.momentum, settings.structure_lr
        series = (1 - momentum**epochs) / (1 - momentum)
        of_gradient = (epochs - momentum * series) / (1 - momentum)
        distance = torch.dist(matrix, self._given).clamp(min=1e-30)
        # On a CPU, a band of rows stays in the cache through all these passes.
        for rows in _bands(len(matrix), 0 if matrix.is_cpu else 1):
            # S stays symmetric, as the paper requires, so both halves take the mean gradient.
            pull = (matrix[rows] - self._given[rows]).div_(distance)
            pull.add_(gradient[rows], alpha=0.5).add_(gradient[:, rows].T, alpha=0.5)
            matrix[rows].sub_(velocity[rows], alpha=rate * momentum * series)
            matrix[rows].sub_(pull, alpha=rate * of_gradient)
            velocity[rows].mul_(momentum**epochs).add_(pull, alpha=series)
        if settings.nuclear:
            shrink = by_eigh if settings.shrinkage == "eigh" else by_products
            shrink(matrix, epochs * rate * settings.nuclear)
        # Soft-thresholding and then clamping to [0, 1] is a shift and the clamp.
        matrix.sub_(epochs * rate * settings.sparsity).clamp_(0, 1)

    def _add_smoothness(self, gradient: Tensor) -> None:
        """Of tr(XᵀL̂X) = Σ_i K_ii d_i s_i² − sᵀ(S ∘ K)s, with s = (d + ε)^-½."""
        weight, gram = self._settings.smoothness, self._gram
        scale = (self.matrix.sum(1) + DEGREE_FLOOR).rsqrt()
        scaled = gram * scale
        pull = torch.linalg.vecdot(self.matrix, scaled)
        through_degree = DEGREE_FLOOR * gram.diagonal() * scale**4 + pull * scale**3
        gradient.addcmul_(scaled, scale[:, None], value=-weight)
        gradient.add_(through_degree[:, None], alpha=weight)


class ProGNN(Defense):
    """Learn a low-rank, sparse, feature-smooth adjacency close to A, in turn with the backbone."""

    sparsity: NonNegative = 5e-4  # α
    nuclear: NonNegative = 1.5  # β
    task_weight: NonNegative = 1.0  # γ
    smoothness: NonNegative = 0.0  # λ
    structure_lr: Positive = 0.01  # η
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9  # of the structure's steps
    backbone_lr: Positive = 0.01  # replaces the backbone's
    epochs: Count = 400  # replaces the backbone's
    inner: Count = 2  # steps of the backbone in each epoch
    #: One step of the structure stands for so many epochs. Above 1, it is an approximation.
    stride: Count = 1
    #: How the singular values are shrunk. `products` is an approximation, and fast on a GPU.
    shrinkage: Literal["eigh", "products"] = "eigh"

    traits = Traits(
        training=Training(replaces=("lr", "epochs")),
        limits=Limits(
            no_transfer="Pro-GNN predicts on the graph that it learned, so evasion does not apply"
        ),
    )

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        plain, entries = backbone.estimate_time(size), size.nodes**2
        dense = entries * (2 + 0.06 * backbone.propagated_width(size.outputs)) * NS * ARITHMETIC
        structure = 40 * NS * entries * ARITHMETIC
        if self._uses("eigh"):
            structure += 1.3 * eigh_work(size.nodes)
        elif self._uses("products"):
            structure += products_work(size.graph, self.stride * self.structure_lr * self.nuclear)
        epoch = (1 + self.inner) * (plain.epoch + dense) + structure / self.stride
        return replace(plain, epochs=self.epochs, epoch=epoch)

    def dense_rows(self, graph: Graph, targeted: bool) -> int:
        return graph.num_nodes if self._uses("eigh") else 0

    def memory(self, graph: Graph, targeted: bool) -> float:
        return DENSE_MATRICES * 4 * graph.num_nodes**2

    def transfer(self, fit: Fit, task: Task) -> Fit:
        raise Skipped(self.traits.limits.no_transfer)

    def approximations(self) -> list[Caveat]:
        applies = {"stride": self.stride > 1, "products": self._uses("products")}
        return [Caveat(code) for code in applies if applies[code]]

    def _uses(self, shrinkage: str) -> bool:
        return bool(self.nuclear) and self.shrinkage == shrinkage

    def fit(self, task: Task) -> Fit:
        run = ProGNNRun(self, task)
        checkpoint = task.checkpoint.child("prognn")
        done = run.resume(state) if (state := checkpoint.load()) else 0
        starts = range(0, self.epochs, self.stride)
        left = [start for start in starts if start >= done]
        with reusing_memory():
            for start in bar(left, "Pro-GNN", done=len(starts) - len(left), total=len(starts)):
                run.epoch(start, epochs := min(self.stride, self.epochs - start))
                if checkpoint.due():
                    checkpoint.save(run.snapshot(start + epochs))
        return run.finish()


class ProGNNRun:
    """One training in progress."""

    def __init__(self, settings: ProGNN, task: Task) -> None:
        (graph,) = task.graphs
        task = replace(task, backbone=task.backbone.model_copy(update={"lr": settings.backbone_lr}))
        self.structure = Structure(settings, graph, task.device)
        self._propagation = LearnedPropagation(self.structure.matrix, task.backbone.self_loops)
        self.channel = Channel(task.network(), self._propagation)
        self._trainer = Trainer(task, [self.channel])
        self._inner = settings.inner
        self._ends = tuple(torch.as_tensor(graph.edges.T.copy(), device=task.device))
        self._best_edge_weights = self.structure.matrix[self._ends]

    def _validated_stem(self) -> Tensor:
        stem = self.channel.stem(self._trainer.x)
        better = self._trainer.validate(stem)
        current = self.structure.matrix[self._ends]
        self._best_edge_weights = torch.where(better, current, self._best_edge_weights)
        return stem

    def epoch(self, number: int, epochs: int = 1) -> None:
        """One step of the structure, for `epochs` epochs, and then all their backbone's steps."""
        trainer = self._trainer
        trainer.seed_dropout(number)
        leaf = self.structure.matrix.detach().requires_grad_()
        self._propagation.use(leaf)
        loss = trainer.loss(self.channel.head(self._validated_stem()))
        (gradient,) = torch.autograd.grad(loss, leaf, materialize_grads=True)
        self.structure.step(gradient.contiguous(), epochs)
        self._propagation.use(self.structure.matrix, lasting=epochs > 1)
        for _ in range(epochs * self._inner):
            trainer.step([trainer.loss(self.channel.head(self._validated_stem(), trainer.drop))])

    def snapshot(self, done: int) -> dict[str, Any]:
        tensors = [self.structure.matrix, self.structure.velocity, self._best_edge_weights]
        return {"done": done, "trainer": self._trainer.snapshot(), "tensors": tensors}

    def resume(self, snapshot: dict[str, Any]) -> int:
        self._trainer.resume(snapshot["trainer"])
        ours = [self.structure.matrix, self.structure.velocity, self._best_edge_weights]
        for tensor, saved in zip(ours, snapshot["tensors"], strict=True):
            tensor.copy_(saved)
        self._propagation.use(self.structure.matrix)
        return int(snapshot["done"])

    def finish(self) -> Fit:
        with torch.no_grad():
            self._validated_stem()
        kept = (self._best_edge_weights >= KEPT_WEIGHT).cpu().numpy()
        return replace(self._trainer.finish(), kept_edges=[kept])
