"""Where a graph's parts are: as the user named them, or else as the files' names say."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import get_args

from lfr.data.address import Address
from lfr.data.arrays import has_labels
from lfr.data.header import key, names_edges, names_nodes
from lfr.data.matrices import is_arrays
from lfr.data.ogb import raw_folder
from lfr.data.options import Part, TableOptions, Unclear, listed
from lfr.data.sheet import Sheet
from lfr.data.text import is_table, is_text, is_workbook, sheets, suffix
from lfr.data.values import Reader

_LABELS = r"label|target|class|categor|group|communit|^y\."
_NODES = "node|vert"
#: The first that fits a name says what the file holds.
_ROLES = (
    ("other", r"^readme|^licen|((?<!l)edge|link)s?[\W_]?(feat|attr|weight|label|type)|class_names"),
    ("edges", r"(?<!l)edge"),
    ("labels", _LABELS),
    ("features", r"feat|attr|embed|^x\."),
    ("edges", r"links?(?![a-z])|relat|rels|adj"),
    ("split", r"(?<![a-z])(train|val|valid|test|splits?|index|idx|masks?)(?![a-z])"),
    ("labels", _NODES),
)
_ROLE_WORD = "|".join([*(words for _, words in _ROLES), "^(list|graph|data|matrix|x|y|ids?)$"])
#: The keys that name a part's file alone.
_FILE_KEYS = {"edges": "edges_file", "labels": "nodes_file", "features": "features_file"}


def _role_in(name: str) -> str | None:
    return next((role for role, words in _ROLES if re.search(words, name.lower())), None)


def is_header(cells: list[str]) -> bool:
    return names_edges(cells) or names_nodes(cells)


def _role(file: Path, options: TableOptions) -> str | None:
    """A sheet goes by its own name, or else by its header, or else by its workbook's name."""
    book = file.parent
    if _role_in(file.name) or not is_workbook(book):
        return _role_in(file.name)
    if len(sheets(book)) > 1 or not _role_in(book.name):
        header = [n for n in Sheet(file, options, is_header).header if not n.startswith("Unnamed")]
        if is_header(header):
            return "edges" if names_edges(header) else "labels"
    return _role_in(book.name) if file == sheets(book)[0] else None


def _graph_words(file: Path) -> set[str]:
    """Those that name the graph, as `west` in `labels-west.txt`."""
    stem = file.name.lower().removesuffix(".gz").removesuffix(suffix(file))
    return {word for word in re.findall(r"[^\W\d_]+|\d+", stem) if not re.search(_ROLE_WORD, word)}


def _shared(file: Path, other: Path) -> int:
    return len(_graph_words(file) & _graph_words(other))


