from dataclasses import replace

import pytest
import torch

from lfr.core.protocol import Protocol
from lfr.defenses import LFR, NoDefense
from lfr.defenses.lfr import SpectralPropagation
from tests.helpers import BACKBONES, dense, dense_normalized, task_of


@pytest.mark.parametrize("backbone", BACKBONES)
def test_alpha_zero_is_the_plain_backbone(graph, backbone):
    task = task_of(graph, backbone(hidden=8, epochs=10), protocol=Protocol(scored="last"))
    plain = NoDefense().fit(task).logits
    assert torch.equal(LFR(d=20, alpha=0).fit(task).logits, plain)
    assert torch.equal(LFR(d=20, alpha=0.5).fit(task).logits, plain) == (not task.backbone.hops)


def test_the_filter_is_u_diag_f_ut(graph):
    task, u, h = task_of(graph), torch.randn(1, 60, 7), torch.randn(1, 60, 4)
    propagation = SpectralPropagation(u, 2, task.initializer("filter"), task.propagation())
    first, second = (f[0, :, 0] for f in propagation.filters)
    assert not torch.equal(first, second)
    assert 0.9 <= second.min() <= second.max() <= 1.1
    expected = u[0] @ second.diag() @ u[0].T @ h[0]
    torch.testing.assert_close(propagation(h, 1, h)[0], expected, atol=1e-4, rtol=1e-4)


def test_each_band_takes_its_frequencies(graph):
    operator = torch.eye(60) - dense_normalized(dense(graph.adjacency), 0)
    spectrum = torch.linalg.eigvalsh(operator)

    def frequencies(band):
        u = LFR(d=20, band=band)._vectors(task_of(graph), graph)
        return (u.T @ operator @ u).diagonal()

    for band, expected in {"low": spectrum[:12], "high": spectrum[-12:], "all": spectrum}.items():
        torch.testing.assert_close(frequencies(band), expected)
    drawn = frequencies("random")
    assert len(drawn) == 12
    assert drawn.min() < spectrum[30] < drawn.max()


@pytest.mark.parametrize("share", [True, False])
def test_noshare_links_the_channels_by_their_biases_only(graph, share):
    task = task_of(graph, protocol=Protocol(scored="last"))
    before = task.network().convs[0]
    after = LFR(d=20, alpha=1, share=share).fit(task).channel.network.convs[0]
    assert torch.equal(after.weight, before.weight) != share
    assert not torch.equal(after.bias, before.bias)


def test_the_filter_is_learned_unless_fixed(graph):
    task = task_of(graph)
    learned, fixed = (
        LFR(d=20, filter=f).fit(task).state["parameters"] for f in ("learned", "fixed")
    )
    assert len(learned) == len(fixed) + 2
    assert not torch.equal(learned[-2], task.initializer("filter").uniform(0.9, 1.1, 12, 1))


def test_the_released_switches(graph):
    task = task_of(graph, protocol=Protocol(lfr_adjacency="raw", lfr_init="fan_out"))
    identity, raw = torch.eye(60)[None], dense(graph.adjacency)
    assert torch.equal(LFR().propagation(task)(identity, 0, None)[0], raw)
    assert not torch.equal(NoDefense().propagation(task)(identity, 0, None)[0], raw)
    control = replace(task, protocol=Protocol(adjacency="raw"))
    assert torch.equal(NoDefense().propagation(control)(identity, 0, None)[0], raw)
    layer = task.network(fan_out=True).convs[1]
    assert 0.9 * 3**-0.5 < layer.weight.abs().max() <= 3**-0.5
    assert layer.bias.any()
