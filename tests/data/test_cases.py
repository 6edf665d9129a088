"""Made-up files in layouts that people publish. Most hold one graph of 60 trees."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lfr.core.errors import InputError
from lfr.data import Files
from tests.data.commands import advised, following_advice
from tests.helpers import ROOT, run

CASES = Path(__file__).with_name("cases")


def load(case, **options):
    return Files(path=CASES / case, **options).load()


def command(tmp_path, case, *overrides):
    return run(tmp_path / "out", "dataset=files", f"dataset.path={CASES / case}", *overrides)


@pytest.fixture(scope="module")
def trees():
    """Read without the code under test."""
    arrays = np.load(CASES / "npz_edge_list/g.npz")
    edges = sorted(np.sort(arrays["edges"], axis=1).tolist())
    return edges, arrays["node_features"], arrays["node_labels"]


@pytest.mark.parametrize(
    ("case", "refusals"),
    [
        ("neo4j_wrong_ends", 0),
        ("neo4j_admin", 0),
        ("ogb_raw", 0),
        ("ogb_raw/raw", 0),
        ("npz_edge_list/g.npz", 0),
        ("npz_features_ignored/g.npz", 0),
        ("pt_masks_ignored/g.pt", 0),
        ("one_hot_labels/g.npz", 0),
        ("two_id_columns", 1),
        ("gephi", 1),
        ("npz_edge_list", 1),
    ],
)
def test_the_same_trees_in_each_layout(trees, case, refusals):
    dataset, needed = following_advice(CASES / case)
    graph, (edges, features, labels) = dataset.load(), trees
    assert needed == refusals
    assert graph.edges.tolist() == edges
    assert len({*zip(graph.labels, labels, strict=True)}) == graph.num_classes == 3
    if case == "gephi":
        assert not graph.has_features
    else:
        assert np.array_equal(graph.features.toarray(), features)


def test_a_saved_index_is_no_end_and_no_id():
    edges = pd.read_csv(CASES / "edge_id_first/edges.csv")[["node_1", "node_2"]]
    assert load("edge_id_first").edges.tolist() == sorted(np.sort(edges, axis=1).tolist())
    assert len(edges) == 55
    assert load("saved_index").digest == load("saved_index_clean").digest
    assert load("saved_index").node_ids[1] == "30"


@pytest.mark.parametrize(
    ("case", "said", "not_said"),
    [
        ("unclosed_quote", ["edges.csv, row 2", "quotation mark"], []),
        ("two_label_names", ["'target', 'y'", "dataset.label_column=target"], []),
        ("odd_tensors/text_minus_one.npz", ["dataset.unlabelled=['-1']"], []),
        ("odd_tensors/tuple.pt", ["holds a tuple", "torch.save"], []),
        ("two_id_columns", ["dataset.id_column=new_id"], ["remove"]),
        ("geom_gcn", ["Each feature needs a column"], ["decimal"]),
        ("gephi", ["dataset.label_column=modularity_class", "dataset.ignore_columns=[Label]"], []),
        ("linqs", [".content file to nodes.csv", ".cites file to edges.csv"], []),
        ("npz_pickled_matrix/g.npz", ["is pickled", "numpy.savez"], []),
        ("pt_numpy_attribute/g.pt", ["`names` is a NumPy object"], ["damage"]),
    ],
)
def test_a_refusal_names_the_cause_and_the_fix(tmp_path, case, said, not_said):
    outcome = command(tmp_path, case)
    assert outcome.status == 2
    assert [words for words in said if words not in outcome.text] == []
    assert not any(words in outcome.text for words in not_said)
    assert len(outcome.text.replace(str(CASES), "")) < 600


def test_the_advice_for_linqs_works(tmp_path, trees):
    header = "\t".join(["id", *(f"f{i}" for i in range(6)), "label"])
    (tmp_path / "nodes.csv").write_text(f"{header}\n{(CASES / 'linqs/t.content').read_text()}")
    (tmp_path / "edges.csv").write_text(f"source\ttarget\n{(CASES / 'linqs/t.cites').read_text()}")
    assert Files(path=tmp_path).load().edges.tolist() == trees[0]


def test_odd_tensors_and_labels_give_the_sample(caplog):
    sample = Files(path=ROOT / "docs/examples/papers").load()
    for case in ("sparse_edge_index.pt", "weights_column.pt"):
        assert load(f"odd_tensors/{case}").digest == sample.digest
    settled = following_advice(CASES / "odd_tensors/text_minus_one.npz")[0].load()
    assert (settled.num_classes, (settled.labels < 0).sum()) == (3, 7)
    assert load("labels_1_and_1.0").class_names.tolist() == ["0", "1", "2"]
    assert "are read as one class" in caplog.text


@pytest.mark.parametrize("case", ["pt_masks_ignored/g.pt", "npz_edge_list/g.npz"])
def test_a_files_split_is_used_unless_a_random_one_is_asked_for(case):
    for random_split, sizes in ((False, [30, 15, 15]), (True, [6, 6, 48])):
        dataset = Files(path=CASES / case, random_split=random_split)
        split = dataset.divide(dataset.load())
        assert [len(split.train), len(split.val), len(split.test)] == sizes


def test_one_given_split_counts_once_and_is_reported(tmp_path):
    outcome = command(tmp_path, "pt_masks_ignored/g.pt", "attack=random", "split_seed=0,1",
                      "backbone.epochs=2")  # fmt: skip
    assert "60 nodes, 172 edges, 6 features, 3 classes, 0 unlabelled nodes" in outcome.text
    assert "30 training, 15 validation and 15 test nodes, from 'train_mask'" in outcome.text
    assert pd.read_csv(outcome.out / "tables/comparison.csv").splits.tolist() == [1]


def test_a_timestamp_is_named_and_scaling_undoes_its_harm(tmp_path):
    warned = command(tmp_path, "timestamp_feature")
    assert "column 'ts'" in warned.text
    assert "dataset.scale_features=standardize" in warned.text
    assert warned.results.accuracy[0] < 0.5
    scaled = command(tmp_path / "scaled", "timestamp_feature", "dataset.scale_features=standardize")
    assert "Warning" not in scaled.text
    assert scaled.results.accuracy[0] > 0.8


def test_a_class_of_one_node_runs(tmp_path):
    outcome = command(tmp_path, "one_node_class/g.npz", "backbone.epochs=2")
    assert outcome.results.status.tolist() == ["ok"]
    assert "too small to split" in outcome.text


def test_another_node_order_stops_until_it_is_confirmed(tmp_path):
    case = "precomputed_other_order"
    attack = ["attack=precomputed", f"attack.path={CASES / case}/poisoned.npz", "backbone.epochs=2"]
    refused = command(tmp_path, f"{case}/g.npz", *attack)
    assert refused.status == 2
    assert "another order" in refused.text
    confirmed = command(tmp_path, f"{case}/g.npz", *attack, *advised(refused.text))
    assert confirmed.results.flips.tolist() == [310]
    assert "no effect" not in confirmed.text


def test_published_targets_are_the_nodes_scored(tmp_path):
    folder = CASES / "targets_ignored"
    outcome = command(tmp_path, "targets_ignored/g.npz", f"dataset.split={folder}/split.json",
                      "attack=precomputed", f"attack.path={folder}/poisoned.npz")  # fmt: skip
    assert outcome.results.accuracy.tolist() == [0]
    written = pd.read_csv(outcome.out / "cells" / outcome.results.key[0] / "predictions.csv")
    targets = json.loads((folder / "split.json").read_text())["attacked_test_nodes"]
    assert written.id[written.split == "test"].tolist() == sorted(targets)


def test_a_missing_path():
    with pytest.raises(InputError, match="does not exist"):
        load("nothing")
