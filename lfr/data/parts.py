"""A graph's parts as a file has them. Every layout is read into this, and then checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits
from lfr.data.options import Part, TableOptions, Unclear, Unsettled

#: An audited model is already trained, so nothing stops it. A published graph is taken as it is.
Use = Literal["training", "audit", "published"]


@dataclass
class Values:
    """What an address holds."""

    source: str
    array: Any  # dense or sparse
    ids: Sequence[str] | None = None  # of its rows, if the file has them
    names: Sequence[str] = ()  # of its columns
    are_words: bool = False


@dataclass
class Parts:
    source: str
    options: TableOptions
    labels: np.ndarray  # [N] text or numbers, or [N, C] one-hot
    node_ids: np.ndarray | None = None
    entries: Any = None  # [N, N] in COO format, in the file's order
    features: Any = None  # a dense or sparse matrix
    use: Use = "training"
    class_names: np.ndarray | None = None  # by label
    feature_names: Sequence[str] = ()  # of the first columns; the others go by their number
    splits: GivenSplits | None = None
    batch: np.ndarray | None = None  # in a collection: each node's graph, ascending
    place: Callable[[int], str] | None = None  # where a node stands in the file
    in_file_order: bool = True  # false if some nodes are known only from the edges
    id_spaces: set[str] = field(default_factory=set)  # Neo4j's
    are_words: bool = False  # the features are words, of which one may well name a class
    feature_file: str = ""
    notes: list[str] = field(default_factory=list)  # what was used, and what was not
    warnings: list[str] = field(default_factory=list)  # no figure suffers from these
    doubts: list[str] = field(default_factory=list)  # these may make any figure misleading

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def ids(self) -> np.ndarray:
        return (np.arange(self.size) if self.node_ids is None else self.node_ids).astype(str)

    @property
    def positions(self) -> dict[str, int]:
        return {node: position for position, node in enumerate(self.ids.tolist())}

    def rows_in(self, values: Values, part: Part) -> np.ndarray:
        """Each node's row, or -1 for a node that has none."""
        if values.ids is None:
            return self._rows_by_position(values.source, values.array.shape[0], part)
        row_of = {node: row for row, node in enumerate(values.ids)}
        rows = np.array([row_of.get(node, -1) for node in self.ids.tolist()])
        if 2 * (rows >= 0).sum() < (self.size if part == "features" else len(row_of)):
            raise Unclear(f"{values.source} and the graph share too few ids. Use the same.", part)
        return rows

    def _rows_by_position(self, source: str, count: int, part: Part) -> np.ndarray:
        in_order = np.arange(count)
        fits_order = self.in_file_order and count == self.size
        by_id = None
        is_apart = self.node_ids is not None and source != self.source
        if is_apart and all(node.isdecimal() and len(node) < 10 for node in self.ids.tolist()):
            numbers = self.ids.astype(np.int64)
            if numbers.min() > 0 and numbers.max() == count:  # they count from 1
                numbers -= 1
            if numbers.max() < count and len(np.unique(numbers)) == self.size:
                by_id = numbers
        if by_id is None and not fits_order:
            cause = f"{source} has {count} rows, which fit neither the order nor the ids of the"
            raise Unclear(f"{cause} {self.size} nodes. Give one row per node.", part)
        if by_id is None or (fits_order and self.options.array_rows == "in_order"):
            return in_order
        if fits_order and (by_id != in_order).any() and not self.options.array_rows:
            raise Unsettled(
                f"{source} has no ids, and the nodes are not sorted by id. It could go by id.",
                otherwise="For their order in the file, set dataset.array_rows=in_order.",
                array_rows="by_id",
            )
        return by_id

    def where(self, node: int) -> str:
        return (self.place and self.place(node)) or f"{self.source}, node {self.ids[node]}"

    def ask(self, question: InputError, doubt: str) -> None:
        """What stops a training is otherwise only a doubt."""
        if self.use == "training":
            raise question
        self.doubts.append(doubt)
