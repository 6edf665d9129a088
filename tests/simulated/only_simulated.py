"""Faults that only a simulated GPU can be made to have. See scripts/test_simulated_gpu.sh."""

from functools import partial

import numpy as np
import pytest
import torch

from lfr.attacks.meta import search
from lfr.attacks.meta.poisoner import Poisoner
from lfr.core.protocol import Protocol
from lfr.defenses import LFR, SVD, GNNGuard, NoDefense
from lfr.defenses.tuning import fitted
from lfr.experiment import selfcheck
from lfr.models.layers import Features
from lfr.numerics import shrinkage
from lfr.runtime.resources import CPU, free_memory
from lfr.spectrum.source import Spectra
from lfr.store import Store
from tests.helpers import BACKBONES, TINY, random_graph, run, split_of, task_of
from tests.simulated import simcuda

CUDA = torch.device("cuda", 0)


def tamper(monkeypatch, change):
    """Every result on the device passes through `change(operator, result)`."""
    real = simcuda._run

    def changed(func, args, kwargs):
        result = real(func, args, kwargs)
        return change(func.overloadpacket, result) if isinstance(result, simcuda.Sim) else result

    monkeypatch.setattr(simcuda, "_run", changed)


def test_the_check_fails_when_one_kernel_is_off_by_a_thousandth(tmp_path, monkeypatch):
    def change(operator, result):
        if operator is torch.ops.aten.addmm:
            result.host.mul_(1.001)
        return result

    tamper(monkeypatch, change)
    monkeypatch.setattr(selfcheck, "every_method", lambda *group, **settings: {})  # to save time
    monkeypatch.setattr(selfcheck, "VARIANTS", {})
    outcome = run(tmp_path / "out", "task=check")
    assert outcome.status == 1
    assert "FAILED sparse product" in outcome.text
    assert "ok     dense product" in outcome.text


def test_a_gpu_without_kernels_gets_one_message(tmp_path, monkeypatch):
    def change(operator, result):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    tamper(monkeypatch, change)
    outcome = run(tmp_path / "out", *TINY, "seed=0,1,2")
    assert (outcome.status, outcome.text.count("no kernel image")) == (2, 1)
    assert "device=cpu" in outcome.text
    assert not Store(outcome.out).results("rows")


def test_a_stack_that_does_not_fit_is_halved(tmp_path, monkeypatch):
    sizes, fit = [], NoDefense.fit

    def cramped(self, task):
        sizes.append(len(task.graphs))
        if len(task.graphs) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return fit(self, task)

    command = [*TINY, "attack=nettack_one", "attack.targets=9"]
    whole = run(tmp_path / "whole", *command)
    monkeypatch.setattr(NoDefense, "fit", cramped)
    halved = run(tmp_path / "halved", *command)
    assert sizes == [1, 9, 4, 2, 2, 2, 2, 1]  # the first chooses the targets
    assert halved.results.accuracy.equals(whole.results.accuracy)


def test_workers_share_the_memory_that_is_free():
    assert free_memory(CUDA) == simcuda.MEMORY // 2
    assert free_memory(CUDA, workers=4 * simcuda.GPUS) == simcuda.MEMORY // 4


@pytest.mark.parametrize(
    "defense", [NoDefense(), SVD(rank=8), GNNGuard(cut=0.1), LFR(d=20)], ids=repr
)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_an_epoch_never_waits_for_the_device(graph, backbone, defense):
    def waits(epochs):
        simcuda.SYNCS.clear()
        settings = backbone(hidden=8, epochs=epochs)
        defense.fit(task_of(graph, settings, device=CUDA, spectra=Spectra(CUDA)))
        return sum(count for (kind, _), count in simcuda.SYNCS.items() if kind != "upload")

    assert waits(4) == waits(6) > 0


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
@pytest.mark.parametrize("scored", ["best", "last"])
def test_watching_a_training_adds_no_wait(graph, metric, scored):
    def waits(**options):
        options |= {"device": CUDA, "metric": metric, "protocol": Protocol(scored=scored)}
        simcuda.SYNCS.clear()
        fit = fitted(NoDefense(), task_of(graph, **options))
        return sum(n for (kind, _), n in simcuda.SYNCS.items() if kind != "upload"), fit

    watched, fit = waits(watched=True)
    assert watched == waits()[0]
    assert fit.history.frame().notna().all(axis=None)


def mettacks_flips(graph, device, count, **options):
    options = {"steps": 100, "lr": 0.01, "degree_test": False, "seed": 0} | options
    flips = Poisoner(graph, split_of(graph).train, graph.labels, device=device, **options).flips()
    made, waits = [], []
    for _ in range(count):
        simcuda.SYNCS.clear()
        made.append(sorted(next(flips)))
        waits.append(sum(n for (kind, _), n in simcuda.SYNCS.items() if kind != "upload"))
    return made, waits


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree_test": True},
        {"insertable": lambda u, v: (u + v) % 50 == 0},
        {"insertable": lambda u, v: u < 0},
        {"local_budgets": np.arange(500) % 2},
    ],
    ids=["free", "degree test", "few insertions", "deletions alone", "local budgets"],
)
def test_a_mettack_flip_waits_at_most_five_times_and_is_the_cpus(options):
    graph = random_graph(0, nodes=500, classes=5, features=60)
    made, waits = mettacks_flips(graph, CUDA, 4, steps=20, **options)
    assert made == mettacks_flips(graph, CPU, 4, steps=20, **options)[0]
    assert 0 < max(waits[1:]) <= 5  # the first also sets up


def test_mettacks_search_on_a_device_is_the_same_in_small_blocks(monkeypatch):
    monkeypatch.setattr(search, "BLOCK", 32)
    monkeypatch.setattr(search, "LEADERS", 1)
    graph = random_graph(1, nodes=200)
    assert mettacks_flips(graph, CUDA, 5, steps=9)[0] == mettacks_flips(graph, CPU, 5, steps=9)[0]


def test_the_check_fails_if_a_sparse_product_reads_its_output(monkeypatch):
    real = simcuda._run

    def reading(func, args, kwargs):
        if func.overloadpacket is torch.ops.aten.addmm and kwargs.get("beta") == 0:
            kwargs = kwargs | {"beta": 1e-30}
        return real(func, args, kwargs)

    compare = partial(selfcheck._compared, "", selfcheck._Cases().product_over_nan, 1e-5, CUDA)
    assert compare().passed
    monkeypatch.setattr(simcuda, "_run", reading)
    assert not compare().passed


def test_products_wait_twice_and_agree_with_the_decomposition(monkeypatch):
    monkeypatch.setitem(shrinkage.BAND_ROWS, "cuda", 64)
    given = torch.as_tensor(random_graph(0, nodes=150).adjacency.toarray())
    exact, ours = given.clone(), given.to(CUDA)
    shrinkage.by_eigh(exact, 0.015)
    simcuda.SYNCS.clear()
    shrinkage.by_products(ours, 0.015)
    assert simcuda.SYNCS.total() == 2
    assert (ours.cpu() - exact).norm() < 0.05 * (given - exact).norm()


def test_a_stack_holds_its_features_once():
    graph = random_graph(0, density=0.1)
    x = Features(graph.features, 7, CUDA)
    weights = torch.randn(7, graph.num_features, 4, generator=torch.manual_seed(0))
    expected = torch.as_tensor(graph.features.toarray()) @ weights
    torch.testing.assert_close((x @ weights.to(CUDA)).cpu(), expected)
    assert x._x.values.numel() == graph.features.nnz
