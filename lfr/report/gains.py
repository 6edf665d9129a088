"""Each defense's paired gain over the undefended backbone."""

from typing import Any

from lfr.report.metrics import in_words
from lfr.report.statistics import Baselines, Estimate
from lfr.report.table import ABSENT, Entry, Table
from lfr.report.variants import Results, Variant, label, preferred

HARMLESS = "the attack costs the undefended model no more than noise"
INTERVALS = (
    "In brackets, a 95 % t interval over the splits, each with its own attack. On one split it is "
    "over the attacks, or else the targets or the seeds, and speaks of that split alone."
)


def interval_fields(estimate: Estimate, **extra: Any) -> dict[str, Any]:
    low, high = estimate.interval
    extras = {**extra, "low": low, "high": high}
    figures = {"mean": estimate.mean, "runs": estimate.count, "doubts": estimate.doubts}
    return {"status": "ok", **figures, "extra": extras}


def splits_in_words(splits: int, draws: int) -> str:
    words = "1 split" if splits == 1 else f"{splits} splits"
    return f"{words}, attacked {draws} times" if draws > splits else words


def caveats(gain: Estimate, is_hurt: bool | None) -> str:
    splits = splits_in_words(len(gain.splits), gain.draws)
    return f"{splits}; {HARMLESS}" if is_hurt is False else splits


def in_order(variants: list[Variant], groups: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Their names in these groups, with the plain choices first."""
    places = {tuple(map(variant.name, groups)) for variant in variants}
    return sorted(places, key=lambda names: [(name != "none", name) for name in names])


def gains(results: Results) -> Table:
    baselines, entries = Baselines(results), []
    groups = ("dataset", "backbone", "attack", "protocol", "defense")
    for place in in_order(results.find(), groups):
        line = dict(zip(groups, place, strict=True))
        variants, defense = preferred(results.named(**line)), line.pop("defense")
        for variant in variants:
            if gain := baselines.gain(variant):
                is_hurt, baseline = baselines.is_hurt(variant), baselines.of(variant) or variant
                more = {"splits": len(gain.splits), "unit": gain.unit, "attack_hurts": is_hurt}
                more["mode"] = variant.settings.get("attack.mode", "")
                rivals = results.named(
                    *map(baseline.name, ("dataset", *groups[1:3], "defense", "protocol"))
                )
                entries.append(
                    Entry(
                        line,
                        results.display.title("defense", defense),
                        settings=label(variant, variants),
                        context=label(baseline, rivals),
                        reason=caveats(gain, is_hurt),
                        **interval_fields(gain, defense=defense, **more),
                    )
                )
    caption = (
        f"Each defense's paired gain in {in_words(results.metric)} over the undefended backbone"
    )
    return Table("gains", caption, entries, INTERVALS, results.display, ABSENT)
