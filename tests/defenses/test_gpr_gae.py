from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch.nn.functional import binary_cross_entropy, elu, mse_loss

from lfr import api
from lfr.attacks import PGD, RandomFlips
from lfr.core.errors import Diverged
from lfr.core.graph import Flips, adjacency_of
from lfr.defenses import GPRGAE, NoDefense
from lfr.defenses.gpr_gae import pretraining
from lfr.defenses.gpr_gae.autoencoder import Autoencoder
from lfr.models import GCN
from lfr.numerics import edge_mlp, fused
from lfr.robustness import assess
from lfr.robustness.victim import on_whole_edges
from lfr.runtime.progress import Checkpoint
from lfr.runtime.resources import CPU
from lfr.store.files import StoredCheckpoint
from tests.helpers import TINY, random_graph, run, task_of
from tests.problems.test_inductive import inductive, victim_of
from tests.robustness.models import Two, small_data

SMALL = GPRGAE(hidden=8, hops=3, epochs=30, dropout=0.2)
QUICK = GCN(hidden=8, epochs=20, lr=0.05)


def dense_normalized(a):
    degrees = a.sum(1)
    scale = (degrees > 0) / torch.where(degrees > 0, degrees, 1).sqrt()
    return scale[:, None] * a * scale


def dense_purified(state, x, a, steps):
    """The paper's formula, with a hidden vector for each pair of nodes."""
    w = {name: weight.double() for name, weight in state.items()}
    h, size = x @ w["encoder"][0] + w["encoder_bias"][0], len(a)
    first_layer = torch.cat(w["decoder"][0].chunk(2, 1))
    current = a
    for _ in range(steps):
        operator = dense_normalized(current)
        parts = [
            sum(gammas[m] * operator.matrix_power(m) @ h for m in range(k + 1))
            for k, gammas in enumerate(w["filters"], 1)
        ]
        z = torch.cat([h, *parts], 1)
        pairs = torch.cat([z[:, None].expand(-1, size, -1), z[None].expand(size, -1, -1)], 2)
        hidden = elu(elu(pairs) @ first_layer + w["decoder_bias"])
        s = (hidden @ w["output"] + w["output_bias"]).sigmoid()
        before, current = current.sum(), a * (s + s.T) / 2
        if abs(current.sum() - before) <= 1e-4 * before:
            break
    return current


def dense_logits(victim, x, a):
    defense, fit = victim.trained
    state = fit.channel.propagation.pretrained.get_extra_state()
    operator = dense_normalized(dense_purified(state, x, a, defense.steps) + torch.eye(len(a)))
    w1, b1, w2, b2 = (part.detach().double()[0] for part in fit.channel.network.parameters())
    return operator @ (operator @ x @ w1 + b1).relu() @ w2 + b2


@pytest.fixture(scope="module")
def victim():
    return victim_of(inductive(random_graph(0, nodes=60, isolated=2)), SMALL, QUICK)


def test_it_and_its_relaxation_predict_by_its_formula_on_any_graph(victim):
    graph = victim.problem.graph
    x = torch.as_tensor(graph.features.toarray()).double()
    for flips in (Flips.of(), Flips.scrambling(graph)):
        a = torch.as_tensor(flips.apply(graph).adjacency.toarray()).double()
        expected = dense_logits(victim, x, a).float()
        assert torch.allclose(victim.logits(flips), expected, atol=1e-4)
        relaxed = on_whole_edges(victim.relaxed(), flips.apply(graph), CPU)
        assert torch.allclose(relaxed, expected, atol=1e-4)


