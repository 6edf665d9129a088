"""An MLP's last layer on pairs of nodes, without holding a hidden vector for each pair."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import elu
from torch.utils.checkpoint import checkpoint

from lfr.numerics import fused

LANES = 16
#: Torch's operators take so many hidden values at a time.
CHUNK = 2**24


def _lanes(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().view(-1, LANES).numpy() for tensor in tensors]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, halves: Tensor, weight: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        from lfr.numerics import edge_mlp_kernels  # noqa: PLC0415  Numba is slow to import.

        ctx.kernel = edge_mlp_kernels.backward
        ctx.pairs = rows.contiguous().numpy(), columns.contiguous().numpy()
        ctx.save_for_backward(halves, weight)
        out = halves.new_empty(len(rows))
        edge_mlp_kernels.forward(*_lanes(halves, weight), *ctx.pairs, out.numpy())
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        totals = [tensor.new_zeros(tensor.shape) for tensor in inputs]
        ctx.kernel(*_lanes(*inputs), *ctx.pairs, grads[0].contiguous().numpy(), *_lanes(*totals))
        return *totals, None, None


def _plain(halves: Tensor, weight: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    left, right = halves.chunk(2, 1)
    return elu(left.index_select(0, rows) + right.index_select(0, columns)) @ weight


def edge_mlp(halves: Tensor, weight: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[P]: ELU(L_i + R_j) · `weight` for each pair (i, j), where `halves` [N, 2H] is [L ‖ R]."""
    width = len(weight)
    if width % LANES == 0 and fused.pays(halves, len(rows) * width):
        return _Compiled.apply(halves, weight, rows, columns)
    chunks = zip(rows.split(CHUNK // width), columns.split(CHUNK // width), strict=True)
    recomputed = partial(checkpoint, _plain, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([recomputed(halves, weight, *pairs) for pairs in chunks])
