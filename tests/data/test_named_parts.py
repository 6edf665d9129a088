"""Parts that are named by file, array and column, and refusals whose overrides name them."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from lfr.core.errors import InputError
from lfr.data import Demo, Files
from tests.data.commands import advised, as_options, following_advice
from tests.data.test_npz_and_splits import Payload
from tests.data.test_sample_files import CASES
from tests.helpers import random_graph, run

GRAPH = random_graph(0)
X, Y, A, EDGES = GRAPH.features.toarray(), GRAPH.labels, GRAPH.adjacency, GRAPH.edges
ORDER = np.random.default_rng(0).permutation(60)
PART = np.random.default_rng(1).permutation(np.repeat([0, 1, 2], [30, 12, 18]))
SETS = [np.flatnonzero(part == PART) for part in range(3)]
IDS = np.array([f"n{node}" for node in range(60)])


def assert_is(dataset, edges=EDGES, x=X, y=Y, sets=None):
    """Whatever the order of its nodes, whose ids end in their true numbers."""
    graph = dataset.load()
    nodes = np.array([int(node.lstrip("n")) for node in graph.node_ids])
    assert sorted(np.sort(nodes[graph.edges]).tolist()) == edges.tolist()
    assert len({*zip(graph.labels, y[nodes], strict=True)}) == graph.num_classes == len({*y})
    assert graph.has_features == (x is not None)
    if x is not None:
        assert np.array_equal(graph.features.toarray(), x[nodes])
    assert bool(dataset.given_splits(graph)) == (sets is not None)
    if sets is not None:
        split = dataset.divide(graph)
        for members, expected in zip((split.train, split.val, split.test), sets, strict=True):
            assert sorted(nodes[members]) == sorted(expected)


def after_one_refusal(path, **options):
    dataset, refusals = following_advice(path, **options)
    assert refusals == 1
    return dataset


def upper(matrix):
    return np.argwhere(np.triu(sp.coo_array(matrix).toarray(), 1))


@pytest.fixture(scope="module")
def sample():
    """The graph that most of the sample files hold, read without the code under test."""
    arrays = np.load(CASES / "pyg1_data/graph.npz")
    edges = np.unique(np.sort(arrays["edge_index"].T), axis=0)
    return {"edges": edges, "x": arrays["x"], "y": arrays["y"]}


def test_graphsaint(sample, tmp_path):
    folder = CASES / "saint_layout/graph"
    sets = list(json.loads((folder / "role.json").read_text()).values())
    assert_is(after_one_refusal(folder), **sample, sets=sets)

    command = ["dataset=files", f"dataset.path={folder}", "backbone.epochs=2"]
    refused = run(tmp_path / "out", *command)
    assert refused.status == 2
    listing = [line.split() for line in refused.text.splitlines()]
    assert ["feats.npy", "120", "x", "30"] in listing
    followed = run(tmp_path / "out", *command, *advised(refused.text))
    assert followed.results.status.tolist() == ["ok"]
    assert "60 training, 30 validation and 30 test nodes" in followed.text


@pytest.mark.parametrize("case", ["label_vector_as_edges/graph", "triplet_features/graph"])
def test_samples_that_load_after_their_advice(sample, case):
    assert_is(after_one_refusal(CASES / case), **sample)


@pytest.mark.parametrize("relation", ["homo", "net_aba", "graph.mat/net_aca"])
def test_a_relation_is_chosen(relation):
    path = CASES / "relation_in_mat/graph.mat"
    held = scipy.io.loadmat(path)
    edges = upper(held[relation.split("/")[-1]])
    assert_is(
        Files(path=path, edges_from=relation), edges, held["features"].toarray(), held["label"][0]
    )


def test_a_column_of_an_array_is_chosen(sample):
    path = CASES / "attribute_table_labels/graph.mat"
    info = scipy.io.loadmat(path)["local_info"]
    assert_is(after_one_refusal(path), sample["edges"], None, sample["y"])
    dataset = Files(path=path, labels_from="local_info/0", features_from=["local_info/1"])
    assert_is(dataset, sample["edges"], info[:, [1]], info[:, 0])


@pytest.mark.parametrize("key", ["split", "split_from"])
def test_a_split_of_objects_and_one_of_numbers(sample, key):
    folder = CASES / "split_objects"
    splits = np.load(folder / "splits.npy", allow_pickle=True)
    dataset = Files(path=folder / "graph.npz", **{key: str(folder / "splits.npy")})
    assert_is(dataset, **sample, sets=splits[0].values())
    assert dataset.divide(dataset.load(), 1).test.tolist() == sorted(splits[1]["test"])

    options = {"path": folder / "graph.npz", key: str(folder / "plain.npy")}
    with pytest.raises(InputError) as refusal:
        Files(**options).divide(Files(**options).load())
    sets = [np.flatnonzero(np.load(folder / "plain.npy") == part) for part in range(3)]
    assert_is(Files(**options, **as_options(advised(refusal.value))), **sample, sets=sets)
    assert_is(Files(**options, split_values=[2, 1, 0]), **sample, sets=sets[::-1])


def test_any_dataset_takes_a_split_in_numbers(tmp_path):
    np.save(tmp_path / "codes.npy", PART + 1)
    dataset = Demo(nodes=60, split=tmp_path / "codes.npy", split_values=[1, 2, 3])
    assert dataset.divide(dataset.load()).val.tolist() == SETS[1].tolist()


def test_a_data_of_pyg_1(sample):
    assert_is(Files(path=CASES / "pyg1_data/data.pt"), **sample)


def test_no_object_of_a_file_is_run(tmp_path):
    payload = Payload(tmp_path / "ran")
    np.savez(tmp_path / "g.npz", edges=EDGES, y=Y)
    np.save(tmp_path / "splits.npy", np.array([{"train": payload}]))
    old = Data.__new__(Data)
    old.__dict__.update(edge_index=torch.tensor(EDGES.T), y=torch.tensor(Y), extra=payload)
    torch.save(old, tmp_path / "old.pt")
    (tmp_path / "adj.pkl").write_bytes(pickle.dumps(payload))
    for options in (
        {"split_from": "splits.npy"},
        {"edges_from": "old.pt"},
        {"edges_from": "adj.pkl"},
    ):
        with pytest.raises(InputError):
            Files(path=tmp_path / "g.npz", **options).load()
    with pytest.raises(InputError):
        Files(path=tmp_path).load()
    assert not (tmp_path / "ran").exists()


def csv(path, columns, order=slice(None)):
    pd.DataFrame(columns).iloc[order].to_csv(path, index=False)


def lines(path, values):
    path.write_text("\n".join(map(str, values)))


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """Each part several times, under names that say nothing."""
    folder = tmp_path_factory.mktemp("scattered")
    wide = {f"f{i}": column for i, column in enumerate(X.T)}
    words = np.array(["train", "dev", "test"])[PART]
    np.savez(folder / "a.npz", m=A.toarray(), e=EDGES, bow=X, info=np.column_stack([PART, Y]))
    np.savez(folder / "b.npz", p=SETS[0], q=PART == 1, r=SETS[2], left=X[:, :9], right=X[:, 9:])
    scipy.io.savemat(folder / "c.mat", {"e": np.column_stack([EDGES + 1, np.ones(len(EDGES))]),
                     "p": SETS[0] + 1, "q": SETS[1] + 1, "r": SETS[2] + 1, "k": Y})  # fmt: skip
    np.save(folder / "d.npy", EDGES[:, 0])
    np.save(folder / "e.npy", EDGES[:, 1])
    csv(folder / "f.csv", {"when": 7, "a": EDGES[:, 0], "b/c": EDGES[:, 1], "d": 0, "e": 2})
    csv(folder / "g.csv", {"id": range(60), "k": Y, "when": PART, "how": words}, ORDER)
    csv(folder / "h.csv", {"id": range(60), **wide}, ORDER[::-1])
    (folder / "i.json").write_text(json.dumps({str(node): int(Y[node]) for node in ORDER}))
    (folder / "j.json").write_text(json.dumps({"e": EDGES.tolist(), "k": Y.tolist()}))
    for name, members in zip("klm", SETS, strict=True):
        lines(folder / f"{name}.txt", members)
    pd.DataFrame({"id": range(60), "k": Y}).to_excel(folder / "n.xlsx", sheet_name="S", index=False)
    return folder


NAMES = {
    "edges_from": [
        "a.npz/m",
        "a.npz/e",
        ["c.mat/e/0", "c.mat/e/1", "c.mat/e/2"],
        ["d.npy", "e.npy"],
        ["f.csv/a", "f.csv/b/c"],
        ["f.csv/b/c", "f.csv/a", "f.csv/e"],
        "j.json/e",
    ],
    "labels_from": ["a.npz/info/1", "c.mat/k", "g.csv/k", "i.json", "j.json/k", "n.xlsx/S/k"],
    "features_from": [
        "a.npz/bow",
        ["b.npz/left", "b.npz/right"],
        "h.csv",
        ["b.npz/left", *(f"h.csv/f{i}" for i in range(9, 30))],
    ],
    "split_from": [
        "a.npz/info/0",
        ["b.npz/p", "b.npz/q", "b.npz/r"],
        ["c.mat/p", "c.mat/q", "c.mat/r"],
        "g.csv/when",
        ["k.txt", "l.txt", "m.txt"],
        ["k.txt", "l.txt"],
    ],
}


@pytest.mark.parametrize("seed", range(42))
def test_any_address_of_a_part_goes_with_any_of_the_others(scattered, seed):
    rng = np.random.default_rng(seed)
    options = {key: names[rng.integers(len(names))] for key, names in NAMES.items()}
    options["edges_from"], options["labels_from"] = (
        NAMES["edges_from"][seed % 7],
        NAMES["labels_from"][seed % 6],
    )
    assert_is(following_advice(scattered, **options)[0], sets=SETS)


@pytest.mark.parametrize("key", NAMES)
@pytest.mark.parametrize("name", ["z.npy", "a.npz/z", "a.npz/info/2", "g.csv/z"])
def test_a_mistyped_name_is_never_replaced(scattered, key, name):
    options = {key: names[0] for key, names in NAMES.items()} | {"split_values": [0, 1, 2]}
    with pytest.raises(InputError, match=r"a\.npz/bow +60 x 30") as refusal:
        Files(path=scattered, **options | {key: name}).load()
    assert not advised(refusal.value)


def test_a_named_split_column_is_no_feature(tmp_path):
    csv(
        tmp_path / "nodes.csv", {"id": IDS, "label": Y, "when": PART + 2020, "size": X[:, 0]}, ORDER
    )
    csv(tmp_path / "edges.csv", {"source": IDS[EDGES[:, 0]], "target": IDS[EDGES[:, 1]]})
    assert_is(after_one_refusal(tmp_path, split_from="nodes.csv/when"), x=X[:, :1], sets=SETS)
    assert_is(Files(path=tmp_path, split_from="nodes.csv/when", random_split=True), x=X[:, :1])


def test_a_named_split_counts_nodes_before_the_largest_component_is_taken(tmp_path):
    np.savez(tmp_path / "g.npz", edges=EDGES[EDGES.min(1) > 4], y=Y, codes=PART)
    dataset = Files(path=tmp_path / "g.npz", split_from="codes", split_values=[0, 1, 2],
                    largest_component=True)  # fmt: skip
    graph = dataset.load()
    assert graph.num_nodes < 60
    assert {*PART[graph.node_ids[dataset.divide(graph).val].astype(int)]} == {1}


def test_labels_in_a_column_of_the_features_leave_the_others(tmp_path):
    np.savez(tmp_path / "g.npz", edges=EDGES, features=np.column_stack([X, Y]))
    assert_is(after_one_refusal(tmp_path / "g.npz", labels_from="features/30"))


def test_no_word_of_a_bag_is_offered_as_the_label(tmp_path):
    pd.DataFrame(X != 0, dtype=int).add_prefix("w").to_csv(tmp_path / "nodes.csv", index_label="id")
    csv(tmp_path / "edges.csv", {"source": EDGES[:, 0], "target": EDGES[:, 1]})
    with pytest.raises(InputError) as refusal:
        Files(path=tmp_path).load()
    assert advised(refusal.value) == ["dataset.labelled=false", "problem=link"]


def test_a_file_in_another_format_is_never_replaced_by_its_neighbours(tmp_path):
    np.savez(tmp_path / "edges.npz", edges=EDGES, y=Y)
    (tmp_path / "other.graphml").write_text("<graphml/>")
    with pytest.raises(InputError, match=r"other\.graphml +not read"):
        Files(path=tmp_path / "other.graphml").load()


def test_a_blank_row_never_shifts_a_list_of_labels(tmp_path):
    np.save(tmp_path / "edges.npy", EDGES)
    lines(tmp_path / "labels.txt", [*Y[:9], "", *Y[10:]])
    assert Files(path=tmp_path).load().labels.tolist() == [*Y[:9], -1, *Y[10:]]
    lines(tmp_path / "labels.txt", [*Y[:9], "", *Y[9:]])
    with pytest.raises(InputError, match="blank row"):
        Files(path=tmp_path).load()


def long_in_another_order(folder):
    nodes, words = X.nonzero()
    csv(folder / "features.csv", {"value": X[nodes, words], "word": words, "node_id": nodes})
    np.save(folder / "labels.npy", Y)
    np.save(folder / "edges.npy", EDGES)
    return {}


def numbered_split(folder):
    csv(folder / "nodes.csv", {"id": IDS, "label": Y, "split": PART, "size": X[:, 0]}, ORDER)
    csv(folder / "edges.csv", {"source": IDS[EDGES[:, 0]], "target": IDS[EDGES[:, 1]]})
    return {"x": X[:, :1], "sets": SETS}


def nameless_arrays(folder):
    np.savez(folder / "g.npz", arr_0=X, arr_1=Y, arr_2=EDGES.T, tr=SETS[0], va=SETS[1], te=SETS[2])
    return {"sets": SETS}


def nameless_files(folder):
    np.save(folder / "a.npy", X)
    np.save(folder / "b.npy", np.column_stack([EDGES, 1000 + np.arange(len(EDGES))]))
    lines(folder / "c.txt", Y)
    return {}


def lists_of_ids(folder):
    csv(folder / "papers.csv", {"paper": IDS, "field": np.array([*"abc"])[Y]}, ORDER)
    csv(folder / "cites.csv", {"year": 2000, "a": IDS[EDGES[:, 0]], "b": IDS[EDGES[:, 1]]})
    for name, members in zip(("train", "valid", "test"), SETS, strict=True):
        lines(folder / f"{name}.txt", IDS[members])
    return {"x": None, "sets": SETS}


def a_table_for_each_part(folder):
    csv(folder / "e.csv", {"u": IDS[EDGES[:, 0]], "v": IDS[EDGES[:, 1]]})
    csv(folder / "truth.csv", {"who": IDS, "kind": Y}, ORDER)
    csv(folder / "split.csv", {"who": IDS, "use": np.array(["train", "val", "test"])[PART]})
    return {"x": None, "sets": SETS}


def long_words(folder):
    nodes, words = (X != 0).nonzero()
    csv(folder / "features.csv", {"user": IDS[nodes], "tag": [f"t{word:02}" for word in words]})
    csv(folder / "labels.csv", {"user": IDS, "label": Y}, ORDER)
    csv(folder / "edges.csv", {"source": IDS[EDGES[:, 0]], "target": IDS[EDGES[:, 1]]})
    return {"x": X != 0}


def one_json_file(folder):
    content = {"links": EDGES.tolist(), "kind": Y.tolist(), "vectors": X.tolist(), "name": "g"}
    (folder / "g.json").write_text(json.dumps(content))
    return {}


def one_hot_class_map(folder):
    sp.save_npz(folder / "adj.npz", A)
    (folder / "class_map.json").write_text(
        json.dumps({str(n): np.eye(3)[Y[n]].tolist() for n in range(60)})
    )
    return {"x": None}


def several_relations(folder):
    few = sp.triu(A, 30)
    scipy.io.savemat(folder / "g.mat", {"rur": few, "rsr": A, "X": X, "truth": Y[:, None]})
    return {}


@pytest.mark.parametrize(
    "write",
    [numbered_split, nameless_arrays, nameless_files, lists_of_ids, long_words, one_json_file,
     one_hot_class_map, several_relations, long_in_another_order, a_table_for_each_part],
)  # fmt: skip
def test_the_printed_overrides_give_the_right_graph(tmp_path, write):
    expected = write(tmp_path)
    assert_is(after_one_refusal(tmp_path), **expected)
    if len(files := list(tmp_path.iterdir())) == 1:
        assert_is(after_one_refusal(files[0]), **expected)


@pytest.mark.parametrize("header", [True, False])
def test_features_by_position_never_shift(tmp_path, header):
    np.save(tmp_path / "edges.npy", EDGES)
    np.save(tmp_path / "labels.npy", Y)
    pd.DataFrame(X).to_csv(tmp_path / "features.csv", index=False, header=header)
    assert_is(Files(path=tmp_path))
    pd.DataFrame(np.vstack([X[:1], X])).to_csv(
        tmp_path / "features.csv", index=False, header=header
    )
    with pytest.raises(InputError, match="61 rows"):
        Files(path=tmp_path).load()
