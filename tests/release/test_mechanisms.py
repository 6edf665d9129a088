import importlib
import subprocess
import sys
from typing import Annotated

import pytest

from lfr.aliases import MOVED
from lfr.core.protocol import Protocol
from lfr.core.settings import LATER
from lfr.defenses import Jaccard
from lfr.experiment.store import Store
from tests.helpers import TINY, run


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_path_is_the_same_module(old, new):
    assert importlib.import_module(old) is importlib.import_module(new)
    assert sys.modules[old].__spec__.name == new


def test_an_old_path_works_as_the_first_import():
    code = "import lfr.errors, sys; assert lfr.errors.InputError and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_moved_class_keeps_its_identity():
    assert Protocol().identity()["class"] == "lfr.protocol.Protocol"


def test_a_later_setting_counts_only_when_it_is_changed():
    class Extended(Jaccard):
        rounds: Annotated[int, LATER] = 1

    assert Extended().effective() == Extended(rounds=1).effective() == Jaccard().effective()
    assert Extended(rounds=2).identity()["rounds"] == 2


def test_a_row_says_what_it_came_from_whatever_the_names(tmp_path):
    def identity(name, *overrides):
        return Store(run(tmp_path / name, *TINY, "attack=random", *overrides).out).rows()[0][
            "identity"
        ]

    def changed(override):
        other = identity(override, override)
        return {part for part in first if first[part] != other[part]}

    first = identity("first")
    assert changed("dataset.name=other") == set()
    assert changed("split_seed=1") == {"split", "flips"}
    assert changed("attack.rate=0.1") == {"attack", "flips"}
    assert changed("backbone.lr=0.1") == {"backbone"}
