"""What a sweep found, for the first screen of the page."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from lfr.report.factors import MODEL
from lfr.report.marks import Marks
from lfr.report.standings import Standing, standings
from lfr.report.variants import Results
from lfr.report.words import and_listed, metric_name

Tally = dict[str, tuple[Counter[str], Marks]]
PHRASES = {"better": "clearly higher", "worse": "clearly lower", "unclear": "not clearly different"}


def _outcome(standing: Standing) -> str:
    """Whether its gain's interval lies above 0, below it, or neither."""
    estimate = standing.gain and standing.gain.estimate
    low, high = estimate.interval if estimate else (None, None)
    return "better" if (low or 0) > 0 else "worse" if (high or 0) < 0 else "unclear"


def tallies(results: Results) -> dict[str, Tally]:
    """By threat and defense, how many gains under attack have each outcome."""
    by_threat: dict[str, Tally] = defaultdict(dict)
    for kind in results.kinds() if results.layout.compare == "defense" else ():
        ranked = standings(kind, results.layout)
        for standing in sorted(ranked, key=lambda one: one.variant.budget.threat.order()[1:]):
            variant = standing.variant
            if standing.gain and variant.mode:
                tally = by_threat[kind.titled(variant.budget.threat.words())]
                title = results.display.of(variant, "defense")
                counts, marks = tally.get(title, (Counter(), Marks()))
                counts[_outcome(standing)] += 1
                tally[title] = counts, Marks.of([marks, standing.gain.marks])
    return dict(by_threat)


def _sentence(results: Results, baseline: Standing, others: Sequence[Standing]) -> str:
    group = results.layout.compare

    def number(standing: Standing) -> str:
        return standing.score.cell(percent=results.layout.percent).value

    by_outcome = defaultdict(list)
    untested = []
    for standing in others:
        label = standing.item.label(group)
        if standing.gain and standing.gain.estimate and standing.gain.estimate.error is not None:
            by_outcome[_outcome(standing)].append(f"{label} ({number(standing)})")
        else:
            untested.append(f"{number(standing)} with {label}")
    clauses = [f"{PHRASES[o]} with {and_listed(by_outcome[o])}" for o in PHRASES if by_outcome[o]]
    if untested:
        clauses.append(f"{and_listed(untested)}, from too few runs for a test")
    item = others[0].item
    model = item.label("backbone")
    threat = item.label("attack") if item.variant.mode else "no attack"
    if group == "attack":
        model = results.display.model(*item.variant.named(*MODEL).values(), alone=False)
        threat = f"a budget of {item.label('budget').lower()}"
    plain = f"no {group}" if results.layout.baseline == "none" else baseline.item.label(group)
    return (
        f"Under {threat} on {item.label('dataset')}, {model}'s {metric_name(results.metric)} is "
        f"{number(baseline)} with {plain}; it is {and_listed(clauses, comma=True)}."
    )


def finding(results: Results) -> str:
    """One sentence on the fullest contest, and of those the one with the largest budget."""
    for kind in results.kinds():
        ranked = standings(kind, results.layout)
        contests = defaultdict(list)
        for standing in ranked:
            if standing.gain and standing.contest:
                contests[standing.baseline, standing.item.budget].append(standing)
        baselines = {(one.item.variant, one.item.budget): one for one in ranked}
        shown = [key for key in contests if key in baselines]
        if shown:
            key = max(shown, key=lambda key: _weight(contests[key]))
            return _sentence(kind, baselines[key], contests[key])
    return ""


def _weight(contest: Sequence[Standing]) -> tuple[bool, int, float]:
    """How telling a contest is. Its results play no part."""
    variant = contest[0].variant
    return bool(variant.mode), len(contest), variant.budget.position
