"""Which of a folder's files make up one graph. A file's name says what it holds, and whose."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from lfr.core.errors import InputError
from lfr.data.columns import has_labels
from lfr.data.header import names_edges, names_nodes
from lfr.data.matrices import is_arrays
from lfr.data.node_table import node_sheet
from lfr.data.options import TableOptions, Unsettled, listed
from lfr.data.sheet import Sheet
from lfr.data.text import is_table, is_text, is_workbook, sheets, suffix

#: The first that fits a name is what the file holds.
_ROLES = {
    "other": r"^readme|^licen|((?<!l)edge|link)s?[\W_]?(feat|attr|weight|label|type)|class_names",
    "edges": r"(?<!l)edge",
    "nodes": r"label|target|class|categor|group|communit|^y\.",
    "features": r"feat|attr|embed|^x\.",
    "links": r"links?(?![a-z])|relat|rels|adj",
    "split": r"(?<![a-z])(train|val|valid|test|splits?|index|idx|masks?)(?![a-z])",
    "table": r"node|vert",
}
_ROLE_WORD = re.compile(f"{'|'.join(_ROLES.values())}|^(list|graph|data|matrix|x|y|ids?)$")


def _role_in(name: str) -> str | None:
    role = next((role for role, words in _ROLES.items() if re.search(words, name.lower())), None)
    return {"table": "nodes", "links": "edges"}.get(role or "", role)


def _role(file: Path, options: TableOptions) -> str | None:
    """A sheet goes by its own name, or else by its header, or else by its workbook's name."""
    if (role := _role_in(file.name)) or not is_workbook(book := file.parent):
        return role
    if len(sheets(book)) > 1 or not _role_in(book.name):
        header = Sheet(file, options, _is_header).header
        if _is_header(names := [name for name in header if not name.startswith("Unnamed")]):
            return "edges" if names_edges(names) else "nodes"
    return _role_in(book.name) if file == sheets(book)[0] else None


def _is_header(cells: list[str]) -> bool:
    return names_edges(cells) or names_nodes(cells)


def _own_words(file: Path) -> set[str]:
    """Those that name the graph, as `west` in `labels-west.txt`."""
    stem = file.name.lower().removesuffix(".gz").removesuffix(suffix(file))
    return {word for word in re.findall(r"[^\W\d_]+|\d+", stem) if not _ROLE_WORD.search(word)}


def _shared(file: Path, other: Path | None) -> int:
    return len(_own_words(file) & _own_words(other)) if other else 0


