import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from functools import partial

import psutil
import pytest

from lfr.command import slurm
from lfr.store import Store
from tests.command.test_interruptions import cell_logs, outcomes, wait_for
from tests.helpers import ROOT, TINY, finish, run, start

SCRIPT = str(ROOT / "scripts/local_slurm.sh")
SLURM = ["hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1", "hydra.launcher.partition=debug"]


@pytest.fixture
def inside():
    """The prefix that runs a command in a SLURM of this test's own."""
    if os.geteuid() or not shutil.which("slurmctld", path=f"{os.defpath}:/usr/sbin"):
        if os.environ.get("LFR_REQUIRE_SLURM"):
            pytest.fail("LFR_REQUIRE_SLURM is set, but SLURM cannot start here")
        pytest.skip("a real SLURM needs root and the packages named in scripts/local_slurm.sh")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # munge refuses a private parent
        try:
            subprocess.run([SCRIPT, "start", folder], check=True)
            yield [SCRIPT, "exec", folder]
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


class Cluster:
    """A sweep of `Gated` cells, and what SLURM says of its jobs."""

    def __init__(self, folder, inside):
        self.out, self.gate, self._inside = folder / "out", folder / "gate", inside
        self.gate.mkdir()

    def start(self, *overrides):
        gated = "defense._target_=tests.command.plugins.Gated"
        env = {"GATE": str(self.gate), "PYTHONPATH": str(ROOT)}
        env |= {"SQUEUE_PARTITION": "other", "SQUEUE_ACCOUNT": "other"}  # they hide every job
        return start(self.out, *TINY, *SLURM, gated, *overrides, prefix=self._inside, env=env)

    def __call__(self, *command):
        return subprocess.check_output([*self._inside, *command], text=True)

    def at_work(self, process, seed):
        """The process and the job of this seed's cell."""
        wait_for(process, lambda: any(self.gate.glob(f"{seed}-*")))
        return next(self.gate.glob(f"{seed}-*")).name.split("-")[1:]

    def jobs_by_cell(self):
        """The start and end of every job that held each cell."""
        lines = self("squeue", "-h", "-r", "-t", "all", "-o", "%i %V %e").splitlines()
        spans, found = {line.split()[0]: line.split()[1:] for line in lines}, {}
        for path in (self.out / "store/queued").iterdir():
            for job, keys in json.loads(path.read_text())["jobs"].items():
                found.setdefault(*keys, []).append(spans[job])
        return [sorted(held) for held in found.values()]


@pytest.mark.slow
def test_slurm_gives_the_basic_launchers_rows_and_a_requeued_job_resumes(
    tmp_path, inside, monkeypatch
):
    cluster = Cluster(tmp_path, inside)
    command = ["attack=nettack_one", "seed=0,1", "packing.cells_per_job=2", "attack.targets=6"]
    command += ["defense._target_=tests.command.plugins.GatedAtThirdFit"]
    process = cluster.start(*command)
    _, job = cluster.at_work(process, "?")
    cluster("scancel", "--signal=USR2", job)  # as SLURM does shortly before a job's time is up
    logs = partial(cluster.out.rglob, "*_log.out")
    wait_for(process, lambda: any("Requeued job" in path.read_text() for path in logs()))
    (cluster.gate / "open").touch()
    outcome = finish(process, cluster.out)
    assert outcome.status == 0, outcome.text
    assert any("Resuming" in log for log in cell_logs(cluster.out))
    assert len(outcomes(cluster.out)) == 2
    monkeypatch.setenv("GATE", str(cluster.gate))
    assert outcomes(cluster.out) == outcomes(run(tmp_path / "basic", *TINY, *command).out)

    refused = finish(cluster.start("hydra.launcher.partition=nil"), cluster.out)
    assert refused.status == 2
    assert "invalid partition" in refused.text.lower()
    assert "Traceback" not in refused.text


