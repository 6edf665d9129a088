"""One trained model gets one audit, whatever form it has."""

import functools
import random

import pytest
import scipy.sparse as sp
import torch
from torch import nn
from torch_geometric import transforms
from torch_geometric.nn import DenseGCNConv, SAGEConv

from lfr import api
from lfr.attacks import DICE
from lfr.core.errors import InputError
from lfr.defenses import LFR, SVD, Jaccard, NoDefense
from tests.robustness.toy import (
    TwoLayers,
    accuracy,
    as_audited,
    audit,
    dense,
    fit,
    flipped,
    toy_data,
    trained,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
SPARSE = transforms.ToSparseTensor(layout=torch.sparse_csr)


def weighted_data():
    data = toy_data()
    data.edge_weight = 0.5 + (data.edge_index.sum(0) * 7 % 11) / 2
    return data


class ByAttr(TwoLayers):
    def forward(self, x, edge_index, edge_attr):
        return super().forward(x, edge_index, edge_attr.flatten())


class ByOtherName(TwoLayers):
    def forward(self, features, edges, *, strength=None):
        return super().forward(features, edges, strength)


class OnData(TwoLayers):
    def forward(self, batch):
        return super().forward(batch.x, batch.edge_index, batch.amount).softmax(1)


class OnAdjT(TwoLayers):
    def forward(self, data):
        return super().forward(data.x, data.adj_t)


class TakesAdjT(TwoLayers):
    def forward(self, x, adj_t):
        return super().forward(x, adj_t)


class OnMatrix(TwoLayers):
    def forward(self, x, adj):
        return self.by_matrix(x, adj.to_dense())


class ByScatter(TwoLayers):
    def forward(self, x, edge_index, w):
        source, target = edge_index
        scale = torch.ones(len(x)).index_add(0, target, w).rsqrt()[:, None]

        def spread(h):
            h = h * scale
            return h.index_add(0, target, w[:, None] * h[source]) * scale

        hidden = (spread(self.a.lin(x)) + self.a.bias).relu()
        return spread(self.b.lin(hidden)) + self.b.bias


class Passing(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs)


class ByPosition(Passing):
    def forward(self, *args):
        return self.inner(*args)


def _stored_as(name, change=lambda data: data.edge_weight):
    def store(data):
        data = data.clone()
        value = change(data)
        del data.edge_weight
        data[name] = value
        return data

    return store


#: Each call, and where the weights sit for it.
CALLS = {
    "edge_weight": (TwoLayers, lambda data: data),
    "weight": (TwoLayers, _stored_as("weight")),
    "edge_attr": (ByAttr, _stored_as("edge_attr", lambda data: data.edge_weight[:, None])),
    "other name": (ByOtherName, _stored_as("strength")),
    "data": (OnData, _stored_as("amount")),
    "adj_t": (OnAdjT, SPARSE),
    "adj_t as argument": (TakesAdjT, SPARSE),
    "adj_t as edge_index": (TwoLayers, SPARSE),
    "dense": (OnMatrix, _stored_as("adj", dense)),
    "coo": (OnMatrix, _stored_as("adj", lambda data: dense(data).to_sparse())),
    "scatter": (ByScatter, _stored_as("w")),
}
WRAPPERS = {
    "none": lambda model: model,
    "parallel": nn.DataParallel,
    "compiled": lambda model: torch.compile(model, backend="eager"),
    "passing": Passing,
}


@functools.cache
def plain_audit(weighted):
    return audit(trained(), weighted_data() if weighted else toy_data())


def assert_as_the_plain_model(found, data):
    plain, by_hand = plain_audit(data.edge_weight is not None), as_audited(data, found)
    assert found.clean == plain.clean
    assert found.worst[0.1] == pytest.approx(plain.worst[0.1], abs=0.03)
    assert found.worst[0.1] == accuracy(trained().by_matrix(data.x, dense(by_hand)), data) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * len(CALLS)))
def test_any_form_gets_the_plain_models_audit(seed):
    rng, (kind, store) = random.Random(seed), [*CALLS.values()][seed % len(CALLS)]
    model, data = trained(kind), weighted_data()
    if rng.random() < 0.3:
        data.edge_weight = torch.ones(data.num_edges)
    for name in rng.sample([*WRAPPERS], k=2):
        model = WRAPPERS[name](model)
    found = audit(model, store(data))
    if (data.edge_weight == 1).all():
        del data.edge_weight
    assert_as_the_plain_model(found, data)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("wrap", ["traced", "by position"])
def test_traced_and_positional_wrappers(wrap, weighted):
    data = weighted_data() if weighted else toy_data()
    example = (data.x, data.edge_index, data.edge_weight)[: 2 + weighted]
    model = torch.jit.trace(trained(), example) if wrap == "traced" else ByPosition(trained())
    assert_as_the_plain_model(audit(model, data), data)


class Scriptable(TwoLayers):
    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        return self.b(self.a(x, edge_index).relu(), edge_index)


