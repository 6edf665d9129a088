"""One graph, spread over files or sheets in the ways that people publish it."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import torch

from lfr.core.errors import InputError
from lfr.data import Files
from tests.data.commands import following_advice
from tests.data.test_tables import SAMPLE, edited
from tests.helpers import random_graph

GRAPH = random_graph(0)
X, Y, A = GRAPH.features.toarray(), GRAPH.labels, GRAPH.adjacency
SHUFFLED = np.random.default_rng(0).permutation(60)


def table(columns):
    return lambda path: pd.DataFrame(columns).to_csv(path, index=False)


def as_json(content):
    return lambda path: path.write_text(json.dumps(content))


EDGES = {
    "edges.csv": table({"source": GRAPH.edges[:, 0], "target": GRAPH.edges[:, 1]}),
    "club.edgelist": lambda path: np.savetxt(path, GRAPH.edges, "%d"),
    "club.mtx": lambda path: scipy.io.mmwrite(path, A),
    "club_adj.npz": lambda path: sp.save_npz(path, A),
    "edge_index.npy": lambda path: np.save(path, GRAPH.edges.T),
    "edge_index.pt": lambda path: torch.save(GRAPH.edge_index(), path),
}
LABELS = {
    "labels.npy": lambda path: np.save(path, np.eye(3)[Y]),
    "y.npz": lambda path: np.savez(path, Y),
    "club_labels.txt": lambda path: np.savetxt(path, Y, "%d"),
    "labels.csv": table({"label": Y}),
    "club_target.csv": table({"id": range(60), "target": Y}),
}
BY_ID = pd.DataFrame(X).iloc[SHUFFLED]
FEATURES = {
    "features.npy": lambda path: np.save(path, X),
    "club_attrs.npz": lambda path: sp.save_npz(path, GRAPH.features),
    "features.mtx": lambda path: scipy.io.mmwrite(path, X),
    "x.pt": lambda path: torch.save(torch.tensor(X), path),
    "features.csv": BY_ID.to_csv,
    "node_features.csv": lambda path: BY_ID.add_prefix("f").to_csv(path, index_label="node"),
    "club_features.csv": lambda path: BY_ID.to_csv(path, header=False),
    "features.txt": lambda path: np.savetxt(path, X),
    "features.xlsx": lambda path: BY_ID.to_excel(path, index_label="id"),
    "features.json": as_json({str(i): X[i].tolist() for i in SHUFFLED}),
    "club_features.json": as_json({str(i): np.flatnonzero(X[i]).tolist() for i in SHUFFLED}),
    "attributes.json": as_json(BY_ID.add_prefix("f").to_dict("index")),
}


def folder_of(folder, *names):
    for name in names:
        (EDGES | LABELS | FEATURES)[name](folder / name)
    return folder


@pytest.mark.parametrize("edges", EDGES)
@pytest.mark.parametrize("labels", LABELS)
def test_edges_and_labels_in_any_two_files(tmp_path, edges, labels):
    for path in (folder_of(tmp_path, edges, labels, "features.npy"), tmp_path / edges):
        graph = Files(path=path).load()
        assert (graph.digest, graph.origin.doubts) == (GRAPH.digest, ())


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("rest", [("edges.csv", "club_target.csv"), ("club.mtx", "labels.npy")])
def test_features_in_a_file_of_their_own(tmp_path, features, rest):
    assert Files(path=folder_of(tmp_path, features, *rest)).load().digest == GRAPH.digest
    assert not Files(path=tmp_path, features_file="none").load().has_features


@pytest.mark.parametrize("edges", ["edges.csv", "edges.npy"])
def test_the_header_0_that_pandas_writes_never_shifts_a_list_of_labels(tmp_path, edges):
    if edges == "edges.npy":
        np.save(tmp_path / edges, GRAPH.edges)
    else:
        folder_of(tmp_path, edges)
    pd.DataFrame(Y).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(InputError, match="could be a header"):
        Files(path=tmp_path).load()
    assert Files(path=tmp_path, label_column="0").load().labels.tolist() == Y.tolist()
    pd.DataFrame(Y).to_csv(tmp_path / "labels.csv", index=False, header=False)
    assert Files(path=tmp_path).load().labels.tolist() == Y.tolist()


def test_an_unusual_header_never_shifts_a_list_of_labels(tmp_path):
    table({"community": Y})(tmp_path / "labels.csv")
    dataset, refusals = following_advice(folder_of(tmp_path, "edges.csv"))
    assert (refusals, dataset.load().labels.tolist()) == (1, Y.tolist())
    table({"label": ["odd", *Y[1:]]})(tmp_path / "labels.csv")
    assert Files(path=tmp_path).load().labels.tolist() == [3, *Y[1:]]


def test_a_misspelt_label_array_is_not_replaced_by_y(tmp_path):
    np.savez(tmp_path / "g.npz", edges=GRAPH.edges, y=Y, parity=Y % 2)
    assert Files(path=tmp_path / "g.npz", label_column="parity").load().num_classes == 2
    with pytest.raises(InputError, match=r"(?s)no 'parrity'.*g.npz/parity"):
        Files(path=tmp_path / "g.npz", label_column="parrity").load()


def test_a_node_table_without_labels_holds_the_features(tmp_path):
    BY_ID.add_prefix("f").to_csv(tmp_path / "nodes.csv", index_label="id")
    assert (
        Files(path=folder_of(tmp_path, "edges.csv", "club_target.csv")).load().digest
        == GRAPH.digest
    )


def test_rows_of_an_array_beside_an_unsorted_table(tmp_path):
    table({"id": SHUFFLED, "label": Y[SHUFFLED]})(tmp_path / "nodes.csv")
    dataset, refusals = following_advice(folder_of(tmp_path, "club.mtx", "features.npy"))
    assert refusals == 1
    assert dataset.load().subgraph(np.argsort(SHUFFLED)).digest == GRAPH.digest
    assert np.array_equal(Files(path=tmp_path, array_rows="in_order").load().features.toarray(), X)


def test_a_node_that_the_features_lack_is_asked_about(tmp_path):
    BY_ID.drop(7).to_csv(tmp_path / "features.csv")
    dataset, refusals = following_advice(folder_of(tmp_path, "edges.csv", "club_target.csv"))
    assert refusals == 1
    assert dataset.load().features.toarray()[7] == pytest.approx(np.delete(X, 7, 0).mean(0))


def test_a_split_in_three_files_and_every_unused_file(tmp_path, caplog):
    for part, name in enumerate(("club_train_idx", "idx_val", "test_mask")):
        mask = np.arange(60) // 20 == part
        np.save(tmp_path / name, mask if "mask" in name else np.flatnonzero(mask))
    others = ["edge_features.npy", "notes.pdf", "old.json"]
    for name in others:
        (tmp_path / name).write_text("not read")
    dataset = Files(path=folder_of(tmp_path, "club_adj.npz", "labels.npy"))
    assert dataset.divide(dataset.load()).test.tolist() == [*range(40, 60)]
    assert f"the files {str(others)[1:-1]} are left unused" in caplog.text


@pytest.mark.parametrize(
    "variables",
    [
        {"adj": A, "features": X, "labels": Y},
        {"network": A, "Attributes": GRAPH.features, "group": sp.csc_array(np.eye(3)[Y])},
        {"homo": A, "net_rur": sp.triu(A), "features": GRAPH.features, "label": Y[None]},
        {"W": A.toarray(), "fea": X, "gnd": Y[:, None] + 1.0},
        {"edges": GRAPH.edges + 1.0, "X": X, "Y": np.array([*"abc"], object)[Y]},
        {"Problem": {"A": A, "name": "club"}, "x": X, "y": Y},
    ],
)
@pytest.mark.parametrize("first", [0, 1])
def test_matlab_files(tmp_path, variables, first):
    if "edges" in variables:
        variables = variables | {"edges": GRAPH.edges + first}
    split = {"idx_train": np.arange(9) + first, "idx_val": np.arange(9, 20) + first}
    scipy.io.savemat(tmp_path / "g.mat", variables | split)
    dataset = Files(path=tmp_path / "g.mat")
    assert dataset.load().digest == GRAPH.digest
    assert dataset.divide(dataset.load()).train.tolist() == [*range(9)]


def test_targets_in_a_matlab_file_count_as_its_split_does(tmp_path):
    split = {"idx_train": [1, 2], "idx_val": [3, 4], "attacked_test_nodes": [11, 21]}
    scipy.io.savemat(tmp_path / "g.mat", {"adj": A, "labels": Y} | split)
    dataset = Files(path=tmp_path / "g.mat")
    assert dataset.divide(dataset.load()).test.tolist() == [10, 20]


@pytest.mark.parametrize("name", ["g.mat", "g.mtx", "g.xlsx", "adj.npy"])
@pytest.mark.parametrize("content", [b"", b"no such format " * 20])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        Files(path=tmp_path / name).load()


def test_a_matrix_market_file_that_is_cut_off(tmp_path):
    (tmp_path / "g.mtx").write_text("%%MatrixMarket matrix array real general\n3 3\n1\n0,,")
    with pytest.raises(InputError, match="Cannot read"):
        Files(path=tmp_path / "g.mtx", labelled=False).load()


def test_a_matrix_market_file_over_the_node_limit(tmp_path):
    header = "%%MatrixMarket matrix coordinate pattern general\n"
    (tmp_path / "g.mtx").write_text(f"{header}9000000 9000000 1\n1 2\n")
    with pytest.raises(InputError, match="the limit is"):
        Files(path=tmp_path / "g.mtx", labelled=False).load()


@pytest.mark.parametrize(
    "places",
    [
        (("nodes.xlsx", "Sheet1"), ("edges.xlsx", "Sheet1")),
        (("papers.xlsx", "Nodes"), ("papers.xlsx", "Edges")),
        (("papers.xlsx", "Tabelle1"), ("papers.xlsx", "Tabelle2")),
        (("nodes and edges.xlsx", "Papers"), ("nodes and edges.xlsx", "Citations")),
    ],
)
def test_workbooks_with_titles_and_other_sheets(tmp_path, places):
    nodes, edges = (pd.read_csv(SAMPLE / f"{name}.csv") for name in ("nodes", "edges"))
    nodes["novelty"] = np.round(nodes.novelty + 1.001, 3)  # as text, 1.231 could be 1231
    for frame, (name, sheet) in zip((nodes, edges), places, strict=True):
        mode = "a" if (tmp_path / name).exists() else "w"
        with pd.ExcelWriter(tmp_path / name, engine="openpyxl", mode=mode) as book:
            frame.to_excel(book, sheet_name=sheet, index=False, startrow=3, startcol=1)
            book.sheets[sheet]["A1"] = "Papers, 2024"
            book.sheets[sheet]["A2"], book.sheets[sheet]["B2"] = "Made by", "me"
            if mode == "w":
                notes = pd.DataFrame({"what": ["a", "b"], "means": ["this", "that"]})
                notes.to_excel(book, sheet_name="Notes", index=False)
    sample = Files(path=SAMPLE).load()
    for path in (tmp_path, tmp_path / places[0][0]):
        graph = Files(path=path).load()
        assert graph.edges.tolist() == sample.edges.tolist()
        assert graph.labels.tolist() == sample.labels.tolist()
        assert graph.features.toarray() == pytest.approx(nodes.iloc[:, 2:].to_numpy())


def test_other_files_beside_two_tables_change_nothing(tmp_path, caplog):
    folder = edited(tmp_path, str)
    (folder / "features.csv").write_text("column,meaning\ncell,a count\nnovelty,a score\n")
    for name in ("poisoned_adj.npz", "targets.npy", "source.xlsx"):
        (folder / name).write_text("not read")
    assert Files(path=folder).load().digest == Files(path=SAMPLE).load().digest
    (folder / "edges.csv").rename(folder / "citations.csv")
    assert Files(path=folder).load().digest == Files(path=SAMPLE).load().digest
    assert "'features.csv', 'poisoned_adj.npz', 'source.xlsx', 'targets.npy' are" in caplog.text


@pytest.mark.parametrize("name", ["喘拒辉炕喘拒辉", "Ã§µ±", "🙂", "젬도벰"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, name):
    folder = edited(tmp_path, lambda text: text.replace("physics", name))
    assert Files(path=folder).load().class_names[-1] == name


def test_another_encoding_can_be_named(tmp_path):
    folder = edited(tmp_path, lambda text: text.replace("physics", "физика"), encoding="cp1251")
    assert Files(path=folder, encoding="cp1251").load().class_names[-1] == "физика"
    with pytest.raises(InputError, match=r"dataset\.encoding"):
        Files(path=folder, encoding="no such").load()
