"""A plug-in's counts are true, what it trained stays as trained, and looking changes nothing."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg

from lfr import api
from lfr.attacks import PGD, RandomFlips
from lfr.attacks.base import RatedAttack
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, adjacency_of
from lfr.defenses import Adversarial, Defense, FeaturesOnly, Jaccard, NoDefense, Smoothed
from lfr.models import GCN, GRAND, MLP, PyGBackbone, RobustGCN
from lfr.models.propagation import SparsePropagation
from lfr.problems.inductive import InductiveInstance
from lfr.robustness import DefendedVictim, assess
from lfr.runtime.resources import CPU
from lfr.training import Channel, train
from tests.helpers import TINY, every, random_graph, run, split_of, star_flips, task_of, victim_on
from tests.robustness.models import small_data

GRAPH = random_graph(0, nodes=90)
FLIPS = star_flips(GRAPH, 0, 30)
PURIFIER = every("defense")["purify"]


def victim_of(defense, backbone=None):
    return victim_on(GRAPH, defense, task_of(GRAPH, backbone))


def rebuilt(graph):
    """The edges whose ends have an even sum, and a ring."""
    ring = np.sort(np.c_[np.arange(graph.num_nodes), np.roll(np.arange(graph.num_nodes), 2)])
    return np.unique(np.r_[graph.edges[graph.edges.sum(1) % 2 == 0], ring], axis=0)


def matrix_of(graph):
    return adjacency_of(rebuilt(graph), graph.num_nodes)


class OwnOperator(Defense):
    def propagation(self, task):
        return task.propagation([matrix_of(task.graphs[0])])


class OwnFit(Defense):
    def fit(self, task):
        graph = task.graphs[0]
        return super().fit(replace(task, graphs=[replace(graph, adjacency=matrix_of(graph))]))


class OwnFitAndFilter(Defense):
    def edge_filter(self, task):
        return lambda u, v: (u + v) % 2 == 0

    def fit(self, task):
        graph = task.graphs[0]
        odd = graph.edges[graph.edges.sum(1) % 2 == 1]
        return super().fit(replace(task, graphs=[graph.flip(Flips(odd[::2]))]))


class Purifies(Defense):
    def purify(self, state, graph):
        return rebuilt(graph)


@pytest.mark.parametrize("mode", ["poisoning", "evasion"])
@pytest.mark.parametrize("kind", [OwnOperator, OwnFit, OwnFitAndFilter, Purifies])
def test_edge_counts_are_those_of_the_graph_that_is_used(kind, mode):
    result = assess(victim_of(kind()), RandomFlips(rate=0.5, mode=mode))
    edges = {*map(tuple, result.attacked.flips[0].apply(GRAPH).edges.tolist())}
    inserted = edges - {*map(tuple, GRAPH.edges.tolist())}
    odd = {pair for pair in edges if sum(pair) % 2}
    (counts,) = result.edge_counts
    assert (counts["kept"], counts["removed"]) == (len(edges - odd), len(inserted & odd))
    assert counts["removed"] > 10


class Stacked(Defense):
    def propagation(self, task):
        return task.propagation([matrix_of(graph) for graph in task.graphs])


def test_each_replica_has_its_own_count():
    graphs = [GRAPH, GRAPH.flip(FLIPS)]
    for graph, kept in zip(graphs, Stacked().fit(task_of(graphs)).kept_edges, strict=True):
        assert np.array_equal(kept, graph.edges.sum(1) % 2 == 0)


class Gating(SparsePropagation):
    def forward(self, h, hop, layer_input):
        return h.clone()


class NoGraph(Defense):
    def propagation(self, task):
        return Gating([task.graphs[0].adjacency], CPU)


class OwnTransfer(Defense):
    def transfer(self, fit, task):
        return replace(fit, logits=fit.logits + 1)


@pytest.mark.parametrize(
    "defense", [NoGraph(), OwnTransfer(), FeaturesOnly(), Smoothed(votes=5, samples=5)], ids=type
)
def test_a_count_that_cannot_be_known_is_none(defense):
    (counts,) = assess(victim_of(defense), RandomFlips(mode="evasion")).edge_counts
    assert counts["kept"] is counts["removed"] is None


def test_a_row_has_true_counts_or_none(tmp_path):
    def row(kind):
        command = "attack=random", f"defense._target_={__name__}.{kind}"
        return run(tmp_path / kind, *TINY, *command, "attack.rate=0.5").results.iloc[0]

    own, unknown = row("OwnOperator"), row("NoGraph")
    assert 0.3 < own.edges_kept / own.edges < 0.8 and 0.3 < own.adversarial_removed < 0.7
    assert unknown.status == "ok" and unknown[["edges_kept", "adversarial_removed"]].isna().all()


def with_adam(task):
    weight = torch.ones(1, requires_grad=True)
    adam = torch.optim.Adam([weight])
    (weight * task.graphs[0].num_edges).square().backward()
    adam.step()


def by_hand(task):
    weight = torch.ones(1, requires_grad=True)
    weight.data -= torch.autograd.grad((weight * task.graphs[0].num_edges).square(), weight)[0]


def with_train(task):
    task = replace(task, backbone=MLP(hidden=4, epochs=2), operator=None)
    return train(task, [Channel(task.network("teacher"), task.propagation())]).logits[0]


def training_in(hook, learn):
    def method(self, given):
        learn(getattr(given, "task", given))
        return getattr(super(type(self), self), hook)(given)

    return type(
        "Trains", (OwnFit if hook == "fit" else Defense,), {hook: method, "__module__": __name__}
    )()


@pytest.mark.parametrize(
    ("hook", "learn"),
    [
        *(("propagation", learn) for learn in (with_adam, by_hand, with_train)),
        *((hook, with_adam) for hook in ("edge_filter", "edge_weights", "fit")),
    ],
)
def test_a_defense_that_would_train_again_under_evasion_is_told_what_to_write(hook, learn):
    victim = victim_of(training_in(hook, learn))
    assert assess(victim, RandomFlips()).accuracy > 0
    with pytest.raises(Skipped, match=r"`pretrain\(task\)`.*`purify\(state, graph\)`"):
        assess(victim, RandomFlips(mode="evasion"))
    with_adam(victim.task)  # other trainings go on


class Taught(Defense):
    """It keeps the edges whose ends a teacher gives one class."""

    seen: ClassVar[list] = []

    def pretrain(self, task):
        self.seen.append(task.graphs[0].num_edges)
        return nn.Embedding.from_pretrained(
            with_train(task) + torch.rand(task.graphs[0].num_nodes, 3), freeze=False
        )

    def purify(self, state, graph):
        guesses = state.weight.argmax(1).numpy()[graph.edges % state.num_embeddings]
        return graph.edges[guesses[:, 0] == guesses[:, 1]]


class TaughtLonger(Taught):
    def fit(self, task):
        return super().fit(replace(task, backbone=task.backbone.model_copy(update={"epochs": 12})))


@pytest.mark.parametrize("kind", [Taught, TaughtLonger])
@pytest.mark.parametrize("inductive", [False, True])
def test_a_purifier_pretrains_once_under_evasion(kind, inductive):
    Taught.seen.clear()
    victim = victim_of(kind())
    if inductive:
        problem = InductiveInstance(GRAPH, split_of(GRAPH))
        victim = DefendedVictim(problem, kind(), problem.task(GCN(hidden=8, epochs=10)))
    assess(victim, PGD(epochs=3, block_size=200, mode="evasion"))
    assert Taught.seen == [victim.task.graphs[0].num_edges]


def test_a_purifier_is_the_filter_that_its_frozen_state_gives():
    victim = victim_of(Taught())
    state = victim.trained[1].channel.propagation.pretrained.get_extra_state()
    guesses = state.weight.argmax(1).numpy()

    class Oracle(Defense):
        def edge_filter(self, task):
            return lambda u, v: guesses[u] == guesses[v]

    ours, theirs = victim.predict(FLIPS), victim_of(Oracle()).predict(FLIPS)
    torch.testing.assert_close(ours.logits, theirs.logits)
    assert np.array_equal(ours.kept_edges, theirs.kept_edges) and not ours.kept_edges.all()
    assert torch.equal(victim_of(Taught()).predict(FLIPS).logits, ours.logits)


class Weighs(Defense):
    """In both directions, with a self-loop, and as tensors."""

    def purify(self, state, graph):
        pairs = torch.cat([graph.edge_index().T, torch.tensor([[3, 3]])])
        return pairs, (pairs.sum(1) % 4) / 3


class WeighsEdges(Defense):
    def edge_weights(self, edges):
        return ((edges.u + edges.v) % 4) / 3


def test_a_purifiers_weights_and_gradient_are_those_of_edge_weights():
    edges = (1 - torch.eye(GRAPH.num_nodes)).nonzero().T
    results = []
    for defense in (Weighs(), WeighsEdges()):
        victim = victim_of(defense)
        weights = torch.tensor(GRAPH.flip(FLIPS).has_edges(edges.T.numpy())).float()
        logits = victim.relaxed()(edges, weights.requires_grad_())
        torch.testing.assert_close(logits, victim.predict(FLIPS).logits)
        matrix = torch.zeros(GRAPH.num_nodes, GRAPH.num_nodes)
        matrix[*edges] = torch.autograd.grad(logits.square().sum(), weights)[0] * weights.detach()
        scores = defense.edge_scores(victim.task, victim.trained[1])
        results.append([logits, matrix + matrix.T, torch.tensor(scores)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("defense", [Weighs(), WeighsEdges()], ids=type)
def test_edge_scores_cover_the_edges_of_new_nodes(defense):
    problem = InductiveInstance(GRAPH, split_of(GRAPH))
    victim = DefendedVictim(problem, defense, problem.task(GCN(hidden=4, epochs=2)))
    scores = defense.edge_scores(victim.clean_test_task, victim.clean_fit)
    np.testing.assert_allclose(scores, GRAPH.edges.sum(1) % 4 / 3, rtol=1e-6)


def test_the_relaxation_is_the_real_purifier_on_whole_edges():
    victim = victim_of(PURIFIER)
    edges = (1 - torch.eye(GRAPH.num_nodes)).nonzero().T
    for flips in (FLIPS, Flips.scrambling(GRAPH)):
        weights = torch.tensor(GRAPH.flip(flips).has_edges(edges.T.numpy())).float()
        torch.testing.assert_close(victim.relaxed()(edges, weights), victim.predict(flips).logits)


def test_pgd_harms_a_purifier_more_than_transferred_flips_do():
    graph = random_graph(1, nodes=240)
    victim = victim_on(graph, PURIFIER, task_of(graph, GCN(hidden=16, epochs=60)))
    attack = PGD(epochs=30, block_size=3000, mode="evasion")
    transferred = assess(victim, attack.model_copy(update={"adaptive": False}))
    assert assess(victim, attack).accuracy < transferred.accuracy - 0.02


def test_a_saved_purifier_predicts_with_its_state(tmp_path, monkeypatch):
    data = small_data()
    result = api.defend(data, PURIFIER, GCN(hidden=16), epochs=20)
    assert 0 < result.data.num_edges < data.num_edges
    result.model.save(tmp_path / "model.pt")
    monkeypatch.setattr(type(PURIFIER), "pretrain", None)
    torch.testing.assert_close(api.load(tmp_path / "model.pt")(data), result.logits)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (GRAPH.edge_index(), r"edge_index\.T"),
        (None, r"integers \[P, 2\]"),
        (GRAPH.edges / 1, "float64"),
        (GRAPH.edges + 1, "not from 0 to 89"),
        ((GRAPH.edges, np.ones(3)), "weight"),
        ((GRAPH.edges, -np.ones(GRAPH.num_edges)), "none negative"),
    ],
)
def test_a_wrong_result_of_purify_is_explained(result, words):
    class Wrong(Defense):
        def purify(self, state, graph):
            return result

    with pytest.raises(InputError, match=words):
        Wrong().fit(task_of(GRAPH))


@pytest.mark.parametrize(
    ("base", "hook"), [(Defense, "pretrain"), (NoDefense, "purify"), (Jaccard, "purify")]
)
def test_a_hook_that_would_be_ignored_is_refused(base, hook):
    with pytest.raises(ValueError, match=rf"Mine\.{hook}"):
        type("Mine", (base,), {hook: lambda *_: None, "__module__": __name__})()


class Follows(RatedAttack):
    """A plug-in's attack, which has no setting `adaptive`."""

    @property
    def victim(self):
        return "defended"

    def perturb(self, context):
        context.victim.logits(FLIPS)
        return Flips.of()


