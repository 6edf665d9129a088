import logging
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from omegaconf import OmegaConf
from torch_geometric.data import Data

from lfr import api
from lfr.attacks import AttackContext, Precomputed
from lfr.core.errors import InputError
from lfr.data import Files
from lfr.data.options import override
from lfr.defenses import NoDefense
from lfr.models import GCN
from lfr.problems.node import NodeInstance
from tests.data.commands import advised, as_options, following_advice
from tests.data.layouts import WRITERS, Truth, as_tables
from tests.data.test_tables import SAMPLE, edited
from tests.helpers import dense, run, split_of, star_flips

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_random_graphs_load_as_themselves_after_any_advice(tmp_path, writer):
    refused = 0
    for seed in range(150 if writer is as_tables else 25):
        rng, folder = np.random.default_rng(seed), tmp_path / str(seed)
        folder.mkdir()
        truth = Truth.drawn(rng)
        written = writer(truth, folder, rng)
        dataset, refusals = following_advice(written.path)
        refused += bool(refusals)
        graph = dataset.load()
        position = {node: index for index, node in enumerate(written.ids.astype(str))}
        nodes = np.array([position[node] for node in graph.node_ids])
        assert sorted(np.sort(nodes[graph.edges]).tolist()) == truth.edges.tolist(), seed
        assert len({*zip(graph.labels, truth.y[nodes], strict=True)}) == graph.num_classes == 3
        assert graph.has_features == written.has_features
        if written.has_features:
            assert sorted(graph.features.toarray().T.tolist()) == sorted(truth.x[nodes].T.tolist())
        assert bool(graph.origin.splits) == written.has_split
        if written.has_split:
            split = dataset.divide(graph)
            for part, members in enumerate((split.train, split.val, split.test)):
                assert sorted(nodes[members]) == np.flatnonzero(truth.parts == part).tolist()
    assert 0 < refused < 100 if writer is as_tables else refused == 0


@pytest.mark.parametrize("writer", WRITERS)
def test_damaged_files_never_end_in_a_traceback(tmp_path, writer):
    refused = 0
    for seed in range(40):
        rng, folder = np.random.default_rng(seed), tmp_path / str(seed)
        folder.mkdir()
        written = writer(Truth.drawn(rng), folder, rng)
        file = rng.choice(sorted(path for path in folder.rglob("*") if path.is_file()))
        content = file.read_bytes()
        start = rng.integers(len(content))
        patch = rng.choice([b"", b'"', b"\n", b"\xff\x00", b",,"])
        file.write_bytes(content[:start] + patch + content[start + rng.choice([0, 3, 10**6]) :])
        try:
            dataset = Files(path=written.path)
            dataset.divide(dataset.load())
        except InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    "name", ["a b", "it's", "$(x) `y`", 'say "hi"', "${z}", "0", "a\\", "é,[]"]
)
def test_a_printed_override_reaches_the_program_as_the_same_text(name):
    typed = override("dataset.ignore_columns", (name,))
    passed = subprocess.run(["sh", "-c", f"printf %s {typed}"], capture_output=True, check=True)
    options = OmegaConf.create(as_options([passed.stdout.decode()]))
    assert OmegaConf.to_container(options, resolve=True) == {"ignore_columns": [name]}


def test_one_refusal_settles_a_file_with_many_doubts(tmp_path):
    def untidy(text):
        table = text.replace(",,", ",?,").replace(",", ";").replace("0.", "0,")
        return table.replace("label", "topic").replace("\n", ";some text\n")

    folder = edited(tmp_path, untidy, ["nodes.csv"])
    command = ["dataset=files", f"dataset.path={folder}", "backbone.epochs=2"]
    outcome = run(tmp_path / "out", *command, *advised(run(tmp_path / "out", *command).text))
    assert outcome.results.data.tolist() == [Files(path=SAMPLE).load().digest[:12]]


@pytest.mark.parametrize("rows", [(1, 2), (3, 30), (64,)])
@pytest.mark.parametrize("layout", ["{0},{1},{2}", "{0},{2},{1}"])
def test_stray_quotes_are_an_error_of_their_row(tmp_path, rows, layout):
    def noted(text):
        lines = [line.split(",") for line in text.splitlines()]
        notes = ['"x' if index in rows else "x" for index in range(len(lines))]
        return "\n".join(
            layout.format(*line, note) for line, note in zip(lines, notes, strict=True)
        )

    with pytest.raises(InputError, match=f"row {rows[0] + 1}: a quotation mark"):
        Files(path=edited(tmp_path, noted, ["edges.csv"])).load()


def test_ids_in_an_unnamed_column_and_coordinates_beside_a_label(tmp_path):
    def change(text):
        return text.replace("id,", ",", 1).replace("empire,novelty", "x,y")

    graph = Files(path=edited(tmp_path, change, ["nodes.csv"])).load()
    assert graph.digest == Files(path=SAMPLE).load().digest