@pytest.mark.slow
def test_a_killed_a_suspended_and_a_cancelled_job(tmp_path, inside):
    cluster = Cluster(tmp_path, inside)
    process = cluster.start("seed=0,1,2")
    (killed, _), (_, suspended) = (cluster.at_work(process, seed) for seed in (0, 1))
    cluster("scontrol", "suspend", suspended)
    os.kill(int(killed), signal.SIGKILL)
    doomed, cancelled = cluster.at_work(process, 2)
    cluster("scancel", cancelled)
    wait_for(process, lambda: not psutil.pid_exists(int(doomed)))
    wait_for(process, lambda: len(list(cluster.gate.glob("0-*"))) == 2)
    cluster("scontrol", "resume", suspended)
    (cluster.gate / "open").touch()
    outcome = finish(process, cluster.out)
    assert outcome.status == 1, outcome.text
    assert outcome.results[["seed", "status"]].to_numpy().tolist() == [[0, "ok"], [1, "ok"]]
    assert re.search(r"1 cell.*cancelled", outcome.text)
    assert "Repeat the command" in outcome.text
    held = sorted(cluster.jobs_by_cell(), key=len)
    assert [len(spans) for spans in held] == [1, 1, 2]
    assert held[2][0][1] <= held[2][1][0]  # the killed job had ended when the next was submitted


@pytest.mark.slow
def test_a_repeated_command_waits_for_its_jobs_and_the_last_time_out_ends_one(tmp_path, inside):
    cluster = Cluster(tmp_path, inside)
    command = ["seed=0,1", "packing.cells_per_job=2", "hydra.launcher.mem_per_cpu=3000"]
    command += ["hydra.launcher.max_num_timeout=0", "hydra.launcher.timeout_min=10"]
    first = cluster.start(*command)
    job = cluster.at_work(first, 0)[1]
    second = cluster.start(*command)
    assert any("Waiting for 1 job(s)" in line for line in second.stdout)
    second.terminate()
    assert finish(second, cluster.out).status == 143
    cluster("scancel", "--signal=USR2", job)
    outcome = finish(first, cluster.out)
    assert outcome.status == 1
    assert re.search(r"2 cell.*hydra\.launcher\.timeout_min", outcome.text)
    assert len(list(cluster.gate.iterdir())) == 1
    assert len(cluster("squeue", "-h", "-t", "all").splitlines()) == 1


def test_without_sbatch_the_error_is_plain(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs SLURM's sbatch" in run(tmp_path / "out", *TINY, *SLURM).text


@pytest.mark.slow
def test_cells_wait_outside_the_queue_for_an_attack_that_is_killed_or_cancelled(tmp_path, inside):
    cluster = Cluster(tmp_path, inside)
    gated = ["attack=random", "attack._target_=tests.command.plugins.GatedAttack"]
    (cluster.gate / "open").touch()
    process = cluster.start(*gated, "split_seed=0,1", "seed=0,1", "packing.cells_per_job=2")
    (killed, _), (_, cancelled) = (cluster.at_work(process, f"attack{seed}") for seed in (0, 1))
    assert cluster("squeue", "-h", "-r", "-o", "%m").split() == ["3G", "3G"]
    cluster("scancel", cancelled)
    os.kill(int(killed), signal.SIGKILL)
    (cluster.gate / "open0").touch()
    outcome = finish(process, cluster.out)
    assert re.search(r"2 cell.*cancelled", outcome.text)
    assert outcome.results[["split_seed", "status"]].to_numpy().tolist() == [[0, "ok"]] * 2
    begun = sorted(path.name.split("-")[0] for path in cluster.gate.glob("*-*"))
    assert begun == ["0", "1", "attack0", "attack0", "attack1"]


@pytest.mark.parametrize(("saves", "status"), [(True, "ok"), (False, "failed")])
def test_a_time_out_after_saved_progress_is_no_death(tmp_path, monkeypatch, saves, status):
    jobs = []

    def submit(queue, launcher, settings, overrides):
        """The first three jobs begin their cell and are cut off."""
        worker, ((number, _),) = launcher.task_function, overrides.items()
        jobs.append(str(number))
        queue.adopt(jobs[-1])
        key = json.loads((worker.folder / f"packs/{number}.json").read_text())[0]["step"]["key"]
        worker._mark(key)
        if saves:
            Store(tmp_path / "out").checkpoint(key, 0).child("any").save({})
        if len(jobs) > 3:
            worker.run(number)
        return jobs[-1:]

    monkeypatch.setattr(slurm, "require_slurm", lambda: None)
    monkeypatch.setattr(slurm, "largest_node", lambda settings: 8)
    monkeypatch.setattr(slurm, "states", lambda clusters: dict.fromkeys(jobs, "TIMEOUT"))
    monkeypatch.setattr(slurm.Queue, "submit", submit)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert run(tmp_path / "out", *TINY, *SLURM).results.status.tolist() == [status]
    assert len(jobs) == (4 if saves else 2)
