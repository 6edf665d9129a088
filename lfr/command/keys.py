"""Overrides as people type them: mistyped, in any order, or meant for one method of several."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException

from lfr.core.errors import InputError
from lfr.data.options import hydra_value
from lfr.experiment.cell import Cell
from lfr.experiment.schema import (
    CARRIED,
    CHOICES,
    DISPLAY,
    Options,
    built_in_keys,
    class_named,
    unknown_key,
)

log = logging.getLogger(__name__)

_OVERRIDE = re.compile(r"~|\+*[\w./@]+=")
#: The keys whose values are a user's own names: of files, columns, arrays and labels.
_NAMES = re.compile(
    r"\+*(paths\.\w+|\w+\.(path|split|name|unlabelled|\w*array|\w+_file|\w+_columns?))"
)


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def _quoted(override: str) -> str:
    """Hydra's grammar has no place for é, brackets or = in a value, unless it is quoted."""
    key, _, value = override.partition("=")
    if not _NAMES.fullmatch(key) or re.search(r"^['\"]|\$\{", value):
        return override
    if re.search(r"[,(\[{]", value) and os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111
        return f"{key}={hydra_value(value)}"
    if _parses(override):
        return override
    if items := re.fullmatch(r"\[(.*)\]", value):
        names = [item.strip(" '") for item in items[1].split(",")]
        return f"{key}={hydra_value(names)}"
    return f"{key}={','.join(map(hydra_value, value.split(',')))}"


def prepared(arguments: Sequence[str]) -> list[str]:
    """Flags first, as Hydra needs them, and `++` before the keys that only a plug-in may have.

    Hydra would refuse those before it knew the plug-in; planning checks them instead.
    """

    def forced(override: str) -> str:
        group, _, key = override.partition("=")[0].partition(".")
        foreign = group in CHOICES and key and key not in built_in_keys(group)
        return f"++{override}" if foreign else override

    flags = [argument for argument in arguments if not _OVERRIDE.match(argument)]
    return [*flags, *(forced(_quoted(text)) for text in arguments if _OVERRIDE.match(text))]


def explained(error: HydraException) -> InputError:
    first = str(error).strip().partition("\n")[0]
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        close = difflib.get_close_matches(choice, error.options, 1)
        guess = f"Did you mean {group}={close[0]}? " if close else ""
        return InputError(
            f"{group}={choice} is unknown. {guess}There are: {', '.join(error.options)}."
        )
    if found := re.match(r"Could not override '([\w.]+)'", first):
        *holder, _ = found[1].split(".")
        nested = Options.model_fields.get(".".join(holder))
        known = getattr(
            nested and nested.annotation, "model_fields", [*Options.model_fields, *CHOICES]
        )
        close = (
            difflib.get_close_matches(holder[0], [*CHOICES, *Options.model_fields], 1)
            if holder
            else []
        )
        if close and close != holder[:1]:
            return InputError(unknown_key(holder[0], close))
        if holder[:1] != ["hydra"]:
            return InputError(unknown_key(found[1], known))
    return InputError(f"{' '.join(str(error).split())}")


def share_plug_in_keys(configs: Sequence[dict[str, Any]]) -> None:
    """Take a plug-in's keys out of the other methods' cells. A key that none has is an error."""
    for group in CHOICES:
        nodes = [config[group] for config in configs if (config.get(group) or {}).get("_target_")]
        own = {t: class_named(group, t).model_fields for t in {node["_target_"] for node in nodes}}
        common = {"name", "_target_", *DISPLAY, *CARRIED.get(group, ()), *built_in_keys(group)}
        declared = {key for fields in own.values() for key in fields}
        for node in nodes:
            for key in node.keys() - common - own[node["_target_"]].keys():
                if key not in declared:
                    raise InputError(unknown_key(f"{group}.{key}", declared | common))
                del node[key]


def _read_keys(cell: Cell) -> set[str]:
    keys = set(cell.header()["settings"])
    for group in cell.names.keys() - {"protocol"}:
        part = getattr(cell, group)
        unhashed = type(part).model_fields.keys() - part.model_dump().keys()  # at their default
        keys |= {f"{group}.{key}" for key in unhashed}
    return keys | {f"protocol.{key}" for key in CARRIED["protocol"] if f"defense.{key}" in keys}


def warn_of_unread_keys(asked: Iterable[str], cells: Sequence[Cell]) -> None:
    keys = [key.lstrip("+~") for key in asked]
    unread = {
        key
        for key in keys
        for group, _, name in [key.partition(".")]
        if group in CHOICES and (name in built_in_keys(group) or name in CARRIED["protocol"])
    }
    for cell in cells:
        if not (unread := unread - _read_keys(cell)):
            return
    log.warning(
        "Warning: no selected method reads %s, so it has no effect.", ", ".join(sorted(unread))
    )