def test_a_label_file_may_leave_nodes_out_but_a_zero_needs_a_meaning(tmp_path, caplog):
    (tmp_path / "labels.txt").write_text("".join(f"{i} {i % 2}\n" for i in range(8)))
    (tmp_path / "edges.txt").write_text("0 1 5\n1 9 5\n2 3 0\n")
    with pytest.raises(InputError, match=r"row 3:.*third column"):
        Files(path=tmp_path).load()
    assert following_advice(tmp_path)[0].load().edges.tolist() == [[0, 1], [1, 8], [2, 3]]
    assert "'9'" in caplog.text
    (tmp_path / "edges.txt").write_text("# source target weight\n0 1 5\n1 9 5\n2 3 0\n")
    graph = Files(path=tmp_path).load()
    assert (graph.edges.tolist(), graph.labels[8]) == ([[0, 1], [1, 8]], -1)


def tensors_of(graph, **more):
    fields = {"x": dense(graph.features), "edge_index": graph.edge_index()}
    return fields | {"y": torch.tensor(graph.labels)} | more


def saved(tmp_path, content, name="g.pt"):
    torch.save(content, tmp_path / name)
    return tmp_path / name


def test_split_seed_chooses_among_a_files_splits_in_the_api_too(graph, tmp_path, caplog):
    parts = torch.arange(60)[:, None].add(torch.arange(4)) // 3 % 4
    data = Data(**tensors_of(graph, train_mask=parts == 0, val_mask=parts == 1, pos=parts))
    dataset = Files(path=saved(tmp_path, data))
    with caplog.at_level(logging.INFO, "lfr"):
        loaded = dataset.load()
    assert "left unused: 'pos'" in caplog.text
    assert loaded.digest == graph.digest
    for seed in (0, 3):
        split = dataset.divide(loaded, seed)
        assert split.train.tolist() == np.flatnonzero(parts[:, seed] == 0).tolist()
        result = api.defend(data, NoDefense(), GCN(epochs=2), split_seed=seed)
        right = (result.predictions == data.y)[parts[:, seed] > 1]
        assert result.test_accuracy == pytest.approx(right.float().mean())
    with pytest.raises(InputError, match="hold 4 splits"):
        dataset.divide(loaded, 4)
    in_a_file_of_its_own = Files(path=dataset.path, split=dataset.path)
    assert in_a_file_of_its_own.divide(graph, 3).digest == split.digest


def test_the_largest_component_keeps_each_nodes_part_and_each_edges_ends(graph, tmp_path):
    ends = graph.edge_index()
    ends = torch.cat([ends[:, (ends >= 5).all(0)], torch.tensor([[0], [1]])], 1)
    masks = {"train_idx": torch.arange(10), "valid_idx": torch.arange(10, 20)}
    path = saved(tmp_path, tensors_of(graph, edge_index=ends, **masks))
    dataset = Files(path=path, largest_component=True)
    kept = dataset.load()
    assert kept.node_ids[dataset.divide(kept).train].tolist() == [*"56789"]
    assert kept.origin.ends.tolist() == [*(ends.T[:-1] - 5).tolist(), [-1, -1]]
    assert kept.with_labels_of(np.arange(3)).origin is None


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"train_mask": torch.arange(60) < 9}, "both training and validation"),
        ({"train_idx": torch.arange(9), "val_idx": torch.tensor([60])}, "nodes from 0 to 59"),
        ({k: torch.arange(3) for k in ("train_idx", "val_idx", "test_idx")}, "node 0 is a test"),
        ({"y": torch.ones(60, 3)}, "not one-hot|several labels"),
        ({"y": torch.arange(60) % 2 * 2 - 1}, "-1 and 1"),
        ({"edge_weight": torch.ones(3)}, "one weight per edge"),
        ({"edge_index": torch.tensor([[1, 2, 3], [2, 3, 60]])}, "count from 1"),
        ({"edge_index": torch.tensor([[1, 2, 3], [2, 3, 4.5]])}, "whole indices"),
        (
            {"x": None, "feat": torch.ones(60, 2), "features": torch.ones(60, 3)},
            "'features', 'feat'",
        ),
        ({"x": torch.ones(60, 2, dtype=torch.complex64)}, "real numbers"),
    ],
)
def test_files_and_the_api_refuse_in_the_same_words(graph, tmp_path, more, message):
    tensors = {name: t for name, t in tensors_of(graph, **more).items() if t is not None}
    np.savez(tmp_path / "g.npz", **{name: tensor.numpy() for name, tensor in tensors.items()})
    for path in (saved(tmp_path, tensors), tmp_path / "g.npz"):
        with pytest.raises(InputError, match=message) as refusal:
            Files(path=path).load()
        if advised(refusal.value):
            assert following_advice(path)[0].load().num_edges == graph.num_edges
    with pytest.raises(InputError, match=message):
        api.defend(Data(**tensors), NoDefense())


