from dataclasses import replace

import pytest
import torch

from lfr.attacks.meta.gradient import MetaGradient
from lfr.attacks.meta.poisoner import initial_weights
from lfr.runtime.resources import CPU
from lfr.spectrum.basis import laplacian
from lfr.spectrum.chebyshev import lowest_by_filtering
from lfr.spectrum.source import Spectra
from tests.attacks.test_mettack import all_scores
from tests.defenses.test_every_defense import DEFENSES
from tests.helpers import BACKBONES, TINY, random_graph, run, split_of, star_flips, task_of
from tests.spectrum.test_solvers import assert_lowest

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("defense", DEFENSES, ids=repr)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_training_agrees_with_the_cpu(graph, backbone, defense):
    task = task_of([graph] * (1 + defense.stackable), backbone(hidden=8, epochs=5, dropout=0))
    on_gpu = defense.fit(replace(task, device=CUDA, spectra=Spectra(CUDA)))
    torch.testing.assert_close(on_gpu.logits, defense.fit(task).logits, atol=1e-2, rtol=1e-2)


def test_mettack_scores_agree_with_the_cpu(graph):
    def scores(device):
        gradient = MetaGradient(graph, split_of(graph).train, graph.labels, 10, device)
        factors = gradient(graph.adjacency, *initial_weights(graph, 0, 0), 0.01)
        return all_scores(factors).cpu()

    torch.testing.assert_close(scores(CUDA), scores(CPU), atol=1e-5, rtol=1e-3)


def test_spectra():
    graph = random_graph(0, nodes=700)
    filtered = lowest_by_filtering(laplacian(graph.adjacency), 50, CUDA)
    assert_lowest(filtered.to(CPU), graph.adjacency, 50)
    poisoned = graph.flip(star_flips(graph, 0, 1))
    assert_lowest(Spectra(CUDA, near=graph).lowest(poisoned, 99).to(CPU), poisoned.adjacency, 99)


def test_the_command(tmp_path):
    outcome = run(tmp_path / "out", *TINY, "attack=mettack,nettack_one", "defense=lfr")
    assert outcome.results.status.tolist() == ["ok", "ok"]
    assert set(outcome.results.device) == {torch.cuda.get_device_name(CUDA)}
