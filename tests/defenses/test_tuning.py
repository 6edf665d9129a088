import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from pydantic import model_validator
from torch_geometric.data import Data
from torch_geometric.nn import GCN as PyGGCN  # noqa: N811

from lfr import api
from lfr.attacks import DICE, PGD, FeaturePGD, MetaPGD, Nettack
from lfr.core.errors import Diverged, InputError
from lfr.core.graph import Flips
from lfr.core.spaces import shipped_spaces
from lfr.data import Files
from lfr.defenses import LFR, Jaccard, NoDefense
from lfr.defenses.tuning import Tuner, candidates, fitted, tune
from lfr.models import GCN, SGC
from lfr.problems import InductiveProblem, LinkProblem
from lfr.problems.graph import GraphProblem
from lfr.problems.inductive import InductiveInstance
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim, assess
from lfr.robustness.suite import Suite
from lfr.robustness.validation import Tuning
from lfr.runtime.progress import Checkpoint
from lfr.spectrum import source
from tests.helpers import ROOT, every, random_graph, split_of, star_flips

GRAPH = random_graph(0, nodes=90)
PROBLEM = NodeInstance(GRAPH, split_of(GRAPH))
SHORT = {"hidden": 8, "epochs": 6}
RATES = {"search_space": {"lr": [1e-5, 0.003, 0.2]}, "lr": "auto"}
BACKBONES, DEFENSES = every("backbone", epochs=3), every("defense", epochs=2, votes=10)
QUICK_PGD = PGD(rate=0.2, epochs=2, block_size=100, mode="evasion")
DATA = Data(
    x=torch.as_tensor(GRAPH.features.toarray()),
    edge_index=GRAPH.edge_index(),
    y=torch.as_tensor(GRAPH.labels),
)


def victim_of(problem, backbone, defense=None, seed=0, **tuning):
    """Its `trials` fill with each search's graph and trials."""
    trials = []

    def keep(defense, graph, run):
        trials.append((graph, run(Checkpoint())))
        return trials[-1][1]

    task = problem.task(backbone, seed=seed)
    victim = DefendedVictim(
        problem, defense or NoDefense(), task, tuning=Tuning(**tuning), keep_trials=keep
    )
    victim.trials = trials
    return victim


def all_auto(method, **settings):
    kind = type(method)
    return kind(**dict(method) | dict.fromkeys(shipped_spaces(kind), "auto") | settings)


def with_other_test_labels(problem):
    """Every test node's, or test graph's, is another."""
    labels = problem.graph.labels.copy()
    labels[problem.split.test] = (labels[problem.split.test] + 1) % problem.graph.num_classes
    if problem.graph.batch is None:
        labels[problem.split.test] = np.random.default_rng(0).permutation(
            labels[problem.split.test]
        )
    return replace(problem, graph=replace(problem.graph, labels=labels))


def trials_of(problem, *methods, **tuning):
    victim = victim_of(problem, *methods, **tuning)
    chosen = victim.chosen(victim.trained[0])
    ((_, trials),) = victim.trials
    assert any(trial["score"] is not None for trial in trials)
    return chosen, trials


def test_a_small_space_is_tried_whole_and_the_best_is_trained():
    points = [*itertools.product(RATES["search_space"]["lr"], candidates(Jaccard()))]
    fits = [fitted(defense, PROBLEM.task(GCN(lr=lr, **SHORT))) for lr, defense in points]
    scores = [fit.val_accuracy[0] for fit in fits]
    victim, best = victim_of(PROBLEM, GCN(**RATES, **SHORT), Jaccard()), np.argmax(scores)
    prediction = victim.refit(Flips.of())
    assert [trial["score"] for trial in victim.trials[0][1]] == scores
    assert best and prediction.chosen == {
        "backbone.lr": points[best][0],
        "threshold": points[best][1].threshold,
    }
    assert torch.equal(prediction.logits, fits[best].logits[0])


def test_the_sampler_starts_at_the_defaults_and_closes_in_on_a_peak():
    def judge(backbone, defense, checkpoint):
        if backbone.lr > 0.06:
            raise Diverged
        return -abs(np.log10(backbone.weight_decay / 2e-5))

    search = Tuner(GCN(weight_decay="auto", lr="auto"), NoDefense(), 30)
    trials = search.run(judge, Checkpoint())
    assert trials[0]["settings"] == {"backbone.lr": 0.01, "backbone.weight_decay": 5e-4}
    assert len(trials) == 30 and None in [trial["score"] for trial in trials]
    assert search.best(trials)[0].weight_decay == pytest.approx(2e-5, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKBONES)
def test_test_labels_change_no_trial_of_a_backbone(name):
    backbone = all_auto(BACKBONES[name])
    found = [trials_of(p, backbone, trials=3) for p in (PROBLEM, with_other_test_labels(PROBLEM))]
    assert found[0] == found[1] and len(found[0][1]) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", DEFENSES)
