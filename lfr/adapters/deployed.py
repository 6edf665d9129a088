"""A trained backbone together with its defense, as one module that can be saved."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.adapters import known_nodes, saved, subgraphs, trusted
from lfr.adapters.backbone import ModuleBackbone
from lfr.adapters.edges import per_edge, pyg_data
from lfr.adapters.inputs import Prepare
from lfr.adapters.matrices import edge_list_of
from lfr.adapters.model import ModelAdapter
from lfr.adapters.needs import Needs
from lfr.adapters.reach import hops_needed
from lfr.adapters.saved import Recipe
from lfr.adapters.wrappers import device_of, plain_copy
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import UNLABELLED, Flips, Graph, Split, digest
from lfr.data.cleaning import simplified
from lfr.defenses import Defense
from lfr.models import Backbone, Network
from lfr.models.layers import Initializer
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.pyg import PyGNetwork
from lfr.numerics.similarity import is_binary
from lfr.problems.node import NodeInstance
from lfr.robustness.defended import DefendedVictim
from lfr.runtime.files import atomic
from lfr.runtime.randomness import generator
from lfr.training import Channel, Fit, Task

_NOBODY = np.zeros(0, np.int64)
_NEEDS_ALL = (
    "This model's predictions depend on the whole graph, so a subgraph would give other logits. "
    "Give it the whole graph, or choose a backbone and a defense whose `hops` is a number."
)


def _content(graph: Graph) -> str:
    x = graph.features
    return graph.structure_digest + digest(x.indptr, x.indices, x.data)


def _edge_list(
    x: Any, edge_index: Tensor | None, edge_weight: Tensor | None, attributes: dict[str, Any]
) -> Any:
    """From the arguments of a call."""
    if not hasattr(x, "to_dict"):
        x = pyg_data(x=x, edge_index=edge_index, edge_weight=edge_weight, **attributes)
    return edge_list_of(x)[0]


def _checked_ends(data: Any, size: int) -> np.ndarray:
    ends = data.edge_index.cpu().numpy()
    if ends.ndim != 2 or len(ends) != 2 or not ((ends >= 0) & (ends < size)).all():
        raise InputError(f"edge_index must be [2, E], with indices below {size}.")
    return ends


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
        cls, defense: Defense, task: Task, fit: Fit, classes: np.ndarray, data: Any, old: np.ndarray
    ) -> "Defended":
        """It keeps the least of the training data with which it predicts as with all of it.

        `task` and `fit` are on the whole graph, of which the training saw the nodes `old`.
        """
        graph, backbone = task.graphs[0], fit.backbone or task.backbone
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
            "nodes": graph.num_nodes,
            "binary": is_binary(graph.features),
            "on_edges": list(per_edge(data)),
            "hops": None,
        }
        if not graph.has_features:
            recipe["degrees"] = torch.tensor(graph.degrees)
        if defense.traits.inputs.needs_new_nodes:  # a node's logits need only its old neighbours
            known = {"trusted": trusted.remembered(graph, old, data), "hops": 1, "binary": True}
            return cls(network, recipe | known)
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
                    return model._with_hops(data, backbone)
        return whole

    def _with_hops(self, data: Any, backbone: Backbone) -> "Defended":
        """A model that looks for its old nodes needs all of them, so it is not tried."""
        if not self._recipe.keys() & {"fingerprints", "degrees"}:
            with suppress(Exception):  # what needs the whole graph may fail in any way on a part
                self._recipe["hops"] = hops_needed(data, backbone.hops, self._logits, self._around)
        return self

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
        size = features.shape[0]
        if features.shape[1] != width:
            raise InputError(f"x has {features.shape[1]} features. This model takes {width}.")
        if not np.isfinite(features.data).all():
            raise InputError("x has NaN or infinite values. Replace them with numbers.")
        ends, weights = _checked_ends(data, size), data.edge_weight
        values = np.ones(ends.shape[1]) if weights is None else weights.detach().cpu().flatten()
        adjacency = simplified(sp.coo_array((values, tuple(ends)), (size, size)), "The graph")[0]
        labels, names = np.full(size, UNLABELLED), np.array(self.classes, str)
        graph = Graph(adjacency, features, labels, names, np.arange(size).astype(str), has_features)
        if "trusted" not in self._recipe:
            return graph
        return replace(
            graph, node_ids=trusted.old_indices(self._recipe["trusted"], graph, data).astype(str)
        )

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
        data = _edge_list(x, edge_index, edge_weight, attributes)
        # PyG's loaders mark what they sample with these two.
        is_sampled = "n_id" in data and "e_id" in data
        if is_sampled and self.hops is None and data.num_nodes < self._recipe.get("nodes", 0):
            raise InputError(_NEEDS_ALL)
        return self._logits(data)

    @property
    def hops(self) -> int | None:
        """A node's logits depend only on the nodes within so many hops, and the edges among them.

        None if they need the whole graph.
        """
        return self._recipe.get("hops")

    def score(
        self,
        nodes: Any,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        """The logits [n, C] of `nodes` in a whole graph, from only their `hops` if it has any."""
        data = _edge_list(x, edge_index, edge_weight, attributes)
        if self.hops is None or data.x is None:
            logits = self(data)
            return logits[subgraphs.positions(nodes, len(logits))]
        _checked_ends(data, data.num_nodes)
        return self._around(data, subgraphs.positions(nodes, data.num_nodes), self.hops)

    def score_subgraph(
        self,
        nodes: Any,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        hops: int,
        degrees: Tensor | np.ndarray | None = None,
        **attributes: Any,
    ) -> Tensor:
        """The logits [n, C] that `nodes` have in the whole graph, from a subgraph around them.

        Args:
            nodes: By their places in the subgraph.
            x: The subgraph, with `edge_index`, `edge_weight` and `attributes` as in a call.
            hops: How far it was fetched. It has every node that near, and every edge among them.
            degrees: Each of its nodes' number of neighbours in the whole graph. If they are given,
                a subgraph that lacks some that count is refused.
        """
        if "hops" not in self._recipe:
            raise InputError(
                "This file does not say how many hops a prediction needs. Give the whole graph to "
                "`score`, or defend and save the model again."
            )
        if self.hops is None:
            raise InputError(_NEEDS_ALL)
        if hops < self.hops:
            raise InputError(
                f"This model needs {self.hops} hops around each node, not {hops}. Fetch "
                "`model.hops` of them."
            )
        data = _edge_list(x, edge_index, edge_weight, attributes)
        graph = self._graph(data)
        nodes = subgraphs.positions(nodes, graph.num_nodes)
        if degrees is not None:
            subgraphs.check_complete(graph, nodes, self.hops, degrees)
        return self._around(data, nodes, self.hops, real=not self._recipe["binary"])

    def trusts(self, data: Any) -> np.ndarray | None:
        """[N] bool: the nodes whose prediction is frozen. None if its defense trusts none."""
        if "trusted" not in self._recipe:
            return None
        return self._graph(edge_list_of(data)[0]).node_ids != str(trusted.NEW)

    def with_ids(self, data: Any) -> Any:
        """With an `n_id`, by which it finds its trusted nodes whatever else then changes."""
        if "trusted" not in self._recipe or "n_id" in data:
            return data
        ids = trusted.old_ids(self._recipe["trusted"], self._graph(edge_list_of(data)[0]), data)
        data = copy.copy(data)
        data.n_id = ids.to(data.x.device)
        return data

    def _around(self, data: Any, nodes: np.ndarray, hops: int, *, real: bool = False) -> Tensor:
        """`real` says that the whole graph has features other than 0 and 1, if `data` does not."""
        data = subgraphs.unambiguous(data, {*self._recipe["on_edges"], *per_edge(data)})
        if "trusted" in self._recipe:  # in the part, their order would tell nothing
            data = self.with_ids(data)
            part, places = subgraphs.around(data, nodes, hops)
            return self._logits(part)[places]
        part, places = subgraphs.around(data, nodes, hops)
        if subgraphs.is_binary(part.x) and (real or not subgraphs.is_binary(data.x)):
            part = subgraphs.with_real_features(part)
        return self._logits(part)[places]

    def _logits(self, data: Any) -> Tensor:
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
        return bool(self.defense.traits.under_attack.reweighs or built_in)

    def as_victim(self, data: Any) -> tuple[DefendedVictim, Tensor]:
        """On `data`, for an attacker who knows it; and each node's place in the victim's graph."""
        data = edge_list_of(data)[0]
        task, fit, rank = self._trained(self._graph(data), data)
        split = Split(task.train, task.val, _NOBODY)
        victim = DefendedVictim(NodeInstance(task.graphs[0], split), self.defense, task)
        victim.trained = self.defense, self.defense.transfer(fit, task)
        return victim, rank

    def survives(
        self,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        """[N]: how many flips each prediction is proved to survive. It may be infinite, or −1."""
        victim, rank = self.as_victim(_edge_list(x, edge_index, edge_weight, attributes))
        if not (proof := victim.proof()):
            name = type(self.defense).__name__
            raise InputError(f"{name} has no certificate. Use LFRCertified or Smoothed.")
        return torch.as_tensor(proof.radii(rank.numpy()))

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
