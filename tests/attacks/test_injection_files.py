"""Someone else's attack that adds nodes or changes features."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from lfr.attacks import AttackContext, Precomputed
from lfr.core.errors import InputError
from lfr.core.graph import Flips
from lfr.data import Files
from lfr.data.matrices import write_graph
from lfr.problems.node import NodeInstance
from lfr.threats import FeatureChange, Injection
from tests.data.test_npz_and_splits import Payload
from tests.helpers import dense, random_graph, run, split_of, star_flips

GRAPH = random_graph(0)
NEW = np.random.default_rng(0).normal(size=(3, 30)).astype("f4")
INJECTION = Injection(NEW, [(4, 60), (9, 60), (9, 61), (60, 61)])  # the last node has no edge
LARGER = INJECTION.apply(GRAPH)


def read(path, graph=GRAPH, **settings):
    attack, problem = Precomputed(path=path, **settings), NodeInstance(graph, split_of(graph))
    made = attack.perturb(AttackContext(problem))
    assert not attack.threat_model(problem).violation(made, graph)
    return made


def saved(path, graph=LARGER, **arrays):
    np.savez(path, **{"edges": graph.edges, "x": graph.features.toarray()} | arrays)
    return path


@pytest.mark.parametrize(
    "made",
    [
        star_flips(GRAPH, 0, 5),
        Flips([(0, 1)], [(2, GRAPH.features[[2]].indices[0]), (5, 7)]),
        FeatureChange(np.array([(0, 1), (7, 2)]), np.array([0.25, -3], "f4")),
        INJECTION,
        Injection(NEW, [(4, 60), (0, 1), GRAPH.edges[5]]),
    ],
)
def test_a_written_graph_reads_back(tmp_path, made):
    with (tmp_path / "poisoned.npz").open("wb") as file:
        write_graph(made.apply(GRAPH), file)
    again = read(tmp_path / "poisoned.npz")
    assert (type(again), len(again)) == (type(made), len(made))
    assert again.apply(GRAPH).digest == made.apply(GRAPH).digest


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["node", "inductive"])
@pytest.mark.parametrize("attack", ["random", "feature_random", "injection_random"])
def test_a_cells_export_scores_what_the_cell_did(tmp_path, attack, problem):
    x = GRAPH.features.toarray() + np.random.default_rng(0).random((60, 30))
    path = saved(tmp_path / "clean.npz", GRAPH, x=x, y=GRAPH.labels)
    command = ["dataset=files", f"dataset.path='{path}'", "dataset.scale_features=standardize"]
    command += [f"problem={problem}", "backbone.epochs=10", "attack.mode=evasion"]
    first = run(
        tmp_path / "first", *command, f"attack={attack}", "attack.nodes=4", "attack.edges=3"
    )
    folder = first.out / "cells" / first.results.key[0]
    command += ["attack=precomputed"]
    second = run(tmp_path / "second", *command, f"attack.path='{folder}/poisoned.npz'")
    again = second.out / "cells" / second.results.key[0]
    for name in ("predictions.csv", "flips.csv"):
        old, new = (sorted((f / name).read_text().splitlines()) for f in (folder, again))
        assert old == new
        assert len(old) > 2
    if attack != "random":
        refused = run(tmp_path / "third", *command, f"attack.path='{folder}/flips.csv'")
        assert "Use the poisoned.npz" in refused.text


def test_the_layouts_of_gia_hao_and_grb(tmp_path):
    y = torch.tensor(GRAPH.labels)[:, None]
    torch.save(Data(dense(LARGER.features), LARGER.edge_index(), y=y), tmp_path / "gia.pt")
    sp.save_npz(tmp_path / "rows.npz", LARGER.adjacency[60:])
    sp.save_npz(tmp_path / "whole.npz", LARGER.adjacency)
    np.save(tmp_path / "pairs.npy", INJECTION.pairs)
    np.save(tmp_path / "features.npy", NEW)
    found = [read(tmp_path / "gia.pt")]
    for name in ("rows.npz", "whole.npz", "pairs.npy"):
        found.append(read(tmp_path / name, features_file=tmp_path / "features.npy"))
        with pytest.raises(InputError, match="features are missing"):
            read(tmp_path / name)
    assert {made.apply(GRAPH).digest for made in found} == {LARGER.digest}

    attack = Precomputed(path=tmp_path / "rows.npz", features_file=tmp_path / "features.npy")
    before = attack.identity()
    np.save(tmp_path / "features.npy", NEW[:, :5])
    assert attack.identity() != before
    with pytest.raises(InputError, match=r"shape \(3, 5\). Give 30 columns"):
        attack.check(GRAPH)
    (tmp_path / "adj.pkl").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    with pytest.raises(InputError, match="is a pickle"):
        read(tmp_path / "adj.pkl")
    assert not (tmp_path / "ran").exists()


def test_features_on_another_scale_are_not_taken_for_an_attack(tmp_path):
    x, flipped = GRAPH.features.toarray(), GRAPH.flip(star_flips(GRAPH, 0, 5))
    normalised = x / x.sum(1, keepdims=True)
    with pytest.raises(InputError, match=r"add: dataset\.scale_features=row"):
        read(saved(tmp_path / "a.npz", x=np.vstack([normalised, NEW])))
    with pytest.raises(InputError, match="old nodes' features differ"):
        read(saved(tmp_path / "a.npz", x=np.vstack([3 * x, NEW])))
    with pytest.raises(InputError, match=r"add: attack\.features_file=none"):
        read(saved(tmp_path / "b.npz", flipped, x=normalised))
    assert len(read(tmp_path / "b.npz", features_file="none")) == 5
    with pytest.raises(InputError, match=r"add: attack\.min_shared=0"):
        read(saved(tmp_path / "c.npz", GRAPH, x=normalised / 2))
    with pytest.raises(InputError, match=r"add: dataset\.scale_features=row"):
        read(saved(tmp_path / "c.npz", GRAPH, x=normalised))
    assert len(read(tmp_path / "c.npz", min_shared=0)) == (x != normalised).sum()
    with pytest.raises(InputError, match="NaN"):
        read(saved(tmp_path / "d.npz", x=np.vstack([x, NEW * np.nan])))
    rounded = saved(tmp_path / "e.npz", flipped, x=x * (1 + 2e-7))
    assert (len(read(rounded)), Precomputed(path=rounded).also_reads(GRAPH)) == (5, {})
    assert Precomputed(path=tmp_path / "c.npz", min_shared=0).also_reads(GRAPH)


def test_raw_features_are_scaled_as_the_datasets_were(tmp_path):
    path = saved(tmp_path / "clean.npz", GRAPH, y=GRAPH.labels)
    graph, x = Files(path=path, scale_features="standardize").load(), GRAPH.features.toarray()
    assert not len(read(path, graph))
    injected = read(saved(tmp_path / "larger.npz"), graph).x.toarray()
    np.testing.assert_allclose(injected, (NEW - x.mean(0)) / x.std(0), atol=1e-4)
    with pytest.raises(InputError, match=r"before or after dataset\.scale_features"):
        read(saved(tmp_path / "new.npz", x=NEW), graph)