def test_a_scripted_model_is_audited_and_defended():
    data, model = toy_data(), torch.jit.script(trained(Scriptable))
    assert_as_the_plain_model(audit(model, data), data)
    plain = api.defend(data, Jaccard(threshold=0.01), trained(), epochs=5)
    scripted = api.defend(data, Jaccard(threshold=0.01), model, epochs=5)
    torch.testing.assert_close(scripted.logits, plain.logits, atol=1e-4, rtol=1e-3)
    with pytest.raises(InputError, match="TorchScript"):
        api.co_train(model, data)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_co_training_a_wrapped_model_trains_it_in_place(wrapper):
    data, results = weighted_data(), []
    for wrap in (WRAPPERS["none"], WRAPPERS[wrapper]):
        torch.manual_seed(0)
        model = TwoLayers()
        results.append(api.co_train(wrap(model), data, LFR(d=10), epochs=20).logits)
        torch.testing.assert_close(model(data.x, data.edge_index, data.edge_weight), results[-1])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("squash", [lambda z: z, lambda z: z[:, 0], torch.sigmoid])
def test_one_output_for_two_classes(squash):
    class Pair(TwoLayers):
        def forward(self, x, edge_index):
            return nn.functional.pad(super().forward(x, edge_index), (1, 0))

    class Single(TwoLayers):
        def forward(self, x, edge_index):
            return squash(super().forward(x, edge_index))

    torch.manual_seed(0)
    data, single = toy_data(classes=2), Single(1)
    pair = fit(Pair(1), data)
    single.load_state_dict(pair.state_dict())
    ours, theirs = audit(single, data), audit(pair, data)
    assert ours.clean == theirs.clean == accuracy(pair(data.x, data.edge_index), data)
    assert ours.worst[0.1] == pytest.approx(theirs.worst[0.1], abs=0.03)
    assert ours.worst[0.1] < ours.clean - 0.15