def test_its_relaxation_has_the_formulas_gradient_in_edges_and_features(victim):
    graph, rng = victim.problem.graph, np.random.default_rng(0)
    pairs = torch.as_tensor(np.unique([*graph.edges, *Flips.scrambling(graph).pairs], axis=0).T)
    drawn = rng.uniform(-0.2, 1.2, pairs.shape[1]).clip(0, 1)
    weights = torch.tensor(drawn, dtype=torch.float32, requires_grad=True)
    x = torch.tensor(graph.features.toarray(), requires_grad=True)
    direction = torch.as_tensor(rng.normal(size=(60, 3)))
    model = victim.near(Flips.of(), np.arange(60))
    logits = model(x, torch.cat([pairs, pairs.flip(0)], 1), weights.repeat(2))
    upper = torch.zeros(60, 60).index_put(tuple(pairs), weights).double()
    expected = dense_logits(victim, x.double(), upper + upper.T)
    assert torch.allclose(logits.double(), expected, atol=1e-4)
    ours, theirs = (
        torch.autograd.grad((direction * result).sum(), [weights, x])
        for result in (logits, expected)
    )
    assert theirs[0][weights == 0].abs().max() > 0.01  # an insertion has a direct effect
    for gradient, truth in zip(ours, theirs, strict=True):
        assert torch.allclose(gradient, truth, atol=1e-4 * truth.abs().max())


