import errno
import logging
import runpy
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from lfr.command import pool, slurm
from lfr.core.errors import InputError, Skipped
from lfr.data import Catalogued
from lfr.defenses import LFR
from lfr.experiment import selfcheck
from lfr.experiment.runner import Runner
from lfr.models import GCN
from lfr.numerics import dense, fused, jit, neighbours
from lfr.numerics.eigh import MOST_ROWS, eigh
from lfr.runtime import resources
from lfr.runtime.resources import CPU, full_precision, memory_of
from lfr.spectrum import solve, source
from lfr.store import Store
from tests.helpers import PLUG_INS, TINY, run


@pytest.mark.slow
def test_the_check_passes_without_a_gpu_and_fails_on_a_broken_kernel(tmp_path, monkeypatch):
    outcome = run(tmp_path / "out", f"--config-dir={PLUG_INS}", "task=check", "device=cpu")
    assert outcome.status == 0, outcome.text
    for line in (
        "defense gate",
        "backbone tagcn",
        "attack cut_hubs",
        "defense prognn",
        "attack pgd",
    ):
        assert f"ok     {line}" in outcome.text
    assert all(words in outcome.text for words in ("No GPU", "ok     locks", "gcnii, stacked"))
    only_gcn = {"backbone": {"gcn": GCN(epochs=3)}, "defense": {}, "attack": {}}
    monkeypatch.setattr(selfcheck, "every_method", lambda group, *_, **settings: only_gcn[group])
    monkeypatch.setattr(selfcheck, "VARIANTS", {})
    monkeypatch.setattr(fused._kernels(), "activate", lambda h, bias: None)
    outcome = run(tmp_path / "out", "task=check", "device=cpu")
    assert outcome.status == 1
    assert "FAILED backbone gcn " in outcome.text


def test_the_check_notices_locks_that_do_not_hold(tmp_path, monkeypatch):
    monkeypatch.setattr("lfr.command.checking.findings", lambda *_: [])
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    outcome = run(tmp_path / "out", "task=check")
    assert (outcome.status, "FAILED locks" in outcome.text) == (1, True)


def test_a_job_asks_for_the_plans_memory_unless_the_user_has_named_an_amount():
    unset = {"mem_gb": None, "mem_per_cpu": None, "additional_parameters": {}}
    assert slurm.with_memory(unset, 12)["mem_gb"] == 12
    assert slurm.with_memory(unset | {"mem_gb": 5}, 12)["mem_gb"] == 5
    assert "mem_gb" not in slurm.with_memory(unset | {"mem_per_cpu": "2G"}, 12)


def test_a_job_without_a_gpu_keeps_no_word_of_one():
    more = {"gpus-per-task": 1, "gres": "tmp:10G"}
    settings = {"gres": "gpu:1", "mem_per_gpu": "8G", "qos": "low", "additional_parameters": more}
    plain = slurm.without_gpu(settings, "cpu")
    assert (slurm.asks_for_gpu(settings), slurm.asks_for_gpu(plain)) == (True, False)
    assert (plain["partition"], plain["qos"]) == ("cpu", "low")
    assert plain["additional_parameters"] == {"gres": "tmp:10G"}


def test_jobs_on_another_cluster_are_followed_there(tmp_path, monkeypatch):
    answer = "case $* in *-M?far) echo CLUSTER: far; echo 7 RUNNING;; *) echo 7 FAILED;; esac"
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    far = slurm.clusters_of({"additional_parameters": {"clusters": "far"}})
    assert (slurm.states(far), slurm.states()) == ({"7": "RUNNING"}, {"7": "FAILED"})


def test_auto_leaves_out_what_the_solver_cannot_take(tmp_path, monkeypatch):
    for module in (solve, source):
        monkeypatch.setattr(module, "ALWAYS_DENSE", 100)
    monkeypatch.setitem(MOST_ROWS, "cpu", 200)
    outcome = run(tmp_path / "out", *TINY, "dataset.nodes=400", "defense=lfr,prognn")
    lfr, prognn = outcome.results.itertuples()
    assert (lfr.status, "first 2 candidate(s)" in lfr.doubts) == ("ok", True)
    assert (prognn.status, "400 rows" in prognn.reason) == ("skipped", True)
    with pytest.raises(Skipped, match="201 rows"):
        eigh(torch.eye(201))


