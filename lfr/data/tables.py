"""A graph from a folder with `nodes.csv` and `edges.csv`."""

import csv
import logging
import math
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.core.settings import Settings
from lfr.data.cleaning import clean
from lfr.data.limits import check_size

log = logging.getLogger(__name__)

USUAL_NAMES = {
    "id_column": ("id", "node_id", "nodeid", "node", "name"),
    "label_column": ("label", "class", "y", "category", "target"),
    "source_column": ("source", "src", "from"),
    "target_column": ("target", "dst", "to"),
}
#: Each may be a class or may mean none, so the user has to say which.
AMBIGUOUS_LABELS = ("na", "n/a", "#n/a", "nan", "none", "null", "?", "-", "-1", "-1.0")
TOTALS = ("total", "totals", "grand total", "sum")


class TableOptions(Settings):
    """Columns that are not named here are found by their usual names, or by position."""

    id_column: str | None = None
    label_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    unlabelled: tuple[str | int, ...] | None = None  # labels that mean none, besides an empty cell
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] = "."


class _Sheet:
    """A CSV file's header, and its other non-blank rows with their line numbers."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self._options = path, options
        if not path.is_file():
            raise InputError(f"{path} is missing. The folder needs nodes.csv and edges.csv.")
        check_size(path, unpacked_bytes=path.stat().st_size)
        self._rows = self._read()
        self.header_line, self.header = next(self._rows, (0, []))
        if len(list(filter(None, self.header))) < 2:
            raise self.error(
                self.header_line or 1,
                "the first row must name at least two columns, separated by commas, semicolons, "
                "tabs or bars. Remove any title above it",
            )

    def _read(self) -> Iterator[tuple[int, list[str]]]:
        try:
            with self.path.open(encoding=self._options.encoding, newline="") as file:
                first = next((line for line in file if line.strip()), "")
                file.seek(0)
                reader = csv.reader(
                    file, delimiter=max(",;\t|", key=first.count), skipinitialspace=True
                )
                for row in reader:
                    if any(cells := [unicodedata.normalize("NFC", cell.strip()) for cell in row]):
                        yield reader.line_num, cells
        except (UnicodeError, LookupError, csv.Error) as error:
            raise InputError(
                f"Cannot read {self.path} as {self._options.encoding} CSV ({error}). Save it as "
                "CSV UTF-8, or set dataset.encoding, for example to cp1252 or utf-16."
            ) from error

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {line}: {cause}.")

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.header)
        for line, cells in self._rows:
            if any(cells[width:]):
                raise self.error(
                    line,
                    f"it has more cells than the header's {width}. Quote cells with a separator",
                )
            yield line, cells[:width] + [""] * (width - len(cells))

    def column(self, option: str, fallback: int | None = None) -> int:
        given = getattr(self._options, option)
        names = [name.lower().replace(" ", "_") for name in self.header]
        for name in [given.lower().replace(" ", "_")] if given else USUAL_NAMES[option]:
            if name in names:
                return names.index(name)
        if fallback is None or given:
            wanted = given or " or ".join(USUAL_NAMES[option])
            raise self.error(
                self.header_line,
                f"no column is called {wanted}; it has {', '.join(self.header[:12])}. "
                f"Name the right one with dataset.{option}",
            )
        return fallback

    def number(self, line: int, column: int, cell: str) -> float:
        name, comma = self.header[column] or f"number {column + 1}", self._options.decimal == ","
        text = {"true": "1", "false": "0"}.get(cell.lower(), cell)
        try:
            value = float(text.replace(".", "?").replace(",", ".") if comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            found = f"holds '{cell}', which is not a number" if cell else "is empty"
            advice = "Put a number there, or list the column in dataset.ignore_columns"
            if "," in cell:
                advice = "If the comma is a decimal mark, add \"dataset.decimal=','\""
            raise self.error(line, f"column '{name}' {found}. {advice}")
        return value


def _labels(
    sheet: _Sheet, labels: Sequence[str], lines: Sequence[int], options: TableOptions
) -> np.ndarray:
    missing = {str(marker) for marker in options.unlabelled or ()}
    spellings: dict[str, str] = {}
    for line, label in zip(lines, labels, strict=True):
        if options.unlabelled is None and label.lower() in AMBIGUOUS_LABELS:
            raise sheet.error(
                line,
                f"the label '{label}' may mean that there is none. If so, add "
                f'"dataset.unlabelled=[\'{label}\']"; if it is a class, "dataset.unlabelled=[]"',
            )
        if (other := spellings.setdefault(label.lower(), label)) != label:
            raise sheet.error(
                line,
                f"the label '{label}' differs from '{other}' only by case. Spell it one way",
            )
    kept = ["" if label in missing else label for label in labels]
    for label, count in zip(*np.unique(kept, return_counts=True), strict=True):
        if label and count < 3:
            raise sheet.error(
                lines[kept.index(label)],
                f"the class '{label}' has {count} node(s), too few for training, validation and "
                "test. Merge it with another, or leave its label empty",
            )
    return np.array(kept, str)


def _read_nodes(
    sheet: _Sheet, options: TableOptions
) -> tuple[dict[str, int], np.ndarray, sp.csr_array | None]:
    label_at = sheet.column("label_column")
    id_at = sheet.column("id_column", int(label_at == 0))
    if unknown := set(options.ignore_columns) - set(sheet.header):
        raise sheet.error(
            sheet.header_line,
            f"there is no column '{min(unknown)}'. Correct dataset.ignore_columns",
        )
    # A column without a name is a saved row index, or the trace of a separator that ends each row.
    left_out = {"", "Unnamed: 0", *options.ignore_columns}
    columns = [
        i
        for i, name in enumerate(sheet.header)
        if i not in (id_at, label_at) and name not in left_out
    ]
    log.info(
        "%s: ids from '%s', labels from '%s', %d feature column(s)",
        sheet.path,
        sheet.header[id_at],
        sheet.header[label_at],
        len(columns),
    )
    lines: dict[str, int] = {}
    labels, indices, values = [], [], []
    for line, cells in sheet:
        node = cells[id_at]
        if not node:
            raise sheet.error(line, "the id is empty. Give every node one")
        if node.lower().rstrip(":") in TOTALS and not cells[label_at]:
            raise sheet.error(line, f"'{node}' reads like a row of sums. Remove it, or rename it")
        if lines.setdefault(node, line) != line:
            raise sheet.error(
                line, f"the id '{node}' is also in row {lines[node]}. List each node once"
            )
        check_size(sheet.path, nodes=len(lines))
        labels.append(cells[label_at])
        row = np.array(
            [0.0 if cells[i] == "0" else sheet.number(line, i, cells[i]) for i in columns]
        )
        indices.append(np.flatnonzero(row))
        values.append(row[indices[-1]])
    if not lines:
        raise sheet.error(sheet.header_line, "no node follows the header. Add one row for each")
    starts = np.cumsum([0, *map(len, indices)])
    parts = np.concatenate(values), np.concatenate(indices), starts
    features = sp.csr_array(parts, (len(lines), len(columns))) if columns else None
    positions = {node: position for position, node in enumerate(lines)}
    return positions, _labels(sheet, labels, list(lines.values()), options), features


def _read_edges(sheet: _Sheet, positions: dict[str, int]) -> sp.coo_array:
    named = [index for index, name in enumerate(sheet.header) if name]
    columns = sheet.column("source_column", named[0]), sheet.column("target_column", named[1])
    if columns[0] == columns[1]:
        raise sheet.error(
            sheet.header_line,
            "both ends are in one column. Set dataset.source_column and dataset.target_column",
        )
    names = [name.lower() for name in sheet.header]
    weight_at = names.index("weight") if "weight" in names else None
    if all(sheet.header[column] in positions for column in columns):
        raise sheet.error(
            sheet.header_line, "the header reads like an edge. Make the first row source,target"
        )
    ends, weights = [], []
    for line, cells in sheet:
        for column in columns:
            if cells[column] not in positions:
                raise sheet.error(
                    line,
                    f"the id '{cells[column]}' is not in nodes.csv. Add it, or remove the edge",
                )
        ends.append([positions[cells[column]] for column in columns])
        weights.append(
            1.0 if weight_at is None else sheet.number(line, weight_at, cells[weight_at] or "1")
        )
    pairs = np.array(ends, np.int64).reshape(-1, 2)
    return sp.coo_array((np.array(weights), tuple(pairs.T)), (len(positions),) * 2)


def read_tables(folder: Path, options: TableOptions) -> Graph:
    positions, labels, features = _read_nodes(_Sheet(folder / "nodes.csv", options), options)
    edges = _read_edges(_Sheet(folder / "edges.csv", options), positions)
    return clean(edges, features, labels, source=str(folder), node_ids=np.array(list(positions)))
