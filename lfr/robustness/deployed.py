"""A trained backbone together with its defense, as one module that can be saved."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.aliases import released_path
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import UNLABELLED, Graph, Split, digest
from lfr.core.settings import Settings
from lfr.data.cleaning import simplified
from lfr.defenses import Defense
from lfr.models import Backbone, Network
from lfr.models.convention import copied, device_of, pyg_data
from lfr.models.foreign import Foreign
from lfr.models.layers import Initializer
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.pyg import PyGNetwork
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.given import GivenModel
from lfr.runtime.files import atomic
from lfr.runtime.randomness import generator
from lfr.training import Channel, Fit, Task

FORMAT = 1


def _described(settings: Settings) -> dict[str, Any]:
    return {"class": released_path(type(settings)), "settings": settings.model_dump(mode="json")}


def _subclasses(base: type) -> Iterator[type]:
    yield base
    kinds: list[type] = base.__subclasses__()
    for kind in reversed(kinds):  # a class that was defined again comes first
        yield from _subclasses(kind)


def _restored(base: Any, described: dict[str, Any]) -> Any:
    """Among the classes that are already imported: a file never gets anything imported."""
    for kind in _subclasses(base):
        if released_path(kind) == described["class"]:
            return kind(**described["settings"])
    raise InputError(f"The saved model uses {described['class']}. Import that class, then load it.")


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


class Defended(nn.Module):
    """`model(x, edge_index)` applies the defense to that graph, and returns logits [N, C].

    The edges are taken as undirected and unweighted, and one of weight 0 as absent. It predicts
    only: its outputs have no gradient. `classes[c]` is the label that column c stands for.
    """

    def __init__(self, network: nn.Module, recipe: dict[str, Any]) -> None:
        """`recipe` holds tensors and plain values: all that is needed besides the weights."""
        super().__init__()
        self.network = network
        self.set_extra_state(recipe)
        self.eval()

    @classmethod
    def of(cls, defense: Defense, task: Task, fit: Fit, classes: np.ndarray) -> "Defended":
        graph, network = task.graphs[0], fit.channel.network
        given = isinstance(task.backbone, GivenModel)
        recipe = {
            "format": FORMAT,
            "defense": _described(defense),
            "backbone": _described(task.backbone) | ({"class": None} if given else {}),
            "classes": classes.tolist(),
            "features": graph.num_features,
            "seed": task.seed,
            **{name: torch.tensor(getattr(task, name)) for name in ("train", "val")},
            "labels": torch.tensor(graph.labels),
            "operator": dict(fit.channel.propagation.state_dict()),
            "trainings": list(fit.trainings),
            "graph": _content(graph),
            "logits": fit.logits,
        }
        return cls(network.get_submodule("model") if given else network, recipe)

    def get_extra_state(self) -> dict[str, Any]:
        return self._recipe

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._recipe, self.classes = state, state["classes"]
        self.defense = _restored(Defense, state["defense"])
        self._foreign: Foreign | None = None

    def _graph(self, x: Tensor | None, edge_index: Tensor, weights: Tensor | None) -> Graph:
        width = self._recipe["features"]
        if x is None:
            features = sp.eye_array(width, format="csr", dtype=np.float32)
        else:
            features = sp.csr_array(x.detach().cpu().to_dense().float().reshape(len(x), -1).numpy())
        size, ends = features.shape[0], edge_index.cpu().numpy()
        if features.shape[1] != width:
            raise InputError(f"x has {features.shape[1]} features. This model takes {width}.")
        if ends.ndim != 2 or len(ends) != 2 or not ((ends >= 0) & (ends < size)).all():
            raise InputError(f"edge_index must be [2, E], with indices below {size}.")
        values = np.ones(ends.shape[1]) if weights is None else weights.detach().cpu().flatten()
        adjacency = simplified(sp.coo_array((values, tuple(ends)), (size, size)), "The graph")[0]
        nodes, names = np.arange(size), np.array(self.classes, str)
        return Graph(adjacency, features, np.full(size, UNLABELLED), names, nodes.astype(str))

    def _trained(self, graph: Graph) -> tuple[Task, Fit]:
        """As after the training, but on `graph`, whose first nodes are those that it had."""
        recipe, size, device = self._recipe, graph.num_nodes, device_of(self.network)
        known = recipe["labels"].cpu().numpy()
        if size < len(known) and self.defense.predicts_with_labels:
            raise InputError(
                f"{type(self.defense).__name__} predicts with the training labels, so it needs "
                f"the {len(known)} nodes that it was trained with, in order. New ones may follow."
            )
        labels = np.pad(known[:size], (0, max(0, size - len(known))), constant_values=UNLABELLED)
        train, val = (part[part < size].cpu().numpy() for part in (recipe["train"], recipe["val"]))
        backbone: Backbone
        if isinstance(network := self.network, Network):
            backbone = _restored(Backbone, recipe["backbone"])
        else:
            self._foreign = self._foreign or Foreign(
                network, simple_data(graph), [len(self.classes)]
            )
            backbone = GivenModel(foreign=self._foreign, **recipe["backbone"]["settings"])
            network = PyGNetwork(network, graph.num_features, 0, self._foreign)
        graphs = [replace(graph, labels=labels, origin=None)]
        task = Task(graphs, train, val, backbone, seed=recipe["seed"], device=device)
        channel = Channel(network, _Learned(recipe["operator"]))
        return task, Fit(recipe["logits"], [float("nan")], channel, {}, None, recipe["trainings"])

    def forward(
        self, x: Tensor | None, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph = self._graph(x, edge_index, edge_weight)
        task, fit = self._trained(graph)
        try:
            with torch.enable_grad():  # a defense's `fit` may be repeated, and may need it
                fit = self.defense.transfer(fit, task)
        except Skipped as reason:
            if _content(graph) != self._recipe["graph"]:
                raise InputError(
                    f"This model predicts only on the graph that it was trained on: {reason}."
                ) from None
        return fit.logits[0].to(edge_index.device, copy=True)

    def victim(self, graph: Graph, split: Split) -> DefendedVictim:
        """For an attacker who knows the defense."""
        task, fit = self._trained(graph)
        victim = DefendedVictim(graph, split, self.defense, task)
        victim.trained = self.defense, self.defense.transfer(fit, task)
        return victim

    def save(self, path: str | Path) -> None:
        """Tensors and plain values only, the training and validation labels among them."""
        with atomic(Path(path)) as file:
            torch.save(self.state_dict(), file)


def simple_data(graph: Graph) -> Any:
    return pyg_data(x=torch.as_tensor(graph.features.toarray()), edge_index=graph.edge_index())


def load(path: str | Path, model: nn.Module | None = None) -> Defended:
    """What `Defended.save` wrote, on the CPU. Nothing in the file is run.

    Args:
        path: The file.
        model: If your own module was defended, one of the same shape. It is copied.
    """
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        recipe = state["_extra_state"]
        version = recipe["format"]
    except (
        OSError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
    ) as error:
        cause = error.strerror if isinstance(error, OSError) else "`model.save` did not write it"
        raise InputError(f"Cannot load {path}: {cause}. Check the file.") from error
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, from a later lfr. Upgrade lfr.")
    if recipe["backbone"]["class"]:
        backbone, init = (
            _restored(Backbone, recipe["backbone"]),
            Initializer(generator(0, "any"), 1),
        )
        network: nn.Module = backbone.build(recipe["features"], len(recipe["classes"]), init)
    elif model is None:
        raise InputError(f"{path} holds weights for your own module. Pass one: load(path, model).")
    else:
        network = copied(model).cpu()
    defended = Defended(network, recipe)
    try:
        defended.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} does not fit this module: {cause}. Pass the right one."
        ) from error
    return defended
