"""Each folder here was written by the released commit that it is named after; see survey.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lfr.attacks import PGD, Anneal
from lfr.experiment.cell import Cell
from lfr.store import Store
from lfr.store.migrations import format1
from tests import helpers
from tests.helpers import ROOT, run
from tests.release import survey

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/pins.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
#: These releases tuned a targeted cell on its first target, as the paper's experiments still do.
TINY = [*helpers.TINY, "tuning.targets=first"]
FORMAT1 = ("5ac5e1d", "d73b887")
#: By release, the attacks and defenses whose results have been corrected since. Those of these
#: attacks were wrong under evasion only.
CORRECTED = {
    "5ac5e1d": ["random gnnguard"],
    "d73b887": ["pgd jaccard", "pgd none", "suite no_hubs", "suite none"],
    "46bd73c": ["pgd lfr_certified", "pgd none", "suite none"],
}
#: The columns that say which cell of a table a line of its CSV is.
PLACE = ["problem", "task", "dataset", "backbone", "attack", "defense", "protocol", "model"]
PLACE += ["budget", "mode", "rate", "column", "settings"]


@pytest.fixture
def pins(release):
    return json.loads((release / "pins.json").read_text())


@pytest.fixture
def corrected(release):
    return CORRECTED[release.name]


@pytest.fixture
def out(release, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    shutil.copytree(release / "store", tmp_path / "out/store")
    return tmp_path / "out"


def by_released_key(results, release):
    cells = {Cell.of(result.config): result for result in results}
    if release.name in FORMAT1:
        return {format1.key(cell.key.spec): result for cell, result in cells.items()}
    return {cell.key: result for cell, result in cells.items()}


def name_of(result):
    return f"{result.names['attack']} {result.names['defense']}"


def is_corrected(result, corrected):
    is_poisoning = result.names["attack"] in ("pgd", "suite") and result.threat.mode != "evasion"
    return name_of(result) in corrected and not is_poisoning


def results(out):
    return sorted((result.seconds, result.accuracy) for result in Store(out).results())


def test_config_keys(pins):
    today = survey.config_keys()
    assert not {(file, k) for file, keys in pins["config"].items() for k in keys} - {
        (file, key) for file, keys in today.items() for key in keys
    }


@pytest.mark.slow
def test_the_store_is_reused_whole_and_keeps_its_columns(release, pins, corrected, out):
    files, before = {path: path.read_bytes() for path in out.glob("store/*/*.npz")}, results(out)
    again = [
        line
        for command in pins["finished"]
        for line in run(out, *TINY, *command.split()).text.splitlines()
        if line.startswith("Finished")
    ]
    assert sorted(" ".join(line.split()[3:5]) for line in again) == corrected
    assert all(path.read_bytes() == content for path, content in files.items())
    assert {*before} <= {*results(out)}
    assert len(results(out)) == len(before) + len(corrected)
    left = sorted(name_of(result) for result in Store(out).results("rows") if not result.spec)
    assert left == (corrected if release.name in FORMAT1 else [])
    run(out, *TINY, *pins["finished"][-1].split(), "rerun=cells")  # for the exports
    run(out, "task=report")
    today = survey.columns(out)
    # A table with no rows is not written.
    kept = {name: old for name, old in pins["columns"].items() if name in today}
    assert {"results.csv", "tables/comparison.csv", "tables/gains.csv"} <= {*today}
    assert not {name: lost for name, old in kept.items() if (lost := {*old} - {*today[name]})}


def figures(path, place):
    table = pd.read_csv(path).dropna(subset="mean")
    # Format 1 left the default mode out of some rows.
    words = table[place].astype(object).fillna("").astype(str).replace("poisoning", "")
    cells = words.itertuples(index=False, name=None)
    values = table[["mean", "std"]].round(9).fillna(-1).to_numpy().tolist()
    return {(cell, *figure) for cell, figure in zip(cells, values, strict=True)}


@pytest.mark.slow
def test_the_tables_keep_their_figures_and_list_the_corrected_rows(release, corrected, out):
    assert run(out, "task=report").status == 0
    listed = pd.read_csv(out / "outdated.csv")
    assert sorted(listed.attack + " " + listed.defense) == corrected
    # A table of worst cases names no attack.
    gone = {"gnnguard"} if release.name == "5ac5e1d" else {"pgd", "suite", "evasion"}
    compared = 0
    for path in release.glob("tables/*.csv"):
        columns = pd.read_csv(path).columns
        if "mean" in columns and (out / "tables" / path.name).exists():  # else it has only controls
            place = [name for name in PLACE if name in columns]
            old, new = figures(path, place), figures(out / "tables" / path.name, place)
            kept = {one for one in old if not {word.lower() for word in one[0]} & gone}
            assert not kept - new, path.name
            compared += len(kept)
    assert compared > 20


@pytest.mark.slow
def test_todays_code_makes_the_same_attacks_and_rows(release, pins, corrected, out, monkeypatch):
    fresh, compared, write = out.with_name("fresh"), [], Store.write_arrays

    def compare(store, kind, key, arrays):
        write(store, kind, key, arrays)
        path = Store(out).find(kind, key, ".npz") if kind == "attacks" else None
        if kind == "attacks" and not path:  # only the mended attacks may be new
            attack = key.spec["attack"]
            compared.append(isinstance(attack, PGD | Anneal) and attack.evasion)
        elif path:
            with np.load(path) as old:
                names = {*old} - {"seconds", "format", "_spec", "trials"}
                if "victim" in key.spec and "pairs" in names:  # rounding may settle a tie otherwise
                    names.remove("pairs")
                    assert len({*map(tuple, old["pairs"])} - {*map(tuple, arrays["pairs"])}) <= 1
                compared.append(all(np.array_equal(old[name], arrays[name]) for name in names))

    monkeypatch.setattr(Store, "write_arrays", compare)
    for command in pins["finished"]:
        assert run(fresh, *TINY, *command.split()).status == 0
    assert compared == [True] * len([*fresh.glob("store/attacks/*")])
    today = by_released_key(Store(fresh).results("rows"), release)
    for old in Store(out).results("rows"):
        if not is_corrected(old, corrected):  # to within one node
            assert today[old.key].accuracy == pytest.approx(old.accuracy, abs=0.011)
            assert (today[old.key].status, today[old.key].metric) == (old.status, old.metric)
            assert today[old.key].approximations == old.approximations
            if release.name not in FORMAT1:  # which stored no budget
                assert today[old.key].threat == old.threat or old.status != "ok"
                assert {*today[old.key].warnings} == {*old.warnings}


@pytest.mark.slow
def test_unfinished_work_is_resumed(release, pins, out):
    # The evasion suite's work was for its old members, so it starts again.
    commands = [command for command in pins["unfinished"] if "attack=suite" not in command]
    for command in commands:
        assert "Resuming" in run(out, *TINY, *command.split()).text
    today = by_released_key((one for one in Store(out).results("rows") if one.seed == 7), release)
    assert len(today) == len(commands)
    for key, result in today.items():
        assert result.accuracy == pytest.approx(pins["resumed"][key], abs=0.011)
    assert len([*out.glob("store/progress/*")]) == len(pins["unfinished"]) - len(commands)
