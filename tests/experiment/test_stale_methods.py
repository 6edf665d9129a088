"""Results from before a correction must not pass for today's."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from lfr.defenses import Jaccard
from lfr.experiment.stored import read
from lfr.store import Store
from lfr.store.migrations import format1
from lfr.store.migrations.upgrade import upgrade
from tests.helpers import TINY, run
from tests.release.old_rows import downgrade, in_format1, in_format2, put

COMMAND = [*TINY, "attack=nettack_one", "attack.mode=evasion", "defense=jaccard"]
WARNING = "1 outdated row(s) are left out"


@pytest.fixture(scope="module")
def todays(tmp_path_factory):
    out = tmp_path_factory.mktemp("today")
    assert WARNING not in run(out, *COMMAND).text
    assert not (out / "outdated.csv").exists()
    (result,) = Store(out).results()
    return result


@pytest.fixture
def earlier(todays):
    return in_format1(todays)


def is_stale(row, out):
    put(out, row)
    return bool(read(out).stale_method)


@pytest.mark.slow
def test_they_leave_the_tables_and_are_missing_until_their_command_is_repeated(earlier, tmp_path):
    put(tmp_path, earlier)
    other = run(tmp_path, *TINY, "defense=none")
    assert WARNING in other.text
    assert other.results.defense.tolist() == ["none"]
    assert pd.read_csv(tmp_path / "tables/comparison.csv").defense.tolist() == ["none"]
    assert "0 done, 0 failed, 0 skipped, 1 missing" in run(tmp_path, *COMMAND, "task=status").text
    listed = pd.read_csv(tmp_path / "outdated.csv", dtype=str)
    assert listed.key.tolist() == [earlier["key"]]
    for name in ("tables/comparison.md", "tables/comparison.tex", "report.html"):
        assert WARNING in (tmp_path / name).read_text()

    assert WARNING not in run(tmp_path, *COMMAND).text
    assert not (tmp_path / "outdated.csv").exists()
    assert WARNING not in (tmp_path / "report.html").read_text()


def test_each_row_is_judged_by_its_own_corrections(todays, earlier, tmp_path):
    corrected = earlier | {"corrected": ["defended evasion"]}
    rows = [in_format2(todays), corrected, earlier, earlier | {"status": "skipped"}]
    stale = [is_stale(row, tmp_path / str(place)) for place, row in enumerate(rows)]
    assert stale == [False, False, True, False]


def test_a_new_revision_outdates_the_results_of_the_last(todays, monkeypatch, tmp_path):
    Store(tmp_path).write_result(todays)
    monkeypatch.setattr(Jaccard, "version", 2)
    assert [result.key for result in read(tmp_path).stale_method] == [todays.key]


@pytest.mark.parametrize("target", ["unread_plugin.Defense", "lfr.defenses.OfALaterRelease"])
def test_only_todays_built_in_methods_are_loaded(earlier, target, tmp_path, monkeypatch):
    (tmp_path / "unread_plugin.py").write_text("from lfr.defenses import Jaccard as Defense")
    monkeypatch.syspath_prepend(tmp_path)
    config = earlier["config"] | {"defense": earlier["config"]["defense"] | {"_target_": target}}
    # The attack alone shows that the first is outdated. Under poisoning nothing does.
    evading = earlier | {"config": config}
    poisoned = evading | {"settings": earlier["settings"] | {"attack.mode": "poisoning"}}
    assert is_stale(evading, tmp_path / "evading")
    assert not is_stale(poisoned, tmp_path / "poisoned")
    assert "unread_plugin" not in sys.modules


def test_a_plug_ins_row_under_the_wrong_mode_is_mended_by_its_command(tmp_path):
    (tmp_path / "attack").mkdir()
    target = "tests.experiment.test_attack_modes.AlwaysEvades"
    (tmp_path / "attack/mine.yaml").write_text(f"name: mine\n_target_: {target}\n")
    command, out = [f"--config-dir={tmp_path}", *TINY, "attack=mine"], tmp_path / "out"
    (fresh,) = Store(run(out, *command).out).results()

    def without_mode(row):
        return row | {"settings": {k: v for k, v in row["settings"].items() if k != "attack.mode"}}

    downgrade(out, edit=without_mode)
    assert "0 to run" in run(out, *command).text
    (mended,) = Store(out).results()
    assert (mended.key, mended.settings) == (fresh.key, fresh.settings)
    assert mended.threat.mode == "evasion"


def test_the_wider_search_outdates_only_large_graphs_that_search(tmp_path, monkeypatch):
    command = [*TINY, "dataset.nodes=120,160", "defense=none,features_only"]
    run(tmp_path, *command)
    downgrade(tmp_path)
    monkeypatch.setattr(format1, "LARGE", 150)
    stale = read(tmp_path).stale_method
    assert [(one.nodes, one.names["defense"]) for one in stale] == [(160, "features_only")]
    again = run(tmp_path, *command)
    assert ("3 stored, 1 to run" in again.text, len(again.results)) == (True, 4)
    assert not (tmp_path / "outdated.csv").exists()


def test_an_old_row_that_called_evasion_poisoning_leaves_the_tables(tmp_path):
    command = [*TINY, "problem=inductive", "attack=random", "attack.mode=poisoning"]
    (refused,) = Store(run(tmp_path / "new", *command).out).results()
    out = tmp_path / "old"
    put(out, in_format2(refused) | {"status": "ok", "reason": "", "accuracy": 0.9})
    assert not read(out).current
    by_default = run(shutil.copytree(out, tmp_path / "copy"), *command[:-1])
    assert not read(by_default.out).stale_method
    assert run(out, *command).results.status.tolist() == ["skipped"]


def test_an_old_adversarial_training_that_never_attacked_runs_again_with_new_flips(tmp_path):
    command = [*TINY, "defense=adversarial", "attack=pgd", "attack.mode=evasion"]
    (todays,) = Store(run(tmp_path, *command).out).results()
    put(tmp_path, in_format2(todays) | {"accuracy": 0.0})
    (path,) = tmp_path.glob("store/attacks/*")
    no_flips = {"pairs": np.zeros((0, 2), int), "counts": [0], "format": 2}
    np.savez(path, **dict(np.load(path)) | no_flips)
    assert run(tmp_path, *command).status == 0
    (again,) = Store(tmp_path).results()
    assert (again.accuracy, again.flips) == (todays.accuracy, todays.flips)
    assert again.flips


def test_a_row_that_an_older_release_copied_counts_once(earlier, tmp_path):
    earlier = earlier | {"corrected": ["defended evasion"]}
    put(tmp_path, earlier)
    put(tmp_path, earlier | {"key": "1" * 20, "former_key": earlier["key"]})
    assert [result.key for result in read(tmp_path).current] == ["1" * 20]
    upgrade(tmp_path)
    assert [result.key for result in read(tmp_path).current] == ["1" * 20]
