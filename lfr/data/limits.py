"""The largest files that are read. Larger ones are refused before any memory is set aside."""

import zipfile
from pathlib import Path

from lfr.core.errors import InputError

MAX_NODES = 5_000_000  # also the most feature columns
MAX_BYTES = 2 * 2**30  # of one file, unpacked


def check_size(path: Path, *, nodes: int = 0, unpacked_bytes: int = 0) -> None:
    if nodes > MAX_NODES:
        raise InputError(
            f"{path} declares {nodes:,} nodes or features; the limit is {MAX_NODES:,}. "
            "Use a part of the graph."
        )
    if unpacked_bytes > MAX_BYTES:
        raise InputError(
            f"{path} holds {unpacked_bytes / 2**30:.1f} GB; the limit is {MAX_BYTES // 2**30} GB. "
            "Use a part of the graph, or fewer features."
        )


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as contents:
        check_size(path, unpacked_bytes=sum(item.file_size for item in contents.infolist()))
