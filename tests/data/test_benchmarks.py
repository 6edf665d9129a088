"""Public splits, and benchmarks that bring their own. Those are made up here, in their layouts."""

import gzip
import pickle
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from torch_geometric.datasets import HeterophilousGraphDataset, Planetoid, WebKB

from lfr.core.errors import InputError
from lfr.data import Catalogued, Demo, Files, catalogue
from lfr.data.tensors import from_pyg
from tests.data.test_catalogue import served  # noqa: F401
from tests.data.test_npz_and_splits import Payload
from tests.helpers import random_graph, run

QUICK = ["backbone.epochs=8", "backbone.hidden=8"]
BINARY = ("minesweeper", "tolokers", "questions")
PLATONOV = ("roman_empire", "amazon_ratings", *BINARY)


def parts(split):
    return [part.tolist() for part in (split.train, split.val, split.test)]


def write_platonov(folder, name):
    """Returns the masks [10, 3, N]. Nodes 0 and 1 lie outside the largest component."""
    graph, rng = (
        random_graph(0, nodes=120, classes=2 if name in BINARY else 5),
        np.random.default_rng(0),
    )
    labels = graph.labels * (np.arange(120) % 3 == 0) if name in BINARY else graph.labels
    part = np.stack([rng.permutation(120) % 4 for _ in range(10)])
    masks = np.stack([part < 2, part == 2, part == 3], 1)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(
        folder / f"{name}.npz",
        node_features=rng.normal(size=(120, 7)).astype("f4"),
        node_labels=labels,
        edges=np.vstack([[0, 1], graph.edges[graph.edges.min(1) > 1]]),
        **{f"{kind}_masks": masks[:, i] for i, kind in enumerate(("train", "val", "test"))},
    )
    return masks


