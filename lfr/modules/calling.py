"""The default for `forward=`: each parameter of a model gets the attribute of its name."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

import torch
from torch import nn

from lfr.core.errors import InputError
from lfr.modules.attributes import WEIGHT_NAMES, edge_values, is_hetero

#: (a model, a `Data`) → whatever the model returns.
Forward = Callable[[Any, Any], Any]
ADVICE = "Say how the model is called, as in forward=lambda model, data: model(data.x, ...)."

#: Stands for the `Data` itself.
_WHOLE = "data"
_FEATURES = re.compile(r"x|h|inputs?|(node_)?feat(ure)?s?", re.IGNORECASE)
_EDGE_LIST = re.compile(r"edge_?ind.*|edge_idx|edges|ei", re.IGNORECASE)
_MATRIX = re.compile(r"a|a_hat|.*adj.*", re.IGNORECASE)
_EDGE_VALUES = re.compile(r"(?!return|num|edge_label).*(edge|weight|attr|norm).*|w|ew|ea|e")
_VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def offered(data: Any) -> dict[str, Any]:
    """What a parameter can get. Of a `HeteroData` that is a dict by type, as `x` or `x_dict`."""
    if not is_hetero(data):
        return data.to_dict()
    names = data.keys()
    values = {name + suffix: data.collect(name) for name in names for suffix in ("", "_dict")}
    if "edge_label_index" in values:  # one type's links are scored
        values["edge_label_index"] = next(iter(values["edge_label_index"].values()))
    return values


def _declared_parameters(module: Any) -> list[Parameter]:
    if not hasattr(module.forward, "schema"):
        return list(inspect.signature(module.forward).parameters.values())
    return [  # TorchScript
        Parameter(
            argument.name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=argument.default_value if argument.has_default_value() else Parameter.empty,
        )
        for argument in module.forward.schema.arguments[1:]
    ]


def _takes_edges(name: str) -> bool:
    return bool(_EDGE_LIST.fullmatch(name) or _MATRIX.fullmatch(name))


def _inner_parameters(wrapper: nn.Module) -> list[Parameter]:
    """The parameters of the first module inside that takes a graph."""
    for module in list(wrapper.modules())[1:]:
        parameters = _declared_parameters(module) if hasattr(module, "forward") else []
        if any(p.name in ("data", "graph") or _takes_edges(p.name) for p in parameters):
            return [p for p in parameters if p.kind not in _VARIABLE]
    return []


def _signatures(model: nn.Module) -> Iterator[list[Parameter]]:
    """The model's parameters. `*args` and `**kwargs` stand for those of the module inside."""
    declared = _declared_parameters(model)
    named = [p for p in declared if p.kind not in _VARIABLE]
    inner = _inner_parameters(model) if len(named) < len(declared) else []
    if inner:
        passed_on = inner[sum(p.kind != p.KEYWORD_ONLY for p in named) :]
        if all(p.kind != p.VAR_POSITIONAL for p in declared):
            passed_on = [p.replace(kind=p.KEYWORD_ONLY) for p in passed_on]
        taken = {p.name for p in named}
        yield named + [p for p in passed_on if p.name not in taken]
    if named:
        yield named
    else:
        for names in (["x", "edge_index"], [_WHOLE]):
            yield [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]


def _graph_attribute(parameter: str, values: Mapping[str, Any]) -> str:
    matrices = [n for n, v in values.items() if _MATRIX.fullmatch(n) and getattr(v, "ndim", 0) > 1]
    if "edge_index" in values and (_EDGE_LIST.fullmatch(parameter) or not matrices):
        return "edge_index"
    if len(matrices) > 1:
        raise InputError(
            f"The model's `{parameter}` could be data.{matrices[0]} or data.{matrices[1]}. {ADVICE}"
        )
    return matrices[0] if matrices else parameter


def _attribute_for(parameter: Parameter, position: int, values: Mapping[str, Any]) -> str | None:
    """The attribute of its name. Under any name, the first two are the features and the edges."""
    name = parameter.name
    if name in values:
        return name
    if name in WEIGHT_NAMES and position > 1:
        return next((weight for weight in WEIGHT_NAMES if weight in values), "edge_weight")
    is_required = parameter.default is parameter.empty
    if (is_required and _takes_edges(name)) or (position == 1 and not _FEATURES.fullmatch(name)):
        return _graph_attribute(name, values)
    return "x" if position < 2 else None


def is_for_edge_values(parameter: Parameter) -> bool:
    return bool(_EDGE_VALUES.fullmatch(parameter.name))


@dataclass(frozen=True)
class DefaultCall:
    """A `Forward`. `sources` names the attribute that each parameter gets."""

    parameters: tuple[Parameter, ...]
    sources: Mapping[str, str]

    @classmethod
    def readings(cls, model: nn.Module, data: Any) -> Iterator["DefaultCall"]:
        """The documented calls that fit the signature: `model(data)`, and one by attributes."""
        for parameters in _signatures(model):
            first, *others = parameters
            needs_more = any(p.default is p.empty or _takes_edges(p.name) for p in others)
            if not needs_more and not _EDGE_LIST.fullmatch(first.name):
                yield cls(tuple(parameters), {first.name: _WHOLE})
            yield cls._by_attributes(parameters, data)

    @classmethod
    def _by_attributes(cls, parameters: list[Parameter], data: Any) -> "DefaultCall":
        values = offered(data)
        sources = {p.name: _attribute_for(p, place, values) for place, p in enumerate(parameters)}
        call = cls(tuple(parameters), {name: source for name, source in sources.items() if source})
        spare = [name for name in edge_values(data) if name not in call.sources.values()]
        required = [p for p in call.unfilled(data) if p.default is p.empty]
        if len(spare) == len(required) == 1 and is_for_edge_values(required[0]):
            return call.giving({required[0].name: spare[0]})
        return call

    def unfilled(self, data: Any) -> list[Parameter]:
        """The parameters for which `data` has no attribute."""
        names = {_WHOLE, *offered(data)}
        return [p for p in self.parameters if self.sources.get(p.name) not in names]

    def giving(self, sources: Mapping[str, str]) -> "DefaultCall":
        return replace(self, sources={**self.sources, **sources})

    def __str__(self) -> str:
        given = [self.sources[p.name] for p in self.parameters if p.name in self.sources]
        return f"model({', '.join(given[:2])})"

    def _argument(self, parameter: Parameter, values: Mapping[str, Any]) -> Any:
        source = self.sources.get(parameter.name, "")
        if source in values:
            is_weight = parameter.name in WEIGHT_NAMES and torch.is_tensor(values[source])
            return values[source].flatten() if is_weight else values[source]
        if parameter.default is not parameter.empty:
            return parameter.default
        if source == "edge_weight" and torch.is_tensor(values.get("edge_index")):
            dtype = values["x"].dtype if "x" in values else torch.float32
            return torch.ones_like(values["edge_index"][0], dtype=dtype)
        raise InputError(f"The model needs `{parameter.name}`, which the data lacks. {ADVICE}")

    def __call__(self, model: nn.Module, data: Any) -> Any:
        values = offered(data) | {_WHOLE: data}
        given = [(p, self._argument(p, values)) for p in self.parameters]
        named = {p.name: v for p, v in given if p.kind == p.KEYWORD_ONLY and v is not p.default}
        positional = [(p, value) for p, value in given if p.kind != p.KEYWORD_ONLY]
        while positional and positional[-1][1] is positional[-1][0].default:
            positional.pop()
        return model(*(value for _, value in positional), **named)
