"""How many hops of a graph a prediction needs, found by trial."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from torch import Tensor

from lfr.adapters.subgraphs import copied, within
from lfr.runtime.randomness import generator

#: Logits are the same if they differ by this share of the largest, a little over their rounding.
TOLERANCE = 1e-5
#: If the last hop that shows changes less, the influence fades, and a further hop may be hidden.
CLEAR = 1e-3
_LAYER_EDGES, _KEPT, _TRIED_NODES = 96, 0.6, 16

#: A graph, and groups of its nodes. Each group is scored from one subgraph.
Trial = tuple[Any, list[np.ndarray]]


def _corridors(data: Any, depth: int, rng: np.random.Generator) -> Trial:
    """A real graph may be too shallow to show a model's reach, so these are made deep.

    Each is a row of copies of one small part of it, joined by copies of that part's edges. So a
    filter sees the pairs that it is used to. The second also has triangles, and joins each node
    to its next copy, which no filter of similarity cuts. As many nodes again form copies of one
    lone edge. They shift any statistic of the whole graph, and so give away a model that uses one.
    """
    ends = data.edge_index.cpu().numpy()
    start = ends[:, rng.integers(ends.shape[1], size=4)].ravel()
    near = np.stack([within(data, start, hops)[ends].all(0) for hops in range(4)]).sum(0)
    edges = np.argsort(-near, kind="stable")[:_LAYER_EDGES]
    nodes, places = np.unique(ends[:, edges], return_inverse=True)
    (u, v), width, own = places.reshape(2, -1), len(nodes), np.arange(len(nodes))
    across = [(u, v + width, edges), (v, u + width, edges)]
    dense = [*across, (u, v, edges), (own, own + width, np.full(width, edges[0]))]
    size = 2 * depth * width
    lone = np.arange(size, 2 * size, 2)
    links = [np.stack([lone, lone + 1, np.full_like(lone, edges[0])])]
    for (corridor, kinds), layer in product(enumerate((across, dense)), range(depth - 1)):
        first = (corridor * depth + layer) * width
        found = np.hstack([np.stack(kind) for kind in kinds]) + np.array([[first], [first], [0]])
        # Layers must differ, or a mean over half of the neighbours would be that over all.
        links.append(found[:, rng.random(found.shape[1]) < _KEPT])
    one_way = np.hstack(links)
    both = np.hstack([one_way, one_way[[1, 0, 2]]])
    copies = np.append(np.tile(nodes, 2 * depth), np.tile(ends[:, edges[0]], len(lone)))
    groups = [np.arange(size), lone[:1], np.append(own, own + depth * width)]
    return copied(data, copies, both[:2], both[2]), groups


def hops_needed(
    data: Any,
    layers: int,
    on_whole: Callable[[Any], Tensor],
    on_part: Callable[[Any, np.ndarray, int], Tensor],
) -> int | None:
    """None if no subgraph gives the whole graph's logits.

    Args:
        data: The graph that the model was trained on.
        layers: How often the backbone propagates.
        on_whole: A graph's logits [N, C].
        on_part: Those of some of its nodes, from the subgraph within so many hops.
    """
    rng, most = generator(0, "reach"), max(12, 3 * layers + 1)
    tried = rng.permutation(data.num_nodes)[:_TRIED_NODES]
    trials = [_corridors(data, most + 4, rng), (data, [tried[:1], tried])]
    hops, last_error = max(0, layers - 1), np.inf
    for graph, groups in trials:
        expected = on_whole(graph)
        scale = max(float(expected.abs().max()), 1e-30)
        for nodes in groups:
            while True:
                error = float((on_part(graph, nodes, hops) - expected[nodes]).abs().max()) / scale
                if error <= TOLERANCE:
                    break
                is_all = (within(graph, nodes, hops) == within(graph, nodes, hops + 1)).all()
                if is_all or hops == most:
                    return None
                hops, last_error = hops + 1, error
    if last_error == np.inf:  # not even the backbone's last layer showed
        return layers + 1 if layers else 0
    return hops if last_error >= CLEAR else max(hops, layers) + 1
