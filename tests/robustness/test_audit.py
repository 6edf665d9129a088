import copy

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_geometric import nn as pyg

from lfr import api
from lfr.adapters import auditing
from lfr.attacks import PGD, Nettack, RandomFlips
from lfr.core.caveats import WARNINGS
from lfr.core.errors import InputError
from lfr.core.graph import Flips
from lfr.data import Catalogued
from lfr.defenses import NoDefense
from lfr.models import APPNP
from lfr.modules.runner import Contract
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim
from lfr.robustness.assessment import find_flips
from lfr.robustness.audit import Auditor
from lfr.robustness.suite import Suite, worst
from lfr.robustness.warnings import MemberScore, weak_suite
from lfr.training import Task
from tests.robustness.models import (
    MODELS,
    Dense,
    NeedsWeights,
    Opaque,
    Two,
    accuracy,
    by_hand,
    small_data,
    trained,
    untidy,
)

QUICK = {"attacks": [PGD(epochs=15, block_size=1500)], "progress": False}


@pytest.fixture
def data():
    return small_data()


def victim_of(model, data):
    scored = auditing.scored_in(data, None, None, 0)
    return auditing.checked_victim(auditing.runner_on(model, scored, Contract()), scored, "auto")[0]


@pytest.mark.slow
@pytest.mark.parametrize("tidy", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_the_worst_case_is_the_callers_model_on_the_callers_graph(data, name, tidy):
    data = data if tidy else untidy(data)
    model = trained(MODELS[name], data).train()
    weights, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    audit = api.evaluate(model, data, [0.1], **QUICK)
    assert model.training
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert audit.clean == accuracy(model.eval(), data)
    assert audit.worst[0.1] == accuracy(
        model, by_hand(data, audit.flips[0.1], **audit.new_edge[0.1])
    )
    assert len(audit.flips[0.1]) <= 0.1 * small_data().num_edges / 2
    by_attack = audit.table.set_index("attack").accuracy
    assert audit.worst[0.1] == by_attack["pgd"] < by_attack["random"] - 0.1


@pytest.mark.parametrize("name", MODELS)
def test_absent_candidates_leave_a_relaxed_model_as_it_is(data, name):
    victim = victim_of(trained(MODELS[name], data, 5), data)
    flips = Flips.of(
        [*victim.problem.graph.edges[::9].tolist(), *((0, other) for other in range(40, 60))]
    )
    edges, present = (
        (torch.ones(150, 150) - torch.eye(150)).nonzero().T,
        victim.problem.graph.flip(flips),
    )
    weights = torch.tensor(present.has_edges(edges.T.numpy())).float()
    torch.testing.assert_close(
        victim.relaxed()(edges, weights), victim.predict(flips).logits, atol=1e-4, rtol=1e-3
    )


def test_a_matrix_that_the_model_fills_by_hand_has_a_gradient(data):
    audit = api.evaluate(trained(Dense, data), data, [0.1], **QUICK)
    assert audit.table.set_index("attack").accuracy["pgd"] < audit.clean - 0.2


@pytest.mark.slow
def test_the_whole_suite_with_its_table_nodes_and_plot(data, tmp_path, capsys):
    model = trained(Two, data)
    audit = api.evaluate(model, data, rates=[0.05, 0.1], effort=0.15)
    assert "attacks" in capsys.readouterr().err
    assert audit.worst[0.1] == audit.table.accuracy.min() < audit.worst[0.05] < audit.clean
    assert {*audit.table.kind} == {"control", "adaptive"}
    wrong = model(data.x, by_hand(data, audit.flips[0.05]).edge_index).argmax(1) != data.y
    right = data.test_mask & (model(data.x, data.edge_index).argmax(1) == data.y)
    early = audit.fragile.node[audit.fragile.lost_at == 0.05]
    assert (
        {*(wrong & right).nonzero()[:, 0].tolist()} <= {*early} <= {*right.nonzero()[:, 0].tolist()}
    )
    assert audit.fragile.lost_at.is_monotonic_increasing
    lines = audit.plot(tmp_path / "audit.png").axes[0].lines
    assert lines[-1].get_ydata().tolist() == [audit.clean, *audit.worst.values()]
    assert (tmp_path / "audit.png").stat().st_size


def test_a_model_without_an_edge_gradient_is_attacked_by_transfer(data):
    quick = [PGD(epochs=15, block_size=1500, adaptive=adaptive) for adaptive in (True, False)]
    audit = api.evaluate(trained(Opaque, data), data, [0.1], attacks=quick)
    rows = audit.table.set_index("attack")
    assert "no gradient" in rows.reason["pgd"]
    assert audit.worst[0.1] == rows.accuracy["pgd_transferred"] < audit.clean - 0.1
    assert audit.notes == [f"At 0.1: {WARNINGS['no_adaptive']}."]


def test_chosen_targets_and_a_test_mask_alone(data):
    model, targets = trained(Two, data), [70, 71, 72, 73]
    del data.train_mask, data.val_mask
    audit = api.evaluate(model, data, [0.03], targets=targets, **QUICK)
    assert audit.clean == accuracy(model, data, targets) > 0.5
    assert audit.worst[0.03] == accuracy(model, by_hand(data, audit.flips[0.03]), targets) < 0.5
    assert api.evaluate(model, data, [0], **QUICK).worst[0] == accuracy(model, data)
    del data.test_mask
    assert "Set data.test_mask" in api.evaluate(model, data, [0], **QUICK).notes[0]


@pytest.mark.parametrize("empty", [["train_mask"], ["val_mask"], ["train_mask", "val_mask"]])
def test_an_audit_needs_no_training_or_validation_nodes(data, empty):
    model = trained(Two, data)
    for name in empty:
        data[name] = torch.zeros_like(data[name])
    assert api.evaluate(model, data, [0], **QUICK).clean == accuracy(model, data)
    others = (~data.train_mask & ~data.val_mask).nonzero().ravel().tolist()
    del data.test_mask
    audit = api.evaluate(model, data, [0], **QUICK)
    assert audit.by_class.nodes.sum() == len(others)
    assert audit.clean == pytest.approx(accuracy(model, data, others))


def test_poisoning_scores_a_model_trained_on_the_flipped_graph(data):
    def train(poisoned):
        return trained(Two, poisoned)

    audit = api.evaluate(train(data), data, [0.1], train=train, **QUICK)
    poisoned = by_hand(data, audit.flips[0.1])
    assert audit.mode == "poisoning"
    assert audit.worst[0.1] == accuracy(train(poisoned), poisoned) < audit.clean


def test_poison_that_is_blind_to_the_callers_model_comes_from_the_suites_source(data):
    victim = victim_of(trained(Two, data, 5), data)
    members = Suite(mode="poisoning", effort=0.1).members(victim)
    (source,) = (member for member in members if member.name == "meta_pgd_from_gcn")
    task = Task.of([victim.problem.graph], victim.problem.split, source.backbone)
    known = DefendedVictim(
        NodeInstance(victim.problem.graph, victim.problem.split), source.source, task
    )
    (expected,) = find_flips(known, source.attack).flips
    blind = source.attack.model_copy(update={"adaptive": False})
    (found,) = find_flips(victim, blind).flips
    assert len(found)
    np.testing.assert_array_equal(found.pairs, expected.pairs)


@pytest.mark.parametrize("width", [3, 4])
def test_labels_from_one(data, width):
    data.y += width - 3
    model = trained(lambda: Two(classes=width), data)
    expected = accuracy(model, data)
    data.y += 4 - width
    assert api.evaluate(model, data, [0.02], **QUICK).clean == expected > 0.6


class AlwaysDrops(Two):
    def forward(self, x, edge_index):
        return super().forward(functional.dropout(x, 0.5), edge_index)


class NeedsMore(Two):
    def forward(self, x, edge_index, pos):
        return super().forward(x, edge_index)


class TwoHeads(Two):
    def forward(self, x, edge_index):
        return (logits := super().forward(x, edge_index)), -logits


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (AlwaysDrops(), {}, "training=self.training"),
        (NeedsMore(), {}, "needs `pos`"),
        (TwoHeads(), {}, "more than one"),
        (Two(classes=1), {}, "gives 2 logits"),
        (Two(), {"metric": "recall"}, "Use auto, accuracy"),
        (Two(), {"metric": "roc_auc", "targets": [0]}, "of one class"),
        (Two(), {"prepare": print}, "Return the Data"),
        (Two(classes=2), {}, "gives 2 logits"),
        (pyg.GCN(5, 4, 2, 3), {}, r"model\(x, edge_index\) failed with RuntimeError"),
        (print, {}, "is no model"),
        (Two(), {"rates": [5]}, "from 0 to 1"),
        (Two(), {"targets": [150]}, "no node 150"),
        (Two(), {"train": lambda data: None}, "Return the trained model"),
        (Two(), {"attacks": [Nettack()]}, "has no rate"),
    ],
)
def test_what_cannot_be_audited_gets_its_cause(data, model, options, message):
    with pytest.raises(InputError, match=message):
        api.evaluate(model, data, **options)


