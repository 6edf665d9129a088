"""Torch's fused Adam without its `Optimizer` class, which takes seconds to load and slows steps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """A parameter without a gradient sits a step out, as in `torch.optim.Adam`."""

    def __init__(self, parameters: Sequence[Tensor], lr: float, decays: Sequence[float]) -> None:
        self._parameters, self._lr, self._decays = parameters, lr, decays
        #: Per parameter: the mean gradient, the mean square, and the step count.
        self.moments = [
            [torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device)]
            for p in parameters
        ]

    @torch.no_grad()
    def step(self) -> None:
        for decay in set(self._decays):
            entries = zip(self._parameters, self._decays, self.moments, strict=True)
            active = [(p, p.grad, *m) for p, d, m in entries if d == decay and p.grad is not None]
            if active:
                values, gradients, means, squares, counts = map(list, zip(*active, strict=True))
                adam(
                    values, gradients, means, squares, [], counts, fused=True, amsgrad=False,
                    beta1=0.9, beta2=0.999, lr=self._lr, weight_decay=decay, eps=1e-8,
                    maximize=False,
                )  # fmt: skip
