from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from scipy.sparse.linalg import svds

from lfr.attacks import AttackContext, Collapse, CollapseAll
from lfr.attacks.collapse import _collapsing, _Truncation
from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.data.splits import stratified_split
from lfr.defenses import SVD, NoDefense
from lfr.defenses.svd import EMPTY_ROW
from lfr.experiment.stored import read
from lfr.models import GCN
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim, assess
from lfr.robustness.assessment import find_flips
from lfr.runtime.progress import Checkpoint
from lfr.spectrum.resolvent import Truncations
from lfr.store import Store
from tests.helpers import TINY, random_graph, run, task_of, victim_on


class TwoRanks(SVD):
    grid: ClassVar[dict] = {"rank": (10, 50)}


def dense_degrees(graph, rank):
    left, values, right = np.linalg.svd(graph.adjacency.toarray().astype(float))
    return 1 + ((left[:, :rank] * values[:rank]) @ right[:rank]).sum(1)


def within(flips, room):
    return (np.bincount(flips.pairs.ravel(), minlength=len(room)) <= room).all()


@pytest.fixture(scope="module")
def cora(real):
    graph = real("cora", largest_component=True)
    return NodeInstance(graph, stratified_split(graph, 10))


# With all eigenpairs known, only the quadrature is approximate.
@pytest.mark.parametrize(("highest", "error"), [(119, 0.01), (8, 0.1)])
def test_the_effects_of_flips_are_those_on_a_dense_svd(highest, error):
    graph, rank, node = random_graph(1, nodes=120, degree=2), 7, 0
    pairs = np.concatenate([graph.edges[-15:], np.arange(1, 61).reshape(2, 30).T])
    state, before = Truncations(graph, highest), dense_degrees(graph, rank)
    np.testing.assert_allclose(state.degrees(rank), before, atol=1e-6)
    after = [graph.flip(Flips(pair)) for pair in pairs]
    real = np.array([dense_degrees(one, rank)[node] - before[node] for one in after])
    found = state.effects(rank, node, pairs)
    known = np.isfinite(found)
    assert known.sum() > 30
    assert np.linalg.norm((found - real)[known]) < error * np.linalg.norm(real[known])


def test_a_flip_that_moves_an_eigenvalue_over_the_threshold_has_no_effect_given():
    graph, rank = random_graph(1, nodes=60), 8
    state, pairs = Truncations(graph, 59), graph.edges[graph.edges[:, 0] > 0]

    def above(graph):
        values = np.linalg.eigvalsh(graph.adjacency.toarray().astype(float))
        return (values > state.threshold(rank)).sum(), (values < -state.threshold(rank)).sum()

    crossed = [above(graph.flip(Flips(pair))) != above(graph) for pair in pairs]
    assert 0 < sum(crossed) < len(pairs)
    assert np.isnan(state.effects(rank, 0, pairs)).tolist() == crossed


@pytest.mark.slow
def test_svd_cannot_retune_away_from_the_poison_on_cora(cora):
    victim = DefendedVictim(cora, TwoRanks(), cora.task(GCN(hidden=64, epochs=60)))
    result = assess(victim, CollapseAll(rate=0.05))
    assert result.accuracy < 0.4
    poisoned = cora.graph.flip(result.attacked.flips[0]).adjacency.astype(float)
    for rank in TwoRanks.grid["rank"]:
        left, values, right = svds(poisoned, rank, random_state=0)
        degrees = 1 + left @ (values * right.sum(1))
        assert ((degrees > EMPTY_ROW) & (degrees < 1e-4)).sum() >= 8

    fixed = DefendedVictim(cora, SVD(rank=10), victim.task)
    aimed_at_one = assess(fixed, CollapseAll(rate=0.05))
    assert aimed_at_one.accuracy < 0.4
    assert cora.score(victim.refit(aimed_at_one.attacked.flips[0]).logits) > 0.6


def test_it_resumes_to_the_same_flips(graph):
    class StopsOnce(Checkpoint):
        state, saves = None, 0

        def load(self):
            return self.state

        def save(self, state):
            self.state, self.saves = state, self.saves + 1
            if self.saves == 1:
                raise KeyboardInterrupt

    victim, checkpoint = victim_on(graph, TwoRanks(), task_of(graph)), StopsOnce(0)
    attack = CollapseAll(rate=0.9, twins=2, rounds=1)
    with pytest.raises(KeyboardInterrupt):
        find_flips(victim, attack, checkpoint=checkpoint)
    (resumed,) = find_flips(victim, attack, checkpoint=checkpoint).flips
    assert checkpoint.saves == 2
    np.testing.assert_array_equal(resumed.pairs, find_flips(victim, attack).flips[0].pairs)


@pytest.mark.parametrize("seed", range(6))
def test_it_keeps_all_budgets_and_inserts_only_what_it_may(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(seed, nodes=60, degree=2, isolated=seed)
    victim = victim_on(graph, TwoRanks(), task_of(graph))
    problem = replace(victim.problem, joinable=lambda u, v: (u + v) % 3 > 0)
    room = rng.integers(seed + 2, size=graph.num_nodes)
    attack = CollapseAll(rate=0.08 * (seed + 1), rounds=2)
    flips = attack.perturb(AttackContext(problem, known=victim, local_budgets=room))
    assert 0 < len(flips) <= attack.rate * graph.num_edges
    assert within(flips, room)
    assert (flips.pairs[~graph.has_edges(flips.pairs)].sum(1) % 3 > 0).all()


@pytest.mark.parametrize(
    ("rank", "settings"), [(60, {}), (10, {"rate": 0}), (10, {"local_budget": 0})]
)
def test_with_nothing_to_do_it_flips_nothing(graph, rank, settings):
    victim = victim_on(graph, SVD(rank=rank), task_of(graph))
    assert not len(find_flips(victim, CollapseAll(**settings)).flips[0])


def test_it_skips_other_defenses(graph):
    with pytest.raises(Skipped, match="aimed at defense=svd"):
        find_flips(victim_on(graph, NoDefense(), task_of(graph)), CollapseAll())


def test_collapse_searches_within_local_budgets(cora):
    graph, room = cora.graph, cora.graph.degrees // 2
    clean = _Truncation(graph, 50)
    node = int(clean.degrees.argmin())

    def found(room):
        context = AttackContext(cora, local_budgets=room)
        return next(_collapsing(clean, node, 50, 100, Collapse().rounds, context))

    assert not within(found(None), room)
    assert within(found(np.minimum(room, 1)), np.minimum(room, 1))


@pytest.mark.slow
def test_a_poisoning_suite_from_before_it_is_outdated_for_svd_alone(tmp_path):
    command = [
        *TINY,
        "attack=suite",
        "attack.mode=poisoning",
        "attack.effort=0.02",
        "defense.rank=8",
    ]
    rows = Store(run(tmp_path / "out", *command, "defense=none,svd").out).results("rows")
    joined = {r.names["defense"]: "collapse_all" in {m.attack for m in r.members} for r in rows}
    assert joined == {"none": False, "svd": True}
    earlier = Store(tmp_path / "earlier")
    for row in rows:
        earlier.write_result(row.but(spec={}))
    (outdated,) = read(tmp_path / "earlier").stale_method
    assert outdated.names["defense"] == "svd"
    Store(tmp_path / "out").write_result(outdated.but(key=20 * "0"))
    stored = read(tmp_path / "out")  # a row that has run again is no longer asked for
    assert (len(stored.current), len(stored.stale_input), stored.stale_method) == (2, 1, [])
