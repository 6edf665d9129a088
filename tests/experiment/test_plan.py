"""Estimates, and the steps that a sweep is cut into. No test here depends on a clock."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lfr.command import launching, machine, sweep
from lfr.command.launching import packs
from lfr.core.configs import CONF
from lfr.core.work import ARITHMETIC, HOST, KINDS, SERIAL, eigh_work
from lfr.experiment import speed
from lfr.experiment.plan import Plan
from lfr.experiment.speed import _of_cpu
from lfr.experiment.status import UNITS
from lfr.numerics.shrinkage import product_work
from lfr.robustness.suite import SOURCES
from lfr.store import Store
from lfr.training import Trainer
from tests.command.test_interruptions import cell_logs, outcomes
from tests.helpers import ROOT, TINY, run


@pytest.fixture(autouse=True)
def without_tables(monkeypatch):
    monkeypatch.setattr(sweep, "_report", lambda *_, **__: None)


def estimated(out, *overrides):
    outcome = run(out, "task=status", *overrides)
    assert outcome.status == 0, outcome.text
    return pd.read_csv(out / "plan.csv")


@pytest.fixture
def planned(tmp_path, monkeypatch):
    def steps(*overrides, device="cpu"):
        plans = []
        monkeypatch.setattr(sweep, "write_plan", lambda plan, cells: plans.append(plan))
        run(tmp_path / "out", "task=status", *overrides)
        on = replace(plans[0].machine, device=device, memory=2**40)
        return Plan(list(plans[0].estimates), on).steps(apart=True)

    return steps


@pytest.mark.slow
@pytest.mark.parametrize("group", ["backbone", "attack", "defense"])
def test_every_method_has_an_estimate_that_grows_with_the_graph(tmp_path, group):
    names = {path.stem for path in (CONF / group).glob("*.yaml")} - {"precomputed"}
    names -= {"published", "nettack_joint"}  # they choose the graph or the test nodes
    small, large = (
        estimated(tmp_path / "out", f"{group}={','.join(names)}", f"dataset.nodes={nodes}")
        .set_index(group)
        .estimated_seconds
        for nodes in (200, 5000)
    )
    assert set(small.index) == names
    assert (small > 0).all()
    assert (large[small.index] > small).sum() >= len(names) - 1  # the first also loads kernels


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "cheaper"),
    [
        ("attack=nettack_one", "attack.grouped=true"),
        ("attack=nettack_one", "attack.targets=10"),
        ("attack=mettack", "attack.rate=0.02"),
        ("defense=prognn", "defense.stride=10"),
        ("defense=lfr", "defense.d=10"),
        ("backbone=gat", "backbone.epochs=40"),
    ],
)
def test_a_cheaper_setting_has_a_lower_estimate(tmp_path, cell, cheaper):
    usual, less = (
        estimated(tmp_path / "out", "dataset.nodes=3000", cell, *more).estimated_seconds[0]
        for more in ([], [cheaper])
    )
    assert less < usual / 2


def test_a_plug_in_is_estimated_as_a_plain_training(tmp_path):
    plan = estimated(
        tmp_path / "out",
        f"--config-dir={ROOT}/docs/examples/plugin",
        "defense=none,triangles",
        "seed=0,1",
    )
    assert plan[plan.seed == 1].estimated_seconds.nunique() == 1


PLUG_IN = """
from lfr.attacks import GlobalAttack
from lfr.core.work import NOTHING, SERIAL, ModelWork
from lfr.defenses import Defense
from lfr.models import GCN

class Slow{group}({base}):
    def perturb(self, context): ...
    def loss(self, step): ...
    def estimate_time(self, *given):
        return {estimate}