def write_arxiv(folder):
    graph, order = random_graph(0, nodes=400, classes=40), np.random.default_rng(0).permutation(400)
    tables = {
        "raw/edge": graph.edges[:, ::-1],
        "raw/node-feat": np.random.default_rng(1).normal(0, 0.2, (400, 6)).round(6),
        "raw/node-label": graph.labels,
        "raw/node_year": 2000 + graph.labels,
        "split/time/train": order[:200],
        "split/time/valid": order[200:280],
        "split/time/test": order[280:],
    }
    for stem, values in tables.items():
        (folder / stem).parent.mkdir(parents=True, exist_ok=True)
        text = pd.DataFrame(values).to_csv(header=False, index=False)
        (folder / f"{stem}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return graph, tables


@pytest.mark.parametrize("name", ["Cora", "CiteSeer", "PubMed", "wisconsin"])
def test_a_graph_and_its_public_split_are_pygs(mirror, tmp_path, name):
    shutil.copytree(mirror / name / "raw", tmp_path / "pyg" / name / "raw")
    data = (WebKB if name == "wisconsin" else Planetoid)(str(tmp_path / "pyg"), name)[0]
    dataset = Catalogued(source=name.lower(), split="public")
    masks = [data[f"{part}_mask"].view(data.num_nodes, -1) for part in ("train", "val", "test")]
    for _ in ("raw", "cached"):
        graph = dataset.load(tmp_path / "cache", mirror)
        assert graph.digest == from_pyg(data).digest
        for seed in (0, 7):
            expected = [m[:, seed % m.shape[1]].nonzero().ravel().tolist() for m in masks]
            assert parts(dataset.divide(graph, seed)) == expected
    assert Catalogued(source=name.lower()).load(tmp_path / "cache", mirror).origin.splits is None


@pytest.mark.slow
def test_a_gcn_scores_what_is_published_on_coras_public_split(mirror, tmp_path):
    command = ["dataset=cora", "dataset.split=public", f"paths.mirror='{mirror}'"]
    results = run(tmp_path / "out", *command, "seed=range(10)").results
    assert len(results) == 10
    assert 0.80 <= results.accuracy.mean() <= 0.83


def test_a_planetoid_file_runs_no_code(mirror, tmp_path):
    shutil.copytree(mirror / "Cora", tmp_path / "Cora", copy_function=shutil.copyfile)
    (tmp_path / "Cora/raw/ind.cora.graph").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    with pytest.raises(InputError, match=r"damaged.*asks to run"):
        Catalogued(source="cora").load(tmp_path / "cache", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_planetoid_is_downloaded(mirror, tmp_path, served, monkeypatch):  # noqa: F811
    shutil.copytree(mirror / "Cora/raw", served / "data")
    monkeypatch.setattr(Planetoid, "url", f"{WebKB.url}/data")
    assert Catalogued(source="cora").load(tmp_path / "cache").num_edges == 5278
    assert catalogue.SOURCES["cora"].is_in(tmp_path / "cache")


def test_a_graph_without_a_public_split_says_so(tmp_path):
    outcome = run(tmp_path / "out", "dataset.split=public", "dataset.nodes=60")
    assert (outcome.status, "comes with no split" in outcome.text) == (2, True)
    with pytest.raises(ValueError, match="contradict"):
        Catalogued(source="tolokers", split="public", random_split=True)
    assert Demo(split="./public").split.name == "public"


@pytest.mark.slow
@pytest.mark.parametrize("name", PLATONOV)
def test_platonovs_graphs_have_their_own_splits_and_metric(tmp_path, name):
    masks = write_platonov(tmp_path / "data" / name / "raw", name)
    outcome = run(tmp_path / "out", f"dataset={name}", "split_seed=0,9", "export=true", *QUICK)
    results = outcome.results
    assert results.status.tolist() == ["ok", "ok"]
    assert set(results.metric) == {"roc_auc" if name in BINARY else "accuracy"}
    for key, own in zip(results.key, masks[[0, 9]], strict=True):
        written = pd.read_csv(outcome.out / "cells" / key / "predictions.csv").split
        assert np.array_equal([written == part for part in ("train", "val", "test")], own)
    assert pd.read_csv(outcome.out / "tables/comparison.csv").splits.tolist() == [2]


def test_a_benchmarks_split_and_metric_can_be_overridden(tmp_path):
    masks = write_platonov(tmp_path / "data/tolokers/raw", "tolokers")
    command = ["problem=inductive", "dataset=tolokers", *QUICK]
    for extra, metric in ([], "roc_auc"), (["problem.metric=accuracy"], "accuracy"):
        results = run(tmp_path / metric, *command, *extra).results
        assert results[["status", "metric"]].to_numpy().tolist() == [["ok", metric]]
    assert "Choose one from 0 to 9" in run(tmp_path / "out", *command, "split_seed=10").text
    status = run(tmp_path / "empty", "dataset=tolokers", "attack=none,pgd", "task=status")
    assert (pd.read_csv(status.out / "plan.csv").estimated_seconds > 0).tolist() == [True, True]

    drawn = Catalogued(source="tolokers", random_split=True)
    assert len(drawn.divide(drawn.load(tmp_path / "data")).train) == 12
    for dataset in (
        Catalogued(source="tolokers", split="public", largest_component=True),
        Files(
            path=tmp_path / "data/tolokers/raw/tolokers.npz", split="public", largest_component=True
        ),
    ):
        graph = dataset.load(tmp_path / "data")
        kept = graph.node_ids.astype(int)
        assert (kept.min(), graph.origin.doubts) == (2, ())
        assert parts(dataset.divide(graph, 3)) == [
            np.flatnonzero(m[kept]).tolist() for m in masks[3]
        ]


def test_a_pickle_in_a_benchmarks_file_is_refused(tmp_path, served, monkeypatch):  # noqa: F811
    monkeypatch.setattr(HeterophilousGraphDataset, "url", WebKB.url)
    served.mkdir()
    np.savez(served / "questions.npz", node_features=np.array([Payload(tmp_path / "ran")]))
    with pytest.raises(InputError, match="allow_pickle"):
        Catalogued(source="questions").load(tmp_path / "cache")
    assert not (tmp_path / "ran").exists()
    write_platonov(served, "questions")
    assert Catalogued(source="questions").load(tmp_path / "cache").num_nodes == 120


def test_arxiv_is_downloaded_and_read_with_its_split(tmp_path, served, monkeypatch):  # noqa: F811
    monkeypatch.setattr(catalogue, "OGB_URL", WebKB.url)
    dataset, cache = Catalogued(source="ogbn_arxiv"), tmp_path / "data"
    with pytest.raises(InputError, match=r"Fetch raw/edge.csv.gz.*arxiv.zip.*data/ogbn_arxiv"):
        dataset.load(cache)
    made, tables = write_arxiv(served / "arxiv")
    shutil.make_archive(served / "arxiv", "zip", served, "arxiv")
    with zipfile.ZipFile(served / "arxiv.zip", "a") as archive:
        archive.writestr("arxiv/split/time/split_dict.pt", pickle.dumps(Payload(tmp_path / "ran")))
    for _ in ("downloaded", "cached"):
        graph = dataset.load(cache)
        assert graph.structure_digest == made.structure_digest
        assert np.array_equal(graph.labels, made.labels)
        assert np.array_equal(graph.features.toarray(), tables["raw/node-feat"].astype("f4"))
        expected = [sorted(tables[f"split/time/{part}"]) for part in ("train", "valid", "test")]
        assert parts(dataset.divide(graph, 4)) == expected
    assert Files(path=served / "arxiv").load().digest == graph.digest
    results = run(tmp_path / "out", "dataset=ogbn_arxiv", "problem=node,inductive", *QUICK).results
    assert results[["status", "metric"]].to_numpy().tolist() == [["ok", "accuracy"]] * 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["node", "inductive"])
def test_public_splits_are_averaged_and_kept_apart_from_drawn_ones(tmp_path, problem):
    write_platonov(tmp_path / "data/roman_empire/raw", "roman_empire")
    command = ["dataset=roman_empire", f"problem={problem}", "split_seed=0,1,2", *QUICK]
    run(tmp_path / "public", *command, "dataset.split=public")
    run(tmp_path / "both", *command, "dataset.random_split=false,true")
    for name, splits in (("public", [3]), ("both", [3, 3])):
        assert pd.read_csv(tmp_path / name / "tables/comparison.csv").splits.tolist() == splits
