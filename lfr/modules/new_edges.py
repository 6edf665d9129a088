"""Which edges an attacker may insert into a caller's graph, and the attributes that they get."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components

from lfr.core.errors import InputError
from lfr.core.graph import PairTest
from lfr.modules.attributes import (
    VALUES_OF,
    concatenate,
    declare_of_edges,
    edge_lists,
    numeric_columns,
    of_edges,
    of_nodes,
    set_edges,
    take,
    typical_edge,
)

NODE_TYPE_NAMES = ("node_type", "node_types", "ntype", "bipartite", "type", "kind")
EDGE_TYPE_NAMES = ("edge_type", "edge_types", "etype", "relation", "type", "kind")
#: A column of integers with no more values than this holds categories.
CATEGORIES = 8


@dataclass(frozen=True, eq=False)
class Choice:
    """The attacker's choice of a new edge's attributes.

    A new edge copies the typical edge. If there is a `name`, it copies the typical one of the edges
    whose `column` of that attribute lies nearest `value`. Then `fixed` overrides attributes.
    """

    label: str
    name: str = ""
    column: int = 0
    value: float = 0.0
    fixed: Mapping[str, Any] = field(default_factory=dict)


TYPICAL = Choice("typical")


def fixed_choice(data: Any, attributes: Any) -> Choice:
    """From the argument `new_edge`."""
    names = {n.removeprefix(VALUES_OF) for store in edge_lists(data) for n in of_edges(store)}
    if not isinstance(attributes, Mapping) or not names >= attributes.keys():
        raise InputError(
            f"new_edge= must be a dict of edge attributes. This graph's are {sorted(names)}."
        )
    return Choice("new_edge", fixed=attributes)


def extreme_choices(data: Any) -> list[Choice]:
    """Both ends of each column that varies, or each of its categories."""
    choices = {}
    for store in edge_lists(data):
        for name, columns in numeric_columns(store).items():
            for column, values in enumerate(columns.T):
                title = name.removeprefix(VALUES_OF) + (f"[{column}]" if len(columns.T) > 1 else "")
                distinct = values.unique().tolist()
                wanted = {f"lowest {title}": -np.inf, f"highest {title}": np.inf}
                if not values.is_floating_point() and len(distinct) <= CATEGORIES:
                    wanted = {f"{title} = {value}": value for value in distinct}
                for label, value in wanted.items() if len(distinct) > 1 else ():
                    choices[label] = Choice(label, name, column, value)
    return list(choices.values())


def _codes(value: Any) -> np.ndarray:
    values = value.detach().cpu().numpy() if torch.is_tensor(value) else np.asarray(value)
    return np.unique(values, axis=0, return_inverse=True)[1].ravel()


def node_kinds(data: Any) -> np.ndarray:
    """[N]. Without node types, nodes at the same end of one type of edge are of one kind."""
    size = data.num_nodes
    node_types = [value for name, value in of_nodes(data).items() if name in NODE_TYPE_NAMES]
    edge_types = [value for name, value in of_edges(data).items() if name in EDGE_TYPE_NAMES]
    if node_types:
        return _codes(node_types[0])
    if not edge_types:
        return np.zeros(size, np.int64)
    ends = data.edge_index.cpu().numpy()
    between = ends[0] != ends[1]
    roles = size + 2 * _codes(edge_types[0])[between] + np.array([[0], [1]])
    shape = [roles.max(initial=size) + 1] * 2
    links = sp.coo_array((np.ones(roles.size), (ends[:, between].ravel(), roles.ravel())), shape)
    groups = connected_components(links, directed=False)[1][:size]
    kinds = np.unique(groups[ends[:, between]])
    if len(kinds) <= 1:
        return np.zeros(size, np.int64)
    # A node without an edge is of no known kind.
    return np.where(np.isin(groups, kinds), np.searchsorted(kinds, groups), len(kinds))


def _filled(rows: Any, value: Any, name: str) -> Any:
    """`rows`, with `value` in each."""
    if isinstance(rows, list):
        return [value] * len(rows)
    try:
        if not torch.is_tensor(rows):
            return np.broadcast_to(value, rows.shape)
        row = torch.as_tensor(value, dtype=rows.dtype, device=rows.device)
        return row.squeeze().expand_as(rows)
    except (RuntimeError, TypeError, ValueError) as error:
        shape = list(rows.shape[1:])
        raise InputError(f"new_edge['{name}'] must be one edge's row, of shape {shape}.") from error


class NewEdges:
    """A new edge is of a kind that `data` has: the pair of its ends' kinds, in its direction."""

    def __init__(self, data: Any, kinds: np.ndarray | None = None) -> None:
        """`kinds` [N] are the nodes'. By default they come from the types in `data`."""
        self._data = data
        self._node_kinds = node_kinds(data) if kinds is None else kinds
        self._kind_count = int(self._node_kinds.max()) + 1
        u, v = data.edge_index.cpu().numpy()
        self._edge_kinds = np.where(u != v, self._kinds_of(u, v), -1)
        self._templates: dict[tuple[Choice, int], int] = {}

    def among(self, nodes: np.ndarray) -> "NewEdges":
        """For the subgraph on `nodes`. The attributes still come from the whole graph."""
        part = copy.copy(self)
        part._node_kinds = self._node_kinds[nodes]
        return part

    def _kinds_of(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """An injected node is of the last node's kind. It comes only where there is one kind."""
        kinds = self._node_kinds
        return kinds.take(u, mode="clip") * self._kind_count + kinds.take(v, mode="clip")

    @cached_property
    def _real_kinds(self) -> np.ndarray:
        return np.unique(self._edge_kinds) if self._kind_count > 1 else np.zeros(1, int)

    def _allows(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.isin(self._kinds_of(u, v), self._real_kinds)

    @property
    def joinable(self) -> PairTest | None:
        """The pairs that a new edge may join, in either direction. None: any."""
        if self._kind_count == 1:
            return None
        return lambda u, v: self._allows(u, v) | self._allows(v, u)

    def _template(self, choice: Choice, kind: int) -> int:
        """The real edge that a new one of this kind copies."""
        if (choice, kind) not in self._templates:
            among = torch.as_tensor(self._edge_kinds == kind)
            columns = numeric_columns(self._data).get(choice.name)
            if columns is not None and choice.column < columns.shape[1]:
                values = columns[:, choice.column].double()
                among &= values.isfinite()
                wanted = np.clip(choice.value, *np.percentile(values[among], [0, 100]))
                distances = (values - wanted).abs()
                among &= distances == distances[among].min()
            self._templates[choice, kind] = typical_edge(self._data, among)
        return self._templates[choice, kind]

    def _attributes(self, added: np.ndarray, choice: Choice) -> dict[str, Any]:
        """The attributes of the new edges `added` [A, 2], with a row for each."""
        kinds, position = np.unique(self._kinds_of(*added.T), return_inverse=True)
        attributes = {}
        for name, value in of_edges(self._data).items():
            templates = np.array([self._template(choice, kind) for kind in kinds], np.int64)
            attributes[name] = take(value, templates[position])
            public_name = name.removeprefix(VALUES_OF)
            if public_name in choice.fixed:
                attributes[name] = _filled(attributes[name], choice.fixed[public_name], public_name)
        return attributes

    def shared(self, added: np.ndarray, choice: Choice) -> dict[str, Any]:
        """The attributes that all the new edges `added` [A, 2] have in common, as one row each."""
        attributes = self._attributes(added[self._allows(*added.T)], choice)
        return {
            name.removeprefix(VALUES_OF): rows[0]
            for name, rows in attributes.items()
            if len(rows) and not _codes(rows).any()
        }

    def change(self, store: Any, keep: np.ndarray, added: np.ndarray, choice: Choice) -> None:
        """In place: keeps the edges in the mask `keep`, and appends `added` [A, 2].

        An added edge is left out if the graph has its kind in the other direction only.
        """
        added = added[self._allows(*added.T)]
        if not keep.all():
            rows = np.flatnonzero(keep)
            set_edges(store, take(store.edge_index.T, rows).T, rows)
        attributes = self._attributes(added, choice)
        for name, value in attributes.items():
            store[name] = concatenate(store[name], value)
        new_ends = torch.as_tensor(added.T.copy()).to(store.edge_index)
        store.edge_index = torch.cat([store.edge_index, new_ends], 1)
        declare_of_edges(store, attributes)
