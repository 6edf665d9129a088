"""Training on a caller's graph, and what the caller gets back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lfr.adapters.backbone import ModuleBackbone, has_one_way_edges
from lfr.adapters.graph import InputGraph, pair_codes
from lfr.adapters.labels import check_reads_no_labels
from lfr.adapters.victim import runner_for
from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED
from lfr.core.metrics import Metric
from lfr.defenses import Defense
from lfr.defenses.memory import fitting
from lfr.models import Backbone
from lfr.modules.attributes import subgraph
from lfr.modules.checks import check_call, check_follows_edges, is_needed
from lfr.modules.new_edges import EDGE_TYPE_NAMES, NODE_TYPE_NAMES, NewEdges
from lfr.modules.runner import Contract, ModuleRunner
from lfr.problems import ProblemInstance
from lfr.problems.base import PARTS
from lfr.problems.inductive import InductiveInstance
from lfr.robustness import DefendedVictim
from lfr.robustness.validation import Tuning
from lfr.runtime.resources import select_device
from lfr.spectrum.source import Spectra

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """Every result is that of `model` on the caller's graph.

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


def runner_to_train(
    module: Any, given: InputGraph, sample: Any, contract: Contract
) -> tuple[ModuleRunner, list[str]]:
    """A checked copy of the caller's module, and notes on how it is called."""
    runner = runner_for(module, given, sample, replace(contract, widths=given.widths))
    notes = check_call(runner)
    check_reads_no_labels(runner, given)
    return runner, notes


def module_backbone(
    runner: ModuleRunner, given: InputGraph, defense: Defense, **training: Any
) -> ModuleBackbone:
    """The module keeps its own edges where they have directions, or types that it reads."""
    check_follows_edges(runner)
    sample = runner.sample
    is_directed = has_one_way_edges(sample) and not runner.ignores_edges
    if is_directed and not defense.keeps_direction:
        raise InputError(
            f"The graph has one-way edges, and {type(defense).__name__} has a meaning only on "
            "undirected ones. Choose a defense that drops or weighs edges, such as Jaccard, or "
            "LFR. If the direction does not matter, apply PyG's ToUndirected() first."
        )
    for name in {*NODE_TYPE_NAMES, *EDGE_TYPE_NAMES} & {*sample.keys()}:
        if not is_needed(runner, name):  # then a deployed model is not given it either
            del sample[name]
    runner = runner.on(sample)
    is_typed = NewEdges(sample).joinable is not None
    return ModuleBackbone(runner=runner, own_edges=is_directed or is_typed, **training)


def on_its_stages(backbone: Backbone, problem: InductiveInstance) -> Backbone:
    """A caller's module reads the attributes of the nodes and edges that each stage has."""
    if not isinstance(backbone, ModuleBackbone):
        return backbone
    everyone = np.arange(problem.graph.num_nodes)
    stages = [
        subgraph(backbone.runner.sample, np.isin(everyone, nodes))
        for nodes in (problem.training_nodes, problem.validation_nodes)
    ]
    return backbone.model_copy(update={"stages": tuple(stages)})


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


def result_of(
    given: InputGraph,
    victim: DefendedVictim,
    model: nn.Module,
    logits: Tensor,
    classes: np.ndarray,
    notes: Sequence[str],
) -> Result:
    defense = victim.trained[0]
    problem = victim.problem
    device = given.device
    fit = victim.clean_fit
    on_host = logits.cpu()
    pairs = problem.graph.edges
    dropped = pairs[~fit.kept_edges[0]] if fit.kept_edges else pairs[:0]
    cleaned = given.with_changes(given.data, dropped, pairs[:0])
    if problem.is_inductive and not len(given.given_splits):  # to tell which nodes are new
        for part in PARTS:
            mask = np.isin(np.arange(len(logits)), getattr(problem.split, part))
            cleaned[f"{part}_mask"] = torch.as_tensor(mask, device=device)
    # An edge that the defense did not see, such as a self-loop, has the place -1 and the top score.
    scores = defense.edge_scores(victim.clean_test_task, replace(fit, logits=on_host[None]))
    places = pd.Index(pair_codes(pairs)).get_indexer(pd.Index(given.edge_codes))
    edge_scores = np.append(scores, scores.max(initial=0))[places]
    notes = [*notes, *fit.notes]
    if len(given.given_splits) > 1:
        notes.append(f"The data has {len(given.given_splits)} splits. split_seed= chose one.")
    for note in notes:
        log.warning("%s", note)
    if logits.shape[1] > len(classes):  # the last column is an abstention
        classes = np.append(classes, UNLABELLED)
    return Result(
        logits=logits.to(device),
        predictions=torch.as_tensor(classes[on_host.argmax(1).numpy()], device=device),
        metric=problem.metric,
        val_accuracy=problem.score(on_host, "val"),
        test_accuracy=problem.score(on_host),
        defense=defense,
        model=model,
        data=given.inputs(cleaned),
        edge_scores=torch.as_tensor(edge_scores).float().to(device),
        notes=(*given.warnings, *notes),
        chosen=victim.chosen(defense),
    )
