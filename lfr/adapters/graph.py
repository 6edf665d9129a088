"""A caller's graph as it is, beside the undirected, simple graph that attacks and defenses see."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Flips, Graph, PairTest, Split
from lfr.data.named import Named
from lfr.data.options import TableOptions, listed
from lfr.data.splits import chosen_split, masks_of, stratified_split
from lfr.data.tensors import attributes, read_data
from lfr.modules.attributes import is_hetero, pyg_data, subgraph, with_nodes
from lfr.modules.derived import before_preparing, perhaps_derived, surely_derived
from lfr.modules.inputs import Inputs, Prepare
from lfr.modules.matrices import edge_list_of, edges_in_matrix
from lfr.modules.messages import presence_in
from lfr.modules.new_edges import TYPICAL, Choice, NewEdges
from lfr.modules.runner import ModuleRunner
from lfr.threats import Injection, Perturbation

_MASKS = ("train_mask", "val_mask", "test_mask")
#: More fractions than this among the labels are measurements.
_FEW_VALUES = 10


def pair_codes(pairs: np.ndarray) -> np.ndarray:
    """[P]: one number for each pair of `pairs` [P, 2], whatever its direction."""
    u, v = pairs.T.astype(np.int64)
    return np.minimum(u, v) << 32 | np.maximum(u, v)


class CallersGraph(ABC):
    """A graph on which flips can be made.

    Attributes:
        graph: The simple graph in which attacks choose their flips.
        data: The caller's, as edge lists with their attributes. Flips are made on this.
        inputs: Turns such lists into what the caller's model reads.
        joinable: The pairs that a new edge may join. None: any.
        warnings: What may make any result on this data misleading.
    """

    graph: Graph
    data: Any
    inputs: Inputs
    joinable: PairTest | None
    warnings: tuple[str, ...]

    runner_type: ClassVar[type[ModuleRunner]] = ModuleRunner

    @abstractmethod
    def with_changes(
        self, data: Any, deleted: np.ndarray, added: np.ndarray, choice: Choice = TYPICAL
    ) -> Any:
        """A shallow copy of `data`, without the pairs `deleted` and with the edges `added`."""

    @abstractmethod
    def presence(self, data: Any, edge_index: Tensor, weights: Tensor) -> Tensor:
        """For each edge of `data`, its weight in that relaxed form of `graph`; or else 1."""

    @abstractmethod
    def derived(self) -> dict[str, bool]:
        """Each attribute that may have been computed from the edges, and whether it surely was."""

    @abstractmethod
    def prepared(self) -> "CallersGraph":
        """The clean graph after `prepare`, as a graph that needs none."""

    @abstractmethod
    def callers_flips(self, pairs: np.ndarray) -> Any:
        """Pairs of `graph`, in the caller's numbers."""

    @abstractmethod
    def new_edge(self, pairs: np.ndarray, choice: Choice) -> dict[Any, Any]:
        """The attributes that the new edges among the flips `pairs` all have."""

    def flipped(self, change: Perturbation, data: Any = None, choice: Choice = TYPICAL) -> Any:
        """A shallow copy of `data`, by default the caller's. All other edges stay as they were.

        A flip removes every edge between its two nodes, or else adds one in each direction.
        """
        data = self.data if data is None else data
        if isinstance(change, Injection):
            data = with_nodes(data, change.x)
        is_edge = self.graph.has_edges(change.pairs)
        added = np.concatenate([change.pairs[~is_edge], change.pairs[~is_edge, ::-1]])
        changed = self.with_changes(data, change.pairs[is_edge], added, choice)
        if len(change.features):
            x = changed.x.to_dense().clone()
            values = change.apply(self.graph).features[tuple(change.features.T)]
            entries = tuple(torch.as_tensor(change.features.T, device=x.device))
            x.view(len(x), -1)[entries] = torch.as_tensor(values).to(x)
            changed.x = x
        return changed

    def trial_flips(self) -> Flips:
        """Many that an attacker could make, to try whether two computations agree."""
        pairs = Flips.scrambling(self.graph).pairs
        if self.joinable:
            pairs = pairs[self.graph.has_edges(pairs) | self.joinable(*pairs.T)]
        return Flips(pairs)


def _check_one_class_each(y: Any) -> None:
    if not torch.is_tensor(y) or y.layout != torch.strided:
        return
    if y.ndim == 2 and len(y) > 1 and ((y > 0).sum(1) > 1).any():
        raise InputError(
            f"data.y has the shape {list(y.shape)}, with several labels or values for a node. Only "
            "one class for each node can be scored. Take one label at a time: set data.y to that "
            "column, and return that column of the model's outputs from forward=."
        )
    if y.is_floating_point() and len(y[y % 1 > 0].unique()) > _FEW_VALUES:
        raise InputError(
            "data.y holds measurements, as in regression. Only classes and links can be scored. "
            "Put the values into classes, and return a score for each class from forward=."
        )