class Transfers(Follows):
    @property
    def victim(self):
        return "undefended"


class Asks(Follows):
    needs_gradient = False


def test_the_advice_to_an_attack_without_a_relaxation_works():
    victim = victim_of(OwnOperator())
    with pytest.raises(Skipped, match=r'return "undefended".*needs_gradient = False') as refusal:
        assess(victim, Follows())
    assert "attack.adaptive" not in str(refusal.value)
    with pytest.raises(Skipped, match=r"attack\.adaptive=false"):
        assess(victim, PGD())
    for attack in (Transfers(), Asks(), PGD(adaptive=False, epochs=2, block_size=100)):
        assert assess(victim, attack).accuracy > 0


class Peek(Defense):
    look: bool = False

    def loss(self, step):
        if self.look:
            assert not torch.equal(step.logits, step.forward())
        return step.task_loss


class Normed(PyGBackbone):
    def model(self, features, classes):
        return pyg.GCN(features, self.hidden, 2, classes, dropout=0.5, norm="batch_norm")


@pytest.mark.parametrize("backbone", [GCN, GRAND, RobustGCN, Normed])
def test_reading_the_logits_changes_nothing(backbone):
    task = task_of(GRAPH, backbone(hidden=8, epochs=6))
    plain, peeking = (defense.fit(task) for defense in (NoDefense(), Peek(look=True)))
    assert torch.equal(plain.logits, peeking.logits)
    assert all(map(torch.equal, plain.state["parameters"], peeking.state["parameters"]))


@pytest.mark.parametrize(("epochs", "attacks"), [(1, 1), (4, 2), (10, 5), (11, 1), (13, 3)])
def test_adversarial_training_attacks_however_short_it_is(epochs, attacks, monkeypatch):
    task, attacked, real = task_of(GRAPH, GCN(hidden=4, epochs=epochs)), [], Adversarial.attacked

    def spy(self, model, nodes, seed):
        attacked.append(task.train[0] in nodes)
        return real(self, model, nodes, seed)

    monkeypatch.setattr(Adversarial, "attacked", spy)
    Adversarial(steps=1).fit(task)
    assert sum(attacked) == attacks
