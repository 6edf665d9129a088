import errno
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from lfr.defenses import LFR, NoDefense
from lfr.runtime import resources
from lfr.store import Store
from scripts.keep_reference import keep
from tests.helpers import TINY, run


def stored(outcome):
    return Store(outcome.out).results("rows")


@pytest.mark.slow
def test_attacks_visibly_hurt_on_the_demo(tmp_path):
    outcome = run(tmp_path / "out", "attack=none,mettack,nettack_multi", "attack.targets=8")
    accuracy = outcome.results.set_index("attack").accuracy
    assert accuracy["none"] > accuracy["mettack"] + 0.04 > accuracy["nettack_multi"] + 0.3
    assert "synthetic" in outcome.text
    assert "it/s" not in outcome.text


def test_the_log_tells_a_sweeps_cells_apart(tmp_path):
    sweep = [
        "attack=dice",
        "attack.rate=0.1,0.2",
        "attack.mode=evasion,poisoning",
        "split_seed=0,1",
    ]
    lines = run(tmp_path / "out", *TINY, *sweep).text.splitlines()
    names = {line.partition(":")[0] for line in lines if line.startswith("Finished")}
    assert len(names) == 8
    assert sum("split 1" in name and "0.2" in name and "evasion" in name for name in names) == 1


def test_a_row_records_how_it_came_about(tmp_path):
    outcome = run(tmp_path / "out", *TINY, "attack=nettack_multi", "defense=jaccard")
    (row,) = stored(outcome)
    assert row.config["backbone"]["epochs"] == 8
    assert {"lfr", "code", "torch", "torch-geometric"} <= row.versions.keys()
    assert row.timings.keys() == {"attack", "spectrum", "training"}
    assert row.chosen.keys() == {"threshold"}
    assert row.edges_kept < row.edges
    assert row.accuracy == np.mean([target.margin > 0 for target in row.targets])
    assert all(0 < len(target.flips) <= target.degree for target in row.targets)
    assert len(pd.read_csv(outcome.out / "targets.csv")) == 4


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["evasion", "poisoning"])
def test_a_suites_stages_count_all_its_attacks(tmp_path, mode):
    suite = ["attack=suite", "attack.effort=0.01", f"attack.mode={mode}", "defense=none"]
    outcome = run(tmp_path / "out", *TINY, *suite)
    (row,) = stored(outcome)
    attacks = [np.load(path)["seconds"] for path in (outcome.out / "store/attacks").glob("*.npz")]
    assert len(attacks) > 1
    assert row.timings["attack"] == pytest.approx(sum(attacks))
    assert sum(row.timings.values()) == pytest.approx(sum(one.seconds for one in row.members))


def test_every_defense_meets_the_same_targets_and_d_is_chosen_once(tmp_path, monkeypatch):
    fits, fit = [], LFR.fit
    monkeypatch.setattr(LFR, "fit", lambda self, task: fits.append(self.d) or fit(self, task))
    outcome = run(tmp_path / "out", *TINY, "attack=nettack_one", "defense=none,lfr", "seed=0")
    first, second = ([(t.node, t.flips) for t in row.targets] for row in stored(outcome))
    assert first == second
    assert fits[:10] == list(range(5, 51, 5))
    assert fits[10:] == [outcome.results["chosen.d"].max()] * 4


def test_the_released_protocol_carries_one_model_through(tmp_path, monkeypatch):
    steps, fit = [], NoDefense.fit

    def counting(self, task):
        steps.append(int(task.start["optimizer"][0][2]) if task.start else 0)
        return fit(self, task)

    monkeypatch.setattr(NoDefense, "fit", counting)
    run(tmp_path / "out", *TINY, "attack=nettack_one", "protocol=released")
    assert steps == [0, 0, 8, 16, 24, 32]  # choosing targets, the clean graph, then each target


def test_stacked_targets_give_the_same_row(tmp_path):
    command = [*TINY, "attack=nettack_one", "defense=lfr", "defense.d=20"]
    single, stacked = (stored(run(tmp_path / str(n), *command, f"stack={n}"))[0] for n in (1, 3))
    margins = [[target.margin for target in row.targets] for row in (single, stacked)]
    np.testing.assert_allclose(*margins, atol=1e-5)


def test_shortfalls_are_reported(tmp_path):
    outcome = run(tmp_path / "out", *TINY, "dataset.nodes=40", "attack=nettack_one",
                  "attack.targets=40", "attack.budget=60", "backbone.epochs=2")  # fmt: skip
    (row,) = stored(outcome)
    assert row.status == "ok"
    shortfalls = {caveat.code: dict(caveat.values) for caveat in row.shortfalls}
    assert shortfalls["few_targets"] == {"found": len(row.targets), "asked": 40}
    assert "blocked_targets" in shortfalls


