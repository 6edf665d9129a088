"""Pro-GNN's graphs by name. Every download goes to a server on loopback."""

import json
import shutil

import numpy as np
import pytest
import scipy.sparse as sp

from lfr.attacks import AttackContext, JointNettack, Published, deeprobust_engine
from lfr.core.errors import InputError
from lfr.data import Catalogued, Demo
from lfr.problems.node import NodeInstance
from lfr.store import Store
from tests.data.made_up_benchmark import CLEAN, POISONED, serving, write_site
from tests.helpers import random_graph, run, split_of

QUICK = ["backbone.epochs=3", "backbone.hidden=8", "paths.mirror=null"]


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with serving(tmp_path / "site", monkeypatch):
        yield tmp_path / "site"


def attacked(name, attack, cache, mirror=None):
    """The poisoned adjacency, and the split."""
    dataset = Catalogued(source=name, benchmark=attack.benchmark)
    graph = dataset.load(cache, mirror)
    split = dataset.divide(graph)
    attack.file(graph).fetch()
    return graph.flip(attack.perturb(AttackContext(NodeInstance(graph, split)))).adjacency, split


@pytest.mark.parametrize("name", ["cora", "citeseer", "polblogs", "cora_ml"])
def test_a_download_gives_the_files_graph_and_is_kept(tmp_path, site, name):
    graph, _ = write_site(site, name)
    expected = sp.load_npz(site / POISONED / f"meta/{name}_meta_adj_0.2.npz")
    for _ in ("downloaded", "kept"):
        adjacency, split = attacked(name, Published(rate=0.2), tmp_path / "data")
        assert (adjacency != expected).nnz == 0
        assert split.digest == split_of(graph).digest
        shutil.rmtree(site, ignore_errors=True)


@pytest.mark.parametrize("layout", ["clone", "two clones", "flat", "beside"])
def test_a_mirror_is_read(tmp_path, layout):
    _, targets = write_site(source := tmp_path / "source", "polblogs")
    expected = sp.load_npz(source / POISONED / "nettack/polblogs_nettack_adj_2.0.npz")
    root = tmp_path / "mirror"
    mirror = {"clone": root / "Pro-GNN", "beside": root / "pyg"}.get(layout, root)
    mirror.mkdir(parents=True)
    for part, clone, folder in (
        (CLEAN, "gnn-meta-attack", "npz"),
        (POISONED, "Pro-GNN", "poisoned"),
    ):
        for file in (source / part).glob("*/*"):
            place = {"flat": root, "beside": root / folder}.get(
                layout, root / clone / file.parent.name
            )
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place)
    adjacency, split = attacked("polblogs", Published(flips=2), tmp_path / "data", mirror)
    assert (adjacency != expected).nnz == 0
    assert split.test.tolist() == targets


def test_a_download_that_is_no_graph_is_not_kept(tmp_path, site):
    write_site(site, "cora")
    (site / CLEAN / "data/cora.npz").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match=r"cora\.npz.*paths\.mirror"):
        attacked("cora", Published(), tmp_path / "data")
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


@pytest.mark.parametrize("fault", ["rate", "order", "size", "split", "targets"])
def test_a_file_that_belongs_to_another_graph_or_level_is_refused(tmp_path, site, fault):
    write_site(site, "cora")
    path = site / POISONED / "meta/cora_meta_adj_0.1.npz"
    adjacency = sp.load_npz(path.with_name("cora_meta_adj_0.2.npz") if fault == "rate" else path)
    nodes = {"order": np.arange(90)[::-1], "size": np.arange(80)}.get(fault, np.arange(90))
    sp.save_npz(path, adjacency[nodes][:, nodes])
    splits = site / POISONED / "splits/cora_prognn_splits.json"
    if fault == "split":
        splits.write_text(json.dumps({"idx_train": [0, 1], "idx_val": [2, 3], "idx_test": [4, 5]}))
    if fault == "targets":
        shutil.copy(site / POISONED / "nettack/cora_nettacked_nodes.json", splits)
    with pytest.raises(InputError, match="Replace or delete") as refusal:
        attacked("cora", Published(), tmp_path / "data")
    assert "attack." not in str(refusal.value).replace("gnn-meta-attack", "")


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("dataset=demo", "attack=precomputed"),
        ("dataset=wisconsin", "polblogs"),
        ("dataset=cora_ml attack.flips=1", "polblogs"),
        ("dataset=cora dataset.split=public", "dataset.split"),
        ("dataset=cora dataset.benchmark=nettack", "attack.flips"),
        ("dataset=cora attack.rate=0.3", "0.25"),
        ("dataset=cora attack.mode=evasion defense=svd tuning.attacked=true", "validation"),
    ],
)
def test_a_wrong_pairing_is_refused(tmp_path, site, command, named):
    write_site(site, "cora")
    outcome = run(tmp_path / "out", "attack=published", *QUICK, *command.split())
    assert outcome.status == 2
    assert named in outcome.text.partition("Error")[2]


