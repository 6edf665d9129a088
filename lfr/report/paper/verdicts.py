"""The paper's claims, each judged from the rows of `protocol=paper`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from lfr.report.chart import Chart, Point
from lfr.report.marks import Marks
from lfr.report.paper import Spec, layouts
from lfr.report.statistics import Estimate, combined, is_hurt, paired
from lfr.report.table import NOT_RUN
from lfr.report.variants import Results, Row, Variant, Where, only
from lfr.report.words import spelled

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
        return {
            "claim": self.claim,
            "verdict": self.word,
            "gain": self.gain and self.gain.mean,
            "low": low,
            "high": high,
            "basis": "; ".join(self.basis),
            "scope": self.scope,
            "population": POPULATIONS[self.gain.unit] if self.gain and low is not None else "",
            "left_out": self.left_out,
            **self.marks.columns(),
            "clean_gain": self.clean and self.clean.mean,
            "clean_low": clean_low,
            "clean_high": clean_high,
            "settings": self.settings,
        }


class _Comparison(NamedTuple):
    """What one graph, backbone and attack say of a claim."""

    gain: Estimate
    is_hurt: bool | None
    overrides: Where
    clean_gain: Estimate | None


def _departures(overrides: Mapping[Names, Where]) -> str:
    """Each override of these comparisons, with its graphs unless all of them have it."""
    graphs = defaultdict(list)
    for (graph, *_), settings in overrides.items():
        for key, value in sorted(settings.items()):
            graphs[spelled({key: value})].append(graph)
    return "; ".join(
        words if len(names) == len(overrides) else f"{words} on {', '.join(dict.fromkeys(names))}"
        for words, names in graphs.items()
    )


def _gain(results: Results, spec: Spec, variants: Sequence[Variant]) -> Estimate | None:
    """The gain of the first variant and its approximations. A split counts once, exact first."""
    approximate = layouts()["approximate"]
    rest = variants[0].apart_from(*approximate)
    forms = [variant for variant in variants if variant.apart_from(*approximate) == rest]
    ours: list[Row] = []
    theirs = []
    for form in sorted(forms, key=lambda variant: len(variant.marks.approximations)):
        judged = results.changed(form, spec["then"]) if "then" in spec else form
        baseline = results.baseline(judged, spec["over"]) if judged else None
        if judged and baseline:
            judged = judged.on_runs_of(form)
            shared = judged.split_numbers.keys() & baseline.split_numbers.keys()
            fresh = shared - {row.split_seed for row in ours}
            ours += judged.on(fresh).rows
            theirs += baseline.on(fresh).rows
    return paired(variants[0].with_rows(ours), variants[0].with_rows(theirs))


def _comparison(results: Results, spec: Spec, where: Where) -> _Comparison | None:
    variants = []
    for variant in results.select(where):
        baseline = results.baseline(variant, spec["over"])
        # Against another defense, a variant is judged only at the same settings.
        if variant.finished and baseline and not variant.unmatched(baseline):
            variants.append(variant)
    gain = _gain(results, spec, variants) if variants else None
    if not gain:
        return None
    first = variants[0]
    clean = []
    if "clean" in spec:
        model = only(first.settings, "defense.", "backbone.")
        clean = results.select({**where, **model}, attack="none")
    return _Comparison(
        gain,
        not first.mode or is_hurt(results, first),
        {k: v for k, v in first.overrides.items() if k not in (*where, *layouts()["approximate"])},
        _gain(results, spec, clean) if clean else None,
    )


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
    comparisons: dict[Names, _Comparison] = {}
    for place in product(spec["datasets"], spec["backbones"], spec["attacks"]):
        cell = dict(zip(("dataset", "backbone", "attack"), place, strict=True))
        comparison = _comparison(results, spec, where | cell)
        if comparison:
            names = [
                "clean" if n == "none" else results.display.title(g, n) for g, n in cell.items()
            ]
            comparisons[tuple(names if len(spec["attacks"]) > 1 else names[:2])] = comparison
    gains = {names: comparison.gain for names, comparison in comparisons.items()}
    # Where no clean rows can tell, another backbone on the same graph speaks for this one.
    unhurt = {names[0] for names, one in comparisons.items() if one.is_hurt is False}
    harmless = {
        names for names, one in comparisons.items() if not one.is_hurt and names[0] in unhurt
    }
    used = _balanced({names: gain for names, gain in gains.items() if names not in harmless})
    reasons = {
        "the attack is not seen to hurt": harmless,
        "they have too few splits": gains.keys() - harmless - used.keys(),
    }
    left_out = [f"{why}: {_listed(sorted(names))}" for why, names in reasons.items() if names]
    costs = [*filter(None, (comparisons[names].clean_gain for names in used))]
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
        _departures({names: comparisons[names].overrides for names in used}),
        ", and as ".join(left_out),
        marks,
        combined(costs) if len(costs) == len(used) else None,
    )


def verdicts(results: Results) -> list[Verdict]:
    """The verdict on each claim. One about another problem is listed once that problem has rows."""
    judged = []
    for claim, spec in layouts()["claims"].items():
        view = results.of(*spec["kind"]) if "kind" in spec else results
        if view is results or view.select():
            judged.append(_judge(view, claim, layouts()["claim"] | spec))
    return judged


def verdict_chart(judged: Iterable[Verdict]) -> Chart:
    points = [
        Point(
            panel="",
            series=verdict.word,
            at=verdict.claim,
            value=100 * verdict.gain.mean,
            error=100 * verdict.gain.margin,
            marks=verdict.marks,
            quantity="gain in points",
            colour=COLOURS[verdict.word],
        )
        for verdict in judged
        if verdict.gain
    ]
    caption = "The gain that each of the paper's claims is about, with its 95 % interval."
    return Chart("verdicts", caption, points, "dots")
