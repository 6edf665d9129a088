"""The operator and the relaxation of a defense that returns the graph to use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import nn

from lfr.core.errors import InputError
from lfr.core.graph import Graph, adjacency_of, row_indices
from lfr.defenses.weighting import weighted_graph
from lfr.models.propagation import SparsePropagation
from lfr.models.weighted import WeightedGraph
from lfr.runtime.randomness import seeded_torch
from lfr.training import Task

#: `Defense.purify`.
Purify = Callable[[Any, Graph], Any]
_EXPECTED = (
    "Return the pairs of nodes as integers [P, 2], or a tuple of those and their weights [P]. "
    "For PyG's edge_index, return edge_index.T."
)


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if torch.is_tensor(values) else np.asarray(values)


def _pairs_and_weights(result: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Check what `purify` returned for a graph of `size` nodes."""
    is_weighted = isinstance(result, tuple) and len(result) == 2
    pairs = _as_array(result[0] if is_weighted else result)
    if pairs.ndim and not pairs.size:
        pairs = np.zeros((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(f"`purify` returned {pairs.dtype} {[*pairs.shape]}. {_EXPECTED}")
    if ((pairs < 0) | (pairs >= size)).any():
        raise InputError(f"`purify` returned a node that is not from 0 to {size - 1}. {_EXPECTED}")
    weights = _as_array(result[1]) if is_weighted else np.ones(len(pairs))
    if weights.shape != (len(pairs),) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(
            f"`purify` returned {len(pairs)} pairs. Give one finite weight for each, none negative."
        )
    return pairs.astype(np.int64), weights.astype(np.float32)


def _purified(purify: Purify, state: Any, graph: Graph, task: Task) -> sp.csr_array:
    """[N, N], symmetric: the weights of the graph to use. A repeated pair has its largest."""
    size = graph.num_nodes
    with seeded_torch(task.seed, "purify", task.device):
        pairs, weights = _pairs_and_weights(purify(state, graph), size)
    order = np.argsort(-weights, kind="stable")
    order = order[(pairs[order, 0] != pairs[order, 1]) & (weights[order] > 0)]
    codes, first = np.unique(np.sort(pairs[order]) @ [size, 1], return_index=True)
    upper = sp.csr_array((weights[order][first], np.divmod(codes, size)), (size, size))
    return (upper + upper.T).tocsr()


class _State(nn.Module):
    """Puts any object into a `state_dict`. Its parameters, if any, are not trained further."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.set_extra_state(state)

    def get_extra_state(self) -> Any:
        return self._held[0]

    def set_extra_state(self, state: Any) -> None:
        self._held = [state]


class PurifiedPropagation(SparsePropagation):
    """The usual operator on the purified graph. It holds the pretrained state."""

    def __init__(self, purify: Purify, state: Any, task: Task) -> None:
        matrix = _purified(purify, state, task.only_graph, task)
        super().__init__([matrix], task.device, task.backbone.self_loops)
        self.weights = matrix
        self.pretrained = _State(state)


def holding_choices(purify: Purify, state: Any, task: Task, graph: WeightedGraph) -> WeightedGraph:
    """The purified graph as a function of the relaxed weights, with `purify`'s choices held fixed.

    The pairs above ½ are the graph, and what `purify` makes of that is exact. A second call adds
    the likeliest other pairs, at most as many again, to learn which of those it would keep. All
    the rest count as kept.
    """
    given = task.only_graph
    size = given.num_nodes
    pairs = np.column_stack([row_indices(graph.entries), graph.entries.indices])
    weights = graph.matrix.values.numpy(force=True)

    def purified_above(cut: float) -> sp.csr_array:
        edges = pairs[(weights > cut) & (pairs[:, 0] < pairs[:, 1])]
        return _purified(purify, state, replace(given, adjacency=adjacency_of(edges, size)), task)

    exact = purified_above(0.5)
    present = weights > 0.5
    cut = np.sort(weights)[-min(len(weights), 2 * present.sum() + 1)]
    factors = np.ones_like(weights)
    if (~present & (weights > cut)).any():
        factors = np.where(weights > cut, purified_above(cut)[*pairs.T], factors)
    exact_weights = exact[*pairs.T]
    factors[exact_weights > 0] = 0  # a pair that `purify` adds is there whatever the attacker does
    factors[present] = exact_weights[present]
    added = exact - exact.multiply(graph.as_matrix() > 0.5)
    scaled = graph.scaled(torch.as_tensor(factors, device=task.device))
    return scaled + weighted_graph(added, task.device)
