"""Where one class is rare, every step follows a metric that shows it."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from lfr import api, defenses
from lfr.adapters.graph import InputGraph
from lfr.attacks import GRBCD, PGD, PRBCD, Nettack, Probe
from lfr.core.metrics import METRICS
from lfr.core.protocol import Protocol
from lfr.defenses.prognn import ProGNNRun
from lfr.experiment.stored import read
from lfr.models import GCN
from lfr.runtime.resources import CPU
from lfr.store import Store
from lfr.training import Task
from lfr.training.objective import Classification
from tests.core.test_metrics import by_sklearn
from tests.helpers import TINY, random_graph, run, split_of, task_of
from tests.robustness.toy import TwoLayers, fit, flipped
from tests.training.rare_graphs import STRENGTHS, rare_graph, weighted_gcn

QUICK = {"attacks": [PGD(epochs=20, block_size=3000)], "progress": False}


@pytest.mark.slow
@pytest.mark.parametrize("signal", STRENGTHS)
def test_the_default_keeps_up_with_a_class_weighted_gcn(signal):
    gains = []
    for seed, (share, width) in enumerate([(0.02, 4), (0.05, 32), (0.1, 4)]):
        data = rare_graph(seed, share, STRENGTHS[signal], width, nodes=1000)
        ours = api.score(data, None, None, GCN(hidden=32, epochs=60))
        assert ours.metric == "balanced_accuracy"
        gains.append(ours.accuracy - weighted_gcn(data, hidden=32, epochs=60))
    assert np.mean(gains) > -0.03


@pytest.mark.parametrize("epochs", [30, 200])
def test_a_weak_signal_does_not_get_every_node_flagged(epochs):
    arrays = np.load(Path(__file__).with_name("rare_class.npz"))
    data = Data(**{name: torch.tensor(array) for name, array in arrays.items()})
    result = api.score(data, None, None, GCN(epochs=epochs))
    assert result.accuracy > 0.69
    assert result.logits.argmax(1)[data.y == 0].double().mean() < 0.5


def test_the_margins_step_down_the_weighted_validation_loss():
    labels = np.array([0] * 9 + [1] * 3 + [3])  # class 2 has no validation node
    objective = Classification(labels, labels, 4, "balanced_accuracy", CPU)
    logits = torch.randn(2, 13, 4, generator=torch.Generator().manual_seed(0))
    for replica, step in zip(logits, objective.margin_step(logits), strict=True):
        bias = torch.zeros(4, requires_grad=True)
        truth = torch.tensor(labels).clamp(max=2)
        cross_entropy((replica + bias)[:, [0, 1, 3]], truth, 1 / truth.bincount()).backward()
        torch.testing.assert_close(step[0], -0.1 * bias.grad)


def test_margins_keep_the_recall_of_a_class_whose_labels_are_learned_by_heart(monkeypatch):
    data = rare_graph(0, 0.05, 3.0, 400, nodes=1000)
    given = InputGraph(data, 0)
    options = {"metric": "balanced_accuracy", "protocol": Protocol(scored="last")}
    task = Task.of([given.graph], given.split, GCN(hidden=32, epochs=150), **options)

    def last_recall():
        return recall(defenses.NoDefense().fit(task).logits[0], data)

    moving = last_recall()
    monkeypatch.setattr("lfr.training.objective.MARGIN_RATE", 0)
    assert moving > last_recall() + 0.1


@pytest.mark.parametrize("metric", METRICS)
def test_validation_labels_move_the_weights_only_under_metrics_with_margins(metric):
    graph = random_graph(0)
    split = split_of(graph)
    weights = []
    for val in (split.val, split.test):
        options = {"metric": metric, "protocol": Protocol(scored="last")}
        task = Task.of([graph], replace(split, val=val), GCN(hidden=4, epochs=5), **options)
        weights.append(defenses.NoDefense().fit(task).logits)
    assert torch.allclose(*weights, atol=1e-5) == (metric in ("accuracy", "f1"))


def test_a_resumed_training_has_its_margins():
    task = task_of(random_graph(0), metric="balanced_accuracy")
    whole, resumed = (ProGNNRun(defenses.ProGNN(), task) for _ in range(2))
    whole.epoch(0)
    resumed.resume(whole.snapshot(1))
    for training in (whole, resumed):
        training.epoch(1)
    assert torch.equal(whole.structure.matrix, resumed.structure.matrix)
    assert all(map(torch.equal, whole.channel.parameters(), resumed.channel.parameters()))


@functools.cache
def fraud():
    """1,000 nodes, of which 5 % are rare; and a model that its owner trained with class weights."""
    torch.manual_seed(0)
    y = (torch.rand(1000) < 0.05).long()
    rare, usual = y.nonzero()[:, 0], (y == 0).nonzero()[:, 0]
    kinds = (usual, usual, 2400), (rare, rare, 80), (rare, usual, 60)
    ends = [[some[torch.randint(len(some), (n,))] for some in both] for *both, n in kinds]
    edges, place = torch.cat([*map(torch.stack, ends)], 1), torch.randperm(1000)
    masks = {"train_mask": place < 400, "val_mask": (place >= 400) & (place < 600)}
    x, edges = torch.randn(1000, 12) + 0.5 * y[:, None], edges[:, edges[0] != edges[1]]
    data = Data(x, to_undirected(edges), y=y, test_mask=place >= 600, **masks)
    loss = functools.partial(cross_entropy, weight=torch.tensor([1.0, 19.0]))
    return data, fit(TwoLayers(2), data, epochs=100, loss=loss)


def recall(logits, data):
    return logits.argmax(1)[data.test_mask & (data.y == 1)].double().mean().item()


@pytest.mark.slow
@pytest.mark.parametrize(
    "defense",
    [
        *(defenses.NoDefense(), defenses.Jaccard(), defenses.SVD(), defenses.GNNGuard()),
        *(defenses.LFR(d=10), defenses.LFRScreen(), defenses.LFRRobust()),
        defenses.ProGNN(epochs=20),
    ],
    ids=lambda defense: type(defense).__name__,
)
def test_defend_keeps_the_rare_class(defense):
    data, mine = fraud()
    result = api.defend(data, defense, mine, epochs=60)
    assert recall(result.logits, data) >= recall(mine(data.x, data.edge_index), data) - 0.15
    assert result.metric == result.model.metric == "balanced_accuracy"
    for mask, figure in (
        (data.val_mask, result.val_accuracy),
        (data.test_mask, result.test_accuracy),
    ):
        assert figure == pytest.approx(by_sklearn(result.metric, result.logits[mask], data.y[mask]))


def test_without_the_edges_the_rare_class_keeps_what_its_features_give():
    data, mine = fraud()
    best_rule = data.x.sum(1) > 3  # halfway between the classes' true means
    limit = metrics.balanced_accuracy_score(data.y[data.test_mask], best_rule[data.test_mask])
    result = api.defend(data, defenses.FeaturesOnly(), mine, epochs=60)
    assert result.test_accuracy > limit - 0.1
    assert recall(result.logits, data) > 0.6


def test_the_audit_shows_the_rare_class_and_ranks_by_it():
    data, mine = fraud()
    blind = api.defend(data, defenses.LFRRobust(), mine, metric="accuracy", epochs=60).model
    ours, theirs = (api.evaluate(model, data, [0.005], **QUICK) for model in (mine, blind))
    assert ours.metric == "balanced_accuracy"
    assert {*ours.table.metric} == {ours.metric}
    assert ours.worst[0.005] > theirs.worst[0.005]
    attacked = flipped(data, ours.flips[0.005])
    expected = [27, *(recall(mine(d.x, d.edge_index), d) for d in (data, attacked))]
    assert ours.by_class.loc[1, ["nodes", "clean", 0.005]].tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attack", "metric"),
    [
        *((PGD(epochs=20, block_size=3000), metric) for metric in METRICS[1:]),
        (GRBCD(block_size=3000), "roc_auc"),
        (PRBCD(epochs=20), "balanced_accuracy"),
        (Probe(queries=8), "balanced_accuracy"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_attack_harms_its_own_metric_more_than_one_on_accuracy_does(attack, metric):
    data, mine = fraud()
    figures = {}
    for aim in ("accuracy", metric):
        aimed = attack.model_copy(update={"rate": 0.01})
        poisoned = api.attack(data, aimed, model=mine, metric=aim)
        logits = mine(poisoned.x, poisoned.edge_index).detach()
        figures[aim] = by_sklearn(metric, logits[data.test_mask], data.y[data.test_mask])
    assert figures[metric] < figures["accuracy"]


def test_targets_come_from_every_class():
    data, _ = fraud()
    result = api.score(data, method=Nettack(targets=8, mode="evasion"))
    assert result.metric == "balanced_accuracy"
    assert data.y[result.attacked.targets].sum() == 4


@pytest.mark.slow
def test_a_sweep_names_its_metric_and_keeps_each_apart(tmp_path):
    data, _ = fraud()
    torch.save(data, path := tmp_path / "fraud.pt")
    command = [*TINY, "dataset=files", f"dataset.path={path}", "backbone.epochs=60"]
    results = run(tmp_path / "out", *command, "problem.metric=auto,accuracy,f1").results
    assert sorted(results.metric) == ["accuracy", "balanced_accuracy", "f1"]
    for row in results[results.metric != "accuracy"].itertuples():
        table = pd.read_csv(tmp_path / "out/cells" / row.key / "predictions.csv")
        table = table[table.split == "test"]
        logits = torch.eye(2)[table.prediction.tolist()]
        assert row.accuracy == pytest.approx(by_sklearn(row.metric, logits, table.label), abs=1e-4)
    again = run(tmp_path / "out", *command, "problem.metric=balanced_accuracy")
    assert "Finished" not in again.text

    store = Store(tmp_path / "out")  # as a release with fixed margins wrote it
    for result in store.results():
        spec = {name: value for name, value in result.spec.items() if name != "margins_revision"}
        store.write_result(result.but(spec=spec))
    assert [one.metric for one in read(tmp_path / "out").stale_method] == ["balanced_accuracy"]
