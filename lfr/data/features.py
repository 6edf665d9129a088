"""Feature columns as a model needs them: filled, on a scale that trains, and not the label."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import UNLABELLED, row_indices
from lfr.data.limits import check_size
from lfr.data.options import Fill, Scale

#: A column's size is its root mean square. These are multiples of the other columns' joint size:
#: the first lets it decide every cosine, and from the second on it costs a GCN accuracy.
OUTSIZED, RUINOUS = 10, 100
HUGE, TINY = 1e3, 0.01
#: A column gives a class away if it errs on at most this share of it. Fewer nodes agree by chance.
SLIPS, FEWEST_NODES = 0.05, 5
_SAMPLE_OF_A_CLASS = 200


def filled(x: sp.csr_array, fill: Fill) -> sp.csr_array:
    """With each NaN replaced by its column's mean, or by 0."""
    empty, x = np.isnan(x.data), x.astype(np.float64)
    x.data[empty] = 0
    if fill == "mean":
        known = x.shape[0] - np.bincount(x.indices[empty], minlength=x.shape[1])
        x.data[empty] = (x.sum(axis=0) / known.clip(min=1))[x.indices[empty]]
    return x


def sizes(x: sp.csr_array) -> np.ndarray:
    squares = np.bincount(x.indices, np.square(x.data, dtype=np.float64), x.shape[1])
    return np.sqrt(squares / x.shape[0])


def typical_size(x: sp.csr_array) -> float:
    found = sizes(x)
    return float(np.quantile(found[found > 0], 0.5, method="lower")) if found.any() else 0.0


def dwarfing(x: sp.csr_array, times: float) -> np.ndarray:
    """The columns that are `times` as large as the ordinary ones together."""
    found = sizes(x)
    ordinary = found[found <= OUTSIZED * max(typical_size(x), 1)]
    return np.flatnonzero(found >= times * max(float(np.linalg.norm(ordinary)), 1))


def outsized(x: sp.csr_array) -> np.ndarray:
    return np.union1d(dwarfing(x, OUTSIZED), np.flatnonzero(sizes(x) >= HUGE))


def scaled(x: sp.csr_array, scale: Scale, source: str) -> sp.csr_array:
    if scale == "none":
        return x
    x = x.astype(np.float64)
    if scale == "row":
        sums = abs(x).sum(axis=1)
        x.data /= np.where(sums > 0, sums, 1)[row_indices(x)]
        return x
    chosen = outsized(x) if scale == "outsized" else np.arange(x.shape[1])
    check_size(Path(source), unpacked_bytes=8 * x.shape[0] * len(chosen))
    dense = x[:, chosen].toarray()
    if scale == "outsized":
        dense -= dense.min(0)
        spread = dense.max(0)
    else:
        dense -= dense[0].copy()  # makes a constant column exactly 0, which its mean may not
        dense -= dense.mean(0)
        spread = dense.std(0)
    others = np.setdiff1d(np.arange(x.shape[1]), chosen)
    both = sp.hstack([x[:, others], sp.csr_array(dense / np.where(spread > 0, spread, 1))], "csr")
    return sp.csr_array(both[:, np.argsort(np.concatenate([others, chosen]))])


def _gives_away(column: np.ndarray, labels: np.ndarray) -> bool:
    """`labels` count from 0, with no gap."""
    size, counts = len(labels), np.bincount(labels)
    values, groups = np.unique(column, return_inverse=True)
    if 4 * len(values) > size:
        # A score that the label was cut from: in its order, each class comes in one run.
        runs = np.count_nonzero(np.diff(labels[np.argsort(groups)])) + 1
        ties = len(np.unique(groups * len(counts) + labels)) - len(values)
        return runs == len(counts) and not ties and size >= 2 * FEWEST_NODES * len(counts)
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


def leaking(x: sp.csr_array, labels: np.ndarray) -> list[int]:
    """The columns that give the label away. A sample of each class rules most out quickly."""
    known = np.flatnonzero(labels != UNLABELLED)
    shuffled = np.random.default_rng(0).permutation(known)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank = np.arange(len(known)) - np.searchsorted(labels[by_class], labels[by_class])
    suspects: Sequence[int] = range(x.shape[1])
    for nodes in (by_class[rank < _SAMPLE_OF_A_CLASS], known):
        part, classes = x[nodes][:, np.array(suspects, int)].tocsc(), labels[nodes]
        kept = []
        for index in np.flatnonzero(np.diff(part.indptr) >= FEWEST_NODES):
            column, stored = (
                np.zeros(len(nodes), part.dtype),
                slice(*part.indptr[index : index + 2]),
            )
            column[part.indices[stored]] = part.data[stored]
            if _gives_away(column, classes):
                kept.append(suspects[int(index)])
        suspects = kept
    return list(suspects)
