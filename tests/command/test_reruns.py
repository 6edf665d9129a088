"""Repeating a command does what its messages say."""

import time

import psutil
import pytest

from lfr.experiment import evaluation, runner
from lfr.runtime import resources
from lfr.store import Store
from tests.helpers import ROOT, TINY, run, start


@pytest.mark.slow
def test_a_cell_that_was_skipped_for_memory_runs_where_it_fits(tmp_path, monkeypatch):
    with monkeypatch.context() as small:
        small.setattr(resources, "memory_of", lambda device: 1000)
        assert run(tmp_path, *TINY).results.status.tolist() == ["skipped"]
        (skipped,) = Store(tmp_path).results()
        assert skipped.reason in run(tmp_path, *TINY).text
        assert skipped.reason in run(tmp_path, *TINY, "task=status").text
    assert run(tmp_path, *TINY).results.status.tolist() == ["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("rerun", ["cells", "all"])
def test_an_interrupted_rerun_goes_on_and_a_finished_one_starts_again(tmp_path, monkeypatch, rerun):
    command, evaluate, seeds = [*TINY, "attack=random", "seed=0,1,2"], runner.evaluate, []

    def interrupted_once(cell, *arguments):
        seeds.append(cell.options.seed)
        if len(seeds) == 3:
            raise KeyboardInterrupt
        return evaluate(cell, *arguments)

    run(tmp_path, *command)
    monkeypatch.setattr(runner, "evaluate", interrupted_once)
    statuses = [run(tmp_path, *command, f"rerun={rerun}").status for _ in range(3)]
    assert statuses == [130, 0, 0]
    assert seeds == [0, 1, 2, 2, 0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flips.csv", "predictions.csv", "poisoned.npz"])
def test_a_damaged_export_is_written_again(tmp_path, name):
    command = [*TINY, "attack=injection_random", "attack.nodes=3", "export=true"]
    (path,) = run(tmp_path, *command).out.glob(f"cells/*/{name}")
    whole = path.read_bytes()
    for damage in (lambda: path.write_bytes(whole[:-3]), path.unlink):
        damage()
        assert run(tmp_path, *command).status == 0
        assert len(path.read_bytes()) == len(whole)
    assert "0 to run" in run(tmp_path, *command).text


@pytest.mark.slow
def test_a_defense_that_may_abstain_exports_its_targets(tmp_path):
    command = ["dataset=files", f"dataset.path={ROOT}/docs/examples/papers", "attack=nettack_one"]
    command += ["attack.targets=4", "defense=smoothed", "defense.samples=100", "backbone.epochs=10"]
    assert run(tmp_path, *command).results.status.tolist() == ["ok"]
    assert "0 to run" in run(tmp_path, *command).text


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_workers_end_with_a_command_that_is_killed(tmp_path):
    out = tmp_path / "out"
    command = ["seed=0,1", "backbone.epochs=10000000", "max_hours=null", "hydra/launcher=joblib"]
    process = start(out, *command, "hydra.launcher.n_jobs=1")
    while not [*out.glob("logs/cells/*")]:
        assert process.poll() is None
        time.sleep(0.1)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=60)  # which waits for all who hold its output open
    assert children
    deadline = time.monotonic() + 120
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "overrides",
    [
        "seed=range(100000000)",
        "seed=range(1000) split_seed=range(1000)",
        "attack=injection_random attack.nodes=100000000",
    ],
)
def test_an_absurd_size_is_refused_at_a_stated_limit(tmp_path, overrides):
    outcome = run(tmp_path / "out", *overrides.split())
    assert outcome.status == 2
    assert "100000" in outcome.text.replace(",", "").replace("100000000", "")


def test_the_metric_is_a_key_that_is_read(tmp_path):
    outcome = run(tmp_path, *TINY[:3], "problem.metric=roc_auc")
    assert "no effect" not in outcome.text
    assert outcome.results.metric.tolist() == ["roc_auc"]


def test_notes_in_an_export_are_not_lost(tmp_path):
    (path,) = run(tmp_path, *TINY, "export=true").out.glob("cells/*/predictions.csv")
    path.write_text(notes := path.read_text() + "my notes\n")
    run(tmp_path, *TINY, "export=true")
    assert notes in [file.read_text() for file in path.parent.glob("predictions*")]


def test_a_cell_that_tuned_over_fewer_candidates_exports_under_its_own_key(tmp_path, monkeypatch):
    def two_fit(defense, *arguments, **options):
        return defense.model_copy(update={"first_candidates": 2})

    monkeypatch.setattr(evaluation, "fitting", two_fit)
    (key,) = run(tmp_path, *TINY, "defense=jaccard", "export=true").results.key
    assert [folder.name for folder in tmp_path.glob("cells/*")] == [key]
