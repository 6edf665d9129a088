"""Building blocks. Every tensor has a leading axis of B replicas that train side by side."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.numerics.dense import DenseMatrix, matmul
from lfr.numerics.sparse import DENSE_ABOVE, SparseMatrix, block_diagonal, density, multiply

Drop = Callable[[Tensor], Tensor]
Rule = Literal["glorot", "fan_in"]


class Features:
    """The node features X [N, F], shared by all replicas. Sparse features stay sparse."""

    def __init__(self, matrix: sp.csr_array, replicas: int, device: torch.device) -> None:
        self._matrix, self._device = matrix, device
        self._x: DenseMatrix | SparseMatrix
        if density(matrix) > DENSE_ABOVE:
            self._x = DenseMatrix(self.dense.expand(replicas, -1, -1))
        else:
            self._x = SparseMatrix(block_diagonal([matrix] * replicas), device)

    @cached_property
    def dense(self) -> Tensor:
        """[N, F], for models that take nothing else."""
        return torch.as_tensor(self._matrix.toarray(), device=self._device)

    def __matmul__(self, weight: Tensor) -> Tensor:
        """[B, F, H] → [B, N, H]."""
        return self._x @ weight

    def projected(self, vectors: Tensor) -> Tensor:
        """UᵀX [B, k, F] for U [B, N, k], without a gradient."""
        if isinstance(self._x, SparseMatrix):
            return multiply(self._x.transposed_csr, vectors).mT
        return self._x.transposed_times(vectors).mT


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
    """Dropout from its own generator, with one mask for all replicas."""

    def __init__(self, probability: float, rng: np.random.Generator, device: torch.device) -> None:
        self._probability = probability
        self._rng = rng
        self._on_gpu = None
        if device.type == "cuda":
            self._on_gpu = torch.Generator(device).manual_seed(int(rng.integers(2**31)))

    def __call__(self, h: Tensor) -> Tensor:
        if not self._probability:
            return h
        shape = h.shape[-2:]
        if self._on_gpu:
            kept = torch.rand(shape, generator=self._on_gpu, device=h.device) >= self._probability
            return _noting(h, h * (kept / (1 - self._probability)))
        return _noting(h, h * torch.from_numpy(self._mask(shape.numel())).view(shape))

    def _mask(self, size: int) -> np.ndarray:
        """From raw random bits, which cost a small part of torch's Bernoulli sampler."""
        draw = self._rng.bit_generator.random_raw
        if self._probability == 0.5:
            bits = np.unpackbits(draw(-(-size // 64)).view(np.uint8), count=size)
            return (bits + bits).astype(np.float32)
        kept = draw(-(-size // 4)).view(np.uint16)[:size] >= int(self._probability * 2**16)
        return kept * np.float32(1 / (1 - self._probability))


def _noting(original: Tensor, dropped: Tensor) -> Tensor:
    vars(dropped)["_before_dropout"] = original
    return dropped


def before_dropout(h: Tensor) -> Tensor:
    """What `h` was made from if it comes straight from a `Dropout`, and otherwise `h`."""
    return vars(h).get("_before_dropout", h)


def no_dropout(h: Tensor) -> Tensor:
    return h
