"""Each folder here was written by the released commit that it is named after; see survey.py."""

import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lfr.experiment.cell import Cell
from lfr.report import write_report
from lfr.store import Store, format1
from tests import helpers
from tests.helpers import ROOT, run
from tests.release import survey

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/pins.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
#: These releases tuned a targeted cell on its first target, as the paper's experiments still do.
TINY = [*helpers.TINY, "tuning.targets=first"]
#: By release, the defenses whose results have been corrected since.
CORRECTED = {"5ac5e1d": ["gnnguard"]}
#: The columns that say which cell of a table a line of its CSV is.
PLACE = ["problem", "task", "dataset", "backbone", "attack", "defense", "protocol", "model"]
PLACE += ["budget", "mode", "rate", "column", "settings"]


@pytest.fixture
def pins(release):
    return json.loads((release / "pins.json").read_text())


@pytest.fixture
def corrected(release):
    return CORRECTED.get(release.name, [])


@pytest.fixture
def out(release, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    shutil.copytree(release / "store", tmp_path / "out/store")
    return tmp_path / "out"


def by_old_key(rows):
    return {format1.key(Cell.of(row["config"]).key.spec): row for row in rows}


def results(out):
    rows = Store(out).rows() + Store(out).rows("measurements")
    return sorted((row["seconds"], row.get("accuracy")) for row in rows)


def test_config_keys(pins):
    today = survey.config_keys()
    assert not {(file, k) for file, keys in pins["config"].items() for k in keys} - {
        (file, key) for file, keys in today.items() for key in keys
    }


def test_the_store_is_reused_whole_and_keeps_its_columns(pins, corrected, out):
    files, before = {path: path.read_bytes() for path in out.glob("store/*/*.npz")}, results(out)
    again = [
        line
        for command in pins["finished"]
        for line in run(out, *TINY, *command.split()).text.splitlines()
        if line.startswith("Finished")
    ]
    assert [line.split()[4] for line in again] == corrected
    assert all(path.read_bytes() == content for path, content in files.items())
    assert {*before} <= {*results(out)}
    assert len(results(out)) == len(before) + len(corrected)
    left = [row["defense"] for row in Store(out).rows() if "spec" not in row]
    assert left == corrected
    run(out, *TINY, *pins["finished"][-1].split(), "rerun=cells")  # for the exports
    today = survey.columns(out)
    assert not {
        name: lost for name, old in pins["columns"].items() if (lost := {*old} - {*today[name]})
    }


def figures(path, place):
    table = pd.read_csv(path).dropna(subset="mean")
    # Format 1 left the default mode out of some rows.
    words = table[place].astype(object).fillna("").astype(str).replace("poisoning", "")
    cells = words.itertuples(index=False, name=None)
    values = table[["mean", "std"]].round(9).fillna(-1).to_numpy().tolist()
    return {(cell, *figure) for cell, figure in zip(cells, values, strict=True)}


def test_the_tables_keep_their_figures(release, corrected, out):
    write_report(out, pages=False)
    compared = 0
    for path in (release / "tables").iterdir():
        if "mean" in (columns := pd.read_csv(path).columns):
            place = [name for name in PLACE if name in columns]
            old, new = figures(path, place), figures(out / "tables" / path.name, place)
            kept = {one for one in old if not {word.lower() for word in one[0]} & {*corrected}}
            assert not kept - new, path.name
            compared += len(kept)
    assert compared > 20


def test_a_report_lists_the_rows_that_were_corrected_since(corrected, out):
    write_report(out, pages=False)
    listed = [name for path in out.glob("outdated.csv") for name in pd.read_csv(path).defense]
    assert listed == corrected


def test_todays_code_makes_the_same_attacks_and_rows(pins, corrected, out, monkeypatch):
    fresh, compared, write = out.with_name("fresh"), [], Store.write_arrays

    def compare(store, kind, key, arrays):
        write(store, kind, key, arrays)
        if kind == "attacks":
            with np.load(Store(out).find(kind, key, ".npz")) as old:
                names = {*old} - {"seconds", "format"}
                if "victim" in key.spec and "pairs" in names:  # rounding may settle a tie otherwise
                    names.remove("pairs")
                    assert len({*map(tuple, old["pairs"])} - {*map(tuple, arrays["pairs"])}) <= 1
                compared.append(all(np.array_equal(old[name], arrays[name]) for name in names))

    monkeypatch.setattr(Store, "write_arrays", compare)
    for command in pins["finished"]:
        assert run(fresh, *TINY, *command.split()).status == 0
    assert compared == [True] * len([*fresh.glob("store/attacks/*")])
    today = by_old_key(Store(fresh).rows())
    for row in Store(out).rows():
        if row["defense"] not in corrected:  # to within one node
            assert today[row["key"]]["accuracy"] == pytest.approx(row["accuracy"], abs=0.011)


def test_unfinished_work_is_resumed(pins, out):
    for command in pins["unfinished"]:
        assert "Resuming" in run(out, *TINY, *command.split()).text
    today = by_old_key(row for row in Store(out).rows() if "spec" in row)
    assert {k: r["accuracy"] for k, r in today.items()} == pytest.approx(pins["resumed"], abs=0.011)
    assert not [*out.glob("store/progress/*")]


def test_a_queued_job_still_runs(release, pins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job/packs").mkdir(parents=True)
    configs = [config | {"paths": {"out": "out", "data": "data"}} for config in pins["pack"]]
    Path("job/packs/0.json").write_text(json.dumps(configs))
    worker = pickle.loads((release / "worker.pickle").read_bytes())
    assert worker(SimpleNamespace(pack=0)) == []
    assert [key in pins["resumed"] for key in by_old_key(Store(Path("out")).rows())] == [True]
