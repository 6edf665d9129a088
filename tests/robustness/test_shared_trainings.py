"""Targets whose flips a defense drops share a training. The oracle trains for each of them."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from lfr.core.graph import Flips
from lfr.core.protocol import Protocol
from lfr.defenses import GNNGuard, Jaccard, NoDefense
from lfr.defenses import base as defenses
from lfr.models import GAT, GCNII, MLP
from lfr.models.gcn import GCNNetwork
from lfr.models.layers import Features
from lfr.numerics.similarity import cosine
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim
from lfr.robustness.victim import Victim
from lfr.runtime.resources import CPU
from tests.helpers import BACKBONES, random_graph, split_of, task_of, victim_on

GRAPH = random_graph(0)
PRUNING = [Jaccard(threshold=0.05), GNNGuard(cut=0.1)]
PAIRS = np.column_stack(np.triu_indices(GRAPH.num_nodes, 1))
ALIKE, PRESENT = cosine(GRAPH.features, *PAIRS.T), GRAPH.has_edges(PAIRS)
NEW_UNLIKE, OLD_UNLIKE = PAIRS[(ALIKE == 0) & ~PRESENT], PAIRS[(ALIKE == 0) & PRESENT]
NEW_ALIKE, OLD_ALIKE = PAIRS[(ALIKE > 0.4) & ~PRESENT], PAIRS[(ALIKE > 0.4) & PRESENT]
#: The first, third, fourth and last are overlooked.
FLIPS = [
    Flips(NEW_UNLIKE[:3]),
    Flips(NEW_ALIKE[:1]),
    Flips(OLD_UNLIKE[:1]),
    Flips.of([NEW_UNLIKE[50], OLD_UNLIKE[1]]),
    Flips.of([NEW_UNLIKE[90], NEW_ALIKE[5]]),
    Flips(OLD_ALIKE[:1]),
    Flips(NEW_UNLIKE[-1:]),
]
TARGETS = [int(flips.pairs[0, 0]) for flips in FLIPS]


def outcomes_and_trainings(victim):
    with mock.patch.object(defenses, "train", wraps=defenses.train) as train:
        outcomes, _ = victim.on_targets(TARGETS, FLIPS, evasion=False)
    return outcomes, sum(len(call.args[0].graphs) for call in train.call_args_list)


def assert_as_if_each_were_trained(defense, backbone=None, stack=1):
    task = task_of(GRAPH, backbone)
    victim = DefendedVictim(
        NodeInstance(GRAPH, split_of(GRAPH)), defense, task, stack=lambda _: stack
    )
    outcomes, trainings = outcomes_and_trainings(victim)
    expected, _ = Victim.on_targets(victim, TARGETS, FLIPS, evasion=False)
    for ours, theirs in zip(outcomes, expected, strict=True):
        assert ours == theirs | {
            name: pytest.approx(theirs[name], abs=1e-5) for name in ("logits", "margin")
        }
    return trainings


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("defense", PRUNING, ids=repr)
def test_four_targets_share_one_training(defense, backbone):
    # GNNGuard cuts GCNII's edges by a hidden layer, and an MLP gives it nothing to cut.
    shared = isinstance(defense, Jaccard) or backbone not in (GCNII, MLP)
    trainings = assert_as_if_each_were_trained(defense, backbone(hidden=8, epochs=10))
    assert trainings == (4 if shared else len(TARGETS))


class EmbedsFirst(GCNNetwork):
    stem_hops = 1

    def stem(self, x, propagate):
        h = self._convs[0](x).relu()
        return propagate(h, 0, h)


def test_gnnguard_trains_for_each_where_the_stem_propagates_a_hidden_layer():
    with mock.patch("lfr.models.gcn.GCNNetwork", EmbedsFirst):
        assert assert_as_if_each_were_trained(PRUNING[1]) == len(TARGETS)


def test_a_backbone_that_drops_attention_on_edges_draws_the_same_masks():
    assert assert_as_if_each_were_trained(PRUNING[0], GAT(hidden=8, epochs=10)) == 4


@pytest.mark.parametrize("stack", [2, 7])
def test_the_others_are_stacked_and_keep_their_places(stack):
    assert assert_as_if_each_were_trained(PRUNING[0], stack=stack) == 4


class KeepsAll:
    def propagation(self, task):
        return task.propagation()


class Overriding(Jaccard):
    propagation = KeepsAll.propagation


class Mixed(KeepsAll, Jaccard):
    pass


@pytest.mark.parametrize(
    "defense",
    [NoDefense(), GNNGuard(variant="paper"), Overriding(threshold=0.05), Mixed(threshold=0.05)],
    ids=repr,
)
def test_a_defense_that_makes_no_promise_or_breaks_it_trains_for_each(defense):
    tried = isinstance(defense, Jaccard)
    assert assert_as_if_each_were_trained(defense) == len(TARGETS) + tried


def test_a_warm_start_trains_for_each():
    task = task_of(GRAPH, protocol=Protocol(warm_start=True))
    victim = DefendedVictim(NodeInstance(GRAPH, split_of(GRAPH)), PRUNING[0], task)
    assert outcomes_and_trainings(victim)[1] == 1 + len(TARGETS)


@pytest.mark.parametrize("defense", PRUNING, ids=repr)
def test_a_switched_feature_is_never_overlooked(defense):
    victim = victim_on(GRAPH, defense, task_of(GRAPH))
    both = [FLIPS[0], replace(FLIPS[0], features=np.array([[TARGETS[0], 0]]))]
    plain, switched = (victim.on_targets(TARGETS[:1], [own], evasion=False)[0][0] for own in both)
    assert switched["logits"] != plain["logits"]
    assert switched["logits"] == pytest.approx(victim.refit(both[1]).logits[TARGETS[0]].tolist())


def test_gnnguard_sees_an_edge_that_only_rounding_lifts_to_its_cut():
    task, similarities = task_of(GRAPH), cosine(GRAPH.features, *GRAPH.edges.T)
    for similarity in np.unique(similarities)[1:]:
        defense = GNNGuard(cut=min(1, np.nextafter(similarity, 2)))
        guard = defense.propagation(task)
        x = Features(GRAPH.features, 1, CPU)
        guard(x.dense[None], 0, x)
        assert (defense.unseen(task, *GRAPH.edges.T) == ~guard.kept_edges()[0]).all()
