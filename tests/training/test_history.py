from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from lfr.core.protocol import Protocol
from lfr.defenses import Defense, NoDefense, ProGNN
from lfr.defenses.tuning import candidates, fitted
from lfr.models import GAT, GCN
from lfr.models.layers import Features
from lfr.store import Store
from lfr.training import Channel, train
from tests.helpers import every, random_graph, task_of

GRAPH = random_graph(0)


@pytest.mark.parametrize("backbone", [GCN, GAT])
def test_each_row_is_what_a_training_of_that_length_ends_with(backbone):
    def fit(epochs, **options):
        settings = backbone(hidden=8, dropout=0.0, epochs=epochs, lr=0.05)
        return fitted(NoDefense(), task_of(GRAPH, settings, **options))

    task, labels = task_of(GRAPH), torch.tensor(GRAPH.labels)
    history = fit(5, watched=True).history.frame()
    assert history.epoch.tolist() == [1, 2, 3, 4, 5]
    for epoch in (1, 4, 5):
        logits = fit(epoch, protocol=Protocol(scored="last")).logits[0]
        losses = cross_entropy(logits, labels, reduction="none")
        row = history.iloc[epoch - 1]
        assert row.val_loss == pytest.approx(losses[task.val].mean().item(), rel=1e-4)
        assert row.val_accuracy == pytest.approx(
            (logits.argmax(1) == labels)[task.val].numpy().mean()
        )
        if epoch < 5:  # a step's loss is that of the weights before it
            assert history.train_loss[epoch] == pytest.approx(
                losses[task.train].mean().item(), rel=1e-4
            )


class Shifted(Defense):
    def loss(self, step):
        return step.task_loss + 2


def test_a_loss_of_ones_own_stands_beside_the_tasks():
    history = fitted(Shifted(), task_of(GRAPH, watched=True)).history.frame()
    np.testing.assert_allclose(history.train_loss - history.task_loss, 2, rtol=1e-5)


class ReadsLastWeights(Defense):
    def fit(self, task):
        fit = train(task, [Channel(task.network(), task.propagation())])
        x = Features(GRAPH.features, 1, task.device)
        return replace(fit, logits=fit.channel(x).detach())


@pytest.mark.parametrize("scored", ["best", "last"])
@pytest.mark.parametrize(
    "defense", [NoDefense(), ReadsLastWeights(), candidates(every("defense")["gate"])[0]], ids=type
)
def test_watching_changes_nothing(defense, scored):
    task = task_of(GRAPH, GAT(hidden=8, epochs=25, lr=0.1), protocol=Protocol(scored=scored))
    plain, watched = fitted(defense, task), fitted(defense, replace(task, watched=True))
    scores = watched.history.frame().val_accuracy
    assert scores.notna().all() and scores.idxmax() < 24
    assert torch.equal(plain.logits, watched.logits)
    assert all(map(torch.equal, plain.channel.parameters(), watched.channel.parameters()))
    assert plain.history is None


@pytest.mark.parametrize("began_watched", [True, False])
def test_a_resumed_training_has_its_whole_history_or_none(tmp_path, began_watched):
    task = task_of(GRAPH, watched=True)
    saving = replace(task, checkpoint=Store(tmp_path).checkpoint("cell", 0))
    fitted(ProGNN(epochs=2), replace(saving, watched=began_watched))
    resumed = fitted(ProGNN(epochs=4), saving).history
    if began_watched:
        assert resumed.frame().equals(fitted(ProGNN(epochs=4), task).history.frame())
    else:
        assert resumed is None
