import re

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.polynomial.chebyshev import chebval

from lfr.defenses import LFR
from lfr.defenses.bands import PolynomialPropagation, density_of
from lfr.runtime.resources import CPU
from lfr.spectrum.basis import laplacian
from lfr.spectrum.density import mapped
from lfr.spectrum.polynomial import band_coefficients, filtered
from tests.helpers import TINY, dense, random_graph, run, star_flips, task_of


@pytest.mark.parametrize(("order", "width"), [(1, 3), (7, 70)])
def test_the_filter_and_its_gradients_are_those_of_the_eigenvectors(order, width):
    operator = laplacian(random_graph(order, isolated=2).adjacency)
    values, vectors = torch.linalg.eigh(dense(operator))
    c, h = torch.randn(1, order + 1).requires_grad_(), torch.randn(1, 60, width).requires_grad_()
    waves = ((values - 1).clamp(-1, 1).acos()[:, None] * torch.arange(order + 1)).cos()
    both = filtered(mapped(operator, 0.0, CPU), c, h), vectors * (waves @ c[0]) @ vectors.T @ h
    weights = torch.randn(h.shape)
    found = [(y, *torch.autograd.grad((y * weights).sum(), (c, h))) for y in both]
    torch.testing.assert_close(*found, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("cut", [0.2, 0.6, 1.0])
def test_the_response_is_the_gains_inside_the_band_and_nothing_outside(cut):
    gains, inside = np.array([1.0, 0.5, 2.0, 1.5]), np.linspace(0, 0.8 * cut, 30)
    series = gains @ band_coefficients(cut, 200)
    expected = np.interp(inside, np.linspace(0, cut, 4), gains)
    np.testing.assert_allclose(chebval(inside - 1, series), expected, atol=0.06)
    short = band_coefficients(cut, 16).sum(0)
    assert np.abs(chebval(np.linspace(cut + 0.25, 2, 99) - 1, short)).max() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_the_estimated_cut_has_about_that_share_below_it(seed):
    graph = random_graph(seed, nodes=600)
    values, density = (
        np.linalg.eigvalsh(laplacian(graph.adjacency).toarray()),
        density_of(graph, CPU),
    )
    for share in (0.05, 0.2, 0.5, 1.0):
        below = values <= density.eigenvalue(int(600 * share))
        assert below.mean() == pytest.approx(share, abs=0.02)


@pytest.mark.slow
def test_on_cora_it_passes_what_the_eigenvectors_pass(real):
    graph = real("cora")
    task, x = task_of(graph), dense(graph.features)[:, :128]
    vectors = torch.linalg.eigh(dense(laplacian(graph.adjacency)))[1]
    for percent in (5, 20, 50):
        band = vectors[:, : graph.num_nodes * percent // 100]
        ours = PolynomialPropagation(task, percent, 16, None, None)(x[None], 0, x)
        assert torch.cosine_similarity(ours.flatten(), (band @ (band.T @ x)).flatten(), 0) > 0.95


@pytest.mark.parametrize("kind", ["learned", "fixed"])
def test_features_that_are_filtered_once_train_alike(graph, monkeypatch, kind):
    defense = LFR(d=20, basis="polynomial", filter=kind)
    once = defense.fit(task_of(graph)).logits
    monkeypatch.setattr("lfr.defenses.bands.MOST_KEPT_FEATURES", 0)
    torch.testing.assert_close(defense.fit(task_of(graph)).logits, once, atol=1e-4, rtol=1e-4)


def test_stacked_graphs_train_as_they_do_alone(graph):
    graphs, defense = [graph, graph.flip(star_flips(graph, 0, 20))], LFR(d=20, basis="polynomial")
    alone = torch.cat([defense.fit(task_of(one)).logits for one in graphs])
    torch.testing.assert_close(defense.fit(task_of(graphs)).logits, alone, atol=1e-4, rtol=1e-4)


def test_it_has_a_table_of_its_own_and_stays_out_of_the_papers(tmp_path):
    command = [*TINY, "defense=lfr", "defense.d=10", "experiment=table4", "dataset=demo", "seed=0"]
    outcome = run(tmp_path / "out", *command, "backbone=gcn", "defense.basis=polynomial")
    assert "polynomial" not in (outcome.out / "tables/table_04.csv").read_text()
    assert not (outcome.out / "store/spectra").exists()
    refused = run(tmp_path / "out", *command, "defense.basis=polynomial", "defense.band=high")
    assert "basis=polynomial has only band=low" in refused.text


def test_the_two_forms_are_never_pooled(tmp_path):
    command = [*TINY, "defense=lfr", "defense.d=10", "defense.basis=eigen,polynomial"]
    outcome = run(tmp_path / "out", *command)
    assert len(re.findall(r"demo {2,}gcn +none +lfr", outcome.text)) == 2
    assert "Settings: backbone" in (text := (outcome.out / "tables/comparison.md").read_text())
    assert text.count("basis=polynomial") == 1
    run(outcome.out, "task=report")
    table = pd.read_csv(outcome.out / "tables/polynomial.csv").set_index("column")["mean"]
    by_basis = outcome.results.set_index("defense.basis").accuracy
    assert table["Difference"] == pytest.approx(by_basis["polynomial"] - by_basis["eigen"])
