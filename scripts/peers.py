"""Other libraries, set up to do the same work as lfr, for the benchmark and the tests."""

import contextlib
import io
import warnings
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from lfr.attacks.deeprobust_engine import load
from lfr.attacks.pyg_prbcd import PRBCDAttack
from lfr.defenses import ProGNN
from lfr.training import Task


def _dense_inputs(task: Task) -> list[torch.Tensor]:
    graph = task.graphs[0]
    arrays = graph.features.toarray(), graph.adjacency.toarray(), graph.labels.clip(min=0)
    return [torch.as_tensor(array, device=task.device) for array in arrays]


def peer_prognn(settings: ProGNN, task: Task, start: Any) -> Any:
    """DeepRobust's Pro-GNN after `settings.epochs` epochs from the weights of the GCN `start`."""
    graph, backbone = task.graphs[0], task.backbone
    model = load("defense", "gcn").GCN(
        graph.num_features, backbone.hidden, graph.num_classes, backbone.dropout, device=task.device
    )
    for theirs, ours in zip((model.gc1, model.gc2), start.convs, strict=True):
        theirs.weight.data, theirs.bias.data = (
            ours.weight.data[0].clone(),
            ours.bias.data[0, 0].clone(),
        )
    options = SimpleNamespace(
        alpha=settings.sparsity,
        beta=settings.nuclear,
        gamma=settings.task_weight,
        lambda_=settings.smoothness,
        phi=0,
        lr_adj=settings.structure_lr,
        lr=settings.backbone_lr,
        weight_decay=backbone.weight_decay,
        epochs=settings.epochs,
        inner_steps=settings.inner,
        outer_steps=1,
        symmetric=True,
        only_gcn=False,
        debug=False,
    )
    peer = load("defense", "prognn").ProGNN(model, options, task.device)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        peer.fit(*_dense_inputs(task), task.train, task.val)
    return peer


def peer_gcn(task: Task) -> torch.Tensor:
    """The usual PyG script; returns the logits of its best validation epoch."""
    from torch_geometric.nn import GCNConv  # noqa: PLC0415

    x, adjacency, labels = _dense_inputs(task)
    edges, backbone = adjacency.nonzero().T, task.backbone
    first = GCNConv(x.shape[1], backbone.hidden, cached=True).to(task.device)
    second = GCNConv(backbone.hidden, task.graphs[0].num_classes, cached=True).to(task.device)
    parameters = [*first.parameters(), *second.parameters()]
    optimizer = torch.optim.Adam(parameters, backbone.lr, weight_decay=backbone.weight_decay)

    def forward(training: bool) -> torch.Tensor:
        hidden = torch.nn.functional.dropout(first(x, edges).relu(), backbone.dropout, training)
        return second(hidden, edges)

    best, best_logits = -1, x
    for _ in range(backbone.epochs):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(True)[task.train], labels[task.train]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = forward(False)
        if (correct := int((logits.argmax(1) == labels)[task.val].sum())) > best:
            best, best_logits = correct, logits
    return best_logits.cpu()


class PeerGPRGNN(torch.nn.Module):
    """In PyG's layers, with the weights of one of ours."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList()
        for ours in network.mlp.layers:
            self.layers.append(layer := torch.nn.Linear(*ours.weight.shape[1:]))
            layer.weight.data, layer.bias.data = (
                ours.weight[0].T.detach().clone(),
                ours.bias[0, 0].detach().clone(),
            )
        self.gamma, self.spread = (
            torch.nn.Parameter(network.gamma[0].detach().clone()),
            SimpleConv(),
        )

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        drop = partial(torch.nn.functional.dropout, p=0.2, training=self.training)
        h = self.layers[1](drop(self.layers[0](drop(x)).relu()))
        edges, total = gcn_norm(edge_index, edge_weight, len(x)), self.gamma[0] * h
        for gamma in self.gamma[1:]:
            total = total + gamma * (h := self.spread(h, *edges))
        return total


def peer_adversarial_epoch(
    model: PeerGPRGNN, x: Tensor, edge_index: Tensor, labels: Tensor, budget: int, steps: int
) -> None:
    """`PRBCDAttack` with our block and steps, and its other defaults; then one step of Adam."""
    attack = PRBCDAttack(model, edge_index.shape[1], steps, steps - 2, "tanh_margin", log=False)
    attacked, _ = attack.attack(x, edge_index, labels, budget)
    optimizer = torch.optim.Adam(model.train().parameters(), 0.01, weight_decay=1e-3)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x, attacked), labels).backward()
    optimizer.step()