@pytest.mark.parametrize("compiled", [False, True])
def test_the_edge_mlp_is_the_plain_one_in_chunks_and_compiled(compiled, monkeypatch):
    monkeypatch.setattr(edge_mlp, "CHUNK", 32 * 7)
    monkeypatch.setattr(fused, "pays", lambda *_: compiled)
    torch.manual_seed(0)
    halves = (torch.randn(9, 64) * torch.logspace(-2, 2, 9)[:, None]).requires_grad_()
    weight = torch.randn(32, requires_grad=True)
    rows, columns = torch.randint(9, (2, 40))
    direction = torch.randn(40).relu()
    results = (
        edge_mlp.edge_mlp(halves, weight, rows, columns),
        elu(halves[rows, :32] + halves[columns, 32:]) @ weight,
    )
    ours, theirs = ([r, *torch.autograd.grad(r @ direction, [halves, weight])] for r in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_the_loss_and_the_validation_score_are_the_usual_ones():
    logits = torch.randn(2, 50, generator=torch.Generator().manual_seed(0))
    s, truth = logits.sigmoid(), (torch.arange(50) < 30).float().expand(2, -1)
    loss = sum(binary_cross_entropy(s[:, p], truth[:, p]) for p in (slice(30), slice(30, 50)))
    loss += 0.2 * mse_loss(s, s.flip(0))
    assert pretraining.reconstruction_loss(logits, 30) == pytest.approx(loss.item(), rel=1e-5)
    score = sum(f(truth.flatten(), s.flatten()) for f in (roc_auc_score, average_precision_score))
    assert pretraining.ranking_score(logits, 30) == pytest.approx(score, rel=1e-5)


def test_an_epoch_adds_only_non_edges_and_hides_a_fifth_of_all_pairs():
    graph = random_graph(0, nodes=400)
    noisy = pretraining.NoisyGraph.drawn(graph, 0.75, np.random.default_rng(0), CPU, masked=True)
    pairs = Flips(noisy.pairs.T.numpy()).pairs  # it refuses loops and repeats
    assert np.array_equal(graph.has_edges(pairs), np.arange(len(pairs)) < noisy.num_edges)
    assert len(pairs) == pytest.approx(1.75 * graph.num_edges, rel=0.02)
    weights = noisy.encoded.as_matrix().data
    assert len(weights) / 2 == pytest.approx(0.8 * len(pairs), rel=0.05)
    assert np.quantile(weights, [0, 0.5, 1]) == pytest.approx([1, 2, 3], abs=0.1)


def test_it_learns_to_weigh_false_edges_less():
    graph = random_graph(0, nodes=120, density=0.3)
    graph = replace(
        graph, adjacency=adjacency_of(graph.edges[~np.diff(graph.labels[graph.edges]).any(1)], 120)
    )
    state = GPRGAE(hidden=8, hops=2, epochs=80, dropout=0.2).pretrain(task_of(graph))
    pairs, weights = SMALL.purify(state, Flips.scrambling(graph).apply(graph))
    assert roc_auc_score(graph.labels[pairs[:, 0]] == graph.labels[pairs[:, 1]], weights) > 0.9


def test_the_backbone_is_the_undefended_one_and_an_adaptive_attack_is_the_stronger(victim):
    plain = victim_of(victim.problem, NoDefense(), QUICK)
    networks = [one.trained[1].channel.network.state_dict() for one in (victim, plain)]
    torch.testing.assert_close(*networks)
    attack = PGD(rate=0.2, mode="evasion", epochs=10, block_size=300)
    random = RandomFlips(rate=0.2, mode="evasion")
    assert assess(victim, attack).accuracy < assess(victim, random).accuracy


@pytest.mark.parametrize("edges", [0, 190])
def test_it_trains_on_a_graph_with_no_edge_or_with_all(edges):
    pairs = np.column_stack(np.triu_indices(20, 1))[:edges]
    graph = replace(random_graph(0, nodes=20), adjacency=adjacency_of(pairs, 20))
    fit = SMALL.model_copy(update={"epochs": 2}).fit(task_of(graph))
    assert fit.logits.isfinite().all()


def test_a_pretraining_that_diverges_says_so(graph):
    with pytest.raises(Diverged, match=r"defense\.lr"):
        SMALL.model_copy(update={"lr": 1e30, "epochs": 5}).pretrain(task_of(graph))


def test_a_resumed_pretraining_gives_the_same_weights(graph, tmp_path):
    class Stops(Checkpoint):
        def load(self):
            return torch.load(tmp_path / "state") if (tmp_path / "state").exists() else None

        def save(self, state):
            torch.save(state, tmp_path / "state")
            if state["epoch"] in (7, 11):
                raise KeyboardInterrupt

    task, training = task_of(graph), pretraining.Pretraining(13, 0.75, 0.5, 0.01, 1e-4)
    start = Autoencoder.drawn(graph.num_features, 4, 2, task.initializer("any"))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            training.run(start, task, Stops(0))
    whole = training.run(start, task, Checkpoint())
    torch.testing.assert_close(training.run(start, task, Stops(0)), whole, rtol=0, atol=0)


@pytest.mark.slow
def test_cells_share_a_pretraining_and_resume_it(tmp_path, monkeypatch):
    epochs, loss, save = [], pretraining.reconstruction_loss, StoredCheckpoint.save

    def stopping(self, state):
        save(self, state)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(pretraining, "reconstruction_loss", lambda *a: epochs.append(0) or loss(*a))
    command = [*TINY, "problem=inductive", "defense=gpr_gae", "defense.hidden=4"]
    with monkeypatch.context() as patch:
        patch.setattr(StoredCheckpoint, "save", stopping)
        assert run(tmp_path, *command, "attack=none", "checkpoint_seconds=0").status == 130
    outcome = run(tmp_path, *command, "attack=none,pgd", "backbone=gcn,sage", "defense.steps=2")
    assert outcome.results.status.tolist() == ["ok"] * 4
    assert len(epochs) == 3
    for count, change in enumerate(["seed=1", "split_seed=1", "defense.noise=1"], 2):
        assert run(tmp_path, *command, "attack=none", change).status == 0
        assert len(epochs) == 3 * count


@pytest.mark.parametrize("backbone", [QUICK, None])
def test_a_saved_model_predicts_as_the_trained_one(backbone, tmp_path):
    data = small_data()
    result = api.defend(data, SMALL.model_copy(update={"epochs": 5}), backbone or Two(), epochs=5)
    result.model.save(tmp_path / "model.pt")
    loaded = api.load(tmp_path / "model.pt", None if backbone else Two())
    assert torch.equal(loaded(data), result.logits)
    assert not {"labels", "logits"} & loaded.get_extra_state().keys()
    assert ((result.edge_scores > 0) & (result.edge_scores < 1)).all()
    other = api.attack(data, RandomFlips())
    assert torch.equal(loaded(other), result.model(other))
    assert not torch.equal(loaded(other), result.logits)
