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
from lfr.experiment.inputs import note_inputs, sorted_rows
from lfr.store import Store
from tests.helpers import ROOT, TINY, run

RELEASED = Path(__file__).parent / "d73b887"
COMMAND = [*TINY, "attack=mettack", "defense=none,lfr", "defense.d=10"]


def released(out):
    """With an export for each row, which holds that row's time."""
    shutil.copytree(RELEASED / "store", out / "store")
    for row in Store(out).rows():
        (out / "cells" / row["key"]).mkdir(parents=True)
        (out / "cells" / row["key"] / "mark").write_text(str(row["seconds"]))
    return out


def cells_of(out):
    paths = {"paths": {"out": out, "data": out / "data"}}
    rows = [row for row in Store(RELEASED).rows() if row["attack"] == "mettack"]
    return [Cell.of(row["config"] | paths) for row in rows]


def figures(out):
    return sorted((row["seconds"], row["accuracy"]) for row in sorted_rows(Store(out)).current)


def assert_moved(out):
    assert figures(out) == figures(RELEASED)
    rows = {row["key"]: row for row in sorted_rows(Store(out)).current}
    assert {key for key in rows if "spec" in rows[key]} == {cell.key for cell in cells_of(out)}
    for key, row in rows.items():
        assert (out / "cells" / key / "mark").read_text() == str(row["seconds"])


def test_it_is_read_where_it_lies_also_as_a_read_only_reference(tmp_path):
    def contents():
        paths = {*old.rglob("*")} - {old / "plan.csv"}  # root may write it, whatever the mode
        return {path: path.is_file() and path.read_bytes() for path in paths}

    old = released(tmp_path / "old")
    before = contents()
    for path in (old, *before):
        path.chmod(0o555)
    assert "2 done" in run(old, *COMMAND, "task=status").text
    assert figures(old) == figures(RELEASED)
    out, command = tmp_path / "out", [*COMMAND, f"paths.reference={old}"]
    assert "2 stored, 0 to run" in run(out, *command).text
    assert "2 to run" in run(out, *command, "rerun=cells").text
    assert len(Store(out).rows()) == 2
    assert {p.name for p in out.glob("store/*/*.npz")} < {p.name for p in before}  # none is new
    assert "Resuming" in run(out, *TINY, "seed=7", "defense=jaccard", command[-1]).text
    assert contents() == before


@pytest.mark.parametrize("step", range(6))  # the notes, each step of one row, and into the next
def test_a_move_that_is_killed_loses_and_doubles_nothing(step, tmp_path, monkeypatch):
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
            note_inputs(cells_of(out))
    assert figures(out) == figures(RELEASED)
    note_inputs(cells_of(out))
    assert_moved(out)


def test_two_commands_may_start_the_move_at_once(tmp_path):
    out, together = released(tmp_path / "out"), Barrier(2)

    def start(cells):
        together.wait()
        note_inputs(cells)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(start, [cells_of(out), cells_of(out)[::-1]]))
    assert_moved(out)
    assert len(Store(out).rows()) == len(Store(RELEASED).rows())
    # d73b887 reads this first, and refuses a format above its own.
    assert json.loads((out / "store/inputs.json").read_text())["format"] == 2


def test_old_and_new_rows_of_a_plug_in_are_averaged_together(tmp_path):
    out = released(tmp_path / "out")
    command = [f"--config-dir={ROOT}/tests/release/inputs", *TINY, "defense=no_hubs"]
    run(out, *command, "seed=1")
    old, new = (row for row in sorted_rows(Store(out)).current if row["defense"] == "no_hubs")
    assert {"spec" in old, "spec" in new} == {True, False}
    own = [{k: v for k, v in r["settings"].items() if k.startswith("defense.")} for r in (old, new)]
    assert own[0] == own[1]
