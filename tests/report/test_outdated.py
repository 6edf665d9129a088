"""Rows from before a correction must not pass for today's."""

import sys

import pandas as pd
import pytest

from lfr.experiment.outdated import outdated_rows
from lfr.experiment.store import Store
from tests.helpers import TINY, run

COMMAND = [*TINY, "attack=nettack_one", "attack.mode=evasion", "defense=jaccard"]
WARNING = "1 row(s) in this report may be wrong"


@pytest.fixture(scope="module")
def todays(tmp_path_factory):
    out = tmp_path_factory.mktemp("today")
    assert WARNING not in run(out, *COMMAND).text
    assert not (out / "outdated.csv").exists()
    (row,) = Store(out).rows()
    assert row["corrected"] == ["defended evasion"]
    return row


@pytest.fixture
def earlier(todays):
    return {name: v for name, v in todays.items() if name != "corrected"} | {"key": "0" * 20}


def test_a_report_says_so_until_their_command_is_repeated(earlier, tmp_path):
    Store(tmp_path).write_row("rows", earlier)
    other = run(tmp_path, *TINY, "defense=none")
    assert WARNING in other.text
    assert earlier["accuracy"] in other.results.accuracy.tolist()
    listed = pd.read_csv(tmp_path / "outdated.csv", dtype=str)
    assert listed.key.tolist() == [earlier["key"]]
    for name in ("tables/comparison.md", "tables/comparison.tex", "report.html"):
        assert WARNING in (tmp_path / name).read_text()

    assert WARNING not in run(tmp_path, *COMMAND).text
    assert not (tmp_path / "outdated.csv").exists()
    assert WARNING not in (tmp_path / "report.html").read_text()


def test_each_row_is_judged_by_its_own_corrections(todays, earlier):
    assert outdated_rows([todays, earlier, earlier | {"status": "skipped"}]) == [earlier]


@pytest.mark.parametrize("target", ["unread_plugin.Defense", "lfr.defenses.OfALaterRelease"])
def test_only_todays_built_in_methods_are_loaded(earlier, target, tmp_path, monkeypatch):
    (tmp_path / "unread_plugin.py").write_text("from lfr.defenses import Jaccard as Defense")
    monkeypatch.syspath_prepend(tmp_path)
    config = earlier["config"] | {"defense": earlier["config"]["defense"] | {"_target_": target}}
    assert not outdated_rows([earlier | {"config": config}])
    assert "unread_plugin" not in sys.modules