def test_scaled_features(graph, tmp_path):
    x = torch.cat([torch.rand(60, 3).double(), torch.full((60, 1), 0.1)], 1)
    x[:, 0] += 1.7e12
    path = saved(tmp_path, tensors_of(graph, x=x))
    standard = Files(path=path, scale_features="standardize").load().features.toarray()
    assert standard.mean(0) == pytest.approx([0] * 4, abs=1e-6)
    assert standard.std(0) == pytest.approx([1, 1, 1, 0], abs=1e-6)
    ranged = Files(path=path, scale_features="outsized").load().features.toarray()
    assert (ranged[:, 0].min(), ranged[:, 0].max()) == (0, 1)
    assert ranged[:, 1:] == pytest.approx(x[:, 1:].numpy())
    rows = (
        Files(path=path, scale_features="row", trusted_columns=["feature_0"])
        .load()
        .features.toarray()
    )
    assert rows == pytest.approx((x / x.sum(1, keepdim=True)).numpy())


def test_an_attack_in_every_form_gives_the_same_flips(graph, tmp_path):
    flips = star_flips(graph, 0, 30)
    poisoned, pairs = graph.flip(flips), torch.tensor(flips.pairs)
    matrix = dense(poisoned.adjacency)
    contents = [matrix, matrix.to_sparse(), matrix.to_sparse_csr(), poisoned.edge_index()]
    contents += [Data(**tensors_of(poisoned)), {"mod": matrix}, {"flips": pairs}]
    paths = [saved(tmp_path, content, f"{i}.pt") for i, content in enumerate(contents)]
    np.save(tmp_path / "a.npy", poisoned.edges)
    np.savez(tmp_path / "a.npz", edge_index=poisoned.edges.T)
    np.savetxt(tmp_path / "a.txt", poisoned.edges, "%d")
    table = pd.DataFrame(flips.pairs, columns=["source", "target"])
    changes = np.where(graph.has_edges(flips.pairs), "delete", "insert")
    table.assign(change=changes).to_csv(tmp_path / "a.csv")
    attacks = [Precomputed(path=path) for path in (*paths, *tmp_path.glob("a.*"))]

    table.to_csv(tmp_path / "bare.csv", index=False)
    for path in (tmp_path / "bare.csv", saved(tmp_path, pairs)):
        with pytest.raises(InputError, match="list of flips") as refusal:
            Precomputed(path=path).check(graph)
        attacks.append(Precomputed(path=path, **as_options(advised(refusal.value))))
    for attack in attacks:
        found = attack.perturb(AttackContext(NodeInstance(graph, split_of(graph))))
        assert sorted(found.pairs.tolist()) == sorted(flips.pairs.tolist()), attack.path

    table.assign(change="insert").to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="clean graph"):
        Precomputed(path=tmp_path / "a.csv").check(graph)
    sp.save_npz(tmp_path / "a.npz", poisoned.adjacency[::-1, ::-1].tocsr())
    with pytest.raises(InputError, match="another order"):
        Precomputed(path=tmp_path / "a.npz").check(graph)


def test_exported_flips_are_read_back_by_id(tmp_path):
    folder = edited(tmp_path, lambda text: text.replace("p0", "=p0"))
    command = ["dataset=files", f"dataset.path={folder}", "backbone.epochs=5"]
    made = run(tmp_path / "a", *command, "attack=random", "attack.rate=0.3")
    flips = made.out / "cells" / made.results.key[0] / "flips.csv"
    command += ["attack=precomputed", f"attack.path={flips}"]
    read = run(tmp_path / "b", *command)
    again = read.out / "cells" / read.results.key[0] / "flips.csv"
    assert sorted(again.read_text().split()) == sorted(flips.read_text().split())


def test_a_list_by_id_is_applied_anew_when_only_the_ids_change(tmp_path):
    (tmp_path / "flips.csv").write_text("source,target\np01,p35\n")
    command = ["dataset=files", f"dataset.path={tmp_path}/graph", "backbone.epochs=2"]
    command += ["attack=precomputed", f"attack.path={tmp_path}/flips.csv", "attack.holds=flips"]
    folder = edited(tmp_path, str)
    before = run(tmp_path / "out", *command).results
    for file in folder.glob("*.csv"):
        swapped = file.read_text().replace("p35", "#").replace("p36", "p35").replace("#", "p36")
        file.write_text(swapped)
    after = run(tmp_path / "out", *command).results
    assert after.data.tolist() == before.data.tolist()
    assert after.key.tolist() != before.key.tolist()


def test_a_graph_without_edges_gets_a_warning(tmp_path, caplog):
    folder = edited(tmp_path, lambda text: text.partition("\n")[0], ["edges.csv"])
    assert Files(path=folder).load().num_edges == 0
    assert "has no edge" in caplog.text