"""


@pytest.mark.parametrize(
    ("group", "base", "estimate"),
    [
        ("attack", "GlobalAttack", "5000 * SERIAL"),
        ("defense", "Defense", "given[0].estimate_time(given[1]).plus(operator=5000 * SERIAL)"),
        ("backbone", "GCN", "ModelWork(100, 50 * SERIAL, NOTHING, NOTHING)"),
    ],
)
def test_a_plug_in_gives_its_own_estimate(tmp_path, group, base, estimate):
    code = PLUG_IN.format(group=group, base=base, estimate=estimate)
    (tmp_path / f"slow_{group}.py").write_text(code)
    (tmp_path / group).mkdir()
    (tmp_path / group / "slow.yaml").write_text(f"name: slow\n_target_: slow_{group}.Slow{group}")
    plan = estimated(tmp_path / "out", f"--config-dir={tmp_path}", f"{group}=slow", "max_hours=1")
    assert plan.estimated_seconds[0] == pytest.approx(5000, abs=5)
    assert plan.skipped[0]


def test_rows_correct_the_estimates_and_a_missing_attack_counts_once(tmp_path):
    command, out = [*TINY, "attack=random"], tmp_path / "out"
    (row,) = Store(run(out, *command).out).results("rows")
    slow = {"seconds": 3660, "timings": {"attack": 3600, "spectrum": 10, "training": 50}}
    Store(out).write_result(row.but(**slow))
    plan = estimated(out, *command, "seed=0,1,2", "split_seed=0,1")
    assert plan.training_seconds.tolist() == pytest.approx([60] * 5, abs=1)
    assert plan.attack_seconds.tolist() == pytest.approx([0, 0, 3600, 0, 0], abs=1)
    assert "about 1:05:0" in run(out, *command, "seed=0,1,2", "split_seed=0,1", "task=status").text
    Store(out).write_result(row.but(**slow, work=row.work | {"machine": "another"}))
    assert estimated(out, *command, "seed=1").estimated_seconds[0] < 1


def test_a_stored_spectrum_costs_nothing(tmp_path):
    command = [*TINY, "dataset.nodes=900", "attack=random", "defense=lfr", "defense.d=5"]
    assert estimated(tmp_path / "out", *command).spectrum_seconds[0] > 0
    run(tmp_path / "out", *command)
    assert estimated(tmp_path / "out", *command, "seed=1").spectrum_seconds[0] == 0


def test_cheap_cells_run_first_and_a_dear_one_waits_for_a_faster_machine(tmp_path, monkeypatch):
    command, out = [*TINY, "backbone.epochs=300,20,2", "max_hours=0.00005"], tmp_path / "out"
    outcome = run(out, *command)
    plan = pd.read_csv(out / "plan.csv")
    assert plan["backbone.epochs"].tolist() == [2, 20, 300]
    written = sorted((Store(out).root / "rows").glob("*.json"), key=lambda p: p.stat().st_mtime_ns)
    assert [path.stem for path in written][1:] == plan.key[:2].tolist()
    skipped = Store(out).result("rows", plan.key[2])
    assert (outcome.status, skipped.status) == (0, "skipped")
    assert all(key in skipped.reason for key in ("max_hours=5e-05", "max_hours=null"))
    monkeypatch.setattr(machine, "local_name", lambda device: "faster")
    monkeypatch.setattr(machine, "slowness", lambda device, threads: (0.1,) * len(KINDS))
    assert [row.status for row in Store(run(out, *command).out).results("rows")] == ["ok"] * 3


def test_the_probe_is_kept_and_a_check_replaces_it(tmp_path, monkeypatch):
    out = tmp_path / "out"
    before = estimated(out).estimated_seconds[0]
    monkeypatch.setattr(machine, "slowness", lambda device, threads: (10.0,) * len(KINDS))
    assert estimated(out).estimated_seconds[0] == before
    monkeypatch.setattr("lfr.command.checking.findings", lambda *_: [])
    run(out, "task=check")
    assert estimated(out).estimated_seconds[0] == pytest.approx(10 * before, rel=0.02)


def test_shared_work_comes_once_and_before_its_cells(planned):
    command = ["dataset.nodes=3000", "attack=mettack,random", "defense=none,lfr", "seed=0,1"]
    steps = planned(*command)
    needs = {
        (step.part, *map(step.cell.names.get, ("attack", "defense"))): [n.part for n in step.needs]
        for step in steps
    }
    assert needs == {
        ("cell", "random", "none"): [],
        ("spectrum", "random", "lfr"): [],
        ("cell", "random", "lfr"): ["spectrum"],
        ("attack", "mettack", "none"): [],
        ("cell", "mettack", "none"): ["attack"],
        ("spectrum", "mettack", "lfr"): ["attack"],
        ("cell", "mettack", "lfr"): ["attack", "spectrum"],
    }
    assert len(steps) == 8 + 3
    assert all(steps.index(need) < steps.index(step) for step in steps for need in step.needs)


@pytest.mark.slow
def test_shared_steps_store_just_what_their_cells_read(tmp_path, monkeypatch):
    monkeypatch.setattr("lfr.experiment.plan.WORTH_A_JOB", 0)
    monkeypatch.setattr("lfr.defenses.svd.SMALL_GRAPH", 0)
    monkeypatch.setattr("lfr.defenses.svd.LOW_RANK", 1)
    command = [*TINY, "attack=dice,nettack_one", "attack.targets=2", "seed=0,1"]
    command += ["defense=lfr,svd", "defense.d=10", "defense.rank=4", "packing.cells_per_job=8"]
    plain = run(tmp_path / "plain", *command).out
    monkeypatch.setattr(launching, "BASIC", "")  # so that its rounds run in this process
    apart = run(tmp_path / "apart", *command).out
    assert outcomes(apart) == outcomes(plain)
    assert {p.name for p in apart.rglob("*.npz")} == {p.name for p in plain.rglob("*.npz")}
    assert "".join(cell_logs(apart)).count("Stored the") == 6
    assert not any("Computing" in log.partition("Starting")[2] for log in cell_logs(apart))


def test_suites_share_their_transferred_members(planned):
    steps = planned("attack=feature_suite", "attack.effort=50", "defense=jaccard,svd")
    attacks = [step for step in steps if step.part == "attack"]
    assert len(attacks) == len(SOURCES)
    assert all(set(step.needs) == set(attacks) for step in steps if step.part == "cell")


def test_planning_trains_nothing(planned, monkeypatch):
    monkeypatch.setattr(Trainer, "__init__", lambda *_, **__: pytest.fail("it trained"))
    command = ["attack=suite,feature_suite,injection_suite", "defense=svd,lfr_robust"]
    assert len(planned(*command, "tuning.attacked=true,false")) >= 12


def test_a_job_asks_for_no_more_than_its_steps_need(planned):
    attack, cell = planned("attack=nettack_one", device="cuda")
    assert [(step.part, step.cpu_only) for step in (attack, cell)] == [
        ("attack", True),
        ("cell", False),
    ]
    assert len(planned("attack=nettack_one")) == 1
    small, large = planned("dataset.nodes=20000", "defense=none,prognn", "max_hours=null")
    assert (small.gigabytes, large.gigabytes) == (3, 24)  # ten matrices of 1.6 GB


def test_short_cells_share_a_job_and_guessed_ones_do_not(planned):
    steps = [replace(step, seconds=50) for step in planned("seed=range(5)")]
    assert list(map(len, packs(steps, 1, 120))) == [2, 2, 1]
    assert list(map(len, packs(steps, 3, 120))) == [3, 2]
    assert list(map(len, packs([replace(s, guessed=True) for s in steps], 1, 120))) == [1] * 5


def seconds_in(text):
    """By label, the totals that `task=status` prints."""
    lines = re.findall(r"^ +([\d.]+) (s|min|h|days|years)  (\S.*)$", text, re.MULTILINE)
    return {label: float(number) * UNITS.get(unit, 1) for number, unit, label in lines}


def test_the_preset_groups_targets_and_takes_products_on_a_gpu_alone(planned):
    def chosen(*overrides):
        cell = planned("attack=nettack_one", "defense=prognn", *overrides)[-1].cell
        return cell.attack.grouped, cell.defense.shrinkage, cell.key

    assert chosen()[:2] == (False, "eigh")
    assert chosen("preset=fast", "device=cpu") == chosen("attack.grouped=true")
    assert chosen("preset=fast", "device=cuda")[:2] == (True, "products")
    overruled = ["attack.grouped=false", "defense.shrinkage=eigh"]
    assert chosen("preset=fast", "device=cuda", *overruled) == chosen()


def test_the_status_gives_the_totals_that_those_commands_would(tmp_path):
    out, command = tmp_path / "out", ["attack=nettack_one", "dataset.nodes=2000"]
    totals = seconds_in(run(out, "task=status", *command, "defense=none,svd,prognn").text)
    for label, overrides in {
        "as asked": ["defense=none,svd,prognn"],
        "with preset=fast": ["defense=none,svd,prognn", "preset=fast"],
        "without defense=prognn": ["defense=none,svd"],
    }.items():
        seconds = estimated(out, *command, *overrides).estimated_seconds.sum()
        assert totals[label] == pytest.approx(seconds, rel=0.05)
    fast = run(out, "task=status", *command, "defense=none,svd,prognn", "preset=fast")
    assert seconds_in(fast.text)["with preset=exact"] == totals["as asked"]


def test_a_sweep_of_over_a_day_names_what_shortens_it_most(tmp_path, monkeypatch):
    monkeypatch.setattr(launching.Launch, "run", lambda self, plan: None)
    out, command = tmp_path / "out", ["attack=nettack_one", "dataset.nodes=5000", "max_hours=null"]
    assert "Adding preset=fast would" in run(out, *command, "defense=prognn").text
    assert "Adding defense=none,svd," in run(out, *command, "defense=none,prognn,svd").text
    assert "more than a day" not in run(out, *command).text


def test_a_cell_that_is_skipped_for_its_time_names_the_preset_if_that_helps(tmp_path):
    out = run(tmp_path / "out", *TINY, "attack=none,nettack_one", "max_hours=1e-9").out
    rows = Store(out).results()
    names_it = {row.names["attack"]: "preset=fast" in row.reason for row in rows}
    assert names_it == {"none": False, "nettack_one": True}


def test_work_on_the_cpu_gains_nothing_from_a_gpu(planned):
    (step,) = planned("dataset.nodes=19000", "defense=garnet", "backbone.epochs=1")
    work = np.array(step.work["training"])
    assert work @ HOST > 6  # six candidates' searches for neighbours
    assert work @ (HOST + SERIAL) > 0.95 * work.sum()


def test_a_cpus_probe_times_every_kind_of_work():
    factors = _of_cpu()
    assert len(factors) == len(KINDS)
    assert all(0 < factor < np.inf for factor in factors)


def test_a_gpus_probe_tells_latency_from_growth(monkeypatch):
    def decomposing(device, rows):
        return 2e-5 * rows + 8e-13 * rows**3

    def multiplying(device, rows):
        return 2e-4 + 2e-15 * rows**3

    monkeypatch.setattr(speed, "_eigh_seconds", decomposing)
    monkeypatch.setattr(speed, "_product_seconds", multiplying)
    monkeypatch.setattr(speed, "_layer_seconds", lambda device, rows: 1e-4 + 3e-9 * rows)
    gpu = speed.Machine("", speed._of_gpu(None), 2**36)
    assert gpu.seconds(eigh_work(20_000)) == pytest.approx(decomposing(None, 20_000))
    assert gpu.seconds(product_work(20_000)) == pytest.approx(multiplying(None, 20_000), rel=0.02)
    assert gpu.seconds(speed.ROW * ARITHMETIC) == pytest.approx(3e-9)


def test_a_stack_saves_launches_and_its_job_asks_for_the_hosts_memory(planned):
    command = ["dataset.nodes=20000", "attack=nettack_one", "attack.targets=400"]
    stacked, singly = (planned(*command, f"stack={n}", device="cuda")[-1] for n in ("auto", 1))
    assert stacked.work["training"] @ SERIAL < singly.work["training"] @ SERIAL / 20
    assert stacked.work["training"] @ ARITHMETIC == singly.work["training"] @ ARITHMETIC
    assert stacked.gigabytes == 12  # 3 for an idle process, and 400 graphs of 13 MB
