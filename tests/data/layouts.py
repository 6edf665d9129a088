"""One random graph, written in every layout that is read, as untidily as people write them."""

import gzip
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch_geometric.data import Data


@dataclass
class Truth:
    edges: np.ndarray  # [E, 2], each once, the smaller end first
    x: np.ndarray
    y: np.ndarray
    parts: np.ndarray  # [N]: 0, 1 or 2

    @classmethod
    def drawn(cls, rng):
        size = rng.integers(30, 70)
        edges = np.argwhere(np.triu(rng.random((size, size)) < 0.12, 1))
        x = (rng.integers(0, 4, (size, 4)) * rng.choice([1, 0.25], 4)).astype(np.float32)
        return cls(edges, x, rng.permutation(size) % 3, rng.permutation(size) % 3)

    def untidy_edges(self, rng, *, zeros):
        """Ends and weights: shuffled, turned, repeated, with loops and with pairs of weight 0."""
        ends = np.concatenate([self.edges, self.edges[:5], [[1, 1]]])
        weights = rng.integers(1, 5, len(ends))
        if zeros:
            ends = np.concatenate([ends, rng.integers(len(self.y), size=(9, 2))])
            weights = np.pad(weights, (0, 9))
        order = rng.permutation(len(ends))
        return rng.permuted(ends, axis=1)[order], weights[order]


@dataclass
class Written:
    path: object
    ids: np.ndarray  # by the truth's node
    has_split: bool = False
    has_features: bool = True


def pick(rng, *options):
    return options[rng.integers(len(options))]


def _save_table(table, path, rng):
    table = table.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
    index = pick(rng, {"index": False}, {}, {"index_label": "index"}, {"index_label": "Unnamed: 0"})
    table.reset_index(drop=True).to_csv(path, sep=pick(rng, ",", ";", "\t"), **index)


def as_tables(truth, folder, rng):
    size, neo4j = len(truth.y), rng.random() < 0.2
    ids = pick(rng, rng.permutation(size), 1 + np.arange(size), 900 + 7 * np.arange(size))
    ids = pick(rng, ids, np.char.add("n", ids.astype(str)))
    id_name = "thing:ID" if neo4j else pick(rng, "id", "Node ID", "paper_id", "key", "doc")
    label = ":LABEL" if neo4j else pick(rng, "label", "Class", "y", "target", "topic")
    kind = ":float" if neo4j else ""
    nodes = pd.DataFrame(truth.x, columns=[f"f{i}{kind}" for i in range(4)])
    nodes[id_name], nodes[label] = ids, pick(rng, truth.y, np.array([*"abc"])[truth.y])
    if label == "topic":
        nodes[label] = np.array([*"abc"])[truth.y]
    if rng.random() < 0.3:
        nodes["title"] = [f'On "things", part\n{number}' for number in range(size)]
    if rng.random() < 0.3:
        nodes["other_id"] = 50_000 + rng.permutation(size)
    if split := pick(rng, None, "words", "masks"):
        if split == "words":
            nodes["split"] = np.array(["train", "valid", "test"])[truth.parts]
        else:
            for part, name in enumerate(("train_mask", "val_mask", "test_mask")):
                nodes[name] = truth.parts == part
    weighted = rng.random() < 0.5
    ends, weights = truth.untidy_edges(rng, zeros=weighted)
    pairs = ("source", "target"), ("From", "To"), ("node_1", "node_2"), ("user", "friend")
    names = (":START_ID", ":END_ID") if neo4j else pick(rng, *pairs, ("src_id", "dst_id"))
    edges = pd.DataFrame(ids[ends], columns=names)
    extras = {"rating": 1 + weights, "note": "x", pick(rng, "id", "edge_id"): range(len(ends))}
    edges = edges.assign(**{name: v for name, v in extras.items() if rng.random() < 0.4})
    if weighted:
        edges["weight:float" if neo4j else "Weight"] = weights
    _save_table(nodes, folder / "nodes.csv", rng)
    _save_table(edges, folder / "edges.csv", rng)
    return Written(folder, ids, bool(split))


