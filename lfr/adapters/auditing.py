"""The steps of an audit: what is scored, the checked victim, the attacker's choices, the result."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lfr.adapters import subgraphs
from lfr.adapters.deployed import Defended
from lfr.adapters.deployed_victim import DeployedVictim
from lfr.adapters.graph import InputGraph
from lfr.adapters.hetero import TypedGraph, TypedNodes
from lfr.adapters.links import ScoredLinks, link_stores
from lfr.adapters.neighbourhood import Neighbourhood
from lfr.adapters.scored import Scored, ScoredNodes, Targets
from lfr.adapters.victim import ModelVictim, Train, runner_for
from lfr.attacks import Anneal, GlobalAttack
from lfr.attacks.losses import logit_margins
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.modules.attributes import is_hetero
from lfr.modules.checks import check_call, check_derived, check_follows_edges
from lfr.modules.inputs import Prepare
from lfr.modules.new_edges import TYPICAL, Choice, extreme_choices
from lfr.modules.runner import Contract, ModuleRunner, differ
from lfr.robustness.audit import Audit, Auditor, Items
from lfr.robustness.suite import BaseSuite, Member, Suite, member_of
from lfr.runtime.randomness import generator

log = logging.getLogger(__name__)

#: At most so many extreme edges are tried, each by one call of the model.
MOST_CHOICES = 64


def scored_in(
    data: Any, prepare: Prepare | None, targets: Targets, split_seed: int | None
) -> Scored:
    """The links that the data lists, or else its labelled nodes."""
    if not link_stores(data):
        read = TypedNodes if is_hetero(data) else ScoredNodes.of
        return read(data, prepare, targets, split_seed)
    if targets is not None:
        raise InputError(
            "The data has an edge_label_index, so links are scored. To score fewer, shorten it. "
            "To score nodes, delete it."
        )
    if is_hetero(data):
        return ScoredLinks(TypedGraph(data, prepare))
    return ScoredLinks(InputGraph(data, training=False, labelled=False, prepare=prepare))


def runner_on(model: Any, scored: Scored, contract: Contract) -> ModuleRunner:
    runner = runner_for(model, scored.given, scored.sample(), scored.contract(contract))
    check_derived(runner, scored.given.derived)
    return runner


def near_targets(scored: Scored, runner: ModuleRunner, hops: int | None) -> Neighbourhood | None:
    """The neighbourhood of the scored nodes, if the model's hops are known and it saves work.

    Stops if the caller's `hops` give the targets other logits than the whole graph does.
    """
    model = runner.model
    reach = hops
    if isinstance(model, Defended):
        if model.defense.certificate():  # a certificate is about flips with any node
            return None
        if hops is None and not scored.given.inputs.prepare:
            reach = model.hops
    if reach is None or not isinstance(scored, ScoredNodes) or not scored.given.graph.has_features:
        return None
    near = Neighbourhood.around(scored, runner, reach)
    if near is None or near.agrees(Flips.of(), TYPICAL):
        return near
    if hops is not None:
        raise subgraphs.too_few(hops)
    return None


def checked_victim(
    runner: ModuleRunner, scored: Scored, metric: str, train: Train | None = None, seed: int = 0
) -> tuple[ModelVictim, Items]:
    """Stops unless the model's result on each attacked graph would mean what it says."""
    notes = check_call(runner)
    is_deployed = isinstance(runner.model, Defended)
    if not is_deployed:  # one that predicts on a single graph says so when it is attacked
        check_follows_edges(runner)
    problem, items = scored.problem(runner, metric)
    if scored.reads_answers(runner):
        raise InputError(
            "The model reads the labels of what is scored, so its result would mean nothing. Give "
            "forward=lambda model, data: ..., with a call that leaves those labels out."
        )
    kind = DeployedVictim if is_deployed else ModelVictim
    victim = kind(runner, scored.given, problem, train, seed)
    victim.notes.extend(notes)
    return victim, items


def _suits(attack: GlobalAttack, scored: Scored) -> bool:
    """One that suits links assumes nothing about the nodes. Annealing needs only their logits."""
    on_typed_nodes = isinstance(attack, Anneal) and isinstance(scored, TypedNodes)
    return scored.are_plain_nodes or on_typed_nodes or "link" in attack.problems


