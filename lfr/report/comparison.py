"""Whatever was run, in one table: pooled over splits and seeds, with paired gains."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import pandas as pd

from lfr.experiment.schema import GROUPS, Layout
from lfr.report.factors import Compared, compared, short_paths
from lfr.report.gains import INTERVALS, caveats, interval_fields, splits_in_words
from lfr.report.metrics import in_words
from lfr.report.statistics import Baselines
from lfr.report.table import ABSENT, Entry, Table, summarise
from lfr.report.variants import Results, Variant, spelled

log = logging.getLogger(__name__)

#: With more columns than this, the settings that tell them apart go down the side.
MOST_COLUMNS = 10
ONLY_EVASION = "Every attack meets a model that was trained on the clean graph."
MIXED_MODES = "Unless it is marked as evasion, the model is trained on the attack's flips."
FIGURES = ["mean", "std", "runs", "splits", "draws", "gain", "low", "high", "attack_hurts"]


def _counts(runs: int, variant: Variant) -> str:
    counted = "1 run" if runs == 1 else f"{runs} runs"
    return f"{counted} on {splits_in_words(variant.splits, variant.draws)}"


def _common(items: Sequence[Compared]) -> dict[str, Any]:
    """The overrides of every variant that has that setting."""
    changed = {key: value for item in items for key, value in item.variant.overrides.items()}
    return {
        key: value
        for key, value in changed.items()
        if all(item.variant.settings.get(key, value) == value for item in items)
        and not any(key in item.shown for item in items)
        and not key.endswith((".version", ".first_candidates"))
    }


def _note(items: Sequence[Compared], fixed: Sequence[str], common: Mapping[str, Any]) -> str:
    first = items[0]
    words = [f"{factor.capitalize()}: {first.label(factor)}." for factor in fixed]
    short = short_paths(common.values())
    if common:
        settings = {k: short.get(v, v) if isinstance(v, str) else v for k, v in common.items()}
        partly = any(key not in item.variant.settings for key in common for item in items)
        words.append(f"Settings: {spelled(settings)}{', each where it applies' * partly}.")
    modes = {item.variant.mode for item in items}
    if "evasion" in modes:
        words.append(MIXED_MODES if "poisoning" in modes else ONLY_EVASION)
    if any("attack.targets" in item.variant.settings for item in items):
        words.append("A targeted attack is scored on its targets.")
    cited = [
        citation
        for group in ("attack", "defense")
        for citation in first.results.display.citations(
            group, (i.variant.name(group) for i in items)
        )
    ]
    return " ".join([*words, *([f"Sources: {'; '.join(cited)}."] if cited else [])])


def comparison(results: Results, layout: Layout | None = None) -> Table:
    """A table for each problem and metric, one below the other, and one CSV."""
    found = [one for one in (results, *results.others.values()) if one.find()] or [results]
    first, *rest = (_of_one_kind(one, layout or Layout()) for one in found)
    return replace(first, below=rest)


def _of_one_kind(results: Results, layout: Layout) -> Table:
    items = compared(results)
    across = list(layout.columns)
    down = [factor for factor in dict.fromkeys([*layout.rows, *GROUPS]) if factor not in across]
    factors = [*down, *across]
    items.sort(key=lambda item: item.rank(factors))
    constant = [f for f in down if len({item.label(f, factors) for item in items}) == 1]
    fixed = [f for f in constant if f not in layout.rows and f != "attack"]
    down = [factor for factor in down if factor not in fixed]

    wide = len({tuple(item.label(f, factors) for f in across) for item in items}) > MOST_COLUMNS

    def column(item: Compared) -> str:
        apart = [*factors, *item.shown] if wide else factors
        return ", ".join(item.label(factor, apart) for factor in across) or results.title

    lines = {item: {factor: item.label(factor, factors) for factor in down} for item in items}
    sharing = Counter((*line.values(), column(item)) for item, line in lines.items())
    baselines, undefended = Baselines(results, layout.baseline), Baselines(results)
    if items and layout.baseline != "none" and not results.find(defense=layout.baseline):
        log.warning(
            "Warning: table.baseline=%s has no rows, so there are no gains.", layout.baseline
        )
    summaries = {item: summarise(item.variant, itemgetter("accuracy")) for item in items}
    counts = {item: _counts(s["runs"], item.variant) for item, s in summaries.items() if s["runs"]}
    usual, common = (
        max(Counter(counts.values()).items(), key=itemgetter(1), default=("", 0))[0],
        _common(items),
    )
    entries, gains, records = [], [], []
    for item, fields in summaries.items():
        variant, line = item.variant, lines[item]
        unseen = {
            k: v for k, v in variant.overrides.items() if k not in item.shown and k not in common
        }
        groups = [factor for factor in across if factor in GROUPS]
        if wide and sharing[*line.values(), column(item)] > 1:
            line["settings"] = " ".join(item.words(f, factors) for f in groups).strip() or ABSENT
        elif wide:  # alone in its place, it stays beside its rivals and has a footnote
            line["settings"] = ABSENT
            own = {k: v for f in groups for k, v in item.settings(f, factors).items()}
            unseen |= {k: v for k, v in own.items() if not variant.is_as_shipped(k)}
        notes = [spelled(unseen), counts.get(item, usual) * (counts.get(item, usual) != usual)]
        contest = repr([(variant.name(f), item.settings(f)) for f in GROUPS if f != "defense"])
        settings = "; ".join(filter(None, notes))
        entries.append(Entry(line, column(item), settings=settings, contest=contest, **fields))
        gain, is_hurt = baselines.gain(variant), undefended.is_hurt(variant)
        if gain:
            gains.append(
                Entry(line, column(item), reason=caveats(gain, is_hurt), **interval_fields(gain))
            )
        low, high = gain.interval if gain else (None, None)
        records.append(
            {group: variant.name(group) for group in GROUPS}
            | {key: variant.settings[key] for key in item.shown}
            | fields
            | {"splits": variant.splits, "gain": gain and gain.mean, "low": low, "high": high}
            | {"attack_hurts": is_hurt, "settings": spelled(variant.overrides)}
            | {"draws": variant.draws, "doubts": "; ".join(fields["doubts"])}
            | {"gain_doubts": "; ".join(gain.doubts) if gain else ""}
        )

    varying = sorted({key for item in items for key in item.shown})
    words = ["status", "settings", "reason", "doubts", "gain_doubts"]
    frame = pd.DataFrame(records, columns=[*GROUPS, *varying, *FIGURES, *words], dtype=object)
    order = list(dict.fromkeys(map(column, sorted(items, key=lambda item: item.rank(across)))))
    shared: dict[str, Any] = {"display": results.display, "absent": ABSENT}
    notes = list({entry.reason for entry in gains})
    gained = Table(
        "comparison_gains",
        f"Paired gain over {results.display.title('defense', layout.baseline)}, in "
        f"{in_words(results.metric)}",
        gains if len(notes) > 1 else [replace(entry, reason="") for entry in gains],
        INTERVALS + (f" All: {notes[0]}." if len(notes) == 1 else ""),
        columns=[name for name in order if any(entry.column == name for entry in gains)],
        **shared,
    )
    note = f"Mean ± standard deviation of {usual}, unless a footnote says otherwise. " * bool(usual)
    note += _note(items, fixed, common) if items else ""
    return Table(
        "comparison",
        results.title,
        entries,
        note.strip(),
        columns=order,
        sequel=[gained] if gains else [],
        records=frame.assign(problem=results.problem),
        metric=results.metric,
        **shared,
    )
