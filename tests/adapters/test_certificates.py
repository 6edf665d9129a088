"""A deployed model with a certificate."""

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph

from lfr import api
from lfr.attacks import PGD, Optimal
from lfr.core.errors import InputError
from lfr.defenses import LFRCertified, NoDefense, Smoothed
from lfr.models import GCN
from lfr.problems.inductive import InductiveProblem
from lfr.robustness import FeatureSuite
from tests.helpers import dense, random_graph
from tests.robustness.models import small_data

QUICK = GCN(hidden=8, epochs=15, lr=0.05)


@pytest.fixture(scope="module")
def deployed():
    graph = random_graph(0, nodes=300, features=60, density=0.08)
    data = Data(dense(graph.features), graph.edge_index(), y=torch.tensor(graph.labels) * 10)
    result = api.defend(data, LFRCertified(weight=0.5), pyg.GraphSAGE(60, 16, 2, 3), epochs=40)
    data.test_mask = torch.zeros(300, dtype=torch.bool)
    data.test_mask[InductiveProblem().drawn(graph, 0).test] = True
    return data, result


@pytest.mark.slow
def test_an_audit_of_a_deployed_model_closes_the_gap_to_its_certificate(deployed, tmp_path):
    data, result = deployed
    result.model.save(tmp_path / "model.pt")
    model = api.load(tmp_path / "model.pt")  # with no module: its teacher is not needed
    assert torch.equal(model(data), result.logits)
    audit = api.evaluate(model, data, [0.01, 0.03], effort=0.05, progress=False)
    assert audit.clean == result.test_accuracy > 0.75
    assert audit.certified == pytest.approx(audit.worst)
    assert audit.certified[0.03] < audit.certified[0.01] < audit.clean
    assert {"pgd", "optimal"} < {*audit.table.dropna(subset="accuracy").attack}
    assert not api.evaluate(
        model, data, [0.01], local_budget=0.1, effort=0.05
    ).notes  # nothing is weak
    audit.plot(tmp_path / "audit.png")
    other = api.evaluate(model, data, [0.1], threat="features", effort=0.1, progress=False)
    assert not other.certified
    assert any("certificate" in note and "features" in note for note in other.notes)


def test_a_deployed_model_finds_its_trusted_nodes_or_refuses(deployed):
    data, result = deployed
    model, order = result.model, torch.randperm(300, generator=torch.Generator().manual_seed(0))
    radii, shuffled = model.survives(data), data.subgraph(order)
    assert radii[data.test_mask].isfinite().any()
    assert radii.isinf().sum() >= 300 - 30 - 60
    assert torch.equal(model(shuffled), result.logits[order])
    assert torch.equal(model.survives(shuffled), radii[order])
    new = data.test_mask.nonzero()[:3, 0]
    assert torch.equal(model.score(new, data), result.logits[new])
    nodes, edges, places, _ = k_hop_subgraph(new, model.hops, data.edge_index, True)
    fetched = model.score_subgraph(places, data.x[nodes], edges, hops=1, n_id=nodes)
    assert torch.equal(fetched, result.logits[new])
    # The old nodes outside the subgraph can be joined too.
    assert torch.equal(model.survives(data.x[nodes], edges, n_id=nodes)[places], radii[new])
    old = int(radii.argmax())
    one_left = data.subgraph(torch.cat([torch.arange(old), torch.arange(old + 1, 300), new[:1]]))
    for unclear in ((data.x[nodes], edges), (shuffled.x * 2, shuffled.edge_index), (one_left,)):
        with pytest.raises(InputError, match="trusted nodes"):
            model(*unclear)
    drifted = data.clone()
    drifted.x[model.trusts(data), 0] += 0.01
    assert torch.equal(model(drifted.x, drifted.edge_index, n_id=torch.arange(300)), result.logits)
    for wrong in (torch.arange(300), order + 1000):
        with pytest.raises(InputError, match="in another way"):
            model(shuffled.x, shuffled.edge_index, n_id=wrong)
    with pytest.raises(InputError, match="no certificate"):
        api.defend(small_data(), NoDefense(), epochs=1).model.survives(data)


@pytest.mark.slow
def test_an_audit_scores_only_new_nodes_and_no_certificate_covers_derived_features(deployed):
    data, result = deployed
    quick = {"rates": [0.02], "attacks": [Optimal()], "progress": False}
    assert torch.equal(result.data.test_mask, data.test_mask)
    trusted, new = (
        torch.as_tensor(result.model.trusts(data)),
        api.evaluate(result.model, data, **quick),
    )
    both = api.evaluate(result.model, data, targets=data.test_mask | trusted, **quick)
    assert (both.clean, both.certified) == (new.clean, new.certified)
    assert any("are not scored" in note for note in both.notes)
    with pytest.raises(InputError, match="frozen"):
        api.evaluate(result.model, data, targets=trusted, **quick)
    everyone = FeatureSuite(editable="all")
    assert (
        api.evaluate(result.model, data, [0.5], threat=everyone, effort=0.05).worst[0.5] < new.clean
    )

    def with_degrees(data):
        data.x = torch.cat(
            [data.x[:, :60], data.edge_index[0].bincount(minlength=len(data.x))[:, None] / 5], 1
        )
        return data

    with pytest.raises(InputError, match="certificate would not hold"):
        api.defend(with_degrees(small_data()), LFRCertified())

    def smoothed(data):
        data.x = data.x.index_add(0, data.edge_index[0], data.x[data.edge_index[1]] / 4)
        return data

    model = api.defend(smoothed(small_data()), LFRCertified(weight=1), QUICK).model
    audit = api.evaluate(model, small_data(), [0.2], attacks=[], prepare=smoothed, progress=False)
    assert not audit.certified
    assert any("certificate" in note and "`prepare`" in note for note in audit.notes)


@pytest.mark.slow
def test_the_callers_own_ids_name_its_trusted_nodes():
    data, numbered = small_data(), small_data()
    numbered.n_id = 7 * torch.arange(150) + 1000
    plain, result = (api.defend(own, LFRCertified(weight=1), QUICK) for own in (data, numbered))
    assert torch.equal(plain.logits, result.logits)
    assert torch.equal(result.model.score([70, 80], data), plain.logits[[70, 80]])
    audit = api.evaluate(result.model, numbered, [0.05], threat="injection", effort=0.05)
    assert audit.worst[0.05] == audit.clean
    local = api.evaluate(result.model, numbered, [0.5], attacks=[Optimal(local_budget=0.5)])
    assert local.certified[0.5] > local.worst[0.5] - 0.1


def test_a_deployed_smoothed_model_abstains_and_is_audited_with_its_confidence():
    data = small_data()
    result = api.defend(data, Smoothed(add=0.03, votes=12, samples=30), QUICK)
    assert {-1} < set(result.predictions.tolist()) <= {-1, 0, 1, 2}
    assert (result.model.survives(data)[result.predictions == -1] == -1).all()
    audit = api.evaluate(
        result.model, data, [0.2], attacks=[PGD(epochs=8, block_size=500)], progress=False
    )
    assert audit.certified[0.2] == 0 < audit.worst[0.2] < audit.clean == result.test_accuracy
    assert any("confidence of 0.99" in note for note in audit.notes)
