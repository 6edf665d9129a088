"""Planetoid's raw files (Yang et al., 2016). They are pickles, and are read without running any."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from lfr.data.pickles import unpickled

PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
VALIDATION_NODES = 500


def read_planetoid(raw: Path, name: str) -> dict[str, Any]:
    """The arrays that PyG's `Planetoid` gives, with its public split."""

    def path(part: str) -> Path:
        return raw / f"ind.{name.lower()}.{part}"

    def load(part: str) -> Any:
        with path(part).open("rb") as file:
            return unpickled(file)

    known, tested = load("allx"), load("tx")
    test = np.loadtxt(path("test.index"), np.int64, ndmin=1)
    # Citeseer has nodes that no file has a row for. As in PyG, they get the last row: all zeros.
    rows = np.full(test.max() + 1, -1)
    rows[np.append(np.arange(known.shape[0]), test)] = np.arange(known.shape[0] + len(test))
    x = sp.vstack([known, tested, sp.csr_array((1, known.shape[1]))], "csr")
    y = np.append(np.vstack([load("ally"), load("ty")]).argmax(1), 0)
    ends = np.unique(
        [(u, v) for u, others in load("graph").items() for v in others if u != v], axis=0
    )
    nodes, trained = np.arange(len(rows)), len(load("y"))
    return {
        "x": sp.csr_array(x[rows], dtype=np.float32),
        "y": y[rows],
        "edge_index": ends.T,
        "train_mask": nodes < trained,
        "val_mask": (nodes >= trained) & (nodes < trained + VALIDATION_NODES),
        "test_mask": np.isin(nodes, test),
    }
