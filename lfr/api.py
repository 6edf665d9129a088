"""Audit, attack and defend on a PyG `Data`, with no Hydra and no store.

`data` needs `edge_index` [2, E] and labels `y`, and may have `x` [N, F] and `edge_weight` [E]. With
`train_mask` and `val_mask` it keeps its split, and `split_seed` chooses among several. Any other
gets a stratified 10/10/80, drawn from `split_seed`. Wrong input raises `InputError`.

A flip is a pair of nodes. It removes every edge between them, or else adds one in each direction,
of weight 1. A rate is a budget of flips, as a share of the pairs that are joined, rounded down.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.attacks import Attack, GlobalAttack, NoAttack, TargetedAttack
from lfr.attacks.base import RatedAttack
from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.defenses import LFR, Defense, NoDefense
from lfr.models import GCN, Backbone
from lfr.models.foreign import Foreign
from lfr.models.messages import clear_caches
from lfr.problems import Problem
from lfr.robustness import Assessment, DefendedVictim, Threat, Victim, assess
from lfr.robustness.assessment import find_flips
from lfr.robustness.audit import Audit, audit
from lfr.robustness.caller import CallerGraph
from lfr.robustness.deployed import Defended, load, simple_data
from lfr.robustness.given import GivenModel
from lfr.robustness.given_data import question_of
from lfr.robustness.own_model import ModelVictim, Train, steady
from lfr.robustness.suite import Suite, member_of
from lfr.runtime.resources import select_device
from lfr.spectrum.source import Spectra
from lfr.training import Task

__all__ = [
    "Audit",
    "Defended",
    "Result",
    "attack",
    "co_train",
    "defend",
    "evaluate",
    "load",
    "score",
]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """Every figure is that of `model` on the caller's graph.

    Attributes:
        logits: [N, C], of the best validation epoch.
        predictions: [N], in the values of `data.y`.
        val_accuracy: On the validation nodes.
        test_accuracy: On the test nodes; NaN without any.
        defense: With each `auto` settled.
        model: The trained model, in eval mode.
        data: A copy of the caller's, without the edges that the defense dropped.
        edge_scores: [E], one for each column of the caller's `edge_index`; higher is more trusted.
        notes: What had to be changed or left out. Each is also logged as a warning.
    """

    logits: Tensor
    predictions: Tensor
    val_accuracy: float
    test_accuracy: float
    defense: Defense
    model: Any = field(default=None, repr=False)
    data: Any = None
    edge_scores: Any = field(default=None, repr=False)
    notes: tuple[str, ...] = ()


def evaluate(
    model: nn.Module,
    data: Any,
    rates: Sequence[float] = (0.05, 0.1),
    *,
    targets: Sequence[int] | Tensor | None = None,
    train: Train | None = None,
    attacks: Sequence[RatedAttack] | None = None,
    effort: float = 1.0,
    seed: int = 0,
    split_seed: int = 0,
    progress: bool = True,
) -> Audit:
    """Find how far flipped edges can lower a trained model's accuracy. The model is not changed.

    The attacker knows the weights and the scored nodes' labels. What is found is an upper bound on
    the worst case, and no certificate. The work is done on the model's device, on the whole graph.

    Args:
        model: Called as `model(x, edge_index)` or `model(data)`, with `edge_weight` and `edge_attr`
            if it takes them and `data` has them. It returns logits or (log-)probabilities [N, C],
            alone or in a tuple.
        data: The clean graph. A `test_mask` alone is enough of a split.
        rates: The budgets, each from 0 to 1.
        targets: The nodes to attack and score, as indices or a mask, in place of the test nodes.
        train: A function from a `Data` to a model trained on it. With it, the audit is of
            poisoning: every accuracy is that of a model which it trained on the flipped graph.
        attacks: Attacks to run at each rate in place of the suite, beside the random control.
        effort: Scales the steps of the suite's attacks. Less is quicker, and flatters the model.
        seed: Of the attacks, and of torch while `train` runs.
        split_seed: See the module.
        progress: Whether to show a bar on standard error.
    """
    rates = sorted({float(rate) for rate in np.ravel(rates)})
    if not rates or not all(0 <= rate <= 1 for rate in rates):
        raise InputError("Give rates as shares of the edges, from 0 to 1, as in rates=[0.05, 0.1].")
    caller, notes = CallerGraph(data, split_seed, only_scoring=True), []
    victim = ModelVictim(
        model, caller, None if targets is None else caller.nodes(targets), train, seed
    )
    if not len(victim.split.test):
        raise InputError(
            "There is no labelled test node to score. Set data.test_mask, or targets=."
        )
    if targets is None and not caller.split_is_given:
        notes.append(
            "The data has no masks, so a random 80 % of the nodes are scored, perhaps with some "
            "that the model was trained on. Set data.test_mask."
        )
    mode: Any = "evasion" if train is None else "poisoning"
    suite = [
        m for rate in rates for m in Suite(rate=rate, mode=mode, effort=effort).members(victim)
    ]
    if attacks is not None:
        suite = [member for member in suite if member.name == "random"]
        suite += [member_of(method, rate) for rate in rates for method in attacks]
    with torch.enable_grad():
        return audit(
            victim, suite, Threat(train is None, seed=seed), victim.classes, notes, progress
        )


def attack(
    data: Any,
    method: Attack,
    *,
    target: int | None = None,
    split_seed: int = 0,
    device: str = "auto",
    model: nn.Module | None = None,
) -> Any:
    """A copy of `data` with the attack's flips made, and listed in its `flips` [P, 2].

    Every other edge keeps its direction, its weight and its attributes.

    Args:
        data: The clean graph.
        method: An attack from `lfr.attacks`, or your own.
        target: The node that a targeted attack goes for.
        split_seed: Also the attack's seed.
        device: "auto", "cpu", "cuda" or "cuda:N".
        model: The trained victim of a gradient attack. By default, a GCN is trained for it.
    """
    caller = CallerGraph(data, split_seed)
    method.check(caller.graph)
    if not isinstance(method, GlobalAttack if target is None else TargetedAttack):
        raise InputError("Give target=<node index> for a targeted attack, and none for any other.")
    targets = None if target is None else tuple(caller.nodes([int(target)]).tolist())
    victim: Victim
    if model is None:
        victim = _victim(caller, caller.graph, NoDefense(), GCN(), split_seed, device)
    else:
        victim = ModelVictim(model, caller, seed=split_seed)
    (flips,) = find_flips(victim, method, Threat(targets=targets, seed=split_seed)).flips
    poisoned = caller.flipped(flips)
    poisoned.flips = torch.as_tensor(flips.pairs)
    return poisoned


def score(
    data: Any,
    defense: Defense | None = None,
    method: Attack | None = None,
    backbone: Backbone | None = None,
    *,
    problem: Problem | str = "node",
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
) -> Assessment:
    """Split, attack, train and score, as one cell of a sweep does, for any problem.

    The result's `accuracy` and `val_accuracy` hold the problem's metric, its `logits` each node's
    outputs, and `attacked.flips` the flips. Raises `Skipped` for a pairing that has no meaning.

    Args:
        data: A graph, which for links needs no `y`. For whole graphs, a list or a PyG dataset of
            them, each with one label `y`; their nodes are numbered through the collection.
        defense: By default none.
        method: The attack. By default none.
        backbone: By default a GCN.
        problem: "node", "link" or "graph"; or one from `lfr.problems`, with its settings.
        seed: Of the weights and the dropout.
        split_seed: Of the split and of the attack.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """
    defense, method, backbone = defense or NoDefense(), method or NoAttack(), backbone or GCN()
    question = question_of(data, problem, split_seed, backbone, method, defense)
    graph, where = question.graph, select_device(device)
    method.check(graph)
    defense.check(graph, where)
    task = question.task(backbone, seed=seed, device=where, spectra=Spectra(where))
    victim = DefendedVictim(graph, question.split, defense, task, question=question)
    with torch.enable_grad():
        return assess(victim, method, Threat(seed=split_seed))


def _victim(
    caller: CallerGraph, graph: Graph, defense: Defense, backbone: Backbone, seed: int, device: str
) -> DefendedVictim:
    where = select_device(device)
    defense.check(graph, where)
    task = Task.of([graph], caller.split, backbone, seed=seed, device=where, spectra=Spectra(where))
    return DefendedVictim(graph, caller.split, defense, task)


def _result(
    caller: CallerGraph,
    victim: DefendedVictim,
    model: nn.Module,
    logits: Tensor,
    classes: np.ndarray,
    notes: Sequence[str],
) -> Result:
    (defense, fit), places, on_host = victim.trained, caller.places, logits.cpu()
    scores = defense.edge_scores(victim.task, replace(fit, logits=on_host[None]))
    kept = fit.kept_edges[0] if fit.kept_edges else np.ones(len(scores), bool)
    for note in (notes := (*notes, *fit.notes)):
        log.warning("%s", note)
    return Result(
        logits.to(caller.device),
        torch.as_tensor(classes, device=caller.device)[logits.argmax(1).to(caller.device)],
        victim.accuracy(on_host, victim.split.val),
        victim.accuracy(on_host),
        defense,
        model,
        caller.with_changes(caller.data, np.append(kept, True)[places], np.zeros((0, 2), int)),
        # The last place is that of self-loops, which no attacker made.
        torch.as_tensor(np.append(scores, scores.max(initial=0))[places]).float().to(caller.device),
        tuple(notes),
    )


def _given(caller: CallerGraph, foreign: Foreign) -> tuple[Graph, np.ndarray]:
    with torch.no_grad():
        return caller.for_width(foreign(foreign.sample).shape[1])


def defend(
    data: Any,
    defense: Defense,
    backbone: Backbone | nn.Module | None = None,
    *,
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
    **training: Any,
) -> Result:
    """Train a model under a defense, and return the two as one `Defended` module.

    That module takes any graph's edges as undirected and unweighted. Raises `Skipped` if the
    defense cannot run on this graph, or has no graph to give to a module's own aggregation.

    Args:
        data: The graph, which may be poisoned. Only its training and validation labels are used.
        defense: From `lfr.defenses`, or your own. Each `auto` is chosen on the validation nodes.
        backbone: One from `lfr.models`, by default a GCN; or your own module, which is called with
            `x` and `edge_index`. A copy of it is trained, from the weights that it has.
        seed: Of the weights and the dropout.
        split_seed: See the module.
        device: "auto", "cpu", "cuda" or "cuda:N".
        **training: `epochs`, `lr` and `weight_decay`, in place of the backbone's.
    """
    caller, notes = CallerGraph(data, split_seed), []
    graph, classes = caller.graph, caller.classes
    if unknown := {*training} - {"epochs", "lr", "weight_decay"}:
        raise InputError(f"defend has no argument `{min(unknown)}`. A module goes in backbone=.")
    if backbone is None or isinstance(backbone, Backbone):
        backbone = backbone or GCN()
        backbone = type(backbone)(**dict(backbone) | training) if training else backbone
    else:
        foreign = steady(backbone, caller, simple_data(graph))
        (graph, classes), backbone = (
            _given(caller, foreign),
            GivenModel(foreign=foreign, **training),
        )
    if not caller.is_simple:
        notes.append(f"The defended model changes the graph that it is given: {caller.changed}.")
    victim = _victim(caller, graph, defense, backbone, seed, device)
    with torch.enable_grad():
        tuned, fit = victim.trained
    model = Defended.of(tuned, victim.task, fit, classes)
    given = caller.model_input
    logits = model(given.x, given.edge_index)
    if given.edge_weight is not None and not given.edge_weight.all():
        logits = model(given.x, given.edge_index, given.edge_weight)
        notes.append("Some edges have weight 0. Pass edge_weight to the model, or they count.")
    return _result(caller, victim, model, logits, classes, notes)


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
    """Train `model` with LFR, in place, on `data` as it is. It ends in eval mode.

    It keeps the weights of its best validation epoch, or the ones that it came with if no epoch
    beats those. The low frequencies are those of the undirected, unweighted graph.

    Args:
        model: As for `evaluate`, and built of PyG's message-passing layers.
        data: The graph, which may be poisoned.
        defense: By default `LFR()`, which chooses `d` on the validation nodes.
        epochs: Of Adam, for both channels together.
        lr: Adam's learning rate.
        weight_decay: Adam's.
        seed: Of the dropout and of the channels' turns.
        split_seed: See the module.
        device: Where to train. The model stays on its own device.
    """
    if not isinstance(defense := defense or LFR(), LFR | NoDefense):
        raise InputError(
            f"{type(defense).__name__} also acts when the model predicts, which your model alone "
            "cannot do. Use defend(data, defense, model), and deploy its .model."
        )
    caller, notes = CallerGraph(data, split_seed), []
    foreign = steady(model, caller)
    if not foreign.hops:
        raise InputError("The model has no message-passing layer, so LFR has nothing to filter.")
    graph, classes = _given(caller, foreign)
    own_graph = foreign.sample.to(select_device(device))
    settings: dict[str, Any] = {"epochs": epochs, "lr": lr, "weight_decay": weight_decay}
    backbone = GivenModel(foreign=foreign, own_graph=own_graph, **settings)
    victim = _victim(caller, graph, defense, backbone, seed, device)
    with torch.enable_grad():
        fit = victim.trained[1]
    with torch.no_grad():
        if fit.val_accuracy[0] > victim.accuracy(foreign(foreign.sample).cpu(), caller.split.val):
            foreign.model.load_state_dict(fit.channel.network.get_submodule("model").state_dict())
        else:
            notes.append("No epoch beat the model on the validation nodes, so it is unchanged.")
        logits = foreign(foreign.sample)
    model.load_state_dict(foreign.model.state_dict())
    clear_caches(model.eval())
    if not caller.is_simple:
        notes.append(f"For its low frequencies only, the graph was changed: {caller.changed}.")
    return _result(caller, victim, model, logits, classes, notes)