def test_test_labels_change_no_choice_of_a_defense(name):
    own = (
        InductiveInstance(GRAPH, PROBLEM.split)
        if DEFENSES[name].traits.inputs.needs_new_nodes
        else PROBLEM
    )
    problems = own, with_other_test_labels(own)
    backbone, defense = GCN(lr="auto", hidden=8, epochs=2), all_auto(DEFENSES[name])
    searched = [trials_of(problem, backbone, defense, trials=3) for problem in problems]
    assert searched[0] == searched[1]
    grids = [victim_of(p, backbone.at_first_trial(), DEFENSES[name]).trained for p in problems]
    assert grids[0][0] == grids[1][0] and torch.equal(grids[0][1].logits, grids[1][1].logits)


def instance(name):
    if name == "inductive":
        problem = InductiveProblem(train_per_class=6, val_per_class=8, test_share=0.3)
        return problem.instantiate(GRAPH, 0, lambda drawn: drawn())
    if name == "link":
        return LinkProblem(dimensions=8).instantiate(GRAPH, 0, None)
    if name == "graph":
        graph = Files(path=ROOT / "tests/release/inputs/graphs", format="tu").load(ROOT, None)
        return GraphProblem(train_share=0.4, val_share=0.3).instantiate(graph, 0, None)
    return PROBLEM


JUDGES = [(name, QUICK_PGD) for name in ("node", "inductive", "link", "graph")]
JUDGES += [("inductive", DICE(rate=0.5)), ("node", Nettack(targets=len(PROBLEM.split.val)))]
JUDGES += [("inductive", Suite(rate=0.5, effort=0.02)), ("node", FeaturePGD(epochs=2))]
JUDGES += [("inductive", QUICK_PGD.model_copy(update={"adaptive": False}))]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "attack"), JUDGES, ids=lambda x: str(x)[:9] + type(x).__name__)
def test_an_attacked_validation_scores_lower_and_uses_no_test_answer(name, attack):
    problem, backbone = instance(name), GCN(lr="auto", hidden=8, epochs=12)
    if name == "link":  # the test's edges and non-edges swap places
        other = replace(problem, split=replace(problem.split, test=problem.split.test[::-1]))
    else:
        other = with_other_test_labels(problem)
    first, second = (trials_of(p, backbone, trials=2, attack=attack) for p in (problem, other))
    assert first == second
    assert first[1][0]["score"] < trials_of(problem, backbone, trials=1)[1][0]["score"]


def test_new_test_nodes_are_not_in_the_graph_of_an_attacked_validation():
    problem, backbone = instance("inductive"), GCN(lr="auto", **SHORT)
    rewired = star_flips(GRAPH, problem.split.test[0], 40).apply(GRAPH)
    problems = problem, replace(problem, graph=rewired)
    first, second = (trials_of(p, backbone, trials=2, attack=QUICK_PGD) for p in problems)
    assert first == second


def test_a_grid_alone_is_judged_under_the_attack_too():
    _, trials = trials_of(PROBLEM, GCN(**SHORT), Jaccard(), attack=QUICK_PGD)
    assert [t["settings"] for t in trials] == [{"threshold": t} for t in Jaccard.grid["threshold"]]


@pytest.mark.parametrize("name", ["node", "inductive"])
def test_a_poisoned_defender_tunes_on_the_poisoned_graph_alone(name):
    problem, backbone = instance(name), GCN(**RATES, **SHORT)
    victim = victim_of(problem, backbone)
    result = victim.refit(Flips.scrambling(GRAPH))
    poisoned = replace(problem, graph=Flips.scrambling(GRAPH).apply(GRAPH))
    ((graph, trials),) = victim.trials
    assert graph.digest == poisoned.graph.digest
    assert (result.chosen, trials) == trials_of(poisoned, backbone) != trials_of(problem, backbone)


@pytest.mark.parametrize("attack", [QUICK_PGD, MetaPGD(epochs=2, steps=2, block_size=100)])
def test_an_adaptive_attack_meets_the_settled_model(attack):
    space = {"hidden": [3, 5], "lr": [0.2]}
    victim = victim_of(PROBLEM, GCN(hidden="auto", lr="auto", search_space=space, epochs=6), seed=1)
    found = assess(victim, attack)
    chosen = victim.chosen(victim.trained[0])
    fixed = victim_of(PROBLEM, GCN(hidden=chosen["backbone.hidden"], lr=0.2, epochs=6), seed=1)
    expected = assess(fixed, attack)
    assert np.array_equal(found.attacked.flips[0].pairs, expected.attacked.flips[0].pairs)
    assert not attack.evasion or torch.equal(found.logits, expected.logits)


class Fickle(Jaccard):
    """Validation prefers the threshold that the graph's number of edges points to."""

    def fit(self, task):
        wanted = self.grid["threshold"][task.graphs[0].num_edges % 5]
        return replace(super().fit(task), merit=float(self.threshold == wanted))


