"""The paper's claims, each judged from the rows of `protocol=paper`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from lfr.report.chart import Chart, Point
from lfr.report.paper import Spec, layouts
from lfr.report.paper.pairs import on_runs_of
from lfr.report.rows import APPROXIMATIONS, Marks
from lfr.report.statistics import Estimate, combined, is_hurt, paired
from lfr.report.table import NOT_RUN
from lfr.report.variants import Results, Variant, Where, spelled

Names = tuple[str, ...]  # the titles of a graph, a backbone, and perhaps an attack
POPULATIONS = {
    "split": "new splits of these graphs, each attacked afresh",
    "graph": "graphs like these, as each has one split",
}
COLOURS = {"supported": "#009E73", "contradicted": "#D55E00", "inconclusive": "#777777"}


@dataclass(frozen=True)
class Verdict:
    claim: str
    bar: float  # the claim is that the gain exceeds this
    gain: Estimate | None
    basis: list[str]  # the comparisons that went in
    scope: str  # their graphs, each with its backbones and splits
    settings: str  # in which they depart from the shipped ones, with the graphs where they do
    left_out: str
    marks: Marks
    clean: Estimate | None  # the same models' gain with no attack, where the claim asks for it

    @property
    def lacks_interval(self) -> bool:
        return bool(self.gain and self.gain.error is None)

    @property
    def word(self) -> str:
        if not self.basis and not self.left_out:
            return NOT_RUN
        low, high = self.gain.interval if self.gain else (None, None)
        if low is not None and low > self.bar:
            return "supported"
        return "contradicted" if high is not None and high < self.bar else "inconclusive"

    def record(self) -> dict[str, Any]:
        low, high = self.gain.interval if self.gain else (None, None)
        clean_low, clean_high = self.clean.interval if self.clean else (None, None)
        return (
            {"claim": self.claim, "verdict": self.word, "gain": self.gain and self.gain.mean}
            | {"low": low, "high": high, "basis": "; ".join(self.basis), "scope": self.scope}
            | {"population": POPULATIONS[self.gain.unit] if self.gain and low is not None else ""}
            | {"left_out": self.left_out, **self.marks.columns()}
            | {"clean_gain": self.clean and self.clean.mean}
            | {"clean_low": clean_low, "clean_high": clean_high, "settings": self.settings}
        )


def _candidates(results: Results, spec: Spec, where: Where) -> list[Variant]:
    """Those that can be judged: against another defense, only at the same settings."""
    found = []
    for variant in results.select(where):
        baseline = results.baseline(variant, spec["over"])
        if variant.finished and baseline and not variant.unmatched(baseline):
            found.append(variant)
    return found


def _departures(overrides: Mapping[Names, Where]) -> str:
    """Each override of these comparisons, with its graphs unless all of them have it."""
    graphs = defaultdict(list)
    for (graph, *_), own in overrides.items():
        for key, value in sorted(own.items()):
            graphs[spelled({key: value})].append(graph)
    return "; ".join(
        words if len(own) == len(overrides) else f"{words} on {', '.join(dict.fromkeys(own))}"
        for words, own in graphs.items()
    )


def _gain(results: Results, spec: Spec, variants: Sequence[Variant]) -> Estimate | None:
    """Of the first variant and its approximations. A split counts once, exact if it can be."""
    rest = variants[0].apart_from(*APPROXIMATIONS)
    forms = [variant for variant in variants if variant.apart_from(*APPROXIMATIONS) == rest]
    ours, theirs, taken = [], [], set[int]()
    for form in sorted(forms, key=lambda variant: len(variant.marks.approximations)):
        judged = results.changed(form, spec["then"]) if "then" in spec else form
        if judged and (baseline := results.baseline(judged, spec["over"])):
            judged = on_runs_of(judged, form)
            fresh = (judged.split_numbers.keys() & baseline.split_numbers.keys()) - taken
            ours += judged.on(fresh).rows
            theirs += baseline.on(fresh).rows
            taken |= fresh
    return paired(Variant(ours), Variant(theirs)) if taken else None


def _balanced(gains: dict[Names, Estimate]) -> dict[Names, Estimate]:
    """On each graph, the comparisons with the most splits. A single one counts only if all are."""
    fullest: dict[str, set[int]] = {}
    for (graph, *_), gain in gains.items():
        fullest[graph] = max(fullest.get(graph, set()), set(gain.splits), key=len)
    fewest = min(2, max(map(len, fullest.values()), default=0))
    return {
        names: gain
        for names, gain in gains.items()
        if set(gain.splits) == fullest[names[0]] and len(gain.splits) >= fewest
    }


def _listed(comparisons: Iterable[Names], splits: Mapping[str, list[int]] | None = None) -> str:
    by_graph = defaultdict(list)
    for graph, *rest in comparisons:
        by_graph[graph].append(" ".join(rest))
    return "; ".join(
        f"{graph} ({', '.join(parts)})"
        + (f" on split {', '.join(map(str, splits[graph]))}" if splits else "")
        for graph, parts in by_graph.items()
    )


def _judge(results: Results, claim: str, spec: Spec) -> Verdict:
    where = layouts()["published"] | spec["where"] | {"protocol": "paper"}
    implied = {*where, *APPROXIMATIONS}
    gains, hurt, clean, settings, title = {}, {}, {}, {}, results.display.title
    for place in product(spec["datasets"], spec["backbones"], spec["attacks"]):
        cell = dict(zip(("dataset", "backbone", "attack"), place, strict=True))
        variants = _candidates(results, spec, where | cell)
        if not variants or not (gain := _gain(results, spec, variants)):
            continue
        names = tuple("clean" if n == "none" else title(group, n) for group, n in cell.items())
        names = names if len(spec["attacks"]) > 1 else names[:2]
        gains[names], hurt[names] = gain, cell["attack"] == "none" or is_hurt(results, variants[0])
        settings[names] = {k: v for k, v in variants[0].overrides.items() if k not in implied}
        if "clean" in spec:
            own = {
                k: v
                for k, v in variants[0].settings.items()
                if k.startswith(("defense.", "backbone."))
            }
            if unattacked := results.select(where | cell | own, attack="none"):
                clean[names] = _gain(results, spec, unattacked)
    # Where no clean rows can tell, another backbone on the same graph speaks for this one.
    unhurt = {names[0] for names in hurt if hurt[names] is False}
    harmless = {names for names in hurt if not hurt[names] and names[0] in unhurt}
    used = _balanced({names: gain for names, gain in gains.items() if names not in harmless})
    reasons = {
        "the attack is not seen to hurt": harmless,
        "they have too few splits": gains.keys() - harmless - used.keys(),
    }
    left_out = [f"{why}: {_listed(sorted(names))}" for why, names in reasons.items() if names]
    costs = [cost for names in used if (cost := clean.get(names))]
    marks = Marks.of(estimate.marks for estimate in [*used.values(), *costs])
    scope = _listed(used, {names[0]: sorted(gain.splits) for names, gain in used.items()})
    if marks.approximations:
        scope += "; each split counts once, and is approximate only where it has no exact run"
    return Verdict(
        claim,
        spec["bar"],
        combined(used.values()),
        [" ".join(names) for names in used],
        scope,
        _departures({names: settings[names] for names in used}),
        ", and as ".join(left_out),
        marks,
        combined(costs) if len(costs) == len(used) else None,
    )


def verdicts(results: Results) -> list[Verdict]:
    """A claim about another problem is listed once that problem has rows."""
    found = []
    for claim, own in layouts()["claims"].items():
        view = results.of(*own["kind"]) if "kind" in own else results
        if view is results or view.select():
            found.append(_judge(view, claim, layouts()["claim"] | own))
    return found


def verdict_chart(found: Iterable[Verdict]) -> Chart:
    points = []
    for verdict in found:
        if gain := verdict.gain:
            error = 0.0 if gain.interval[1] is None else gain.interval[1] - gain.mean
            figures = verdict.claim, 100 * gain.mean, 100 * error, verdict.marks
            points.append(
                Point("", verdict.word, *figures, "gain in points", COLOURS[verdict.word])
            )
    caption = "The gain that each of the paper's claims is about, with its 95 % interval."
    return Chart("verdicts", caption, points, "dots")
