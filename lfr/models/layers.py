"""Building blocks. Every tensor has a leading axis of B replicas that train side by side."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.numerics import fused
from lfr.numerics.dense import DenseMatrix, matmul
from lfr.numerics.fused import TiledMatrix
from lfr.numerics.rows import Rows
from lfr.numerics.sparse import DENSE_ABOVE, SparseMatrix, density, multiply

Drop = Callable[[Tensor], Tensor]
Rule = Literal["glorot", "fan_in"]
#: Above this share of non-zeros a dense product beats even the tiled one.
TILED_BELOW = 0.6


class Features:
    """The node features X [N, F], shared by all replicas. Sparse features stay sparse."""

    def __init__(self, matrix: sp.csr_array, replicas: int, device: torch.device) -> None:
        self.matrix, self._replicas, self._device = matrix, replicas, device
        self._tiled: TiledMatrix | None = None

    def at(self, rows: Rows) -> "Features":
        """Those rows alone, with the fastest products, which may round in another way."""
        part = Features(self.matrix[rows.nodes], self._replicas, self._device)
        if density(part.matrix) < TILED_BELOW:
            part._tiled = TiledMatrix(part.matrix)
        return part

    @cached_property
    def _x(self) -> DenseMatrix | SparseMatrix:
        if density(self.matrix) > DENSE_ABOVE:
            return DenseMatrix(self.dense[None])
        return SparseMatrix(self.matrix, self._device)

    def _for_each_replica(self, product: Callable[[Tensor], Tensor], right: Tensor) -> Tensor:
        """Multiply [B, K, H] with the replicas side by side, so that one X serves them all."""
        if self._replicas == 1:
            return product(right)
        wide = product(right.transpose(0, 1).flatten(1)[None])[0]
        return wide.unflatten(1, (self._replicas, -1)).transpose(0, 1).contiguous()

    @cached_property
    def dense(self) -> Tensor:
        """[N, F], for models that take nothing else."""
        return torch.as_tensor(self.matrix.toarray(), device=self._device)

    def __matmul__(self, weight: Tensor) -> Tensor:
        """[B, F, H] → [B, N, H]."""
        if self._tiled and self._tiled.suits(weight):
            return self._tiled @ weight
        return self._for_each_replica(self._x.__matmul__, weight)

    @cached_property
    def row_totals(self) -> Tensor:
        """[1, N, 1]: each node's sum of absolute values."""
        return torch.as_tensor(abs(self.matrix).sum(axis=1), device=self._device)[None, :, None]

    def lengths(self, scale: Tensor) -> Tensor:
        """[1, N, 1]: of each node's features, with each column times its `scale` [F]."""
        squares = self.matrix.power(2) @ scale.square().cpu().numpy()
        return torch.as_tensor(squares, device=self._device).sqrt()[None, :, None]

    def dropped(self, drop: Drop, weight: Tensor) -> Tensor:
        """X W with dropout on X, for one replica."""
        if drop is no_dropout:
            return self @ weight
        if isinstance(x := self._x, SparseMatrix):
            return x.with_values(drop(x.values[None, None]).flatten()) @ weight
        return matmul(drop(x.values), weight)

    def projected(self, vectors: Tensor) -> Tensor:
        """UᵀX [B, k, F] for U [B, N, k], without a gradient."""
        padded = nn.functional.pad(vectors, (0, -vectors.shape[2] % 64)) if self._tiled else vectors
        if self._tiled and self._tiled.suits(padded):
            return self._tiled.transposed_times(padded)[..., : vectors.shape[2]].mT
        if isinstance(self._x, SparseMatrix):
            return self._for_each_replica(partial(multiply, self._x.transposed_csr), vectors).mT
        return self._for_each_replica(self._x.transposed_times, vectors).mT


def transform(h: Tensor | Features, weight: Tensor) -> Tensor:
    """h W."""
    return h @ weight if isinstance(h, Features) else matmul(h, weight)


class Initializer:
    """Draws parameters. Replicas start equal, so each trains as it would alone."""

    def __init__(self, rng: np.random.Generator, replicas: int, *, fan_out: bool = False) -> None:
        self.rng = rng
        self.replicas = replicas
        self.fan_out = fan_out  # the authors' ±1/√fan_out, in place of each layer's own rule

    def uniform(self, low: float, high: float, *shape: int) -> nn.Parameter:
        values = torch.as_tensor(self.rng.uniform(low, high, shape), dtype=torch.float32)
        return nn.Parameter(values.expand(self.replicas, *shape).clone())


class Linear(nn.Module):
    """`layer(h)` is hW + b; a convolution is `convolve(layer, h, ...)`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        init: Initializer,
        rule: Rule = "glorot",
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if init.fan_out:
            limit = bias_limit = 1 / math.sqrt(outputs)
        elif rule == "glorot":  # GCNConv
            limit, bias_limit = math.sqrt(6 / (inputs + outputs)), 0.0
        else:  # torch.nn.Linear
            limit = bias_limit = 1 / math.sqrt(inputs)
        self.weight = init.uniform(-limit, limit, inputs, outputs)
        if bias:
            self.bias = init.uniform(-bias_limit, bias_limit, 1, outputs)

    def forward(self, h: Tensor | Features) -> Tensor:
        return transform(h, self.weight).add_(self.bias)


class Dropout:
    """Dropout with one mask for all replicas, and the same masks on every device."""

    def __init__(self, probability: float, rng: np.random.Generator, device: torch.device) -> None:
        self._probability = probability
        self._rng = rng
        self._shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=device)

    def __call__(self, h: Tensor, rows: Rows | None = None) -> Tensor:
        """If `h` holds only some `rows`, they get their part of the whole graph's mask."""
        if not self._probability:
            return h
        height, width = rows.total if rows else h.shape[-2], h.shape[-1]
        bits, scale = self._bits(height * width), 1 / (1 - self._probability)
        if rows and fused.suits(h):
            return _noting(h, fused.masked(h, bits, rows, scale))
        if h.is_cpu:
            kept = torch.from_numpy(np.unpackbits(bits))
        else:  # a bit for each value crosses to the device, and nothing waits for it
            kept = torch.from_numpy(bits).to(h.device, non_blocking=True)[:, None] >> self._shifts
            kept = kept.flatten() & 1
        kept = kept[: height * width].view(1, height, width)
        return _noting(h, h * (rows.take(kept) if rows else kept)[0].float().mul_(scale))

    def _bits(self, size: int) -> np.ndarray:
        """Packed. Raw random bits cost a small part of torch's Bernoulli sampler."""
        draw = self._rng.bit_generator.random_raw
        if self._probability == 0.5:
            return draw(-(-size // 64)).view(np.uint8)
        numbers = draw(-(-size // 4)).view(np.uint16)[:size]
        return np.packbits(numbers >= int(self._probability * 2**16))


def _noting(original: Tensor, dropped: Tensor) -> Tensor:
    vars(dropped)["_before_dropout"] = original
    return dropped


def before_dropout(h: Tensor) -> Tensor:
    """What `h` was made from if it comes straight from a `Dropout`, and otherwise `h`."""
    return vars(h).get("_before_dropout", h)


def no_dropout(h: Tensor) -> Tensor:
    return h
