"""Attack and defend a PyG `Data`, with no Hydra and no files.

A `Data` with `train_mask` and `val_mask` keeps its split. Any other gets a stratified 10/10/80.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import ConfigDict
from torch import Tensor, nn

from lfr.attacks import Attack, GlobalAttack, Scene, TargetedAttack
from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, Split
from lfr.data.splits import chosen_split, stratified_split
from lfr.data.tensors import read_data
from lfr.defenses import LFR, Defense
from lfr.models import GCN, Backbone
from lfr.models.pyg import PyGBackbone, clear_caches, count_hops
from lfr.runtime.resources import select_device
from lfr.spectrum.source import Spectra
from lfr.training import Fit, Task


@dataclass(frozen=True)
class Result:
    logits: Tensor  # [N, C], of the best validation epoch
    predictions: Tensor  # [N], in the values of `data.y`
    val_accuracy: float
    test_accuracy: float  # NaN without test nodes
    defense: Defense  # with each `auto` settled


def _read(data: Any, split_seed: int) -> tuple[Graph, Split]:
    graph = read_data(data, "data").reported()
    if graph.origin and graph.origin.splits:
        return graph, chosen_split(graph, graph.origin.splits, split_seed)
    return graph, stratified_split(graph, split_seed)


def attack(
    data: Any,
    method: Attack,
    *,
    target: int | None = None,
    split_seed: int = 0,
    device: str = "auto",
) -> Any:
    """A copy of `data` with poisoned `edge_index`, and the flipped pairs in `flips` [P, 2]."""
    graph, split = _read(data, split_seed)
    method.check(graph)
    scene = Scene(graph, split, split_seed, select_device(device))
    if isinstance(method, GlobalAttack) and target is None:
        flips = method.perturb(scene)
    elif isinstance(method, TargetedAttack) and target is not None:
        if target not in range(graph.num_nodes):
            raise InputError(f"There is no node {target}. Choose one below {graph.num_nodes}.")
        if graph.labels[target] == UNLABELLED:
            raise InputError(f"Node {target} has no label to attack. Choose a labelled target.")
        flips = method.attacker(scene)(int(target))
    else:
        raise InputError("Give target=<node index> for a targeted attack, and none for any other.")
    poisoned = copy.copy(data)
    poisoned.edge_index = graph.flip(flips).edge_index().to(data.edge_index)
    poisoned.edge_weight = poisoned.edge_attr = None
    poisoned.flips = torch.as_tensor(flips.pairs)
    return poisoned


def _fit(
    data: Any, defense: Defense, backbone: Backbone, seed: int, split_seed: int, device: str
) -> tuple[Result, Fit]:
    (graph, split), where = _read(data, split_seed), select_device(device)
    defense.check(graph, where)
    options = {"seed": seed, "device": where, "spectra": Spectra(where), "keep_best_weights": True}
    tuned, fit = defense.tune(Task.of([graph], split, backbone, **options))
    right = (fit.predictions[0] == graph.labels)[split.test]
    classes = data.y[data.y >= 0].unique().cpu()
    accuracy = float(right.mean()) if len(right) else float("nan")
    logits, predictions = (
        t.to(data.y.device) for t in (fit.logits[0], classes[fit.predictions[0]])
    )
    return Result(logits, predictions, fit.val_accuracy[0], accuracy, tuned), fit


def defend(
    data: Any,
    defense: Defense,
    backbone: Backbone | None = None,
    *,
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
) -> Result:
    """Train `backbone`, by default a GCN, on `data` under `defense`."""
    return _fit(data, defense, backbone or GCN(), seed, split_seed, device)[0]


class _GivenModel(PyGBackbone):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    module: nn.Module
    calls: int

    def model(self, features: int, classes: int) -> nn.Module:
        return copy.deepcopy(self.module)  # each candidate for `auto` starts from the same weights

    @property
    def hops(self) -> int:
        return self.calls


def co_train(
    model: nn.Module,
    data: Any,
    defense: LFR | None = None,
    *,
    epochs: int = 200,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
) -> Result:
    """Train `model(x, edge_index)` with LFR, in place. It ends in eval mode, at its best epoch."""
    features = len(data.y) if data.x is None else data.x.shape[1]
    calls = count_hops(model, features)
    if not calls:
        raise InputError("The model has no message-passing layer, so LFR has nothing to filter.")
    backbone = _GivenModel(
        module=model, calls=calls, epochs=epochs, lr=lr, weight_decay=weight_decay
    )
    result, fit = _fit(data, defense or LFR(), backbone, seed, split_seed, device)
    model.load_state_dict(fit.channel.network.get_submodule("model").state_dict())
    clear_caches(model)
    return result