@pytest.mark.slow
def test_the_same_seed_gives_the_same_row_whatever_ran_before(tmp_path):
    def outcome_of(out):
        rows = Store(out).results("rows")
        wanted = [r for r in rows if (r.names["defense"], r.seed) == ("lfr", 1)]
        return [(r.key, r.accuracy, r.chosen, r.targets) for r in wanted]

    attacks = "attack=mettack,nettack_one"
    run(tmp_path / "alone", *TINY, attacks, "defense=lfr", "seed=1")
    torch.manual_seed(5)
    np.random.seed(5)
    run(tmp_path / "after", *TINY, "seed=0,1", "defense=gnnguard,lfr_noshare,lfr", attacks)
    assert outcome_of(tmp_path / "alone") == outcome_of(tmp_path / "after") != []


def test_the_deeprobust_engine_goes_through_the_pipeline(tmp_path):
    outcome = run(tmp_path / "out", *TINY, "attack=mettack", "attack.engine=native,deeprobust")
    assert outcome.results["attack.engine"].sort_values().tolist() == ["deeprobust", "native"]
    assert outcome.results.flips.nunique() == 1


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("finished") / "out", *TINY, "attack=random").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reruns"),
    [
        ("defense.alpha=0.2", False),
        ("protocol.lfr_adjacency=raw", False),
        ("protocol.warm_start=true", False),
        ("device=cpu", False),
        ("threads=2", False),
        ("backbone.lr=1e-2", False),
        ("hydra/launcher=joblib", False),
        ("backbone.lr=0.02", True),
        ("protocol.adjacency=raw", True),
        ("attack.rate=0.04", True),
        ("split_seed=1", True),
        ("dataset.nodes=124", True),
        ("rerun=cells", True),
    ],
)
def test_only_what_can_matter_causes_a_rerun(tmp_path, finished, change, reruns):
    shutil.copytree(finished, tmp_path / "moved")
    assert ("Finished" in run(tmp_path / "moved", *TINY, "attack=random", change).text) == reruns


def test_rerun_all_computes_a_shared_attack_again_once(tmp_path):
    command = [*TINY, "attack=mettack", "seed=0,1"]
    run(tmp_path / "out", *command)
    run(tmp_path / "out", *command, "rerun=all")
    logs = "".join(path.read_text() for path in (tmp_path / "out/logs/cells").iterdir())
    assert (logs.count("Computing attacks"), logs.count("Finished")) == (2, 4)


@pytest.mark.slow
def test_a_finished_sweep_loads_no_model(tmp_path, monkeypatch):
    first = run(tmp_path / "out", *TINY, "seed=range(20)", "backbone.epochs=1")
    monkeypatch.delattr("lfr.training.Task.network")
    again = run(tmp_path / "out", *TINY, "seed=range(20)", "backbone.epochs=1")
    assert (first.status, again.status) == (0, 0)
    assert "20 stored, 0 to run" in again.text


@pytest.mark.slow
def test_a_failure_stops_nothing_and_is_retried(tmp_path, monkeypatch):
    command = [*TINY, "seed=0,1,2", "defense._target_=tests.command.plugins.Raising"]
    outcome = run(tmp_path / "out", *command)
    assert outcome.status == 1
    assert "Traceback" not in outcome.text
    assert outcome.results.status.tolist() == ["ok", "failed", "ok"]
    assert outcome.results.reason[1].startswith("MemoryError: too large")
    assert "Traceback" in (outcome.out / f"logs/cells/{outcome.results.key[1]}.log").read_text()
    status = run(tmp_path / "out", *command, "seed=0,1,2,3,4", "task=status").text
    assert "5 cells: 2 done, 1 failed, 0 skipped, 2 missing" in status
    assert "Time left: about" in status
    monkeypatch.setenv("MENDED", "1")
    mended = run(tmp_path / "out", *command)
    assert (mended.status, mended.text.count("Finished"), len(mended.results)) == (0, 1, 3)
    monkeypatch.delenv("MENDED")
    forced = run(tmp_path / "out", *command, "rerun=cells")
    assert forced.status == 1
    assert set(forced.results.status) == {"ok"}  # the finished result is still there


def test_a_cell_too_large_is_skipped_before_its_attack(tmp_path, monkeypatch):
    command = [*TINY, "attack=mettack", "defense=prognn"]
    with monkeypatch.context() as patch:
        patch.setattr("lfr.runtime.resources.memory_of", lambda device: 1000)
        outcome = run(tmp_path / "out", *command)
    assert (outcome.status, outcome.results.status[0]) == (0, "skipped")
    assert "needs about" in outcome.results.reason[0]
    assert not (outcome.out / "store/attacks").exists()
    assert run(tmp_path / "out", *command, "rerun=skipped").results.status[0] == "ok"


