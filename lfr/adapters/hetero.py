"""Auditing a model on a `HeteroData`. A flip is of one edge type, and of its reverse.

Attacks flip pairs of nodes in one simple graph. So that a pair also says which edge type it is of,
each relation has its own copy of the nodes that it joins. The model never sees those copies.
"""

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.adapters.graph import CallersGraph, pair_codes
from lfr.adapters.scored import Scored, ScoredNodes, Targets
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import UNLABELLED, Graph, adjacency_of, distinct
from lfr.models import Backbone
from lfr.modules.attributes import declare_of_edges, edge_lists, of_edges, pyg_data
from lfr.modules.derived import holds_degrees, perhaps_derived, surely_derived
from lfr.modules.inputs import Inputs, Prepare
from lfr.modules.messages import partly_present, presence_in
from lfr.modules.new_edges import TYPICAL, Choice, NewEdges
from lfr.modules.relaxing import Way
from lfr.modules.runner import Contract, ModuleRunner
from lfr.modules.scatters import presence_at, with_scaled_sums
from lfr.problems import ProblemInstance
from lfr.problems.node import NodeInstance
from lfr.robustness.audit import Items
from lfr.robustness.suite import Member
from lfr.runtime.randomness import generator
from lfr.training import Task

EdgeType = tuple[str, str, str]
#: An attack's block grows by at most this factor, where few of the pairs that it draws are allowed.
MOST_GROWTH = 20


def _presence_at(data: Any, presence: Tensor, index: Tensor) -> Tensor | None:
    """The presence of the edges that `index` lists: both ends [2, E], or one end [E].

    They are the edges of one type, or those of all types in turn, as `HGTConv` joins them.
    """
    if index.shape[-1] == len(presence):
        return presence
    lists = [store.edge_index for store in edge_lists(data)]
    parts = list(zip(lists, presence.split([edges.shape[1] for edges in lists]), strict=True))
    for edges, part in parts:
        if index is edges:
            return part
    for edges, part in sorted(parts, key=lambda pair: -len(pair[1])):
        ends = [presence_at(end, edges, part) for end in torch.atleast_2d(index)]
        if all(end is not None for end in ends):
            return ends[0]
    return None


class TypedRunner(ModuleRunner):
    """Its ways to a gradient tell the edge types apart by their edges."""

    def _ways(self) -> list[Way]:
        def through_layers(data: Any, presence: Tensor) -> Tensor:
            lookup: Any = partial(_presence_at, data, presence)
            with partly_present(self.model, lookup, weighted=False):
                return self(data)

        def through_sums(data: Any, presence: Tensor) -> Tensor:
            lookup: Any = partial(_presence_at, data, presence)
            return with_scaled_sums(lambda: self(data), lookup, lookup)

        return [through_layers, through_sums]


def _edge_set(edge_index: Tensor) -> np.ndarray:
    u, v = edge_index.cpu().numpy().astype(np.int64)
    return distinct(u << 32 | v)


def _reverse_of(edge_type: EdgeType, others: list[EdgeType], data: Any) -> EdgeType | None:
    """The type that `ToUndirected` would name so, or else one with the same edges turned round."""
    source, name, target = edge_type
    backwards = [other for other in others if (other[2], other[0]) == (source, target)]
    named = [other for other in backwards if f"rev_{name}" == other[1] or f"rev_{other[1]}" == name]
    turned = _edge_set(data[edge_type].edge_index.flip(0))
    equal = (o for o in backwards if np.array_equal(_edge_set(data[o].edge_index), turned))
    return named[0] if named else next(equal, None)


def _check_edges(data: Any) -> None:
    if not edge_lists(data) or any("adj_t" in store for store in data.edge_stores):
        raise InputError(
            "Give each edge type an edge_index. If the model takes adj_t, make it in prepare=."
        )
    for store in edge_lists(data):
        edges = store.edge_index
        sizes = [data[name].num_nodes for name in store._key[::2]]
        if None in sizes:
            raise InputError(f"Set num_nodes for both node types of {store._key}.")
        is_a_list = torch.is_tensor(edges) and edges.shape[:-1] == (2,)
        if not (is_a_list and ((edges >= 0) & (edges < edges.new_tensor(sizes)[:, None])).all()):
            raise InputError(f"The edge_index of {store._key} must be [2, E], and below {sizes}.")


