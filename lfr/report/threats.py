"""The words that tell a reader under which threat some variants ran."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lfr.report.choices import Display
from lfr.report.variants import Variant
from lfr.report.words import joined

MODES = {
    "evasion": "the model trains before the attack",
    "poisoning": "the model trains on the attacked graph",
}
LOCAL_NOTE = "A local budget limits each node's flips to that share of its degree."


def axis_of(variant: Variant) -> str:
    budget = variant.budget
    if budget.is_rate:
        return f"rate (% of {variant.share_of})"
    return f"{budget.changes} ({budget.unit})"


def threat_tags(variants: Sequence[Variant]) -> dict[Variant, str]:
    """The threat and mode of each, for its label. If all have the same, a note says it once."""
    is_mixed = len({variant.budget.name for variant in variants if variant.mode}) > 1
    return {v: f"({v.budget.name})" if is_mixed and v.mode else "" for v in variants}


def has_unusual_budgets(variants: Iterable[Variant]) -> bool:
    """Whether a reader who assumes flips of any edges, as a share of all, would be wrong."""
    attacked = (variant for variant in variants if variant.mode)
    return any(not v.budget.is_usual or v.names["problem"] == "inductive" for v in attacked)


def budget_note(variants: Sequence[Variant], display: Display) -> str:
    """What the budgets mean, if they are unusual."""
    if not has_unusual_budgets(variants):
        return ""
    graphs: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for variant in variants:
        if variant.finished and variant.share_of:
            graphs[variant.budget.changes][variant.share_of].add(display.of(variant, "dataset"))
    notes = []
    for changes, shares in sorted(graphs.items()):
        placed = [f"{share} ({', '.join(sorted(shares[share]))})" for share in sorted(shares)]
        wholes = ", or of ".join(placed if len(shares) > 1 else shares)
        notes.append(f"A rate on {changes} is a share of {wholes}.")
    if any(variant.budget.local_budget is not None for variant in variants):
        notes.append(LOCAL_NOTE)
    return joined(*notes)


def threat_note(variants: Sequence[Variant], display: Display) -> str:
    """The note of a table whose labels have `threat_tags`."""
    budgets = list({variant.budget for variant in variants if variant.mode})
    if len({budget.name for budget in budgets}) == 1:
        first = budgets[0]
        level = f", at {first.position:g} {first.unit}" if first.level and not budgets[1:] else ""
        threats = f"Threat: {first.name}{level}."
    else:
        threats = joined(*sorted({f"Under {b.mode}, {MODES[b.mode]}." for b in budgets}))
    return joined(threats, budget_note(variants, display))
