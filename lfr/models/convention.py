"""How someone else's model is called, and where its logits are. Trial calls find that out."""

import copy
import inspect
import itertools
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lfr.core.errors import InputError
from lfr.runtime.randomness import seeded_torch

_WEIGHT_NAMES = ("edge_weight", "edge_weights", "weight", "weights", "w", "ew")


def pyg_data(**attributes: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import Data  # noqa: PLC0415  It takes seconds to import.
    return Data(**attributes)


def copied(model: nn.Module) -> nn.Module:
    """A deep copy. Tensors that a pass left on a layer are detached, or torch would refuse."""
    left = (value for module in model.modules() for value in vars(module).values())
    tensors = (t for value in left for t in (value if isinstance(value, tuple | list) else [value]))
    memo = {id(t): t.detach().clone() for t in tensors if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(model, memo)


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def _precision(model: nn.Module) -> torch.dtype | None:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), None)


def with_edges(data: Any, edge_index: Tensor, rows: Tensor | None = None) -> Any:
    """A shallow copy with other edges. Edge i keeps the attributes of the old edge `rows[i]`.

    Where that is -1, or without `rows`, it is new: its weight is 1, and other attributes are 0.
    """
    other, count = copy.copy(data), data.edge_index.shape[1]
    rows = torch.full_like(edge_index[0], -1) if rows is None else rows
    for name, value in data.to_dict().items():
        per_edge = isinstance(value, Tensor) and value.shape[:1] == (count,)
        if per_edge and name != "edge_index" and ("edge" in name or name in _WEIGHT_NAMES):
            new = value.new_full((1, *value.shape[1:]), name in _WEIGHT_NAMES)
            other[name] = torch.cat([value, new])[rows.to(value.device)]
    other.edge_index = edge_index
    return other


@dataclass(frozen=True)
class Convention:
    takes_data: bool = False  # forward(data), and not forward(x, edge_index, ...)
    weight_name: str | None = None  # the argument for edge weights
    needs_weights: bool = False
    extras: tuple[str, ...] = ()  # further arguments, from the attributes of the same names
    output: int | str | None = None  # where the logits are in a tuple or a dict
    probabilities: bool = False
    steady: bool = True  # whether two calls in eval mode agree

    def _outputs(self, model: nn.Module, data: Any) -> Any:
        data, precision = copy.copy(data), _precision(model)  # a model may write to it
        for name, value in data.to_dict().items():
            if precision and isinstance(value, Tensor) and value.is_floating_point():
                data[name] = value.to(precision)
        if self.takes_data:
            return model(data)
        arguments = {name: data[name] for name in self.extras}
        weights = data.edge_weight
        if weights is None and self.needs_weights:
            weights = torch.ones_like(data.edge_index[0], dtype=precision)
        if self.weight_name and weights is not None:
            arguments[self.weight_name] = weights
        return model(data.x, data.edge_index, **arguments)

    def __call__(self, model: nn.Module, data: Any) -> Tensor:
        """Logits [N, C], in float32."""
        outputs = self._outputs(model, data)
        logits = outputs if self.output is None else outputs[self.output]
        if self.probabilities:
            logits = logits.clamp(min=torch.finfo(logits.dtype).tiny).log()
        return logits.float()

    @classmethod
    def _by_signature(cls, model: nn.Module, data: Any) -> "Convention":
        parameters = [
            parameter
            for parameter in inspect.signature(model.forward).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        required = [p.name for p in parameters if p.default is p.empty]
        if len(required) == 1 and not any("edge_index" in p.name for p in parameters):
            return cls(takes_data=True)
        rest = [parameter.name for parameter in parameters[2:]]
        weight_name = next((name for name in rest if name in _WEIGHT_NAMES), None)
        wanted = [name for name in rest if name in required or name in ("edge_attr", "edge_type")]
        extras = tuple(name for name in wanted if name != weight_name and name in data)
        if missing := [name for name in required[2:] if name not in (weight_name, *extras)]:
            raise InputError(
                f"The model's forward needs `{missing[0]}`, which the data lacks. Set "
                f"data.{missing[0]}, or wrap the model so that it takes (x, edge_index)."
            )
        return cls(False, weight_name, weight_name in required, extras)

    @classmethod
    def of(cls, model: nn.Module, data: Any, widths: Collection[int] = ()) -> "Convention":
        """`widths` tell the logits from other outputs. The model is left in eval mode."""
        found = cls._by_signature(model, data)
        try:
            with torch.no_grad():
                outputs = found._outputs(model.eval(), data)
        except InputError:
            raise
        except Exception as error:
            call = "model(data)" if found.takes_data else "model(x, edge_index)"
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise InputError(
                f"Calling {call} failed with {cause}. The model must take a Data, or x and "
                "edge_index [2, E]; wrap it in a module that does."
            ) from error
        found = replace(found, output=_place_of_logits(outputs, data.num_nodes, widths))
        with torch.no_grad():
            logits = found(model, data)
            with seeded_torch(1, "second call", logits.device):
                again = found(model, data)
        if not logits.isfinite().all():
            raise InputError("The model's outputs are NaN or infinite. Check its weights and data.")
        sums = logits.sum(1)
        are_probabilities = (logits >= 0).all() and torch.allclose(sums, sums**0, atol=1e-4)
        steady = torch.allclose(logits, again, rtol=1e-3, atol=1e-4)
        return replace(found, probabilities=bool(are_probabilities), steady=steady)

    def uses_weights(self, model: nn.Module, data: Any) -> bool:
        """Many models accept `edge_weight` and ignore it."""
        if not (self.takes_data or self.weight_name):
            return False
        outputs = []
        for low, high in ((1.0, 1.0), (0.1, 2.0)):
            weighted = copy.copy(data)
            count, device = data.edge_index.shape[1], data.edge_index.device
            weighted.edge_weight = torch.linspace(low, high, count, device=device)
            with torch.no_grad(), seeded_torch(0, "trial", device):
                outputs.append(self(model, weighted))
        return not torch.allclose(outputs[0], outputs[1], rtol=1e-5, atol=1e-6)


def _place_of_logits(outputs: Any, nodes: int, widths: Collection[int]) -> int | str | None:
    if isinstance(outputs, tuple | list | Mapping):
        parts = dict(outputs if isinstance(outputs, Mapping) else enumerate(outputs))
    else:
        parts = {None: outputs}
    tensors = {place: part for place, part in parts.items() if isinstance(part, Tensor)}
    rows = {place: t for place, t in tensors.items() if t.ndim == 2 and len(t) == nodes}
    fitting = {place: t for place, t in rows.items() if t.shape[1] in widths} or rows
    shapes = ", ".join(str(list(t.shape)) for t in tensors.values()) or type(outputs).__name__
    if not fitting or min(t.shape[1] for t in fitting.values()) < 2:
        raise InputError(
            f"The model returns {shapes}, but logits have the shape [{nodes}, classes]. For one "
            "logit z per node, return torch.stack([0 * z, z], 1)."
        )
    first, *others = (t.argmax(1) for t in fitting.values())
    if not all(torch.equal(first, other) for other in others):
        raise InputError(
            f"The model returns {shapes}, and more than one could be the logits. Wrap it in a "
            "module that returns only those."
        )
    return next(iter(fitting))
