"""Feature columns that give the label away."""

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import UNLABELLED

#: A column gives a class away if it errs on at most this share of it. Fewer nodes agree by chance.
SLIPS, FEWEST_NODES = 0.05, 5
_SAMPLE_OF_A_CLASS = 200
_APART = 0.9  # the balanced accuracy of the nearest centre


def _gives_away(column: np.ndarray, labels: np.ndarray) -> bool:
    """`labels` count from 0, with no gap."""
    size, counts = len(labels), np.bincount(labels)
    values, groups = np.unique(column, return_inverse=True)
    if 4 * len(values) > size:
        # A score that the label was cut from: in its order, each class comes in one run.
        runs = np.count_nonzero(np.diff(labels[np.argsort(groups)])) + 1
        ties = len(np.unique(groups * len(counts) + labels)) - len(values)
        enough = size >= 2 * FEWEST_NODES * len(counts) and (counts >= FEWEST_NODES).sum() > 1
        return bool(runs == len(counts) and not ties and enough)
    table = np.bincount(groups * len(counts) + labels, minlength=len(values) * len(counts))
    table = table.reshape(len(values), -1)
    held = table.sum(1, keepdims=True)
    # The values tell one class from the rest, as a code or a one-hot column does.
    errors = np.where(held > 1, np.minimum(table, held - table), table).sum(0)
    smaller = np.minimum(counts, size - counts)
    if ((smaller >= FEWEST_NODES) & (errors <= SLIPS * smaller)).any():
        return True
    # Or the class tells the value, as with a coarser label.
    varying, errors = size - held.max(), size - table.max(0)[counts > 1].sum()
    return bool(varying >= 2 * FEWEST_NODES and errors <= SLIPS * varying)


def _dense_row(x: sp.csr_array, index: int) -> np.ndarray:
    row, stored = np.zeros(x.shape[1], x.dtype), slice(x.indptr[index], x.indptr[index + 1])
    row[x.indices[stored]] = x.data[stored]
    return row


def leaking(x: sp.csr_array, labels: np.ndarray) -> np.ndarray:
    """The columns that give the label away. A sample of each class rules most out quickly."""
    known = np.flatnonzero(labels != UNLABELLED)
    shuffled = np.random.default_rng(0).permutation(known)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank = np.arange(len(known)) - np.searchsorted(labels[by_class], labels[by_class])
    suspects = np.arange(x.shape[1])
    for nodes in (by_class[rank < _SAMPLE_OF_A_CLASS], known):
        columns, classes = x[nodes][:, suspects].T.tocsr(), labels[nodes]
        filled = np.flatnonzero(np.diff(columns.indptr) >= FEWEST_NODES).tolist()
        suspects = suspects[[i for i in filled if _gives_away(_dense_row(columns, i), classes)]]
    return suspects


def are_well_separated(x: sp.csr_array, labels: np.ndarray, leaks: np.ndarray) -> bool:
    """Whether the classes lie apart in all the features, so that dropping `leaks` is no remedy."""
    if any(len(np.unique(x[:, [leak]].toarray())) <= labels.max() + 1 for leak in leaks):
        return False  # a code for the class is no measurement of it
    if 2 * len(leaks) > x.shape[1]:  # too few others to judge by
        return len(leaks) > 1
    others = x[:, np.setdiff1d(np.arange(x.shape[1]), leaks)].astype(float)
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    # Half of each class gives its centre. The other half should lie nearest to it.
    centres = np.array([others[nodes[::2]].mean(axis=0) for nodes in members])
    nearest = (others @ centres.T - np.square(centres).sum(1) / 2).argmax(1)
    right = nearest == labels
    return bool(
        np.mean([right[nodes[1::2]].mean() for nodes in members if len(nodes) > 1]) >= _APART
    )
