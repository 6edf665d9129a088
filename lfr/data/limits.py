"""Files that are damaged, or too large. Those are refused before any memory is set aside."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lfr.core.errors import InputError
from lfr.data.options import short

MAX_NODES = 5_000_000  # also the most feature columns
MAX_BYTES = 2 * 2**30  # of one file, unpacked


def check_size(path: Path | str, *, nodes: int = 0, unpacked_bytes: int = 0) -> None:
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


@contextmanager
def reading(what: Path | str, advice: str) -> Iterator[None]:
    """Around a library's reader, whose errors become a refusal that ends in `advice`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # damage has no one type
        raise InputError(f"Cannot read {what}: {short(error, 200)}. {advice}.") from error