def test_attack_changes_only_the_flipped_pairs_of_a_directed_graph(data):
    data = untidy(data)
    model = trained(NeedsWeights, data)
    for method in (RandomFlips(rate=0.5), PGD(epochs=5, block_size=500)):
        poisoned = api.attack(data, method, model=model)
        ours, theirs = (
            sorted(zip(d.edge_index.T.tolist(), d.edge_weight.tolist(), strict=True))
            for d in (poisoned, by_hand(data, poisoned.flips))
        )
        assert ours == theirs
        assert 0 < poisoned.num_edges - data.num_edges <= 2 * len(poisoned.flips)


def test_the_worst_case_spans_smaller_budgets_and_weak_attacks_are_flagged():
    def scores(*accuracies):
        kinds = ("control", "transferred", "adaptive")
        at_ten = [
            MemberScore(kind, kind, 0.1, a) for kind, a in zip(kinds, accuracies, strict=True)
        ]
        return [MemberScore("small", "adaptive", 0.05, 0.7), *at_ten]

    def weak_signs(scores, rate):
        return [warning.text for warning in weak_suite(scores, rate)]

    assert weak_signs(scores(0.8, 0.7, 0.6), 0.1) == []
    assert weak_signs(scores(0.8, 0.6, 0.7), 0.1) == [WARNINGS["transfer_wins"]]
    assert weak_signs(scores(0.8, 0.8, 0.8), 0.1) == [
        WARNINGS["rises"],
        WARNINGS["like_random"],
    ]
    assert worst(scores(0.8, 0.8, 0.8), 0.1).name == "small"
    assert worst(scores(0.8, 0.6, 0.5), 0.05).accuracy == 0.7


@pytest.mark.slow
def test_the_suites_transferred_poison_reaches_a_deep_model_on_cora(mirror, tmp_path):
    dataset = Catalogued(source="cora", largest_component=True)
    graph = dataset.load(tmp_path, mirror)
    split = dataset.divide(graph, 5)
    victim = DefendedVictim(
        NodeInstance(graph, split), NoDefense(), Task.of([graph], split, APPNP())
    )
    members = [m for m in Suite(mode="poisoning").members(victim) if m.name == "meta_pgd_from_gcn"]
    lowest = Auditor({"": victim}, members, Suite(mode="poisoning"), progress=False).worst[0.1]
    assert lowest.score.accuracy < 0.58  # flips against a GCN of 32 units leave it 0.65
