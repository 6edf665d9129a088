"""The steps of an audit: what is scored, the checked victim, the attacker's choices, the result."""

import logging
import time
from typing import Any

import numpy as np
import torch

from lfr.adapters import subgraphs
from lfr.adapters.checks import check_call, check_derived, check_follows_edges, runner_for
from lfr.adapters.deployed import Defended
from lfr.adapters.deployed_victim import DeployedVictim
from lfr.adapters.graph import InputGraph
from lfr.adapters.hetero import TypedGraph, TypedNodes
from lfr.adapters.inputs import Prepare
from lfr.adapters.links import ScoredLinks, link_stores
from lfr.adapters.neighbourhood import Neighbourhood
from lfr.adapters.new_edges import TYPICAL, Choice, extreme_choices
from lfr.adapters.scored import Scored, ScoredNodes, Targets
from lfr.adapters.victim import ModelVictim, Train
from lfr.attacks.losses import logit_margins
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.modules.attributes import is_hetero
from lfr.modules.runner import Contract, ModuleRunner, differ
from lfr.robustness.audit import Audit, Auditor, Items
from lfr.robustness.suite import BaseSuite, Member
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
    check_derived(runner, scored.given)
    return runner


def near_targets(scored: Scored, runner: ModuleRunner, hops: int | None) -> Neighbourhood | None:
    """The neighbourhood of the scored nodes, if the model's hops are known and it saves work.

    Stops if the caller's `hops` give the targets other logits than the whole graph does.
    """
    model, reach = runner.model, hops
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
    check_follows_edges(runner)
    problem, items = scored.problem(runner, metric)
    if scored.reads_answers(runner):
        raise InputError(
            "The model reads the labels of what is scored, so its result would mean nothing. Give "
            "forward=lambda model, data: ..., with a call that leaves those labels out."
        )
    kind = DeployedVictim if isinstance(runner.model, Defended) else ModelVictim
    victim = kind(runner, scored.given, problem, train, seed)
    victim.notes.extend(notes)
    return victim, items


def _trial_insertions(victim: ModelVictim) -> Flips:
    """Random new edges at the scored items, about one at each of their nodes."""
    problem, rng = victim.problem, generator(0, "new edges")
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
    problem, flips = victim.problem, _trial_insertions(victim)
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


class TimeLimit:
    """Says why a member is left out, and notes that on the victim.

    Each rate's control and its first adaptive attack always run.
    """

    def __init__(
        self,
        started: float,
        seconds: float | None,
        members: list[Member],
        victim: ModelVictim,
        *,
        by_suite: bool,
    ) -> None:
        self._deadline = np.inf if seconds is None else started + seconds
        self._victim = victim
        first_adaptive = {m.rate: m for m in reversed(members) if m.kind == "adaptive"}
        self._always = [*first_adaptive.values(), *(m for m in members if m.kind == "control")]
        self._skips_transfers = by_suite and seconds is not None
        if self._skips_transfers:
            try:
                victim.relaxed()
            except Skipped:  # then only the transferred attacks have a gradient
                self._skips_transfers = False

    def __call__(self, member: Member) -> str:
        if member.kind == "transferred" and self._skips_transfers:
            self._victim.note("The transferred attacks were skipped, as there is a time limit.")
            return "skipped under a time limit"
        if time.perf_counter() > self._deadline and all(member is not m for m in self._always):
            self._victim.note("The time limit ran out before all the attacks were made.")
            return "the time limit had run out"
        return ""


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
