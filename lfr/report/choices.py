"""What a dataset's or a method's YAML file says: its title, colour, citation and settings."""

import functools
from collections.abc import Mapping
from typing import Any, Protocol

from pydantic_core import to_jsonable_python

from lfr.core.configs import CONF, built_in_files, inherited
from lfr.registry import CHOICES, class_named

Card = Mapping[str, Any]


@functools.cache
def built_in(group: str, name: str) -> dict[str, Any]:
    """The file of a built-in choice, over the one that it extends. A plug-in's is empty."""
    path = CONF / group / f"{name}.yaml"
    return inherited(path) if path.is_file() else {}


@functools.cache
def class_of(group: str, name: str) -> Any:
    """The class of a built-in choice. A plug-in has None: a report runs none of a user's code."""
    target = built_in(group, name).get("_target_")
    return class_named(group, target) if target else None


@functools.cache
def _stated(group: str, name: str) -> dict[str, Any]:
    kind = class_of(group, name)
    if not kind:
        return {}
    fields = {key: field for key, field in kind.model_fields.items() if not field.is_required()}
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    given = {key: value for key, value in built_in(group, name).items() if value is not None}
    values = built_in(group, name) | to_jsonable_python(defaults) | given
    values |= {"version": kind.version, "_target_": kind.__name__}
    return {f"{group}.{key}": value for key, value in values.items()}


@functools.cache
def shipped(**names: str) -> dict[str, Any]:
    """The value that each setting of these choices has with no override."""
    values = {k: v for group, name in names.items() for k, v in _stated(group, name).items()}
    tuned = built_in("tuned", f"{names.get('defense')}_{names.get('dataset')}")
    values |= {f"defense.{key}": value for key, value in tuned.get("defense", {}).items()}
    links = {k: v[2:-1] for k, v in values.items() if isinstance(v, str) and v.startswith("${")}
    plain = {key: value for key, value in values.items() if key not in links}
    return plain | {key: plain[source] for key, source in links.items() if source in plain}


@functools.cache
def _titles(group: str) -> dict[str, str]:
    return {node["title"]: node["name"] for node in built_in_files(group) if "title" in node}


class Named(Protocol):
    @property
    def names(self) -> Mapping[str, str]: ...


class Display:
    """The titles, colours and citations of the choices."""

    def __init__(self, noted: Mapping[str, Card] | None = None) -> None:
        """`noted` is what commands have recorded, by "group name"."""
        self._noted = noted or {}

    def card(self, group: str, name: str) -> Card:
        card = self._noted.get(f"{group} {name}", {})
        if not card.get("title"):
            return built_in(group, name) or card
        # A renamed choice, or one that extends another, would pass for that other.
        return card if _titles(group).get(card["title"], name) == name else built_in(group, name)

    def title(self, group: str, name: str) -> str:
        return str(self.card(group, name).get("title") or name) if group in CHOICES else name

    def of(self, cell: Named, group: str) -> str:
        return self.title(group, cell.names[group])

    def model(self, backbone: str, defense: str, *, alone: bool) -> str:
        """A model's name. With `alone`, no other backbone is defended, so this one goes unsaid."""
        if defense == "none":
            return self.title("backbone", backbone)
        title = self.title("defense", defense)
        return title if alone else f"{title} on {self.title('backbone', backbone)}"