def as_snap(truth, folder, rng):
    ids, gap = 3 * rng.permutation(len(truth.y)), pick(rng, " ", "\t", "  ")
    ends, _ = truth.untidy_edges(rng, zeros=False)
    comment = pick(rng, "", "# Undirected graph, with loops\n# FromNodeId\tToNodeId\n")
    text = comment + "".join(f"{a}{gap}{b}\n" for a, b in ids[ends])
    name = pick(rng, "edges.txt", "email-core.txt.gz")
    (folder / name).write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    lines = [f"{ids[node]}{gap}{truth.y[node]}\n" for node in rng.permutation(len(ids))]
    header = pick(rng, "", f"node{gap}label\n")
    (folder / pick(rng, "labels.txt", "email-core-labels.txt")).write_text(header + "".join(lines))
    return Written(pick(rng, folder, folder / name), ids, has_features=False)


def as_ogb(truth, folder, rng):
    tables = {"raw/edge": truth.untidy_edges(rng, zeros=False)[0], "raw/node-feat": truth.x}
    tables |= {"raw/node-label": truth.y, "raw/num-node-list": [len(truth.y)]}
    tables["raw/node_year"] = 2000 + truth.parts
    for part, name in enumerate(("train", "valid", "test")):
        tables[f"split/time/{name}"] = rng.permutation(np.flatnonzero(truth.parts == part))
    for name, values in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(values).to_csv(folder / f"{name}.csv.gz", header=False, index=False)
    return Written(folder, np.arange(len(truth.y)), has_split=True)


def _arrays(truth, rng):
    size, (ends, weights) = len(truth.y), truth.untidy_edges(rng, zeros=True)
    matrix = sp.csr_array((weights, tuple(ends.T)), (size, size))
    arrays = pick(
        rng,
        {"edge_index": ends.T.copy(), "edge_weight": weights},
        {"edges": ends, "weights": weights[:, None]},
        {"src": ends[:, 0].copy(), "dst": ends[:, 1].copy(), "edge_weight": weights},
        {"adj": matrix.toarray()},
    )
    arrays[pick(rng, "x", "features", "node_feat")] = truth.x
    labels = pick(rng, truth.y, truth.y[:, None] + 1.0, np.eye(3)[truth.y])
    arrays[pick(rng, "y", "labels", "node_label")] = labels
    arrays["year"] = 2000 + truth.parts
    if name := pick(rng, None, "{}_mask", "idx_{}", "{}_masks"):
        for part, word in enumerate(("train", "val", "test")):
            mask = truth.parts == part
            forms = {"{}_mask": mask, "idx_{}": np.flatnonzero(mask), "{}_masks": mask[None]}
            arrays[name.format(word)] = forms[name]
    return {key: arrays[key] for key in rng.permutation([*arrays]).tolist()}, bool(name)


def as_npz(truth, folder, rng):
    arrays, has_split = _arrays(truth, rng)
    if "adj" in arrays and rng.random() < 0.5:
        matrix, prefix = sp.csr_array(arrays.pop("adj")), pick(rng, "adj_", "adj_matrix.")
        arrays |= {prefix + p: getattr(matrix, p) for p in ("data", "indices", "indptr", "shape")}
    np.savez(folder / "g.npz", **arrays)
    return Written(folder / "g.npz", np.arange(len(truth.y)), has_split)


def as_pt(truth, folder, rng):
    arrays, has_split = _arrays(truth, rng)
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    if "adj" in tensors:
        tensors["adj"] = tensors["adj"].to_sparse(
            layout=pick(rng, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
        )
    torch.save(pick(rng, tensors, Data(**tensors), [Data(**tensors)]), folder / "g.pt")
    return Written(folder / "g.pt", np.arange(len(truth.y)), has_split)


WRITERS = [as_tables, as_snap, as_ogb, as_npz, as_pt]
