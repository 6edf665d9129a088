"""The tables and figures under `paths.out`. No file that lfr did not write is ever touched."""

import hashlib
import json
import logging
from pathlib import Path

import pandas as pd

from lfr.runtime.files import atomic, csv_bytes, write_text
from lfr.store.files import Store

log = logging.getLogger(__name__)

#: By name, the hashes of what lfr has written there.
MANIFEST = ".lfr-files.json"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _beside(name: str) -> str:
    path = Path(name)
    return path.with_suffix(f".lfr{path.suffix}").as_posix()


class Outputs:
    """A file is lfr's while it holds what lfr wrote. Names are relative, as `tables/gains.csv`.

    Where a user's file, or one that they have edited, has the name, lfr's goes beside it.
    """

    def __init__(self, out: Path) -> None:
        self.folder = out
        self._lock = Store(out).lock("outputs", "all")

    def _manifest(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads((self.folder / MANIFEST).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _record(self, manifest: dict[str, list[str]]) -> None:
        write_text(self.folder / MANIFEST, json.dumps(manifest, indent=0, sort_keys=True) + "\n")

    def _is_ours(self, name: str, manifest: dict[str, list[str]]) -> bool:
        path = self.folder / name
        return path.is_file() and _hash(path.read_bytes()) in manifest.get(name, ())

    def _is_free(self, name: str, content: bytes, manifest: dict[str, list[str]]) -> bool:
        """Nothing is lost with a file that holds just the start of `content`, as a cut one does."""
        path = self.folder / name
        if path.is_symlink() or path.is_dir():
            return False
        if not path.exists() or self._is_ours(name, manifest):
            return True
        return content.startswith(path.read_bytes())

    def wrote(self, name: str) -> bool:
        """Whether lfr has a file of this name there, or beside a user's."""
        manifest = self._manifest()
        return any(
            own in manifest and (self.folder / own).exists() for own in (name, _beside(name))
        )

    def claim(self, names: list[str]) -> None:
        """Take these files, as they are now, for lfr's."""
        with self._lock:
            hashes = {name: [_hash((self.folder / name).read_bytes())] for name in names}
            self._record(self._manifest() | hashes)

    def write(self, name: str, content: bytes | str) -> Path:
        """Returns where it went."""
        content = content.encode() if isinstance(content, str) else content
        with self._lock:
            manifest = self._manifest()
            free = name
            while not self._is_free(free, content, manifest):
                free = _beside(free)
            if free != name:
                log.warning(
                    "Warning: %s is not as lfr wrote it, so it stays as it is. lfr's is %s.",
                    self.folder / name,
                    Path(free).name,
                )
            elif _beside(name) in manifest:
                self._remove(_beside(name))
                manifest = self._manifest()
            path, digest = self.folder / free, _hash(content)
            before = [_hash(path.read_bytes())] if path.exists() else []
            if before == [digest] and digest in manifest.get(free, ()):
                return path
            # Both contents are recorded first, so that a crash leaves the file lfr's either way.
            self._record(manifest | {free: [digest, *before]})
            with atomic(path) as file:
                file.write(content)
            return path

    def write_csv(self, name: str, table: pd.DataFrame) -> Path:
        return self.write(name, csv_bytes(table))

    def _remove(self, name: str) -> None:
        manifest = self._manifest()
        if self._is_ours(name, manifest):
            (self.folder / name).unlink()
        if manifest.pop(name, None):
            self._record(manifest)

    def remove(self, name: str) -> None:
        """If lfr wrote it."""
        with self._lock:
            self._remove(name)
            self._remove(_beside(name))
