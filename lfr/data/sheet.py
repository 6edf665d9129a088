"""A table in a text file: its header, and its rows with their line numbers."""

import csv
import gzip
import math
import re
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import TextIO

from lfr.core.errors import InputError
from lfr.data.limits import MAX_BYTES, check_size
from lfr.data.options import TableOptions, Unsettled, listed, short

#: Plain lists, as SNAP has them: they may have comments, spaces between cells, and no header.
PLAIN_SUFFIXES = (".txt", ".tsv", ".edges", ".edgelist", ".labels", ".node_labels", ".dat")
SAMPLE_ROWS = 2000
_SEPARATORS = ",;\t|"
_COMMENTS = ("#", "%")

Row = tuple[int, list[str]]
#: Line numbers and their rows. Work on whole batches runs in C, and so several times as fast.
Batch = tuple[Sequence[int], list[list[str]]]
_BATCH = 256


def _rows(batches: Iterable[Batch]) -> Iterator[Row]:
    return chain.from_iterable(zip(*batch, strict=True) for batch in batches)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_text(path: Path) -> bool:
    return path.is_file() and _suffix(path) in (".csv", *PLAIN_SUFFIXES)


def check_unpacked(path: Path) -> None:
    size = path.stat().st_size
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            size = file.seek(MAX_BYTES + 1)  # it stops at the end
    check_size(path, unpacked_bytes=size)


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def number(cell: str, decimal: str = ".") -> float:
    """NaN unless the cell is a finite number, or true or false."""
    text = {"true": "1", "false": "0"}.get(cell.lower(), cell)
    try:
        value = float(text.replace(".", "?").replace(",", ".") if decimal == "," else text)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