@pytest.mark.parametrize("backbone", [GCN(**SHORT), GCN(**SHORT, **RATES)], ids=["grid", "search"])
def test_a_targeted_tuning_does_not_depend_on_which_target_is_first(backbone):
    nodes = PROBLEM.split.test[:3].tolist()
    flips = [star_flips(GRAPH, node, count + 1, node) for count, node in enumerate(nodes)]
    flips[2] = Flips(np.concatenate([flips[2].pairs, flips[0].pairs]))  # two targets share a flip

    def chosen(step, **tuning):
        victim = victim_of(PROBLEM, backbone, Fickle(), **tuning)
        return victim.on_targets(nodes[::step], flips[::step], evasion=False)[1]

    assert chosen(1) == chosen(-1)
    assert chosen(1, targets="first") != chosen(-1, targets="first")


def test_the_graph_of_all_targets_is_decomposed_once_for_a_whole_grid(monkeypatch):
    solved, solve = [], source.lowest_eigenpairs
    monkeypatch.setattr(source, "lowest_eigenpairs", lambda *a: solved.append(1) or solve(*a))
    task = PROBLEM.task(GCN(hidden=4, epochs=2), spectra=source.Spectra(near=GRAPH))
    tune(LFR(), DefendedVictim(PROBLEM, LFR(), task)._tuning_task(Flips.scrambling(GRAPH)))
    assert len(solved) == 1 and task.spectra.near is GRAPH


@pytest.mark.parametrize("method", [*BACKBONES.values(), *DEFENSES.values()], ids=type)
def test_a_shipped_space_holds_the_default(method):
    plain = type(method)()
    assert all(
        space.first == getattr(plain, name) for name, space in all_auto(plain).spaces().items()
    )
    assert all_auto(plain).at_first_trial() == plain


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"epochs": "auto"}, "backbone.epochs=auto"),
        ({"lr": "auto", "search_space": {"rl": [1]}}, "search_space.rl is not a setting"),
        ({"lr": "auto", "search_space": {"lr": [0.1, -1]}}, "-1:"),
        ({"lr": "auto", "search_space": {"lr": []}}, "search_space"),
        ({"lr": "auto", "search_space": {"lr": {"min": 1}}}, "search_space"),
        ({"lr": "auto", "search_space": {"lr": {"low": 2, "high": 1}}}, "low the smaller"),
        ({"hidden": "auto", "search_space": {"hidden": {"low": 2.5, "high": 8}}}, "integer"),
    ],
)
def test_a_bad_space_is_explained(settings, words):
    with pytest.raises(InputError, match=words):
        GCN(**settings)


def test_a_setting_that_is_not_read_is_not_searched():
    assert not LFR(training="joint", alpha="auto").spaces()
    assert not SGC(hidden="auto", search_space={"hidden": [4, 8]}).spaces()


def test_an_unsettled_backbone_is_never_trained_at_some_default():
    with pytest.raises(InputError, match="lr=auto needs a search"):
        tune(NoDefense(), PROBLEM.task(GCN(lr="auto")))


class Even(GCN):
    @model_validator(mode="after")
    def _is_even(self):
        if self.hidden % 2:
            raise ValueError("hidden must be even")
        return self


def test_a_plug_ins_validator_sees_no_auto_and_rules_trials_out():
    backbone = Even(hidden="auto", search_space={"hidden": [4, 5, 6]}, epochs=2)
    assert [t["score"] is None for t in trials_of(PROBLEM, backbone)[1]] == [False, True, False]


def test_defend_tunes_as_a_cell_does_and_saves_the_settled_backbone(tmp_path):
    backbone = GCN(lr="auto", hidden="auto", epochs=6)
    result = api.defend(DATA, Jaccard(), backbone, trials=6)
    assert result.chosen == api.score(DATA, Jaccard(), None, backbone, trials=6).chosen
    lr, hidden = result.chosen["backbone.lr"], result.chosen["backbone.hidden"]
    fixed = api.defend(DATA, result.defense, GCN(lr=lr, hidden=hidden, epochs=6))
    result.model.save(tmp_path / "model.pt")
    loaded = api.load(tmp_path / "model.pt")
    assert loaded.get_extra_state()["backbone"] == fixed.model.get_extra_state()["backbone"]
    assert torch.equal(loaded(DATA), fixed.logits) and (lr, hidden) != (0.01, 128)


def test_a_users_module_is_tuned(tmp_path):
    torch.manual_seed(0)
    model = PyGGCN(30, 8, 2, 3)
    result = api.defend(DATA, NoDefense(), model, epochs=10, **RATES)
    rates = RATES["search_space"]["lr"]
    each = [api.defend(DATA, NoDefense(), model, epochs=10, lr=lr) for lr in rates]
    best = np.argmax([one.val_accuracy for one in each])
    assert best and result.chosen == {"backbone.lr": rates[best]}
    result.model.save(tmp_path / "model.pt")
    assert torch.equal(api.load(tmp_path / "model.pt", model)(DATA), each[best].logits)
    tuned = api.co_train(model, DATA, LFR(d=20), lr="auto", epochs=3, trials=2)
    assert 1e-3 <= tuned.chosen["backbone.lr"] <= 0.1
