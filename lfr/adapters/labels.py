"""Whether a caller's model is shown the labels that it is trained or scored on."""

from typing import Any

import numpy as np
import torch

from lfr.adapters.graph import InputGraph
from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED
from lfr.modules.attributes import of_nodes
from lfr.modules.checks import is_needed
from lfr.modules.runner import ModuleRunner


def reads_labels(runner: ModuleRunner, labels: np.ndarray, nodes: np.ndarray) -> bool:
    """Whether the logits change once `nodes` have other labels. `labels` [N] are a `Graph`'s."""
    sample = runner.sample
    store = sample[runner.contract.node_type] if runner.contract.node_type else sample
    if not torch.is_tensor(store.get("y")):
        return False
    labelled = np.flatnonzero(labels != UNLABELLED)
    classes, first = np.unique(labels[labelled], return_index=True)
    of_next_class = labelled[first][(classes.searchsorted(labels[nodes]) + 1) % len(classes)]
    store.y = store.y.index_put((torch.as_tensor(nodes),), store.y[of_next_class])
    return runner.does_otherwise_on(sample)


def _holds_labels(value: Any, labels: np.ndarray, nodes: np.ndarray) -> bool:
    """Whether a node attribute tells the labels of most of `nodes`, as numbers or one-hot."""
    if not torch.is_tensor(value) or value.layout != torch.strided:
        return False
    rows = value[nodes].detach().cpu().reshape(len(nodes), -1).float().numpy()
    groups = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    counts = np.zeros((groups.max() + 1, labels.max() + 1), int)
    np.add.at(counts, (groups, labels[nodes]), 1)
    is_pure = np.count_nonzero(counts, axis=1) == 1
    # One group for each class, and perhaps one for the nodes whose label is hidden.
    is_by_class = len(counts) <= counts.shape[1] + 1 and is_pure.sum() > 1
    return bool(is_by_class and 2 * counts[is_pure].sum() >= len(nodes))


def check_reads_no_labels(runner: ModuleRunner, given: InputGraph) -> None:
    """A model that is shown the answers in training learns to copy them, and nothing else."""
    labels = given.graph.labels
    split = given.split
    others = {n: v for n, v in of_nodes(runner.sample).items() if n not in ("x", "y")}
    copies = [n for n, value in others.items() if _holds_labels(value, labels, split.train)]
    names = [name for name in copies if is_needed(runner, name)]
    if reads_labels(runner, labels, np.concatenate([split.train, split.val, split.test])):
        names.append("y")
    if names:
        raise InputError(
            f"The model reads the labels in data.{names[0]} of nodes that it would be trained or "
            "scored on, and would learn to copy them. Show it only the labels of nodes that are "
            "in no split's mask, or give forward= with a call that leaves them out."
        )