def test_a_job_is_followed_through_every_state_in_which_it_is_alive(monkeypatch):
    seen = ["SUSPENDED", "CONFIGURING", "REQUEUE_HOLD", "RESIZING", "PREEMPTED", "PENDING"]
    answers = iter(
        [None, *({"1": state} for state in seen), {}, {"1": "RUNNING"}, {"1": "TIMEOUT"}]
    )
    monkeypatch.setattr(slurm, "states", lambda clusters: next(answers))
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    queue = slurm.Queue()
    queue.adopt("1")
    assert list(queue.endings()) == [[slurm.Ending("1", "TIMEOUT")]]


def test_auto_tunes_over_what_fits_and_a_larger_machine_does_the_rest(tmp_path, monkeypatch):
    for module in (solve, source):
        monkeypatch.setattr(module, "ALWAYS_DENSE", 100)
    command = [*TINY, "dataset.nodes=400", "attack=random", "defense=lfr"]
    with monkeypatch.context() as patch:
        patch.setattr(resources, "memory_of", lambda device: 30 * 400**2)
        (row,) = run(tmp_path / "out", *command).results.itertuples()
        again = run(tmp_path / "out", *command)
    assert (row.status, "first 2 candidate(s)" in row.doubts) == ("ok", True)
    assert Store(again.out).results("rows")[0].settings["defense.first_candidates"] == 2
    assert (again.status, "Finished" in again.text) == (0, False)
    assert "Finished" in run(tmp_path / "out", *command).text
    (full,) = Store(again.out).results("rows")
    assert (full.warnings, full.settings["defense.first_candidates"]) == ((), None)


def test_a_spectrum_that_cannot_fit_is_skipped_before_the_attack(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "memory_of", lambda device: 30 * 120**2)
    outcome = run(tmp_path / "out", *TINY, "attack=mettack", "defense=lfr")
    assert outcome.results.status.tolist() == ["skipped"]
    assert not (outcome.out / "store/attacks").exists()


def test_a_float64_retry_that_cannot_fit_says_so(monkeypatch):
    def failing(matrix):
        raise torch.linalg.LinAlgError("no convergence")

    monkeypatch.setattr(torch.linalg, "eigh", failing)
    monkeypatch.setattr(resources, "memory_of", lambda device: 36 * 100)
    with pytest.raises(Skipped, match="float64"):
        eigh(torch.eye(10))


def test_tf32_is_off_while_a_cell_runs_and_then_as_it_was(tmp_path, monkeypatch):
    seen, fit = [], LFR.fit
    precision = torch.get_float32_matmul_precision
    monkeypatch.setattr(LFR, "fit", lambda self, task: seen.append(precision()) or fit(self, task))
    with full_precision():  # which undoes this test's change
        torch.set_float32_matmul_precision("high")
        run(tmp_path / "out", *TINY, "defense=lfr", "defense.d=5")
        assert (seen, precision()) == (["highest"], "high")


def test_products_work_without_the_private_operator(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    left, right = torch.randn(1, 900, 900), torch.randn(1, 900, 4)
    assert torch.equal(runpy.run_path(dense.__file__)["matmul"](left, right), left @ right)


def test_an_unreachable_chameleon_says_where_to_get_it(tmp_path, monkeypatch):
    def offline(self):
        raise OSError("no route")

    monkeypatch.setattr("torch_geometric.datasets.WikipediaNetwork.download", offline)
    with pytest.raises(InputError, match="geom-gcn"):
        Catalogued(source="chameleon").load(tmp_path)


def test_a_log_on_a_full_disk_prints_no_traceback(tmp_path, monkeypatch):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(logging.FileHandler, "flush", full)
    outcome = run(tmp_path / "out", *TINY)
    assert (outcome.status, "Traceback" in outcome.text) == (0, False)


def test_a_cell_runs_where_there_is_no_sigusr2(tmp_path, monkeypatch):
    monkeypatch.delattr(signal, "SIGUSR2")
    assert run(tmp_path / "out", *TINY).results.status.tolist() == ["ok"]


def test_macos_finds_neighbours_without_faiss(monkeypatch):
    rows = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 10)
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert torch.equal(neighbours.most_similar(rows, 3)[1], neighbours.exactly(rows, 3)[1])


def test_kernels_are_cached_by_processor_and_run_where_nothing_can_be_written(monkeypatch):
    def double(x):
        return 2 * x

    def read_only(self):
        raise OSError(errno.EROFS, "Read-only file system")

    assert jit.kernel()(double).stats.cache_path.startswith(str(jit.CACHE))
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", read_only)
    assert jit.kernel()(double)(4) == 8


