import shutil

import numpy as np
import pytest
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset

from lfr.core.errors import InputError
from lfr.data import Files
from tests.problems.collections import load_tu, small_graphs, tu_texts, write_tu

TEXTS = tu_texts(small_graphs(8))


@pytest.mark.parametrize(("name", "folder"), [("mutag", "MUTAG"), ("proteins", "PROTEINS_full")])
def test_the_catalogue_reads_what_pyg_reads(real, mirror, tmp_path, name, folder):
    shutil.copytree(mirror / folder, tmp_path / folder, copy_function=shutil.copyfile)
    (tmp_path / folder).chmod(0o755)
    theirs, ours = Batch.from_data_list([*TUDataset(tmp_path, folder)]), real(name)
    assert (ours.batch == theirs.batch.numpy()).all()
    assert (ours.labels == theirs.y[theirs.batch].numpy()).all()
    assert (ours.features.toarray() == theirs.x.numpy()).all()
    assert ours.edge_index().T.tolist() == sorted(theirs.edge_index.T.tolist())


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace("\n", "\r"), "utf-8"),
        (lambda text: text.replace(", ", ",").rstrip(), "utf-8"),
        (lambda text: text.replace("\n", " \n") + "\n\n", "utf-8"),
        (lambda text: text.replace("\n", ".0\n"), "utf-8"),
        (lambda text: text.replace("\n", ",\n") + ",\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, change, encoding):
    saved = write_tu(tmp_path / "saved/raw", {k: change(v) for k, v in TEXTS.items()}, encoding)
    clean = load_tu(write_tu(tmp_path / "clean", TEXTS))
    assert {load_tu(path).digest for path in (saved, saved.parent, saved / "TOY_A.txt")} == {
        clean.digest
    }


def test_nodes_in_any_order_and_attributes(tmp_path):
    texts = {"A": "1,3\n2,4\n", "graph_indicator": "2\n1\n2\n1\n", "graph_labels": "cat\ndog\n"}
    bare = load_tu(write_tu(tmp_path, texts))
    assert (bare.node_ids.tolist(), bare.edges.tolist()) == ([*"2413"], [[0, 1], [2, 3]])
    assert bare.class_names[bare.labels].tolist() == ["cat", "cat", "dog", "dog"]
    assert not bare.has_features
    more = {"node_attributes": "0.1\n0.2\n0.3\n0.4\n", "node_labels": "7\n7\n7\n9\n"}
    expected = [[0.2, 1, 0], [0.4, 0, 1], [0.1, 1, 0], [0.3, 1, 0]]
    np.testing.assert_allclose(load_tu(write_tu(tmp_path, more)).features.toarray(), expected)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("A", lambda text: "0, 1\n" + text, "row 1: '0'"),
        ("A", lambda text: "from, to\n" + text, "leave out any header"),
        ("A", lambda text: text + "1, 40\n", "joins two graphs"),
        ("A", lambda text: text + "1\n", "whole number"),
        ("A", lambda text: text.replace(", ", "\t"), "commas between"),
        ("A", lambda text: "", "Cannot read"),
        ("graph_indicator", lambda text: text.replace("3\n", "4\n"), "no node in graph 3"),
        ("graph_labels", lambda text: "label\n" + text, "9 rows for 8 graphs"),
        ("graph_labels", lambda text: text.replace("-", ""), "fewer than two classes"),
        ("node_labels", lambda text: text[2:], "each node"),
        ("node_attributes", lambda _: TEXTS["node_labels"].replace("1", "nan"), "be a number"),
    ],
)
def test_a_fault_is_named(tmp_path, part, change, message):
    with pytest.raises(InputError, match=message):
        load_tu(write_tu(tmp_path, TEXTS | {part: change(TEXTS.get(part))}))


def test_a_collection_is_recognised_and_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"dataset\.format=tu problem=graph"):
        Files(path=write_tu(tmp_path, TEXTS)).load()
    (tmp_path / "TOY_graph_labels.txt").unlink()
    with pytest.raises(InputError, match=r"TOY_graph_labels\.txt is missing"):
        load_tu(tmp_path)


@pytest.mark.parametrize("part", ["graph_labels", "node_labels"])
@pytest.mark.parametrize("word", ["n/a", "NaN", "inf", "#DIV/0!"])
def test_a_word_among_numbers_is_no_new_category(tmp_path, part, word):
    first, _, *rest = TEXTS[part].splitlines()
    write_tu(tmp_path, TEXTS | {part: "\n".join([first, word, *rest])})
    with pytest.raises(InputError, match=f"{part}.txt, row 2: '{word}' stands among numbers"):
        load_tu(tmp_path)
