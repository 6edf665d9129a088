import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydantic import create_model

from lfr.defenses import Jaccard
from lfr.experiment.cell import Cell
from lfr.experiment.stored import read
from lfr.store import Store, key_of
from lfr.store.migrations import format1
from tests.helpers import TINY, run
from tests.release import survey

COMMAND = [*TINY, "attack=pgd", "defense=jaccard", "defense.threshold=0.01"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(run(tmp_path_factory.mktemp("keys") / "out", *COMMAND).out)


def test_an_item_stores_the_spec_that_its_key_hashes(store):
    (row,), (path,) = store.results("rows"), store.root.glob("attacks/*")
    with np.load(path) as arrays:
        flips = json.loads(str(arrays["_spec"]))
    assert (key_of(row.spec), key_of(flips)) == (row.key, path.stem)
    assert row.spec["flips"] == flips
    assert (row.spec["problem"]["method"], row.spec["metric"]) == ("NodeProblem", "accuracy")
    assert "lfr." not in json.dumps(row.spec)


def test_moving_a_class_and_adding_a_setting_change_no_key(store, monkeypatch):
    cell = Cell.of(store.results("rows")[0].config)
    moved = create_model("Jaccard", __base__=Jaccard, __module__="lfr.moved", rounds=(int, 1))

    def keys(**settings):
        key = replace(cell, defense=moved(threshold=0.01, **settings)).key
        return {key, format1.key(key.spec)}

    before = {cell.key, format1.key(cell.key.spec)}
    assert keys() == before
    assert not keys(rounds=2) & before
    monkeypatch.setattr(moved, "version", 2)
    assert not keys() & before


def test_a_row_from_before_a_setting_was_added_shows_its_default(store, tmp_path):
    (row,) = store.results("rows")
    earlier = {k: v for k, v in row.settings.items() if k != "attack.through_reweighting"}
    Store(tmp_path).write_result(row.but(settings=earlier))
    assert earlier != row.settings == read(tmp_path).current[0].settings


def test_a_default_changes_only_with_the_revision():
    """Keys leave defaults out. If this fails, raise the `version` of the class."""
    pinned = json.loads(Path(__file__).with_name("defaults.json").read_text())
    today = survey.defaults()
    assert pinned.keys() <= today.keys(), "stored files know a class by its name"
    changed = [
        (name, setting)
        for name, (revision, defaults) in pinned.items()
        for setting, value in defaults.items()
        if today[name][0] <= revision and today[name][1].get(setting, value) != value
    ]
    assert not changed


@pytest.mark.slow
def test_a_row_says_what_it_came_from_whatever_the_names(tmp_path):
    def identity(name, *overrides):
        (result,) = Store(run(tmp_path / name, *TINY, "attack=random", *overrides).out).results()
        return result.identity

    def changed(override):
        other = identity(override, override)
        return {part for part in first if first[part] != other[part]}

    first = identity("first")
    assert changed("dataset.name=other") == set()
    assert changed("split_seed=1") == {"split", "flips"}
    assert changed("attack.rate=0.1") == {"attack", "flips"}
    assert changed("backbone.lr=0.1") == {"backbone"}
