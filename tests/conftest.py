import functools
import os
from pathlib import Path
from unittest import mock

import pytest
import torch

from lfr.core.work import KINDS
from lfr.data import Catalogued
from lfr.experiment import speed
from lfr.models import GCN
from lfr.problems.inductive import InductiveInstance, InductiveProblem
from lfr.robustness import DefendedVictim
from tests.helpers import random_graph

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def at_reference_speed():
    """Estimates order the cells and skip some, so no test may see this machine's own speed."""
    with mock.patch.object(speed, "_of_cpu", lambda: (1.0,) * len(KINDS)):
        yield


@pytest.fixture
def graph():
    return random_graph(0)


@pytest.fixture(scope="session")
def mirror():
    folder = os.environ.get("LFR_DATA_MIRROR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("real data: set LFR_DATA_MIRROR to a folder of the raw files in PyG's layout")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def beside_mirror(mirror):
    """The folder that holds `npz/` and `poisoned/` next to the mirror."""
    if not (mirror.parent / "poisoned").is_dir():
        pytest.skip("published graphs: npz/ and poisoned/ are not beside LFR_DATA_MIRROR")
    return mirror.parent


@pytest.fixture(scope="session")
def real(mirror, tmp_path_factory):
    cache = tmp_path_factory.mktemp("data")
    return lambda name, **options: Catalogued(source=name, **options).load(cache, mirror)


@pytest.fixture(scope="session")
def new_cora(real):
    """From a defense to a GCN under it, on an inductive split that no table uses."""
    graph = real("cora", largest_component=True)
    problem = InductiveInstance(graph, InductiveProblem().drawn(graph, 10))
    return functools.cache(lambda defense: DefendedVictim(problem, defense, problem.task(GCN())))
