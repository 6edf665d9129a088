"""Audit, attack and defend on a PyG `Data`, with no Hydra and no store.

`data` needs `edge_index` [2, E] and labels `y`, and may have `x` [N, F] and `edge_weight` [E]. With
`train_mask` and `val_mask` it keeps its split, and `split_seed` chooses among several. Any other
gets a stratified 10/10/80, drawn from `split_seed`. Wrong input raises `InputError`.

A flip is a pair of nodes. It removes every edge between them, or else adds one in each direction,
with the attributes of the graph's typical edge. A rate is a budget of flips, as a share of the
pairs that are joined, rounded down.

`metric` is "accuracy", "balanced_accuracy", "f1" or "roc_auc". "auto" is accuracy, or balanced
accuracy where one class has over three quarters of the labels.

`prepare` is your preprocessing, from a `Data` to a `Data`. It runs on the clean graph and on each
changed one, before your model reads it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lfr.adapters.backbone import ModuleBackbone
from lfr.adapters.checks import check_follows_edges
from lfr.adapters.defending import (
    Result,
    classes_of,
    deployed,
    on_its_subgraphs,
    result_of,
    victim_of,
)
from lfr.adapters.deployed import Defended, load
from lfr.adapters.derived import needs_prepare, surely_derived
from lfr.adapters.graph import InputGraph
from lfr.adapters.inputs import Prepare
from lfr.adapters.messages import clear_caches
from lfr.adapters.problems import instance_of, on_nodes, problem_named
from lfr.adapters.suites import members_at, suite_for
from lfr.adapters.victim import ModelVictim, Train, adapted
from lfr.adapters.wrappers import copy_weights
from lfr.attacks import Attack, GlobalAttack, NoAttack
from lfr.attacks.base import Adversary, SurrogateAttack
from lfr.core.errors import InputError, Skipped
from lfr.core.settings import Auto
from lfr.defenses import LFR, Defense, NoDefense
from lfr.models import GCN, Backbone
from lfr.problems import NodeProblem, Problem
from lfr.problems.inductive import InductiveInstance
from lfr.report.frame import typed_frame
from lfr.robustness import Assessment, Victim, assess
from lfr.robustness.assessment import find_flips
from lfr.robustness.audit import Audit, audit
from lfr.robustness.suite import BaseSuite
from lfr.robustness.validation import TRIALS, Tuning

__all__ = [
    "Audit",
    "Defended",
    "Result",
    "attack",
    "co_train",
    "defend",
    "evaluate",
    "load",
    "results",
    "score",
]


def evaluate(
    model: nn.Module,
    data: Any,
    rates: Sequence[float] = (0.05, 0.1),
    *,
    threat: str | BaseSuite | None = None,
    local_budget: float | None = None,
    metric: str = "auto",
    prepare: Prepare | None = None,
    targets: Sequence[int] | Tensor | None = None,
    train: Train | None = None,
    attacks: Sequence[GlobalAttack] | None = None,
    effort: float | None = None,
    seed: int = 0,
    split_seed: int = 0,
    progress: bool = True,
) -> Audit:
    """Find how far an attacker can lower a trained model's metric. The model is not changed.

    The attacker knows the weights and the scored nodes' labels. What is found is an upper bound on
    the worst case, and no certificate. The work is done on the model's device, on the whole graph.

    Args:
        model: Called as `model(x, edge_index)`, `model(x, adj)` or `model(data)`. Any further
            parameter gets the attribute of its name. It returns logits or (log-)probabilities,
            [N, C] or for two classes [N], alone or in a tuple.
        data: The clean graph. A `test_mask` alone is enough of a split.
        rates: The budgets, each from 0 to 1.
        threat: "edges", the default, flips edges. "features" changes those of the scored nodes,
            by a rate as `FeaturePGD` has it. "injection" adds that share of the nodes, with 20
            edges each. For other settings give a `FeatureSuite` or an `InjectionSuite`.
        local_budget: The most flips at a node, as a share of its degree, rounded down.
        metric: See the module. "auto" goes by the labels of the scored nodes.
        prepare: See the module.
        targets: The nodes to attack and score, as indices or a mask, in place of the test nodes.
        train: A function from a `Data` to a model trained on it. With it, the audit is of
            poisoning: every figure is that of a model which it trained on the flipped graph.
        attacks: Attacks to run at each rate in place of the suite, beside the random control.
        effort: Scales the steps of the suite's attacks. Below 1 it flatters the model.
        seed: Of the attacks, and of torch while `train` runs.
        split_seed: See the module.
        progress: Whether to show a bar on standard error.
    """
    rates = sorted({float(rate) for rate in np.ravel(rates)})
    if not rates or not all(0 <= rate <= 1 for rate in rates):
        raise InputError("Give rates as shares, from 0 to 1, as in rates=[0.05, 0.1].")
    given = InputGraph(data, split_seed, training=False, prepare=prepare)
    scored = None if targets is None else given.nodes(targets)
    victim = ModelVictim(model, given, scored, train, seed, metric)
    notes = [*given.doubts, *victim.notes()]
    if not len(victim.problem.split.test):
        raise InputError(
            "There is no labelled test node to score. Set data.test_mask, or targets=."
        )
    if targets is None and not given.split_is_given:
        notes.append(
            "The data has no masks, so a random 80 % of the nodes are scored, perhaps with some "
            "that the model was trained on. Set data.test_mask."
        )
    mode = "evasion" if train is None else "poisoning"
    suite = suite_for(threat, attacks, mode=mode, effort=effort, local_budget=local_budget)
    members = members_at(rates, suite, attacks, victim)
    with torch.enable_grad():
        found = audit(
            victim, members, suite, victim.classes, seed=seed, notes=notes, progress=progress
        )
    return replace(found, apply=lambda flips: given.inputs(given.flipped(flips)))


def attack(
    data: Any,
    method: Attack,
    *,
    target: int | None = None,
    split_seed: int = 0,
    device: str = "auto",
    model: nn.Module | None = None,
    metric: str = "auto",
    prepare: Prepare | None = None,
) -> Any:
    """A copy of `data` with the attack's flips made, and listed in its `flips` [P, 2].

    Every other edge keeps its direction and its attributes. Matrices such as `adj_t` follow. An
    attack on features changes `x`. Injected nodes come last, in no mask and with the label −1.

    Args:
        data: The clean graph.
        method: An attack from `lfr.attacks`, or your own.
        target: The node that a targeted attack goes for.
        split_seed: Also the attack's seed.
        device: "auto", "cpu", "cuda" or "cuda:N".
        model: The trained victim of a gradient attack. By default, a GCN is trained for it.
        metric: See the module.
        prepare: See the module. The copy has been through it.
    """
    if not isinstance(method, Attack):
        raise InputError("Give one attack from lfr.attacks. For the whole suite, use evaluate.")
    trains = isinstance(method, SurrogateAttack) or (model is None and bool(method.victim))
    given = InputGraph(data, split_seed, training=trains, prepare=prepare)
    if not prepare and (stale := surely_derived(given.data)):
        raise needs_prepare(stale[0], surely=True)
    method.check(given.graph)
    if bool(method.target_count) != (target is not None):
        raise InputError("Give target=<node index> for a targeted attack, and none for any other.")
    targets = [] if target is None else given.nodes([int(target)]).tolist()
    victim: Victim
    if model is None:
        victim = victim_of(
            on_nodes(given, given.graph, NodeProblem(), metric),
            NoDefense(),
            GCN(),
            split_seed,
            device,
        )
    else:
        victim = ModelVictim(model, given, seed=split_seed, metric=metric)
    with torch.enable_grad():
        (flips,) = find_flips(victim, method, seed=split_seed, targets=targets).flips
    poisoned = given.inputs(given.flipped(flips))
    poisoned.flips = torch.as_tensor(flips.pairs)
    return poisoned


def score(
    data: Any,
    defense: Defense | None = None,
    method: Attack | None = None,
    backbone: Backbone | None = None,
    *,
    problem: Problem | str = "node",
    metric: str = "auto",
    trials: int = TRIALS,
    validation_attack: Adversary | None = None,
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
) -> Assessment:
    """Split, attack, train and score, as one cell of a sweep does, for any problem.

    The result's `accuracy` and `val_accuracy` hold its `metric`, its `logits` each node's
    outputs, and `attacked.flips` the flips. Raises `Skipped` for a pairing that has no meaning.

    Args:
        data: A graph, which for links needs no `y`. For whole graphs, a list or a PyG dataset of
            them, each with one label `y`; their nodes are numbered through the collection.
        defense: By default none.
        method: The attack. By default none.
        backbone: By default a GCN.
        problem: "node", "inductive", "link" or "graph"; or one from `lfr.problems`.
        metric: See the module.
        trials: As for `defend`. Under poisoning they train on the poisoned graph.
        validation_attack: As for `defend`. It does not go with poisoning.
        seed: Of the weights and the dropout.
        split_seed: Of the split and of the attack.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """
    defense, method, backbone = defense or NoDefense(), method or NoAttack(), backbone or GCN()
    problem = problem_named(problem, metric)
    method = method.usual_for(problem)
    if validation_attack and not (method.evasion or isinstance(method, NoAttack)):
        raise InputError("validation_attack is for evasion. Leave it out, or give mode='evasion'.")
    tuning, first = Tuning(trials, validation_attack), backbone.at_first_trial()
    instance = instance_of(data, problem, split_seed, first, method, defense.at_first_trial())
    if validation_attack and (reason := problem.refusal(instance.graph, validation_attack)):
        raise Skipped(reason)
    method.check(instance.graph)
    victim = victim_of(instance, defense, backbone, seed, device, tuning)
    with torch.enable_grad():
        return assess(victim, method, seed=split_seed)


def defend(
    data: Any,
    defense: Defense,
    backbone: Backbone | nn.Module | None = None,
    *,
    problem: Problem | str | None = None,
    metric: str = "auto",
    prepare: Prepare | None = None,
    trials: int = TRIALS,
    validation_attack: Adversary | None = None,
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
    **training: Any,
) -> Result:
    """Train a model under a defense, and return the two as one `Defended` module.

    The defense takes any graph's edges as undirected and unweighted. Raises `Skipped` if the
    defense cannot run on this graph, or has no graph to give to a module's own aggregation.

    Args:
        data: The graph, which may be poisoned. Only its training and validation labels are used.
        defense: From `lfr.defenses`, or your own. Each `auto` is chosen on the validation nodes.
        backbone: One from `lfr.models`, by default a GCN; or your own module, as for `evaluate`.
            A copy of it is trained, from the weights that it has. It reads the defense's graph, in
            which your edges keep their attributes.
        problem: "node" trains on the whole graph, and "inductive" without the validation and test
            nodes. The default is "node", unless the defense is for new nodes.
        metric: See the module.
        prepare: See the module. It needs your own module, and runs on the defense's graph.
        trials: The trainings of a search, which runs if a setting with a search space is `auto`.
        validation_attack: Each `auto` is then chosen under this attack's evasion of the
            validation nodes, and not on the clean ones.
        seed: Of the weights and the dropout.
        split_seed: See the module.
        device: "auto", "cpu", "cuda" or "cuda:N".
        **training: `epochs`, `lr` and `weight_decay`, in place of the backbone's. Each may be
            "auto", and `search_space` may give their spaces.
    """
    given, notes = InputGraph(data, split_seed, prepare=prepare), []
    graph, classes = given.graph, given.classes
    if unknown := {*training} - {"epochs", "lr", "weight_decay", "search_space"}:
        raise InputError(f"defend has no argument `{min(unknown)}`. A module goes in backbone=.")
    if backbone is None or isinstance(backbone, Backbone):
        if prepare:
            raise InputError("prepare= is for your own module. Leave it out, or give backbone=.")
        backbone = backbone or GCN()
        if training:
            spaces = dict(backbone.search_space) | (training.get("search_space") or {})
            training["search_space"] = spaces
            backbone = type(backbone)(**dict(backbone) | training)
    else:
        adapter = adapted(backbone, given, given.with_graph_features())
        check_follows_edges(adapter, but="x")  # each prediction brings its own
        graph, classes = classes_of(given, adapter)
        backbone = ModuleBackbone(adapter=adapter, **training)
    if defense.at_first_trial().certificate() and "x" in surely_derived(given.data):
        raise InputError(
            "A column of data.x was computed from the edges. Flips would change it, so this "
            "defense's certificate would not hold. Remove that column."
        )
    if not given.is_simple:
        notes.append(f"The defense changes the graph that it is given: {given.changed}.")
    tuning = Tuning(trials, validation_attack)
    problem = problem_named(
        problem or ("inductive" if defense.traits.inputs.needs_new_nodes else "node"), "auto"
    )
    instance = on_nodes(given, graph, problem, metric, defense.at_first_trial(), seed=split_seed)
    if isinstance(instance, InductiveInstance):
        backbone = on_its_subgraphs(backbone, instance)
        if 2 * len(instance.training_nodes) < graph.num_nodes:
            notes.append(
                f"It trained on only {len(instance.training_nodes)} of {graph.num_nodes} nodes. To "
                "let it learn from more, take them out of val_mask and test_mask."
            )
    victim = victim_of(instance, defense, backbone, seed, device, tuning)
    with torch.enable_grad():
        model = deployed(victim, classes, given.data)
    logits = model(given.data)
    weights = given.data.edge_weight
    if model.attributes or (weights is not None and not weights.all()):
        names = ", ".join(model.attributes or ["edge_weight"])
        notes.append(f"These figures depend on {names}. Call the model with the whole Data.")
    return result_of(given, victim, model, logits, classes, notes)


def co_train(
    model: nn.Module,
    data: Any,
    defense: LFR | None = None,
    *,
    metric: str = "auto",
    epochs: int = 200,
    lr: float | Auto = 0.01,
    weight_decay: float | Auto = 5e-4,
    trials: int = TRIALS,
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
        metric: See the module.
        epochs: Of Adam, for both channels together.
        lr: Adam's learning rate, or "auto".
        weight_decay: Adam's, or "auto".
        trials: As for `defend`.
        seed: Of the dropout and of the channels' turns.
        split_seed: See the module.
        device: Where to train. The model stays on its own device.
    """
    if not isinstance(defense := defense or LFR(), LFR | NoDefense):
        raise InputError(
            f"{type(defense).__name__} also acts when the model predicts, which your model alone "
            "cannot do. Use defend(data, defense, model), and deploy its .model."
        )
    given, notes = InputGraph(data, split_seed), []
    adapter = adapted(model, given)
    if not adapter.can_be_mixed:
        raise InputError(
            "The model has no message-passing layer of PyG that LFR could filter. If it is "
            "TorchScript, give the module that it was made from."
        )
    graph, classes = classes_of(given, adapter)
    settings: dict[str, Any] = {"epochs": epochs, "lr": lr, "weight_decay": weight_decay}
    backbone = ModuleBackbone(adapter=adapter, own_edges=True, **settings)
    victim = victim_of(
        on_nodes(given, graph, NodeProblem(), metric),
        defense,
        backbone,
        seed,
        device,
        Tuning(trials),
    )
    with torch.enable_grad():
        fit = victim.trained[1]
    if fit.val_accuracy[0] > victim.problem.score(adapter.tried(adapter.sample).cpu(), "val"):
        copy_weights(fit.channel.network.get_submodule("model"), adapter.model)
    else:
        notes.append("No epoch beat the model on the validation nodes, so it is unchanged.")
    copy_weights(adapter.model, model)
    clear_caches(model.eval())
    if not given.is_simple:
        notes.append(f"For its low frequencies only, the graph was changed: {given.changed}.")
    return result_of(given, victim, model, adapter.tried(adapter.sample), classes, notes)


def results(folder: str | Path) -> pd.DataFrame:
    """The current rows of a sweep, one for each cell, from the store under its `paths.out`.

    It has the columns of `results.csv` and every setting, each of one type. Rows with the same
    `variant` differ only in their seeds, so that is the column to group by.
    """
    return typed_frame(Path(folder).expanduser())
