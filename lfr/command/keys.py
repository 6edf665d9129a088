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


def _share_keys(group: str, nodes: Sequence[dict[str, Any]]) -> None:
    """`nodes` are this group's part of each cell's config."""
    targets = {node["_target_"] for node in nodes}
    fields = {target: class_named(group, target).model_fields.keys() for target in targets}
    declared = set().union(*fields.values())
    of_plug_ins = set().union(*(fields[target] for target in targets if not is_built_in(target)))
    common = {"name", "_target_", *DISPLAY, *CARRIED.get(group, ()), *built_in_keys(group)}
    # A plug-in's key may have the name of a built-in method's, and other values.
    common -= of_plug_ins - CHOICES[group].model_fields.keys()
    for node in nodes:
        for key in node.keys() - common - fields[node["_target_"]]:
            if key not in declared:
                raise InputError(unknown_key(f"{group}.{key}", declared | common))
            del node[key]
        spaces = node.get(SPACES)
        unknown = spaces.keys() - declared - common if isinstance(spaces, dict) else ()
        if unknown:
            raise InputError(unknown_key(f"{group}.{SPACES}.{min(unknown)}", declared))


def share_plug_in_keys(configs: Sequence[dict[str, Any]]) -> None:
    """Take a plug-in's keys out of the other methods' cells. A key that none has is an error."""
    for group in CHOICES:
        nodes = [config.get(group) or {} for config in configs]
        _share_keys(group, [node for node in nodes if node.get("_target_")])


def tune_everything(config: dict[str, Any], given: Iterable[str]) -> None:
    """Make `auto` each setting that has a search space, unless it is among the `given` keys."""
    fixed = {key.lstrip("+~") for key in given}
    for group in ("backbone", "defense"):
        node = config[group]
        kind = class_named(group, node.get("_target_"))
        stated = node.get(SPACES) or {}
        if not (issubclass(kind, Tunable) and isinstance(stated, Mapping)):
            continue
        node[SPACES] = spaces = shipped_spaces(kind) | dict(stated)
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
    corrected = []
    overruled: set[str] = set()
    for cell in cells:
        group = "problem" if isinstance(cell.problem, InductiveProblem) else "dataset"
        keys = getattr(cell, group).identity().keys() & DRAWING
        if keys and cell.problem.kind == "node" and cell.dataset.given_splits(cell.data):
            overruled.update(f"{group}.{key} on {cell.names['dataset']}" for key in keys)
            node = {key: value for key, value in cell.config[group].items() if key not in keys}
            corrected.append(Cell.of({**cell.config, group: node}))
        else:
            corrected.append(cell)
    if overruled:
        log.warning(
            "Warning: %s has no effect, as the split is given. To draw one, leave out "
            "dataset.split, or add dataset.random_split=true.",
            ", ".join(sorted(overruled)),
        )
    return corrected


def _read_keys(cell: Cell) -> set[str]:
    """The keys that have an effect on this cell."""
    keys = set(cell.settings)
    keys |= {key.partition(".")[2] for key in keys if ".tuning." in key}
    if cell.tuning.attack is None:
        keys.discard("tuning.attacked")
    groups = cell.names.keys() - {"protocol"}
    if cell.kind == "rows":
        groups.add("problem")
    for group in groups:
        part = getattr(cell, group)
        unhashed = type(part).model_fields.keys() - part.model_dump().keys()
        keys |= {f"{group}.{key}" for key in unhashed}
    return keys | {f"protocol.{key}" for key in CARRIED["protocol"] if f"defense.{key}" in keys}


def _setting_named(key: str) -> str | None:
    """The built-in setting, or the search space, that this key of the command sets."""
    group, _, name = key.partition(".")
    if f".{SPACES}." in key:
        return ".".join(key.split(".")[:3])
    if group in CHOICES and (name in built_in_keys(group) or name in CARRIED["protocol"]):
        return key
    return key if key in ("tuning.trials", "tuning.attacked") else None


def warn_of_unread_keys(asked: Iterable[str], cells: Sequence[Cell]) -> None:
    settings = (_setting_named(key.lstrip("+~")) for key in asked)
    unread = set(filter(None, settings))
    for cell in cells:
        unread -= _read_keys(cell)
        if not unread:
            return
    advice = ""
    if "tuning.trials" in unread or any(SPACES in key for key in unread):
        advice = " Set a setting to auto, as in backbone.lr=auto, or add tuning.all=true."
    names = ", ".join(sorted(unread))
    log.warning("Warning: no selected method reads %s, so it has no effect.%s", names, advice)
