"""What `export=true` keeps of the inside of a cell: its history, its model and their outputs.

It runs after the cell has been scored. What a cell cannot give is kept as the reason why not.
"""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lfr.adapters.graph import InputGraph
from lfr.adapters.packing import deployed
from lfr.core.errors import InputError, Skipped, first_line
from lfr.core.graph import Graph, Split
from lfr.data.matrices import write_graph
from lfr.defenses.base import trained_operator
from lfr.experiment.cell import Cell
from lfr.models import Network
from lfr.models.layers import Features
from lfr.modules.attributes import pyg_data
from lfr.numerics.agreement import agree
from lfr.problems.base import PARTS
from lfr.robustness import Assessment, DefendedVictim
from lfr.runtime.cache import Arrays
from lfr.runtime.files import atomic, write_csv

log = logging.getLogger(__name__)

HISTORY = "history.csv"
MODEL = "model.pt"
ARRAYS = "inside.npz"
#: The prefix of the attack's arrays in `ARRAYS`.
ATTACK = "attack."

ONE_FOR_EACH_TARGET = (
    "each target has a training of its own. To repeat one, give `attacked_at(target)` to "
    "api.defend. Or use attack.mode=evasion"
)
ON_MANY_GRAPHS = "each target has a graph of its own, which `attacked_at(target)` gives"
NO_HIDDEN_LAYER = "its network has no hidden layer, or shows none by `last_hidden`"
NOT_OF_NODES = "it does not classify nodes. predictions.csv has each link's or graph's prediction"


def as_data(graph: Graph, split: Split | None = None) -> Any:
    """The graph as PyG's `Data`. A split of links becomes `edge_label_index`, for its test."""
    data = pyg_data(edge_index=graph.edge_index(), num_nodes=graph.num_nodes)
    if graph.has_features:
        data.x = torch.as_tensor(graph.features.toarray())
    if split is None:
        return data
    data.y = torch.tensor(graph.labels)
    data.node_ids = graph.node_ids.tolist()
    if graph.batch is not None:
        data.batch = torch.tensor(graph.batch)
    if split.test.ndim == 2:
        data.edge_label_index = torch.tensor(split.test.T)
        data.edge_label = (torch.arange(len(split.test)) < len(split.test) // 2).float()
        return data
    for part in PARTS:
        mask = np.isin(np.arange(graph.num_nodes), getattr(split, part))
        data[f"{part}_mask"] = torch.as_tensor(mask)
    return data


def _as_given(graph: Graph) -> InputGraph:
    """Read in silence: the command has already described its data."""
    logging.disable(logging.WARNING)
    try:
        return InputGraph(as_data(graph), training=False, labelled=False)
    finally:
        logging.disable(logging.NOTSET)


class _Inside:
    """The one model that a cell scored. Each public method raises `Skipped` if it has no answer."""

    def __init__(self, cell: Cell, result: Assessment, victim: DefendedVictim) -> None:
        self._cell = cell
        self._result = result
        self._victim = victim
        self._tested = cell.graph
        if not result.attacked.targets:
            self._tested = result.attacked.flips[0].apply(cell.graph)

    def _trained(self) -> DefendedVictim:
        """A victim whose clean graph is the one that the model was trained on."""
        victim = self._victim
        if not self._cell.attack.evasion:
            if self._result.attacked.targets:
                raise Skipped(ONE_FOR_EACH_TARGET)
            task, defense, fit = victim.refits[self._result.attacked.flips[0]]
            victim = DefendedVictim(replace(victim.problem, graph=self._tested), defense, task)
            victim.trained = defense, fit
        for weight, scored in victim.trained[1].scored_weights:
            weight.detach().copy_(scored)
        return victim

    def history(self, path: Path) -> None:
        history = self._trained().trained[1].history
        if history is None:
            raise Skipped(
                "its defense does not train by `lfr.training.train`, or it resumed a training "
                "that began without export=true"
            )
        write_csv(path, history.frame())

    def model(self, path: Path) -> None:
        if self._cell.problem.kind != "node":
            raise Skipped(NOT_OF_NODES)
        victim = self._trained()
        graph = victim.problem.graph
        model = deployed(victim, _as_given(graph), np.arange(graph.num_classes), None)[0]
        expected = victim.logits() if self._result.attacked.targets else self._result.logits
        if not agree(model(as_data(self._tested))[: len(expected)], expected):
            raise Skipped("saved by itself, the model would not give this cell's logits")
        model.save(path)

    def logits(self) -> np.ndarray:
        if self._cell.problem.kind != "node":
            raise Skipped(NOT_OF_NODES)
        logits = self._result.logits.numpy()
        targets = self._result.attacked.targets
        if not targets:
            return logits
        by_node = np.full((self._cell.graph.num_nodes, logits.shape[1]), np.nan, logits.dtype)
        by_node[targets] = logits
        return by_node

    @torch.no_grad()
    def embeddings(self) -> np.ndarray:
        victim = self._trained()
        if self._result.attacked.targets:
            raise Skipped(ON_MANY_GRAPHS)
        defense, fit = victim.trained
        network = fit.channel.network
        if type(network).last_hidden is Network.last_hidden:
            raise Skipped(NO_HIDDEN_LAYER)
        operator = fit.channel.propagation
        if self._cell.attack.evasion or victim.problem.is_inductive:
            task = victim.problem.for_testing(victim.clean_test_task, self._tested)
            operator = trained_operator(defense, fit, task)
        x = Features(self._tested.features, 1, victim.device)
        expected = self._result.logits
        logits = network(x, operator)[0, : len(expected)]
        if logits.shape != expected.shape or not agree(logits, expected):
            raise Skipped(f"no single pass of its network gives {type(defense).__name__}'s logits")
        hidden = network.last_hidden(x, operator)
        if hidden is None:
            raise Skipped(NO_HIDDEN_LAYER)
        return hidden[0, : len(expected)].cpu().numpy()


def export_inside(
    cell: Cell, result: Assessment, victim: DefendedVictim, folder: Path
) -> list[str]:
    """Write those of the three files that the cell has, and return their names."""
    inside = _Inside(cell, result, victim)
    missing: dict[str, str] = {}

    def attempt(name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return compute(*arguments)
        except OSError:
            raise
        except Exception as error:  # a plug-in may fail in any way here, and its row still holds
            log.debug("%s has no %s", cell, name, exc_info=True)
            is_ours = isinstance(error, Skipped | InputError)
            missing[name] = str(error) if is_ours else first_line(error)
            return None

    files = {"history": HISTORY, "model": MODEL}
    for name, file in files.items():
        attempt(name, getattr(inside, name), folder / file)
    outputs = {name: attempt(name, getattr(inside, name)) for name in ("logits", "embeddings")}
    arrays: Arrays = {name: values for name, values in outputs.items() if name not in missing}
    arrays |= {part: getattr(cell.split, part) for part in PARTS}
    arrays |= {ATTACK + name: values for name, values in result.attacked.as_arrays().items()}
    if cell.graph.batch is not None:
        arrays["batch"] = cell.graph.batch
    with atomic(folder / ARRAYS) as archive:
        write_graph(cell.graph, archive, compressed=True, missing=json.dumps(missing), **arrays)
    return [ARRAYS, *(file for name, file in files.items() if name not in missing)]