def test_clearing_what_cannot_be_deleted_is_a_failure(tmp_path, monkeypatch):
    def refused(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    run(tmp_path / "out", *TINY, "defense=lfr", "defense.d=10")
    monkeypatch.setattr("os.unlink", refused)
    outcome = run(tmp_path / "out", "task=clear")
    assert (outcome.status, "could not delete spectra" in outcome.text) == (1, True)


@pytest.mark.parametrize(
    "spoil",
    [lambda v: v.roll(1, 1), lambda v: v * 0, lambda v: v * torch.nan],
    ids=["other values' vectors", "zeros", "NaN"],
)
def test_a_wrong_spectrum_is_never_stored(tmp_path, monkeypatch, spoil):
    monkeypatch.setattr(solve, "eigh", lambda matrix: (eigh(matrix)[0], spoil(eigh(matrix)[1])))
    outcome = run(tmp_path / "out", *TINY, "defense=lfr", "defense.d=10")
    assert (outcome.status, "wrong eigenvectors" in outcome.text) == (1, True)
    assert not list(outcome.out.glob("store/spectra/*.npz"))


@pytest.mark.slow
def test_a_first_run_times_each_column_and_writes_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr("lfr.command.checking.findings", lambda *_: [])
    quick = [*TINY, "attack.targets=2", "attack.rate=0.01", "attack.steps=3", "defense.d=10"]
    settled = ["defense.rank=5", "defense.cut=0.1", "defense.threshold=0.02", "defense.inner=1"]
    outcome = run(tmp_path / "out", "task=first_run", *quick, *settled)
    assert outcome.status == 0, outcome.text
    lines = (outcome.out / "first_run.txt").read_text().partition("of each cell:")[2].splitlines()
    timed = [line.split() for line in lines if line.split()[-1:] == ["ok"]]
    defenses = ["none", "jaccard", "svd", "gnnguard", "lfr", "prognn", "prognn"]
    expected = [[attack, defense] for attack in ("mettack", "nettack_one") for defense in defenses]
    assert sorted(words[:2] for words in timed) == sorted(expected)
    assert all(float(words[-4]) > 0 and float(words[-3]) > 0 for words in timed)
    assert not Store(outcome.out).results()  # its short cells join no table


@pytest.fixture
def two_threads(monkeypatch):
    """Overrides for two workers, which are threads of this process."""

    class Seat(ThreadPoolExecutor):
        def shutdown(self, kill_workers):
            super().shutdown()

    monkeypatch.setattr(pool, "_seat", lambda threads: Seat(1))
    monkeypatch.setattr("lfr.command.worker._ending_when_out_of_time", nullcontext)
    monkeypatch.setattr("lfr.command.sweep._report", lambda *_, **__: None)
    return [*TINY, "seed=0,1,2,3", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def watch_cells(monkeypatch, runs_out, together=1):
    """For each start of a cell: its seed, and how many cells were running while it did.

    The first cells wait until `together` of them run.
    """
    running, starts = {}, []
    all_began = threading.Event()

    def measure(self, cell, store, device):
        seed = cell.options.seed
        running[seed] = 0
        running.update(dict.fromkeys(running, len(running)))
        if len(running) >= together:
            all_began.set()
        assert all_began.wait(120)
        time.sleep(0.1)  # so that a cell which starts too early is seen
        starts.append((seed, running.pop(seed)))
        if runs_out(*starts[-1]):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return cell.header.but(accuracy=0.5)

    monkeypatch.setattr(Runner, "_measure", measure)
    return starts


def test_a_cell_that_runs_out_is_tried_once_more_alone(tmp_path, monkeypatch, two_threads):
    starts = watch_cells(monkeypatch, lambda seed, crowd: seed == 3 or (seed == 0 and crowd > 1), 2)
    outcome = run(tmp_path / "out", *two_threads)
    statuses = {row.seed: row.status for row in Store(outcome.out).results()}
    assert (outcome.status, statuses) == (1, {0: "ok", 1: "ok", 2: "ok", 3: "failed"})
    assert [crowd for seed, crowd in starts if seed == 0] == [2, 1]
    assert [crowd for seed, crowd in starts if seed == 3][1:] == [1]


def test_cells_that_do_not_fit_together_take_turns(tmp_path, monkeypatch, two_threads):
    starts = watch_cells(monkeypatch, lambda seed, crowd: False)
    monkeypatch.setattr("lfr.experiment.plan.model_memory", lambda cell: 0.6 * memory_of(CPU))
    assert run(tmp_path / "out", *two_threads).status == 0
    assert [crowd for _, crowd in starts] == [1] * 4
