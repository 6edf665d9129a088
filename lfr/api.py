"""Audit, attack and defend on a PyG `Data`, with no Hydra and no store.

`data` needs `edge_index` [2, E] and labels `y`, and may have `x` [N, F] and `edge_weight` [E]. With
`train_mask` and `val_mask` it keeps its split, and `split_seed` chooses among several. Any other
gets a stratified 10/10/80, drawn from `split_seed`. Wrong input raises `InputError`.

Three arguments say how your model is run. Each has a default, and a call stops where the default
could mean two things.

- `prepare(data)` is your preprocessing. It runs on the clean graph and on each changed one.
- `forward(model, data)` is your call. By default it is `model(x, edge_index)`, `model(x, adj)` or
  `model(data)`, and any further parameter gets the attribute of its name.
- `output` says what that returns: "logits", "log_probs" or "probs". They are [N, C], or for two
  classes [N], alone or in a tuple or a dict.

A flip is a pair of nodes. It removes every edge between them, or else adds one in each direction.
A rate is a budget of flips, as a share of the pairs that are joined, rounded down.

`metric` is "accuracy", "balanced_accuracy", "f1" or "roc_auc". "auto" is accuracy, or balanced
accuracy where one class has over three quarters of the labels.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lfr.adapters import auditing
from lfr.adapters.backbone import ModuleBackbone
from lfr.adapters.defending import (
    Result,
    module_backbone,
    on_its_stages,
    result_of,
    runner_to_train,
    victim_of,
)
from lfr.adapters.deployed import Defended, load
from lfr.adapters.graph import InputGraph
from lfr.adapters.packing import deployed
from lfr.adapters.problems import instance_of, on_nodes, problem_named
from lfr.adapters.scored import ScoredNodes
from lfr.adapters.subgraphs import checked_hops
from lfr.adapters.victim import Train
from lfr.attacks import Attack, GlobalAttack, NoAttack, Precomputed
from lfr.attacks.base import Adversary, SurrogateAttack
from lfr.core.errors import InputError, Skipped
from lfr.core.settings import Auto
from lfr.data.cleaning import UNCHANGED
from lfr.defenses import LFR, Defense, NoDefense
from lfr.experiment.finished import FinishedCell, opened
from lfr.models import GCN, Backbone
from lfr.modules.calling import Forward
from lfr.modules.checks import check_derived
from lfr.modules.derived import needs_prepare, surely_derived
from lfr.modules.inputs import Prepare
from lfr.modules.messages import clear_caches
from lfr.modules.new_edges import TYPICAL, fixed_choice
from lfr.modules.outputs import Output
from lfr.modules.runner import Contract
from lfr.modules.wrappers import copy_weights
from lfr.problems import NodeProblem, Problem
from lfr.problems.inductive import InductiveInstance
from lfr.report.frame import typed_frame
from lfr.robustness import Assessment, FeatureSuite, Victim, assess
from lfr.robustness.assessment import find_flips
from lfr.robustness.audit import Audit, Auditor
from lfr.robustness.choosing import TimeLimit, suite_for
from lfr.robustness.suite import BaseSuite, Suite
from lfr.robustness.validation import TRIALS, Tuning

__all__ = [
    "Audit",
    "Defended",
    "FinishedCell",
    "Result",
    "attack",
    "cell",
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
    prepare: Prepare | None = None,
    forward: Forward | None = None,
    output: Output | None = None,
    hops: int | None = None,
    threat: str | BaseSuite | None = None,
    local_budget: float | None = None,
    new_edge: Mapping[str, Any] | None = None,
    metric: str = "auto",
    targets: Sequence[int] | Tensor | None = None,
    train: Train | None = None,
    attacks: Sequence[GlobalAttack] | None = None,
    effort: float | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    split_seed: int | None = None,
    progress: bool = True,
) -> Audit:
    """Find how far an attacker can lower a trained model's metric. The model is not changed.

    The attacker knows the weights and the scored nodes' labels. What is found is an upper bound on
    the worst case, and no certificate. The work is done on the model's device.

    Args:
        model: A node classifier or a link predictor.
        data: The clean graph, as a `Data` or a `HeteroData`. Its test nodes are scored, and a
            `test_mask` alone is enough of a split. If it has an `edge_label_index` and an
            `edge_label`, those links are scored.
        rates: The budgets, each from 0 to 1.
        prepare: See the module.
        forward: See the module.
        output: See the module.
        hops: A node's logits depend only on the nodes within so many hops. Then a few `targets`
            of a large graph are attacked on their neighbourhood. A `Defended` knows its own.
        threat: "edges", the default, flips edges. "features" changes those of the scored nodes,
            by a rate as `FeaturePGD` has it. "injection" adds that share of the nodes, with 20
            edges each. For other settings give a `FeatureSuite` or an `InjectionSuite`.
        local_budget: The most flips at a node, as a share of its degree, rounded down.
        new_edge: The attributes of an inserted edge, by name. By default the attacker tries those
            of the typical edge and of real edges from the extremes.
        metric: See the module. "auto" goes by the labels of the scored nodes.
        targets: The nodes to attack and score, as indices or a mask, in place of the test nodes.
        train: A function from a `Data` to a model trained on it. With it, the audit is of
            poisoning: every result is that of a model which it trained on the flipped graph.
        attacks: Attacks to run at each rate in place of the suite, beside the random control.
        effort: Scales the steps of the suite's attacks. Below 1 it flatters the model.
        time_limit: Seconds after which no further attack starts. With it, the suite's transferred
            attacks are skipped.
        seed: Of the attacks, and of torch while `train` runs.
        split_seed: Of several splits, the one that the model was trained on.
        progress: Whether to show a bar on standard error.
    """
    started = time.perf_counter()
    rates = sorted({float(rate) for rate in np.ravel(rates)})
    if not rates or not all(0 <= rate <= 1 for rate in rates):
        raise InputError("Give rates as shares, from 0 to 1, as in rates=[0.05, 0.1].")
    if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
        raise InputError(f"time_limit={time_limit!r} is not valid. Give a number of seconds.")
    hops = checked_hops(hops)
    mode = "evasion" if train is None else "poisoning"
    suite = suite_for(threat, attacks, mode=mode, effort=effort, local_budget=local_budget)

    scored = auditing.scored_in(data, prepare, targets, split_seed)
    clean = scored.given.data
    runner = auditing.runner_on(model, scored, Contract(forward, output))
    if isinstance(suite, Suite) and train is None:
        near = auditing.near_targets(scored, runner, hops)
        if near:
            scored = near
            runner = near.runner
    victim, items = auditing.checked_victim(runner, scored, metric, train, seed)
    members = auditing.members_at(rates, suite, attacks, victim, scored)

    if new_edge is not None:
        choices = [fixed_choice(clean, new_edge)]
    elif isinstance(suite, FeatureSuite):
        choices = [TYPICAL]
    else:
        choices = auditing.harmful_choices(victim, clean)
    victims = {choice.label: victim.with_choice(choice) for choice in choices}
    with torch.enable_grad():
        limit = TimeLimit(started, time_limit, members, victim, by_suite=attacks is None)
        auditor = Auditor(victims, members, suite, seed=seed, progress=progress, left_out=limit)
    notes = [*victim.notes, *limit.notes]
    return auditing.audit_of(auditor, scored, items, choices, suite, notes, started)


def attack(
    data: Any,
    method: Attack,
    *,
    target: int | None = None,
    split_seed: int | None = None,
    device: str = "auto",
    model: nn.Module | None = None,
    metric: str = "auto",
    prepare: Prepare | None = None,
    forward: Forward | None = None,
    output: Output | None = None,
    new_edge: Mapping[str, Any] | None = None,
) -> Any:
    """A copy of `data` with the attack's flips made, and listed in its `flips` [P, 2].

    Every other edge keeps its direction and its attributes. Matrices such as `adj_t` follow. An
    attack on features changes `x`. Injected nodes come last, in no mask and with the label −1.

    Args:
        data: The clean graph.
        method: An attack from `lfr.attacks`, or your own.
        target: The node that a targeted attack goes for.
        split_seed: See the module. It is also the attack's seed.
        device: "auto", "cpu", "cuda" or "cuda:N".
        model: The trained victim of a gradient attack. By default, a GCN is trained for it.
        metric: See the module.
        prepare: See the module. The copy has been through it.
        forward: See the module.
        output: See the module.
        new_edge: The attributes of an inserted edge, by name. By default, the typical edge's.
    """
    if not isinstance(method, Attack):
        raise InputError("Give one attack from lfr.attacks. For the whole suite, use evaluate.")
    trains = isinstance(method, SurrogateAttack) or (model is None and bool(method.victim))
    seed = split_seed or 0
    given = InputGraph(data, seed, training=trains, prepare=prepare)
    stale = [] if prepare else surely_derived(given.data)
    if stale:
        raise needs_prepare(stale[0], surely=True)
    choice = TYPICAL if new_edge is None else fixed_choice(given.data, new_edge)
    method.check(given.graph)
    if bool(method.target_count) != (target is not None):
        raise InputError("Give target=<node index> for a targeted attack, and none for any other.")
    targets = [] if target is None else given.nodes([int(target)]).tolist()
    victim: Victim
    if model is None:
        problem = on_nodes(given, given.graph, NodeProblem(), metric)
        victim = victim_of(problem, NoDefense(), GCN(), seed, device)
    else:
        if split_seed is None and not targets:
            given.check_one_test_split()
        scored = ScoredNodes(given, targets or None)
        runner = auditing.runner_on(model, scored, Contract(forward, output))
        victim = auditing.checked_victim(runner, scored, metric, seed=seed)[0].with_choice(choice)
        method = method.evading_by_default() if method.victim else method
    with torch.enable_grad():
        (flips,) = find_flips(victim, method, seed=seed, targets=targets).flips
    poisoned = given.inputs(given.flipped(flips, choice=choice))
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
    if not isinstance(backbone, Backbone | None):
        raise InputError(
            f"score trains a backbone from lfr.models, and a {type(backbone).__name__} is none. "
            "Return your module from a PyGBackbone. Or train it yourself, and audit it with "
            "api.evaluate, which also scores links."
        )
    defense = defense or NoDefense()
    method = method or NoAttack()
    backbone = backbone or GCN()
    problem = problem_named(problem, metric)
    method = method.usual_for(problem)
    tuning = Tuning(trials, validation_attack)
    methods = backbone.at_first_trial(), method, defense.at_first_trial()
    instance = instance_of(data, problem, split_seed, *methods)
    if isinstance(method, Precomputed):
        method = method.usual_on(instance.graph)
    if validation_attack and not (method.evasion or isinstance(method, NoAttack)):
        raise InputError("validation_attack is for evasion. Leave it out, or give mode='evasion'.")
    refusal = problem.refusal(instance.graph, validation_attack) if validation_attack else ""
    if refusal:
        raise Skipped(refusal)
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
    forward: Forward | None = None,
    output: Output | None = None,
    hops: int | None = None,
    trials: int = TRIALS,
    validation_attack: Adversary | None = None,
    seed: int = 0,
    split_seed: int = 0,
    device: str = "auto",
    **training: Any,
) -> Result:
    """Train a model under a defense, and return the two as one `Defended` module.

    The defense judges pairs of nodes, whatever the direction and the weight of their edges. Raises
    `Skipped` if it cannot run on this graph, or has no graph to give to a module's own aggregation.

    Args:
        data: The graph, which may be poisoned. Only its training and validation labels are used.
        defense: From `lfr.defenses`, or your own. Each `auto` is chosen on the validation nodes.
        backbone: One from `lfr.models`, by default a GCN; or your own module, as for `evaluate`.
            A copy of it is trained, from the weights that it has. It reads the defense's graph, in
            which your edges keep their attributes and their direction.
        problem: "node" trains on the whole graph, and "inductive" without the validation and test
            nodes. The default is "node", unless the defense is for new nodes.
        metric: See the module.
        prepare: See the module. It needs your own module, and runs on the defense's graph.
        forward: See the module. It needs your own module.
        output: Likewise.
        hops: A node's logits depend only on the nodes within so many hops. It is checked. Built-in
            backbones and defenses know theirs. Any other needs the whole graph without it.
        trials: The trainings of a search, which runs if a setting with a search space is `auto`.
        validation_attack: Each `auto` is then chosen under this attack's evasion of the
            validation nodes, and not on the clean ones.
        seed: Of the weights and the dropout.
        split_seed: See the module.
        device: "auto", "cpu", "cuda" or "cuda:N".
        **training: `epochs`, `lr` and `weight_decay`, in place of the backbone's. Each may be
            "auto", and `search_space` may give their spaces.
    """
    unknown = {*training} - {"epochs", "lr", "weight_decay", "search_space"}
    if unknown:
        raise InputError(f"defend has no argument `{min(unknown)}`. A module goes in backbone=.")
    hops = checked_hops(hops)
    given = InputGraph(data, split_seed, prepare=prepare)
    classes = given.classes
    notes: list[str] = []
    if backbone is None or isinstance(backbone, Backbone):
        if prepare or forward or output:
            raise InputError(
                "prepare=, forward= and output= are for your own module. Leave them out, or give "
                "backbone=."
            )
        backbone = backbone or GCN()
        if training:
            spaces = dict(backbone.search_space) | (training.get("search_space") or {})
            training["search_space"] = spaces
            backbone = type(backbone)(**dict(backbone) | training)
    else:
        sample = given.with_graph_features()
        runner, notes = runner_to_train(backbone, given, sample, Contract(forward, output))
        check_derived(runner, given.derived, but="x")  # each prediction brings its own
        classes = given.classes_for(runner)
        backbone = module_backbone(runner, given, defense, **training)
    if defense.at_first_trial().certificate() and "x" in surely_derived(given.data):
        raise InputError(
            "A column of data.x was computed from the edges. Flips would change it, so this "
            "defense's certificate would not hold. Remove that column."
        )
    if given.changed != UNCHANGED and not getattr(backbone, "own_edges", False):
        notes.append(f"The defense changes the graph that it is given: {given.changed}.")
    tuning = Tuning(trials, validation_attack)
    problem = problem_named(
        problem or ("inductive" if defense.traits.inputs.needs_new_nodes else "node"), "auto"
    )
    graph = given.with_classes(classes)
    instance = on_nodes(given, graph, problem, metric, defense.at_first_trial(), seed=split_seed)
    if isinstance(instance, InductiveInstance):
        backbone = on_its_stages(backbone, instance)
        if 2 * len(instance.training_nodes) < graph.num_nodes:
            notes.append(
                f"It trained on only {len(instance.training_nodes)} of {graph.num_nodes} nodes. To "
                "let it learn from more, take them out of val_mask and test_mask."
            )
    victim = victim_of(instance, defense, backbone, seed, device, tuning)
    with torch.enable_grad():
        model, on_contents = deployed(victim, given, classes, hops)
    notes += on_contents
    logits = model(given.data)
    weights = given.data.edge_weight
    if model.attributes or (weights is not None and not weights.all()):
        names = ", ".join(model.attributes or ["edge_weight"])
        notes.append(f"These results depend on {names}. Call the model with the whole Data.")
    return result_of(given, victim, model, logits, classes, notes)


def co_train(
    model: nn.Module,
    data: Any,
    defense: LFR | None = None,
    *,
    forward: Forward | None = None,
    output: Output | None = None,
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
        forward: See the module.
        output: See the module.
        metric: See the module.
        epochs: Of Adam, for both channels together.
        lr: Adam's learning rate, or "auto".
        weight_decay: Adam's, or "auto".
        trials: As for `defend`.
        seed: Of the dropout and of the channels' turns.
        split_seed: See the module.
        device: Where to train. The model stays on its own device.
    """
    defense = defense or LFR()
    if not isinstance(defense, LFR | NoDefense):
        raise InputError(
            f"{type(defense).__name__} also acts when the model predicts, which your model alone "
            "cannot do. Use defend(data, defense, model), and deploy its .model."
        )
    given = InputGraph(data, split_seed)
    sample = given.with_graph_features() if given.data.x is None else given.data
    runner, notes = runner_to_train(model, given, sample, Contract(forward, output))
    if not runner.can_be_mixed:
        raise InputError(
            "The model has no message-passing layer of PyG that LFR could filter. If it is "
            "TorchScript, give the module that it was made from."
        )
    classes = given.classes_for(runner)
    settings: dict[str, Any] = {"epochs": epochs, "lr": lr, "weight_decay": weight_decay}
    backbone = ModuleBackbone(runner=runner, own_edges=True, **settings)
    problem = on_nodes(given, given.with_classes(classes), NodeProblem(), metric)
    victim = victim_of(problem, defense, backbone, seed, device, Tuning(trials))
    with torch.enable_grad():
        fit = victim.trained[1]
    if fit.val_accuracy[0] > problem.score(runner.sample_logits.cpu(), "val"):
        copy_weights(fit.channel.network.get_submodule("model"), runner.model)
    else:
        notes.append("No epoch beat the model on the validation nodes, so it is unchanged.")
    copy_weights(runner.model, model)
    clear_caches(model.eval())
    if given.changed != UNCHANGED:
        notes.append(f"For its low frequencies only, the graph was changed: {given.changed}.")
    return result_of(given, victim, model, runner.tried(runner.sample), classes, notes)


def results(folder: str | Path) -> pd.DataFrame:
    """The current rows of a sweep, one for each cell, from the store under its `paths.out`.

    It has the columns of `results.csv` and every setting, each of one type. Rows with the same
    `variant` differ only in their seeds, so that is the column to group by.
    """
    return typed_frame(Path(folder).expanduser())


def cell(folder: str | Path, key: str) -> FinishedCell:
    """One cell of a sweep: its `data`, `attacked`, `model`, `logits`, `embeddings` and `history`.

    A cell that ran without `export=true` trains again, on its stored flips. That changes nothing in
    the folder.

    Args:
        folder: The sweep's `paths.out`.
        key: From the column `key` of `results(folder)` or of results.csv.
    """
    return opened(Path(folder).expanduser().absolute(), key)
