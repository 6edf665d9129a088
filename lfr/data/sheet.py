"""A table in a text file: its header, and its rows with their line numbers."""

import csv
import io
import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice
from pathlib import Path
from statistics import median_low

from lfr.core.errors import InputError
from lfr.data.numerals import number
from lfr.data.options import TableOptions, Unsettled, listed, short
from lfr.data.text import PLAIN_SUFFIXES, is_workbook, suffix, utf8

SAMPLE_ROWS = 2000
_TOP_ROWS = 30
#: The first of those that fit equally well is taken: the later ones also occur within cells.
_SEPARATORS = "\t;|,"
_COMMENTS = ("#", "%")

Row = tuple[int, list[str]]
#: Line numbers and their rows. Work on whole batches runs in C, and so several times as fast.
Batch = tuple[Sequence[int], list[list[str]]]
_BATCH = 256


def _rows(batches: Iterable[Batch]) -> Iterator[Row]:
    return chain.from_iterable(zip(*batch, strict=True) for batch in batches)


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def _filled(cells: list[str]) -> int:
    return len(list(filter(None, cells)))


class Sheet:
    """`unnamed` are the first columns of a plain list in which `is_header` finds no header.

    With `bare`, a table of any kind may lack its header.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        is_header: Callable[[list[str]], bool],
        unnamed: Sequence[str],
        *,
        bare: bool = False,
    ) -> None:
        self.path, self.options = path, options
        self.plain = suffix(path) in PLAIN_SUFFIXES and not is_workbook(path.parent)
        self._content, self._comments = utf8(path, options.encoding), dict[int, str]()
        self.separator, self._width = self._separator(), 0
        self.header_line, cells, self.title = self._top(is_header)
        self._width = len(cells)
        self._first_line, self.headed = self.header_line + 1, True
        if (self.plain or bare) and not is_header(cells):
            self._first_line = self.header_line
            above = ["", *(text for n, text in self._comments.items() if n < self.header_line)]
            names = re.split(rf"[\s{_SEPARATORS}]+", above[-1].strip("#% \t\r\n"))
            self.headed = len(names) == len(cells) and is_header(names)
            rest = (f"column {index + 1}" for index in range(len(unnamed), len(cells)))
            cells = names if self.headed else [*unnamed, *rest]
        # This is what pandas calls a column without a name.
        self.header = [name or f"Unnamed: {index}" for index, name in enumerate(cells)]

    def error(self, line: int, cause: str) -> InputError:
        return InputError(self.cause(line, cause))

    def cause(self, line: int, cause: str) -> str:
        return f"{self.path}, row {line}: {cause}."

    def _lines(self) -> Iterator[str]:
        lines = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", newline="")
        return self._uncommented(lines) if self.plain else lines

    def _uncommented(self, lines: Iterable[str]) -> Iterator[str]:
        for line, text in enumerate(lines, 1):
            if text.startswith(_COMMENTS):
                self._comments[line] = text
                yield "\n"
            else:
                yield text

    def _separator(self) -> str:
        """As Excel's `sep=` line says, or else the one that most of the first rows have."""
        top = "".join(islice(filter(str.strip, self._lines()), _TOP_ROWS))
        if declared := re.match(r'"?sep=([^\r\n"])', top, re.IGNORECASE):
            return declared[1]
        lines = re.sub(r'"[^"]*"', "q", top).splitlines()
        lines = [line.strip() for line in lines] if self.plain else lines
        possible = f"{_SEPARATORS} " if self.plain else _SEPARATORS
        return max(possible, key=lambda mark: sum(mark in line for line in lines))

    def _top(self, is_header: Callable[[list[str]], bool]) -> tuple[int, list[str], str]:
        """The table's first row with its line, and any title above it."""
        tidied = ((line, list(map(tidy, cells))) for line, cells in _rows(self._parsed()))
        top = list(islice((row for row in tidied if any(row[1])), _TOP_ROWS))
        if not (rows := [row for row in top if _filled(row[1]) > 1]):
            raise self.error(
                top[0][0] if top else 1,
                "a table needs at least two columns, separated by commas, semicolons, tabs or bars",
            )
        # A header may leave one column unnamed. A title is narrower, or a blank row sets it off.
        usual = median_low(_filled(cells) for _, cells in rows)
        wide = [row for row in rows if _filled(row[1]) >= usual - 1]
        lines = {line for line, _ in top}
        headers = [
            (line, cells)
            for line, cells in wide
            if is_header(cells)
            and (
                line - 1 not in lines
                or all(_filled(other) < _filled(cells) for n, other in top if n < line)
            )
        ]
        if is_header(rows[0][1]) and rows[0][0] + 1 in lines:
            headers = rows
        line, cells = (headers or (rows if self.plain else wide))[0]
        return line, cells, " ".join(cell for n, row in top if n < line for cell in row).strip()

    def _parsed(self) -> Iterator[Batch]:
        if self.separator != " ":
            yield from self._quoted(self._lines(), self.separator)
            return
        rows, line = map(str.split, self._lines()), 1
        while batch := list(islice(rows, _BATCH)):
            yield range(line, line := line + len(batch)), batch

    def _quoted(self, lines: Iterable[str], separator: str) -> Iterator[Batch]:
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
                    like_rows = sum(text.count(separator) == self._width - 1 for text in span)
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
        items = re.split(r"[\s,;|]+", text.strip("[]() "))
        if len(items) > 2 and not any(math.isnan(number(item)) for item in items):
            return sheet.error(
                other_line,
                f"{about}, a list of numbers. Each feature needs a column of its own: split this "
                "one, as with pandas' str.split(expand=True)",
            )
    names = [sheet.header[column] for column in faults]
    cause = (
        f"column '{short(sheet.header[column])}' holds '{short(cell)}', which is not a number. Put "
        f"a number there, or else {listed(names)} could be left out"
    )
    return Unsettled(
        sheet.cause(line, cause), ignore_columns=(*sheet.options.ignore_columns, *names)
    )
