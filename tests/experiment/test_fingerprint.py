"""Evasion is scored under flips that were made for that very model."""

from dataclasses import replace
from unittest import mock

import pytest

from lfr.experiment import victims
from lfr.store import Store
from lfr.store.files import StoredCheckpoint
from tests.helpers import run

pytestmark = pytest.mark.slow

CELL = ["dataset.nodes=200", "backbone.epochs=30", "backbone.hidden=8", "attack.rate=0.05"]
ANNEAL = [*CELL, "attack=anneal", "attack.calls=200", "attack.start=none", "checkpoint_seconds=0"]


def other_hardware():
    """There the same cell trains another model."""
    task = victims.clean_task
    return mock.patch.object(victims, "clean_task", lambda *given: replace(task(*given), seed=7))


def accuracy(out, *overrides, mode="evasion"):
    assert run(out, *ANNEAL, f"attack.mode={mode}", *overrides).status == 0
    (row,) = (row for row in Store(out).results() if row.settings["attack.mode"] == mode)
    return row.accuracy


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with other_hardware():
        return accuracy(tmp_path_factory.mktemp("afresh"))


@pytest.mark.parametrize("first", ["evasion", "poisoning"])
def test_stored_flips_of_another_model_are_made_again(tmp_path, expected, first):
    accuracy(tmp_path, mode=first)
    with other_hardware():
        assert accuracy(tmp_path, "rerun=cells") == expected


def stop_at_save(out, count):
    save, saves = StoredCheckpoint.save, []

    def save_and_stop(checkpoint, state):
        save(checkpoint, state)
        saves.extend(["stage"] if "stage" in state else [])
        if len(saves) == count:
            raise KeyboardInterrupt

    with mock.patch.object(StoredCheckpoint, "save", save_and_stop):
        assert run(out, *ANNEAL).status == 130


def test_progress_against_another_model_is_not_resumed(tmp_path, expected):
    stop_at_save(tmp_path, 48)
    with other_hardware():
        assert accuracy(tmp_path) == expected


def test_progress_against_the_same_model_is_resumed(tmp_path):
    from lfr.attacks.anneal.chain import Chain  # noqa: PLC0415  Numba is slow to import.

    stop_at_save(tmp_path, 48)
    with mock.patch.object(Chain, "stage", autospec=True, side_effect=Chain.stage) as stage:
        accuracy(tmp_path)
    assert stage.call_count == 2


def test_flips_are_kept_for_the_same_model_and_for_poisoning(tmp_path):
    first = accuracy(tmp_path)
    with mock.patch("lfr.attacks.Anneal.perturb", side_effect=AssertionError):
        assert accuracy(tmp_path, "rerun=cells") == first
        with other_hardware():
            accuracy(tmp_path, mode="poisoning")


@pytest.mark.parametrize("mode", ["evasion", "poisoning"])
def test_a_suites_mode_decides_for_all_its_members(tmp_path, mode):
    def members(out, *overrides):
        suite = [*CELL, "attack=suite", "attack.effort=0.04", f"attack.mode={mode}"]
        assert run(out, *suite, *overrides).status == 0
        (row,) = Store(out).results()
        return {member.attack: member.accuracy for member in row.members}

    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("first/store/attacks/*")}

    members(tmp_path / "first")
    before = files()
    with other_hardware():
        again = members(tmp_path / "first", "rerun=cells")
        if mode == "evasion":
            assert again == members(tmp_path / "afresh")
    changed = [path for path, content in files().items() if content != before[path]]
    assert len(changed) == (3 if mode == "evasion" else 0)  # pgd, grbcd and anneal
