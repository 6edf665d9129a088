"""A graph's parts as a file has them. Every layout is read into this, and then checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import GivenSplits
from lfr.data.options import TableOptions, Unsettled

#: An audited model is already trained, so nothing stops it. A published graph is taken as it is.
Use = Literal["training", "audit", "published"]


@dataclass
class Found:
    source: str
    options: TableOptions
    entries: sp.coo_array  # [N, N], in the file's order
    features: Any  # a dense or sparse matrix, or None
    labels: np.ndarray  # [N] text or numbers, or [N, C] one-hot
    node_ids: np.ndarray | None = None
    use: Use = "training"
    class_names: np.ndarray | None = None  # by label
    feature_names: Sequence[str] = ()  # of the first columns; the others go by their number
    splits: GivenSplits | None = None
    batch: np.ndarray | None = None  # in a collection: each node's graph, ascending
    place: Callable[[int], str] | None = None  # where a node stands in the file
    in_file_order: bool = True  # false if some nodes are known only from the edges
    id_spaces: set[str] = field(default_factory=set)  # Neo4j's
    are_words: bool = False  # the features are words, of which one may well name a class
    feature_file: str | None = None  # if the features are not beside the labels
    spare_array: str | None = None  # an array with an unusual name, which may hold the features
    notes: list[str] = field(default_factory=list)  # what was used, and what was not
    warnings: list[str] = field(default_factory=list)  # no figure suffers from these
    doubts: list[str] = field(default_factory=list)  # these may make any figure misleading

    @property
    def size(self) -> int:
        return int(self.entries.shape[0])

    @property
    def ids(self) -> np.ndarray:
        return (np.arange(self.size) if self.node_ids is None else self.node_ids).astype(str)

    def where(self, node: int) -> str:
        return self.place(node) if self.place else f"{self.source}, node {self.ids[node]}"

    def ask(self, question: Unsettled, doubt: str) -> None:
        """What stops a training is otherwise only a doubt."""
        if self.use == "training":
            raise question
        self.doubts.append(doubt)
