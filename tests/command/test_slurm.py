import os
import shutil
import subprocess
import tempfile

import pytest

from lfr.command.launching import packs
from lfr.experiment.schema import Packing
from tests.command.test_survival import cell_logs, outcomes, wait_for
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


def test_slurm_gives_the_basic_launchers_rows_and_a_requeued_job_resumes(tmp_path, inside):
    out = tmp_path / "out"
    command = [
        *TINY,
        "attack=nettack_one,none",
        "seed=0,1",
        "attack.targets=16",
        "backbone.epochs=150",
    ]
    process = start(out, *command, *SLURM, "packing.max_jobs=2", prefix=inside)
    wait_for(process, lambda: any(out.glob("store/progress/*/state.pt")))
    queue = subprocess.check_output(
        [*inside, "squeue", "-h", "-r", "-t", "all", "-o", "%i"], text=True
    )
    assert len(queue.split()) == 2
    # The signal that SLURM sends shortly before a job's time is up.
    subprocess.run([*inside, "scancel", "--signal=USR2", min(queue.split())], check=True)
    outcome = finish(process, out)
    assert outcome.status == 0, outcome.text
    assert "Requeued job" in "".join(path.read_text() for path in out.rglob("*_log.out"))
    assert any("Resuming" in log for log in cell_logs(out))
    assert len(outcomes(out)) == 4
    assert outcomes(out) == outcomes(run(tmp_path / "basic", *command).out)

    refused = finish(start(out, *TINY, *SLURM, "hydra.launcher.partition=nil", prefix=inside), out)
    assert refused.status == 2
    assert "invalid partition" in refused.text.lower()
    assert "Traceback" not in refused.text


def test_without_sbatch_the_error_is_plain(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs SLURM's sbatch" in run(tmp_path / "out", *TINY, *SLURM).text


@pytest.mark.parametrize("cells", [1, 999, 1000, 1001, 25_000])
def test_packs_stay_under_the_array_cap(cells):
    parts = packs(range(cells), Packing(max_jobs=1000, cells_per_job=1))
    assert len(parts) <= 1000
    assert [cell for part in parts for cell in part] == list(range(cells))
