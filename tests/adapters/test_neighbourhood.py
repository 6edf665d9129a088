"""A few targets of a large graph are attacked on their neighbourhood; and an audit's time."""

import copy

import pytest
import torch

from lfr import api
from lfr.adapters import neighbourhood
from lfr.core.errors import InputError
from lfr.defenses import Jaccard
from lfr.models import GCN
from tests.adapters.graphs import QUICK, blocks, edge_set, fit, flipped, plain
from tests.robustness.toy import TwoLayers, toy_data, trained

TARGETS = [3000, 3001, 3002]


@pytest.fixture(scope="module")
def large():
    torch.manual_seed(0)
    data = blocks(4000, classes=3, features=12, degree=4)
    return fit(TwoLayers(), data, epochs=15), data


@pytest.fixture(autouse=True)
def it_counts_as_large(monkeypatch):
    monkeypatch.setattr(neighbourhood, "LARGE", 1000)


@pytest.mark.parametrize("defended", [False, True])
def test_the_result_is_that_of_the_whole_graph(large, defended):
    model, data = large
    options = {"hops": 3}
    if defended:
        model, options = api.defend(data, Jaccard(threshold=0), GCN(hidden=8, epochs=15)).model, {}
    rate = 9.5 / (data.num_edges / 2)
    audit = api.evaluate(model, data, [rate], targets=TARGETS, **options, **QUICK)
    assert "The attacks worked on" in audit.notes[0]
    assert len(audit.flips[rate]) <= 9 == audit.table.budget[0]
    by_hand = flipped(data, audit.flips[rate])
    assert edge_set(audit.attacked(rate).edge_index) == edge_set(by_hand.edge_index)
    right = (plain(model, by_hand).argmax(1) == data.y)[TARGETS]
    assert audit.worst[rate] == right.double().mean() < audit.clean - 0.5
    assert {*audit.fragile.node} <= {*TARGETS}


def test_too_few_hops_stop_the_audit(large):
    model, data = large
    with pytest.raises(InputError, match="hops=2 is too few"):
        api.evaluate(model, data, [0.001], targets=TARGETS, hops=2, **QUICK)


def test_a_time_limit_skips_attacks_once_it_runs_out_and_says_so(monkeypatch):
    model, calls = copy.deepcopy(trained()), []
    model.register_forward_hook(lambda *_: calls.append(None))
    monkeypatch.setattr("time.perf_counter", lambda: float(len(calls)))  # a call takes a second
    options = {"rates": [0.05, 0.1], "effort": 0.05, "progress": False}
    audit = api.evaluate(model, toy_data(), time_limit=1e6, **options)
    assert 0.9 * len(calls) < audit.table.seconds.sum() <= len(calls)
    assert audit.table.accuracy.notna().all()
    hurried = api.evaluate(model, toy_data(), time_limit=1e-6, **options)
    assert hurried.table.dropna(subset="accuracy").attack.tolist() == ["random", "pgd"] * 2
    assert any("ran out" in note for note in hurried.notes)


def test_any_time_limit_skips_the_transferred_attacks_and_says_so():
    options = {"threat": "features", "effort": 0.05, "time_limit": 1e6, "progress": False}
    audit = api.evaluate(trained(), toy_data(), [0.1], **options)
    assert audit.table.accuracy.isna().tolist() == (audit.table.kind == "transferred").tolist()
    assert any("transferred" in note and "time limit" in note for note in audit.notes)
