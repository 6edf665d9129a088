import pytest
import torch
from torch_geometric import nn as pyg

from lfr.models import GCN, GCNII, MLP, SGC, GraphUNet, JKNet
from lfr.models.layers import Features
from tests.helpers import dense, random_graph, task_of


def put(linear, ours, bias_owner=None):
    linear.weight.data = ours.weight[0].detach().T.clone()
    (bias_owner or linear).bias.data = ours.bias[0, 0].detach().clone()


def put_convs(theirs, ours):
    for conv, layer in zip(theirs, ours, strict=True):
        put(conv.lin, layer, conv)


def pyg_gcn(backbone, net, x, edges):
    model = pyg.GCN(x.shape[1], backbone.hidden, backbone.layers, 3)
    put_convs(model.convs, net.convs)
    return model.eval()(x, edges)


def pyg_jknet(backbone, net, x, edges):
    model = pyg.GCN(x.shape[1], backbone.hidden, backbone.layers, 3, jk="cat")
    put_convs(model.convs, net.convs)
    put(model.lin, net.out)
    return model.eval()(x, edges)


def pyg_sgc(backbone, net, x, edges):
    model = pyg.SGConv(x.shape[1], 3, K=backbone.layers)
    put(model.lin, net.linear)
    return model(x, edges)


def pyg_gcnii(backbone, net, x, edges):
    h = initial = (x @ net.embed.weight[0] + net.embed.bias[0]).relu()
    for number, layer in enumerate(net.convs, 1):
        conv = pyg.GCN2Conv(backbone.hidden, 0.1, 0.5, number)
        conv.weight1.data = layer.weight[0].detach().clone()
        h = conv(h, initial, edges).relu()
    return h @ net.out.weight[0] + net.out.bias[0]


def pyg_unet(backbone, net, x, edges):
    model = pyg.GraphUNet(x.shape[1], backbone.hidden, 3, backbone.depth)
    put_convs(model.down_convs, net.down)
    put_convs(model.up_convs, net.up)
    for pool, direction in zip(model.pools, net.pools, strict=True):
        pool.select.weight.data = direction[0].detach().T.clone()
    return model(x, edges)


def pyg_mlp(backbone, net, x, edges):
    model = pyg.MLP([x.shape[1], backbone.hidden, 3], norm=None)
    for linear, layer in zip(model.lins, net.layers, strict=True):
        put(linear, layer)
    return model.eval()(x)


CASES = [
    *[(GCN(hidden=8, layers=layers), pyg_gcn) for layers in (1, 2, 3)],
    *[(JKNet(hidden=8, layers=layers), pyg_jknet) for layers in (2, 3)],
    (SGC(), pyg_sgc),
    (GCNII(hidden=8, layers=3), pyg_gcnii),
    *[(GraphUNet(hidden=8, depth=depth), pyg_unet) for depth in (1, 2, 3)],
    (MLP(hidden=8), pyg_mlp),
]


@pytest.mark.parametrize("density", [0.1, 0.45], ids=["sparse_x", "dense_x"])
@pytest.mark.parametrize(("backbone", "oracle"), CASES, ids=lambda x: type(x).__name__)
def test_same_weights_give_pygs_logits(backbone, oracle, density):
    graph = random_graph(1, isolated=2, density=density)
    task = task_of(graph, backbone)
    net = task.network()
    rng = torch.Generator().manual_seed(0)
    for parameter in net.parameters():  # zero biases would hide mistakes
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=rng)
    ours = net(Features(graph.features, 1, task.device), task.propagation())[0]
    edges = dense(graph.adjacency).nonzero().T
    torch.testing.assert_close(ours, oracle(backbone, net, dense(graph.features), edges))
