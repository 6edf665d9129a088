"""Real processes: killed, interrupted, and running side by side."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from lfr.command.exits import ending_on_sigterm, plain_errors
from lfr.defenses.prognn import ProGNNRun
from lfr.store import Store
from tests.helpers import ROOT, TINY, arguments, finish, run, run_and_kill, start

SWEEP = [*TINY, "attack=mettack,nettack_one", "defense=prognn,lfr", "checkpoint_seconds=0"]
SWEEP += ["attack.rate=0.2", "attack.steps=10", "defense.epochs=10", "backbone.epochs=15"]


def outcomes(out):
    return {row.key: (row.accuracy, row.targets) for row in Store(out).results("rows")}


def cell_logs(out):
    return [path.read_text() for path in (out / "logs/cells").iterdir()]


def wait_for(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_a_sweep_killed_again_and_again_ends_as_if_it_never_was(tmp_path):
    out, progress = tmp_path / "killed", tmp_path / "killed/store/progress"
    moments = [
        lambda: any(progress.glob("*/state.pt")),  # among Mettack's flips
        lambda: any(progress.glob("*/state-prognn.pt")),  # among Pro-GNN's epochs
        lambda: any(progress.glob("*/state-tuning.pt")),  # among the candidates for d
        lambda: any(progress.glob("*/state-target2-*.pt")),  # among the targets
    ]
    stamps, kills = {}, 0
    while moments:  # in the order of the cells' estimates
        run_and_kill(out, lambda: any(moment() for moment in moments), *SWEEP)
        moments[:], kills = [moment for moment in moments if not moment()], kills + 1
        stamps = {path: path.stat().st_mtime_ns for path in out.glob("store/rows/*.json")} | stamps
    assert 0 < len(stamps) < 4
    assert run(out, *SWEEP).status == 0
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
    assert all(log.count("Finished") == 1 for log in cell_logs(out))
    assert "".join(cell_logs(out)).count("Resuming") >= kills >= 3
    assert outcomes(out) == outcomes(run(tmp_path / "whole", *SWEEP).out)
    assert not any(progress.iterdir())


@pytest.mark.slow
def test_an_interrupted_suite_repeats_no_epoch_of_any_member(tmp_path, monkeypatch):
    cell = [*TINY, "attack=suite", "attack.mode=poisoning", "attack.effort=0.04", "attack.rate=0.2"]
    cell += ["defense=prognn", "checkpoint_seconds=0"]
    epoch, epochs, stop_at = ProGNNRun.epoch, [], []

    def counted(training, number, count):
        if len(epochs) in stop_at:
            stop_at.clear()
            raise KeyboardInterrupt
        epochs.append(number)
        epoch(training, number, count)

    def scores(out):
        (row,) = Store(out).results("rows")
        return {member.attack: member.accuracy for member in row.members}

    monkeypatch.setattr(ProGNNRun, "epoch", counted)
    whole = scores(run(tmp_path / "whole", *cell).out)
    uninterrupted = epochs.copy()
    assert len(set(whole.values()) - {None}) > 1
    epochs.clear()
    stop_at.append(len(uninterrupted) - 4)  # within the last member but one
    assert run(tmp_path / "stopped", *cell).status == 130
    assert scores(run(tmp_path / "stopped", *cell).out) == whole
    assert epochs == uninterrupted
    epochs.clear()
    evasion = run(tmp_path / "evasion", *cell, "attack.mode=evasion")
    assert (evasion.results.status.tolist(), epochs) == (["skipped"], [])


@pytest.mark.slow
def test_two_sweeps_at_once_lose_no_row_and_attack_once(tmp_path):
    out = tmp_path / "out"
    processes = [start(out, *SWEEP, "defense=none", f"seed={seeds}") for seeds in ("0,1", "2,1")]
    ends = [finish(process, out) for process in processes]
    assert [end.status for end in ends] == [0, 0]
    assert ends[0].results.status.tolist() == ["ok"] * 6
    logs = "".join(cell_logs(out))
    assert (logs.count("Computing attacks"), logs.count("Finished")) == (2, 6)


@pytest.mark.slow
def test_ctrl_c_stops_and_keeps_what_was_done(tmp_path):
    out = tmp_path / "out"
    process = start(out, *TINY, "backbone.epochs=1,100000000", "max_hours=null")
    wait_for(process, lambda: len(list(out.glob("logs/cells/*"))) == 2)
    os.killpg(process.pid, signal.SIGINT)
    outcome = finish(process, out)
    assert outcome.status == 130
    assert "Traceback" not in outcome.text
    assert outcome.results.status.tolist() == ["ok"]


@pytest.mark.slow
def test_sigterm_ends_the_local_workers(tmp_path):
    gated = ["defense._target_=tests.command.plugins.Gated", "seed=0,1", "hydra/launcher=joblib"]
    env = {"GATE": str(tmp_path), "PYTHONPATH": str(ROOT)}
    process = start(tmp_path / "out", *TINY, *gated, "hydra.launcher.n_jobs=2", env=env)
    wait_for(process, lambda: len(list(tmp_path.glob("?-*"))) == 2)
    workers = [psutil.Process(int(path.name.split("-")[1])) for path in tmp_path.glob("?-*")]
    process.terminate()
    assert finish(process, tmp_path / "out").status == 143
    assert not psutil.wait_procs(workers, 120)[1]


@pytest.mark.slow
def test_a_reader_that_leaves_early_causes_no_complaint(tmp_path):
    out, pipe = tmp_path / "out", subprocess.PIPE
    command = [sys.executable, "-u", ROOT / "run.py", *arguments(out, *TINY)]
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        process.stdout.close()
        complaints = process.stderr.read()
    assert "Broken pipe" not in complaints
    assert [row.status for row in Store(out).results("rows")] == ["ok"]


@pytest.mark.slow
def test_joblib_gives_the_same_rows_and_outlives_a_dead_worker(tmp_path):
    command = [*TINY, "attack=nettack_one", "seed=0,1,2,3"]
    process = start(
        tmp_path / "out",
        *command,
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "defense._target_=tests.command.plugins.Dying",
        env={"PYTHONPATH": str(ROOT)},
    )
    outcome = finish(process, tmp_path / "out")
    assert outcome.status == 1
    assert outcome.results.status.tolist() == ["ok", "failed", "ok", "ok"]
    assert "worker died" in outcome.results.reason[1]
    assert "leaked" not in outcome.text
    basic = {
        row.seed: row.targets
        for row in Store(run(tmp_path / "basic", *command).out).results("rows")
    }
    for row in Store(outcome.out).results("rows"):
        assert row.seed == 1 or row.targets == basic[row.seed]


@pytest.mark.slow
def test_joblib_runs_each_attack_as_one_job_and_its_cells_after_it(tmp_path):
    command = [*TINY, "attack=random", "attack._target_=tests.command.plugins.GatedAttack"]
    command += ["split_seed=0,1", "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    out, env = tmp_path / "out", {"GATE": str(tmp_path), "PYTHONPATH": str(ROOT)}
    process = start(out, *command, env=env)
    wait_for(process, lambda: len(list(tmp_path.glob("attack?-*"))) == 2)
    os.kill(int(next(tmp_path.glob("attack0-*")).name.split("-")[1]), signal.SIGKILL)
    (tmp_path / "open0").touch()
    wait_for(process, lambda: len(list(out.glob("store/rows/*.json"))) == 2)  # beside attack 1
    for name in ("raise", "open1"):
        (tmp_path / name).touch()
    results = finish(process, out).results.sort_values("split_seed")
    assert results.status.tolist() == ["ok", "ok", "failed", "failed"]
    assert "ValueError: no flips today" in results.reason.iloc[-1]
    begun = sorted(path.name.split("-")[0] for path in tmp_path.glob("attack?-*"))
    assert (begun, "".join(cell_logs(out)).count("Finished")) == (["attack0"] * 2 + ["attack1"], 2)


def test_a_sigterm_that_arrives_within_a_finaliser_still_ends_the_command():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def waiting():
        with plain_errors(), ending_on_sigterm():
            Garbage()
            time.sleep(20)

    with pytest.raises(SystemExit, match="143"):
        waiting()
