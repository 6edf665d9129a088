import json
import shutil

import numpy as np
import pandas as pd
import pytest

from lfr.report import write_report
from lfr.robustness import DefendedVictim
from lfr.store import Store
from tests.helpers import PLUG_INS, TINY, run, run_and_kill
from tests.release.old_rows import in_format2, put


@pytest.fixture(autouse=True)
def without_pages(monkeypatch):
    monkeypatch.setattr(
        "lfr.command.sweep.write_report",
        lambda out, pages, **options: write_report(out, pages=False, **options),
    )


@pytest.fixture
def judged(monkeypatch):
    """The backbone and the defense of each trial that trains."""
    calls, judge = [], DefendedVictim._judged

    def counted(self, task, backbone, defense, checkpoint):
        calls.append((backbone, defense))
        return judge(self, task, backbone, defense, checkpoint)

    monkeypatch.setattr(DefendedVictim, "_judged", counted)
    return calls


def searches(out):
    found = []
    for path in sorted(out.glob("store/attacks/*.npz")):
        with np.load(path) as arrays:
            found += [json.loads(str(arrays["trials"]))] if "trials" in arrays else []
    return found


@pytest.mark.slow
def test_one_key_tunes_every_method_alike_and_seeds_share_the_trials(tmp_path, judged):
    command = [*TINY, "tuning.all=true", "tuning.trials=3", "attack=random", "seed=0,1"]
    command += ["backbone=gcn,sgc", "defense=none,jaccard,lfr", "backbone.dropout=0.5"]
    results = run(tmp_path / "out", *command).results
    assert [len(trials) for trials in searches(tmp_path / "out")] == [3] * 6 and len(judged) == 18
    chosen = results.filter(like="chosen.")
    assert {*chosen} == {
        f"chosen.{name}"
        for name in (
            "d",
            "alpha",
            "threshold",
            "backbone.lr",
            "backbone.weight_decay",
            "backbone.layers",
        )
    }
    assert (chosen.groupby([results.backbone, results.defense]).nunique() <= 1).all(axis=None)
    assert pd.read_csv(tmp_path / "out/tables/comparison.csv").gain.count() == 4
    run(tmp_path / "out", *command, "rerun=cells")
    assert len(judged) == 18


@pytest.mark.slow
def test_the_trials_are_priced_once_for_all_seeds_and_not_when_stored(tmp_path):
    def prices(*overrides):
        command = ["dataset.nodes=3000", "attack=random", "seed=0,1,2", "task=status"]
        run(tmp_path / "out", *command, *overrides)
        return pd.read_csv(tmp_path / "out/plan.csv").training_seconds.to_numpy()

    plain, tuned = prices(), prices("backbone.lr=auto", "tuning.trials=30")
    assert tuned - plain == pytest.approx([30 * plain[1], 0, 0], rel=0.05)
    attacked = prices("backbone.lr=auto", "tuning.trials=30", "attack=pgd", "attack.mode=evasion")
    judged = prices(
        *["backbone.lr=auto", "tuning.trials=30", "attack=pgd", "attack.mode=evasion"],
        "tuning.attacked=true",
    )
    assert judged[0] > 1.5 * attacked[0]
    short = ["backbone.epochs=2", "backbone.lr=auto", "tuning.trials=8"]
    run(tmp_path / "out", "dataset.nodes=3000", "attack=random", "seed=7", *short)
    assert prices(*short) == pytest.approx(prices("backbone.epochs=2"), abs=0.011)


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_same_choice(tmp_path, judged):
    command = ["dataset.nodes=120", "backbone.epochs=25", "backbone.hidden=8"]
    command += ["tuning.all=true", "tuning.trials=14"]
    run_and_kill(tmp_path / "killed", lambda: len(judged) >= 5, *command)
    resumed = run(tmp_path / "killed", *command).results
    assert 0 < len(judged) < 14
    whole = run(tmp_path / "whole", *command).results
    assert searches(tmp_path / "killed") == searches(tmp_path / "whole")
    assert resumed.filter(regex="chosen|accuracy").equals(whole.filter(regex="chosen|accuracy"))


def test_a_suite_and_all_its_members_meet_one_settled_model(tmp_path, judged):
    command = [*TINY, "attack=suite", "attack.effort=0.02", "backbone.lr=auto", "tuning.trials=2"]
    results = run(tmp_path / "out", *command, "tuning.attacked=false,true").results
    assert len(judged) == 4 and results["chosen.backbone.lr"].notna().all()
    assert sorted(results["backbone.tuning.attacked"]) == [False, True]


def test_a_plug_in_is_tuned_from_the_spaces_in_its_file(tmp_path, judged):
    folder = shutil.copytree(PLUG_INS, tmp_path / "plugin")
    with (folder / "defense/triangles.yaml").open("a") as file:
        file.write("search_space:\n  min_shared: {low: 0, high: 2}\n")
    command = [f"--config-dir={folder}", *TINY, "defense=none,triangles", "defense.min_shared=auto"]
    results = run(tmp_path / "out", *command).results.set_index("defense")
    assert sorted(defense.min_shared for _, defense in judged) == [0, 1, 2]
    assert results["chosen.min_shared"].notna().to_dict() == {"none": False, "triangles": True}


def test_rows_of_two_spaces_are_not_averaged(tmp_path):
    command = [*TINY, "backbone.lr=auto", "backbone.search_space.lr=[0.2],{low:0.3,high:0.4}"]
    results = run(tmp_path / "out", *command, "tuning.trials=1").results
    assert sorted(results["chosen.backbone.lr"]) == pytest.approx([0.2, 0.35])
    assert results.variant.nunique() == 2


@pytest.mark.slow
def test_the_two_targeted_tunings_are_kept_apart_and_named(tmp_path):
    out, command = tmp_path / "out", [*TINY, "attack=nettack_one", "defense=none,jaccard"]
    run(out, *command, "tuning.targets=first")
    for row in Store(out).results("rows"):  # as it was stored before there was a choice
        old = in_format2(row)
        old["settings"].pop("defense.tuning.targets", None)
        put(out, old)
    results = run(out, *command).results
    assert sorted(results["defense.tuning.targets"].fillna("")) == ["", "all", "first"]
    table = (out / "tables/comparison.md").read_text()
    assert "Jaccard tuning.targets=all" in table and "Jaccard tuning.targets=first" in table
    paper = ["experiment=table1", "dataset=demo", "backbone=gcn", "task=status"]
    assert "2 cells: 2 done" in run(out, *command, *paper).text


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("hydra/sweeper=optuna", 2, "tuning.all=true"),
        ("backbone.epochs=auto", 2, "backbone.search_space.epochs=[...]"),
        ("backbone.search_space.hiden=[4]", 2, "Did you mean backbone.search_space.hidden?"),
        ("tuning.trials=0", 2, "tuning.trials=0 is not valid"),
        ("tuning.trials=5 defense=jaccard", 0, "no selected method reads tuning.trials"),
        ("tuning.attacked=true backbone.lr=auto", 0, "no selected method reads tuning.attacked"),
        ("backbone.search_space.lr=[0.1]", 0, "as in backbone.lr=auto"),
        (
            "attack=precomputed attack.path=a attack.mode=evasion defense=svd tuning.attacked=true",
            2,
            "test labels",
        ),
    ],
)
def test_a_mistake_is_explained(tmp_path, command, status, words):
    outcome = run(tmp_path / "out", *command.split(), "task=status")
    assert outcome.status == status and words in outcome.text
