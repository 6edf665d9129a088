"""Stored rows that today's built-in methods would compute in another way."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lfr.attacks.base import NoAttack
from lfr.core.errors import InputError
from lfr.defenses import NoDefense
from lfr.experiment import corrections
from lfr.experiment.inputs import METHODS
from lfr.experiment.schema import component
from lfr.experiment.store import Row
from lfr.models import GCN

_TELLING = (*METHODS, "settings", "method_versions", "corrected", "sources", "nodes")
#: No correction is due to these, so in a plug-in's place they leave those of the other methods.
_STAND_INS: dict[str, Any] = {"backbone": GCN(), "attack": NoAttack(), "defense": NoDefense()}


def _built_in(row: Row) -> dict[str, Any]:
    """The row's methods by group. A plug-in is left out, as a report runs none of a user's code."""
    methods = {}
    for group in filter(row.__contains__, METHODS):
        target = str(row.get("config", {}).get(group, {}).get("_target_"))
        if target.startswith("lfr."):
            # The settings are what ran. The config also holds keys that its release ignored.
            node = {"name": row[group], "_target_": target} | {
                key.partition(".")[2]: value
                for key, value in row["settings"].items()
                if key.startswith(f"{group}.")
            }
            with suppress(InputError):  # a method or a setting of a later release
                methods[group] = component(group, node)
    return methods


def _is_outdated(row: Row) -> bool:
    methods = _built_in(row)
    if any(method.version > row["method_versions"][group] for group, method in methods.items()):
        return True
    if "protocol" not in row:  # a measurement, which trains nothing
        return False
    methods = _STAND_INS | methods
    weights = row["settings"].get("protocol.adjacency", "normalized")
    due = corrections.of_row(**methods, weights=weights)
    due += corrections.of_size(methods["defense"], row.get("nodes", 0))
    return not {*due} <= {*row.get("corrected", ())}


def outdated_rows(rows: Iterable[Row]) -> list[Row]:
    """Among the finished ones. Rows that differ only in their seeds are judged once."""
    judged: dict[str, bool] = {}
    found = []
    for row in rows:
        if row["status"] != "ok":
            continue
        kind = repr([row.get(name) for name in _TELLING])
        if kind not in judged:
            judged[kind] = _is_outdated(row)
        if judged[kind]:
            found.append(row)
    return found
