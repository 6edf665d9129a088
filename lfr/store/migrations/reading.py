"""An older store as today's code reads it. Nothing here writes, so the store may be read-only."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from lfr.store.keys import METHODS, Key
from lfr.store.migrations import format1, format2, progress
from lfr.store.result import Result

#: The notes that say that a store is up to date, and whether it still holds items of format 1.
MARKER = "format"


class OlderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def _raw_notes(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._root / f"{name}.json").read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}

    @property
    def may_hold_format1(self) -> bool:
        return bool(self._raw_notes(MARKER).get("holds_format1", self._root.is_dir()))

    def former_keys(self, key: str) -> Iterator[str]:
        """Format 1 stored no spec, so its items get today's key only once a cell asks for them."""
        if isinstance(key, Key) and self.may_hold_format1:
            yield format1.key(key.spec)

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        """What format 2 had learned of the rows of format 1. Its rows are converted before it."""
        notes = self._raw_notes("inputs")
        return {
            "renamed": notes.get("renamed", {}),
            "slots": _with_stable_names(notes.get("slots", {})),
            "first_code": _with_stable_names(notes.get("first_code", {})),
        }

    @cached_property
    def _former_keys(self) -> set[str]:
        """Those that rows of the second release name as the row that they were copied from."""
        texts = (path.read_text(errors="replace") for path in self._root.glob("rows/*.json"))
        return {key for text in texts for key in re.findall(r'"former_key": ?"(\w+)"', text)}

    def is_leftover(self, path: Path) -> bool:
        """Whether a later release has copied this row of format 1 to another key."""
        copy = self._inputs["renamed"].get(path.stem, path.stem)
        has_copy = copy != path.stem and path.with_stem(copy).exists()
        return has_copy or path.stem in self._former_keys

    def result(self, row: format2.Row) -> Result | None:
        """None if it is only the leftover of a row that has moved."""
        result = format2.result_of(row, self._root)
        if "spec" in row:
            return result
        if self.is_leftover(self._root / result.kind / f"{result.key}.json"):
            return None
        inputs = self._inputs
        first_code = {
            group: inputs["first_code"][result.choice(group)]
            for group in METHODS
            if group in result.names and result.choice(group) in inputs["first_code"]
        }
        due = {pairing: slots["{}"] for pairing, slots in inputs["slots"].items() if "{}" in slots}
        result = format1.marked(result, row["settings"], row.get("corrected", []))
        return format1.informed(result, inputs["renamed"], first_code, due)

    def item(self, kind: str, content: dict[str, Any], spec: str) -> dict[str, Any] | None:
        """Arrays, or the progress of unfinished work. None if that work has to start again."""
        if spec and format2.is_of_wrong_model(json.loads(spec)):
            return None
        return progress.converted(content) if kind == "progress" else content

    def notes(self, name: str, notes: dict[str, Any]) -> dict[str, Any]:
        if name != "inputs":
            return notes
        renamed = notes.pop("renamed", {})
        notes.pop("first_code", None)
        slots = {
            owner: {name: renamed.get(content, content) for name, content in slots.items()}
            for owner, slots in _with_stable_names(notes.get("slots", {})).items()
            if not owner.startswith("corrections ")
        }
        return notes | {"slots": slots}


def _with_stable_names(by_choice: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named a built-in class by its whole path."""
    return {re.sub(r" lfr\.[\w.]+\.", " ", choice): value for choice, value in by_choice.items()}
