"""The suite against one victim, and what it found."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.attacks.targets import margins
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.core.metrics import Metric
from lfr.defenses import Defense
from lfr.defenses.memory import fitting
from lfr.models import Backbone
from lfr.robustness.assessment import find_flips
from lfr.robustness.certificates import Bound
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.suite import BaseSuite, Findings, Member
from lfr.robustness.victim import Victim
from lfr.robustness.warnings import MemberScore
from lfr.threats import Attacked, Mode, Perturbation


@dataclass(frozen=True)
class Audit:
    """Every result is the real model's, on the caller's graph with whole changes.

    Attributes:
        metric: What the results are, and what the attacks aimed at.
        clean: The result without an attack.
        worst: By rate, the lowest result that any attack reached within that budget.
        certified: By rate, a result that no attack within that budget can get under. It is empty
            unless the model's defense has a certificate for this threat.
        flips: By rate, the node pairs [P, 2] that gave it; for a `HeteroData`, in a dict by edge
            type. Injected nodes are numbered after the graph's own.
        new_edge: By rate, the attributes that the inserted edges have in common.
        table: One row per attack and rate: `attack`, `kind`, `rate`, `budget`, `flips`,
            `metric`, its result as `accuracy`, the `new_edge` that did most harm, `seconds`, the
            `moves` that annealing tried, and a `reason` if it did not run. `random` is the
            control. The seconds add up to the audit's, so the first row's include the checks of
            the model.
        by_class: One row per label: its scored `nodes`, and the share of them that is right when
            `clean` and, in a column for each rate, under that rate's `flips`.
        fragile: The nodes that were right and went wrong, the most fragile first: `node`, `label`,
            `degree`, the clean `margin`, the smallest rate `lost_at`, and the fewest `own_flips`
            that touched the node in an attack that made it wrong. A link has a `source` and a
            `target` in place of `node`.
        mode: "evasion" or "poisoning".
        notes: What to know before quoting a result, such as the signs of a weak attack.
    """

    metric: Metric
    clean: float
    worst: dict[float, float]
    certified: dict[float, float]
    flips: dict[float, Any] = field(repr=False)
    new_edge: dict[float, dict[Any, Any]] = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    by_class: pd.DataFrame = field(repr=False)
    fragile: pd.DataFrame = field(repr=False)
    mode: Mode
    notes: list[str]
    budget_label: str = field(repr=False)
    _attacked: Callable[[float], Any] = field(repr=False, compare=False)

    def attacked(self, rate: float) -> Any:
        """A copy of the data with that rate's worst change made, as the model read it."""
        if rate not in self.worst:
            raise InputError(f"The audit has no rate {rate}. Choose one of {list(self.worst)}.")
        return self._attacked(rate)

    def plot(self, path: str | Path | None = None) -> Any:
        """A Matplotlib figure of the metric against the budget. It is saved if `path` is given."""
        from matplotlib.figure import Figure  # noqa: PLC0415  It is slow to import.

        figure = Figure((5.5, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel=self.budget_label, ylabel=self.metric, title=self.mode)
        ran = self.table.dropna(subset="accuracy").groupby("attack", sort=False)
        for (name, rows), marker in zip(ran, "osD^vP*X<>ph" * len(ran), strict=False):
            axes.plot(
                [0, *rows.rate * 100], [self.clean, *rows.accuracy], marker=marker, label=name
            )
        rates = [0, *(100 * rate for rate in self.worst)]
        axes.plot(rates, [self.clean, *self.worst.values()], "k--", label="worst case")
        if self.certified:
            axes.plot(rates[1:], [*self.certified.values()], "k:", marker="_", label="certified")
        axes.legend(fontsize="small")
        if path:
            figure.savefig(path)
        return figure


@dataclass(frozen=True)
class Items:
    """The scored nodes or links, in the order of a problem's `labels`."""

    names: pd.DataFrame  # a row for each, with the caller's numbers of its nodes
    nodes: np.ndarray  # [n, K]: the nodes of the problem's graph that each stands on
    classes: np.ndarray  # [C]: the label that each logit stands for


@dataclass(frozen=True)
class Outcome:
    """One perturbation, and what the real model does under it."""

    score: MemberScore
    new_edge: str  # the label of its new edges' attributes
    perturbation: Perturbation
    outputs: Tensor


class Auditor:
    """Runs the members against a victim, once for each choice of a new edge's attributes.

    Args:
        victims: By the label of each choice, the victim whose new edges have those attributes.
        members: The attacks, at all rates.
        suite: The one that they belong to.
        seed: Of the attacks.
        progress: Whether to show a bar.
        left_out: For a member, why it is not to run now; or "".
    """

    def __init__(
        self,
        victims: Mapping[str, Victim],
        members: Sequence[Member],
        suite: BaseSuite,
        *,
        seed: int = 0,
        progress: bool | None = None,
        left_out: Callable[[Member], str] = lambda member: "",
    ) -> None:
        label, victim = next(iter(victims.items()))
        self._problem = victim.problem
        self._members = members
        self._suite = suite
        self._seed = seed
        self._left_out = left_out
        self._sources: dict[tuple[Backbone, Defense], Victim] = {}
        self._blind_flips: dict[int, Attacked] = {}
        self._seconds = np.zeros(len(members))
        run = victim.predict if suite.mode == "evasion" else victim.refit
        outputs = run(Flips.of()).logits
        score = MemberScore("none", "control", 0.0, self._problem.score(outputs))
        self.clean = Outcome(score, label, Flips.of(), outputs)
        # Each rate gets its first attack before any gets its second, in case time runs out.
        rates = [member.rate for member in members]
        turns = [rates[:place].count(rate) for place, rate in enumerate(rates)]
        self._order = np.argsort(turns, kind="stable")
        self._findings = {label: self._run(victim, progress) for label, victim in victims.items()}
        self._outcomes = [self.clean] + [
            Outcome(score, label, assessment.attacked.flips[0], assessment.logits)
            for label, findings in self._findings.items()
            for score, assessment in findings.assessments.items()
        ]
        #: By rate. An attacker need not spend the whole budget, so smaller rates count too.
        self.worst = {
            rate: min(
                (outcome for outcome in self._outcomes if outcome.score.rate <= rate),
                key=lambda outcome: (outcome.score.accuracy, outcome.score.rate),
            )
            for rate in sorted({*rates})
        }

    def _source(self, backbone: Backbone, defense: Defense, device: torch.device) -> Victim:
        if (backbone, defense) not in self._sources:
            problem = self._problem
            task = problem.task(backbone, seed=self._seed, device=device)
            defended = DefendedVictim(problem, fitting(defense, problem.graph, device), task)
            self._sources[backbone, defense] = defended
        return self._sources[backbone, defense]

    def _flips(self, victim: Victim, member: Member, start: Flips | None) -> Attacked:
        """Only an adaptive attack depends on the victim. The others' flips serve every choice."""
        if id(member) in self._blind_flips:
            return self._blind_flips[id(member)]
        reason = self._left_out(member)
        if reason:
            raise Skipped(reason)
        if member.source:
            victim = self._source(member.backbone, member.source, victim.device)
        attacked = find_flips(victim, member.attack, seed=self._seed, start=start)
        if member.kind != "adaptive":
            self._blind_flips[id(member)] = attacked
        return attacked

    def _run(self, victim: Victim, progress: bool | None) -> Findings:
        """A member's time lasts until the next begins, so it has the training of its source."""
        in_turn = [self._members[place] for place in self._order]
        findings = Findings(victim, in_turn, self._suite, partial(self._flips, victim), progress)
        self._seconds[self._order] += np.diff([*findings.starts, time.perf_counter()])
        return findings

    def _bounds(self) -> dict[float, Bound]:
        assessments = self._findings[self.clean.new_edge].assessments
        return {s.rate: a.bound for s, a in assessments.items() if s.kind == "control" and a.bound}

    def certified(self) -> dict[float, float]:
        bounds = self._bounds().items()
        return {rate: bound.certified for rate, bound in bounds if bound.certified is not None}

    def notes(self) -> list[str]:
        """The signs of weak attacks, and the limits of a certificate."""
        notes = [
            f"At {rate:g}: {warning}."
            for rate, outcome in self.worst.items()
            for warning in self._findings[outcome.new_edge].warnings(rate)
        ]
        bound = next(iter(self._bounds().values()), None)
        if bound and bound.certified is None:
            notes.append(f"The defense's certificate is {bound.statement}.")
        elif bound and bound.confidence:
            notes.append(
                f"Each node's certificate holds with a confidence of {bound.confidence:g}."
            )
        return notes

    def table(self) -> pd.DataFrame:
        """Each member's row under the choice with which it did most harm."""
        rows = pd.concat(
            pd.DataFrame(findings.records, self._order).assign(new_edge=label)
            for label, findings in self._findings.items()
        )
        rows = rows.astype({"accuracy": float, "moves": "Int64"}).sort_values(
            "accuracy", kind="stable"
        )
        table = rows[~rows.index.duplicated()].sort_index().reset_index(drop=True)
        budgets = [member.attack.threat_model(self._problem).budget for member in self._members]
        return table.assign(seconds=self._seconds, budget=budgets, metric=self._problem.metric)

    def _is_right(self, outcome: Outcome) -> np.ndarray:
        return self._problem.logits(outcome.outputs).argmax(1).numpy() == self._problem.labels()

    def by_class(self, items: Items) -> pd.DataFrame:
        outcomes = [("clean", self.clean), *self.worst.items()]
        right = pd.DataFrame({name: self._is_right(outcome) for name, outcome in outcomes})
        by_label = right.groupby(pd.Index(items.classes[self._problem.labels()], name="label"))
        return pd.concat([by_label.size().rename("nodes"), by_label.mean()], axis=1)

    def fragile(self, items: Items) -> pd.DataFrame:
        graph = self._problem.graph
        labels = self._problem.labels()
        lost_at = np.full(len(labels), np.inf)
        own_flips = np.full(len(labels), np.inf)
        for outcome in self._outcomes:
            is_lost = self._is_right(self.clean) & ~self._is_right(outcome)
            change = outcome.perturbation
            touched = np.concatenate([change.pairs.ravel(), change.features[:, 0]])
            flips = np.bincount(touched, minlength=graph.num_nodes)[items.nodes].sum(1)
            np.minimum(lost_at, outcome.score.rate, out=lost_at, where=is_lost)
            np.minimum(own_flips, flips, out=own_flips, where=is_lost)
        table = items.names.assign(
            label=items.classes[labels],
            degree=graph.degrees[items.nodes].sum(1),
            margin=margins(self._problem.logits(self.clean.outputs), labels),
            lost_at=lost_at,
            own_flips=own_flips,
        )
        lost = table[np.isfinite(lost_at)].astype({"own_flips": int})
        return lost.sort_values(["lost_at", "own_flips", "margin"], ignore_index=True)
