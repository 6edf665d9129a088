"""GPR-GAE's network, which scores pairs of nodes by several learned filters of the graph."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from lfr.models.layers import Drop, Features, Initializer, Linear, no_dropout
from lfr.models.weighted import WeightedGraph
from lfr.numerics.dense import matmul
from lfr.numerics.edge_mlp import edge_mlp

#: The decoder has so many hidden units for each of the encoder's.
WIDENING = 4
#: Purifying ends early once a step changes the total weight by no more than this share.
TOLERANCE = 1e-4


class _ELU(torch.autograd.Function):
    """In place. Torch's own calls `expm1`, which takes ten times as long as `exp` on a CPU."""

    @staticmethod
    def forward(ctx: Any, h: Tensor) -> Tensor:
        h.clamp_(min=h.clamp(max=0).exp_().sub_(1))
        ctx.mark_dirty(h)
        ctx.save_for_backward(h)
        return h

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return grads[0] * ctx.saved_tensors[0].clamp(max=0).add_(1)


@dataclass(frozen=True)
class Autoencoder:
    """s_ij = σ(W₂ ELU(W₁ ELU([Z_i ‖ Z_j]))), where Z = [H ‖ Z₁ ‖ … ‖ Z_K].

    H is linear in X, Z_k = Σ_{m≤k} γ_km Âᵐ H, and Â is normalised without self-loops.
    """

    encoder: Tensor  # [1, F, H]
    encoder_bias: Tensor  # [1, 1, H]
    filters: Tensor  # [K, K + 1]: γ, from k = 1
    decoder: Tensor  # [1, (K + 1) H, 2 · 4H]: W₁, with its halves for i and for j side by side
    decoder_bias: Tensor  # [1, 1, 4H]
    output: Tensor  # [4H]: W₂
    output_bias: Tensor  # []

    @classmethod
    def drawn(cls, features: int, hidden: int, hops: int, init: Initializer) -> Self:
        """As `torch.nn.Linear` starts, and each filter uniform and then of unit L1 norm."""
        encoder = Linear(features, hidden, init, "fan_in")
        decoder = Linear(2 * (hops + 1) * hidden, WIDENING * hidden, init, "fan_in")
        output = Linear(WIDENING * hidden, 1, init, "fan_in")
        filters = init.uniform(-1, 1, hops, hops + 1)[0].tril(1)
        return cls(
            encoder=encoder.weight,
            encoder_bias=encoder.bias,
            filters=filters / filters.abs().sum(1, keepdim=True),
            decoder=torch.cat(decoder.weight.chunk(2, 1), 2),
            decoder_bias=decoder.bias,
            output=output.weight.flatten(),
            output_bias=output.bias.squeeze(),
        )

    def embedded(self, x: Features, drop: Drop = no_dropout) -> Tensor:
        """H [N, H]. No edge changes it."""
        return (x.dropped(drop, self.encoder) + self.encoder_bias)[0]

    def logits(self, h: Tensor, graph: WeightedGraph, rows: Tensor, columns: Tensor) -> Tensor:
        """[P]: those of s_ij for these pairs, with the nodes encoded on `graph`."""
        operator = graph.normalized(self_loops=0)
        powers = [h]
        for _ in self.filters:
            powers.append(operator @ powers[-1])
        filters = torch.cat([torch.eye(1, len(powers), device=h.device), self.filters.tril(1)])
        filtered = filters.expand(len(h), -1, -1).bmm(torch.stack(powers, 1))
        z = _ELU.apply(filtered).view(1, len(h), -1)
        # W₁ is linear, so its halves apply to the nodes, which are fewer than the pairs.
        halves = matmul(z, self.decoder).add_(self.decoder_bias.repeat(1, 1, 2) / 2)
        return edge_mlp(halves[0], self.output, rows, columns) + self.output_bias

    def scores(self, h: Tensor, graph: WeightedGraph, steps: int) -> Tensor:
        """(s_ij + s_ji) / 2 at each entry. Each step encodes the graph times the last scores."""
        pattern = graph.matrix.pattern
        current = graph
        for _ in range(steps):
            one_way = self.logits(h, current, pattern.rows, pattern.columns).sigmoid()
            scores = (one_way + one_way[pattern.transpose[1]]) / 2
            before = current.matrix.values.sum()
            current = graph.scaled(scores)
            if (current.matrix.values.sum() - before).abs() <= TOLERANCE * before:
                break
        return scores
