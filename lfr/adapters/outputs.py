"""Where the logits are in what a model returns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lfr.core.errors import InputError


def _place_of_logits(outputs: Any, nodes: int, widths: Collection[int]) -> int | str | None:
    if isinstance(outputs, tuple | list | Mapping):
        parts = dict(outputs if isinstance(outputs, Mapping) else enumerate(outputs))
    else:
        parts = {None: outputs}
    tensors = {place: part for place, part in parts.items() if isinstance(part, Tensor)}
    rows = {place: _columns(t) for place, t in tensors.items() if t.is_floating_point()}
    rows = {place: t for place, t in rows.items() if t.ndim == 2 and len(t) == nodes}
    fitting = {place: t for place, t in rows.items() if max(2, t.shape[1]) in widths} or rows
    shapes = ", ".join(str(list(t.shape)) for t in tensors.values()) or type(outputs).__name__
    if not fitting:
        raise InputError(
            f"The model returns {shapes}, but logits are floats of the shape [{nodes}, classes], "
            f"or [{nodes}] for two classes. Wrap it in a module that returns those."
        )
    first, *others = (t.argmax(1) if t.shape[1] > 1 else t[:, 0] for t in fitting.values())
    if not all(torch.equal(first, other) for other in others):
        raise InputError(
            f"The model returns {shapes}, and more than one could be the logits. Wrap it in a "
            "module that returns only those."
        )
    return next(iter(fitting))


def _columns(outputs: Tensor) -> Tensor:
    """[N, ·] from [N], and from the [1, N, ·] of PyG's dense layers."""
    if outputs.ndim == 1:
        return outputs[:, None]
    return outputs[0] if outputs.ndim == 3 and len(outputs) == 1 else outputs


@dataclass(frozen=True)
class Readout:
    place: int | str | None  # in a tuple or a dict
    probabilities: bool = False

    @classmethod
    def of(
        cls, outputs: Any, extremes: Iterable[Any], nodes: int, widths: Collection[int]
    ) -> "Readout":
        """`widths` tell the logits from other outputs. `extremes` are outputs on extreme inputs.

        A single logit may happen to lie between 0 and 1, but only a probability stays there.
        """
        readout = cls(_place_of_logits(outputs, nodes, widths))
        rows = readout._picked(outputs).float()
        if not rows.isfinite().all():
            raise InputError("The model's outputs are NaN or infinite. Check its weights and data.")
        if (rows != rows.clamp(0, 1)).any():
            return readout
        if rows.shape[1] > 1:
            return replace(readout, probabilities=bool(((rows.sum(1) - 1).abs() < 0.02).all()))
        rows = torch.cat([rows, *map(readout._picked, extremes)]).nan_to_num(0)
        return replace(readout, probabilities=bool((rows == rows.clamp(0, 1)).all()))

    def _picked(self, outputs: Any) -> Tensor:
        return _columns(outputs if self.place is None else outputs[self.place])

    def __call__(self, outputs: Any) -> Tensor:
        """Logits [N, C], in float32. One output for each node is that of the second class."""
        values = self._picked(outputs)
        if values.shape[1] == 1:
            values = torch.cat([1 - values if self.probabilities else 0 * values, values], 1)
        if self.probabilities:
            values = values.clamp(min=torch.finfo(values.dtype).tiny).log()
        return values.float()
