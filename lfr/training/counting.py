"""Which edges of a graph a model uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lfr.core.graph import Graph
from lfr.models.propagation import Propagation
from lfr.training.task import Fit


def _among(graphs: Sequence[Graph], ends: np.ndarray) -> list[np.ndarray]:
    """Masks of the graphs' edges that are in `ends` [2, P], which number all nodes in turn."""
    size = graphs[0].num_nodes
    weights = np.array([len(graphs) * size, 1])
    used = weights @ np.sort(ends, 0)
    return [np.isin((g.edges + replica * size) @ weights, used) for replica, g in enumerate(graphs)]


def kept_edges(operator: Propagation, graphs: Sequence[Graph]) -> Sequence[np.ndarray] | None:
    """For each graph, a mask of the edges that the operator uses. None if that cannot be known."""
    masks = operator.kept_edges()
    if masks is not None and [*map(len, masks)] == [graph.num_edges for graph in graphs]:
        return masks
    edges = operator.weighted_edges()
    if edges is None or type(operator).finished is not Propagation.finished:
        return None  # it is more than a graph
    ends, weights = (part.numpy(force=True) for part in edges)
    return _among(graphs, ends[:, weights != 0])


def counted_on(fit: Fit, graphs: Sequence[Graph]) -> Fit:
    """The fit with `kept_edges` over these graphs, as a defense may have trained on others."""
    if fit.kept_edges is None or not fit.graphs:
        return fit
    if len(fit.graphs) != len(graphs):
        return replace(fit, kept_edges=None)
    masks = []
    for given, used, mask in zip(graphs, fit.graphs, fit.kept_edges, strict=True):
        if used.adjacency is given.adjacency:
            masks.append(mask)
        elif len(mask) == used.num_edges and np.array_equal(used.node_ids, given.node_ids):
            masks += _among([given], used.edges[mask & used.has_edges(used.edges)].T)
        else:
            return replace(fit, kept_edges=None)
    return replace(fit, kept_edges=masks, graphs=graphs)
