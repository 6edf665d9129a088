"""A caller's `Data` as it is, beside the undirected, simple graph that attacks and defenses see."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.adapters.derived import before_preparing
from lfr.adapters.edges import pyg_data, with_edges
from lfr.adapters.inputs import Inputs, Prepare
from lfr.adapters.kinds import Kinds
from lfr.adapters.matrices import edge_list_of, edges_in_matrix
from lfr.adapters.nodes import with_nodes
from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, Split
from lfr.data.cleaning import UNCHANGED
from lfr.data.named import Named
from lfr.data.options import TableOptions, listed
from lfr.data.splits import chosen_split, masks_of, stratified_split
from lfr.data.tensors import attributes, read_data
from lfr.threats import Injection, Perturbation


def _has_partial_split(arrays: Named) -> bool:
    """Whether its masks say what to score, but lack training or validation nodes."""

    def is_filled(name: str) -> bool:
        if name not in arrays.names:
            return False
        values = arrays.dense(name)
        return values.size == 1 or bool(values.any())  # [0] is a list of one node

    says_what_to_score = bool({"train_mask", "test_mask"} & {*arrays.names})
    return says_what_to_score and not (is_filled("train_mask") and is_filled("val_mask"))


class InputGraph:
    """A caller's `Data`, beside the undirected, simple graph that attacks and defenses see.

    Attributes:
        graph: That simple graph.
        data: The caller's as an edge list with its attributes. Flips are made on this.
        inputs: Turns such a list into what the caller's model reads.
    """

    def __init__(
        self,
        data: Any,
        split_seed: int = 0,
        *,
        training: bool = True,
        prepare: Prepare | None = None,
    ) -> None:
        """Without `training`, a `test_mask` or a `train_mask` alone is enough of a split."""
        held = attributes(data, "data")
        from_matrix = None if "edge_index" in held else edges_in_matrix(held)
        if from_matrix is not None:
            held["edge_index"] = from_matrix
        partial = not training and _has_partial_split(Named(held, "data"))
        reading = read_data(held, "data", TableOptions(random_split=partial), training=training)
        self.graph, self.changed = reading.reported(), reading.changed
        assert self.graph.origin
        origin = self.graph.origin
        self.classes, self.doubts = origin.classes, origin.doubts
        self.split_is_given = partial or bool(origin.splits)
        if partial:
            self.split = self._partial_split(Named(held, "data"), split_seed)
        elif origin.splits:
            self.split = chosen_split(self.graph, origin.splits, split_seed)
        else:
            self.split = stratified_split(self.graph, split_seed)
        self.device = next((v.device for v in held.values() if isinstance(v, Tensor)), None)
        data = copy.copy(data) if hasattr(data, "to_dict") else pyg_data(**held)
        edges = held.get("edge_index")
        if not (isinstance(edges, Tensor) and edges.shape == origin.ends.T.shape):
            edges = torch.as_tensor(origin.ends.T.astype(np.int64), device=self.device)
        data.edge_index = edges
        if data.x is None:
            data.num_nodes = self.graph.num_nodes
        self.data, matrices = edge_list_of(data)
        self.inputs = Inputs(matrices, from_matrix is None, prepare)
        if prepare:
            self.data, self.inputs = before_preparing(self.data, self.inputs)
        self._ends = self.data.edge_index.T.cpu().numpy().astype(np.int64)

    def _partial_split(self, arrays: Named, seed: int) -> Split:
        """Its training nodes serve only an attacker's surrogate."""
        labelled, masks = self.graph.labels != UNLABELLED, {}
        for name in {"train_mask", "val_mask", "test_mask"} & {*arrays.names}:
            several = masks_of(arrays, name, len(labelled))
            masks[name] = several[seed % len(several)]
        if "test_mask" in masks:
            test = labelled & masks["test_mask"]
        else:
            test = labelled & ~(masks["train_mask"] | masks.get("val_mask", False))
        known = labelled & masks.get("train_mask", ~test)
        train = np.flatnonzero(known if known.any() else labelled)
        return Split(train, train, np.flatnonzero(test))

    @property
    def is_simple(self) -> bool:
        return self.changed == UNCHANGED

    def nodes(self, given: Sequence[int] | Tensor | np.ndarray) -> np.ndarray:
        """Labelled nodes, from their indices or a mask."""
        values, size = torch.as_tensor(given).cpu().numpy(), self.graph.num_nodes
        if values.dtype == bool and values.shape == (size,):
            values = np.flatnonzero(values)
        if not values.size or values.dtype.kind not in "iu":
            raise InputError(
                "Give the targets as node indices, or as a mask of one value per node."
            )
        for node in (nodes := np.unique(values)):
            if not 0 <= node < size:
                raise InputError(f"There is no node {node}. Choose one below {size}.")
            if self.graph.labels[node] == UNLABELLED:
                raise InputError(f"Node {node} has no label to attack. Choose a labelled target.")
        return nodes.astype(np.int64)

    @property
    def widths(self) -> set[int]:
        """How many logits a model of these labels is likely to have."""
        return {len(self.classes)} | ({int(self.classes[-1]) + 1} if self._are_indices else set())

    @property
    def _are_indices(self) -> bool:
        return self.classes.dtype.kind in "iuf" and not (self.classes % 1).any()

    def for_width(self, width: int) -> tuple[Graph, np.ndarray]:
        """The graph with a class for each of a model's logits, and the label that each stands for.

        Labels are columns if they all fit, and otherwise the columns are the labels in order.
        """
        if width == len(self.classes):
            return self.graph, self.classes
        if not self._are_indices or width <= self.classes[-1]:
            raise InputError(
                f"The model gives {width} logits, but the labels are {listed(self.classes)}. It "
                "needs one for each label."
            )
        columns, values = np.append(self.classes.astype(np.int64), UNLABELLED), np.arange(width)
        graph = replace(
            self.graph, labels=columns[self.graph.labels], class_names=values.astype(str)
        )
        return graph, values.astype(self.classes.dtype)

    @cached_property
    def model_input(self) -> Any:
        """`data`, with one-hot features if it has none."""
        return self.with_graph_features() if self.data.x is None else self.data

    def with_graph_features(self) -> Any:
        """`data` with x as the defenses have it: dense, and in float32."""
        data = copy.copy(self.data)
        data.x = torch.as_tensor(self.graph.features.toarray(), device=self.device)
        return data

    def _codes(self, pairs: np.ndarray) -> np.ndarray:
        return np.sort(pairs, axis=1).astype(np.int64) @ [2**32, 1]

    @cached_property
    def places(self) -> np.ndarray:
        """For each of the caller's edges, its place in `graph.edges`; -1 if it was cleaned away."""
        known, wanted = np.append(self._codes(self.graph.edges), -1), self._codes(self._ends)
        places = np.searchsorted(known[:-1], wanted)
        return np.where(known[places] == wanted, places, -1)

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(self.data)

    def with_changes(self, data: Any, keep: np.ndarray, added: np.ndarray) -> Any:
        """`data` with the caller's edges in the mask `keep`, and then `added` [A, 2].

        An added edge is left out if the graph has its kind in the other direction only.
        """
        added = added[self.kinds.has(*added.T)]
        rows = np.concatenate([np.flatnonzero(keep), self.kinds.typical(*added.T)])
        edges = np.concatenate([self._ends[keep], added]).T.copy()
        return with_edges(data, torch.as_tensor(edges).to(data.edge_index), torch.as_tensor(rows))

    def flipped(self, flips: Perturbation, data: Any = None) -> Any:
        """A shallow copy of `data`, by default the caller's. All other edges stay as they were.

        A flip removes every edge between its two nodes, or else adds one in each direction.
        """
        deleted = self.graph.has_edges(flips.pairs)
        keep = ~np.isin(self._codes(self._ends), self._codes(flips.pairs[deleted]), kind="sort")
        added = np.concatenate([flips.pairs[~deleted], flips.pairs[~deleted, ::-1]])
        data = self.data if data is None else data
        if isinstance(flips, Injection):
            data = with_nodes(data, flips.x)
        changed = self.with_changes(data, keep, added)
        if len(flips.features):
            entries, x = tuple(flips.features.T), changed.x.to_dense().clone()
            values = torch.as_tensor(flips.apply(self.graph).features[entries]).to(x)
            x.view(len(x), -1)[tuple(torch.as_tensor(flips.features.T, device=x.device))] = values
            changed.x = x
        return changed
