"""Everything costly, kept under a hash of exactly what it depends on.

One file per item, written atomically and computed under a lock. The kernel releases the lock of a
process that dies, so a killed worker blocks no one.
"""

import hashlib
import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import BaseFileLock, FileLock
from pydantic_core import from_json

from lfr.core.errors import InputError
from lfr.runtime.cache import Arrays
from lfr.runtime.files import atomic, write_text
from lfr.runtime.progress import Checkpoint

log = logging.getLogger(__name__)

FORMAT = 1
RESULTS = ("rows", "measurements")
RECOMPUTABLE = ("attacks", "spectra", "progress")

Row = dict[str, Any]


def key_of(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]


def _read_json(path: Path) -> Row:
    return from_json(path.read_bytes())  # in a third of the time of json.loads


def _read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _read_state(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", weights_only=True)


def _decode(path: Path, reader: Callable[[Path], dict[str, Any]]) -> dict[str, Any] | None:
    try:
        content = reader(path)
        version = int(content.pop("format"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (PermissionError, MemoryError):
        raise
    except Exception:  # Each reader has its own ways to fail on half a file.
        log.warning("%s is damaged; it counts as missing and will be recomputed", path)
        return None
    if version > FORMAT:
        raise InputError(f"{path} was written by a newer lfr. Upgrade, or use another paths.out.")
    return content


class Store:
    """`reference` is another output folder, from which missing items are copied.

    Items of the kinds in `stale` count as missing unless they were written after `since`.
    """

    def __init__(
        self,
        out: Path,
        reference: Path | None = None,
        stale: Iterable[str] = (),
        since: float = 0.0,
    ) -> None:
        self.root = out / "store"
        self._reference = reference / "store" if reference else None
        self._stale, self._since = set(stale), since

    def lock(self, kind: str, key: str) -> BaseFileLock:
        return FileLock(self.root / "locks" / f"{kind}-{key}.lock")

    def holds(self, kind: str, name: str) -> bool:
        return any((root / kind / name).exists() for root in (self.root, self._reference) if root)

    def is_newer(self, kind: str, name: str) -> bool:
        path = self.root / kind / name
        return path.exists() and path.stat().st_mtime >= self._since

    def read(
        self, kind: str, name: str, reader: Callable[[Path], dict[str, Any]]
    ) -> dict[str, Any] | None:
        path = self.root / kind / name
        if kind in self._stale:
            return _decode(path, reader) if self.is_newer(kind, name) else None
        if self._reference and not path.exists() and (self._reference / kind / name).exists():
            with atomic(path) as file:
                file.write((self._reference / kind / name).read_bytes())
        return _decode(path, reader)

    def row(self, kind: str, key: str) -> Row | None:
        return self.read(kind, f"{key}.json", _read_json)

    def rows(self, kind: str = "rows") -> list[Row]:
        found = (_decode(path, _read_json) for path in sorted((self.root / kind).glob("*.json")))
        return [row for row in found if row]

    def rows_by_age(self, kind: str) -> list[Row]:
        """The oldest first."""
        paths = sorted((self.root / kind).glob("*.json"), key=os.path.getmtime)
        return [row for path in paths if (row := _decode(path, _read_json))]

    def notes(self, name: str) -> dict[str, Any] | None:
        return _decode(self.root / f"{name}.json", _read_json)

    def write_notes(self, name: str, notes: dict[str, Any]) -> None:
        write_text(self.root / f"{name}.json", json.dumps({"format": FORMAT, **notes}))

    def write_row(self, kind: str, row: Row) -> None:
        """A finished result is never replaced by a failure, or by one that was tuned less."""

        def worth(row: Row) -> float:
            return row.get("candidates", math.inf) if row.get("status") == "ok" else 0

        path = self.root / kind / f"{row['key']}.json"
        if worth(row) >= worth(_decode(path, _read_json) or {}):
            write_text(path, json.dumps({"format": FORMAT, **row}, separators=(",", ":")) + "\n")

    def arrays(self, kind: str, identity: dict[str, Any], compute: Callable[[], Arrays]) -> Arrays:
        """The stored arrays; of all the jobs that want missing ones, one computes them."""
        key = key_of(identity)
        with self.lock(kind, key):
            if (arrays := self.read(kind, f"{key}.npz", _read_arrays)) is not None:
                return arrays
            log.debug("Computing %s/%s", kind, key)
            arrays = compute()
            try:
                self.write_arrays(kind, key, arrays)
            except OSError as error:
                log.warning("Could not keep %s/%s for later: %s", kind, key, error)
            else:
                self.drop_progress(key)
            return arrays

    def write_arrays(self, kind: str, key: str, arrays: Arrays) -> None:
        content: dict[str, Any] = {"format": FORMAT, **arrays}
        with atomic(self.root / kind / f"{key}.npz") as file:
            np.savez(file, **content)

    def checkpoint(self, key: str, interval: float) -> Checkpoint:
        return StoredCheckpoint(self, f"{key}/state", interval)

    def drop_progress(self, key: str) -> None:
        shutil.rmtree(self.root / "progress" / key, ignore_errors=True)

    def sizes(self) -> dict[str, int]:
        """Bytes by kind."""
        return {
            kind: sum(path.stat().st_size for path in (self.root / kind).rglob("[!.]*.*"))
            for kind in (*RESULTS, *RECOMPUTABLE)
        }

    def clear(self, kinds: Iterable[str]) -> None:
        for kind in set(kinds) & set(RECOMPUTABLE):
            shutil.rmtree(self.root / kind, ignore_errors=True)


class StoredCheckpoint(Checkpoint):
    def __init__(self, store: Store, name: str, interval: float) -> None:
        super().__init__(interval)
        self._store, self._name = store, name

    def load(self) -> dict[str, Any] | None:
        state = self._store.read("progress", f"{self._name}.pt", _read_state)
        if state is not None:
            log.info("Resuming from progress/%s", self._name)
        return state

    def save(self, state: dict[str, Any]) -> None:
        with atomic(self._store.root / "progress" / f"{self._name}.pt") as file:
            torch.save({"format": FORMAT, **state}, file)

    def discard(self) -> None:
        for path in (self._store.root / "progress").glob(f"{self._name}[-.]*"):
            path.unlink(missing_ok=True)

    def child(self, name: str) -> Checkpoint:
        return StoredCheckpoint(self._store, f"{self._name}-{name}", self._interval)
