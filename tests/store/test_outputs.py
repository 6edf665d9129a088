"""A command deletes or replaces nothing that it did not write."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lfr.store import Store
from lfr.store.outputs import Outputs
from tests.helpers import TINY, run

RELEASE = Path(__file__).parents[1] / "release/46bd73c"
OWN = ["figures/comparison.svg", "figures/comparison.png", "older.csv", "outdated.csv", "plan.csv"]
OWN += ["results.csv", "report.html", "tables/comparison.tex", "store/spectra/mine.npz"]


def with_own_files(out, names):
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(f"my {name}")
    return out


def are_untouched(out, names):
    return all((out / name).read_text() == f"my {name}" for name in names)


@pytest.mark.slow
def test_a_users_files_outlive_every_task(tmp_path):
    out = with_own_files(tmp_path / "out", OWN)
    for task in ("run", "status", "report", "clear", "run"):
        assert run(out, *TINY, "attack=random", "attack.rate=0.05,0.1", f"task={task}").status == 0
        assert are_untouched(out, OWN), task
    assert len(pd.read_csv(out / "results.lfr.csv")) == 2
    (out / "results.csv").unlink()
    assert len(run(out, "task=report").results) == 2
    assert not (out / "results.lfr.csv").exists()


def test_an_edited_table_stays_and_a_cut_one_is_mended(tmp_path):
    out = run(tmp_path / "out", *TINY).out
    whole = (out / "results.csv").read_bytes()
    (out / "results.csv").write_bytes(whole[:50])
    with_own_files(out, ["tables/comparison.tex"])
    run(out, *TINY)
    assert (out / "results.csv").read_bytes() == whole
    assert are_untouched(out, ["tables/comparison.tex"])


def test_the_files_of_an_earlier_release_are_kept_up_to_date(tmp_path):
    out = shutil.copytree(RELEASE, tmp_path / "out")
    (out / "results.csv").write_text("dataset,backbone,attack,defense\n")
    with_own_files(out, ["older.csv", "figures/comparison.svg", "tables/mine.csv"])
    before = (out / "tables/comparison.csv").read_text()
    listed = len(run(out, *TINY, "backbone=sgc").results) + len(pd.read_csv(out / "outdated.csv"))
    assert listed == len(Store(out).results("rows")) > 20
    assert (out / "tables/comparison.csv").read_text() != before
    assert are_untouched(out, ["older.csv", "figures/comparison.svg", "tables/mine.csv"])
    assert not [*out.rglob("*.lfr.*")]


@pytest.mark.parametrize("seed", range(5))
def test_no_order_of_writes_and_edits_loses_a_users_file(tmp_path, seed):
    rng, outputs, theirs = np.random.default_rng(seed), Outputs(tmp_path), {}
    for step in range(60):
        name = str(rng.choice(["a.csv", "a.lfr.csv", "b.csv"]))
        action = rng.choice(["write", "remove", "edit", "delete"])
        if action == "write":
            assert outputs.write(name, f"lfr {step}.").read_text() == f"lfr {step}."
        elif action == "remove":
            outputs.remove(name)
        elif action == "edit":
            theirs[name] = f"user {step}"
            (tmp_path / name).write_text(theirs[name])
        else:
            theirs.pop(name, None)
            (tmp_path / name).unlink(missing_ok=True)
        assert {name: (tmp_path / name).read_text() for name in theirs} == theirs


def test_a_report_with_no_store_is_refused(tmp_path):
    out = with_own_files(tmp_path / "out", ["results.csv"])
    assert run(out, "task=report").status == 2
    assert [path.name for path in out.iterdir()] == ["results.csv"]
    assert are_untouched(out, ["results.csv"])


@pytest.mark.parametrize("task", ["run", "status"])
def test_a_reference_with_no_store_is_refused(tmp_path, task):
    outcome = run(tmp_path / "out", *TINY, f"paths.reference={tmp_path}/refrence", f"task={task}")
    assert (outcome.status, "paths.reference" in outcome.text) == (2, True)
    assert not outcome.out.exists()


def test_no_table_or_figure_in_a_folder_of_an_earlier_release_is_lost(tmp_path):
    out = shutil.copytree(RELEASE, tmp_path / "out")
    with_own_files(out, ["tables/comparison.tex", "tables/comparison.md", "tables/table_03.tex"])
    (out / "figures").mkdir()
    (out / "figures/figure_1.png").write_bytes(b"\x89PNG of mine")
    assert run(out, *TINY).status == 0
    assert (out / "figures/figure_1.png").read_bytes() == b"\x89PNG of mine"
    assert are_untouched(out, ["tables/table_03.tex"])
    assert are_untouched(out / "store/earlier", ["tables/comparison.tex"])
