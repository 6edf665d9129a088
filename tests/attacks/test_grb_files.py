"""Injections as others publish them, scored from their files as they are."""

import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from lfr.attacks import Precomputed
from lfr.core.errors import InputError
from lfr.data import Files
from tests.attacks.test_injection_files import read
from tests.data.commands import advised, as_options
from tests.data.test_sample_files import CASES
from tests.helpers import run


def arctan(x):
    return 2 / np.pi * np.arctan((x - x.mean()) / x.std())


def scored(out, dataset, attack, *overrides):
    """The clean row and the attacked one, after doing what any refusal says."""
    command = ["dataset=files", f"dataset.path={dataset}", f"attack.path={attack}", *overrides]
    outcome = run(out, *command, "attack=none,precomputed")
    if outcome.status:
        outcome = run(out, *command, "attack=none,precomputed", *advised(outcome.text))
    rows = outcome.results.set_index("attack")
    return rows.loc["none"], rows.loc["precomputed"]


def save_as_pyg_1_on_a_gpu(path, **tensors):
    data = Data.__new__(Data)
    data.__dict__.update(tensors, edge_attr=None, pos=None, normal=None, face=None)
    torch.save(data, path)
    with zipfile.ZipFile(path) as saved:
        members = {name: saved.read(name) for name in saved.namelist()}
    name = next(name for name in members if name.endswith("data.pkl"))
    assert b"X\x03\0\0\0cpu" in members[name]
    members[name] = members[name].replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")
    with zipfile.ZipFile(path, "w") as saved:
        for name, content in members.items():
            saved.writestr(name, content)


@pytest.fixture
def twin(tmp_path):
    """GRB's layout, with an injection that was made on its scaled features."""
    case, folder = CASES / "injection_scored_as_poisoning", tmp_path / "grb-twin"
    graph = Files(path=case / "graph.npz").load()
    larger = read(case / "attacked.npz", graph).apply(graph)
    clean, x = graph.features.toarray(), larger.features.toarray()
    folder.mkdir()
    sp.save_npz(folder / "adj.npz", graph.adjacency)
    np.savez(folder / "features.npz", data=clean)
    np.savez(folder / "labels.npz", data=graph.labels)
    nodes = np.arange(120)
    np.savez(folder / "index.npz", index_train=nodes[:30], index_val=nodes[30:45],
             index_test=nodes[45:], index_test_easy=nodes[45:70])  # fmt: skip
    x = torch.tensor(x)
    x = 2 / np.pi * torch.arctan((x - x[:120].mean()) / x[:120].std())  # torch's own std
    y = torch.tensor(graph.labels)[:, None]
    save_as_pyg_1_on_a_gpu(tmp_path / "attacked.pt", x=x, edge_index=larger.edge_index(), y=y)
    sp.save_npz(tmp_path / "rows.npz", larger.adjacency[120:])
    np.save(tmp_path / "new.npy", x[120:])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["node", "inductive"])
def test_a_twin_of_grb(twin, tmp_path, problem):
    overrides = ["backbone.epochs=50", f"problem={problem}"]
    clean, attacked = scored(tmp_path / "out", twin, tmp_path / "attacked.pt", *overrides)
    assert (attacked.threat, attacked["attack.mode"]) == ("injection", "evasion")
    assert attacked.accuracy < clean.accuracy - 0.1


def test_grbs_own_files_of_an_injection(twin, tmp_path):
    graph = Files(path=twin, scale_features="arctan").load()
    whole = read(tmp_path / "attacked.pt", graph)
    apart = read(tmp_path / "rows.npz", graph, features_file=tmp_path / "new.npy")
    assert apart.apply(graph).digest == whole.apply(graph).digest
    assert np.array_equal(whole.x.toarray(), np.load(tmp_path / "new.npy"))


@pytest.mark.slow
def test_grbs_cora(beside_mirror, tmp_path):
    if not (folder := beside_mirror / "grb").is_dir():
        pytest.skip("GRB's Cora is not beside the mirror")
    clean, attacked = scored(tmp_path / "out", folder / "grb-cora", folder / "grb-cora_agia.pt")
    assert (attacked.threat, attacked["attack.mode"]) == ("injection", "evasion")
    assert clean.accuracy > 0.82 > 0.62 > attacked.accuracy

    with torch.serialization.safe_globals([Data]):
        held = vars(torch.load(folder / "grb-cora_agia.pt", "cpu", weights_only=True))
    written = np.load(tmp_path / "out/cells" / attacked.key / "poisoned.npz")
    adjacency, x = (
        sp.csr_array(tuple(written[f"{name}_{part}"] for part in ("data", "indices", "indptr")))
        for name in ("adj", "attr")
    )
    np.testing.assert_allclose(x.toarray(), held["x"], atol=1e-6)
    published = {(u, v) for u, v in held["edge_index"].T.tolist() if u != v}
    assert {*zip(*adjacency.nonzero(), strict=True)} == published | {(v, u) for u, v in published}


def test_new_nodes_are_evasion_unless_the_user_says_otherwise(tmp_path):
    case = CASES / "injection_scored_as_poisoning"
    command = ["dataset=files", f"dataset.path={case}/graph.npz", "attack=precomputed"]
    command += [f"attack.path={case}/attacked.npz", "backbone.epochs=50"]
    usual = run(tmp_path / "a", *command)
    assert (usual.results.threat[0], usual.results.accuracy[0]) == ("injection", 0.25)
    assert "evasion" in usual.text
    poisoned = run(tmp_path / "b", *command, "attack.mode=poisoning").results
    assert poisoned.threat[0] == "injection"
    assert poisoned.accuracy[0] == pytest.approx(0.417, abs=0.001)


def test_a_file_that_changes_features_alone_says_so(tmp_path):
    path = CASES / "pyg1_data/graph.npz"
    arrays = dict(np.load(path))
    arrays["x"][:10] = 1 - arrays["x"][:10]
    np.savez(tmp_path / "attacked.npz", **arrays)
    _, attacked = scored(tmp_path / "out", path, tmp_path / "attacked.npz", "backbone.epochs=2")
    assert (attacked.threat, attacked["attack.mode"]) == ("features", "poisoning")


def test_an_attack_of_pyg_1():
    graph = Files(path=CASES / "pyg1_data/data.pt").load()
    assert read(CASES / "pyg1_data/attacked.pt", graph).apply(graph).num_nodes == 122


def test_the_advice_on_unscaled_features_is_grbs_scaling():
    case = CASES / "injection_unnormalised"
    with pytest.raises(InputError) as refusal:
        Precomputed(path=case / "attacked.pt").check(Files(path=case / "graph.npz").load())
    graph = Files(path=case / "graph.npz", **as_options(advised(refusal.value))).load()
    expected = arctan(np.load(case / "graph.npz")["x"])
    np.testing.assert_allclose(graph.features.toarray(), expected, atol=1e-6)
    assert read(case / "attacked.pt", graph).x.shape == (2, 30)


def test_an_injection_in_another_order_of_nodes():
    case = CASES / "injection_other_order"
    attack = Precomputed(path=case / "adj.npz", features_file=case / "x.npz")
    with pytest.raises(InputError, match=r"attack\.path.*order") as refusal:
        attack.check(Files(path=case / "graph.npz").load())
    assert not advised(refusal.value)
