"""A caller's `Data` as it is, beside the undirected, simple graph that attacks and defenses see."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Flips, Graph, Split
from lfr.data.cleaning import UNCHANGED
from lfr.data.named import Named
from lfr.data.options import TableOptions, listed
from lfr.data.splits import chosen_split, masks_of, stratified_split
from lfr.data.tensors import attributes, read_data
from lfr.models.convention import pyg_data, with_edges


class CallerGraph:
    """A flip removes every edge between its two nodes, or else adds one in each direction."""

    def __init__(self, data: Any, split_seed: int = 0, *, only_scoring: bool = False) -> None:
        """With `only_scoring`, a `test_mask` or a `train_mask` alone is enough of a split."""
        held = attributes(data, "data")
        partial = (
            only_scoring
            and len({"train_mask", "test_mask"} & {*held}) > 0
            and not ({"train_mask", "val_mask"} <= {*held})
        )
        reading = read_data(held, "data", TableOptions(random_split=partial))
        self.graph, self.changed = reading.reported(), reading.changed
        assert self.graph.origin
        self._ends, self.classes = (
            self.graph.origin.ends.astype(np.int64),
            self.graph.origin.classes,
        )
        self.split_is_given = partial or bool(self.graph.origin.splits)
        if partial:
            self.split = self._partial_split(Named(held, "data"), split_seed)
        elif self.graph.origin.splits:
            self.split = chosen_split(self.graph, self.graph.origin.splits, split_seed)
        else:
            self.split = stratified_split(self.graph, split_seed)
        self.data = copy.copy(data) if hasattr(data, "to_dict") else pyg_data(**held)
        given = held.get("edge_index")
        self.device = next((v.device for v in held.values() if isinstance(v, Tensor)), None)
        if not (isinstance(given, Tensor) and given.shape == self._ends.T.shape):
            self.data.edge_index = torch.as_tensor(self._ends.T.copy(), device=self.device)

    def _partial_split(self, arrays: Named, seed: int) -> Split:
        """Its training nodes serve only an attacker's surrogate."""
        labelled, masks = self.graph.labels != UNLABELLED, {}
        for name in {"train_mask", "test_mask"} & {*arrays.names}:
            several = masks_of(arrays, name, len(labelled))
            masks[name] = several[seed % len(several)]
        test = labelled & (masks["test_mask"] if "test_mask" in masks else ~masks["train_mask"])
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
        if self.data.x is not None:
            return self.data
        data = copy.copy(self.data)
        data.x = torch.as_tensor(self.graph.features.toarray(), device=self.device)
        return data

    def _codes(self, pairs: np.ndarray) -> np.ndarray:
        return np.sort(pairs, axis=1).astype(np.int64) @ [self.graph.num_nodes, 1]

    @cached_property
    def places(self) -> np.ndarray:
        """For each of the caller's edges, its place in `graph.edges`; -1 if it was cleaned away."""
        known, wanted = np.append(self._codes(self.graph.edges), -1), self._codes(self._ends)
        places = np.searchsorted(known[:-1], wanted)
        return np.where(known[places] == wanted, places, -1)

    def with_changes(self, data: Any, keep: np.ndarray, added: np.ndarray) -> Any:
        """`data` with the caller's edges in the mask `keep`, and then `added` [A, 2]."""
        rows = np.concatenate([np.flatnonzero(keep), np.full(len(added), -1)])
        edges = np.concatenate([self._ends[keep], added]).T.copy()
        return with_edges(data, torch.as_tensor(edges).to(data.edge_index), torch.as_tensor(rows))

    def flipped(self, flips: Flips, data: Any = None) -> Any:
        """A shallow copy of `data`, by default the caller's. All other edges stay as they were."""
        deleted = self.graph.has_edges(flips.pairs)
        keep = ~np.isin(self._codes(self._ends), self._codes(flips.pairs[deleted]), kind="sort")
        added = np.concatenate([flips.pairs[~deleted], flips.pairs[~deleted, ::-1]])
        changed = self.with_changes(self.data if data is None else data, keep, added)
        if len(flips.features):
            changed.x = torch.as_tensor(self.graph.flip(flips).features.toarray()).to(changed.x)
        return changed
