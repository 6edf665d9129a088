"""Changed features and injected nodes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from torch_geometric import nn as pyg

from lfr import api
from lfr.attacks import PGD, FeaturePGD, PGDInjection, RandomFeatures, RandomInjection
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.data import Demo
from lfr.defenses import FeaturesOnly, GNNGuard, Jaccard, LFRCertified, LFRScreen, NoDefense
from lfr.defenses.tuning import candidates
from lfr.models import GCN
from lfr.problems.node import NodeInstance
from lfr.robustness import FeatureSuite, InjectionSuite, assess
from lfr.robustness.assessment import score_flips
from lfr.robustness.victim import on_whole_edges
from lfr.runtime.resources import CPU
from lfr.threats import Attacked
from tests.helpers import TINY, dense, dense_normalized, every, random_graph, run, split_of
from tests.problems.test_inductive import inductive, victim_of
from tests.robustness.models import small_data
from tests.robustness.test_assessment import PrunesInFit
from tests.robustness.toy import TwoLayers, fit, toy_data, trained

DEFENSES = every("defense", d=20, rank=15, steps=1, warm_up=25, votes=30)
DEFENSES["gpr_gae"] = every("defense", hidden=8, hops=2, epochs=30, steps=2)["gpr_gae"]
BACKBONES = every("backbone", hidden=16, epochs=30, lr=0.03)
FEATURES, INJECTION = FeaturePGD(rate=0.3, epochs=9), PGDInjection(nodes=6, edges=8, epochs=9)


def test_the_gradient_in_the_features_is_that_of_the_dense_formula(graph):
    victim, nodes = victim_of(NodeInstance(graph, split_of(graph))), np.arange(5, 25)
    first, bias, second, last = (p[0].detach() for p in victim.trained[1].channel.parameters())
    a, x = dense_normalized(dense(graph.adjacency)), dense(graph.features).requires_grad_()
    (a @ (a @ x @ first + bias).relu() @ second + last).square().sum().backward()
    rows, edges = x[nodes].detach().requires_grad_(), graph.edge_index()
    victim.near(Flips.of(), nodes)(
        rows, edges, torch.ones(edges.shape[1])
    ).square().sum().backward()
    torch.testing.assert_close(rows.grad, x.grad[nodes], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defense", "backbone"),
    [*((name, "gcn") for name in DEFENSES), *(("none", name) for name in BACKBONES)],
)
def test_both_attacks_follow_the_real_model_and_harm_it(defense, backbone):
    options = candidates(DEFENSES[defense])
    problem = inductive(random_graph(0, nodes=120))
    if defense == "prognn":
        problem = NodeInstance(problem.graph, problem.split)
        with pytest.raises(Skipped, match="evasion does not apply"):
            assess(victim_of(problem, options[0]), FEATURES)
        return
    victim = victim_of(problem, options[len(options) // 2], BACKBONES[backbone])
    clean = problem.score(victim.logits())
    for attack in (FEATURES, INJECTION):
        result = assess(victim, attack)
        (made,) = Attacked.from_arrays(result.attacked.as_arrays()).flips
        other = made.apply(victim.problem.graph)
        nodes = np.arange(other.num_nodes - 10, other.num_nodes)
        model, rows = victim.near(made, nodes), dense(other.features[nodes])
        if victim.profile.randomised:  # it follows one noisy graph, and predicts by a vote
            assert result.accuracy < clean - 0.03
            continue
        with victim.trained[1].channel.network.without_ties():
            followed = on_whole_edges(lambda *edges: model(rows, *edges), other, CPU)  # noqa: B023
            torch.testing.assert_close(followed, victim.logits(made), rtol=1e-3, atol=2e-3)
        if attack is INJECTION and (not victim.profile.reads_edges or defense == "lfr_certified"):
            assert result.accuracy <= clean
        else:
            assert result.accuracy < clean - 0.03


@pytest.mark.parametrize("new_votes", [False, True])
@pytest.mark.parametrize("weight", [0, 1])
def test_the_injection_suite_knows_whether_new_nodes_can_move_the_votes(weight, new_votes):
    problem = inductive(random_graph(0, nodes=120))
    victim = victim_of(problem, LFRCertified(weight=weight, new_votes=new_votes))
    (injected,) = assess(victim, RandomInjection(nodes=20, edges=8)).attacked.flips
    moved = not torch.allclose(victim.logits(injected)[:120], victim.logits())
    assert InjectionSuite().can_move(victim) == moved


def test_a_defense_that_hides_its_filter_in_fit_is_not_attacked_blindly(graph):
    with pytest.raises(Skipped, match="no attack can adapt"):
        assess(victim_of(NodeInstance(graph, split_of(graph)), PrunesInFit()), FEATURES)


@pytest.mark.slow
def test_on_inductive_cora_each_beats_its_control_and_injection_sees_the_filter(new_cora):
    plain, filtering = new_cora(NoDefense()), new_cora(Jaccard(threshold=0.01))
    assert assess(plain, FeaturePGD()).accuracy < assess(plain, RandomFeatures()).accuracy - 0.1
    injected = assess(plain, PGDInjection())
    assert injected.accuracy <= 0.35 < assess(plain, RandomInjection()).accuracy - 0.1
    transferred = score_flips(filtering, PGDInjection(), injected.attacked).accuracy
    assert assess(filtering, PGDInjection(epochs=40)).accuracy < transferred - 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "defense", [GNNGuard(cut=0.2), Jaccard(threshold=0.15), FeaturesOnly()], ids=repr
)
def test_the_gradient_through_a_filter_or_the_neighbours_helps(defense):
    graph = Demo(nodes=300).load()
    victim, attack = (
        victim_of(inductive(graph), defense),
        PGDInjection(nodes=15, edges=10, epochs=24),
    )
    held = attack.model_copy(update={"through_reweighting": False})
    assert assess(victim, attack).accuracy < assess(victim, held).accuracy


def test_binary_features_stay_binary_when_they_are_standardised(graph):
    x = graph.features.toarray()
    scaled = replace(graph, features=sp.csr_array((x - x.mean(0)) / x.std(0)))
    victim, before = victim_of(NodeInstance(scaled, split_of(graph))), scaled.features.toarray()
    for attack in (FEATURES, RandomFeatures(rate=0.3), INJECTION, RandomInjection(nodes=6, ones=2)):
        (made,) = assess(victim, attack).attacked.flips
        after = made.apply(scaled).features.toarray()
        assert ((after == before.min(0)) | (after == before.max(0))).all()
        if len(after) == len(x):
            assert len(made) == int(0.3 * x[split_of(graph).test].sum())
        else:
            assert 0 < (after[len(x) :] > 0).sum(1).max() <= x.sum(1).max()


def test_a_graph_without_features_has_none_to_change(graph):
    victim = victim_of(NodeInstance(replace(graph, has_features=False), split_of(graph)))
    for attack in (RandomFeatures(), INJECTION):
        with pytest.raises(Skipped, match="no features"):
            assess(victim, attack)


def accuracy(model, data):
    return (
        (model(data.x, data.edge_index).argmax(1) == data.y)[data.test_mask].double().mean().item()
    )


@pytest.mark.slow
@pytest.mark.parametrize("threat", ["features", "injection"])
def test_an_audit_gives_the_figure_of_the_callers_model_on_the_data_that_it_returns(threat):
    data, model = toy_data(), trained()
    data.edge_weight, data.age = torch.ones(data.num_edges), torch.arange(150.0)
    audit = api.evaluate(model, data, [0.1, 0.3], threat=threat, effort=0.2, progress=False)
    control = audit.table.query("attack == 'random'").accuracy.min()
    assert audit.worst[0.3] <= audit.worst[0.1] < audit.clean
    assert audit.worst[0.3] < control - 0.1
    attacked = audit.attacked(0.3)
    assert accuracy(model, attacked) == pytest.approx(audit.worst[0.3])
    assert len(attacked.age) == len(attacked.y) == (150 if threat == "features" else 195)
    assert len(attacked.edge_weight) == attacked.num_edges
    assert (attacked.x[:150] - data.x).abs().max() <= 0.3 * data.x.std(0).max()
    assert torch.equal(data.x, toy_data().x)


@pytest.mark.slow
def test_an_audit_takes_local_budgets_and_a_threats_own_settings():
    data, model, quick = toy_data(), trained(), {"effort": 0.1, "progress": False}
    flips = api.evaluate(model, data, [0.3], local_budget=0.25, **quick).flips[0.3]
    degrees = data.edge_index[0].bincount(minlength=150)
    assert len(flips)
    assert (4 * flips.flatten().bincount(minlength=150) <= degrees).all()
    nodes = data.test_mask.nonzero()[:30, 0]
    changed = api.evaluate(model, data, [1], threat=FeatureSuite(editable=nodes), **quick).attacked(
        1
    )
    assert torch.equal((changed.x != data.x).any(1).nonzero()[:, 0], nodes)
    assert (
        len(api.evaluate(model, data, [0.1], threat=InjectionSuite(edges=3), **quick).flips[0.1])
        == 45
    )
    own = api.evaluate(model, data, [0.3], attacks=[FeaturePGD(epochs=5)], progress=False)
    assert own.table.attack.tolist() == ["random", "featurepgd"]
    assert not len(own.flips[0.3])
    for wrong, message in [
        ({"threat": "nodes"}, "unknown"),
        ({"attacks": [PGD(), FeaturePGD()]}, "different threats"),
        ({"local_budget": -1}, "local_budget=-1 is not valid"),
        ({"threat": "features", "local_budget": 0.5}, "makes none"),
        ({"threat": FeatureSuite(editable=[999])}, "999, which is no node"),
    ]:
        with pytest.raises(InputError, match=message):
            api.evaluate(model, data, **wrong)


class ByMatrix(TwoLayers):
    def forward(self, x, adj):
        return self.by_matrix(x, adj)


class ByIndex(TwoLayers):
    def forward(self, x, edge_index):
        return super().forward(x + torch.zeros(150, 1), edge_index)


@pytest.mark.slow
def test_a_dense_adjacency_grows_with_the_injected_nodes_and_a_fixed_size_is_named():
    data, quick = toy_data(), {"threat": "injection", "effort": 0.1, "progress": False}
    plain = api.evaluate(trained(), data, [0.05], **quick)
    with pytest.raises(InputError, match=r"index.*injected"):
        api.evaluate(trained(ByIndex), data, [0.05], **quick)
    data.adj = torch.zeros(150, 150).index_put(tuple(data.edge_index), torch.tensor(1.0))
    audit = api.evaluate(trained(ByMatrix), data, [0.05], **quick)
    assert audit.attacked(0.05).adj.shape == (157, 157)
    assert audit.worst[0.05] == pytest.approx(plain.worst[0.05], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "defense", [Jaccard(threshold=0.05), LFRScreen(min_score=0.1, neighbour_weight=0.25)]
)
@pytest.mark.parametrize("own", [False, True], ids=["built_in", "module"])
def test_a_deployed_model_meets_adaptive_attacks_of_both_kinds(defense, own):
    torch.manual_seed(0)
    data, backbone = small_data(), pyg.GCN(60, 16, 2, 3) if own else GCN(hidden=16)
    model = api.defend(data, defense, backbone, epochs=30).model
    for attack in (FeaturePGD(epochs=6), PGDInjection(epochs=6)):
        audit = api.evaluate(model, data, [0.2], attacks=[attack], progress=False)
        control, adaptive = audit.table.accuracy
        assert adaptive < control - 0.1
        assert accuracy(model, audit.attacked(0.2)) == pytest.approx(adaptive)


def test_poisoning_trains_on_the_injected_nodes():
    sizes = []

    def train(data):
        sizes.append(data.num_nodes)
        return fit(TwoLayers(), data, epochs=10)

    api.evaluate(trained(), toy_data(), [0.1], attacks=[INJECTION], train=train, progress=False)
    assert sizes == [150, 165, 165]
    assert api.attack(toy_data(), INJECTION).x.shape == (156, 12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["feature_suite", "injection_suite"])
def test_a_sweep_runs_the_suite_and_exports_what_a_user_can_apply_by_hand(tmp_path, name):
    command = [*TINY, f"attack={name}", "attack.effort=0.1", "attack.nodes=4", "export=true"]
    outcome = run(tmp_path / "out", *command, "attack.rate=0.3", "defense=jaccard")
    (key,) = outcome.results.query("status == 'ok'").key
    graph, folder = Demo(nodes=120).load(), outcome.out / "cells" / key
    ids = [*graph.node_ids, *(f"injected_{i}" for i in range(4 * ("injection" in name)))]
    more = len(ids) - 120
    x = pd.DataFrame(np.pad(graph.features.toarray(), [(0, more), (0, 0)]), ids)
    a = pd.DataFrame(np.pad(graph.adjacency.toarray(), (0, more)), ids, ids)
    changes = pd.read_csv(folder / "flips.csv", dtype={"source": str, "target": str})
    assert len(changes)
    for source, target, change, value in changes.itertuples(index=False):
        if change == "feature":
            x.loc[source, int(target)] = value
        else:
            a.loc[source, target] = a.loc[target, source] = change == "insert" and 1.0
    written = matrices_in(folder / "poisoned.npz")
    assert np.array_equal(x, written["attr"])
    assert np.array_equal(a, written["adj"])
    assert len(pd.read_csv(folder / "predictions.csv")) == 120
    assert (
        "1 stored, 0 to run"
        in run(outcome.out, *command, "attack.rate=0.3", "defense=jaccard").text
    )


def matrices_in(path):
    with np.load(path) as file:
        parts = {
            m: [file[f"{m}_{p}"] for p in ("data", "indices", "indptr")] for m in ("adj", "attr")
        }
        return {m: sp.csr_array(tuple(parts[m]), file[f"{m}_shape"]).toarray() for m in parts}
