"""Stored rows, as today's built-in methods see them. A report runs none of a user's code."""

import functools
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lfr.attacks.base import Adversary, NoAttack
from lfr.core.errors import InputError
from lfr.core.settings import Settings, is_built_in
from lfr.defenses import NoDefense
from lfr.experiment.cell import PIPELINE_VERSION
from lfr.experiment.schema import DIVIDING, component
from lfr.models import GCN
from lfr.store import Row, format1
from lfr.store.keys import METHODS, settings_of, target_of

_GROUPS = ("dataset", "problem", *METHODS)
_loaded: dict[str, dict[str, Settings]] = {}


@functools.cache
def _component(group: str, node: str) -> Settings:
    return component(group, json.loads(node))


def _built_in(row: Row) -> dict[str, Settings]:
    """By group. The settings are what ran: the config also holds keys that its release ignored."""
    targets = {group: target_of(row, group) for group in _GROUPS if group in row}
    if (kind := repr([targets, row["settings"]])) not in _loaded:
        _loaded[kind] = {}
        for group in (group for group in targets if is_built_in(targets[group])):
            node = {key.partition(".")[2]: value for key, value in settings_of(row, group).items()}
            with suppress(InputError):  # a method or a setting of a later release
                node |= {"name": row[group], "_target_": targets[group]}
                _loaded[kind][group] = _component(group, json.dumps(node))
    return _loaded[kind]


def settings_added_since(row: Row) -> dict[str, Any]:
    """At their defaults, which is how the row ran."""
    today = {
        f"{group}.{name}": value
        for group, method in _built_in(row).items()
        for name, value in method.effective().items()
    }
    if row.get("targets") and row.get("chosen") and row["settings"].get("attack.mode") != "evasion":
        today["defense.tuning.targets"] = "first"
    unread = () if "dataset.split" in row["settings"] else DIVIDING
    return {k: value for k, value in today.items() if k not in row["settings"] and k not in unread}


def _is_outdated(row: Row) -> bool:
    methods = _built_in(row)
    today = {group: method.version for group, method in methods.items() if group != "dataset"}
    today["pipeline"] = PIPELINE_VERSION
    if any(version > row["method_versions"][part] for part, version in today.items()):
        return True
    attack, defense = methods.get("attack"), methods.get("defense")
    stored = row.get("spec", {}).get("attack_revision", 1)
    if isinstance(attack, Adversary) and defense and attack.revision_against(defense) > stored:
        return True
    if "spec" in row or "protocol" not in row:
        return False
    # No correction is due to these, so in a plug-in's place they leave those of the other methods.
    methods = {"backbone": GCN(), "attack": NoAttack(), "defense": NoDefense()} | methods
    return format1.lacks_correction(row, methods)


def outdated_rows(rows: Iterable[Row]) -> list[Row]:
    """The finished ones that would be computed in another way today."""
    return [row for row in rows if row["status"] == "ok" and _is_outdated(row)]
