"""`forward=` and `output=` say how a model is run. A default that could mean two things stops."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GraphSAGE, MaskLabel, TransformerConv

from lfr import api
from lfr.attacks import PGD
from lfr.core.errors import InputError
from lfr.defenses import Jaccard, NoDefense
from tests.adapters.graphs import QUICK, accuracy, blocks, fit, flipped, plain
from tests.robustness.toy import TwoLayers, toy_data, trained


def clean(model, data, **options):
    return api.evaluate(model, data, [0], attacks=[], progress=False, **options).clean


class Odd(TwoLayers):
    def forward(self, links, mode, rows):
        assert mode == "classify"
        return {"rows": rows[:, :3], "scores": super().forward(rows, links)}


def call_odd(model, data):
    return model(data.edge_index, "classify", data.x)["scores"]


def test_a_declared_call_gets_the_plain_models_audit():
    data = toy_data()
    with pytest.raises(InputError, match="forward="):
        clean(trained(Odd), data)
    audit = api.evaluate(trained(Odd), data, [0.1], forward=call_odd, **QUICK)
    assert torch.equal(audit.flips[0.1], api.evaluate(trained(), data, [0.1], **QUICK).flips[0.1])
    assert audit.worst[0.1] == accuracy(plain(trained(), flipped(data, audit.flips[0.1])), data)
    attack = PGD(epochs=3, block_size=300)
    flips = api.attack(data, attack, model=trained(Odd), forward=call_odd).flips
    assert torch.equal(flips, api.attack(data, attack, model=trained()).flips)


@pytest.mark.slow
def test_a_declared_call_is_defended_saved_and_co_trained(tmp_path):
    data, defense, path = toy_data(), Jaccard(threshold=0.01), tmp_path / "model.pt"
    result = api.defend(data, defense, trained(Odd), forward=call_odd, hops=3, epochs=3)
    assert torch.equal(result.logits, api.defend(data, defense, trained(), epochs=3).logits)
    result.model.save(path)
    with pytest.raises(InputError, match="forward="):
        api.load(path, Odd())
    torch.testing.assert_close(
        api.load(path, Odd(), forward=call_odd).score([4], data), result.logits[[4]]
    )
    model = trained(Odd)
    logits = api.co_train(model, data, NoDefense(), forward=call_odd, epochs=3).logits
    assert torch.equal(logits, call_odd(model, data))


@pytest.mark.parametrize(
    ("output", "squash"),
    [("logits", lambda z: z), ("probs", torch.sigmoid), ("log_probs", functional.logsigmoid)],
)
def test_one_score_for_two_classes_is_read_as_declared(output, squash):
    torch.manual_seed(0)
    data = toy_data(classes=2)
    model = fit(TwoLayers(2), data, epochs=20)
    forward = lambda model, data: squash(plain(model, data).diff()[:, 0])  # noqa: E731
    expected = accuracy(plain(model, data), data)
    assert clean(model, data, forward=forward, output=output) == expected > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "probs"}, "output='logits'"),
        ({"output": "log_probs"}, "output='logits'"),
        ({"output": "scores"}, "is unknown"),
        ({"forward": "x"}, "no function"),
        ({"forward": lambda model, data: model(data.z)}, r"forward\(model, data\) failed"),
        ({"time_limit": -1}, "number of seconds"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        clean(trained(), toy_data(), **options)


class ReadsLabels(nn.Module):
    def __init__(self):
        super().__init__()
        self.labels = MaskLabel(4, 16)
        self.a, self.b = TransformerConv(16, 16, heads=2), TransformerConv(32, 4)

    def forward(self, x, edge_index, y=None, label_mask=None):
        x = x if y is None else self.labels(x, y, label_mask)
        return self.b(self.a(x, edge_index).relu(), edge_index)


class OtherNames(ReadsLabels):
    def forward(self, x, edge_index, labels=None, shown=None):
        return super().forward(x, edge_index, labels, shown)


def served(model, data):
    return model(data.x, data.edge_index, data.y, data.train_mask)


@pytest.fixture(scope="module")
def with_labels():
    torch.manual_seed(0)
    data, model = blocks(300, signal=0.6, seed=2), ReadsLabels()
    data.label_mask = data.train_mask.clone()

    def masked(model, data):
        return model(data.x, data.edge_index, data.y, MaskLabel.ratio_mask(data.train_mask, 0.6))

    return fit(model, data, masked, epochs=20), data


def test_a_model_is_audited_with_its_label_inputs(with_labels):
    model, data = with_labels
    assert (
        clean(model, data)
        == accuracy(served(model, data), data)
        != accuracy(plain(model, data), data)
    )
    renamed = OtherNames()
    renamed.load_state_dict(model.state_dict())
    with pytest.raises(InputError, match=r"could be the model's `labels`.*forward="):
        clean(renamed, data)
    assert clean(renamed, data, forward=served) == clean(model, data)
    with pytest.raises(InputError, match=r"labels.*forward="):
        clean(model, data.clone().update({"label_mask": torch.ones(300, dtype=torch.bool)}))


def test_an_optional_parameter_that_nothing_fills_is_named():
    class Noisy(TwoLayers):
        def forward(self, x, edge_index, noise=None):
            return super().forward(x if noise is None else x + noise.view(-1, 12, 1)[0], edge_index)

    audit = api.evaluate(trained(Noisy), toy_data(), [0], attacks=[], progress=False)
    assert any("`noise`" in note for note in audit.notes)


def test_no_model_is_trained_on_labels_that_it_is_fed(with_labels):
    model, data = with_labels
    copied = data.clone().update({"known": data.y.where(data.train_mask, 0)})
    for call in (
        lambda: api.defend(data, NoDefense(), model, epochs=1),
        lambda: api.defend(data, NoDefense(), OtherNames(), forward=served, epochs=1),
        lambda: api.co_train(model, data, epochs=1),
        lambda: api.defend(
            copied,
            NoDefense(),
            model,
            forward=lambda model, d: model(d.x, d.edge_index, d.known, d.train_mask),
            prepare=lambda data: data,
        ),
    ):
        with pytest.raises(InputError, match=r"labels in data\..*forward="):
            call()
    apart = data.clone()
    apart.label_mask = data.train_mask & (torch.arange(300) % 2 == 0)
    apart.train_mask = data.train_mask & ~apart.label_mask
    result = api.defend(apart, NoDefense(), model, epochs=2)
    expected = result.model.network(data.x, data.edge_index, data.y, apart.label_mask)
    torch.testing.assert_close(result.logits, expected)


def test_more_outputs_than_classes_stop_unless_they_are_declared():
    data, encoder = toy_data(), GraphSAGE(12, 32, 2)
    for call in (clean, lambda model, data: api.defend(data, NoDefense(), model)):
        with pytest.raises(InputError, match=r"32 outputs for 3 classes.*forward=.*output="):
            call(encoder, data)
    assert clean(encoder, data, output="logits") == accuracy(plain(encoder, data), data)


def test_several_splits_stop_unless_one_is_chosen():
    torch.manual_seed(0)
    data, parts = toy_data(), torch.randint(4, (150, 10))
    data.train_mask, data.val_mask, data.test_mask = parts < 2, parts == 2, parts == 3
    right = plain(trained(), data).argmax(1) == data.y
    for _ in range(2):
        with pytest.raises(InputError, match="split_seed="):
            clean(trained(), data)
        assert clean(trained(), data, split_seed=3) == right[parts[:, 3] == 3].double().mean()
        del data.train_mask, data.val_mask
    data.test_mask = data.test_mask[:, :1].repeat(1, 10)  # every split tests the same nodes
    assert clean(trained(), data) == right[parts[:, 0] == 3].double().mean()


def test_other_tasks_are_refused_by_name():
    data = toy_data()
    with pytest.raises(InputError, match="several labels"):
        clean(GraphSAGE(12, 8, 2, 4), data.clone().update({"y": (data.x[:, :4] > 0).float()}))
    with pytest.raises(InputError, match="regression"):
        clean(GraphSAGE(12, 8, 2, 1), data.clone().update({"y": data.x[:, 0].clone()}))
    with pytest.raises(InputError, match="PyGBackbone"):
        api.score(data, backbone=GraphSAGE(12, 8, 2), problem="link")


@pytest.mark.filterwarnings("ignore")
def test_a_defended_model_is_not_traced_into_a_constant():
    data = toy_data()
    model = api.defend(data, NoDefense(), epochs=1).model
    with pytest.raises(InputError, match="cannot be traced"):
        torch.jit.trace(model, (data.x, data.edge_index))
