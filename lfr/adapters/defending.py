"""Training on a caller's graph, and what the caller gets back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.adapters import subgraphs
from lfr.adapters.backbone import ModuleBackbone
from lfr.adapters.deployed import Defended
from lfr.adapters.graph import InputGraph
from lfr.adapters.model import ModelAdapter
from lfr.core.graph import UNLABELLED, Graph
from lfr.core.metrics import Metric
from lfr.defenses import Defense
from lfr.defenses.memory import fitting
from lfr.models import Backbone
from lfr.problems import ProblemInstance
from lfr.problems.base import PARTS
from lfr.problems.inductive import InductiveInstance
from lfr.robustness import DefendedVictim
from lfr.robustness.validation import Tuning
from lfr.runtime.resources import select_device
from lfr.spectrum.source import Spectra
from lfr.training import Fit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """Every figure is that of `model` on the caller's graph.

    Attributes:
        logits: [N, C], of the best validation epoch.
        predictions: [N], in the values of `data.y`.
        metric: What the training served, and what the next two are.
        val_accuracy: That metric on the validation nodes.
        test_accuracy: That metric on the test nodes; NaN without any.
        defense: With each `auto` settled.
        model: The trained model, in eval mode.
        data: A copy of the caller's, without the edges that the defense dropped.
        edge_scores: [E], one for each column of the caller's `edge_index`; higher is more trusted.
        notes: What had to be changed or left out. Each is also logged as a warning.
        chosen: What each `auto` became, as in `{"d": 10.0, "backbone.lr": 0.02}`.
    """

    logits: Tensor
    predictions: Tensor
    metric: Metric
    val_accuracy: float
    test_accuracy: float
    defense: Defense
    model: Any = field(default=None, repr=False)
    data: Any = None
    edge_scores: Any = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    chosen: dict[str, Any] = field(default_factory=dict)


def classes_of(given: InputGraph, adapter: ModelAdapter) -> tuple[Graph, np.ndarray]:
    return given.for_width(adapter.tried(adapter.sample).shape[1])


def on_its_subgraphs(backbone: Backbone, problem: InductiveInstance) -> Backbone:
    """A caller's module reads the attributes of the nodes and edges that each stage has."""
    if not isinstance(backbone, ModuleBackbone):
        return backbone
    stages = problem.training_nodes, problem.validation_nodes
    parts = tuple(subgraphs.around(backbone.adapter.sample, nodes, 0)[0] for nodes in stages)
    return backbone.model_copy(update={"parts": parts})


def victim_of(
    problem: ProblemInstance,
    defense: Defense,
    backbone: Backbone,
    seed: int,
    device: str,
    tuning: Tuning | None = None,
) -> DefendedVictim:
    where = select_device(device)
    task = problem.task(backbone, seed=seed, device=where, spectra=Spectra(where))
    return DefendedVictim(problem, fitting(defense, problem.graph, where), task, tuning=tuning)


def _on_whole_graph(victim: DefendedVictim) -> Fit:
    return victim.clean_fit


def deployed(victim: DefendedVictim, classes: np.ndarray, data: Any) -> Defended:
    problem = victim.problem
    old = (
        problem.training_nodes
        if isinstance(problem, InductiveInstance)
        else np.arange(data.num_nodes)
    )
    return Defended.of(
        victim.trained[0], victim.clean_test_task, _on_whole_graph(victim), classes, data, old
    )


def result_of(
    given: InputGraph,
    victim: DefendedVictim,
    model: nn.Module,
    logits: Tensor,
    classes: np.ndarray,
    notes: Sequence[str],
) -> Result:
    defense = victim.trained[0]
    fit = _on_whole_graph(victim)
    places = given.places
    on_host = logits.cpu()
    scores = defense.edge_scores(victim.clean_test_task, replace(fit, logits=on_host[None]))
    kept = fit.kept_edges[0] if fit.kept_edges else np.ones(len(scores), bool)
    cleaned = given.with_changes(given.data, np.append(kept, True)[places], np.zeros((0, 2), int))
    if victim.problem.is_inductive and not given.split_is_given:  # to tell which nodes are new
        for part in PARTS:
            mask = np.isin(np.arange(len(logits)), getattr(victim.problem.split, part))
            cleaned[f"{part}_mask"] = torch.as_tensor(mask, device=given.device)
    for note in (notes := (*notes, *fit.notes)):
        log.warning("%s", note)
    if logits.shape[1] > len(classes):  # the last column is an abstention
        classes = np.append(classes, UNLABELLED)
    return Result(
        logits.to(given.device),
        torch.as_tensor(classes, device=given.device)[logits.argmax(1).to(given.device)],
        victim.problem.metric,
        victim.problem.score(on_host, "val"),
        victim.problem.score(on_host),
        defense,
        model,
        given.inputs(cleaned),
        # The last place is that of self-loops, which no attacker made.
        torch.as_tensor(np.append(scores, scores.max(initial=0))[places]).float().to(given.device),
        (*given.doubts, *notes),
        victim.chosen(defense),
    )
