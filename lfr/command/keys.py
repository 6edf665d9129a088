"""Keys that are meant for one method of several, or that no selected method reads."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from lfr.core.configs import unknown_key
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.schema import CARRIED, CHOICES, DISPLAY, built_in_keys, class_named

log = logging.getLogger(__name__)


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
        unhashed = type(part).model_fields.keys() - part.model_dump().keys()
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
