"""Which nodes a targeted attack goes for."""

import numpy as np
from torch import Tensor

from lfr.core.graph import Graph, row_indices
from lfr.runtime.randomness import generator


def margins(logits: Tensor, labels: np.ndarray) -> np.ndarray:
    """[n]: the probability of the true class less that of the best other, for logits [n, C]."""
    probabilities = logits.double().softmax(1).numpy()
    true = np.arange(len(labels)), labels
    own = probabilities[true]
    probabilities[true] = 0
    return own - probabilities.max(1)


def homophilous(graph: Graph) -> np.ndarray:
    """[N] bool: fewer than half of the node's neighbours are of another class."""
    rows = row_indices(graph.adjacency)
    differs = graph.labels[rows] != graph.labels[graph.adjacency.indices]
    return 2 * np.bincount(rows, differs, graph.num_nodes) < graph.degrees


def choose_targets(pool: np.ndarray, margin: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Correct nodes of `pool`: a quarter each by largest and smallest margin, half at random.

    All of them, if there are no more than `count`.
    """
    ranked = pool[margin > 0][np.argsort(-margin[margin > 0], kind="stable")]
    if len(ranked) <= count:
        return ranked
    quarter = count // 4
    surest, middle, least_sure = np.split(ranked, [quarter, len(ranked) - quarter])
    drawn = generator(seed, "targets").choice(np.sort(middle), count - 2 * quarter, replace=False)
    return np.concatenate([surest, least_sure, drawn])


def choose_targets_by_class(
    pool: np.ndarray, margin: np.ndarray, labels: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Equally many of each class. What a rare class cannot fill goes to the larger ones."""
    classes, sizes = np.unique(labels[margin > 0], return_counts=True)
    chosen = pool[:0]
    for done, label in enumerate(classes[np.argsort(sizes, kind="stable")]):
        own, share = labels == label, (count - len(chosen)) // (len(classes) - done)
        chosen = np.append(chosen, choose_targets(pool[own], margin[own], share, seed))
    return chosen
