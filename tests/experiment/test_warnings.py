"""A result's mode and threat are those that ran, and what flatters it is marked."""

import numpy as np
import pytest

from lfr.robustness.warnings import one_class
from lfr.store import Store
from tests.helpers import ROOT, TINY, run

GRAPHS = ["problem=graph", "dataset=files", "dataset.format=tu"]
GRAPHS += [f"dataset.path={ROOT}/tests/release/inputs/graphs"]


def results(out, *overrides):
    outcome = run(out, *overrides)
    assert outcome.status == 0, outcome.text
    return Store(out).results()


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "mode"),
    [
        ([*GRAPHS, "attack=pgd"], "evasion"),
        ([*GRAPHS, "attack=grbcd"], "evasion"),
        ([*GRAPHS, "attack=random"], "poisoning"),  # it flips pairs in the training graphs too
        (["problem=inductive", "attack=dice"], "evasion"),
        (["problem=link", "attack=pgd"], "poisoning"),
    ],
)
def test_the_default_mode_is_one_that_the_attack_has(tmp_path, command, mode):
    (result,) = results(tmp_path, *TINY, "attack.rate=0.3", *command)
    assert (result.status, result.threat.mode) == ("ok", mode)
    assert result.settings["attack.mode"] == mode


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        [*GRAPHS, "attack=pgd"],
        ["problem=inductive", "attack=random"],
        ["problem=inductive", "attack=nettack_one"],
        ["problem=inductive", "attack=feature_random"],
        ["problem=inductive", "attack=injection_random"],
    ],
)
def test_poisoning_that_leaves_the_training_clean_has_no_accuracy(tmp_path, command):
    (result,) = results(tmp_path, *TINY, "attack.rate=0.3", *command, "attack.mode=poisoning")
    assert (result.status, result.accuracy) == ("skipped", None)
    assert "attack.mode=evasion" in result.reason


def test_poisoning_that_reaches_the_training_graph_runs(tmp_path):
    command = ["problem=inductive", "attack=feature_random", "attack.editable=all"]
    (result,) = results(tmp_path, *TINY, *command, "attack.mode=poisoning")
    assert (result.status, result.threat.mode) == ("ok", "poisoning")


@pytest.mark.slow
def test_a_model_that_predicts_one_class_is_marked(tmp_path):
    command = ["dataset=files", f"dataset.path={ROOT}/tests/experiment/constant_model.npz"]
    command += ["attack=none,random,nettack_one", "attack.mode=evasion", "attack.targets=3"]
    stored = results(tmp_path, *command, "backbone.epochs=60", "backbone.hidden=32")
    assert ["one_class" in codes(result) for result in stored] == [True] * 3


def test_a_rare_class_that_is_found_is_no_warning():
    labels = np.arange(1000) < 5
    assert not one_class(labels.astype(int), labels)
    assert one_class(np.zeros(1000, int), labels)
    assert not one_class(np.zeros(3, int), np.zeros(3, int))


def test_an_attack_far_above_the_certificate_is_marked_and_the_optimal_one_is_not(tmp_path):
    command = ["dataset.nodes=150", "backbone.epochs=10", "problem=inductive", "attack.rate=0.5"]
    stored = results(tmp_path, *command, "defense=lfr_certified", "attack=random,optimal")
    marked = {result.names["attack"]: "above_certificate" in codes(result) for result in stored}
    assert marked == {"random": True, "optimal": False}


@pytest.mark.slow
def test_a_suite_at_low_effort_is_marked_and_never_bold(tmp_path):
    stored = results(tmp_path, *TINY, "attack=suite", "attack.effort=0.01", "defense=none,jaccard")
    assert ["low_effort" in codes(result) for result in stored] == [True, True]
    table = (tmp_path / "tables/comparison.md").read_text()
    assert "†" in table
    assert "**0." not in table
