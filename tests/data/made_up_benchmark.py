"""Small graphs in the files of Pro-GNN's benchmark, and a server that stands in for their host."""

import contextlib
import functools
import http.server
import json
import threading

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import Flips
from lfr.data import benchmark
from tests.helpers import random_graph, split_of

CLEAN = "danielzuegner/gnn-meta-attack/master"
POISONED = "ChandlerBang/Pro-GNN/master"


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, monkeypatch):
    """The address of `folder` on loopback. The benchmark downloads from there."""
    handler = functools.partial(_Quiet, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(benchmark, "URL", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield url
        server.shutdown()


def csr_arrays(name, matrix):
    parts = ("data", "indices", "indptr", "shape")
    return {f"{name}_{part}": getattr(sp.csr_array(matrix), part) for part in parts}


def poisoned(graph, count, seed=0):
    pairs = np.column_stack(np.triu_indices(graph.num_nodes, 1))
    return graph.flip(Flips(np.random.default_rng(seed).permutation(pairs)[:count]))


def write_attacks(clone, name, graph, rates=(0.1, 0.2), flips=(1, 2)):
    """In the layout of Pro-GNN's repository. Returns the targets."""
    for folder in ("meta", "nettack", "splits"):
        (clone / folder).mkdir(parents=True, exist_ok=True)
    split = split_of(graph)
    parts = {
        f"idx_{part}": getattr(split, part)[::-1].tolist() for part in ("train", "val", "test")
    }
    targets = split.test[::3].tolist()
    (clone / f"splits/{name}_prognn_splits.json").write_text(json.dumps(parts))
    (clone / f"nettack/{name}_nettacked_nodes.json").write_text(
        json.dumps(parts | {"attacked_test_nodes": targets})
    )
    counts = {f"meta/{name}_meta_adj_{r}": int(r * graph.num_edges) for r in rates}
    counts |= {f"nettack/{name}_nettack_adj_{k}.0": k * len(targets) for k in flips}
    for stem, count in counts.items():
        sp.save_npz(clone / f"{stem}.npz", sp.csr_matrix(poisoned(graph, count).adjacency))
    return targets


def write_site(site, name, **levels):
    """Returns the largest component and its targets.

    The file's graph is directed, and has isolated nodes and a self-loop, as the real ones do.
    """
    graph = random_graph(0, nodes=90, degree=6)
    kept = np.delete(np.arange(93), [0, 17, 50])
    spread = sp.csr_array((np.ones(90), (kept, np.arange(90))), (93, 90))
    adjacency = spread @ sp.triu(graph.adjacency) @ spread.T + sp.eye_array(93) * (
        np.arange(93) == 5
    )
    arrays = csr_arrays("adj", adjacency) | {"labels": (spread @ graph.labels).astype(int)}
    if name != "polblogs":
        arrays |= csr_arrays("attr", spread @ graph.features * (0.3 if name == "cora_ml" else 1))
    (site / CLEAN / "data").mkdir(parents=True, exist_ok=True)
    np.savez(site / CLEAN / f"data/{name}.npz", **arrays, idx_to_node=np.array({0: "a"}))
    return graph, write_attacks(site / POISONED, name, graph, **levels)
