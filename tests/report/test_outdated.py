"""Rows from before a correction must not pass for today's."""

import sys

import pandas as pd
import pytest

from lfr.defenses import Jaccard
from lfr.experiment.outdated import outdated_rows
from lfr.store import Store, format1
from tests.helpers import TINY, run
from tests.release.old_rows import downgrade, uncorrected

COMMAND = [*TINY, "attack=nettack_one", "attack.mode=evasion", "defense=jaccard"]
WARNING = "1 outdated row(s) are left out"


@pytest.fixture(scope="module")
def todays(tmp_path_factory):
    out = tmp_path_factory.mktemp("today")
    assert WARNING not in run(out, *COMMAND).text
    assert not (out / "outdated.csv").exists()
    (row,) = Store(out).rows()
    return row


@pytest.fixture
def earlier(todays):
    return uncorrected(todays)


def test_they_leave_the_tables_and_are_missing_until_their_command_is_repeated(earlier, tmp_path):
    Store(tmp_path).write_row("rows", earlier)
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


def test_each_row_is_judged_by_its_own_corrections(todays, earlier):
    corrected = earlier | {"corrected": ["defended evasion"]}
    assert outdated_rows([todays, corrected, earlier, earlier | {"status": "skipped"}]) == [earlier]


def test_a_new_revision_outdates_the_rows_of_the_last(todays, monkeypatch):
    monkeypatch.setattr(Jaccard, "version", 2)
    assert outdated_rows([todays]) == [todays]


@pytest.mark.parametrize("target", ["unread_plugin.Defense", "lfr.defenses.OfALaterRelease"])
def test_only_todays_built_in_methods_are_loaded(earlier, target, tmp_path, monkeypatch):
    (tmp_path / "unread_plugin.py").write_text("from lfr.defenses import Jaccard as Defense")
    monkeypatch.syspath_prepend(tmp_path)
    config = earlier["config"] | {"defense": earlier["config"]["defense"] | {"_target_": target}}
    # The attack alone shows that the first is outdated. Under poisoning nothing does.
    evading = earlier | {"config": config}
    poisoned = evading | {"settings": earlier["settings"] | {"attack.mode": "poisoning"}}
    assert outdated_rows([evading, poisoned]) == [evading]
    assert "unread_plugin" not in sys.modules


def test_a_plug_ins_row_under_the_wrong_mode_is_mended_by_its_command(tmp_path):
    (tmp_path / "attack").mkdir()
    target = "tests.robustness.test_modes.AlwaysEvades"
    (tmp_path / "attack/mine.yaml").write_text(f"name: mine\n_target_: {target}\n")
    command, store = [f"--config-dir={tmp_path}", *TINY, "attack=mine"], Store(tmp_path / "out")
    run(tmp_path / "out", *command)
    (row,) = store.rows()
    downgrade(tmp_path / "out")
    (old,) = store.rows()
    del old["settings"]["attack.mode"]
    store.write_row("rows", old)
    assert "0 to run" in run(tmp_path / "out", *command).text
    assert store.rows() == [row]


def test_the_wider_search_outdates_only_large_graphs_that_search(tmp_path, monkeypatch):
    command = [*TINY, "dataset.nodes=120,160", "defense=none,features_only"]
    run(tmp_path, *command)
    downgrade(tmp_path)
    monkeypatch.setattr(format1, "LARGE", 150)
    found = outdated_rows(Store(tmp_path).rows())
    assert [(row["nodes"], row["defense"]) for row in found] == [(160, "features_only")]
    again = run(tmp_path, *command)
    assert ("3 stored, 1 to run" in again.text, len(again.results)) == (True, 4)
    assert not (tmp_path / "outdated.csv").exists()
