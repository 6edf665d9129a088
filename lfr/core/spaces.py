"""Search spaces: the values that a setting at `auto` may take."""

import functools
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from lfr.core.configs import built_in_files, unknown_key
from lfr.core.errors import InputError
from lfr.core.settings import Settings, path_of, stable_name

AUTO = "auto"
#: The key under which a method's YAML file has its spaces.
SPACES = "search_space"
_FORMS = "a list of values, or a range such as {low: 0.001, high: 0.1, log: true}"


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


class Space(Settings):
    """Either `values`, or the numbers from `low` to `high`. The first trial takes `first`."""

    values: tuple[Any, ...] = ()
    low: Any = None
    high: Any = None
    log: bool = False  # each factor of ten is as likely as any other
    first: Any = None

    @classmethod
    def of(cls, given: Any, check: TypeAdapter[Any], default: Any) -> "Space":
        """From its YAML form, in the type of the setting that `check` validates."""
        if isinstance(given, list | tuple):
            given = {"values": given}
        space = cls.model_validate(given)
        if bool(space.values) == (space.low is not None or space.high is not None):
            raise ValueError(f"it should be {_FORMS}")
        first = default if space.first is None else check.validate_python(space.first)
        if space.values:
            values = tuple(dict.fromkeys(map(check.validate_python, space.values)))
            if any(map(is_auto, values)):
                raise ValueError("auto is not a value to try")
            return cls(values=values, first=first if first in values else values[0])
        low, high = map(check.validate_python, (space.low, space.high))
        if not ({type(low), type(high)} <= {int, float} and low < high):
            raise ValueError("low and high should be numbers, and low the smaller")
        if space.log and low <= 0:
            raise ValueError("with log, low should be above 0")
        if not (isinstance(first, int | float) and low <= first <= high):
            first = type(low)(math.sqrt(low * high) if space.log else (low + high) / 2)
        return cls(low=low, high=high, log=space.log, first=first)

    @property
    def ends(self) -> tuple[Any, Any]:
        """The smallest value and the largest; of words, the first twice."""
        if not self.values:
            return self.low, self.high
        if all(isinstance(value, int | float) for value in self.values):
            return min(self.values), max(self.values)
        return self.first, self.first

    def as_yaml(self) -> dict[str, Any]:
        return to_jsonable_python(self.model_dump(exclude_defaults=True))


@functools.cache
def _shipped(group: str) -> dict[str, dict[str, Any]]:
    """By the name of its class, the spaces in each built-in method's file."""
    found = {
        stable_name(node["_target_"]): node[SPACES]
        for node in built_in_files(group)
        if node.get("_target_") and node.get(SPACES)
    }
    if group == "backbone":  # Adam's settings mean the same for any network
        found["Backbone"] = {name: found["GCN"][name] for name in ("lr", "weight_decay")}
    return found


def shipped_spaces(kind: type["Tunable"]) -> dict[str, Any]:
    """Those of the built-in classes that it is or extends."""
    found: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        found |= _shipped(kind.config_group()).get(stable_name(path_of(base)), {})
    return found


@functools.cache
def _checker(kind: type["Tunable"], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(kind.model_fields[name].rebuild_annotation())


def _space(kind: type["Tunable"], name: str, own: Mapping[str, Any]) -> Space | None:
    """None if the class has its own use for this `auto`, as a defense has for its grid."""
    key, check = f"{kind.config_group()}.{SPACES}.{name}", _checker(kind, name)
    if (given := own.get(name, shipped_spaces(kind).get(name))) is None:
        if name in getattr(kind, "grid", ()) or is_auto(kind.model_fields[name].default):
            return None
        with suppress(ValidationError):
            check.validate_python(AUTO)
            return None
        raise InputError(
            f"{kind.config_group()}.{name}=auto has no search space in {kind.__name__}. List the "
            f"values to try as {key}=[...], or under `{SPACES}` in its YAML file or its arguments."
        )
    try:
        return Space.of(given, check, kind.model_fields[name].default)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['input']}: {first['msg'].lower()}"
        if error.title == Space.__name__:
            cause = f"it should be {_FORMS}"
    except (ValueError, TypeError) as error:
        cause = str(error)
    raise InputError(f"{key}={given} is not valid: {cause}.")


class Tunable(Settings):
    """Settings of which any may be `auto`, if it has a search space.

    Attributes:
        search_space: By setting, a list of values or `{"low": ..., "high": ..., "log": ...}`.
            Without one, a setting has the space in its built-in class's YAML file.
    """

    #: It is given as a mapping, and kept as the pairs that are in use, which can be hashed.
    search_space: Annotated[Any, Field(exclude=True)] = ()

    @classmethod
    def config_group(cls) -> str:
        """`backbone` or `defense`, after its base class."""
        return cls.__mro__[cls.__mro__.index(Tunable) - 1].__name__.lower()

    def __init__(self, /, **values: Any) -> None:
        """The settings are checked at their first values, so no validator meets an `auto`."""
        kind, given = type(self), values.pop(SPACES, None) or {}
        if not isinstance(given, Mapping | tuple):
            raise InputError(f"{kind.config_group()}.{SPACES} should give each setting {_FORMS}.")
        own, fields = dict(given), kind.model_fields
        if unknown := own.keys() - fields.keys():
            raise InputError(unknown_key(f"{kind.config_group()}.{SPACES}.{min(unknown)}", fields))
        asked = [name for name in fields if is_auto(values.get(name, fields[name].default))]
        spaces = {name: space for name in asked if (space := _space(kind, name, own))}
        super().__init__(**values | {name: space.first for name, space in spaces.items()})
        if spaces:
            marked = self.model_copy(update=dict.fromkeys(spaces, AUTO))
            read = {name: spaces[name] for name in spaces if name in marked.effective()}
            self.__dict__.update(dict.fromkeys(read, AUTO), search_space=tuple(read.items()))

    def __repr_args__(self) -> Any:
        return [(name, value) for name, value in super().__repr_args__() if name != SPACES or value]

    def model_dump(self, **options: Any) -> dict[str, Any]:
        """`auto` is not of its setting's type, and that is no cause for a warning."""
        options.setdefault("warnings", False)
        return super().model_dump(**options)

    def spaces(self) -> dict[str, Space]:
        """Of the settings that a search has yet to choose."""
        asked, own = [name for name, value in self if is_auto(value)], dict(self.search_space)
        found = {name: own.get(name) or _space(type(self), name, {}) for name in asked}
        return {name: space for name, space in found.items() if space and name in self.effective()}

    def identity(self) -> dict[str, Any]:
        spaces = {f"{SPACES}.{name}": space.as_yaml() for name, space in self.spaces().items()}
        return super().identity() | spaces

    def at_first_trial(self) -> Self:
        """It stands for the search's choice wherever that is not yet known."""
        return self.searched_at({name: space.first for name, space in self.spaces().items()})

    def at_extremes(self) -> list[Self]:
        """With each searched setting at its lowest, and with each at its highest."""
        spaces = self.spaces().items()
        return [self.searched_at({name: s.ends[end] for name, s in spaces}) for end in (0, 1)]

    def searched_at(self, values: Mapping[str, Any]) -> Self:
        """With these values for all of its searched settings."""
        return self.model_copy(update={**values, SPACES: ()}) if values else self