class Folder:
    """`path` is a folder, one of its files, or a workbook, whose sheets count as files."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path = path
        self.options = options
        self.reader = Reader(options)
        self.folder = path if path.is_dir() else path.parent

    def named(self, part: Part) -> list[Address]:
        settings = dict(self.options)
        texts = settings[f"{part}_from"] or settings.get(_FILE_KEYS.get(part, ""))
        texts = [texts] if isinstance(texts, str) else texts or []
        return [Address.of(text, self.path) for text in texts if text != "none"]

    def is_bundle(self, file: Path) -> bool:
        """Whether it is a file of several arrays."""
        return is_arrays(file) and len(self.reader.arrays(file).names) > 1

    def _has_labels(self, file: Path) -> bool:
        name = self.options.label_column
        return self.is_bundle(file) and has_labels(self.reader.arrays(file), name)

    @cached_property
    def whole(self) -> Path | None:
        """The file, or OGB's folder, that needs no other. Nothing beside it is taken unasked."""
        if not is_arrays(self.path):
            return None if (self.folder / "nodes.csv").exists() else raw_folder(self.folder)
        is_named = any(address.file == self.path for address in self.named("labels"))
        return self.path if is_named or self._has_labels(self.path) else None

    @cached_property
    def files(self) -> list[Path]:
        if is_workbook(self.path) and len(sheets(self.path)) > 1 and not _role_in(self.path.name):
            return sheets(self.path)
        files = [] if self.whole else sorted(filter(Path.is_file, self.folder.glob("[!.~]*")))
        has_text = any(map(is_text, files))
        for book in list(filter(is_workbook, files)):
            if book == self.path or _role_in(book.name) or not has_text:
                files.remove(book)
                files += sheets(book)
        return files

    @cached_property
    def roles(self) -> dict[Path, str | None]:
        """What each file that can be read holds, by its name. JSON is taken only for features."""
        roles = {f: _role(f, self.options) for f in self.files if is_table(f) or is_arrays(f)}
        as_json = (file for file in self.files if suffix(file) == ".json")
        return roles | {file: "features" for file in as_json if _role_in(file.name) == "features"}

    def holding(self, role: str | None, anchor: Path | None = None) -> list[Path]:
        """The files of this role that were not named, and belong with `anchor` or the edges."""
        anchor = anchor or self.edges[0].file
        named = [address for part in get_args(Part) for address in self.named(part)]
        taken = {anchor, *(a.file for a in named if role != "labels" or not a.name)}
        files = [file for file in self.roles if self.roles[file] == role and file not in taken]
        files = [file for file in files if self.belongs(file, anchor)]
        most = max((_shared(file, anchor) for file in files), default=0)
        return [file for file in files if role == "split" or _shared(file, anchor) == most]

    def belongs(self, file: Path, anchor: Path) -> bool:
        """Whether its name fits `anchor` as well as it fits any other file of that one's kind."""
        kind = self.roles.get(anchor, "")
        rivals = [other for other, role in self.roles.items() if role == kind and other != file]
        return all(_shared(file, anchor) >= _shared(file, rival) for rival in rivals)

    def _one(self, part: Part, files: list[Path]) -> Path:
        usual = self.folder / ("nodes.csv" if part == "labels" else f"{part}.csv")
        if usual not in files and len(files) != 1:
            which = f"each of {listed(file.name for file in files)}" if files else "no file"
            raise Unclear(f"{self.folder}: by its name, {which} could hold the {part}.", part)
        return usual if usual in files else files[0]

    @cached_property
    def edges(self) -> list[Address]:
        if self.named("edges"):
            return self.named("edges")
        if self.whole or self.roles.get(self.path, "labels") not in ("labels", "features"):
            return [Address(self.whole or self.path)]
        if self.path.is_file() and not (self.path in self.roles or is_workbook(self.path)):
            raise Unclear(f"{self.path} is not a table or a file of arrays.", "edges")
        labels = [address.file for address in self.named("labels")]
        anchor = self.path if self.path in self.roles else next(iter(labels), Path())
        # The first of these that has any file decides. Beside a table of nodes, tables go first.
        choices = [self.holding("edges", anchor), self.holding(None, anchor)]
        if any(is_table(file) and role == "labels" for file, role in self.roles.items()):
            choices = [list(filter(is_table, files)) for files in choices] + choices
        choices.append([*filter(self.is_bundle, labels)])
        choices.append([*filter(is_text, self.holding("split", anchor))])  # as in train.txt
        return [Address(self._one("edges", next(filter(None, choices), [])))]

    @cached_property
    def _node_table(self) -> list[Path]:
        """Beside a file of labels, a table of nodes that has none holds the features."""
        files = self.holding("labels")
        tables = [f for f in files if is_table(f) and not re.search(_LABELS, f.name.lower())]
        if len(tables) == 1 < len(files) and self.options.labelled and not self.holding("features"):
            sheet = Sheet(tables[0], self.options, names_nodes)
            name = self.options.label_column
            if not (key(name) in map(key, sheet.header) if name else sheet.usual("label")):
                return tables
        return []

    @cached_property
    def labels(self) -> Address | None:
        """The file that lists the nodes, and any name for their labels there."""
        edges = self.edges[0].file
        name = self.options.label_column or ""
        for address in self.named("labels"):
            return Address(address.file, address.name or name)
        if self.whole or self._has_labels(edges):
            return Address(self.whole or edges, name)
        files = [file for file in self.holding("labels") if file not in self._node_table]
        files = [self.path] if self.roles.get(self.path) == "labels" else files
        tables = filter(is_table, self.holding("features"))  # as in node_features.csv
        files = files or [file for file in tables if re.search(_NODES, file.name.lower())]
        # An array beside a table is likelier a copy, or an attack's targets.
        files = [*filter(is_text, files)] or [*filter(is_table, files)] or files
        return Address(self._one("labels", files), name) if files else None

    @cached_property
    def homes(self) -> list[Path]:
        """The table of nodes and the file of several arrays. They may hold the other parts too."""
        tables = [*filter(self.reader.is_sheet, [self.labels.file] if self.labels else [])]
        if tables and not (self.options.edges_from or self.options.labels_from):
            return tables
        files = (address.file for address in self.edges + self.named("labels"))
        return tables + ([self.whole] if self.whole else [*filter(self.is_bundle, files)][:1])

    @cached_property
    def features(self) -> list[Address]:
        """The named ones, or else the file that holds nothing else."""
        if self.options.features_from or self.options.features_file:
            return self.named("features")
        files = [f for f in self.holding("features") or self._node_table if f not in self.homes]
        return [Address(self._one("features", files))] if files else []

    def doubts(self) -> Iterator[str]:
        """About files that were taken unasked, though their names suggest another graph."""
        edges = self.edges[0].file
        named = [address.file for address in self.named("labels") + self.named("features")]
        for file in (address.file for address in (self.labels, *self.features) if address):
            is_foreign = _graph_words(edges) and _graph_words(file) and not _shared(file, edges)
            if is_foreign and file not in (*named, self.whole) and edges.parent == self.folder:
                yield f"{file.name} may not belong to {edges.name}. If it does, name it."
