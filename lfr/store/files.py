"""The store: one file per item, written atomically and computed under a lock.

The kernel releases the lock of a process that dies, so a killed worker blocks no one.
"""

import json
import logging
import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import BaseFileLock, FileLock
from pydantic_core import from_json

from lfr.core.errors import InputError
from lfr.runtime.cache import Arrays
from lfr.runtime.files import atomic, write_text
from lfr.runtime.progress import Checkpoint
from lfr.store.keys import KEY_GLOB, Key, Spec, as_json, key_of
from lfr.store.migrations.reading import OlderStore
from lfr.store.result import Result

log = logging.getLogger(__name__)

FORMAT = 3
RESULTS = ("rows", "measurements")
RECOMPUTABLE = ("attacks", "spectra", "progress")

Item = TypeVar("Item")


def _stamped(key: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "_spec": as_json(key.spec) if isinstance(key, Key) else "", **content}


def _read_json(path: Path) -> dict[str, Any]:
    return dict(from_json(path.read_bytes()))  # in a third of the time of json.loads


def read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _read_state(path: Path) -> dict[str, Any]:
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def _decode(
    path: Path,
    reader: Callable[[Path], dict[str, Any]],
    build: Callable[[dict[str, Any], int], Item],
) -> Item | None:
    """`build` gets the file's content and its format. None if the file is missing or damaged."""
    try:
        content = reader(path)
        version = int(content.pop("format"))
        if version <= FORMAT:
            return build(content, version)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (PermissionError, MemoryError):
        raise
    except Exception:  # Each reader has its own ways to fail on half a file.
        log.warning("%s is damaged; it counts as missing and will be recomputed", path)
        log.debug("Reading %s raised", path, exc_info=True)
        return None
    raise InputError(f"{path} was written by a newer lfr. Upgrade, or use another paths.out.")


def _worth(result: Result | None) -> float:
    if result is None or result.status != "ok" or result.superseded:
        return 0
    return result.candidates or math.inf


