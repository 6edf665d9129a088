import contextlib
import copy
import functools
import io
import multiprocessing
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from lfr.cli import main
from lfr.command.planning import make_importable
from lfr.core.configs import CONF
from lfr.core.graph import Flips
from lfr.data.cleaning import clean
from lfr.data.splits import stratified_split
from lfr.experiment.discovery import every_method
from lfr.models import GCN, GCNII, MLP, SGC, GraphUNet, JKNet
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim
from lfr.store.files import StoredCheckpoint
from lfr.training import Task

ROOT = Path(__file__).parents[1]
LOAD = OmegaConf.load
PLUG_INS = ROOT / "docs/examples/plugin"
BACKBONES = [GCN, JKNet, SGC, GraphUNet, GCNII, MLP]
#: Overrides that make a cell take a fraction of a second.
TINY = ["dataset.nodes=120", "backbone.epochs=8", "backbone.hidden=8", "attack.targets=4"]
TINY += ["attack.steps=4", "attack.rate=0.03", "defense.epochs=3"]
TINY += ["attack.epochs=3", "attack.block_size=300"]


def every(group, **settings):
    """Each built-in method, and each of the manual's plug-ins."""
    make_importable([str(PLUG_INS)])
    return every_method(group, [PLUG_INS], **settings)


def random_graph(seed, nodes=60, classes=3, features=30, degree=4, isolated=0, density=0.15):
    """Homophilous, with informative binary features; the last `isolated` nodes have no edge."""
    rng = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    chance = np.where(labels[:, None] == labels, 2.0, 0.5) * degree / nodes
    linked = np.triu(rng.random((nodes, nodes)) < chance, 1)
    linked[np.arange(nodes - classes), np.arange(classes, nodes)] = True
    linked[:, nodes - isolated :] = False
    on_topic = labels[:, None] == np.arange(features) % classes
    x = rng.random((nodes, features)) < np.where(on_topic, 2, 0.5) * density
    x[np.arange(nodes), rng.integers(features, size=nodes)] = True
    return clean(sp.coo_array(linked), x, labels, source="test")


def split_of(graph):
    return stratified_split(graph, 0, 0.2, 0.2)


def task_of(graphs, backbone=None, **options):
    graphs = graphs if isinstance(graphs, list) else [graphs]
    return Task.of(graphs, split_of(graphs[0]), backbone or GCN(hidden=8, epochs=10), **options)


def star_flips(graph, centre, count, seed=0):
    others = np.delete(np.arange(graph.num_nodes), centre)
    partners = np.random.default_rng(seed).choice(others, count, replace=False)
    return Flips.of([(centre, partner) for partner in partners])


def dense_normalized(matrix, self_loops=1.0):
    matrix = matrix + self_loops * torch.eye(len(matrix), dtype=matrix.dtype)
    degree = matrix.sum(1)
    scale = torch.where(degree > 0, degree.clamp(min=1e-30) ** -0.5, 0)
    return scale[:, None] * matrix * scale


def dense(matrix, dtype=torch.float32):
    return torch.as_tensor(matrix.toarray(), dtype=dtype)


@dataclass
class Outcome:
    status: int
    text: str
    out: Path

    @property
    def results(self):
        return pd.read_csv(self.out / "results.csv")


def arguments(out, *overrides):
    flags = [item for item in overrides if item.startswith("-")]
    rest = [item for item in overrides if item not in flags]
    return [*flags, f"paths.out='{out}'", f"paths.data='{out.parent / 'data'}'", *rest]


@functools.cache
def built_in_config(path):
    return LOAD(path)


@contextlib.contextmanager
def without_hydras_repeats():
    """They are a third of a tiny command's time. A command from `start` makes them all."""

    def load(file):
        path = file if isinstance(file, str | Path) else file.name
        return copy.deepcopy(built_in_config(path)) if CONF in Path(path).parents else LOAD(file)

    with (
        mock.patch.object(OmegaConf, "load", load),
        # It composes the whole config, to read one key.
        mock.patch.object(Hydra, "get_mode", lambda *_, **__: None),
        # Each composition copies the store, which copies a config anyway when it is loaded.
        mock.patch.object(ConfigStore, "__deepcopy__", lambda store, memo: store, create=True),
    ):
        yield


def run(out, *overrides):
    """The command, in this process."""
    text, status = io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["run.py", *arguments(out, *overrides)]),
        without_hydras_repeats(),
        contextlib.redirect_stdout(text),
        contextlib.redirect_stderr(text),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    torch.set_num_threads(1)
    return Outcome(status, text.getvalue(), out)


def run_and_kill(out, is_due, *overrides):
    """The command, in a fork that is killed at the first save of progress at which `is_due()`."""
    save = StoredCheckpoint.save

    def save_and_die(checkpoint, state):
        save(checkpoint, state)
        if is_due():
            os.kill(os.getpid(), signal.SIGKILL)

    # OpenMP's threads do not survive a fork.
    fork = multiprocessing.get_context("fork").Process(
        target=run, args=(out, *overrides, "threads=1")
    )
    with mock.patch.object(StoredCheckpoint, "save", save_and_die):
        fork.start()
    fork.join()
    assert fork.exitcode == -signal.SIGKILL


def start(out, *overrides, prefix=(), env=None):
    """The command, as a process group of its own."""
    command = [*prefix, sys.executable, str(ROOT / "run.py"), *arguments(out, *overrides)]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell leaves Ctrl-C ignored in what it starts in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env=os.environ | (env or {}),
    )


def finish(process, out):
    text, _ = process.communicate(timeout=400)
    return Outcome(process.returncode, text, out)


def victim_on(graph, defense, task):
    return DefendedVictim(NodeInstance(graph, split_of(graph)), defense, task)
