"""Node embeddings from features alone, low-pass filters on them, and their nearest neighbours."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from lfr.core.graph import Graph, digest
from lfr.core.metrics import loss_weights
from lfr.core.work import ARITHMETIC, HOST, NS, SERIAL, Size, Work
from lfr.models.relaxed_features import RelaxedFeatures, straight_through
from lfr.models.reweighting import reweighting
from lfr.models.weighted import WeightedGraph
from lfr.numerics.neighbours import APPROXIMATE_FROM, most_similar
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU
from lfr.training import Task

DIMENSIONS = 128
FIRST_NEIGHBOURS = 10
TELEPORT, STEPS = 0.15, 10
#: For an attacker of the features, so many times the neighbours have a gradient. It fades with this
#: distance from the last neighbour's similarity.
RUNNERS_UP, SOFTNESS = 4, 0.05


def embedding_memory(graph: Graph) -> float:
    """Roughly the bytes for the embedding, its neighbours and a filter over them."""
    return 4 * DIMENSIONS * (8 * graph.num_nodes + 4 * graph.num_features) + 60 * graph.features.nnz


def embedding_work(size: Size) -> Work:
    pairs = size.nodes * min(size.nodes, APPROXIMATE_FROM)
    search = ARITHMETIC if size.nodes < APPROXIMATE_FROM else HOST  # the index is on the CPU
    return 250 * NS * size.graph.features.nnz * SERIAL + 5 * NS * pairs * search


def centred(h: Tensor) -> Tensor:
    """Unit rows around the mean. A zero row, which knows nothing, stays zero."""
    return normalize(h - h.mean(0), dim=1) * h.any(1, keepdim=True)


class Embedded(NamedTuple):
    rarity: Tensor  # [F]
    directions: Tensor  # [F, ≤ 128]
    rows: Tensor  # [N, ≤ 128], before they are `centred`


def embed(features: sp.csr_array) -> Embedded:
    """TF-IDF, and a truncated SVD."""
    size, width = features.shape
    rarity = np.log((1 + size) / (1 + np.bincount(features.indices, minlength=width))) + 1
    weighted = sp.csr_array(features * rarity)
    lengths = np.sqrt(weighted.power(2).sum(axis=1)).clip(min=1e-30)
    entries = sp.coo_array(weighted / lengths[:, None], dtype=np.float32)
    matrix = torch.sparse_coo_tensor(
        torch.as_tensor(np.stack(entries.coords)),
        torch.as_tensor(entries.data),
        entries.shape,
        check_invariants=False,
    ).coalesce()
    with seeded_torch(0, "embedding", CPU):
        directions = torch.svd_lowrank(matrix, min(DIMENSIONS + 10, size, width), niter=3)[2]
    directions = directions[:, :DIMENSIONS]
    return Embedded(torch.as_tensor(rarity).float(), directions, matrix @ directions)


def nearest_neighbours(embedding: Tensor, count: int) -> WeightedGraph:
    """Each node joined, both ways, to its `count` most similar nodes."""
    return _joined(*most_similar(embedding, count))


def _joined(values: Tensor, columns: Tensor) -> WeightedGraph:
    size = len(columns)
    rows = torch.arange(size, device=columns.device)[:, None].expand_as(columns)
    edges = torch.stack([rows, columns])[:, values > 0]
    codes = torch.cat([edges[0] * size + edges[1], edges[1] * size + edges[0]]).unique()
    return WeightedGraph.of(
        torch.stack([codes // size, codes % size]), values.new_ones(len(codes)), size
    )


def low_pass(graph: WeightedGraph, embedding: Tensor) -> Tensor:
    """Personalised PageRank, which damps the high frequencies without computing any."""
    operator, h = graph.normalized(), embedding
    for _ in range(STEPS):
        h = (operator @ h).lerp(embedding, TELEPORT)
    return centred(h)


def ridge(h: Tensor, task: Task) -> Tensor:
    """[N, C]: the outputs of a ridge classifier on `h`, fitted to the training labels."""
    labels, seen = task.graphs[0].labels[task.train], h[task.train]
    classes = one_hot(torch.as_tensor(labels), task.graphs[0].num_classes).to(h)
    weights = torch.as_tensor(loss_weights(task.metric, labels)).to(h)[:, None]
    if task.metric != "accuracy":
        # `h` is centred on all nodes, which is far from the middle between the classes.
        centre = (weights * seen).mean(0)
        h, seen = h - centre, seen - centre
    gram = seen.T @ (weights * seen) + torch.eye(h.shape[1], device=h.device)
    targets = weights * (classes - (weights * classes).mean(0))
    return h @ torch.linalg.solve(gram, seen.T @ targets)


class Guides:
    """All that depends on the features alone. Equal features give equal keys, for the cache."""

    def __init__(self, features: sp.csr_array, device: torch.device) -> None:
        self._features, self._device = features, device
        self._key = digest(features.indptr, features.indices, features.data), device
        self._neighbours: dict[int, WeightedGraph] = {}

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Guides) and self._key == other._key

    @functools.cached_property
    def embedded(self) -> Embedded:
        return embed(self._features)

    @functools.cached_property
    def embedding(self) -> Tensor:
        return centred(self.embedded.rows).to(self._device)

    @functools.cached_property
    def _nearest(self) -> tuple[Tensor, Tensor]:
        return most_similar(self.embedding, FIRST_NEIGHBOURS)

    def neighbours(self, count: int = FIRST_NEIGHBOURS) -> WeightedGraph:
        if count in self._neighbours:
            return self._neighbours[count]
        if len(self.embedding) >= APPROXIMATE_FROM and count <= FIRST_NEIGHBOURS:  # one index
            self._neighbours[count] = _joined(*(part[:, :count] for part in self._nearest))
        else:
            self._neighbours[count] = nearest_neighbours(self.embedding, count)
        return self._neighbours[count]

    @functools.cached_property
    def low(self) -> Tensor:
        """The embedding, filtered over its own neighbours. It trusts no edge."""
        return low_pass(self.neighbours(), self.embedding)


class RelaxedGuides:
    """The values of the real `Guides`, with a gradient in the features that an attacker changes."""

    def __init__(self, real: Guides, x: RelaxedFeatures) -> None:
        rarity, directions, rows = (part.to(x.rows.device) for part in real.embedded)
        changed = rows.index_copy(0, x.nodes, normalize(x.rows * rarity, eps=1e-2) @ directions)
        self._real = real
        self.embedding = straight_through(real.embedding, reweighting(centred(changed)))

    def neighbours(self, count: int = FIRST_NEIGHBOURS) -> WeightedGraph:
        """With the runners-up at a weight of 0, and the gradient of a soft threshold."""
        values, columns = most_similar(self.embedding, RUNNERS_UP * count)
        graph = self._real.neighbours(count) + _joined(values, columns).scaled(0)
        last, pattern = values[:, min(count, values.shape[1]) - 1], graph.matrix.pattern
        cut = torch.minimum(last[pattern.rows], last[pattern.columns])
        soft = ((graph.products(self.embedding) - cut) / SOFTNESS).sigmoid()
        weights = straight_through(graph.matrix.values, soft * (pattern.rows != pattern.columns))
        return WeightedGraph(graph.entries, graph.matrix.with_values(weights, symmetric=True))

    @functools.cached_property
    def low(self) -> Tensor:
        return low_pass(self.neighbours(), self.embedding)


@functools.lru_cache(maxsize=1)  # Every target of a cell has the same features.
def _latest(known: Guides) -> Guides:
    return known


def guides(
    features: sp.csr_array, device: torch.device, relaxed: RelaxedFeatures | None = None
) -> Guides | RelaxedGuides:
    real = _latest(Guides(features, device))
    return RelaxedGuides(real, relaxed) if relaxed else real
