"""How GPR-GAE's network learns, without labels, to tell a graph's edges from random pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from lfr.core.errors import Diverged
from lfr.core.graph import Graph, distinct
from lfr.defenses.gpr_gae.autoencoder import Autoencoder
from lfr.models.layers import Dropout, Features
from lfr.models.weighted import WeightedGraph
from lfr.numerics.adam import Adam
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import Checkpoint, bar
from lfr.runtime.randomness import generator
from lfr.training import Task

#: An epoch hides this share of its pairs from the encoder, and weighs the rest from this range.
HIDDEN, WEIGHTS = 0.2, (1, 3)
#: The weight of (s_ij − s_ji)² in the loss.
SYMMETRY = 0.2
#: The validation graph has so many false edges for each true one, and is scored this often.
VALIDATION_NOISE, VALIDATE_EVERY = 0.15, 5


@dataclass(frozen=True)
class NoisyGraph:
    """A graph's edges, and after them random pairs that are no edges."""

    pairs: Tensor  # [2, P]
    num_edges: int
    encoded: WeightedGraph  # what the encoder sees of them

    @classmethod
    def drawn(
        cls,
        graph: Graph,
        noise: float,
        rng: np.random.Generator,
        device: torch.device,
        *,
        masked: bool,
    ) -> "NoisyGraph":
        size = graph.num_nodes
        ends = np.sort(rng.integers(size, size=(round(noise * graph.num_edges), 2)))
        false = np.column_stack(np.divmod(distinct(ends @ [size, 1]), size))
        false = false[(false[:, 0] != false[:, 1]) & ~graph.has_edges(false)]
        pairs = torch.as_tensor(np.concatenate([graph.edges, false]).T, device=device)
        count = pairs.shape[1]
        weights = np.ones(count)
        if masked:
            weights = rng.uniform(*WEIGHTS, count) * (rng.random(count) >= HIDDEN)
        both_ways = torch.as_tensor(np.tile(weights, 2), dtype=torch.float32, device=device)
        encoded = WeightedGraph.of(torch.cat([pairs, pairs.flip(0)], 1), both_ways, size)
        return cls(pairs, graph.num_edges, encoded)

    def logits(self, network: Autoencoder, h: Tensor) -> Tensor:
        """[2, P]: those of s_ij, and of s_ji."""
        rows, columns = self.pairs.flatten(), self.pairs.flip(0).flatten()
        return network.logits(h, self.encoded, rows, columns).view(2, -1)


def reconstruction_loss(logits: Tensor, num_edges: int) -> Tensor:
    """BCE(edges, 1) + BCE(false edges, 0) + 0.2 MSE(s_ij, s_ji), for `NoisyGraph.logits`."""
    there, back = logits.sigmoid()
    terms = (
        softplus(-logits[:, :num_edges]),
        softplus(logits[:, num_edges:]),
        SYMMETRY * (there - back).square(),
    )
    # A complete graph has no false edges, and the mean of nothing would be NaN.
    return torch.stack([term.sum() / max(1, term.numel()) for term in terms]).sum()


def ranking_score(logits: Tensor, num_edges: int) -> Tensor:
    """ROC-AUC + average precision, for `NoisyGraph.logits`. A tie counts against the edge."""
    true = logits[:, :num_edges].flatten().sort().values
    false = logits[:, num_edges:].flatten().sort().values
    false_below = torch.searchsorted(false, true)
    true_above = len(true) - torch.searchsorted(true, true)
    precision = true_above / (true_above + len(false) - false_below)
    return (false_below / max(1, len(false)) + precision).sum() / max(1, len(true))


@dataclass(frozen=True)
class Pretraining:
    """Adam on a fresh `NoisyGraph` in each epoch. The validation graph chooses the epoch."""

    epochs: int
    noise: float
    dropout: float
    lr: float
    weight_decay: float

    def run(self, start: Autoencoder, task: Task, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """The best epoch's weights. A resumed run gives the same ones."""
        graph, device = task.only_graph, task.device
        x = Features(graph.features, 1, device)
        later = task.for_validation().only_graph
        later_x = Features(later.features, 1, device)
        rng = generator(task.seed, "noisy validation graph")
        validation = NoisyGraph.drawn(later, VALIDATION_NOISE, rng, device, masked=False)

        first = {"epoch": 0, "weights": vars(start), "best": vars(start), "score": -1.0}
        saved: dict[str, Any] = checkpoint.load() or first
        weights = _copied(saved["weights"], device)
        best = _copied(saved["best"], device)
        best_score = torch.as_tensor(saved["score"], device=device)
        parameters = [weight.requires_grad_() for weight in weights.values()]
        network = Autoencoder(**weights)
        adam = Adam(parameters, self.lr, [self.weight_decay] * len(parameters))
        if "moments" in saved:
            adam.moments = [[part.to(device) for part in parts] for parts in saved["moments"]]

        epochs = range(saved["epoch"] + 1, self.epochs + 1)
        with reusing_memory():
            for epoch in bar(epochs, "pretraining", done=saved["epoch"], total=self.epochs):
                rng = generator(task.seed, "noisy graph", epoch)
                noisy = NoisyGraph.drawn(graph, self.noise, rng, device, masked=True)
                h = network.embedded(x, Dropout(self.dropout, rng, device))
                for parameter in parameters:
                    parameter.grad = None
                reconstruction_loss(noisy.logits(network, h), noisy.num_edges).backward()
                adam.step()
                if epoch % VALIDATE_EVERY == 0 or epoch == self.epochs:
                    with torch.no_grad():
                        logits = validation.logits(network, network.embedded(later_x))
                        score = ranking_score(logits, validation.num_edges)
                        better = (score > best_score) & logits.isfinite().all()
                        best_score = score.where(better, best_score)
                        best = {name: weights[name].where(better, best[name]) for name in best}
                if checkpoint.due():
                    progress = {"epoch": epoch, "weights": weights, "moments": adam.moments}
                    checkpoint.save(progress | {"best": best, "score": best_score})
        if best_score < 0:
            raise Diverged(
                "the purifier's scores are NaN or infinite. Lower defense.lr, or scale the features"
            )
        return best


def _copied(weights: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: weight.detach().to(device, copy=True) for name, weight in weights.items()}