def members_at(
    rates: Sequence[float],
    suite: BaseSuite,
    attacks: Sequence[GlobalAttack] | None,
    victim: ModelVictim,
    scored: Scored,
) -> list[Member]:
    """The control and the `attacks`, or else the suite's own, at each rate."""
    problem = victim.problem
    joined = suite.joined() if isinstance(suite, Suite) else []
    if joined and attacks is not None:
        raise InputError(
            "attacks= replaces the suite, and `also` adds to it. Give only one of them."
        )
    asked_for = attacks or joined
    suits_any_graph = isinstance(suite, Suite) and all(_suits(one, scored) for one in asked_for)
    if not (scored.are_plain_nodes or suits_any_graph):
        raise InputError(
            "On a HeteroData and on links, only edges are flipped, and only by PGD, GRBCD and "
            "RandomFlips, or for nodes by Anneal. Leave out threat= and any other attack."
        )
    try:
        suite.control().threat_model(problem)
    except Skipped as reason:
        raise InputError(f"This threat does not apply: {reason}. Use threat='edges'.") from reason
    suite.check(problem.graph)
    if attacks and suite.evasion:
        attacks = [one.evading_by_default() if one.victim else one for one in attacks]
    members = []
    for rate in rates:
        asked = None
        if attacks is not None:
            asked = [member_of(attack.at_rate(rate, problem.graph)) for attack in attacks]
        for member in suite.at_rate(rate, problem.graph).members(victim, asked):
            member.attack.check(problem.graph)
            if _suits(member.attack, scored) and (scored.are_plain_nodes or not member.source):
                members.append(scored.fitted(replace(member, rate=rate), problem))
    return members


def _trial_insertions(victim: ModelVictim) -> Flips:
    """Random new edges at the scored items, about one at each of their nodes."""
    problem = victim.problem
    rng = generator(0, "new edges")
    nodes = problem.nodes(np.ones(len(problem.labels()), bool))
    count = max(10_000, 20 * len(nodes))
    pairs = np.column_stack(
        [rng.choice(nodes, count), rng.integers(problem.graph.num_nodes, size=count)]
    )
    pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & ~problem.graph.has_edges(pairs)]
    pairs = pairs[problem.may_insert(*pairs.T)][: max(8, len(nodes))]
    return Flips(np.unique(np.sort(pairs), axis=0))


def harmful_choices(victim: ModelVictim, data: Any) -> list[Choice]:
    """The typical edge, and the extreme edges of `data` that are worth a whole attack.

    Those are the one that lowers the margins most, and the one that moves them most either way.
    """
    extremes = extreme_choices(data)
    if not extremes:
        return [TYPICAL]
    if len(extremes) > MOST_CHOICES:
        victim.note(f"Only {MOST_CHOICES} of the {len(extremes)} extreme edges were tried.")
        extremes = extremes[:MOST_CHOICES]
    problem = victim.problem
    flips = _trial_insertions(victim)
    labels = torch.as_tensor(problem.labels())

    def margins(choice: Choice, flips: Flips) -> torch.Tensor:
        return logit_margins(
            problem.logits(victim.with_choice(choice).predict(flips).logits), labels
        )

    choices = [TYPICAL, *extremes]
    attacked = torch.stack([margins(choice, flips) for choice in choices])
    losses = margins(TYPICAL, Flips.of()) - attacked
    best = [int(losses.mean(1).argmax()), int(losses.abs().mean(1).argmax())]
    return [TYPICAL, *(choices[i] for i in sorted({*best}) if differ(attacked[i], attacked[0]))]


def audit_of(
    auditor: Auditor,
    scored: Scored,
    items: Items,
    choices: list[Choice],
    suite: BaseSuite,
    notes: list[str],
    started: float,
) -> Audit:
    """The result in the caller's terms. `started` is when the audit began."""
    choice_at = {
        rate: next(choice for choice in choices if choice.label == outcome.new_edge)
        for rate, outcome in auditor.worst.items()
    }
    given = scored.given
    changes = {rate: outcome.perturbation for rate, outcome in auditor.worst.items()}
    if isinstance(scored, Neighbourhood):
        if not all(scored.agrees(changes[rate], choice_at[rate]) for rate in changes):
            raise subgraphs.too_few(scored.hops)
        given = scored.whole.given
        changes = {rate: scored.in_whole_graph(change.pairs) for rate, change in changes.items()}
    notes = [*given.warnings, *scored.notes, *notes, *auditor.notes()]
    for note in notes:
        log.warning("%s", note)
    table = auditor.table()
    table.loc[0, "seconds"] += time.perf_counter() - started - table.seconds.sum()
    return Audit(
        metric=table.metric[0],
        clean=auditor.clean.score.accuracy,
        worst={rate: outcome.score.accuracy for rate, outcome in auditor.worst.items()},
        certified=auditor.certified(),
        flips={rate: given.callers_flips(change.pairs) for rate, change in changes.items()},
        new_edge={rate: given.new_edge(changes[rate].pairs, choice_at[rate]) for rate in changes},
        table=table,
        by_class=auditor.by_class(items),
        fragile=auditor.fragile(items),
        mode=suite.mode,
        notes=notes,
        budget_label=suite.budget_label,
        _attacked=lambda rate: given.inputs(given.flipped(changes[rate], choice=choice_at[rate])),
    )