class Sheet:
    """`unnamed` are the first columns of a plain list in which `is_header` finds no header."""

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        is_header: Callable[[list[str]], bool],
        unnamed: Sequence[str],
    ) -> None:
        self.path, self.options, self.plain = path, options, _suffix(path) in PLAIN_SUFFIXES
        self._comment, self._sized = "", False
        self.header_line, cells = next(
            ((line, cells) for line, cells in _rows(self._parsed()) if any(map(str.strip, cells))),
            (1, []),
        )
        cells = list(map(tidy, cells))
        self._first_line, self.headed = self.header_line + 1, True
        if len(list(filter(None, cells))) < 2:
            raise self.error(
                self.header_line,
                "the first row must name at least two columns, separated by commas, semicolons, "
                "tabs or bars. Remove any title above it",
            )
        if self.plain and not is_header(cells):
            self._first_line = self.header_line
            names = re.split(rf"[\s{_SEPARATORS}]+", self._comment.strip("#% \t\r\n"))
            self.headed = len(names) == len(cells) and is_header(names)
            rest = (f"column {index + 1}" for index in range(len(unnamed), len(cells)))
            cells = names if self.headed else [*unnamed, *rest]
        # This is what pandas calls a column without a name.
        self.header = [name or f"Unnamed: {index}" for index, name in enumerate(cells)]

    def error(self, line: int, cause: str) -> InputError:
        return InputError(self.cause(line, cause))

    def cause(self, line: int, cause: str) -> str:
        return f"{self.path}, row {line}: {cause}."

    def _open(self) -> TextIO:
        if not self._sized:
            check_unpacked(self.path)
            self._sized = True
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding=self.options.encoding, newline="")

    def _uncommented(self, file: TextIO) -> Iterator[str]:
        for line in file:
            if line.startswith(_COMMENTS):
                self._comment = line
                yield "\n"
            else:
                yield line

    def _parsed(self) -> Iterator[Batch]:
        try:
            with self._open() as file:
                lines = self._uncommented if self.plain else iter
                first = next((line for line in lines(file) if line.strip()), "")
                file.seek(0)
                separator = max(_SEPARATORS, key=first.count)
                if self.plain and separator not in first.strip():
                    rows, line = map(str.split, lines(file)), 1
                    while batch := list(islice(rows, _BATCH)):
                        yield range(line, line := line + len(batch)), batch
                else:
                    yield from self._quoted(lines(file), separator, first.count(separator))
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"Cannot read {self.path} as {self.options.encoding} CSV ({error}). Save it as "
                "CSV UTF-8, or set dataset.encoding, for example to cp1252 or utf-16."
            ) from error
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {self.path}: {error}. Check the file.") from error

    def _quoted(self, lines: Iterable[str], separator: str, separators: int) -> Iterator[Batch]:
        """A stray quote swallows the rows up to the next one, and `csv` sees no fault in that."""
        # The empty line at the end is the last row, unless an open quote swallows it too.
        reader = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True)
        broken = "a quotation mark opens a cell and is not closed. Close it or remove it"
        line, last = 1, None
        while True:
            rows: list[list[str]] = []
            fault = None
            try:
                rows.extend(islice(reader, _BATCH))
            except csv.Error as error:
                fault = f"{error}; perhaps {broken}"
            starts: Sequence[int] = range(line, line + len(rows) + 1)
            if reader.line_num >= starts[-1]:
                spans = [re.split(r"\r\n?|\n", separator.join(cells)) for cells in rows]
                starts = list(accumulate(map(len, spans), initial=line))
                for start, span in zip(starts, spans, strict=False):
                    like_rows = sum(text.count(separator) == separators for text in span)
                    if like_rows > max(1, len(list(filter(None, span))) / 2):
                        raise self.error(start, broken)
            if fault:
                raise self.error(starts[-1], fault)
            last = (starts[-2], rows[-1]) if rows else last
            if len(rows) < _BATCH and last and last[1]:
                raise self.error(last[0], broken)
            if not rows:
                return
            yield starts[:-1], rows
            line = starts[-1]

    def _widened(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.header)
        if any(map(str.strip, cells[width:])):
            raise self.error(
                line, f"it has more cells than the header's {width}. Quote cells with a separator"
            )
        return cells[:width] + [""] * (width - len(cells))

    def batches(self) -> Iterator[Batch]:
        """The rows below the header, as wide as it. They may be blank, and are not yet tidied."""
        for lines, rows in self._parsed():
            skipped = bisect_left(lines, self._first_line)
            below, cells = lines[skipped:], rows[skipped:]
            if set(map(len, cells)) != {len(self.header)}:
                cells = list(map(self._widened, below, cells))
            yield below, cells

    def __iter__(self) -> Iterator[Row]:
        for line, cells in _rows(self.batches()):
            if any(tidied := [cell if cell == "0" else tidy(cell) for cell in cells]):
                yield line, tidied

    @cached_property
    def sample(self) -> list[list[str]]:
        """By column, the cells of the first rows."""
        rows = [cells for _, cells in islice(self, SAMPLE_ROWS)]
        return [[cells[index] for cells in rows] for index in range(len(self.header))]


def not_numbers(sheet: Sheet, faults: dict[int, tuple[int, str]]) -> InputError:
    """`faults` has the line and the text of each column's first cell that is not a number."""
    column, (line, cell) = next(iter(faults.items()))
    for other, (other_line, text) in faults.items():
        about = f"column '{short(sheet.header[other])}' holds '{short(text)}'"
        if sheet.options.decimal == "." and re.fullmatch(r"[+-]?\d*,\d+([eE][+-]?\d+)?", text):
            cause = f"{about}. The comma could be a decimal mark"
            return Unsettled(sheet.cause(other_line, cause), decimal=",")
        items = re.split(r"[\s,;|]+", text.strip("[]() "))
        if len(items) > 2 and not any(math.isnan(number(item)) for item in items):
            return sheet.error(
                other_line,
                f"{about}, a list of numbers. Each feature needs a column of its own: split this "
                "one, as with pandas' str.split(expand=True)",
            )
    found = f"holds '{short(cell)}', which is not a number" if cell else "is empty"
    names = [sheet.header[column] for column in faults]
    cause = (
        f"column '{short(sheet.header[column])}' {found}. Put a number there, or else "
        f"{listed(names)} could be left out"
    )
    return Unsettled(
        sheet.cause(line, cause), ignore_columns=(*sheet.options.ignore_columns, *names)
    )
