"""The programs in each released manual still run, and the names that they show are still there."""

import functools
import pkgutil
import random
import runpy
import sys
from pathlib import Path

import pytest
import torch

from lfr import api
from lfr.attacks import PGD, RandomFlips
from lfr.defenses import Defense
from lfr.models import GCN
from tests.helpers import ROOT, TINY, run
from tests.robustness.models import Two, small_data

RELEASES = Path(__file__).parent
NAMES = {
    "lfr.api": "evaluate defend load co_train attack score results",
    "lfr.attacks": "AttackContext GlobalAttack TargetedAttack Collapse DICE GRBCD MetaPGD "
    "Mettack MettackExact Nettack NoAttack PGD PRBCD Precomputed Probe RandomFlips",
    "lfr.attacks:GlobalAttack": "perturb budget evasion version problems",
    "lfr.attacks:TargetedAttack": "budget_for attacker",
    "lfr.core.errors": "Skipped",
    "lfr.core.graph": "Flips Graph PairTest",
    "lfr.data": "Dataset Demo",
    "lfr.data:Dataset": "read",
    "lfr.defenses": "Defense FeaturesOnly GNNGuard Jaccard LFR LFRRobust LFRScreen NoDefense "
    "ProGNN SVD Edges LFRCertified Smoothed",
    "lfr.defenses.base": "relaxed",
    "lfr.defenses:Defense": "propagation fit grid relaxation edge_filter transfer unseen",
    "lfr.models": "Backbone PyGBackbone APPNP GAT GCN GCNII GRAND GraphUNet JKNet MLP RUNG SAGE "
    "SGC SoftMedian",
    "lfr.models:Backbone": "build",
    "lfr.models:PyGBackbone": "model",
    "lfr.models.propagation": "Propagation PrunedPropagation",
    "lfr.numerics.similarity": "overlap",
    "lfr.spectrum.theory": "Eigenpairs first_order_shifts in_robust_interval",
    "lfr.robustness": "FeatureSuite InjectionSuite",
    "lfr.threats.certificate": "Certificate",
    "lfr.training": "Step Task Trainer train",
}


def missing(holder, names):
    return [name for name in names.split() if not hasattr(holder, name)]


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    random.seed(0)
    return lambda release, name, **given: runpy.run_path(
        str(RELEASES / release / "programs" / name), given
    )


@pytest.mark.parametrize("holder", NAMES)
def test_the_promised_names(holder):
    assert not missing(pkgutil.resolve_name(holder), NAMES[holder])


def test_co_training(program):
    names = program("d73b887", "co_training.py")
    data, result = names["data"], names["result"]
    assert not torch.equal(names["poisoned"].edge_index, data.edge_index)
    assert (result.logits.shape, result.defense.d) == ((data.num_nodes, 3), 20)


def test_auditing_and_deploying(program):
    names = program("d73b887", "auditing.py")
    audit, safer, data = names["audit"], names["safer"], names["data"]
    assert audit.worst[0.1] < audit.clean
    assert not missing(audit, "flips table fragile notes plot")
    assert not missing(safer, "predictions val_accuracy test_accuracy data edge_scores notes")
    torch.testing.assert_close(names["deployed"](data.x, data.edge_index), safer.logits)


def test_the_plug_in(tmp_path):
    folder = RELEASES / "d73b887/programs/plugin"
    command = ["-m", f"--config-dir={folder}", "attack=random", "defense=none,triangles"]
    results = run(tmp_path / "out", *TINY, *command, "defense.min_shared=2").results
    kept = results.set_index("defense").edges_kept
    assert kept["triangles"] < kept["none"]


@pytest.mark.slow
def test_the_api_page(program):
    names = program("46bd73c", "auditing.py")
    assert names["audit"].worst[0.05] <= names["audit"].clean
    whole = names["model"](names["x"], names["edge_index"])
    torch.testing.assert_close(names["logits"], whole[[7, 8]], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_tutorial(program, monkeypatch):
    monkeypatch.setattr(api, "evaluate", functools.partial(api.evaluate, effort=0.05))
    names = program("46bd73c", "tutorial.py")
    assert names["audit"].worst[0.1] < names["audit"].clean
    data = names["data"]
    torch.testing.assert_close(names["deployed"](data.x, data.edge_index), names["safer"].logits)


def test_tuning(program, monkeypatch):
    defend = api.defend

    def briefly(*arguments, **options):
        if "validation_attack" in options:
            options["validation_attack"] = PGD(rate=0.05, epochs=2, block_size=200)
        return defend(*arguments, **options | {"trials": 2, "epochs": 3})

    monkeypatch.setattr(api, "defend", briefly)
    names = program("46bd73c", "tuning.py", data=small_data(), my_module=Two())
    assert names["result"].chosen.keys() == {"threshold", "backbone.lr", "backbone.hidden"}


def test_reading_results(program, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert len(program("46bd73c", "results.py")["poisoned"])


def test_a_certificate_and_a_relaxation(program):
    small, data = GCN(hidden=8, epochs=10), small_data()
    defense = program("46bd73c", "certificate.py")["NoEdges"]()
    result = api.score(data, defense, RandomFlips(rate=1, mode="evasion"), small)
    assert result.certified == pytest.approx(result.accuracy)

    class Halved(Defense):
        relaxation = program("46bd73c", "relaxation.py")["relaxation"]

        def edge_weights(self, edges):
            return torch.full_like(edges.cosine, 0.5)

    attack = PGD(mode="evasion", epochs=4, block_size=300)
    assert len(api.score(data, Halved(), attack, small).attacked.flips[0])


def test_the_five_plug_ins(tmp_path, monkeypatch):
    folder = RELEASES / "46bd73c/programs/plugin"
    monkeypatch.syspath_prepend(folder)
    for path in folder.glob("*.py"):  # today's manual has modules of the same names
        monkeypatch.setitem(sys.modules, path.stem, None)
        del sys.modules[path.stem]
    command = ["backbone=gcn,tagcn", "attack=cut_hubs", "defense=none,triangles,gate,entropy"]
    outcome = run(tmp_path / "out", f"--config-dir={folder}", *TINY, *command)
    assert outcome.results.status.tolist() == ["ok"] * 8
