"""The programs in d73b887's manual still run, and the names that it shows are still there."""

import pkgutil
import random
import runpy
from pathlib import Path

import pytest
import torch

from tests.helpers import TINY, run

PROGRAMS = Path(__file__).parent / "d73b887/programs"
NAMES = {
    "lfr.api": "evaluate defend load co_train attack score",
    "lfr.attacks": "GlobalAttack TargetedAttack Collapse DICE GRBCD MetaPGD Mettack MettackExact "
    "Nettack NoAttack PGD PRBCD Precomputed Probe RandomFlips",
    "lfr.attacks:GlobalAttack": "perturb budget evasion version problems",
    "lfr.attacks:TargetedAttack": "budget_for attacker",
    "lfr.core.errors": "Skipped",
    "lfr.core.graph": "Flips",
    "lfr.data": "Dataset Demo",
    "lfr.data:Dataset": "read",
    "lfr.defenses": "Defense FeaturesOnly GNNGuard Jaccard LFR LFRRobust LFRScreen NoDefense "
    "ProGNN SVD",
    "lfr.defenses:Defense": "propagation fit grid relaxation edge_filter transfer unseen",
    "lfr.models": "Backbone PyGBackbone APPNP GAT GCN GCNII GRAND GraphUNet JKNet MLP RUNG SAGE "
    "SGC SoftMedian",
    "lfr.models:Backbone": "build",
    "lfr.models:PyGBackbone": "model",
    "lfr.models.propagation": "Propagation PrunedPropagation",
    "lfr.numerics.similarity": "overlap",
    "lfr.spectrum.theory": "Eigenpairs first_order_shifts in_robust_interval",
    "lfr.training": "Task Trainer train",
}


def missing(holder, names):
    return [name for name in names.split() if not hasattr(holder, name)]


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    random.seed(0)
    return lambda name: runpy.run_path(str(PROGRAMS / name))


@pytest.mark.parametrize("holder", NAMES)
def test_the_promised_names(holder):
    assert not missing(pkgutil.resolve_name(holder), NAMES[holder])


def test_co_training(program):
    names = program("co_training.py")
    data, result = names["data"], names["result"]
    assert not torch.equal(names["poisoned"].edge_index, data.edge_index)
    assert (result.logits.shape, result.defense.d) == ((data.num_nodes, 3), 20)


def test_auditing_and_deploying(program):
    names = program("auditing.py")
    audit, safer, data = names["audit"], names["safer"], names["data"]
    assert audit.worst[0.1] < audit.clean
    assert not missing(audit, "flips table fragile notes plot")
    assert not missing(safer, "predictions val_accuracy test_accuracy data edge_scores notes")
    torch.testing.assert_close(names["deployed"](data.x, data.edge_index), safer.logits)


def test_the_plug_in(tmp_path):
    command = ["-m", f"--config-dir={PROGRAMS}/plugin", "attack=random", "defense=none,triangles"]
    results = run(tmp_path / "out", *TINY, *command, "defense.min_shared=2").results
    kept = results.set_index("defense").edges_kept
    assert kept["triangles"] < kept["none"]
