"""A trained backbone together with its defense, as one module that can be saved."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lfr.adapters import saved, subgraphs
from lfr.adapters.backbone import ModuleBackbone, ModuleNetwork
from lfr.adapters.known_nodes import (
    NEW,
    KnownNodes,
    Recognised,
    check_degrees,
    check_predictions,
    ids_of,
)
from lfr.adapters.needs import Code, Needs
from lfr.adapters.saved import Recipe
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import UNLABELLED, Graph, Split, digest
from lfr.core.protocol import Protocol
from lfr.data.cleaning import simplified
from lfr.defenses import Defense
from lfr.models import Backbone, Network
from lfr.models.layers import Initializer
from lfr.models.propagation import Adjacency, Propagation
from lfr.modules.attributes import VALUES_OF, declare_of_edges, pyg_data, subgraph, with_nodes
from lfr.modules.calling import Forward
from lfr.modules.inputs import Prepare
from lfr.modules.matrices import edge_list_of
from lfr.modules.wrappers import device_of, plain_copy, without_wrappers
from lfr.problems.node import NodeInstance
from lfr.robustness.defended import DefendedVictim
from lfr.runtime.randomness import generator
from lfr.training import Channel, Fit, Task

#: A node attribute that holds the old indices, once they are settled. It is not checked again.
SETTLED = "settled_n_id"
_NEEDS_ALL = (
    "This model does not say how many hops a prediction needs. It may depend on the whole graph, "
    "so give it the whole graph. For a module or a plug-in of your own, give `defend` its hops=."
)


def content_hash(graph: Graph) -> str:
    x = graph.features
    return graph.structure_digest + digest(x.indptr, x.indices, x.data)


def _checked_ends(data: Any, size: int) -> np.ndarray:
    ends = data.edge_index.cpu().numpy()
    if ends.min(initial=0) < 0 or ends.max(initial=0) >= size:
        raise InputError(f"edge_index must be [2, E], with indices below {size}.")
    return ends


def _is_binary(x: Tensor) -> bool:
    values = x if x.layout == torch.strided else x.to_sparse_coo().coalesce().values()
    blocks = values.detach().split(256)  # a block stays in the cache, and one other value ends it
    return all(torch.equal(rows * rows, rows) for rows in blocks)


class _Learned(Propagation):
    """Stands for a trained operator, of which a prediction needs only the parameters."""

    def __init__(self, learned: dict[str, Any]) -> None:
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

    Every method also takes a whole `Data` as `x`. `attributes` are what else your own module reads
    of it. The defense judges pairs of nodes, and takes an edge of weight 0 as absent. The logits
    have no gradient. `classes[c]` is the label that column c stands for.
    """

    def __init__(self, network: nn.Module, recipe: Recipe, code: Code) -> None:
        super().__init__()
        self.network = network
        self._code = code
        self.set_extra_state(recipe)
        self.eval()

    def get_extra_state(self) -> Recipe:
        return self._recipe

    def set_extra_state(self, state: Recipe) -> None:
        self._recipe = state
        self.classes = state["classes"]
        self.metric = state["metric"]
        self.defense = saved.restored(Defense, state["defense"])
        self._needs = Needs(**state["needs"])
        self._known: KnownNodes | None = None
        if "known_nodes" in state:
            frozen = self.defense.traits.inputs.needs_new_nodes
            self._known = KnownNodes.from_table(state["known_nodes"], frozen=frozen)

    @property
    def hops(self) -> int | None:
        """A node's logits depend only on the nodes within so many hops, and the edges among them.

        None if they need the whole graph.
        """
        return self._recipe["hops"]

    @property
    def attributes(self) -> list[str]:
        """What else of a `Data` your own module reads. A call should bring them."""
        return self._needs.varying

    @property
    def reweighs(self) -> bool:
        backbone = self._recipe["backbone"]
        built_in = backbone["class"] and saved.restored(Backbone, backbone).reweighs
        return bool(self.defense.traits.under_attack.reweighs or built_in)

    def _data(
        self,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Any:
        """The arguments of a call, as an edge list with its attributes."""
        if torch.jit.is_tracing():
            raise InputError(
                "A defended model cannot be traced: its defense runs outside torch, so the trace "
                "would return this graph's logits for every graph. Use model.save and api.load."
            )
        if not hasattr(x, "to_dict"):
            x = pyg_data(x=x, edge_index=edge_index, edge_weight=edge_weight, **attributes)
        data = edge_list_of(x)[0]
        declare_of_edges(data, self._recipe["on_edges"])
        return data

    def _features(self, x: Tensor | None) -> sp.csr_array:
        width = self._recipe["features"]
        if x is None and self._recipe["has_features"]:
            raise InputError(f"This model takes {width} features for each node. Give them as x.")
        if x is None:
            return sp.eye_array(width, format="csr", dtype=np.float32)
        features = sp.csr_array(x.detach().cpu().to_dense().float().reshape(len(x), -1).numpy())
        if features.shape[1] != width:
            raise InputError(f"x has {features.shape[1]} features. This model takes {width}.")
        if not np.isfinite(features.data).all():
            raise InputError("x has NaN or infinite values. Replace them with numbers.")
        return features

    def graph_of(self, data: Any) -> Graph:
        """The graph that the defense sees in `data`."""
        data = self._data(data)
        features = self._features(data.x)
        size = features.shape[0]
        ends = _checked_ends(data, size)
        weights = data.edge_weight
        values = np.ones(ends.shape[1]) if weights is None else weights.detach().cpu().flatten()
        adjacency = simplified(sp.coo_array((values, tuple(ends)), (size, size)), "The graph")[0]
        labels = np.full(size, UNLABELLED)
        names = np.array(self.classes, str)
        ids = np.arange(size).astype(str)
        return Graph(adjacency, features, labels, names, ids, self._recipe["has_features"])

    def _recognise(self, graph: Graph, data: Any) -> Recognised:
        if "degrees" in self._recipe:
            check_degrees(self._recipe["degrees"].cpu().numpy(), graph)
        if self._known is None:
            return Recognised.surely(np.arange(graph.num_nodes))
        if SETTLED in data:
            return Recognised.surely(data[SETTLED].cpu().numpy().clip(min=NEW))
        return self._known.recognise(graph, ids_of(data, graph.num_nodes))

    def recognise(self, data: Any) -> Recognised | None:
        """Which of its old nodes each node of `data` is. None if that does not matter to it."""
        return self._recognise(self.graph_of(data), data) if self._known else None

    def trusts(self, data: Any) -> np.ndarray | None:
        """[N] bool: the nodes whose prediction is frozen. None if its defense trusts none."""
        if self._known is None or not self._known.frozen:
            return None
        return self._known.is_needed(self._recognise(self.graph_of(data), data).old_indices)

    def _trained(self, graph: Graph, data: Any) -> tuple[Task, Fit, Tensor]:
        """As after the training, but on `graph` with its old nodes put first, in their old order.

        Also gives each node's place in that order.
        """
        recipe = self._recipe
        size = graph.num_nodes
        old_indices = self._recognise(graph, data).old_indices
        order = np.argsort(np.where(old_indices == NEW, np.inf, old_indices), kind="stable")
        old_indices = old_indices[order]
        if (order != np.arange(size)).any():
            graph = graph.subgraph(order)
        labels = np.full(size, UNLABELLED)
        stages = {"train": np.zeros(0, np.int64), "val": np.zeros(0, np.int64)}
        for stage, table in recipe.get("labels", {}).items():
            nodes, classes = table.cpu().numpy()
            is_here = np.isin(nodes, old_indices)
            stages[stage] = old_indices[old_indices != NEW].searchsorted(nodes[is_here])
            labels[stages[stage]] = classes[is_here]
        if self._known:
            if "logits" in recipe and (old_indices != NEW).sum() < len(self._known.ids):
                raise InputError("This model needs all its old nodes. Give them in their order.")
            graph = replace(graph, node_ids=old_indices.astype(str))  # a defense goes by these
        graph = replace(graph, labels=labels)
        backbone: Backbone
        network = self.network
        if isinstance(network, Network):
            backbone = saved.restored(Backbone, recipe["backbone"])
        else:
            sample = self._needs.sample(graph, data, order)
            runner = self._needs.runner(network, sample, len(self.classes), self._code)
            backbone = ModuleBackbone(runner=runner, **recipe["backbone"]["settings"])
            network = ModuleNetwork(runner, 0, own_edges=self._needs.own_edges)
        task = Task(
            [graph],
            stages["train"],
            stages["val"],
            backbone,
            Protocol(**recipe.get("protocol", {})),
            seed=recipe["seed"],
            device=device_of(self.network),
            all_rows=True,
            metric=self.metric,
        )
        logits = recipe.get("logits", torch.zeros(1, size, len(self.classes)))
        channel = Channel(network, _Learned(recipe["operator"]))
        fit = Fit(logits, [float("nan")], channel, {}, None, recipe["trainings"])
        return task, fit, torch.as_tensor(np.argsort(order))

    def _logits(self, data: Any) -> Tensor:
        recipe = self._recipe
        graph = self.graph_of(data)
        try:
            if "only_there" in recipe:
                raise Skipped(recipe["only_there"])
            task, fit, rank = self._trained(graph, data)
            with torch.enable_grad():  # a defense's `fit` may be repeated, and may need it
                logits = self.defense.transfer(fit, task).logits[0][rank]
        except Skipped as reason:
            if content_hash(graph) != recipe.get("graph"):
                raise InputError(
                    f"This model predicts only on the graph that it was trained on: {reason}."
                ) from None
            logits = recipe["logits"][0]
        if "predicted" in recipe:
            check_predictions(recipe["predicted"].cpu().numpy(), logits)
        return logits.to(data.edge_index.device, copy=True)

    def forward(
        self,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        data = self._data(x, edge_index, edge_weight, **attributes)
        is_sampled = "n_id" in data and "e_id" in data  # PyG's loaders add these two
        if is_sampled and self.hops is None and data.num_nodes < self._recipe["nodes"]:
            raise InputError(_NEEDS_ALL)
        return self._logits(data)

    def _around(self, data: Any, nodes: np.ndarray, hops: int, *, is_whole: bool) -> Tensor:
        """The logits of `nodes`, from only the nodes within `hops`."""
        inside = subgraphs.within(_checked_ends(data, data.num_nodes), data.num_nodes, nodes, hops)
        places = np.flatnonzero(inside)
        part = subgraph(data, inside)
        if self._known and SETTLED not in part:
            old_indices = None
            if is_whole:
                ids = ids_of(part, len(places))
                old_indices = self._known.in_part(self.graph_of(part), ids, places)
            if old_indices is None:
                old_indices = self._recognise(self.graph_of(data), data).old_indices[places]
            part[SETTLED] = torch.as_tensor(old_indices)
        # A defense may choose its measure by whether all features are binary, as Jaccard does.
        seems_binary = not self.defense.traits.inputs.ignores_features and _is_binary(part.x)
        if seems_binary and not ((is_whole or self._recipe["binary"]) and _is_binary(data.x)):
            part.x = part.x.float()
            part = with_nodes(part, sp.csr_array(np.full((1, self._recipe["features"]), 0.5)))
        return self._logits(part)[places.searchsorted(nodes)]

    def score(
        self,
        nodes: Any,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        """The logits [n, C] of `nodes` in a whole graph, from only their `hops` if it has any."""
        data = self._data(x, edge_index, edge_weight, **attributes)
        if self.hops is None or data.x is None:
            logits = self(data)
            return logits[subgraphs.positions(nodes, len(logits))]
        nodes = subgraphs.positions(nodes, data.num_nodes)
        return self._around(data, nodes, self.hops, is_whole=True)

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
        if self.hops is None:
            raise InputError(_NEEDS_ALL)
        if hops < self.hops:
            raise InputError(
                f"This model needs {self.hops} hops around each node, not {hops}. Fetch "
                "`model.hops` of them."
            )
        data = self._data(x, edge_index, edge_weight, **attributes)
        graph = self.graph_of(data)
        nodes = subgraphs.positions(nodes, graph.num_nodes)
        if degrees is not None:
            subgraphs.check_complete(graph, nodes, self.hops, degrees)
        return self._around(data, nodes, self.hops, is_whole=False)

    def as_victim(self, data: Any, scored: ArrayLike = ()) -> tuple[DefendedVictim, Tensor]:
        """On `data`, for an attacker who knows it; and each node's place in the victim's graph."""
        data = self._data(data)
        task, fit, rank = self._trained(self.graph_of(data), data)
        split = Split(task.train, task.val, rank.numpy()[np.asarray(scored, np.int64)])
        victim = DefendedVictim(NodeInstance(task.graphs[0], split), self.defense, task)
        victim.trained = self.defense, self.defense.transfer(fit, task)
        return victim, rank

    def why_uncertified(self) -> str:
        """Why it has no certificate. It is empty if it has one."""
        if not self.defense.certificate():
            name = type(self.defense).__name__
            return f"{name} has no certificate. Use LFRCertified or Smoothed."
        read = {name.removeprefix(VALUES_OF) for name in self._recipe["on_edges"]}
        read &= {*self.attributes}
        if read:
            return f"There is no certificate, as a flip also changes the edges' {min(read)}."
        return ""

    def survives(
        self,
        x: Any,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        """[N]: how many flips each prediction is proved to survive. It may be infinite, or −1."""
        if self.why_uncertified():
            raise InputError(self.why_uncertified())
        data = self._data(x, edge_index, edge_weight, **attributes)
        graph = self.graph_of(data)
        victim, rank = self.as_victim(data)
        proof = victim.proof()
        assert proof
        radii = proof.radii(rank.numpy())
        # One flip can hide who such a node is, and so take its vote from its new neighbours.
        by_edges = self._recognise(graph, data).by_edges
        if by_edges.any():
            is_exposed = (graph.adjacency @ by_edges > 0) & (self.trusts(data) == 0)
            radii[by_edges | is_exposed] = 0
        return torch.as_tensor(radii)

    def save(self, path: str | Path) -> None:
        """Tensors and plain values only. Labels and logits are there if the defense needs them."""
        saved.write(self.state_dict(), path)


def load(
    path: str | Path,
    model: nn.Module | None = None,
    *,
    prepare: Prepare | None = None,
    forward: Forward | None = None,
) -> Defended:
    """What `Defended.save` wrote, on the CPU. Nothing in the file is run.

    Args:
        path: The file.
        model: If your own module was defended, one of the same shape. It is copied.
        prepare: The function that `defend` was given, if it was given one.
        forward: Likewise.
    """
    return from_state(saved.read(path), path, model, Code(prepare, forward))


def from_state(
    state: dict[str, Any],
    path: str | Path,
    model: nn.Module | None = None,
    code: Code | None = None,
) -> Defended:
    """`load`, from what `saved.read` found at `path`."""
    code = code or Code()
    recipe = state[saved.RECIPE]
    if recipe["backbone"]["class"]:
        backbone = saved.restored(Backbone, recipe["backbone"])
        init = Initializer(generator(0, "any"), 1)
        network: nn.Module = backbone.build(recipe["features"], len(recipe["classes"]), init)
    elif model is None:
        raise InputError(f"{path} holds weights for your own module. Pass one: load(path, model).")
    else:
        network = plain_copy(model).cpu()
    needs = Needs(**recipe["needs"])
    if needs.has_prepare != bool(code.prepare):
        advice = "Leave prepare= out" if code.prepare else "Pass it: load(path, model, prepare=...)"
        raise InputError(
            f"{path} was trained {'without' if code.prepare else 'with'} `prepare`. {advice}."
        )
    if needs.has_forward and not code.forward:
        raise InputError(f"{path} was trained with `forward`. Use load(path, model, forward=...).")
    defended = Defended(network, recipe, code)
    names = defended.state_dict().keys()
    try:
        defended.load_state_dict(
            {name if name in names else without_wrappers(name): state[name] for name in state}
        )
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} does not fit this module: {cause}. Pass the right one."
        ) from error
    return defended
