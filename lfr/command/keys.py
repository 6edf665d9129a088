"""Keys that are meant for one method of several, or that no selected method reads."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lfr.core.configs import unknown_key
from lfr.core.errors import InputError
from lfr.core.settings import is_built_in
from lfr.core.spaces import AUTO, SPACES, Tunable, shipped_spaces
from lfr.experiment.cell import Cell
from lfr.problems.inductive import InductiveProblem
from lfr.registry import CARRIED, CHOICES, DISPLAY, built_in_keys, class_named

log = logging.getLogger(__name__)

#: The settings that size a drawn split of the nodes: a dataset's, and the inductive problem's.
DRAWING = {"train_share", "val_share", "train_per_class", "val_per_class", "test_share"}


def share_plug_in_keys(configs: Sequence[dict[str, Any]]) -> None:
    """Take a plug-in's keys out of the other methods' cells. A key that none has is an error."""
    for group in CHOICES:
        nodes = [config[group] for config in configs if (config.get(group) or {}).get("_target_")]
        own = {t: class_named(group, t).model_fields for t in {node["_target_"] for node in nodes}}
        common = {"name", "_target_", *DISPLAY, *CARRIED.get(group, ()), *built_in_keys(group)}
        declared = {key for fields in own.values() for key in fields}
        # A plug-in's key may have the name of a built-in method's, and other values.
        inherited = CHOICES[group].model_fields.keys()
        common -= {
            key for t, fields in own.items() if not is_built_in(t) for key in fields
        } - inherited
        for node in nodes:
            for key in node.keys() - common - own[node["_target_"]].keys():
                if key not in declared:
                    raise InputError(unknown_key(f"{group}.{key}", declared | common))
                del node[key]
            spaces = node.get(SPACES)
            for name in spaces.keys() - declared - common if isinstance(spaces, dict) else ():
                raise InputError(unknown_key(f"{group}.{SPACES}.{name}", declared))


def tune_everything(config: dict[str, Any], given: Iterable[str]) -> None:
    """Make `auto` each setting that has a search space, unless it is among the `given` keys."""
    fixed = {key.lstrip("+~") for key in given}
    for group in ("backbone", "defense"):
        node = config[group]
        kind, own = class_named(group, node.get("_target_")), node.get(SPACES) or {}
        if not (issubclass(kind, Tunable) and isinstance(own, Mapping)):
            continue
        node[SPACES] = spaces = shipped_spaces(kind) | dict(own)
        for name, space in spaces.items():
            if name not in kind.model_fields or space is None or f"{group}.{name}" in fixed:
                continue
            if node.get(name) not in (None, AUTO, kind.model_fields[name].default):
                # The first trial is then the method as it runs untuned.
                form = space if isinstance(space, Mapping) else {"values": space}
                spaces[name] = {"first": node[name], **form}
            node[name] = AUTO


def without_overruled_shares(cells: Sequence[Cell]) -> list[Cell]:
    """A given split overrules the settings of a drawn one, so no row may claim to have had them."""
    found, overruled = [], set[str]()
    for cell in cells:
        group = "problem" if isinstance(cell.problem, InductiveProblem) else "dataset"
        keys = getattr(cell, group).identity().keys() & DRAWING
        if keys and cell.problem.kind == "node" and cell.dataset.given_splits(cell.data):
            overruled.update(f"{group}.{key} on {cell.names['dataset']}" for key in keys)
            node = {key: value for key, value in cell.config[group].items() if key not in keys}
            found.append(Cell.of({**cell.config, group: node}))
        else:
            found.append(cell)
    if overruled:
        log.warning(
            "Warning: %s has no effect, as the split is given. To draw one, leave out "
            "dataset.split, or add dataset.random_split=true.",
            ", ".join(sorted(overruled)),
        )
    return found


def _read_keys(cell: Cell) -> set[str]:
    keys = set(cell.settings)
    keys |= {key.partition(".")[2] for key in keys if ".tuning." in key}
    if cell.tuning.attack is None:
        keys.discard("tuning.attacked")
    groups = cell.names.keys() - {"protocol"}
    for group in groups | {"problem"} if cell.kind == "rows" else groups:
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
    spaces = (key.split(".")[:3] for key in keys if f".{SPACES}." in key)
    unread |= {*map(".".join, spaces), *{"tuning.trials", "tuning.attacked"}.intersection(keys)}
    for cell in cells:
        if not (unread := unread - _read_keys(cell)):
            return
    advice = ""
    if "tuning.trials" in unread or any(SPACES in key for key in unread):
        advice = " Set a setting to auto, as in backbone.lr=auto, or add tuning.all=true."
    names = ", ".join(sorted(unread))
    log.warning("Warning: no selected method reads %s, so it has no effect.%s", names, advice)
