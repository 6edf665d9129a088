"""Made-up files in layouts that people publish. Most hold one graph of 60 trees."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from lfr.attacks import Precomputed
from lfr.attacks.attack_file import read_attack
from lfr.core.errors import InputError
from lfr.data import Files
from lfr.data.limits import MAX_NODES
from tests.data.commands import advised, following_advice
from tests.helpers import ROOT, run, star_flips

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
        ("npz_edge_list", 0),
        ("linqs", 1),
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "said", "not_said"),
    [
        ("unclosed_quote", ["edges.csv, row 2", "quotation mark"], []),
        ("two_label_names", ["'target', 'y'", "nodes.csv/target"], []),
        ("odd_tensors/text_minus_one.npz", ["dataset.unlabelled=['-1']"], []),
        ("odd_tensors/tuple.pt", ["holds a tuple", "torch.save"], []),
        ("two_id_columns", ["dataset.id_column=new_id"], ["remove"]),
        ("geom_gcn", ["Each feature needs a column"], ["decimal"]),
        ("gephi", ["nodes.csv/modularity_class", "dataset.ignore_columns=[Label]"], []),
        ("npz_pickled_matrix/g.npz", ["adj_matrix", "pickle", "numpy.savez"], []),
        ("pt_numpy_attribute/g.pt", ["numpy", "torch.save"], ["damage"]),
    ],
)
def test_a_refusal_names_the_cause_and_the_fix(tmp_path, case, said, not_said):
    outcome = command(tmp_path, case)
    assert outcome.status == 2
    assert [words for words in said if words not in outcome.text] == []
    assert not any(words in outcome.text for words in not_said)
    assert len(outcome.text.replace(str(CASES), "")) < 1000


def test_odd_tensors_and_labels_give_the_sample(caplog):
    sample = Files(path=ROOT / "docs/examples/papers").load()
    for case in ("sparse_edge_index.pt", "weights_column.pt"):
        assert load(f"odd_tensors/{case}").digest == sample.digest
    settled = following_advice(CASES / "odd_tensors/text_minus_one.npz")[0].load()
    assert (settled.num_classes, (settled.labels < 0).sum()) == (3, 7)
    assert load("labels_1_and_1.0").class_names.tolist() == ["0", "1", "2"]
    assert "one class" in caplog.text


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


def test_a_timestamp_stops_the_run_and_scaling_undoes_its_harm(tmp_path):
    refused = command(tmp_path, "timestamp_feature")
    assert refused.status == 2
    assert "'ts' reaches" in refused.text
    scaled = command(tmp_path, "timestamp_feature", *advised(refused.text))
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


@pytest.mark.parametrize("case", ["utf16", "cp1252", "german", "title", "sep"])
def test_files_as_excel_saves_them_need_no_override(case):
    graph = load(f"excel_{case}")
    assert graph.digest == Files(path=ROOT / "docs/examples/papers").load().digest
    assert graph.class_names[0] == "biología"


def test_a_point_between_thousands_is_asked_about():
    dataset, refusals = following_advice(CASES / "german_thousands")
    assert (refusals, dataset.thousands) == (1, ".")
    graph = load("german_thousands", thousands=".", trusted_columns=["citations"])
    assert graph.features.toarray()[:3, 3].tolist() == [690, 1860, 1440]
    assert "'citations' dwarfs" in graph.origin.doubts[0]


def test_three_tables():
    dataset, refusals = following_advice(CASES / "three_tables")
    graph = dataset.load()
    assert (refusals, dataset.unlabelled, graph.num_classes) == (1, ("unknown",), 2)
    rows = pd.read_csv(CASES / "three_tables/pay_features.csv", header=None, index_col=0)
    assert graph.features.toarray() == pytest.approx(rows.loc[graph.node_ids.astype(int)].values)


def test_a_count_is_not_54_classes():
    dataset, refusals = following_advice(CASES / "counts_as_classes")
    assert refusals == 1
    assert dataset.load().class_names.tolist() == ["1 to 6", "7 to 12", "13 to 26", "29 to 483"]
    assert load("counts_as_classes", label_bins=0).num_classes == 54


def test_words_in_a_json_file_are_the_features():
    graph = load("json_features_unmentioned")
    words = json.loads((CASES / "json_features_unmentioned/shops_features.json").read_text())
    assert [np.flatnonzero(row).tolist() for row in graph.features.toarray()] == [*words.values()]
    assert "gives the label away" in graph.origin.doubts[0]  # each node's first word is its class


@pytest.mark.parametrize("side", ["east", "west"])
@pytest.mark.parametrize("name", ["{}.edgelist", "labels-{}.txt"])
def test_a_graph_gets_its_own_labels(side, name, caplog):
    labels = pd.read_csv(CASES / f"wrong_partner_file/labels-{side}.txt", sep=" ").label
    assert load(f"wrong_partner_file/{name.format(side)}").labels.tolist() == labels.tolist()
    assert "are left unused" in caplog.text


def test_a_graph_never_gets_another_graphs_labels(tmp_path):
    folder = shutil.copytree(CASES / "wrong_partner_file", tmp_path / "graphs")
    (folder / "labels-west.txt").unlink()
    with pytest.raises(InputError) as refusal:
        Files(path=folder / "west.edgelist").load()
    assert "labels-east" not in str(advised(refusal.value))
    (folder / "east.edgelist").unlink()
    assert "may not belong" in Files(path=folder).load().origin.doubts[0]
    assert not Files(path=folder, nodes_file="labels-east.txt").load().origin.doubts


def test_matlab_matrix_market_and_one_file_per_array_hold_one_graph(tmp_path):
    club = load("injected_nodes/clean.npz")
    assert (club.num_nodes, club.num_edges, club.num_features, club.num_classes) == (
        150,
        389,
        12,
        3,
    )
    for case in ("conversion_advice/club.mat", "one_file_per_array", "one_file_per_array/adj.npz"):
        assert load(case).digest == club.digest
    assert load("one_file_per_array").origin.splits.masks.sum(2).tolist() == [[30, 30, 90]]
    lone = shutil.copy(CASES / "conversion_advice/club.mtx", tmp_path)
    refused = command(tmp_path, lone)
    assert "problem=link" in advised(refused.text)
    links = command(tmp_path, lone, *advised(refused.text), "backbone.epochs=2")
    assert "150 nodes, 389 edges" in links.text
    assert links.results.status.tolist() == ["ok"]


def test_an_attack_that_injects_nodes_needs_their_features(tmp_path):
    graph, path = load("injected_nodes/clean.npz"), CASES / "injected_nodes/poisoned.npz"
    with pytest.raises(InputError, match=r"5 nodes were added.*features are missing") as refusal:
        Precomputed(path=path).check(graph)
    assert "largest_component" not in str(refusal.value)
    flips = star_flips(graph, 0, 5)
    sp.save_npz(tmp_path / "own.npz", graph.flip(flips).adjacency)
    assert read_attack(tmp_path / "own.npz", graph).flips.pairs.tolist() == sorted(
        flips.pairs.tolist()
    )


def test_the_advice_on_a_lone_list_of_targets_scores_them(tmp_path):
    graph, path = load("injected_nodes/clean.npz"), CASES / "injected_nodes/targets.npy"
    with pytest.raises(InputError, match="holds no split") as refusal:
        Files(path=CASES, split=path).divide(graph)
    targets = np.load(path)
    parts = [*np.array_split(np.setdiff1d(range(graph.num_nodes), targets), 3), targets]
    names = re.findall(r"idx_\w+|attacked_\w+", str(refusal.value))
    np.savez(tmp_path / "split.npz", **dict(zip(names, parts, strict=True)))
    split = Files(path=CASES, split=tmp_path / "split.npz").divide(graph)
    assert (split.train.tolist(), split.test.tolist()) == (parts[0].tolist(), sorted(targets))


def test_one_attack_of_a_bundle_can_be_named(tmp_path):
    attack = ["attack=precomputed", f"attack.path={CASES}/bundle_of_flips/bundle.npz"]
    refused = command(tmp_path, "injected_nodes/clean.npz", *attack)
    outcome = command(tmp_path, "injected_nodes/clean.npz", *attack, *advised(refused.text),
                      "backbone.epochs=2")  # fmt: skip
    flips = pd.read_csv(outcome.out / "cells" / outcome.results.key[0] / "flips.csv")
    expected = np.sort(np.load(CASES / "bundle_of_flips/one.npy")).tolist()
    assert sorted(flips[["source", "target"]].values.tolist()) == sorted(expected)


def test_the_node_limit_holds_for_an_edge_list(tmp_path):
    labels = np.zeros(MAX_NODES + 1, np.int8)
    np.savez_compressed(tmp_path / "g.npz", edge_index=[[0, 1, 2], [1, 2, 3]], y=labels)
    outcome = command(tmp_path, tmp_path / "g.npz")
    assert outcome.status == 2
    assert "5,000,001 nodes" in outcome.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["données", "copy (2)", "rate=0.1", "[a], b", "it's é"])
def test_any_path_works_as_it_is_typed(tmp_path, name):
    folder = shutil.copytree(ROOT / "docs/examples/papers", tmp_path / name)
    outcome = command(tmp_path, folder, "backbone.epochs=2", "dataset.unlabelled=[é,n/a]")
    assert outcome.results.status.tolist() == ["ok"]


def test_a_missing_path():
    with pytest.raises(InputError, match="does not exist"):
        load("nothing")
