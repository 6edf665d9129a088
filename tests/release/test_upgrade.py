"""A store that d73b887 wrote opens whole, whatever happens on the way."""

import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from lfr.experiment.cell import Cell
from lfr.experiment.inputs import note_inputs
from lfr.experiment.stored import read
from lfr.store import FORMAT, Store
from lfr.store.migrations.upgrade import upgrade
from tests.helpers import ROOT, TINY, run

RELEASED = Path(__file__).parent / "d73b887"
COMMAND = [*TINY, "attack=mettack", "defense=none,lfr", "defense.d=10"]


def released(out):
    """With an export for each row, which holds that row's time."""
    shutil.copytree(RELEASED / "store", out / "store")
    for result in Store(out).results("rows"):
        (out / "cells" / result.key).mkdir(parents=True)
        (out / "cells" / result.key / "mark").write_text(str(result.seconds))
    return out


def cells_of(out):
    paths = {"paths": {"out": out, "data": out / "data"}}
    results = [one for one in Store(RELEASED).results("rows") if one.names["attack"] == "mettack"]
    return [Cell.of(result.config | paths) for result in results]


def open_for(cells):
    """As a command that runs them does."""
    upgrade(cells[0].options.paths.out)
    note_inputs(cells)


def figures(out):
    return sorted((result.seconds, result.accuracy) for result in read(out).current)


def assert_moved(out):
    assert figures(out) == figures(RELEASED)
    results = {result.key: result for result in read(out).current}
    assert {key for key in results if results[key].spec} == {cell.key for cell in cells_of(out)}
    for key, result in results.items():
        assert (out / "cells" / key / "mark").read_text() == str(result.seconds)
        assert json.loads((out / f"store/rows/{key}.json").read_text())["format"] == FORMAT


@pytest.mark.slow
def test_a_read_only_store_is_converted_in_memory_also_as_a_reference(tmp_path, monkeypatch):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in old.rglob("*")}

    def refusing(store, kind, key):  # root may write anywhere, whatever the mode
        if store.root.parent == old:
            raise PermissionError(13, "Permission denied")
        return lock(store, kind, key)

    old, lock = released(tmp_path / "old"), Store.lock
    before = contents()
    monkeypatch.setattr(Store, "lock", refusing)
    assert "2 done" in run(old, *COMMAND, "task=status").text
    assert figures(old) == figures(RELEASED)
    out, command = tmp_path / "out", [*COMMAND, f"paths.reference={old}"]
    assert "2 stored, 0 to run" in run(out, *command).text
    assert "2 to run" in run(out, *command, "rerun=cells").text
    assert len(Store(out).results()) == 2
    assert {p.read_bytes() for p in out.glob("store/*/*.npz")} < {*before.values()}  # none is new
    assert "Resuming" in run(out, *TINY, "seed=7", "defense=jaccard", command[-1]).text
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 1, 2, 3, 10, 31, 32, 33, 36, 39, 40, 41, 42])
def test_an_upgrade_that_is_killed_loses_and_doubles_nothing(step, tmp_path, monkeypatch):
    out, calls = released(tmp_path / "out"), itertools.count()

    def dying(change):
        def wrapped(path, *others, **options):
            if not str(path).endswith(".lock") and path.exists() and next(calls) >= step:
                raise KeyboardInterrupt
            return change(path, *others, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(Path, name, dying(getattr(Path, name)))
        patch.setattr(os, "utime", dying(os.utime))
        with pytest.raises(KeyboardInterrupt):
            open_for(cells_of(out))
    assert figures(out) == figures(RELEASED)
    open_for(cells_of(out))
    assert_moved(out)


def test_two_commands_may_start_the_upgrade_at_once(tmp_path):
    out, together = released(tmp_path / "out"), Barrier(2)

    def start(cells):
        together.wait()
        open_for(cells)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(start, [cells_of(out), cells_of(out)[::-1]]))
    assert_moved(out)
    assert len(Store(out).results()) == len(Store(RELEASED).results())
    # d73b887 reads this first, and refuses a format above its own.
    assert json.loads((out / "store/inputs.json").read_text())["format"] == FORMAT


def test_old_and_new_rows_of_a_plug_in_have_the_same_settings(tmp_path):
    out = released(tmp_path / "out")
    command = [f"--config-dir={ROOT}/tests/release/inputs", *TINY, "defense=no_hubs"]
    run(out, *command, "seed=1")
    rows = [*read(out).current, *read(out).stale_method]  # the old one is of an earlier suite
    old, new = (one for one in rows if one.names["defense"] == "no_hubs")
    assert {old.spec is None, new.spec is None} == {True, False}
    assert old.settings_of("defense") == new.settings_of("defense")


def test_the_command_that_upgrades_a_store_says_so_and_the_next_does_not(tmp_path):
    out = released(tmp_path / "out")
    said = [f"format {FORMAT}" in run(out, *COMMAND, "task=status").text for _ in range(2)]
    assert said == [True, False]
