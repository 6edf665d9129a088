"""What makes the manual's commands take a moment: tiny graphs, few steps and few cells."""

import functools
import sys

import pytest
import torch

from lfr import api
from lfr.attacks.published import RATES
from lfr.command import checking, first_run, planning, sweep
from lfr.data import Catalogued, Demo, Files, benchmark
from lfr.experiment.cell import Cell
from lfr.report import figures
from scripts.estimate_gpu import LAPTOP
from tests.data.made_up_benchmark import write_site
from tests.docs.reader import Reader
from tests.helpers import ROOT

NODES = 240
COLLECTION = Files(path=ROOT / "tests/release/inputs/graphs", format="tu")
#: The most that a setting may be, for every method that has it.
LIMITS = {"epochs": 2, "hidden": 8, "steps": 2, "block_size": 300, "calls": 4, "effort": 0.01}
LIMITS |= {"nodes": NODES, "targets": 2, "trials": 2, "votes": 4, "samples": 4}
#: In place of a grid of trainings.
SETTLED = {"d": 5, "rank": 10, "cut": 0.1, "per_class": 5, "dimensions": 10}
VARIED = (("experiment",), ("measure",), ("backbone",), ("attack", "defense"), ("protocol",))


def shortened(config):
    def limited(key, value):
        if value == "auto":
            return SETTLED.get(key, value)
        return min(value, LIMITS[key]) if key in LIMITS and type(value) in (int, float) else value

    groups = ("dataset", "backbone", "attack", "defense", "tuning")
    return config | {g: {k: limited(k, v) for k, v in config[g].items()} for g in groups}


def sampled(points):
    """All of a few cells. Of more, the first for each value of what is `VARIED`."""
    if len(points) <= 8:
        return points
    firsts = {}
    for place, point in enumerate(points):
        for keys in VARIED:
            firsts.setdefault((keys, *map(point.get, keys)), place)
    return [points[place] for place in sorted({*firsts.values()})]


@pytest.fixture(scope="session")
def made_up_mirror(tmp_path_factory):
    """A folder with every published file of Cora."""
    folder = tmp_path_factory.mktemp("mirror")
    write_site(folder / "site", "cora", rates=RATES, flips=range(1, 6))
    for path in list(folder.glob("site/**/cora*")):
        path.rename(folder / path.name)
    return folder


@pytest.fixture
def reader(tmp_path, monkeypatch, made_up_mirror):
    cell_of = Cell.of
    points = planning.points

    read = Catalogued.read

    def made_up(dataset, cache, mirror):
        if dataset.benchmark:
            return read(dataset, cache, mirror)
        if dataset.source in ("mutag", "proteins"):
            return COLLECTION.read(cache, mirror)
        return Demo(nodes=NODES).read(cache, mirror)

    monkeypatch.setattr(Cell, "of", lambda config: cell_of(shortened(config)))
    monkeypatch.setattr(planning, "points", lambda grids: sampled(points(grids)))
    monkeypatch.setattr(Catalogued, "read", made_up)
    monkeypatch.setenv("LFR_DATA_MIRROR", str(made_up_mirror))
    monkeypatch.setattr(benchmark, "urlopen", lambda url, timeout: pytest.fail(f"Fetched {url}"))
    monkeypatch.setattr(api, "evaluate", functools.partial(api.evaluate, effort=LIMITS["effort"]))
    # These are slow whatever the graph, and have their own tests.
    monkeypatch.setattr(checking, "findings", lambda device, plug_ins: [])
    monkeypatch.setattr(sweep, "machine_of", lambda config, options, count: LAPTOP)
    monkeypatch.setattr(figures, "files", lambda chart: {"png": b"picture", "pdf": b"picture"})
    monkeypatch.setattr(first_run, "GRIDS", [["attack=mettack"]])

    # Other tests import plug-ins of the same names from elsewhere.
    monkeypatch.setattr(sys, "path", [path for path in sys.path if "examples" not in path])
    others = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("my_")}
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    yield Reader()
    torch.set_num_threads(1)
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]
    sys.modules.update(others)
