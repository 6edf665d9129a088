"""One file per item, written atomically and computed under a lock.

The kernel releases the lock of a process that dies, so a killed worker blocks no one.
"""

import json
import logging
import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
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
from lfr.store import format1
from lfr.store.keys import Key, Row, Spec, as_json, key_of

log = logging.getLogger(__name__)

FORMAT = 2
RESULTS = ("rows", "measurements")
RECOMPUTABLE = ("attacks", "spectra", "progress")


def names(key: str) -> Iterator[str]:
    """Those that the item may lie under, today's first."""
    yield key
    if isinstance(key, Key):
        yield format1.key(key.spec)


def _stamped(key: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "_spec": as_json(key.spec) if isinstance(key, Key) else "", **content}


def _read_json(path: Path) -> Row:
    return from_json(path.read_bytes())  # in a third of the time of json.loads


def read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _read_state(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", weights_only=True)


def _decode(path: Path, reader: Callable[[Path], dict[str, Any]]) -> dict[str, Any] | None:
    try:
        content = reader(path)
        version = int(content.pop("format"))
        content.pop("_spec", None)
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
        self._reference = reference / "store" if reference and reference != out else None
        self._stale, self._since = set(stale), since

    def lock(self, kind: str, key: str) -> BaseFileLock:
        return FileLock(self.root / "locks" / f"{kind}-{key}.lock")

    def find(self, kind: str, key: str, suffix: str) -> Path | None:
        """The item's file, here or else in the reference."""
        roots = filter(None, (self.root, self._reference))
        paths = (root / kind / f"{name}{suffix}" for root in roots for name in names(key))
        return next(filter(Path.exists, paths), None)

    def holds(self, kind: str, key: str) -> bool:
        return self.find(kind, key, ".npz") is not None

    def is_newer(self, kind: str, name: str) -> bool:
        path = self.root / kind / name
        return path.exists() and path.stat().st_mtime >= self._since

    def read(
        self, kind: str, key: str, suffix: str, reader: Callable[[Path], dict[str, Any]]
    ) -> dict[str, Any] | None:
        if kind in self._stale and not self.is_newer(kind, f"{key}{suffix}"):
            return None
        if not (path := self.find(kind, key, suffix)):
            return None
        if self._reference and path.is_relative_to(self._reference):
            with atomic(self.root / path.relative_to(self._reference)) as file:
                file.write(path.read_bytes())
        return _decode(path, reader)

    def row(self, kind: str, key: str) -> Row | None:
        return self.read(kind, key, ".json", _read_json)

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

        path, *former = (self.root / kind / f"{name}.json" for name in names(row["key"]))
        if all(worth(row) >= worth(_decode(old, _read_json) or {}) for old in (path, *former)):
            write_text(path, json.dumps({"format": FORMAT, **row}, separators=(",", ":")) + "\n")
            for old in former:
                old.unlink(missing_ok=True)

    def arrays(self, kind: str, spec: Spec, compute: Callable[[], Arrays]) -> Arrays:
        """The stored arrays; of all the jobs that want missing ones, one computes them."""
        key = key_of(spec)
        with self.lock(kind, key):
            if (arrays := self.read(kind, key, ".npz", read_arrays)) is not None:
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
        with atomic(self.root / kind / f"{key}.npz") as file:
            np.savez(file, **_stamped(key, arrays))

    def checkpoint(self, key: str, interval: float) -> Checkpoint:
        return StoredCheckpoint(self, key, "state", interval)

    def drop_progress(self, key: str) -> None:
        for name in names(key):
            shutil.rmtree(self.root / "progress" / name, ignore_errors=True)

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
    def __init__(self, store: Store, key: str, name: str, interval: float) -> None:
        super().__init__(interval)
        self._store, self._key, self._name = store, key, name

    def load(self) -> dict[str, Any] | None:
        state = self._store.read("progress", self._key, f"/{self._name}.pt", _read_state)
        if state is not None:
            log.info("Resuming from progress/%s/%s", self._key, self._name)
        return state

    def save(self, state: dict[str, Any]) -> None:
        started = time.monotonic()
        with atomic(self._store.root / "progress" / self._key / f"{self._name}.pt") as file:
            torch.save(_stamped(self._key, state), file)
        self._saving = time.monotonic() - started

    def discard(self) -> None:
        for folder in names(self._key):
            for path in (self._store.root / "progress" / folder).glob(f"{self._name}[-.]*"):
                path.unlink(missing_ok=True)

    def child(self, name: str) -> Checkpoint:
        return StoredCheckpoint(self._store, self._key, f"{self._name}-{name}", self._interval)