class TypedGraph(CallersGraph):
    """A `HeteroData`. The first nodes of `graph` are a copy of the node type `first`."""

    runner_type = TypedRunner

    def __init__(self, data: Any, prepare: Prepare | None = None, first: str | None = None) -> None:
        _check_edges(data)
        self.data = copy.copy(data)
        self.inputs = Inputs(prepare=prepare)
        self.warnings = ()
        self._first = first
        #: Each copy of a node type, with the numbers that its nodes have in `graph`.
        self._copies: list[tuple[str, range]] = []
        #: For each edge type, the copies of its sources and of its targets.
        self._spans: dict[EdgeType, tuple[range, range]] = {}
        #: Of an edge type and its reverse, the one under which flips are listed.
        self._relations: list[EdgeType] = []
        self._lay_out()
        stores = {store._key: store for store in edge_lists(self.data)}
        for store in stores.values():
            declare_of_edges(store, of_edges(store))
        self._new_edges = {key: NewEdges(store, np.zeros(1, int)) for key, store in stores.items()}
        self._codes = {key: pair_codes(self._ends(store)) for key, store in stores.items()}
        pairs = np.column_stack(np.divmod(distinct(np.concatenate([*self._codes.values()])), 2**32))
        size = self._copies[-1][1].stop
        self.graph = Graph(
            adjacency_of(pairs[self._may_join(*pairs.T)], size),
            sp.csr_array((size, 1), dtype=np.float32),
            np.full(size, UNLABELLED),
            np.zeros(0, str),
            np.arange(size).astype(str),
        )
        self.joinable = self._may_join

    def _lay_out(self) -> None:
        """Gives each relation its copies. The first that needs the `first` type gets that copy."""
        spare: dict[str, range] = {}
        if self._first:
            spare[self._first] = self._new_copy(self._first)
        waiting = [store._key for store in edge_lists(self.data)]
        waiting.sort(key=lambda edge_type: edge_type[1].startswith("rev_"))
        while waiting:
            source, _, target = edge_type = waiting[0]
            reverse = _reverse_of(edge_type, waiting, self.data)
            sources = spare.pop(source) if source in spare else self._new_copy(source)
            if reverse == edge_type:  # it is undirected
                targets = sources
            else:
                targets = spare.pop(target) if target in spare else self._new_copy(target)
            self._relations.append(edge_type)
            self._spans[edge_type] = sources, targets
            if reverse:
                self._spans[reverse] = targets, sources
            waiting = [other for other in waiting if other not in self._spans]

    def _new_copy(self, node_type: str) -> range:
        start = self._copies[-1][1].stop if self._copies else 0
        self._copies.append((node_type, range(start, start + self.data[node_type].num_nodes)))
        return self._copies[-1][1]

    def copies(self, node_type: str, nodes: np.ndarray) -> np.ndarray:
        """[n, K]: the nodes of `graph` that stand for these."""
        starts = [span.start for name, span in self._copies if name == node_type]
        return nodes[:, None] + np.array(starts, np.int64)

    def pairs_of(self, edge_type: EdgeType, ends: np.ndarray) -> np.ndarray:
        """[E, 2]: the edges `ends` [2, E] of that type, in `graph`, if it has the type."""
        if edge_type not in self._spans:
            return np.zeros((0, 2), np.int64)
        return ends.T + [span.start for span in self._spans[edge_type]]

    def _ends(self, store: Any) -> np.ndarray:
        return self.pairs_of(store._key, store.edge_index.cpu().numpy())

    def _of_type(self, edge_type: EdgeType, edges: np.ndarray) -> np.ndarray:
        """Those of the `edges` [A, 2] of `graph` that are of this type, in its own numbers."""
        spans = self._spans[edge_type]
        local = edges - [span.start for span in spans]
        return local[((local >= 0) & (local < [len(span) for span in spans])).all(1)]

    def _may_join(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Whether each pair is of a relation that has edges, and is not one node with itself."""
        starts = np.array([span.start for _, span in self._copies])
        is_relation = np.zeros((len(starts), len(starts)), bool)
        for edge_type in self._relations:
            a, b = starts.searchsorted([span.start for span in self._spans[edge_type]], "right") - 1
            is_relation[a, b] = is_relation[b, a] = len(self._codes[edge_type]) > 0
        a, b = (starts.searchsorted(end, "right") - 1 for end in (u, v))
        types = np.unique([name for name, _ in self._copies], return_inverse=True)[1]
        is_loop = (types[a] == types[b]) & (u - starts[a] == v - starts[b])
        return is_relation[a, b] & ~is_loop

    def with_changes(
        self, data: Any, deleted: np.ndarray, added: np.ndarray, choice: Choice = TYPICAL
    ) -> Any:
        changed = copy.copy(data)
        for edge_type, codes in self._codes.items():
            keep = ~np.isin(codes, pair_codes(deleted), kind="sort")
            new = self._of_type(edge_type, added)
            self._new_edges[edge_type].change(changed[edge_type], keep, new, choice)
        return changed

    def presence(self, data: Any, edge_index: Tensor, weights: Tensor) -> Tensor:
        ends = np.concatenate([self._ends(store) for store in edge_lists(data)])
        lookup = presence_in(edge_index, weights, self.graph.num_nodes)
        return lookup(torch.as_tensor(ends.T).to(edge_index))

    def derived(self) -> dict[str, bool]:
        names = dict.fromkeys(perhaps_derived(self.data), False)
        for store in edge_lists(self.data):
            ends = torch.as_tensor(self._ends(store).T)
            alone = pyg_data(edge_index=ends, num_nodes=self.graph.num_nodes, **of_edges(store))
            names |= dict.fromkeys(surely_derived(alone), True)
            for node_type, end in zip(store._key[::2], store.edge_index.cpu(), strict=True):
                nodes = self.data[node_type]
                if holds_degrees(nodes.get("x"), np.bincount(end, minlength=nodes.num_nodes)):
                    names["x"] = True
        return names

    def prepared(self) -> "TypedGraph":
        prepared = TypedGraph(self.inputs(self.data), first=self._first)
        if prepared._copies != self._copies:
            raise InputError("`prepare` changes the graph's relations.")
        return prepared

    def callers_flips(self, pairs: np.ndarray) -> dict[EdgeType, Tensor]:
        flips = {}
        for edge_type in self._relations:
            sources, targets = self._spans[edge_type]
            edges = pairs if sources.start <= targets.start else pairs[:, ::-1]
            flips[edge_type] = torch.as_tensor(self._of_type(edge_type, edges))
        return flips

    def new_edge(self, pairs: np.ndarray, choice: Choice) -> dict[EdgeType, dict[str, Any]]:
        pairs = pairs[~self.graph.has_edges(pairs)]
        added = np.concatenate([pairs, pairs[:, ::-1]])
        return {
            edge_type: new_edges.shared(self._of_type(edge_type, added), choice)
            for edge_type, new_edges in self._new_edges.items()
        }


def with_more_candidates(member: Member, problem: ProblemInstance) -> Member:
    """An attack draws pairs with any node. Where few are allowed, it must draw more."""
    attack = member.attack
    if "block_size" in type(attack).model_fields.keys() - attack.model_fields_set:
        rng = generator(0, "allowed pairs")
        focus = rng.choice(problem.nodes(np.ones(len(problem.labels()), bool)), 2000)
        allowed = problem.may_insert(focus, rng.integers(problem.graph.num_nodes, size=2000)).mean()
        size = attack.block_size / max(allowed, 1 / MOST_GROWTH)  # type: ignore[attr-defined]
        attack = attack.model_copy(update={"block_size": int(size)})
    return replace(member, attack=attack)


@dataclass(frozen=True, eq=False)
class _TypedInstance(NodeInstance):
    """The model's outputs have rows only for the first copy, which is of the scored type.

    Attributes:
        copies: [n, K], the nodes of `graph` that stand for each scored node.
        others: Some nodes of the relations in which the scored type has no part.
    """

    copies: np.ndarray = field(kw_only=True)
    others: np.ndarray = field(kw_only=True)

    def task(self, backbone: Backbone, **options: Any) -> Task:
        raise Skipped("no surrogate is trained on a HeteroData")

    @property
    def item_nodes(self) -> np.ndarray:
        return self.copies

    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        return np.append(self.copies[chosen], self.others)


class TypedNodes(Scored):
    """The test nodes, or `targets`, of the one node type that has `y`."""

    given: TypedGraph

    def __init__(
        self, data: Any, prepare: Prepare | None, targets: Targets, split_seed: int | None
    ) -> None:
        labelled = [store for store in data.node_stores if "y" in store]
        if len(labelled) > 1:  # some datasets have labels for a type that they do not score
            labelled = [s for s in labelled if "test_mask" in s or "train_mask" in s] or labelled
        if len(labelled) != 1:
            raise InputError(
                f"{len(labelled)} node types have `y`. Give it to the one type to score, or give "
                "one edge type an edge_label_index and an edge_label."
            )
        (store,) = labelled
        self._node_type = store._key
        self.given = TypedGraph(data, prepare, self._node_type)
        # The labels and the split are read as those of a `Data`, which must have an edge.
        parts = {n: v for n, v in store.items() if n == "y" or "_mask" in n or "idx" in n}
        alone = pyg_data(edge_index=torch.tensor([[0], [1]]), num_nodes=store.num_nodes, **parts)
        self._plain = ScoredNodes.of(alone, None, targets, split_seed)
        self.notes = [*self._plain.given.warnings, *self._plain.notes]

    def contract(self, declared: Contract) -> Contract:
        rows = self._plain.given.graph.num_nodes
        return replace(self._plain.contract(declared), rows=rows, node_type=self._node_type)

    def problem(self, runner: ModuleRunner, metric: str) -> tuple[ProblemInstance, Items]:
        plain, items = self._plain.problem(runner, metric)
        given = self.given
        graph = self.given.graph
        everywhere = given.copies(self._node_type, np.arange(plain.graph.num_nodes))
        labels = np.zeros(graph.num_nodes, np.int64)
        labels[everywhere] = plain.graph.labels[:, None]
        copies = everywhere[plain.split.test]
        apart = np.unique(graph.edges[~np.isin(graph.edges, everywhere).any(1)]).astype(np.int64)
        problem = _TypedInstance(
            replace(graph, labels=labels, class_names=plain.graph.class_names),
            plain.split,
            plain.metric,
            joinable=given.joinable,
            copies=copies,
            others=generator(0, "others").permutation(apart)[: len(copies) // 4],
        )
        return problem, replace(items, nodes=copies)

    def reads_answers(self, runner: ModuleRunner) -> bool:
        return self._plain.reads_answers(runner)

    def fitted(self, member: Member, problem: ProblemInstance) -> Member:
        return with_more_candidates(member, problem)
