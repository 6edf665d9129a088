from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from lfr.core.errors import Skipped, Unsupported
from lfr.defenses import LFR, SVD, GNNGuard, Jaccard, LFRScreen, ProGNN
from lfr.defenses.memory import fitting
from lfr.defenses.tuning import candidates, tune
from lfr.models import GCN, PyGBackbone
from lfr.models.aggregating import AggregatingBackbone
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim
from lfr.runtime.resources import CPU
from lfr.store import Store
from tests.helpers import every, random_graph, split_of, task_of

ASKED = every(
    "defense", epochs=20, smoothness=1e-3, d=30, rank=20, steps=2, warm_up=35, votes=30, samples=30
) | {
    "gnnguard, paper": GNNGuard(variant="paper"),
    "lfr, joint": LFR(d=30, training="joint"),
}
DEFENSES = {name: candidates(d)[len(candidates(d)) // 3] for name, d in ASKED.items()}
#: The others are tested on new nodes.
ASKED, DEFENSES = (
    {n: d for n, d in some.items() if not d.traits.inputs.needs_new_nodes}
    for some in (ASKED, DEFENSES)
)
BACKBONES = every("backbone", hidden=16, epochs=40, lr=0.03)
BRIEF = every("backbone", hidden=8, epochs=2)
TUNED = [Jaccard(), SVD(), GNNGuard(), LFR(), LFRScreen(benefit_of_doubt=0)]


def fit_or_none(defense, graph, backbone):
    """None only where a backbone's own aggregation meets an operator that is no graph."""
    try:
        return defense.fit(task_of(graph, backbone))
    except Unsupported:
        assert isinstance(backbone, AggregatingBackbone | PyGBackbone)
        assert isinstance(defense, SVD | GNNGuard | ProGNN)
        return None


# Each backbone learns under each kind of propagation. The next test runs every pair.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "defense"),
    sorted({*product(["gcn"], DEFENSES), *product(BACKBONES, ["none", "svd", "gnnguard", "lfr"])}),
)
def test_a_backbone_learns_under_a_defense(backbone, defense):
    graph = random_graph(0, nodes=90, features=60, isolated=2)
    fit = fit_or_none(DEFENSES[defense], graph, BACKBONES[backbone])
    if fit is None:
        return
    test = split_of(graph).test
    assert (fit.predictions[0, test] == graph.labels[test]).mean() > 0.55  # chance is a third


@pytest.mark.slow
@pytest.mark.parametrize(
    "defense", [*DEFENSES.values(), Jaccard(threshold=1), GNNGuard(cut=1)], ids=repr
)
@pytest.mark.parametrize("edges", [True, False], ids=["edges", "no_edges"])
def test_zero_rows_and_fully_pruned_graphs_stay_finite(defense, edges):
    graph = random_graph(1, isolated=3)
    x = graph.features.toarray()
    x[::2] = 0
    graph = replace(graph, features=sp.csr_array(x))
    if not edges:
        graph = replace(graph, adjacency=sp.csr_array((60, 60), dtype=np.float32))
    fits = {name: fit_or_none(defense, graph, backbone) for name, backbone in BRIEF.items()}
    assert fits["gcn"] is not None
    assert all(fit.logits.isfinite().all() for fit in fits.values() if fit is not None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defense", "backbone"),
    [*((name, "gcn") for name in ASKED), *(("none", name) for name in BACKBONES)],
)
def test_test_labels_change_no_prediction(graph, defense, backbone):
    split, labels = split_of(graph), graph.labels.copy()
    labels[split.test] = (labels[split.test] + 1) % 3
    short, logits = BACKBONES[backbone].model_copy(update={"epochs": 8}), []
    for own in (graph, replace(graph, labels=labels)):
        problem = NodeInstance(own, split)
        logits.append(DefendedVictim(problem, ASKED[defense], problem.task(short)).logits())
    assert torch.equal(*logits)


@pytest.mark.parametrize("defense", TUNED, ids=repr)
def test_auto_takes_the_first_best_validation_accuracy(defense, tmp_path):
    graph = random_graph(0, nodes=200, features=60)
    task = task_of(
        graph, GCN(hidden=8, epochs=15), checkpoint=Store(tmp_path).checkpoint("cell", 0)
    )
    scores = [candidate.fit(task).val_accuracy[0] for candidate in candidates(defense)]
    assert len(set(scores)) > 1
    for _ in ("afresh", "from the saved scores"):
        chosen, fit = tune(defense, task)
        assert chosen == candidates(defense)[np.argmax(scores)]
        assert fit.val_accuracy == [max(scores)]


def test_a_defense_that_cannot_run_says_why(graph):
    with pytest.raises(Skipped, match="features"):
        fitting(Jaccard(), replace(graph, has_features=False), CPU)
    with pytest.raises(Skipped, match=r"1000000 nodes needs about 37\d+\.\d GB"):
        fitting(ProGNN(), replace(graph, labels=np.zeros(10**6)), CPU)


def test_prognn_resumes_to_the_same_result(graph, tmp_path):
    task = task_of(graph, GCN(hidden=8))
    saving = replace(task, checkpoint=Store(tmp_path).checkpoint("cell", 0))
    ProGNN(epochs=4).fit(saving)
    assert saving.checkpoint.child("prognn").load()["done"] == 4
    assert torch.equal(ProGNN(epochs=12).fit(saving).logits, ProGNN(epochs=12).fit(task).logits)
