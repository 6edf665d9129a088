"""The groups that a command chooses from, and how a choice's YAML becomes a checked object."""

import functools
import inspect
import pkgutil
import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    PydanticUserError,
    ValidationError,
    create_model,
)
from pydantic_core import to_jsonable_python

from lfr.attacks.base import Adversary
from lfr.core.configs import built_in_files, unknown_key
from lfr.core.errors import InputError
from lfr.core.protocol import Protocol
from lfr.core.settings import (
    Settings,
    is_built_in,
    stable_name,
)
from lfr.core.spaces import AUTO, SPACES, Tunable, is_auto
from lfr.data import Dataset
from lfr.defenses import Defense
from lfr.models import Backbone
from lfr.problems import Problem

GROUPS: dict[str, type[Settings]] = {
    "dataset": Dataset,
    "backbone": Backbone,
    "attack": Adversary,
    "defense": Defense,
    "protocol": Protocol,
}
#: All that a command chooses. Tables keep the problems apart, so that one is no factor of theirs.
CHOICES: dict[str, type[Settings]] = GROUPS | {"problem": Problem}
#: Keys of a group's YAML that its class does not take: other keys interpolate from them.
CARRIED = {
    "dataset": {"released_adjacency"},
    "protocol": {"d", "threshold", "rank", "cut"},
}
#: The dataset's settings that divide its nodes. The others say where and how it is read.
DIVIDING = (
    "dataset.split",
    "dataset.train_share",
    "dataset.val_share",
    "dataset.random_split",
    "dataset.split_values",
)
#: Those that choose the scored nodes. Results that differ in one are never averaged.
SCORING = ("dataset.benchmark", "dataset.degree_above")
FIELDS = "Declare each setting with its type, as in `weight: float = 1.0`, and write no __init__."
#: How a choice is shown. No result depends on these.
DISPLAY = ("title", "colour", "citation")

Model = TypeVar("Model", bound=BaseModel)


def _wanted(message: str) -> str:
    """What one of pydantic's messages asks for."""
    message = message.removeprefix("Input should be ").removeprefix("Value error, ")
    return message.partition(", unable to parse")[0]


def _explain(error: ValidationError, prefix: str, kind: type[BaseModel]) -> str:
    first, *others = error.errors()
    location = [str(part) for part in first["loc"]]
    nested = kind.model_fields[location[0]].annotation if location[1:] else None
    holder = nested if inspect.isclass(nested) and issubclass(nested, BaseModel) else kind
    depth = 1 if holder is kind else 2
    key = ".".join(filter(None, [prefix, *location[:depth]]))
    if first["type"] == "extra_forbidden":
        return unknown_key(key, [*holder.model_fields, *([] if prefix else CHOICES)])
    if first["type"] == "missing":
        return f"{key} is required. Add {key}=... to the command."
    if first["type"] == "string_pattern_mismatch":
        return f"{key}={first['input']} is unknown. Use auto, cpu, cuda or cuda:N."
    if span := re.fullmatch(r"(\d+)(?:-|:|\.\.+)(\d+)", str(first["input"])):
        several = f"'{key}=range({int(span[1])},{int(span[2]) + 1})'"
        return f"{key}={span[0]} is not a number. For {span[1]} to {span[2]}, write {several}."
    if not location:
        return f"{key}: {first['msg'].removeprefix('Value error, ')}."
    alternatives = [first, *(e for e in others if e["loc"][:depth] == first["loc"][:depth])]
    wanted = ", or ".join(_wanted(e["msg"]) for e in alternatives)
    message = f"{key}={first['input']} is not valid: it should be {wanted}."
    may_be_auto = issubclass(kind, Tunable) or f"'{AUTO}'" in wanted
    looks_like_auto = get_close_matches(str(first["input"]).lower(), [AUTO])
    if may_be_auto and looks_like_auto and not is_auto(first["input"]):
        return f"{message} Did you mean {key}={AUTO}?"
    return message


