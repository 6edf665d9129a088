"""A text file, or a sheet of a workbook, as UTF-8. A sheet's path is `book.xlsx/Sheet`."""

import functools
import gzip
import warnings
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from lfr.core.errors import InputError
from lfr.data.limits import MAX_BYTES, check_archive, check_size, reading
from lfr.data.numerals import EITHER_POINT, parsed
from lfr.data.options import ANY_USUAL_ENCODING

#: Plain lists, as SNAP has them: they may have comments, spaces between cells, and no header.
PLAIN_SUFFIXES: tuple[str, ...] = (".txt", ".tsv", ".dat", ".edges", ".edgelist")
PLAIN_SUFFIXES += (".labels", ".node_labels", ".content", ".cites")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_EXCELS_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_text(path: Path) -> bool:
    return path.is_file() and suffix(path) in (".csv", *PLAIN_SUFFIXES)


def is_workbook(path: Path) -> bool:
    return path.is_file() and suffix(path) in WORKBOOK_SUFFIXES


def is_table(path: Path) -> bool:
    return is_text(path) or is_workbook(path.parent)


def _as_text(value: object) -> str:
    """A number in a workbook is never in doubt, so 1.861 gets a fourth decimal."""
    if isinstance(value, float) and parsed(str(value))[1] == EITHER_POINT:
        return f"{value}0"
    return str(value)


@functools.lru_cache(maxsize=3)
def _sheets(path: Path, _modified: int) -> dict[str, bytes]:
    # The warnings are about styles, which are not read.
    with reading(path, "Save it again as .xlsx"), warnings.catch_warnings(action="ignore"):
        check_archive(path)
        frames = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    return {
        str(name): frame.map(_as_text).to_csv(sep=";", header=False, index=False).encode()
        for name, frame in sorted(frames.items(), key=lambda item: -item[1].size)
        if min(frame.shape) > 1
    }


def sheets(path: Path) -> list[Path]:
    """Those that could hold a table, the largest first."""
    return [path / name for name in _sheets(path, path.stat().st_mtime_ns)]


def utf8(path: Path, encoding: str = ANY_USUAL_ENCODING) -> bytes:
    if is_workbook(path.parent):
        return _sheets(path.parent, path.parent.stat().st_mtime_ns)[path.name]
    packed = path.suffix.lower() == ".gz"
    with reading(path, "Check the file"), (gzip.open if packed else open)(path, "rb") as file:
        check_size(path, unpacked_bytes=file.seek(MAX_BYTES + 1) if packed else path.stat().st_size)
        file.seek(0)
        content = file.read()
    allowed = _EXCELS_ENCODINGS if encoding == ANY_USUAL_ENCODING else [encoding]
    # A table is unlike prose, so how natural the text looks must not count: nearly any bytes are
    # valid Windows-1252, which therefore comes last.
    valid = from_bytes(content, cp_isolation=allowed, threshold=99, preemptive_behaviour=False)
    text = min(valid, key=lambda match: match.encoding == "cp1252", default=None)
    if text is None:
        raise InputError(
            f"Cannot read {path} as {' or '.join(allowed)}. Save it as CSV UTF-8, or name its "
            "encoding with dataset.encoding."
        )
    return text.output()
