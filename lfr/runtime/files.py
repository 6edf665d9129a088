"""Writing files so that a crash or a full disk never leaves half of one."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from lfr.core.errors import InputError

PARTIAL = ".partial"
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+(e[+-]?\d+)?$)")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """`path` keeps its old content until the new one is wholly on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    words = [
        name
        for name in table
        if not pd.api.types.is_numeric_dtype(table[name])
        and any(
            map(_FORMULA.match, {value for value in table[name].tolist() if isinstance(value, str)})
        )
    ]
    safe = table.assign(**{str(name): table[name].map(inert) for name in words})
    return str(safe.rename(columns=inert).to_csv(index=False, lineterminator="\n")).encode()


def write_csv(path: Path, table: pd.DataFrame) -> None:
    with atomic(path) as file:
        file.write(csv_bytes(table))


def content_digest(*paths: Path) -> str:
    hasher = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return hasher.hexdigest()[:24]
