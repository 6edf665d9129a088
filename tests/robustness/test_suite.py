"""The evasion suite through the command: its members, what they share, and plug-ins that join."""

import shutil

import pandas as pd
import pytest

from lfr.attacks import PGD, FeaturePGD, NoAttack
from lfr.core.errors import InputError
from lfr.defenses import NoDefense
from lfr.robustness.suite import Suite
from lfr.store import Store
from tests.helpers import PLUG_INS, TINY, finish, run, start, task_of, victim_on

SUITE = [*TINY, "attack=suite", "attack.effort=0.04"]


def members_in(out):
    (row,) = Store(out).results("rows")
    return row, {member.attack: member for member in row.members}


def test_annealing_refines_the_best_member_and_the_row_counts_its_moves(tmp_path):
    outcome = run(tmp_path / "out", *SUITE)
    row, members = members_in(outcome.out)
    assert [*members] == ["random", "pgd", "grbcd", "anneal"]
    assert members["anneal"].accuracy == row.accuracy <= members["pgd"].accuracy
    assert outcome.results.moves.tolist() == [members["anneal"].moves]
    assert row.moves > 0


def test_a_suites_annealing_is_not_taken_for_one_that_starts_from_no_flips(tmp_path):
    calls = Suite(effort=0.04).steps(200 * (1 + 6))
    out = run(tmp_path / "out", *SUITE).out
    before = len([*out.glob("store/attacks/*")])
    run(out, *TINY, "attack=anneal", "attack.start=none", f"attack.calls={calls}")
    assert len([*out.glob("store/attacks/*")]) == before + 1


@pytest.mark.slow
def test_a_plug_in_joins_the_suite_and_its_row_lapses_with_its_code(tmp_path):
    folder, out = tmp_path / "mine", tmp_path / "out"
    folder.mkdir()
    code = shutil.copy(PLUG_INS / "my_attack.py", folder / "joining.py")
    command = [f"--config-dir={folder}", *SUITE, "attack.also=[joining.CutHubs]"]
    assert run(out, *command).status == 0
    _, members = members_in(out)
    assert members["cuthubs"].flips == members["random"].flips
    run(out, *SUITE)
    code.write_text(code.read_text().replace("min(1)", "max(1)"))
    assert finish(start(out, *command), out).status == 0
    assert len(Store(out).results("rows")) == 3
    assert pd.read_csv(out / "results.csv")["attack.also"].nunique(dropna=False) == 2
    assert len(pd.read_csv(out / "results.csv")) == 2


@pytest.mark.parametrize("attack", ["no_such.Module", "sys.exit", NoAttack(), FeaturePGD()])
def test_an_attack_of_another_threat_or_budget_cannot_join(graph, attack):
    with pytest.raises(InputError):
        Suite(also=[attack]).check(graph)


def test_a_joined_attack_has_a_name_of_its_own_and_comes_before_annealing(graph):
    victim = victim_on(graph, NoDefense(), task_of(graph))
    members = Suite(also=[PGD(epochs=300), PGD(epochs=400)]).members(victim)
    assert len({member.name for member in members}) == len(members) == 6
    assert [member.refines for member in members] == [False] * 5 + [True]
    assert all(member.attack.evasion for member in members if "pgd" in member.name)


def test_trials_are_keyed_by_the_revision_of_the_suite_that_judged_them(tmp_path):
    tuned = ["backbone.lr=auto", "tuning.trials=1", "tuning.attacked=true"]
    (row,) = Store(run(tmp_path / "out", *SUITE, *tuned).out).results("rows")
    assert row.spec["search"]["attack_revision"] == row.spec["attack_revision"]