@pytest.mark.slow
def test_the_clean_result_has_the_attacks_graph_and_scored_nodes(tmp_path, site):
    graph, targets = write_site(site, "cora")
    command = ["dataset=cora", "attack=none,published", *QUICK]
    run(tmp_path / "out", *command, "attack.rate=0,0.1")
    results = run(tmp_path / "out", *command, "attack.flips=1").results
    rows = Store(tmp_path / "out").results("rows")
    tested = sorted((row.settings["dataset.benchmark"], row.tested) for row in rows)
    assert tested == 3 * [("metattack", len(split_of(graph).test))] + 2 * [
        ("nettack", len(targets))
    ]
    assert results.variant.nunique() == 5  # the two clean results are not averaged
    unflipped = results[(results["dataset.benchmark"] == "metattack") & (results.flips == 0)]
    assert (len(unflipped), unflipped.accuracy.nunique()) == (2, 1)


def test_a_missing_file_skips_its_cells_until_it_is_there(tmp_path, site):
    write_site(site, "cora", rates=[0.1])
    command = ["dataset=cora", "attack=published", "attack.rate=0.1,0.2", *QUICK]
    outcome = run(tmp_path / "out", *command)
    assert outcome.status == 0
    assert outcome.results.set_index("attack.rate").status.to_dict() == {0.1: "ok", 0.2: "skipped"}
    assert "cora_meta_adj_0.2.npz" in outcome.results.reason.dropna().item()
    write_site(site, "cora", rates=[0.2])
    assert run(tmp_path / "out", *command).results.status.tolist() == ["ok", "ok"]
    assert not (tmp_path / "out/older.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cora", "citeseer", "polblogs", "pubmed"])
def test_the_real_graphs_are_deeprobusts(tmp_path, site, beside_mirror, name):
    """The splits are made up, as the mirror need not have them."""
    pytest.importorskip("deeprobust")
    (root := tmp_path / "theirs").mkdir()
    for file in (*beside_mirror.glob("npz/*"), *beside_mirror.glob("*/PubMed/raw/*")):
        shutil.copyfile(file, root / file.name)
    if not [*root.glob(f"*{name}*")]:
        pytest.skip(f"the mirror lacks {name}")
    theirs = deeprobust_engine.load("data", "dataset").Dataset(str(root), name, seed=0)
    parts = {f"idx_{p}": getattr(theirs, f"idx_{p}").tolist() for p in ("train", "val", "test")}
    (site / POISONED / "splits").mkdir(parents=True)
    (site / POISONED / f"splits/{name}_prognn_splits.json").write_text(json.dumps(parts))
    graph = Catalogued(source=name, benchmark="metattack").load(tmp_path / "data", beside_mirror)
    assert (sp.triu(graph.adjacency) != sp.triu(theirs.adj, 1)).nnz == 0
    assert np.array_equal(graph.labels, theirs.labels)
    assert name == "polblogs" or (graph.features != sp.csr_array(theirs.features)).nnz == 0


def test_the_degree_rule_gives_coras_published_targets(tmp_path, beside_mirror):
    datasets = [
        Catalogued(source="cora", benchmark="nettack"),
        Catalogued(source="cora", benchmark="metattack", degree_above=10),
    ]
    splits = [one.divide(one.load(tmp_path, beside_mirror)) for one in datasets]
    assert splits[0].digest == splits[1].digest
    assert len(splits[0].test) == 83


@pytest.mark.slow
def test_nettack_in_turn_is_deeprobusts():
    pytest.importorskip("deeprobust")
    graph = random_graph(1, nodes=80, degree=6)
    split = Demo(degree_above=9).divide(graph)
    assert 3 < len(split.test) < 40
    context = AttackContext(NodeInstance(graph, split))
    ours, theirs = (
        JointNettack(flips=2, degree_test=False, engine=engine).perturb(context)
        for engine in ("native", "deeprobust")
    )
    assert ours.pairs.tolist() == theirs.pairs.tolist()
    assert len(split.test) < len(ours) <= 2 * len(split.test)
    assert np.isin(ours.pairs, split.test).any(1).all()


def test_the_clean_result_has_the_targets_of_nettack_in_turn(tmp_path):
    dataset = Demo()
    graph = dataset.load()
    count = (graph.degrees[dataset.divide(graph).test] > 10).sum()
    run(tmp_path / "out", "attack=none", *QUICK)
    results = run(tmp_path / "out", "attack=none,nettack_joint", *QUICK).results
    assert sorted(row.tested for row in Store(tmp_path / "out").results("rows")) == [
        count,
        count,
        480,
    ]
    assert results.variant.nunique() == 3
    outcome = run(tmp_path / "out", "attack=nettack_joint", "dataset.degree_above=500")
    assert (outcome.status, "dataset.degree_above" in outcome.text) == (2, True)
