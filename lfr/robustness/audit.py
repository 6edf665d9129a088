"""The suite against one victim, and what it found."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.attacks.targets import margins
from lfr.core.graph import Flips
from lfr.core.metrics import Metric
from lfr.defenses import Defense
from lfr.defenses.memory import fitting
from lfr.models import Backbone
from lfr.robustness.assessment import find_flips
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.suite import BaseSuite, Findings, Member, Score, worst
from lfr.robustness.victim import Victim
from lfr.threats import Attacked, Mode, Perturbation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audit:
    """Every figure is the real model's, on the caller's graph with whole changes.

    Attributes:
        metric: What the figures are, and what the attacks aimed at.
        clean: The figure without an attack.
        worst: By rate, the lowest figure that any attack reached within that budget.
        certified: By rate, a figure that no attack within that budget can get under. It is empty
            unless the model's defense has a certificate for this threat.
        flips: By rate, the node pairs [P, 2] that gave it. Injected nodes are numbered after
            the graph's own.
        table: One row per attack and rate: `attack`, `kind`, `rate`, `budget`, `flips`,
            `metric`, its figure as `accuracy`, `seconds`, and a `reason` if it could not run.
            `random` is the control.
        by_class: One row per label: its scored `nodes`, and the share of them that is right when
            `clean` and, in a column for each rate, under that rate's `flips`.
        fragile: The nodes that were right and went wrong, the most fragile first: `node`, `label`,
            `degree`, the clean `margin`, the smallest rate `lost_at`, and the fewest `own_flips`
            that touched the node in an attack that turned it.
        mode: "evasion" or "poisoning".
        notes: What to know before quoting a figure, such as the signs of a weak attack.
    """

    metric: Metric
    clean: float
    worst: dict[float, float]
    certified: dict[float, float]
    flips: dict[float, Tensor] = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    by_class: pd.DataFrame = field(repr=False)
    fragile: pd.DataFrame = field(repr=False)
    mode: Mode
    notes: list[str]
    budget_label: str = field(repr=False)
    perturbations: dict[float, Perturbation] = field(repr=False)
    apply: Callable[[Perturbation], Any] = field(
        default=lambda made: made, repr=False, compare=False
    )

    def attacked(self, rate: float) -> Any:
        """A copy of the `Data` with that rate's worst change made, as the model read it."""
        return self.apply(self.perturbations[rate])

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


def _fragile(
    victim: Victim,
    clean: Tensor,
    found: dict[Score, tuple[Perturbation, Tensor]],
    classes: np.ndarray,
) -> pd.DataFrame:
    graph, nodes = victim.problem.graph, victim.problem.split.test
    nodes = nodes[clean.argmax(1).numpy()[nodes] == graph.labels[nodes]]
    labels, (lost_at, own_flips) = graph.labels[nodes], np.full((2, len(nodes)), np.inf)
    for score, (flips, logits) in found.items():
        lost = logits.argmax(1).numpy()[nodes] != labels
        touched = np.concatenate([flips.pairs.ravel(), flips.features[:, 0]])
        touching = np.bincount(touched, minlength=graph.num_nodes)[nodes]
        np.minimum(lost_at, score.rate, out=lost_at, where=lost)
        np.minimum(own_flips, touching, out=own_flips, where=lost)
    table = pd.DataFrame(
        {
            "node": nodes,
            "label": classes[labels],
            "degree": graph.degrees[nodes],
            "margin": margins(clean[nodes], labels),
            "lost_at": lost_at,
            "own_flips": own_flips,
        }
    )
    lost_nodes = table[np.isfinite(lost_at)].astype({"own_flips": int})
    return lost_nodes.sort_values(["lost_at", "own_flips", "margin"], ignore_index=True)


def _by_class(victim: Victim, outputs: dict[Any, Tensor], classes: np.ndarray) -> pd.DataFrame:
    nodes, labels = victim.problem.split.test, victim.problem.labels()
    right = {name: logits.argmax(1).numpy()[nodes] == labels for name, logits in outputs.items()}
    by_label = pd.DataFrame(right).groupby(pd.Index(classes[labels], name="label"))
    return pd.concat([by_label.size().rename("nodes"), by_label.mean()], axis=1)


def audit(
    victim: Victim,
    members: Sequence[Member],
    suite: BaseSuite,
    classes: np.ndarray,
    *,
    seed: int = 0,
    notes: Sequence[str] = (),
    progress: bool | None = None,
) -> Audit:
    """`classes` are the labels that the logits stand for."""
    none, problem, mode = Flips.of(), victim.problem, suite.mode
    clean = (victim.predict if mode == "evasion" else victim.refit)(none).logits
    unattacked = Score("none", "control", 0.0, problem.score(clean))

    @functools.cache
    def source(backbone: Backbone, defense: Defense) -> Victim:
        task = problem.task(backbone, seed=seed, device=victim.device)
        return DefendedVictim(problem, fitting(defense, victim.problem.graph, victim.device), task)

    def flips_of(member: Member) -> Attacked:
        known = source(member.backbone, member.source) if member.source else victim
        return find_flips(known, member.attack, seed=seed)

    findings = Findings(victim, members, suite, flips_of, progress)
    found: dict[Score, tuple[Perturbation, Tensor]] = {unattacked: (none, clean)}
    found |= {s: (own.attacked.flips[0], own.logits) for s, own in findings.assessments.items()}
    rates = sorted({member.rate for member in members})
    lowest = {rate: worst(found, rate) or unattacked for rate in rates}
    signs = [f"At {rate:g}: {sign}." for rate in rates for sign in findings.signs(rate)]
    bounds = {
        s.rate: own.bound
        for s, own in findings.assessments.items()
        if s.kind == "control" and own.bound
    }
    for bound in [*bounds.values()][:1]:
        if bound.certified is None:
            signs.append(f"The defense's certificate is {bound.statement}.")
        elif bound.confidence:
            signs.append(
                f"Each node's certificate holds with a confidence of {bound.confidence:g}."
            )
    for note in (notes := [*notes, *signs]):
        log.warning("%s", note)
    budgets = [member.attack.threat_model(problem).budget for member in members]
    return Audit(
        problem.metric,
        unattacked.accuracy,
        {rate: score.accuracy for rate, score in lowest.items()},
        {rate: own.certified for rate, own in bounds.items() if own.certified is not None},
        {rate: torch.as_tensor(found[score][0].pairs) for rate, score in lowest.items()},
        pd.DataFrame(findings.records).assign(budget=budgets, metric=problem.metric),
        _by_class(victim, {"clean": clean} | {r: found[s][1] for r, s in lowest.items()}, classes),
        _fragile(victim, clean, found, classes),
        mode,
        notes,
        suite.budget_label,
        {rate: found[score][0] for rate, score in lowest.items()},
    )
