"""Which attribute of a `Data` goes into which parameter of a model's `forward`."""

import copy
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from lfr.adapters.edges import WEIGHT_NAMES, per_edge
from lfr.adapters.matrices import entries_of
from lfr.core.errors import InputError

#: Stands for the `Data` itself.
WHOLE = "data"
_FEATURES = re.compile(r"x|h|inputs?|(node_)?feat(ure)?s?", re.IGNORECASE)
_EDGE_LIST = re.compile(r"edge_?ind.*|edge_idx|edges|ei", re.IGNORECASE)
_MATRIX = re.compile(r"a|a_hat|.*adj.*", re.IGNORECASE)
_EDGE_VALUES = re.compile(r"(?!return|num).*(edge|weight|attr|norm).*|w|ew|ea|e")
_VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _own_parameters(module: Any) -> list[Parameter]:
    if hasattr(module.forward, "schema"):  # TorchScript
        return [
            Parameter(
                argument.name,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else Parameter.empty,
            )
            for argument in module.forward.schema.arguments[1:]
        ]
    return [*inspect.signature(module.forward).parameters.values()]


def _takes_graph(parameter: Parameter) -> bool:
    name = parameter.name
    return name in ("data", "graph") or bool(_EDGE_LIST.fullmatch(name) or _MATRIX.fullmatch(name))


def _signatures(model: nn.Module) -> Iterator[list[Parameter]]:
    """The likelier first. `*args` and `**kwargs` pass on what the model inside takes."""
    own = _own_parameters(model)
    named = [parameter for parameter in own if parameter.kind not in _VARIABLE]
    passed_on = {parameter.kind for parameter in own} & {*_VARIABLE}
    inside = (_own_parameters(m) for m in [*model.modules()][1:] if passed_on and _has_forward(m))
    if inner := next((found for found in inside if any(map(_takes_graph, found))), None):
        positional = [p for p in named if p.kind != p.KEYWORD_ONLY]
        rest = [p for p in inner if p.kind not in _VARIABLE][len(positional) :]
        if Parameter.VAR_POSITIONAL not in passed_on:
            rest = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in rest]
        yield [*named, *(p for p in rest if p.name not in {own.name for own in named})]
    if named:
        yield named
    else:
        for names in (["x", "edge_index"], [WHOLE]):
            yield [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]


def _has_forward(module: nn.Module) -> bool:
    return callable(getattr(module, "forward", None))


def _graph_attribute(parameter: str, data: Any) -> str:
    names = [n for n, v in data.to_dict().items() if n != "x" and _MATRIX.fullmatch(n)]
    matrices = [name for name in names if entries_of(data[name], data.num_nodes) is not None]
    if "edge_index" in data and (_EDGE_LIST.fullmatch(parameter) or not matrices):
        return "edge_index"
    if len(matrices) > 1:
        raise InputError(
            f"The model's `{parameter}` could be data.{matrices[0]} or data.{matrices[1]}. "
            f"Set data.{parameter} to the one that it takes."
        )
    return matrices[0] if matrices else parameter


def _attribute_for(parameter: Parameter, position: int, data: Any) -> str | None:
    name, required = parameter.name, parameter.default is parameter.empty
    if name in data and (required or name != "y"):  # with labels, a model may peek or give a loss
        return name
    if name in WEIGHT_NAMES and position > 1:
        return next((known for known in WEIGHT_NAMES if known in data), "edge_weight")
    if _takes_graph(parameter) or (position == 1 and not _FEATURES.fullmatch(name)):
        return _graph_attribute(name, data) if required or position == 1 else None
    return "x" if position < 2 else None


@dataclass(frozen=True)
class Convention:
    parameters: tuple[Parameter, ...]
    sources: Mapping[str, str]  # by parameter: the attribute that it gets, or WHOLE

    @classmethod
    def candidates(cls, model: nn.Module, data: Any) -> Iterator["Convention"]:
        """The ways in which the model may be meant to be called on `data`, the likeliest first."""
        if getattr(model, "takes_data", False):
            yield cls((Parameter(WHOLE, Parameter.POSITIONAL_ONLY),), {WHOLE: WHOLE})
            return
        for parameters in _signatures(model):
            first, *others = parameters
            needs_more = any(
                p.default is p.empty or _EDGE_LIST.fullmatch(p.name) or _MATRIX.fullmatch(p.name)
                for p in others
            )
            if not needs_more and not _EDGE_LIST.fullmatch(first.name):
                yield cls(tuple(parameters), {first.name: WHOLE})
            yield cls._bound(parameters, data)

    @classmethod
    def _bound(cls, parameters: list[Parameter], data: Any) -> "Convention":
        found = {p.name: _attribute_for(p, place, data) for place, p in enumerate(parameters)}
        convention = cls(tuple(parameters), {name: to for name, to in found.items() if to})
        for parameter in convention.open_parameters(data):
            spare = [name for name in edge_values(data) if name not in convention.sources.values()]
            if parameter.default is parameter.empty and len(spare) == 1:
                convention = convention.giving(spare[0], parameter)
        return convention

    def open_parameters(self, data: Any) -> list[Parameter]:
        """Those that are meant for values of the edges, and get none."""
        unfilled = [p for p in self.parameters[2:] if self.sources.get(p.name, "") not in data]
        return [
            p
            for p in unfilled
            if _EDGE_VALUES.fullmatch(p.name) and (p.default is None or p.default is p.empty)
        ]

    def giving(self, attribute: str, parameter: Parameter) -> "Convention":
        return replace(self, sources={**self.sources, parameter.name: attribute})

    def __str__(self) -> str:
        given = [p.name for p in self.parameters if p.name in self.sources]
        return f"model({', '.join(self.sources[name] for name in given[:2])})"

    def _argument(self, parameter: Parameter, data: Any) -> Any:
        source = self.sources.get(parameter.name, parameter.name)
        if parameter.name in self.sources and (source == WHOLE or source in data):
            value = data if source == WHOLE else data[source]
            return value.flatten() if parameter.name in WEIGHT_NAMES else value
        if parameter.default is not parameter.empty:
            return parameter.default
        if source == "edge_weight" and "edge_index" in data:
            return torch.ones_like(data.edge_index[0], dtype=data.x.dtype)
        raise InputError(
            f"The model's forward needs `{parameter.name}`, which the data lacks. Set "
            f"data.{parameter.name}, or wrap the model so that it takes (x, edge_index)."
        )

    def __call__(self, model: nn.Module, data: Any) -> Any:
        """Whatever the model returns. Its inputs are cast to the precision of its weights."""
        data = copy.copy(data)  # a model may write to it
        precision = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)
        for name, value in data.to_dict().items():
            if precision and isinstance(value, Tensor) and value.is_floating_point():
                data[name] = value.to(precision)
        given = [(parameter, self._argument(parameter, data)) for parameter in self.parameters]
        named = {p.name: v for p, v in given if p.kind == p.KEYWORD_ONLY and v is not p.default}
        positional = [(p, value) for p, value in given if p.kind != p.KEYWORD_ONLY]
        while positional and positional[-1][1] is positional[-1][0].default:
            positional.pop()
        return model(*(value for _, value in positional), **named)


def edge_values(data: Any) -> list[str]:
    """The names of the attributes that hold real numbers for each edge."""
    found = per_edge(data) if "edge_index" in data else {}
    return [name for name, v in found.items() if isinstance(v, Tensor) and v.is_floating_point()]