def validated(kind: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    try:
        return kind(**values)
    except ValidationError as error:
        raise InputError(_explain(error, prefix, kind)) from error


@functools.cache
def _built_in_targets(group: str) -> dict[str, str]:
    targets = [node.get("_target_") for node in built_in_files(group)]
    return {stable_name(target): target for target in targets if target}


def class_named(group: str, target: Any) -> type[Settings]:
    """A built-in class is found by its name, so a stored path holds when the class moves."""
    base, target = CHOICES[group], str(target)
    if is_built_in(target):
        target = _built_in_targets(group).get(stable_name(target), target)
    try:
        kind = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {group}._target_ '{target}' ({error}). Name a class as module.Class, "
            "with the module installed or in the --config-dir folder."
        ) from error
    except PydanticUserError as error:
        cause = re.split(r"\.\s", error.message)[0]
        raise InputError(
            f"Cannot import {group}._target_ '{target}' ({cause}). {FIELDS}"
        ) from error
    if not (inspect.isclass(kind) and issubclass(kind, base)) or inspect.isabstract(kind):
        raise InputError(
            f"{group}._target_ '{target}' must be a complete subclass of "
            f"{base.__module__}.{base.__name__}."
        )
    return kind


@functools.cache
def built_in_keys(group: str) -> dict[str, list[type[Settings]]]:
    """Every key that some built-in choice of this group takes, with the classes that take it."""
    kinds = [class_named(group, target) for target in _built_in_targets(group).values()]
    keys = dict.fromkeys(key for kind in kinds for key in kind.model_fields)
    return {key: [kind for kind in kinds if key in kind.model_fields] for key in keys}


@functools.cache
def usual_values() -> dict[str, Any]:
    """One default for each built-in key: its group's own, or that of some choice that takes it."""
    return {
        f"{group}.{key}": to_jsonable_python(field.default)
        for group, base in CHOICES.items()
        for key, kinds in built_in_keys(group).items()
        if not (field := base.model_fields.get(key, kinds[-1].model_fields[key])).is_required()
    }


@functools.cache
def _one_field(kind: type[Settings], key: str) -> type[Settings]:
    field = kind.model_fields[key]
    fields: dict[str, Any] = {key: (field.annotation, field)}
    return create_model(kind.__name__, __base__=Settings, **fields)


def _check_for_any(kinds: list[type[Settings]], group: str, key: str, value: Any) -> None:
    """Several methods may use one name for settings with different ranges."""
    for kind in kinds[:-1]:
        with suppress(InputError):
            validated(_one_field(kind, key), {key: value}, group)
            return
    validated(_one_field(kinds[-1], key), {key: value}, group)


def _own_spaces(kind: type[Settings], given: dict[str, Any]) -> Any:
    """Without those of other choices' settings. A row has each under a key of its own."""
    spaces = given.pop(SPACES, {})
    if not isinstance(spaces, Mapping):
        return spaces
    shown = [key for key in given if key.startswith(f"{SPACES}.")]
    spaces = {**spaces, **{key.partition(".")[2]: given.pop(key) for key in shown}}
    return {name: space for name, space in spaces.items() if name in kind.model_fields}


def component(group: str, node: Mapping[str, Any]) -> Settings:
    """A key of another choice is checked and then ignored, so that one sweep can mix choices."""
    given = {key: value for key, value in node.items() if value is not None}
    if "name" not in given or "_target_" not in given:
        raise InputError(f"The YAML file of this {group} needs the keys `name` and `_target_`.")
    kind, others = class_named(group, given.pop("_target_")), built_in_keys(group)
    is_tunable = issubclass(kind, Tunable)
    if is_tunable:
        given = {key: value for key, value in given.items() if not key.startswith("tuning.")}
        given[SPACES] = _own_spaces(kind, given)
    for key in (
        given.keys() - kind.model_fields.keys() - {"name", *DISPLAY} - CARRIED.get(group, set())
    ):
        if key not in others:
            raise InputError(unknown_key(f"{group}.{key}", [*kind.model_fields, *others]))
        if not (is_tunable and is_auto(given[key])):
            _check_for_any(others[key], group, key, given[key])
    try:
        return validated(kind, {k: given[k] for k in kind.model_fields if k in given}, group)
    except (TypeError, AttributeError) as error:
        if is_built_in(f"{kind.__init__.__module__}.") or kind.__init__ is Settings.__init__:
            raise
        raise InputError(f"{kind.__name__}.__init__ failed ({error}). {FIELDS}") from error