class Stacked(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.a, self.b = layer(12, 16), layer(16, 3)

    def forward(self, x, adj):
        return self.b(self.a(x, adj).relu(), adj)


def test_a_mean_over_adj_t_and_pygs_dense_layers_are_attacked_through_their_gradients():
    data, with_matrix = toy_data(), toy_data()
    with_matrix.adj = dense(data)[None]
    torch.manual_seed(0)
    sage = fit(Stacked(SAGEConv), data)
    on_list = audit(sage, data).worst[0.1]
    assert audit(sage, SPARSE(data)).worst[0.1] == pytest.approx(on_list, abs=0.03)
    model = fit(Stacked(DenseGCNConv), with_matrix, lambda m, d: m(d.x, d.adj)[0])
    found = audit(model, with_matrix)
    by_hand = dense(as_audited(data, found))
    assert found.worst[0.1] == accuracy(model(data.x, by_hand)[0], data) < found.clean - 0.2


class OnHops(nn.Linear):
    def forward(self, data):
        return super().forward(torch.cat([data.x, data.x1, data.x2], 1))


@pytest.mark.parametrize("already", [False, True])
def test_precomputed_hops_follow_through_prepare_and_are_refused_without(already):
    torch.manual_seed(0)
    data, prepare = toy_data(), transforms.SIGN(2)
    model = fit(OnHops(36, 3), prepare(data), lambda m, d: m(d))
    found = audit(model, prepare(data) if already else data, prepare=prepare)
    by_hand = prepare(as_audited(data, found))
    assert found.worst[0.1] == accuracy(model(by_hand), data) <= 0.567
    torch.testing.assert_close(found.attacked(0.1).x2, by_hand.x2)
    for call in (
        lambda: audit(model, prepare(data)),
        lambda: api.attack(prepare(data), DICE()),
        lambda: api.defend(prepare(data), NoDefense(), model),
        lambda: audit(model, prepare(data), prepare=transforms.NormalizeFeatures()),
    ):
        with pytest.raises(InputError, match=r"data\.x1 was computed from the edges.*prepare"):
            call()


def row_normalised(data):
    data = data.clone()
    matrix = dense(data)
    data.edge_weight = (matrix / matrix.sum(0))[tuple(data.edge_index)]
    return data


def normalised_matrix(data):
    return SPARSE(transforms.GCNNorm()(data))


@pytest.mark.parametrize("already", [False, True])
@pytest.mark.parametrize("prepare", [transforms.GCNNorm(), row_normalised, normalised_matrix])
def test_normalised_weights_are_normalised_again(prepare, already):
    data, model = toy_data(), trained(normalize=False)
    with pytest.raises(InputError, match="prepare="):
        audit(model, prepare(data))
    if already and prepare is normalised_matrix:
        return
    found = audit(model, prepare(data) if already else data, prepare=prepare)
    again = prepare(as_audited(data, found))
    edges = (again.adj_t,) if "adj_t" in again else (again.edge_index, again.edge_weight)
    assert found.worst[0.1] == accuracy(model(data.x, *edges), data) < 0.6
    if prepare is not row_normalised:
        assert_as_the_plain_model(found, data)


def test_weights_that_were_normalised_from_others_cannot_be_taken_back():
    prepare, model = transforms.GCNNorm(), trained(normalize=False)
    for options in ({}, {"prepare": prepare}):
        with pytest.raises(InputError, match=r"data\.edge_weight.*computed"):
            audit(model, prepare(weighted_data()), **options)
    assert_as_the_plain_model(audit(model, weighted_data(), prepare=prepare), weighted_data())


class WithExtra(TwoLayers):
    def forward(self, x, edge_index, extra=None):
        return super().forward(x + extra, edge_index)


class KeepsGraph(TwoLayers):
    def forward(self, x, edge_index):
        return self.by_matrix(x, self.adj)


def test_what_may_not_follow_the_flips_is_refused_unless_the_caller_vouches_for_it():
    data = toy_data()
    data.extra = torch.zeros(150, 1).normal_(0, 0.01, generator=torch.Generator().manual_seed(0))
    with pytest.raises(InputError, match=r"extra.*lambda data: data"):
        audit(trained(WithExtra), data)
    assert audit(trained(WithExtra), data, prepare=lambda data: data).worst[0.1] < 0.6
    assert audit(trained(), data).worst == plain_audit(False).worst  # it does not read `extra`
    data.x[:, 11] = dense(data).sum(1).log1p()
    with pytest.raises(InputError, match=r"data\.x.*computed"):
        audit(trained(), data)


def test_a_graph_inside_the_model_is_refused():
    data, model = toy_data(), trained(KeepsGraph)
    model.adj = dense(data)
    with pytest.raises(InputError, match="reads its own `adj`"):
        audit(model, data)
    cached = trained(cached=True)
    cached(data.x, data.edge_index)
    with pytest.raises(InputError, match="cached=False"):
        audit(torch.jit.trace(cached, (data.x, data.edge_index)), data)


def test_no_input_is_dropped_silently():
    data = _stored_as("edge_attr")(weighted_data())
    with pytest.raises(InputError, match=r"set data\.edge_weight = data\.edge_attr"):
        audit(trained(), data)
    assert ["data.edge_attr" in note for note in audit(trained(Scriptable), data).notes] == [True]
    data.edge_weight = data.edge_attr
    assert audit(trained(), data).worst == plain_audit(True).worst


def test_attack_changes_every_copy_of_the_graph_and_every_attribute_of_the_edges():
    data = weighted_data()
    data.time, data.note = torch.arange(data.num_edges) + 1000, ["paid"] * data.num_edges
    data.adj, data.pattern = dense(data), sp.csr_matrix(dense(data).numpy() > 0)
    poisoned = api.attack(data, DICE(rate=0.2))
    count = poisoned.edge_index.shape[1]
    assert len(poisoned.time) == len(poisoned.note) == count != data.num_edges
    assert poisoned.time.min() >= 1000
    assert torch.equal(poisoned.adj, dense(flipped(data, poisoned.flips)))
    assert (poisoned.pattern.toarray() == (dense(poisoned) > 0).numpy()).all()
    sparse = api.attack(SPARSE(weighted_data()), DICE(rate=0.2))
    assert "edge_index" not in sparse
    assert torch.equal(sparse.adj_t.to_dense(), poisoned.adj)


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_a_defended_module_reads_the_defenses_graph_with_its_attributes(call, tmp_path):
    (kind, store), data = CALLS[call], weighted_data()
    result = api.defend(store(data), Jaccard(threshold=0.01), trained(kind), epochs=3)
    x = nn.functional.normalize(data.x)
    kept = dense(data) * (x @ x.T >= 0.01)
    expected = result.model.network.by_matrix(data.x, kept)
    torch.testing.assert_close(result.logits.softmax(1), expected.softmax(1), atol=1e-5, rtol=1e-3)
    assert "whole Data" in result.notes[-1]
    result.model.save(tmp_path / "model.pt")
    loaded = api.load(tmp_path / "model.pt", kind())
    torch.testing.assert_close(loaded(store(data)), result.logits)
    found = audit(loaded, store(data))
    by_hand = store(as_audited(data, found))
    assert found.worst[0.1] == accuracy(loaded(by_hand), data) < found.clean - 0.15


def test_a_defended_module_on_a_matrix_or_behind_prepare_takes_plain_edges(tmp_path):
    data, path = toy_data(), tmp_path / "model.pt"
    for defense, kind, given, options in (
        (SVD(rank=20), OnAdjT, SPARSE(data), {}),
        (Jaccard(threshold=0.01), OnMatrix, _stored_as("adj", dense)(data), {}),
        (Jaccard(threshold=0.01), OnAdjT, data, {"prepare": SPARSE}),
    ):
        expected = api.defend(data, defense, trained(), epochs=3).logits
        api.defend(given, defense, trained(kind), epochs=3, **options).model.save(path)
        logits = api.load(path, kind(), **options)(data.x, data.edge_index)
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-3)
    with pytest.raises(InputError, match=r"prepare=\.\.\."):
        api.load(path, OnAdjT())
