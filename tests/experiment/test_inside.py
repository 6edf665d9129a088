"""`api.cell` gives what a row came from, in one node order, or says why it cannot."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from lfr import api
from lfr.core.errors import InputError
from lfr.defenses import Defense
from lfr.experiment import schema, stored
from lfr.report.frame import tidy
from lfr.report.training import training_chart
from lfr.report.variants import Results
from tests.helpers import PLUG_INS, ROOT, TINY, dense_normalized, every, run
from tests.problems.collections import small_graphs, tu_texts, write_tu

DEFENSES = every("defense")
SHORT = ["defense.votes=10", "defense.samples=10", "defense.steps=1", "defense.rank=10"]
SHORT += ["defense.d=10", "defense.threshold=0.02", f"--config-dir={PLUG_INS}"]
NEW_NODES = ["problem=inductive", "problem.train_per_class=5", "problem.val_per_class=5"]
SETTINGS = {
    "poisoning": ["attack.mode=poisoning"],
    "evasion": ["attack.mode=evasion"],
    "inductive": NEW_NODES,
}


def opened(out, *overrides):
    outcome = run(out, *TINY, "export=true", *overrides)
    assert outcome.status == 0, outcome.text
    (row,) = outcome.results.itertuples()
    return row, api.cell(out, row.key) if row.status == "ok" else None


def accuracy(logits, data):
    return (logits.argmax(1) == data.y)[data.test_mask].double().mean().item()


def pairs(data):
    return {frozenset(data.node_ids[end] for end in pair) for pair in data.edge_index.T.tolist()}


def check(row, cell):
    """The model and the logits give the row, and the embeddings give the logits of a GCN."""
    assert accuracy(cell.model(cell.attacked), cell.attacked) == pytest.approx(row.accuracy)
    assert accuracy(cell.logits, cell.data) == pytest.approx(row.accuracy)
    if row.defense == "none":
        size = cell.attacked.num_nodes
        edges = tuple(cell.attacked.edge_index)
        a_hat = dense_normalized(torch.zeros(size, size).index_put(edges, torch.tensor(1.0)))
        first, last = cell.model.network.convs
        x = torch.eye(size) if cell.attacked.x is None else cell.attacked.x
        hidden = (a_hat @ x @ first.weight[0] + first.bias[0]).relu()
        torch.testing.assert_close(cell.embeddings, hidden[: cell.data.num_nodes])
        logits = a_hat @ hidden @ last.weight[0] + last.bias[0]
        torch.testing.assert_close(cell.logits, logits[: cell.data.num_nodes])


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", DEFENSES)
def test_the_model_of_every_defense_gives_its_rows_accuracy(tmp_path, name, setting):
    command = [*SHORT, f"defense={name}", "attack=random", "attack.rate=0.3", *SETTINGS[setting]]
    row, cell = opened(tmp_path, *command, "backbone.lr=0.1")
    traits = DEFENSES[name].traits
    if setting == "inductive":
        is_refused = traits.limits.no_transfer or traits.limits.needs_all_nodes
    else:
        is_refused = traits.inputs.needs_new_nodes
        is_refused |= setting == "evasion" and bool(traits.limits.no_transfer)
    assert (row.status == "skipped") == bool(is_refused)
    if cell:
        check(row, cell)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "attack=none",
        "attack=none " + " ".join(NEW_NODES),
        "attack=label_random " + " ".join(NEW_NODES),
        "attack=random backbone=gat backbone.lr=0.3 defense=strg",
        "attack=label_random attack.rate=0.3",
        "attack=injection_random attack.nodes=5",
        "attack=injection_random attack.nodes=5 attack.mode=poisoning",
        "attack=feature_random",
        "attack=dice attack.rate=0.2 defense=lfr protocol=released defense.d=10",
        "attack=random defense=jaccard backbone.hidden=auto tuning.trials=3",
        "attack=suite attack.effort=0.02",
        "attack=suite attack.effort=0.02 attack.mode=poisoning",
    ],
)
def test_any_threat_opens_and_has_the_result_that_it_has_unexported(tmp_path, overrides):
    row, cell = opened(tmp_path / "out", *overrides.split())
    check(row, cell)
    assert cell.history.epoch.tolist() == [*range(1, 9)]
    scored = cell.history.val_accuracy.iloc[-1 if row.protocol == "released" else slice(None)]
    assert np.max(scored) == pytest.approx(row.val_accuracy)
    exported = pd.read_csv(tmp_path / "out/results.csv").filter(regex="^(?!.*seconds)")
    plain = run(tmp_path / "plain", *TINY, *overrides.split()).results
    pd.testing.assert_frame_equal(plain[exported.columns], exported, check_exact=True)


@pytest.mark.parametrize("has_features", [True, False])
def test_nodes_keep_their_names_in_a_largest_component(tmp_path, has_features):
    papers = ROOT / "docs/examples/papers"
    nodes, edges = (pd.read_csv(papers / f"{name}.csv", dtype=str) for name in ("nodes", "edges"))
    nodes = pd.concat([nodes[:1].assign(id="apart"), nodes[::-1]])
    (tmp_path / "graph").mkdir()
    nodes[nodes.columns if has_features else ["id", "label"]].to_csv(
        tmp_path / "graph/nodes.csv", index=False
    )
    edges.to_csv(tmp_path / "graph/edges.csv", index=False)
    command = ["dataset=files", f"dataset.path={tmp_path}/graph", "dataset.largest_component=true"]
    row, cell = opened(tmp_path / "out", *command, "attack=random", "attack.rate=0.2")
    check(row, cell)
    data, folder = cell.data, tmp_path / "out/cells" / row.key
    assert {*data.node_ids} == {*nodes.id} - {"apart"}
    labels = nodes.set_index("id").label.fillna("")[data.node_ids].tolist()
    assert [[*cell.class_names, ""][label] for label in data.y] == labels
    assert pairs(data) == {frozenset(pair) for pair in edges.iloc[:, :2].to_numpy()}
    flips = pd.read_csv(folder / "flips.csv", dtype=str)[["source", "target"]].to_numpy()
    assert pairs(data) ^ pairs(cell.attacked) == {*map(frozenset, flips)} != set()
    assert torch.equal(api.load(folder / "model.pt")(data), cell.model(data))


@pytest.mark.parametrize("mode", ["poisoning", "evasion"])
def test_each_target_has_its_own_graph(tmp_path, mode):
    row, cell = opened(tmp_path, "attack=nettack_multi", f"attack.mode={mode}")
    assert cell.data.test_mask.nonzero().flatten().tolist() == sorted(cell.targets)
    assert accuracy(cell.logits, cell.data) == pytest.approx(row.accuracy)
    assert cell.logits[~cell.data.test_mask].isnan().all()
    refused = ["attacked", "embeddings"] + (["model", "history"] if mode == "poisoning" else [])
    for name in refused:
        with pytest.raises(InputError, match="attacked_at"):
            getattr(cell, name)
    for target in cell.targets if mode == "evasion" else ():
        logits = cell.model(cell.attacked_at(target))
        torch.testing.assert_close(logits[target], cell.logits[target])


def test_links_and_graphs_have_curves_and_embeddings(tmp_path):
    folder = write_tu(tmp_path / "toy", tu_texts(small_graphs()))
    collection = ["problem=graph", "dataset=files", "dataset.format=tu", f"dataset.path={folder}"]
    for name, overrides in {"graph": collection, "link": ["problem=link"]}.items():
        row, cell = opened(tmp_path / name, *overrides)
        assert cell.history.val_accuracy.max() == pytest.approx(row.val_accuracy)
        assert cell.history.notna().all(axis=None)
        assert cell.embeddings.shape == (cell.data.num_nodes, 8)
        assert ("batch" in cell.data) == (name == "graph")
        for attribute in ("model", "logits"):
            with pytest.raises(InputError, match=r"predictions\.csv"):
                getattr(cell, attribute)
    links = pd.read_csv(tmp_path / "link/cells" / row.key / "predictions.csv").query(
        "split == 'test'"
    )
    assert roc_auc_score(cell.data.edge_label, links.score) == pytest.approx(row.accuracy)


def files(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_stored_cell_trains_again_on_request(tmp_path):
    command = [*TINY, "attack=dice", "defense=jaccard"]
    (row,) = run(tmp_path / "out", *command).results.itertuples()
    before = files(tmp_path / "out")
    again = api.cell(tmp_path / "out", row.key)
    check(row, again)
    assert files(tmp_path / "out") == before
    assert "1 to run" in run(tmp_path / "out", *command, "export=true").text
    assert "0 to run" in run(tmp_path / "out", *command, "export=true").text
    pd.testing.assert_frame_equal(api.cell(tmp_path / "out", row.key).history, again.history)
    (tmp_path / "out/cells" / row.key / "model.pt").write_bytes(b"damaged")
    check(row, api.cell(tmp_path / "out", row.key))


def test_files_that_changed_since_are_not_trained_on(tmp_path):
    papers = {name: (ROOT / "docs/examples/papers" / name) for name in ("nodes.csv", "edges.csv")}
    (tmp_path / "graph").mkdir()
    for name, path in papers.items():
        (tmp_path / "graph" / name).write_text(path.read_text())
    command = [*TINY, "dataset=files", f"dataset.path={tmp_path}/graph"]
    (key,) = run(tmp_path / "out", *command).results.key
    assert not (tmp_path / "out/cells" / key / "model.pt").exists()
    pd.read_csv(papers["edges.csv"])[:-1].to_csv(tmp_path / "graph/edges.csv", index=False)
    with pytest.raises(InputError, match="export=true"):
        api.cell(tmp_path / "out", key)


def test_a_wrong_key_or_folder_is_explained(tmp_path):
    results = run(tmp_path / "out", *TINY, "defense=lfr_certified").results
    for key in ("0" * 20, "../inputs", results.key, None):
        with pytest.raises(InputError, match=r"api\.results"):
            api.cell(tmp_path / "out", key)
    with pytest.raises(InputError, match="skipped"):
        api.cell(tmp_path / "out", results.key[0])
    with pytest.raises(InputError, match="no store"):
        api.cell(tmp_path / "elsewhere", results.key[0])


class HoldsAModule(Defense):
    def pretrain(self, task):
        return torch.nn.Linear(2, 2)

    def purify(self, state, graph):
        return graph.edges[::2]


def test_a_model_that_cannot_be_saved_costs_nothing_else(tmp_path):
    row, cell = opened(tmp_path, f"defense._target_={__name__}.HoldsAModule")
    assert accuracy(cell.logits, cell.data) == pytest.approx(row.accuracy)
    assert (len(cell.history), len(cell.embeddings)) == (8, 120)
    with pytest.raises(InputError, match="state_dict"):
        _ = cell.model


def test_a_store_gets_nothing_imported(tmp_path, monkeypatch):
    (key,) = run(tmp_path, *TINY, f"--config-dir={PLUG_INS}", "defense=triangles").results.key
    monkeypatch.delitem(sys.modules, "my_defense")
    with pytest.raises(InputError, match="Import"):
        api.cell(tmp_path, key)
    assert "my_defense" not in sys.modules


def test_a_users_own_file_is_not_overwritten(tmp_path):
    (key,) = run(tmp_path, *TINY).results.key
    (tmp_path / "cells" / key).mkdir(parents=True)
    (tmp_path / "cells" / key / "model.pt").write_bytes(b"mine")
    run(tmp_path, *TINY, "export=true")
    assert b"mine" in files(tmp_path / "cells").values()


@pytest.mark.slow
def test_the_report_and_tensorboard_show_the_histories(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    command = [*TINY, "attack=none,random", "attack.mode=evasion", "seed=0,1", "tensorboard=true"]
    keys = run(tmp_path, *command).results.query("attack == 'none'").key
    histories = [api.cell(tmp_path, key).history for key in keys]
    current = stored.read(tmp_path).current
    chart = training_chart(tmp_path, current, Results(tidy(current)))
    assert len(chart.panels) == 3  # evasion is of the same trainings
    means = [point.value for point in chart.points if point.panel == chart.panels[0]]
    np.testing.assert_allclose(means, (histories[0].train_loss + histories[1].train_loss) / 2)
    assert (tmp_path / "figures/training.png").exists()

    written = files(tmp_path / "tensorboard")
    (folder,) = tmp_path.glob(f"tensorboard/*{keys.iloc[0]}")
    scalars = events.EventAccumulator(str(folder)).Reload().Scalars("val_loss")
    assert [event.step for event in scalars] == histories[0].epoch.tolist()
    np.testing.assert_allclose([event.value for event in scalars], histories[0].val_loss)
    assert "0 to run" in run(tmp_path, *command).text
    assert files(tmp_path / "tensorboard") == written


def test_tensorboard_is_asked_for_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "find_spec", lambda name: None)
    outcome = run(tmp_path, *TINY, "tensorboard=true")
    assert outcome.status == 2 and "pip install tensorboard" in outcome.text
    assert not (tmp_path / "store").exists()


class CountsEdges(Defense):
    def pretrain(self, task):
        return {"edges": task.graphs[0].num_edges}

    def purify(self, state, graph):
        return graph.edges


def test_a_purifiers_state_is_that_of_the_graph_it_trained_on(tmp_path):
    _, cell = opened(tmp_path / "out", f"defense._target_={__name__}.CountsEdges", "attack=random")
    assert cell.pretrained == {"edges": cell.attacked.num_edges // 2}
    with pytest.raises(InputError, match="purify"):
        _ = opened(tmp_path / "plain")[1].pretrained


def test_a_cell_that_ran_again_without_its_export_is_exported_again(tmp_path):
    row, _ = opened(tmp_path / "out")
    run(tmp_path / "out", *TINY, "rerun=cells")
    run(tmp_path / "out", *TINY, "export=true")
    (result,) = stored.read(tmp_path / "out").current
    assert (result.key, "history.csv" in result.exports) == (row.key, True)
