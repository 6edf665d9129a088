"""Each folder here was written by the released commit that it is named after; see survey.py."""

import importlib
import json
import pickle
import shutil
from collections import Counter
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lfr.experiment.store import Store
from lfr.report import write_report
from tests.helpers import ROOT, TINY, run
from tests.release import survey

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/pins.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
def pins(release):
    return json.loads((release / "pins.json").read_text())


@pytest.fixture
def out(release, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    shutil.copytree(release / "store", tmp_path / "out/store")
    return tmp_path / "out"


def accepts_the_same_calls(old, new):
    by_name = {parameter.strip("*="): parameter for parameter in new}
    positional = [[p.strip("=") for p in both if p[0] != "*"] for both in (old, new)]
    named = {parameter.strip("*=") for parameter in old}
    return (
        positional[1][: len(positional[0])] == positional[0]
        and named <= by_name.keys()
        and all(by_name[p.strip("*=")].endswith("=") for p in old if p.endswith("="))
        and all(p.endswith("=") for name, p in by_name.items() if name not in named)
    )


def test_the_comparison_of_calls_can_fail(release):
    assert accepts_the_same_calls(["a", "*b="], ["a", "c=", "b="])
    for new in (["a"], ["a", "*b"], ["c=", "a", "*b="], ["a", "c", "*b="]):
        assert not accepts_the_same_calls(["a", "*b="], new)


def test_public_names_take_the_same_arguments(pins):
    broken = []
    for place, old in pins["names"].items():
        module, name = place.split(":")
        try:
            value = reduce(getattr, name.split("."), importlib.import_module(module))
        except AttributeError:
            broken.append(place)
            continue
        if old is not None and not accepts_the_same_calls(old, survey.parameters(value)):
            broken.append(place)
    assert not broken


def test_config_keys(pins):
    today = survey.config_keys()
    assert not {(file, k) for file, keys in pins["config"].items() for k in keys} - {
        (file, key) for file, keys in today.items() for key in keys
    }


def test_the_store_is_reused_whole_and_keeps_its_columns(pins, out):
    files = {path: path.read_bytes() for path in (out / "store").glob("*/*.*")}
    again = [
        line
        for command in survey.FINISHED
        for line in run(out, *TINY, *command.split()).text.splitlines()
        if line.startswith("Finished")
    ]
    assert [line.split()[4] for line in again] == ["gnnguard"]  # its operator was corrected
    assert all(path.read_bytes() == content for path, content in files.items())
    run(out, *TINY, *survey.FINISHED[-1].split(), "rerun=cells")  # for the exports
    today = survey.columns(out)
    assert not {
        name: lost for name, old in pins["columns"].items() if (lost := {*old} - {*today[name]})
    }


def test_the_tables_keep_their_figures(release, out):
    write_report(out, pages=False)
    for path in (release / "tables").iterdir():
        old, new = (pd.read_csv(folder / "tables" / path.name) for folder in (release, out))
        if "mean" in old:
            lost = Counter(old["mean"].dropna().round(9)) - Counter(new["mean"].dropna().round(9))
            assert not lost, path.name


def test_a_report_lists_the_rows_that_were_corrected_since(out):
    write_report(out, pages=False)
    assert pd.read_csv(out / "outdated.csv").defense.tolist() == ["gnnguard"]


def test_todays_code_makes_the_same_attacks_and_rows(release, out):
    fresh = out.with_name("fresh")
    for command in survey.FINISHED:
        assert run(fresh, *TINY, *command.split()).status == 0
    for path in (release / "store/attacks").iterdir():
        with np.load(path) as old, np.load(fresh / "store/attacks" / path.name) as new:
            assert all(np.array_equal(old[name], new[name]) for name in {*old} - {"seconds"})
    today = {row["key"]: row["accuracy"] for row in Store(fresh).rows()}
    for row in Store(out).rows():
        if row["defense"] != "gnnguard":
            assert today[row["key"]] == pytest.approx(row["accuracy"], abs=0.011)  # one node


def test_unfinished_work_is_resumed(pins, out):
    for command in survey.UNFINISHED:
        assert "Resuming" in run(out, *TINY, *command.split()).text
    today = {row["key"]: row["accuracy"] for row in Store(out).rows()}
    assert {key: today[key] for key in pins["resumed"]} == pytest.approx(pins["resumed"], abs=0.011)


def test_a_queued_job_still_runs(release, pins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job/packs").mkdir(parents=True)
    configs = [config | {"paths": {"out": "out", "data": "data"}} for config in pins["pack"]]
    Path("job/packs/0.json").write_text(json.dumps(configs))
    worker = pickle.loads((release / "worker.pickle").read_bytes())
    assert worker(SimpleNamespace(pack=0)) == []
    assert [row["key"] in pins["resumed"] for row in Store(Path("out")).rows()] == [True]
