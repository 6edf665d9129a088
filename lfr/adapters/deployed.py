"""A trained backbone together with its defense, as one module that can be saved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.adapters import known_nodes, saved
from lfr.adapters.backbone import ModuleBackbone
from lfr.adapters.edges import pyg_data
from lfr.adapters.inputs import Prepare
from lfr.adapters.matrices import edge_list_of
from lfr.adapters.model import ModelAdapter
from lfr.adapters.needs import Needs
from lfr.adapters.saved import Recipe
from lfr.adapters.wrappers import device_of, plain_copy
from lfr.attacks.base import RelaxedModel
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import UNLABELLED, Flips, Graph, Split, digest
from lfr.data.cleaning import simplified
from lfr.defenses import Defense
from lfr.models import Backbone, Network
from lfr.models.layers import Initializer
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.pyg import PyGNetwork
from lfr.problems.node import NodeInstance
from lfr.robustness.defended import DefendedVictim
from lfr.runtime.files import atomic
from lfr.runtime.randomness import generator
from lfr.training import Channel, Fit, Task

_NOBODY = np.zeros(0, np.int64)


def _content(graph: Graph) -> str:
    x = graph.features
    return graph.structure_digest + digest(x.indptr, x.indices, x.data)


class _Learned(Propagation):
    """Stands for a trained operator, of which a prediction needs only the parameters."""

    def __init__(self, learned: dict[str, Tensor]) -> None:
        super().__init__()
        self._learned = learned

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._learned

    def forward(self, h: Tensor, hop: int, layer_input: Any) -> Tensor:
        raise Skipped("this defense's `transfer` uses its old operator, which is not saved")

    def adjacency(self) -> Adjacency:
        raise Skipped("this defense's `transfer` uses its old operator, which is not saved")


def _memories(task: Task, fit: Fit) -> Iterator[Recipe]:
    """What a model may keep of its training data, from nothing to all of it."""
    graph = task.graphs[0]
    train, val = (torch.tensor(np.stack([n, graph.labels[n]])) for n in (task.train, task.val))
    nodes = {"fingerprints": known_nodes.fingerprints(graph)}
    for logits in ({}, {"logits": fit.logits, "graph": _content(graph), **nodes}):
        yield logits
        for labels in ({"train": train}, {"train": train, "val": val}):
            yield {"labels": labels, **logits, **nodes}


class Defended(nn.Module):
    """`model(x, edge_index)` applies the defense to that graph, and returns logits [N, C].

    The defense takes the edges as undirected and unweighted, and one of weight 0 as absent. It
    predicts only: its outputs have no gradient. `classes[c]` is the label that column c stands for.
    """

    takes_data = True

    def __init__(self, network: nn.Module, recipe: Recipe, prepare: Prepare | None = None) -> None:
        """`recipe` holds tensors and plain values: all that is needed besides the weights."""
        super().__init__()
        self.network, self._prepare = network, [prepare]  # in a list, it is no submodule
        self.set_extra_state(recipe)
        self.eval()

    @classmethod
    def of(
        cls, defense: Defense, task: Task, fit: Fit, classes: np.ndarray, data: Any
    ) -> "Defended":
        """It keeps the least of the training data with which it predicts as with all of it."""
        graph, backbone = task.graphs[0], task.backbone
        network: nn.Module = fit.channel.network
        recipe: Recipe = {
            "format": saved.FORMAT,
            "defense": saved.described(defense),
            "backbone": saved.described(backbone),
            "classes": classes.tolist(),
            "features": graph.num_features,
            "has_features": graph.has_features,
            "metric": task.metric,
            "seed": task.seed,
            "operator": dict(fit.channel.propagation.state_dict()),
            "trainings": fit.trainings,
        }
        if not graph.has_features:
            recipe["degrees"] = torch.tensor(graph.degrees)
        prepare = None
        if isinstance(backbone, ModuleBackbone):
            network, prepare = network.get_submodule("model"), backbone.adapter.inputs.prepare
            recipe["backbone"]["class"] = None
            recipe["needs"] = asdict(Needs.of(backbone.adapter))
        *frugal, whole = (cls(network, recipe | own, prepare) for own in _memories(task, fit))
        other = Flips.scrambling(graph).apply(graph)
        try:
            expected = whole._transferred(other, data)
        except Skipped as reason:
            fixed = {"logits": fit.logits, "graph": _content(graph), "only_there": str(reason)}
            return cls(network, recipe | fixed, prepare)
        for model in frugal:
            with suppress(Exception):  # the defense needs more, and may fail in any way without
                if torch.allclose(model._transferred(other, data), expected, atol=1e-4):
                    return model
        return whole

    def get_extra_state(self) -> Recipe:
        return self._recipe

    def set_extra_state(self, state: Recipe) -> None:
        self._recipe = recipe = saved.upgraded(state)
        self.classes, self.metric = recipe["classes"], recipe["metric"]
        self.defense = saved.restored(Defense, recipe["defense"])
        self._needs = Needs(**recipe.get("needs", {}))
        self._places: dict[str, np.ndarray] = {}  # for the latest features

    def _graph(self, data: Any) -> Graph:
        width, x, has_features = self._recipe["features"], data.x, self._recipe["has_features"]
        if x is None and has_features:
            raise InputError(f"This model takes {width} features for each node. Give them as x.")
        if x is None:
            features = sp.eye_array(width, format="csr", dtype=np.float32)
        else:
            features = sp.csr_array(x.detach().cpu().to_dense().float().reshape(len(x), -1).numpy())
        size, ends = features.shape[0], data.edge_index.cpu().numpy()
        if features.shape[1] != width:
            raise InputError(f"x has {features.shape[1]} features. This model takes {width}.")
        if not np.isfinite(features.data).all():
            raise InputError("x has NaN or infinite values. Replace them with numbers.")
        if ends.ndim != 2 or len(ends) != 2 or not ((ends >= 0) & (ends < size)).all():
            raise InputError(f"edge_index must be [2, E], with indices below {size}.")
        weights = data.edge_weight
        values = np.ones(ends.shape[1]) if weights is None else weights.detach().cpu().flatten()
        adjacency = simplified(sp.coo_array((values, tuple(ends)), (size, size)), "The graph")[0]
        labels, names = np.full(size, UNLABELLED), np.array(self.classes, str)
        return Graph(adjacency, features, labels, names, np.arange(size).astype(str), has_features)

    def _labelled(self, part: str) -> np.ndarray:
        """[2, n]: nodes by their old indices, and their classes."""
        return self._recipe.get("labels", {}).get(part, torch.zeros(2, 0).long()).cpu().numpy()

    def _old_places(self, graph: Graph) -> np.ndarray:
        """Where each of the nodes that it was trained with is in `graph`, or -1."""
        recipe = self._recipe
        if "degrees" in recipe and len(recipe["degrees"]) == graph.num_nodes:
            known_nodes.check_same_order(recipe["degrees"], graph)
        if "fingerprints" not in recipe:
            return np.arange(graph.num_nodes)
        needed = np.concatenate([self._labelled(part)[0] for part in ("train", "val")])
        if "logits" in recipe:
            needed = np.arange(recipe["logits"].shape[1])
        # Nodes with equal features are told apart by their edges, which the next call may change.
        x = graph.features
        if (key := digest(x.indptr, x.indices, x.data)) not in self._places:
            self._places = {key: known_nodes.places_of(recipe["fingerprints"], needed, graph)}
        return self._places[key]

    def _trained(self, graph: Graph, data: Any) -> tuple[Task, Fit, Tensor]:
        """As after the training, but on `graph` with its old nodes put first, in their old order.

        Also gives each node's place in that order.
        """
        recipe, device, places = self._recipe, device_of(self.network), self._old_places(graph)
        found = places[places >= 0]
        order = np.append(found, np.setdiff1d(np.arange(graph.num_nodes), found))
        rank, labels, parts = np.argsort(order), np.full(graph.num_nodes, UNLABELLED), []
        for nodes, classes in (self._labelled(part) for part in ("train", "val")):
            present = nodes < len(places)
            parts.append(rank[places[nodes[present]]])
            labels[parts[-1]] = classes[present]
        backbone: Backbone
        if isinstance(network := self.network, Network):
            backbone = saved.restored(Backbone, recipe["backbone"])
        else:
            sample = self._needs.sample(graph, data, order)
            inputs = self._needs.inputs(self._prepare[0])
            adapter = ModelAdapter(network, sample, [len(self.classes)], inputs)
            backbone = ModuleBackbone(adapter=adapter, **recipe["backbone"]["settings"])
            network = PyGNetwork(adapter, 0, on_sample=True)
        graph = replace(graph.subgraph(order), labels=labels, origin=None)
        options = {"seed": recipe["seed"], "device": device, "metric": self.metric}
        task = Task([graph], parts[0], parts[1], backbone, all_rows=True, **options)
        logits = recipe.get("logits", torch.zeros(1, graph.num_nodes, len(self.classes)))
        channel = Channel(network, _Learned(recipe["operator"]))
        fit = Fit(logits, [float("nan")], channel, {}, None, recipe["trainings"])
        return task, fit, torch.as_tensor(rank)

    def _transferred(self, graph: Graph, data: Any) -> Tensor:
        if reason := self._recipe.get("only_there"):
            raise Skipped(reason)
        task, fit, rank = self._trained(graph, data)
        with torch.enable_grad():  # a defense's `fit` may be repeated, and may need it
            return self.defense.transfer(fit, task).logits[0][rank]

    def forward(
        self,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        """`x` may be a whole `Data`. `attributes` are what else your own module reads of it."""
        data = x
        if not hasattr(x, "to_dict"):
            data = pyg_data(x=x, edge_index=edge_index, edge_weight=edge_weight, **attributes)
        data = edge_list_of(data)[0]
        graph = self._graph(data)
        try:
            logits = self._transferred(graph, data)
        except Skipped as reason:
            if _content(graph) != self._recipe.get("graph"):
                raise InputError(
                    f"This model predicts only on the graph that it was trained on: {reason}."
                ) from None
            logits = self._recipe["logits"][0]
        if "predicted" in self._recipe:
            known_nodes.check_predictions(self._recipe["predicted"], logits)
        return logits.to(data.edge_index.device, copy=True)

    @property
    def attributes(self) -> list[str]:
        """What else of a `Data` your own module reads. A call should bring them."""
        return self._needs.varying

    @property
    def reweighs(self) -> bool:
        backbone = self._recipe["backbone"]
        built_in = backbone["class"] and saved.restored(Backbone, backbone).reweighs
        return bool(self.defense.traits.reweighs or built_in)

    def relaxed(self, data: Any) -> RelaxedModel:
        """Its logits on `data` as a function of edge weights, for an attacker who knows it."""
        data = edge_list_of(data)[0]
        task, fit, rank = self._trained(self._graph(data), data)
        split, rank = Split(task.train, task.val, _NOBODY), rank.to(task.device)
        victim = DefendedVictim(NodeInstance(task.graphs[0], split), self.defense, task)
        victim.trained = self.defense, self.defense.transfer(fit, task)
        logits = victim.relaxed()
        return lambda edge_index, edge_weight: logits(rank[edge_index], edge_weight)[rank]

    def save(self, path: str | Path) -> None:
        """Tensors and plain values only. Labels and logits are there if the defense needs them."""
        with atomic(Path(path)) as file:
            torch.save(self.state_dict(), file)


def load(
    path: str | Path, model: nn.Module | None = None, *, prepare: Prepare | None = None
) -> Defended:
    """What `Defended.save` wrote, on the CPU. Nothing in the file is run.

    Args:
        path: The file.
        model: If your own module was defended, one of the same shape. It is copied.
        prepare: The function that `defend` was given, if it was given one.
    """
    state = saved.read(path)
    recipe = state[saved.RECIPE]
    if recipe["backbone"]["class"]:
        backbone = saved.restored(Backbone, recipe["backbone"])
        init = Initializer(generator(0, "any"), 1)
        network: nn.Module = backbone.build(recipe["features"], len(recipe["classes"]), init)
    elif model is None:
        raise InputError(f"{path} holds weights for your own module. Pass one: load(path, model).")
    else:
        network = plain_copy(model).cpu()
    if Needs(**recipe.get("needs", {})).prepared != bool(prepare):
        advice = "Leave prepare= out" if prepare else "Pass it: load(path, model, prepare=...)"
        raise InputError(
            f"{path} was trained {'without' if prepare else 'with'} `prepare`. {advice}."
        )
    defended = Defended(network, recipe, prepare)
    names = defended.state_dict().keys()
    try:
        defended.load_state_dict(
            {name if name in names else saved.without_wrappers(name): state[name] for name in state}
        )
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} does not fit this module: {cause}. Pass the right one."
        ) from error
    return defended
