"""PyG's loaders. Amazon Computers, Wiki-CS and Squirrel are made up, in their raw layouts."""

import json
import os
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from torch_geometric import datasets

from lfr.core.errors import InputError
from lfr.data import PyG
from lfr.data.catalogue import SOURCES
from tests.data.made_up_benchmark import csr_arrays, serving
from tests.helpers import random_graph, run

GRAPH = random_graph(0)
ONE_WAY = sp.csr_array(sp.triu(GRAPH.adjacency))
#: [10, N]: each node's part in each split. As in Wiki-CS, the test nodes are always the same.
PARTS = np.array([np.append(np.roll(np.arange(40) // 20, s), np.full(20, 2)) for s in range(10)])
QUICK = ["backbone.epochs=2", "backbone.hidden=8"]


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with serving(tmp_path / "site", monkeypatch) as url:
        for loader in ("Amazon", "WikiCS", "Planetoid", "TUDataset"):
            monkeypatch.setattr(getattr(datasets, loader), "url", f"{url}/")
        monkeypatch.setattr(datasets.WikipediaNetwork, "processed_url", url)
        yield tmp_path / "site"


def write_computers(raw):
    arrays = csr_arrays("adj", ONE_WAY) | csr_arrays("attr", GRAPH.features)
    np.savez(raw / "amazon_electronics_computers.npz", **arrays, labels=GRAPH.labels)


def write_wiki_cs(raw):
    content = {
        "features": GRAPH.features.toarray().tolist(),
        "labels": GRAPH.labels.tolist(),
        "links": ONE_WAY.tolil().rows.tolist(),
        "train_masks": (PARTS == 0).tolist(),
        "val_masks": (PARTS == 1).tolist(),
        "stopping_masks": (PARTS == 3).tolist(),
        "test_mask": (PARTS[0] == 2).tolist(),
    }
    (raw / "data.json").write_text(json.dumps(content))


def write_squirrel(raw):
    rows = enumerate(zip(GRAPH.features.toarray().astype(int), GRAPH.labels, strict=True))
    nodes = "".join(f"{node}\t{','.join(map(str, x))}\t{y}\n" for node, (x, y) in rows)
    (raw / "out1_node_feature_label.txt").write_text(f"node_id\tfeature\tlabel\n{nodes}")
    edges = "".join(f"{u}\t{v}\n" for u, v in [*GRAPH.edges, (3, 3)])
    (raw / "out1_graph_edges.txt").write_text(f"node_id\tnode_id\n{edges}")
    for number, parts in enumerate(PARTS):
        masks = {f"{name}_mask": parts == p for p, name in enumerate(("train", "val", "test"))}
        np.savez(raw / f"squirrel_split_0.6_0.2_{number}.npz", **masks)


LAYOUTS = {
    "Amazon": ({"name": "Computers"}, "Computers/raw", write_computers),
    "WikiCS": ({}, "WikiCS/raw", write_wiki_cs),
    "WikipediaNetwork": ({"name": "squirrel"}, "squirrel/geom_gcn/raw", write_squirrel),
}


@pytest.mark.parametrize("loader", LAYOUTS)
def test_a_mirror_gives_the_graph_and_its_splits_and_is_not_written_to(tmp_path, loader):
    arguments, folder, write = LAYOUTS[loader]
    mirror = tmp_path / "mirror"
    (mirror / folder).mkdir(parents=True)
    write(mirror / folder)
    before = [*mirror.rglob("*")]
    dataset = PyG(loader=loader, arguments=arguments)
    graph = dataset.load(tmp_path / "data", mirror)
    assert graph.digest == GRAPH.digest
    assert [*mirror.rglob("*")] == before
    if loader != "Amazon":
        split = dataset.divide(graph, 7)
        for part, nodes in enumerate((split.train, split.val, split.test)):
            assert nodes.tolist() == np.flatnonzero(PARTS[7] == part).tolist()
        with pytest.raises(InputError, match="split_seed"):
            dataset.divide(graph, 10)
    overrides = [f"dataset.arguments.{key}={value}" for key, value in arguments.items()]
    command = ["dataset=pyg", f"dataset.loader={loader}", *overrides, f"paths.mirror={mirror}"]
    assert run(tmp_path / "out", *command, *QUICK).results.data.item() == GRAPH.digest[:12]


def test_a_download_is_kept_only_if_it_is_whole(tmp_path, site):
    dataset = PyG(loader="Amazon", arguments={"name": "Computers"})
    site.mkdir()
    file = site / "amazon_electronics_computers.npz"
    file.write_bytes(b"PK")
    with pytest.raises(InputError, match=r"amazon_electronics_computers\.npz.*paths\.mirror"):
        dataset.load(tmp_path / "data")
    assert not [*(tmp_path / "data").rglob("*.npz")]
    write_computers(site)
    assert dataset.load(tmp_path / "data").digest == GRAPH.digest
    file.unlink()
    assert dataset.load(tmp_path / "data").digest == GRAPH.digest


def test_a_root_of_ones_own_is_read(tmp_path):
    (raw := tmp_path / "mine/raw").mkdir(parents=True)
    write_wiki_cs(raw)
    dataset = PyG(loader="WikiCS", arguments={"root": str(raw.parent), "is_undirected": False})
    assert dataset.load(tmp_path / "data").digest == GRAPH.digest


def test_masks_without_validation_nodes_give_way_to_a_drawn_split(tmp_path):
    dataset = PyG(loader="KarateClub")
    graph = dataset.load(tmp_path)
    assert (graph.num_nodes, graph.num_edges) == (34, 78)
    assert dataset.divide(graph, 0).digest != dataset.divide(graph, 1).digest
    with pytest.raises(InputError, match=r"dataset\.split"):
        PyG(loader="KarateClub", split="public").divide(graph)


def test_a_loader_that_draws_gives_one_graph(tmp_path):
    dataset = PyG(loader="FakeDataset", arguments={"avg_num_nodes": 50})
    assert dataset.load(tmp_path).digest == dataset.load(tmp_path).digest


@pytest.mark.parametrize(
    ("loader", "arguments", "named"),
    [
        ("karateclub", {}, "KarateClub"),
        ("utils", {}, "dataset.loader"),
        ("Amazon", {}, "dataset.arguments.name"),
        ("Amazon", {"nam": "Photo"}, "'nam'"),
        ("Amazon", {"name": "Foto"}, "dataset.arguments"),
        ("KarateClub", {"transform": "NormalizeFeatures"}, "'transform'"),
        ("FakeHeteroDataset", {"avg_num_nodes": 20}, "types"),
        ("FakeDataset", {"avg_num_nodes": 20, "num_graphs": 3, "task": "node"}, "3 graphs"),
    ],
)
def test_a_wrong_loader_or_argument_is_named(tmp_path, loader, arguments, named):
    with pytest.raises(InputError) as refusal:
        PyG(loader=loader, arguments=arguments).load(tmp_path)
    assert named in str(refusal.value)


def test_a_raw_file_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (raw := tmp_path / "mirror/Cora/raw").mkdir(parents=True)
    for name in SOURCES["cora"].files:
        (raw / name).write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="mkdir"):
        PyG(loader="Planetoid", arguments={"name": "Cora"}).load(tmp_path, tmp_path / "mirror")
    assert not (tmp_path / "ran").exists()
    assert pickle.loads(pickle.dumps(GRAPH)).digest == GRAPH.digest  # other pickles are left alone


@pytest.mark.slow
@pytest.mark.parametrize("name", ["amazon_photo", "chameleon", "cora", "mutag"])
def test_real_files_give_the_catalogues_graph(tmp_path, mirror, real, name):
    source = SOURCES[name]
    graph = PyG(loader=source.loader, arguments={"name": source.name}).load(tmp_path, mirror)
    assert graph.digest == real(name).digest