class Folder:
    """`path` is a folder, one of its files, or a workbook, whose sheets count as files.

    The files that make up its graph are `edges`, `nodes`, `features` and `split`.
    """

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self._options = path, options
        self.folder = path if path.is_dir() else path.parent
        self.files = sorted(
            file
            for file in self.folder.iterdir()
            if file.is_file() and not file.name.startswith((".", "~$"))
        )
        if is_workbook(path) and len(sheets(path)) > 1 and not _role_in(path.name):
            self.files = [path]
        has_text = any(map(is_text, self.files))
        for book in filter(is_workbook, self.files.copy()):
            if book == path or _role_in(book.name) or not has_text:
                self.files.remove(book)
                self.files += sheets(book)
        self._roles = {
            file: _role(file, options)
            for file in self.files
            if is_table(file) or is_arrays(file) or suffix(file) == ".json"
        }
        self.edges = self._edges()
        self.nodes, self.features = self._nodes_and_features()
        self.split = self._unclaimed(self._holding("split"), self.edges)

    def name(self, file: Path) -> str:
        return str(file.relative_to(self.folder))

    def _holding(self, role: str | None) -> list[Path]:
        found = [file for file, held in self._roles.items() if held == role]
        return found if role == "features" else [f for f in found if suffix(f) != ".json"]

    def _given(self, role: str) -> Path | None:
        if not (given := getattr(self._options, f"{role}_file")):
            return None
        file = self.folder / given
        if is_workbook(file) and sheets(file):
            return sheets(file)[0]
        if not (file.is_file() or (is_workbook(file.parent) and file in sheets(file.parent))):
            raise InputError(f"{file} does not exist. Correct dataset.{role}_file.")
        return Path(file)

    def _one(self, role: str, files: list[Path]) -> Path | None:
        """The one of `files` for this role. If several would do, the user is asked."""
        if (usual := self.folder / f"{role}.csv") in files:
            return usual
        if role == "nodes":  # an array beside a table is likelier a copy, or an attack's targets
            files = [*filter(is_text, files)] or [*filter(is_table, files)] or files
        if len(files) > 1:
            files = sorted(files, key=lambda f: ("label" not in f.name.lower(), len(_own_words(f))))
            raise Unsettled(
                f"{self.folder}: each of {listed(map(self.name, files))} could list the {role}. "
                f"They could be read from '{self.name(files[0])}'.",
                **{f"{role}_file": self.name(files[0])},
            )
        return files[0] if files else None

    def _unclaimed(self, files: list[Path], anchor: Path | None) -> list[Path]:
        """Those of `files` whose names fit no other file of its kind better than `anchor`."""
        rivals = self._holding(self._roles.get(anchor)) if anchor else []
        return [f for f in files if all(_shared(f, anchor) >= _shared(f, r) for r in rivals)]

    def _partners(self, files: list[Path], anchor: Path | None) -> list[Path]:
        """Those of `files` whose names are the most like `anchor`'s."""
        files = self._unclaimed(files, anchor)
        most = max((_shared(file, anchor) for file in files), default=0)
        return [file for file in files if _shared(file, anchor) == most]

    def _edges(self) -> Path | None:
        anchor = self.path if self.path in self._roles else None
        if anchor and self._roles[anchor] not in ("nodes", "features"):
            return anchor
        if given := self._given("edges"):
            return given
        taken = [self._given("nodes"), self._named_features()]
        # Beside a table of nodes, a table with any name is likelier the edges than an array is.
        kinds = [is_table, is_arrays] if any(map(is_table, self._holding("nodes"))) else [bool]
        for kind, role in product(kinds, ("edges", None)):
            if files := [f for f in self._holding(role) if kind(f) and f not in taken]:
                return self._one("edges", self._partners(files, anchor or taken[0]))
        return self._one("edges", [f for f in self._holding("split") if is_text(f)])

    def _named_features(self) -> Path | None:
        return None if self._options.features_file == "none" else self._given("features")

    def _nodes_and_features(self) -> tuple[Path | None, Path | None]:
        nodes, features = self._given("nodes"), self._named_features()

        def partners(role: str) -> list[Path]:
            files = [f for f in self._holding(role) if f not in (self.edges, nodes, features)]
            return self._partners(files, self.edges)

        if not nodes and self._roles.get(self.path) == "nodes":
            nodes = self.path
        candidates, spare = partners("nodes"), partners("features")
        tables = [
            f for f in candidates if is_table(f) and not re.search(_ROLES["nodes"], f.name.lower())
        ]
        if len(tables) == 1 < len(candidates) and not (nodes or spare or self._labelled(tables[0])):
            # Beside a label file, a node table with no labels holds the features.
            candidates, spare = [f for f in candidates if f not in tables], tables
        if not (nodes or candidates):
            candidates = [
                f for f in spare if is_table(f) and re.search("node|vert", f.name.lower())
            ]
        nodes = nodes or self._one("nodes", candidates)
        if not self._options.features_file:
            features = self._one("features", [file for file in spare if file != nodes])
        return nodes, features

    def _labelled(self, table: Path) -> bool:
        return not self._options.labelled or has_labels(node_sheet(table, self._options))

    def doubts(self, edges: Path) -> Iterator[str]:
        """About files that were taken unasked, though their names suggest another graph."""
        ours = _own_words(edges) if edges.parent == self.folder else set()
        for role, file in (("nodes", self.nodes), ("features", self.features)):
            if file and not getattr(self._options, f"{role}_file"):
                theirs = _own_words(file)
                if ours and theirs and ours.isdisjoint(theirs):
                    yield (
                        f"By its name, {file.name} may not belong to {edges.name}; if it does, "
                        f"name it in dataset.{role}_file."
                    )

    def unused(self) -> list[str]:
        used = {self.edges, self.nodes, self.features, *self.split}
        return [self.name(file) for file in self.files if file not in used]