def test_truncated_files_are_named_and_recomputed(tmp_path):
    command = [*TINY, "attack=mettack", "defense=lfr", "defense.d=10"]
    before = run(tmp_path / "out", *command).results
    files = [*(tmp_path / "out/store").glob("*/*.json"), *(tmp_path / "out/store").glob("*/*.npz")]
    assert len(files) == 3
    for path in files:
        path.write_bytes(path.read_bytes()[:200])
    outcome = run(tmp_path / "out", *command)
    assert all(f"{path} is damaged" in outcome.text for path in files)
    assert outcome.results.accuracy.equals(before.accuracy)


def test_a_file_from_a_newer_release_is_left_alone(tmp_path):
    (path,) = (run(tmp_path / "out", *TINY).out / "store/rows").iterdir()
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "newer lfr" in run(tmp_path / "out", *TINY).text
    assert path.read_text() == newer


def test_a_full_disk_harms_no_finished_result(tmp_path, monkeypatch):
    before = run(tmp_path / "out", *TINY).results

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        outcome = run(tmp_path / "out", *TINY, "seed=0,1", "rerun=cells")
    assert outcome.status == 1
    assert "No space left" in outcome.text
    assert "Traceback" not in outcome.text
    assert not list(outcome.out.rglob("*.partial"))
    assert outcome.results.equals(before)
    assert run(tmp_path / "out", *TINY, "seed=0,1").text.count("Finished") == 1


def test_clearing_and_reporting_keep_every_result(tmp_path):
    before = run(tmp_path / "out", *TINY, "attack=random", "defense=lfr", "defense.d=5,10").results
    assert before["defense.d"].sort_values().tolist() == [5, 10]
    assert "Store:" in run(tmp_path / "out", "task=clear", "clear=[spectra,attacks]").text
    assert not list((tmp_path / "out/store").rglob("*.npz"))
    (tmp_path / "out/results.csv").unlink()
    assert run(tmp_path / "out", "task=report").results.equals(before)


def test_a_run_starts_from_a_reference(tmp_path):
    keep(run(tmp_path / "first", *TINY, "attack=mettack").out, tmp_path / "reference")
    assert not any(str(tmp_path) in p.read_text() for p in tmp_path.glob("reference/*/rows/*"))
    outcome = run(tmp_path / "out", *TINY, "attack=mettack", "seed=0,1",
                  f"paths.reference={tmp_path}/reference")  # fmt: skip
    assert (outcome.text.count("Finished"), len(outcome.results)) == (1, 2)
    assert not any("Computing" in p.read_text() for p in (outcome.out / "logs/cells").iterdir())


def test_the_reference_keeps_flips_and_no_large_pretraining(tmp_path):
    store = Store(run(tmp_path / "out", *TINY, "attack=dice").out)
    flips = [path.name for path in (store.root / "attacks").iterdir()]
    store.arrays("attacks", {"pretraining": 1}, lambda: {"weights": np.zeros(2**20)})
    keep(tmp_path / "out", tmp_path / "reference")
    assert [path.name for path in tmp_path.glob("reference/store/attacks/*")] == flips != []


def test_the_reference_keeps_no_skip_that_another_machine_would_run(tmp_path, monkeypatch):
    run(tmp_path / "out", *TINY, "attack=dice", "attack.mode=evasion", "defense=none,prognn")
    monkeypatch.setattr(resources, "memory_of", lambda device: 30 * 120**2)
    run(tmp_path / "out", *TINY, "attack=none", "defense=lfr")
    assert [row.status for row in Store(tmp_path / "out").results("rows")].count("skipped") == 2
    keep(tmp_path / "out", tmp_path / "reference")
    kept = pd.read_csv(tmp_path / "reference/results.csv").set_index("defense").status
    assert kept.to_dict() == {"none": "ok", "prognn": "skipped"}


@pytest.mark.slow
def test_every_defense_and_backbone_on_wisconsin(tmp_path, mirror):
    outcome = run(
        tmp_path / "out",
        "dataset=wisconsin",
        "attack=mettack",
        "backbone=gcn,jknet,sgc,graph_unet,gcnii",
        "defense=none,jaccard,svd,gnnguard,prognn,lfr",
        "backbone.epochs=5",
        "defense.epochs=3",
    )
    assert outcome.results.status.tolist() == ["ok"] * 30


def test_a_tuned_and_a_fixed_defense_both_stay_in_the_tables_under_meta_pgd(tmp_path):
    sweep = ["attack=meta_pgd", "defense=jaccard", "defense.threshold=auto,0.01"]
    outcome = run(tmp_path / "out", *TINY, *sweep)
    assert outcome.results.status.tolist() == ["ok", "ok"]
    assert len({row.attack_key for row in stored(outcome)}) == 2