class Store:
    """All that was costly to compute, under `out/store`.

    Args:
        out: The output folder.
        reference: Another output folder, from which missing items are copied.
        stale: The kinds of item that count as missing unless they were written after `since`.
        since: A time, by the clock of the file system.
    """

    def __init__(
        self,
        out: Path,
        reference: Path | None = None,
        stale: Iterable[str] = (),
        since: float = 0.0,
    ) -> None:
        self.root = out / "store"
        self._reference = Store(reference) if reference and reference != out else None
        self._stale = set(stale)
        self._since = since

    @cached_property
    def older(self) -> OlderStore:
        """What an older release has left here, as today's code reads it."""
        return OlderStore(self.root)

    def lock(self, kind: str, key: str) -> BaseFileLock:
        return FileLock(self.root / "locks" / f"{kind}-{key}.lock")

    def _names(self, key: str) -> Iterator[str]:
        yield key
        yield from self.older.former_keys(key)

    def find(self, kind: str, key: str, suffix: str) -> Path | None:
        """The item's file, here or else in the reference."""
        for name in self._names(key):
            if (self.root / kind / f"{name}{suffix}").exists():
                return self.root / kind / f"{name}{suffix}"
        return self._reference.find(kind, key, suffix) if self._reference else None

    def holds(self, kind: str, key: str) -> bool:
        return self.find(kind, key, ".npz") is not None

    def is_newer(self, kind: str, name: str) -> bool:
        path = self.root / kind / name
        return path.exists() and path.stat().st_mtime >= self._since

    def _usable(self, kind: str, key: str, suffix: str) -> Path | None:
        if kind in self._stale and not self.is_newer(kind, f"{key}{suffix}"):
            return None
        return self.find(kind, key, suffix)

    def _is_own(self, path: Path) -> bool:
        return not (self._reference and path.is_relative_to(self._reference.root))

    def read(
        self, kind: str, key: str, suffix: str, reader: Callable[[Path], dict[str, Any]]
    ) -> dict[str, Any] | None:
        def build(content: dict[str, Any], version: int) -> dict[str, Any] | None:
            spec = str(content.pop("_spec", ""))
            return content if version == FORMAT else self.older.item(kind, content, spec)

        path = self._usable(kind, key, suffix)
        content = _decode(path, reader, build) if path else None
        if path and content is not None and not self._is_own(path):
            with atomic(self.root / kind / f"{key}{suffix}") as file:
                file.write(path.read_bytes())
        return content

    def result_in(self, path: Path) -> Result | None:
        def build(content: dict[str, Any], version: int) -> Result | None:
            return Result(**content) if version == FORMAT else self.older.result(content)

        return _decode(path, _read_json, build)

    def result(self, kind: str, key: str) -> Result | None:
        path = self._usable(kind, key, ".json")
        if path is None:
            return None
        if self._reference is None or self._is_own(path):
            return self.result_in(path)
        result = self._reference.result_in(path)
        if result:
            self.put_result(self.root / kind / f"{key}.json", result)
        return result

    def result_files(self, *kinds: str) -> list[Path]:
        """Those of these kinds, or of all."""
        paths = (path for kind in kinds or RESULTS for path in (self.root / kind).glob("*.json"))
        return sorted(paths)

    def results(self, *kinds: str) -> list[Result]:
        """Those of these kinds, or of all, the oldest first."""
        paths = sorted(self.result_files(*kinds), key=os.path.getmtime)
        return [result for result in map(self.result_in, paths) if result]

    def put_result(self, path: Path, result: Result) -> None:
        fields = result.model_dump_json(exclude_defaults=True).removeprefix("{")
        write_text(path, f'{{"format":{FORMAT},{fields}\n')

    def write_result(self, result: Result) -> None:
        """A finished result is never replaced by a failure, or by one that was tuned less."""
        path = self.root / result.kind / f"{result.key}.json"
        if _worth(result) >= _worth(self.result_in(path)):
            self.put_result(path, result)

    def notes(self, name: str) -> dict[str, Any] | None:
        def build(content: dict[str, Any], version: int) -> dict[str, Any]:
            return content if version == FORMAT else self.older.notes(name, content)

        return _decode(self.root / f"{name}.json", _read_json, build)

    def write_notes(self, name: str, notes: dict[str, Any]) -> None:
        write_text(self.root / f"{name}.json", json.dumps({"format": FORMAT, **notes}))

    def arrays(
        self,
        kind: str,
        spec: Spec,
        compute: Callable[[], Arrays],
        fits: Callable[[Arrays], bool] | None = None,
    ) -> Arrays:
        """The stored arrays; of all the jobs that want missing ones, one computes them.

        Those that `fits` rejects count as missing.
        """
        key = key_of(spec)
        with self.lock(kind, key):
            arrays = self.read(kind, key, ".npz", read_arrays)
            if arrays is not None and (fits is None or fits(arrays)):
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

    def progress_folders(self, key: str) -> list[Path]:
        return [self.root / "progress" / name for name in self._names(key)]

    def drop_progress(self, key: str) -> None:
        for folder in self.progress_folders(key):
            shutil.rmtree(folder, ignore_errors=True)

    def _items(self, kind: str) -> list[Path]:
        """The files of this kind. Any that has no key for a name is someone else's."""
        pattern = f"{KEY_GLOB}/*.pt" if kind == "progress" else f"{KEY_GLOB}.*"
        return list((self.root / kind).glob(pattern))

    def sizes(self) -> dict[str, int]:
        """Bytes by kind."""
        kinds = (*RESULTS, *RECOMPUTABLE)
        return {kind: sum(path.stat().st_size for path in self._items(kind)) for kind in kinds}

    def clear(self, kinds: Iterable[str]) -> None:
        """Delete what can be deleted of these kinds. `sizes` says what is left."""
        for kind in set(kinds) & set(RECOMPUTABLE):
            for path in self._items(kind):
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()  # once it is empty


def require_store(out: Path, key: str = "paths.out") -> None:
    """`key` is the setting that named the folder."""
    if not Store(out).result_files():
        raise InputError(
            f"{out} has no store with results. Give {key} the output folder of an earlier run."
        )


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
        for folder in self._store.progress_folders(self._key):
            for path in folder.glob(f"{self._name}[-.]*"):
                path.unlink(missing_ok=True)

    def child(self, name: str) -> Checkpoint:
        return StoredCheckpoint(self._store, self._key, f"{self._name}-{name}", self._interval)
