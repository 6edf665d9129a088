import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from lfr.attacks import AttackContext, Precomputed
from lfr.core.errors import InputError
from lfr.data import Files
from lfr.data.matrices import write_graph
from lfr.data.splits import stratified_split
from lfr.problems.node import NodeInstance
from lfr.store import Store
from tests.helpers import random_graph, run, split_of, star_flips


def save(graph, path, **changes):
    with path.open("wb") as file:
        write_graph(graph, file)
    arrays = dict(np.load(path)) | changes
    np.savez(path, **{key: value for key, value in arrays.items() if value is not None})
    return path


class Payload:
    def __init__(self, witness):
        self.witness = witness

    def __reduce__(self):
        return open, (str(self.witness), "w")


def test_an_npz_round_trips_and_its_pickles_never_run(graph, tmp_path):
    pickled = np.array([Payload(tmp_path / "ran")], object)
    assert Files(path=save(graph, tmp_path / "g.npz", extra=pickled)).load().digest == graph.digest
    with pytest.raises(InputError, match="plain numeric arrays"):
        Files(path=save(graph, tmp_path / "g.npz", labels=pickled)).load()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "lacks labels"),
        ({"adj_indptr": None}, "lacks edges"),
        ({"labels": np.zeros(5)}, "one per node"),
        ({"labels": np.zeros(60)}, "fewer than two classes"),
        ({"adj_shape": np.array([60, 10])}, "Cannot read"),
        ({"adj_shape": np.array([10**10, 10**10])}, "the limit is"),
        ({"attr_matrix": np.full((60, 2), np.nan)}, "NaN"),
        ({"attr_matrix": np.ones((59, 2))}, "one row per node"),
    ],
)
def test_a_bad_npz_gets_its_cause(graph, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        Files(path=save(graph, tmp_path / "g.npz", **changes)).load()


def test_polblogs_is_cleaned(beside_mirror):
    graph = Files(path=beside_mirror / "npz/polblogs.npz").load()
    assert (graph.num_nodes, graph.num_edges, (graph.degrees == 0).sum()) == (1490, 16715, 266)
    assert not graph.has_features


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_stratified_disjoint_and_seeded(seed):
    graph = random_graph(seed, nodes=300, classes=5)
    graph.labels[:50] = -1
    split = stratified_split(graph, seed)
    assert sorted([*split.train, *split.val, *split.test]) == list(range(50, 300))
    for part, size in ((split.train, 5), (split.val, 5), (split.test, 40)):
        assert np.bincount(graph.labels[part]).tolist() == [size] * 5
    assert stratified_split(graph, seed).digest == split.digest
    assert stratified_split(graph, seed + 1).digest != split.digest


def test_a_class_too_small_to_split_is_trained_on(graph, caplog):
    labels = np.array([2, 2, 3, *[0, 1] * 28, 0])
    split = stratified_split(replace(graph, labels=labels, class_names=np.array([*"abcd"])))
    counts = [np.bincount(labels[part], minlength=4)[2:].tolist() for part in vars(split).values()]
    assert counts == [[1, 1], [0, 0], [1, 0]]
    assert "class 'c', 'd'" in caplog.text
    with pytest.raises(InputError, match="not names or measurements"):
        stratified_split(replace(graph, labels=np.arange(60), class_names=graph.node_ids))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_split_file_in_any_usual_encoding(graph, tmp_path, encoding):
    content = {"idx_train": [3, 1], "idx_val": [2.0], "idx_test": [0]}
    (tmp_path / "s.json").write_text(json.dumps(content), encoding)
    split = Files(path=tmp_path, split=tmp_path / "s.json").divide(graph)
    assert [split.train.tolist(), split.val.tolist(), split.test.tolist()] == [[1, 3], [2], [0]]


@pytest.mark.parametrize(
    ("test", "message"),
    [([60], "0 to 59"), ([True], "idx_test"), ([1], "node 1 is a test"), ([], "no labelled node")],
)
def test_a_bad_split_file(graph, tmp_path, test, message):
    (tmp_path / "s.json").write_text(
        json.dumps({"idx_train": [1], "idx_val": [2], "idx_test": test})
    )
    with pytest.raises(InputError, match=message):
        Files(path=tmp_path, split=tmp_path / "s.json").divide(graph)


def test_a_precomputed_graph_becomes_flips(graph, tmp_path):
    flips = star_flips(graph, 0, 30)
    sp.save_npz(tmp_path / "p.npz", graph.flip(flips).adjacency.tocoo())
    found = Precomputed(path=tmp_path / "p.npz").perturb(
        AttackContext(NodeInstance(graph, split_of(graph)))
    )
    assert found.pairs.tolist() == sorted(flips.pairs.tolist())
    with pytest.raises(InputError, match=r"60 nodes.*61") as refusal:
        Precomputed(path=tmp_path / "p.npz").check(random_graph(0, nodes=61))
    assert "largest_component" not in str(refusal.value)
    with pytest.raises(InputError, match=r"add: dataset\.largest_component=true"):
        Precomputed(path=tmp_path / "p.npz").check(random_graph(0, nodes=61, isolated=1))


def test_changed_data_is_never_answered_from_the_store(graph, tmp_path):
    command = ["dataset=files", f"dataset.path={tmp_path}/g.npz", "backbone.epochs=2"]
    command += ["attack=precomputed", f"attack.path={tmp_path}/p.npz"]
    for rows, (data, flips) in enumerate([(graph, 1), (graph, 2), (random_graph(1), 2)], 1):
        save(data, tmp_path / "g.npz")
        sp.save_npz(tmp_path / "p.npz", data.flip(star_flips(data, 0, flips)).adjacency)
        assert len(run(tmp_path / "out", *command).results) == 1
        assert len(Store(tmp_path / "out").results("rows")) == rows


def test_published_poisoned_cora(beside_mirror, tmp_path):
    outcome = run(
        tmp_path / "out",
        "dataset=files",
        f"dataset.path={beside_mirror}/npz/cora.npz",
        "dataset.largest_component=true",
        f"dataset.split={beside_mirror}/poisoned/cora_prognn_splits.json",
        "attack=precomputed",
        f"attack.path={beside_mirror}/poisoned/cora_meta_adj_0.25.npz",
        "backbone.hidden=16",
        "defense=none,jaccard",
        "defense.threshold=0.01",
    )
    rows = outcome.results.set_index("defense")
    assert rows.accuracy["jaccard"] > rows.accuracy["none"] + 0.05 > 0.45
    assert rows.adversarial_removed["jaccard"] > 0.2 > rows.adversarial_removed["none"]
