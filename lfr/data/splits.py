"""Training, validation and test nodes."""

import json
from pathlib import Path

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, Split
from lfr.runtime.randomness import generator

SPLIT_KEYS = ("idx_train", "idx_val", "idx_test")


def stratified_split(graph: Graph, seed: int = 0, train: float = 0.1, val: float = 0.1) -> Split:
    """Split each class in the given shares, with at least one of its nodes in every part."""
    rng = generator(seed, "split")
    parts = []
    for label, name in enumerate(graph.class_names):
        nodes = rng.permutation(np.flatnonzero(graph.labels == label))
        if not len(nodes):  # a class that lies outside the largest component
            continue
        sizes = [max(1, round(share * len(nodes))) for share in (train, val)]
        if sum(sizes) >= len(nodes):
            raise InputError(
                f"Class '{name}' has {len(nodes)} labelled node(s), such as "
                f"'{graph.node_ids[nodes.min()]}': too few for training, validation and test. "
                "Merge it with another class, leave its nodes unlabelled, or give dataset.split."
            )
        parts.append(np.split(nodes, np.cumsum(sizes)))
    return Split(*(np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)))


def read_split(path: Path, graph: Graph) -> Split:
    """From a JSON object of three lists of node positions."""
    expected = f"It must be a JSON object with the lists {', '.join(SPLIT_KEYS)}."
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read dataset.split {path}: {error}. {expected}") from error
    parts = []
    for key in SPLIT_KEYS:
        values = content.get(key) if isinstance(content, dict) else None
        if not isinstance(values, list) or not values:
            raise InputError(f"{path} has no nodes under {key}. {expected}")
        for value in values:
            if type(value) not in (int, float) or value % 1 or not 0 <= value < graph.num_nodes:
                raise InputError(
                    f"{path}: {key} holds {value!r}, but the graph's nodes are 0 to "
                    f"{graph.num_nodes - 1}. Use the split that was made for this graph."
                )
        parts.append(np.sort(np.array(values, np.int64)))
    nodes, counts = np.unique(np.concatenate(parts), return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{path} lists node {nodes[counts > 1][0]} twice. List each node once.")
    unlabelled = nodes[graph.labels[nodes] == UNLABELLED]
    if len(unlabelled):
        raise InputError(f"{path} lists node {unlabelled[0]}, which has no label. Remove it.")
    return Split(*parts)
