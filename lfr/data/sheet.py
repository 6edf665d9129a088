"""A table in a text file: its header, and its rows with their line numbers."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path
from statistics import median_low

from lfr.core.errors import InputError
from lfr.data.header import USUAL_NAMES, Column, id_spaces, key, names, tidy
from lfr.data.numerals import number
from lfr.data.options import Part, TableOptions, Unclear, Unsettled, left_unused, listed, short
from lfr.data.text import PLAIN_SUFFIXES, is_workbook, suffix, utf8

SAMPLE_ROWS = 2000
_TOP_ROWS = 30
#: The first of those that fit equally well is taken: the later ones also occur within cells.
_SEPARATORS = "\t;|,"
_COMMENTS = ("#", "%")
_OPEN_QUOTE = "a quotation mark opens a cell and is not closed. Close it or remove it"

Row = tuple[int, list[str]]


def _filled(cells: list[str]) -> int:
    return len(list(filter(None, cells)))


class Sheet:
    """`unnamed` are the first columns of a plain list that has no header.

    With `bare`, a table of any kind may lack its header. `named` are columns that it must have.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        is_usual_header: Callable[[list[str]], bool],
        unnamed: Sequence[str] = (),
        *,
        named: Iterable[str] = (),
        bare: bool = False,
    ) -> None:
        words = {tidy(name) for name in named if name and not name.isdecimal()}

        def is_header(cells: list[str]) -> bool:
            return not words.isdisjoint(cells) or is_usual_header(cells)

        self.path, self.source, self.options = path, str(path), options
        self.used: dict[str, Sequence[Column]] = {}  # by what they were used as
        self.lines: list[int] = []  # of the rows, once a column was read
        self._cells: dict[Column, list[str]] = {}
        self.plain = suffix(path) in PLAIN_SUFFIXES and not is_workbook(path.parent)
        self._content, self._comments = utf8(path, options.encoding), dict[int, str]()
        self.separator, self._width = self._separator(), 0
        self.header_line, cells, self.title = self._top(is_header)
        self._width = len(cells)
        self._first_line, self.headed = self.header_line + 1, True
        if (self.plain or bare) and not is_header(cells):
            self._first_line = self.header_line
            above = ["", *(text for n, text in self._comments.items() if n < self.header_line)]
            comment = re.split(rf"[\s{_SEPARATORS}]+", above[-1].strip("#% \t\r\n"))
            self.headed = len(comment) == len(cells) and is_header(comment)
            rest = (f"column {index + 1}" for index in range(len(unnamed), len(cells)))
            cells = comment if self.headed else [*unnamed, *rest]
        # This is what pandas calls a column without a name.
        self.header = [name or f"Unnamed: {index}" for index, name in enumerate(cells)]
        self.id_spaces = id_spaces(self.header)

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
        tidied = ((line, list(map(tidy, cells))) for line, cells in self._parsed())
        top = list(islice((row for row in tidied if any(row[1])), _TOP_ROWS))
        if not (rows := [row for row in top if _filled(row[1]) > 1]):
            raise self.error(
                "a table needs at least two columns, separated by commas, semicolons, tabs or bars",
                top[0][0] if top else 1,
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

    def _parsed(self) -> Iterator[Row]:
        return enumerate(map(str.split, self._lines()), 1) if self.separator == " " else self._csv()

    def _csv(self) -> Iterator[Row]:
        """A stray quote swallows the rows up to the next one, and `csv` sees no fault in that."""
        # The empty line at the end is the last row, unless an open quote swallows it too.
        lines = chain(self._lines(), ["\n"])
        reader, line = csv.reader(lines, delimiter=self.separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                if reader.line_num > line and self._are_several_rows(cells):
                    raise self.error(_OPEN_QUOTE, line)
                yield line, cells
                last_line, line = line, reader.line_num + 1
        except csv.Error as error:
            raise self.error(f"{error}; perhaps {_OPEN_QUOTE}", line) from error
        if cells:
            raise self.error(_OPEN_QUOTE, last_line)

    def _are_several_rows(self, cells: list[str]) -> bool:
        """Whether most lines of a row that spans several have as many cells as a whole row."""
        lines = re.split(r"\r\n?|\n", self.separator.join(cells))
        like_rows = sum(text.count(self.separator) == self._width - 1 for text in lines)
        return like_rows > max(1, _filled(lines) / 2)

    def rows(self) -> Iterator[Row]:
        """Those below the header, as wide as it. They may be blank, and are not yet tidied."""
        width = len(self.header)
        for line, cells in dropwhile(lambda row: row[0] < self._first_line, self._parsed()):
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    cause = f"it has more cells than the header's {width}"
                    raise self.error(f"{cause}. Quote cells with a separator", line)
                cells = cells[:width] + [""] * (width - len(cells))
            yield line, cells

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self.rows():
            if any(tidied := [cell if cell == "0" else tidy(cell) for cell in cells]):
                yield line, tidied

    @cached_property
    def columns(self) -> list[Column]:
        rows = [cells for _, cells in islice(self, SAMPLE_ROWS)]
        return [Column(i, name, [row[i] for row in rows]) for i, name in enumerate(self.header)]

    @cached_property
    def wanted(self) -> list[Column]:
        """The columns that are not ignored."""
        return [c for c in self.columns if not c.is_among(self.options.ignore_columns)]

    @property
    def unused(self) -> list[Column]:
        taken = set(chain.from_iterable(self.used.values()))
        return [column for column in self.wanted if column not in taken]

    def read(self, columns: Sequence[Column]) -> None:
        """Keep all the cells of these columns, in one pass."""
        kept = {
            column: self._cells.setdefault(column, []) for column in {*columns} - {*self._cells}
        }
        self.lines = []
        for line, cells in self.rows():
            if any(map(str.strip, cells)):
                self.lines.append(line)
                for column, held in kept.items():
                    held.append(tidy(cells[column.index]))

    def cells(self, column: Column) -> list[str]:
        if column not in self._cells:
            self.read([column])
        return self._cells[column]

    @property
    def ids(self) -> list[str] | None:
        return self.cells(*self.used["ids"]) if "ids" in self.used else None

    def usual(self, role: str) -> list[Column]:
        """The columns with a usual name for this role, the most usual first."""
        return [c for name in USUAL_NAMES[role] for c in self.wanted if c.key == name]

    def column(self, name: str) -> Column:
        """The one that the user named. Without a header, a column goes by its number, from 0."""
        columns = [column for column in self.columns if column.name == tidy(name)]
        columns += [column for column in self.columns if column.key == key(name)]
        if not self.headed:
            columns += [column for column in self.columns if str(column.index) == name]
        if not columns:
            raise self.unclear(f"no column is called '{short(name)}'. Correct that name")
        return columns[0]

    def check_id_spaces(self, others: Iterable[str] = ()) -> None:
        """Node 1 of one Neo4j space is not node 1 of another. `others` are another table's."""
        if len(spaces := sorted({*self.id_spaces, *others})) > 1:
            raise self.error(
                f"the ids are from the spaces {listed(spaces)}, which may use the same ones. List "
                "all the nodes in one table, put each id's space before it in every table, as in "
                f"{spaces[0]}-1, and take the brackets out of the headers"
            )

    def note(self) -> str:
        """Which columns were used, and which were not."""
        used = [f"{what} from {names(some, 4)}" for what, some in self.used.items() if some]
        unused = left_unused([column.name for column in self.unused])
        title = f"; skipped the title '{short(self.title)}'" if self.title else ""
        return f"{self.path}: {', '.join(used)}{unused}{title}"

    def place(self, row: int) -> str:
        return f"{self.path}, row {self.lines[row]}" if row < len(self.lines) else ""

    def cause(self, cause: str, line: int | None = None) -> str:
        """With its place: a `line`, or else the header."""
        return f"{self.path}, row {line or self.header_line}: {cause}."

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(self.cause(cause, line))

    def unclear(self, cause: str, part: Part | None = None) -> Unclear:
        return Unclear(self.cause(cause), part)

    def leaving_out(
        self, columns: Iterable[Column], cause: str, line: int | None = None
    ) -> Unsettled:
        """A refusal that offers to ignore these columns."""
        ignored = (*self.options.ignore_columns, *(column.name for column in columns))
        return Unsettled(self.cause(cause, line), ignore_columns=ignored)


def not_numbers(sheet: Sheet, faults: dict[Column, tuple[int, str]]) -> InputError:
    """`faults` has the line and the text of each column's first cell that is not a number."""
    for column, (line, cell) in faults.items():
        items = re.split(r"[\s,;|]+", cell.strip("[]() "))
        if len(items) > 2 and not any(math.isnan(number(item)) for item in items):
            return sheet.error(
                f"column '{short(column.name)}' holds '{short(cell)}', a list of numbers. Each "
                "feature needs a column of its own: split this one, as with pandas' "
                "str.split(expand=True)",
                line,
            )
    column, (line, cell) = next(iter(faults.items()))
    cause = (
        f"column '{short(column.name)}' holds '{short(cell)}', which is not a number. Put a number "
        f"there, or else {names(faults)} could be left out"
    )
    return sheet.leaving_out(faults, cause, line)
