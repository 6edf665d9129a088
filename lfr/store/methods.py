"""A stored result's built-in methods, as they are today. No code of a user's is run for this."""

import functools
import json
from contextlib import suppress
from typing import Any

from lfr.core.errors import InputError
from lfr.core.settings import Settings, is_built_in
from lfr.registry import DIVIDING, component
from lfr.store.result import Result


@functools.lru_cache(maxsize=4096)
def _method(group: str, node: str) -> tuple[Settings, dict[str, Any]] | None:
    """With its effective settings."""
    with suppress(InputError):  # a method or a setting of a later release
        method = component(group, json.loads(node))
        return method, {f"{group}.{name}": value for name, value in method.effective().items()}
    return None


def _loaded(result: Result) -> dict[str, tuple[Settings, dict[str, Any]]]:
    nodes = {
        group: {"name": result.names[group], "_target_": path}
        for group, path in result.classes.items()
        if is_built_in(path) and group != "protocol"
    }
    for key, value in result.settings.items():
        group, _, name = key.partition(".")
        if group in nodes:
            nodes[group][name] = value
    methods = {group: _method(group, json.dumps(node)) for group, node in nodes.items()}
    return {group: method for group, method in methods.items() if method}


def built_in_methods(result: Result) -> dict[str, Settings]:
    """By group, with the settings that ran."""
    return {group: method for group, (method, _) in _loaded(result).items()}


def default_settings(result: Result) -> dict[str, Any]:
    """The settings that its methods have gained since it ran, at the defaults that it ran with."""
    unread = () if "dataset.split" in result.settings else DIVIDING
    return {
        key: value
        for _, settings in _loaded(result).values()
        for key, value in settings.items()
        if key not in result.settings and key not in unread
    }
