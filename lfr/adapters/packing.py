"""From a trained victim to one `Defended` module. What its defense declares is checked."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.adapters import saved, subgraphs
from lfr.adapters.backbone import ModuleBackbone
from lfr.adapters.deployed import SETTLED, Defended, content_hash
from lfr.adapters.graph import InputGraph
from lfr.adapters.known_nodes import KnownNodes, ids_of
from lfr.adapters.labels import check_reads_no_labels
from lfr.adapters.needs import Code, Needs
from lfr.core.errors import Skipped
from lfr.modules.attributes import of_edges
from lfr.numerics.similarity import is_binary
from lfr.problems.inductive import InductiveInstance
from lfr.robustness import DefendedVictim

EVERYTHING = ("train", "val", "logits")


class _Packer:
    """Makes modules that share the trained network, and remember more or less of its training."""

    def __init__(self, victim: DefendedVictim, given: InputGraph, classes: np.ndarray) -> None:
        self._victim = victim
        defense, fit = victim.trained
        task = victim.clean_test_task
        graph = task.graphs[0]
        self.backbone = backbone = fit.backbone or task.backbone
        self._network: nn.Module = fit.channel.network
        self._code = Code()
        self._recipe = saved.Recipe(
            format=saved.FORMAT,
            defense=saved.described(defense),
            backbone=saved.described(backbone),
            needs={},
            operator=dict(fit.channel.propagation.state_dict()),
            trainings=fit.trainings,
            seed=task.seed,
            metric=task.metric,
            classes=classes.tolist(),
            hops=None,
            nodes=graph.num_nodes,
            features=graph.num_features,
            has_features=graph.has_features,
            binary=is_binary(graph.features),
            on_edges=list(of_edges(given.data)),
        )
        if task.protocol.identity():
            self._recipe["protocol"] = task.protocol.identity()
        if not graph.has_features:
            self._recipe["degrees"] = torch.tensor(graph.degrees)
        if isinstance(backbone, ModuleBackbone):
            self._network = self._network.get_submodule("model")
            runner = backbone.runner.on(backbone.runner.sample, self._network)
            check_reads_no_labels(runner, given)  # weights that began at 0 may have hidden it
            self._code = Code(given.inputs.prepare, runner.contract.forward)
            self._recipe["backbone"]["class"] = None
            self._recipe["needs"] = asdict(Needs.of(runner, own_edges=backbone.own_edges))

    def module(self, remembers: Sequence[str], data: Any = None, **more: Any) -> Defended:
        """See `Defense.remembers`. `data` may have the nodes' ids. `more` goes into the recipe."""
        victim = self._victim
        task = self._victim.clean_test_task
        graph = task.graphs[0]
        stages = {stage: getattr(task, stage) for stage in ("train", "val") if stage in remembers}
        needed = list(stages.values())
        if stages:
            more["labels"] = {
                s: torch.tensor(np.stack([n, graph.labels[n]])) for s, n in stages.items()
            }
        if "logits" in remembers:
            more |= {"logits": victim.clean_fit.logits, "graph": content_hash(graph)}
            needed.append(np.arange(graph.num_nodes))
        if victim.defense.traits.inputs.needs_new_nodes:
            trusted = np.arange(graph.num_nodes)
            if isinstance(victim.problem, InductiveInstance):
                trusted = victim.problem.training_nodes
            needed.append(trusted)
        if needed:
            ids = None if data is None else ids_of(data, graph.num_nodes)
            more["known_nodes"] = KnownNodes.table(graph, ids, np.concatenate(needed))
        recipe: Any = {**self._recipe, **more}
        return Defended(self._network, recipe, self._code)


def _logits_on(model: Defended, data: Any) -> Tensor:
    """Raises `Skipped` if the defense predicts on no other graph than its own."""
    return model.as_victim(data)[0].trained[1].logits


def deployed(
    victim: DefendedVictim, given: InputGraph, classes: np.ndarray, hops: int | None
) -> tuple[Defended, list[str]]:
    """The trained model as one module, and notes. `hops` are the caller's."""
    packer = _Packer(victim, given, classes)
    defense = victim.trained[0]
    other = given.flipped(given.trial_flips())
    other[SETTLED] = torch.arange(given.graph.num_nodes)
    notes = []
    is_enough = False
    try:
        expected = _logits_on(packer.module(EVERYTHING), other)
    except Skipped as reason:
        model = packer.module(["logits"], only_there=str(reason))
    else:
        with suppress(Exception):  # a defense that needs more may fail in any way without it
            logits = _logits_on(packer.module(defense.remembers), other)
            is_enough = torch.allclose(logits, expected, atol=1e-4)
        model = packer.module(defense.remembers if is_enough else EVERYTHING, given.data)
        if not is_enough:
            notes.append(
                f"{type(defense).__name__} predicts with more than its `remembers` states, so the "
                "model keeps all known labels and its logits, and needs all its old nodes."
            )
    stated = defense.receptive_field(packer.backbone) if hops is None else hops
    if stated is not None and given.graph.has_features:
        local = copy.copy(model)
        local.set_extra_state(model.get_extra_state() | {"hops": stated})
        if subgraphs.are_enough(given, local, local.score):
            return local, notes
    if hops is not None:
        raise subgraphs.too_few(hops)
    return model, notes