def _has_partial_split(arrays: Named) -> bool:
    """Whether its masks say what to score, but lack training or validation nodes."""

    def is_filled(name: str) -> bool:
        if name not in arrays.names:
            return False
        values = arrays.dense(name)
        return values.size == 1 or bool(values.any())  # [0] is a list of one node

    says_what_to_score = bool({"train_mask", "test_mask"} & {*arrays.names})
    return says_what_to_score and not (is_filled("train_mask") and is_filled("val_mask"))


def _partial_splits(arrays: Named, size: int) -> np.ndarray:
    """[S, 3, N] bool. The training nodes serve only an attacker's surrogate."""
    masks = {name: masks_of(arrays, name, size) for name in _MASKS if name in arrays.names}
    nobody = np.zeros((1, size), bool)
    train = masks.get("train_mask", nobody)
    test = masks.get("test_mask", ~(train | masks.get("val_mask", nobody)))
    train = masks.get("train_mask", ~test)
    return np.stack(np.broadcast_arrays(train, train, test), 1)


class InputGraph(CallersGraph):
    """A `Data`, with its labels and its split.

    Attributes:
        classes: [C], the values of `data.y`.
        split: The chosen one of the data's, or else a drawn one.
        given_splits: [S, 3, N] bool, the data's own. S may be 0.
        changed: What had to be done to the edges to make `graph`, in words.
    """

    def __init__(
        self,
        data: Any,
        split_seed: int = 0,
        *,
        training: bool = True,
        labelled: bool = True,
        prepare: Prepare | None = None,
    ) -> None:
        """Without `training`, a `test_mask` or a `train_mask` alone is enough of a split."""
        if is_hetero(data):
            raise InputError(
                "Only api.evaluate takes a HeteroData, and its `attacked(rate)` is the attacked "
                "one. For anything else, convert the data with to_homogeneous()."
            )
        held = attributes(data, "data")
        from_matrix = None if "edge_index" in held else edges_in_matrix(held)
        if from_matrix is not None:
            held["edge_index"] = from_matrix
        self._read(held, split_seed, training=training, labelled=labelled)
        self.device = next((v.device for v in held.values() if isinstance(v, Tensor)), None)
        data = copy.copy(data) if hasattr(data, "to_dict") else pyg_data(**held)
        assert self.graph.origin
        edges = held.get("edge_index")
        ends = self.graph.origin.ends.T
        if not (isinstance(edges, Tensor) and edges.shape == ends.shape):
            edges = torch.as_tensor(ends.astype(np.int64), device=self.device)
        data.edge_index = edges
        if data.x is None:
            data.num_nodes = self.graph.num_nodes
        self.data, matrices = edge_list_of(data)
        self.inputs = Inputs(matrices, from_matrix is None, prepare)
        if prepare:
            self.data, self.inputs = before_preparing(self.data, self.inputs)
        self.new_edges = NewEdges(self.data)
        self.joinable = self.new_edges.joinable

    def _read(self, held: dict[str, Any], seed: int, *, training: bool, labelled: bool) -> None:
        """Sets the graph, the classes and the split."""
        if not labelled:
            held = {n: v for n, v in held.items() if n in ("x", "edge_index", "num_nodes")}
        _check_one_class_each(held.get("y"))
        arrays = Named(held, "data")
        is_partial = not training and _has_partial_split(arrays)
        options = TableOptions(labelled=labelled, random_split=is_partial or not labelled)
        reading = read_data(held, "data", options, training=training)
        self.graph = graph = reading.reported()
        self.changed = reading.changed
        assert graph.origin
        self.classes = graph.origin.classes
        self.warnings = graph.origin.doubts
        self.given_splits = np.zeros((0, 3, graph.num_nodes), bool)
        if is_partial:
            self.given_splits = _partial_splits(arrays, graph.num_nodes)
            has_label = graph.labels != UNLABELLED
            train, _, test = self.given_splits[seed % len(self.given_splits)] & has_label
            train = np.flatnonzero(train if train.any() else has_label)
            self.split = Split(train, train, np.flatnonzero(test))
        elif graph.origin.splits:
            self.given_splits = graph.origin.splits.masks
            self.split = chosen_split(graph, graph.origin.splits, seed)
        elif labelled:
            self.split = stratified_split(graph, seed)

    def check_one_test_split(self) -> None:
        """A trained model has seen the test nodes of every split but its own."""
        tests = self.given_splits[:, 2]
        if (tests != tests[:1]).any():
            raise InputError(
                f"The data has {len(tests)} splits. Say which one the model was trained on, with "
                f"split_seed= from 0 to {len(tests) - 1}."
            )

    def nodes(self, given: Sequence[int] | Tensor | np.ndarray) -> np.ndarray:
        """Labelled nodes, from their indices or a mask."""
        values = torch.as_tensor(given).cpu().numpy()
        size = self.graph.num_nodes
        if values.dtype == bool and values.shape == (size,):
            values = np.flatnonzero(values)
        if not values.size or values.dtype.kind not in "iu":
            raise InputError("Give the targets as node indices, or as a mask over the nodes.")
        nodes = np.unique(values).astype(np.int64)
        for node in nodes:
            if not 0 <= node < size:
                raise InputError(f"There is no node {node}. Choose one below {size}.")
            if self.graph.labels[node] == UNLABELLED:
                raise InputError(f"Node {node} has no label to attack. Choose a labelled target.")
        return nodes

    @property
    def widths(self) -> set[int]:
        """How many scores a model of these labels has: one for each, or up to the largest."""
        are_indices = self.classes.dtype.kind in "iuf" and not (self.classes % 1).any()
        return {len(self.classes), int(self.classes[-1]) + 1 if are_indices else 0} - {0}

    def classes_for(self, runner: ModuleRunner) -> np.ndarray:
        """The label that each of the model's scores stands for.

        They are the labels in order, or else each label is its column's number.
        """
        width = runner.sample_logits.shape[1]
        if width == len(self.classes):
            return self.classes
        are_columns = self.classes.dtype.kind in "iuf" and np.isin(self.classes, range(width)).all()
        if not are_columns:
            raise InputError(
                f"The model gives {width} logits, but the labels are {listed(self.classes)}. It "
                "needs one for each label. Regression cannot be scored."
            )
        if width not in self.widths and runner.contract.output is None:
            raise InputError(
                f"The model gives {width} outputs for {len(self.classes)} classes, as an encoder "
                "does. Give forward=, with the classifier on top. If they are the scores of "
                "classes that this graph lacks, say so with output='logits'."
            )
        return np.arange(width).astype(self.classes.dtype)

    def with_classes(self, classes: np.ndarray) -> Graph:
        """`graph`, with each node's label as its place among `classes`."""
        columns = pd.Index(classes).get_indexer(pd.Index(self.classes))
        if (columns < 0).any():
            raise InputError(
                f"The labels are {listed(self.classes)}, but the model knows {listed(classes)}."
            )
        labels = np.append(columns, UNLABELLED)[self.graph.labels]
        return replace(self.graph, labels=labels, class_names=classes.astype(str))

    def with_graph_features(self) -> Any:
        """`data` with x as the defenses have it: dense, in float32, and one-hot if it has none."""
        data = copy.copy(self.data)
        data.x = torch.as_tensor(self.graph.features.toarray(), device=self.device)
        return data

    @cached_property
    def edge_codes(self) -> np.ndarray:
        """[E]: the `pair_codes` of the caller's edges."""
        return pair_codes(self.data.edge_index.T.cpu().numpy())

    def part(self, inside: np.ndarray) -> "InputGraph":
        """The subgraph on the nodes in the mask `inside`, with the whole graph's classes."""
        nodes = np.flatnonzero(inside)
        part = copy.copy(self)
        vars(part).pop("edge_codes", None)
        part.data = subgraph(self.data, inside)
        part.graph = replace(self.graph, origin=None).subgraph(nodes)
        part.new_edges = self.new_edges.among(nodes)
        part.joinable = part.new_edges.joinable
        stages = self.split.train, self.split.val, self.split.test
        part.split = Split(*(nodes.searchsorted(stage[inside[stage]]) for stage in stages))
        return part

    def with_changes(
        self, data: Any, deleted: np.ndarray, added: np.ndarray, choice: Choice = TYPICAL
    ) -> Any:
        changed = copy.copy(data)
        keep = ~np.isin(self.edge_codes, pair_codes(deleted), kind="sort")
        self.new_edges.change(changed, keep, added, choice)
        return changed

    def presence(self, data: Any, edge_index: Tensor, weights: Tensor) -> Tensor:
        return presence_in(edge_index, weights, data.num_nodes)(data.edge_index)

    def derived(self) -> dict[str, bool]:
        surely = dict.fromkeys(surely_derived(self.data), True)
        return surely | {name: False for name in perhaps_derived(self.data) if name not in surely}

    def prepared(self) -> "InputGraph":
        return InputGraph(self.inputs(self.data), training=False, labelled=False)

    def callers_flips(self, pairs: np.ndarray) -> Tensor:
        return torch.as_tensor(pairs)

    def new_edge(self, pairs: np.ndarray, choice: Choice) -> dict[str, Any]:
        pairs = pairs[~self.graph.has_edges(pairs)]
        return self.new_edges.shared(np.concatenate([pairs, pairs[:, ::-1]]), choice)
