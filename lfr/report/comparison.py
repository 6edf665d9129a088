"""The comparison: the means of whatever was run, and their paired gains."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import mode
from typing import Any

import pandas as pd

from lfr.core.layout import Layout
from lfr.registry import GROUPS
from lfr.report.budget import MODE, RATE
from lfr.report.curves import budget_chart
from lfr.report.factors import Compared
from lfr.report.selection import ON_VALIDATION, validation_mean
from lfr.report.standings import Standing, standings
from lfr.report.table import Entry, Score, Table, pivot
from lfr.report.threats import threat_note
from lfr.report.typesetting import Grid
from lfr.report.variants import Results, only, without
from lfr.report.words import joined, metric_name, spelled, with_short_paths

#: With more columns than this, the settings that tell them apart go down the side.
MOST_COLUMNS = 10
COLUMNS = ["mean", "std", "runs", "splits", "draws", "gain", "low", "high", "p_value"]
COLUMNS += ["attack_hurts", "status", "settings", "reason", "doubts", "gain_doubts"]
COLUMNS += ["approximations", "problem", "val_accuracy", "best_on_validation", "certified"]
COLUMNS += ["confidence", "certificate", "threat", "mode", "rate_of"]
AT_BEST = "Each method is at its best settings on the validation nodes."
SHARED = "Rivals are on the splits that they share."


def _record(standing: Standing, varying: Sequence[str]) -> dict[str, Any]:
    variant = standing.variant
    gain = standing.gain or Score()
    return {
        **variant.named(*GROUPS, "problem"),
        **{key: variant.settings.get(key) for key in varying},
        **standing.score._asdict(),
        **standing.score.marks.columns(),
        **variant.proof.columns(),
        **gain.interval_columns(),
        "gain": gain.mean,
        "gain_doubts": gain.marks.columns()["doubts"],
        "splits": variant.splits,
        "draws": variant.draws,
        "attack_hurts": standing.is_hurt,
        "settings": spelled(variant.overrides),
        "val_accuracy": validation_mean(variant),
        "best_on_validation": standing.is_best_setting,
        "threat": variant.budget.changes,
        "mode": variant.mode,
        "rate_of": variant.share_of,
    }


class _Arrangement:
    """The line and the column of each variant."""

    def __init__(self, items: Sequence[Compared], layout: Layout, title: str) -> None:
        across = list(layout.across)
        first = list(layout.rows)
        groups = [*GROUPS]
        if layout.compare == "attack":  # its rate is then part of the factor `budget`
            across, first = (["budget" if f == RATE else f for f in fs] for fs in (across, first))
            groups.append("budget")
        down = [factor for factor in dict.fromkeys([*first, *groups]) if factor not in across]
        self.factors = [*down, *across]
        labels = {item: {f: item.label(f, self.factors) for f in self.factors} for item in items}
        constant = [f for f in down if len({label[f] for label in labels.values()}) == 1]
        #: The factors that have one value, which the note names.
        self.fixed = [f for f in constant if f not in (*first, "attack", "budget")]
        self.lines = {i: {f: labels[i][f] for f in down if f not in self.fixed} for i in items}
        is_wide = len({tuple(label[f] for f in across) for label in labels.values()}) > MOST_COLUMNS
        self._bare = [factor for factor in across if factor in GROUPS and is_wide]
        self.columns = {
            item: ", ".join(
                item.label(f, item.shown) if is_wide else labels[item][f] for f in across
            )
            or title
            for item in sorted(items, key=lambda item: item.rank(across))
        }
        self.order = list(dict.fromkeys(self.columns.values()))
        self._crowds = Counter(map(self._place, items))

    def _place(self, item: Compared) -> tuple[str, ...]:
        return *self.lines[item].values(), self.columns[item]

    def entry(self, item: Compared, score: Score) -> Entry:
        """An entry in the item's place. Settings that its column lacks may go down the side."""
        is_crowded = self._crowds[self._place(item)] > 1
        words = [item.words(factor, self.factors) for factor in self._bare if is_crowded]
        return Entry(self.lines[item], self.columns[item], score, context=joined(*words))

    def unseen(self, item: Compared) -> dict[str, Any]:
        """The item's overrides that no label shows."""
        labelled = {MODE, *item.shown, *item.picked, *item.implied}
        unseen = {k: v for k, v in item.variant.overrides.items() if k not in labelled}
        if self._crowds[self._place(item)] == 1:  # alone in its place, it stays beside its rivals
            for factor in self._bare:
                settings = item.settings(factor, [*self.factors, MODE])
                unseen |= {key: value for key, value in settings.items() if item.departs(key)}
        return unseen


def _common(items: Sequence[Compared]) -> dict[str, Any]:
    """The overrides of every variant that has that setting."""
    changed = {key: value for item in items for key, value in item.variant.overrides.items()}
    labelled = {
        MODE,
        *(key for item in items for key in (*item.shown, *item.picked, *item.implied)),
    }
    return {
        key: value
        for key, value in changed.items()
        if key not in labelled
        and not key.endswith((".version", ".first_candidates"))
        and all(item.variant.settings.get(key, value) == value for item in items)
    }


def _note(results: Results, items: Sequence[Compared], fixed: Sequence[str]) -> str:
    variants = [item.variant for item in items]
    labels = {factor: items[0].label(factor) for factor in fixed}
    words = [f"{f.capitalize()}: {label}." for f, label in labels.items() if label != "paper"]
    common = _common(items)
    # Where the data is read from is no part of a result, and the threat's words have the one rate.
    texts = [key for key, value in only(common, "dataset.").items() if isinstance(value, str)]
    unsaid = [key for key in texts if key not in ("dataset.loader", "dataset.benchmark")]
    if len({variant.budget for variant in variants if variant.mode}) == 1:
        unsaid.append(RATE)
    stated = without(common, *unsaid)
    if stated:
        is_partial = any(key not in v.settings for key in stated for v in variants if v.mode)
        where = ", each where it applies" if is_partial else ""
        words.append(f"Settings: {spelled(with_short_paths([stated])[0])}{where}.")
    words.append(threat_note(variants, results.display))
    if any("attack.targets" in variant.settings for variant in variants):
        words.append("A targeted attack is scored on its targets.")
    return joined(*words)


def _sources(results: Results, items: Sequence[Compared]) -> str:
    sources = []
    for group in ("attack", "defense"):
        for name in dict.fromkeys(item.variant.names[group] for item in items):
            citation = results.display.card(group, name).get("citation")
            if citation:
                sources.append(f"{results.display.title(group, name)}: {citation}")
    return f"Sources: {'; '.join(sources)}." if sources else ""


def _baseline(results: Results) -> str:
    layout = results.layout
    if layout.baseline == "none":
        return "no attack" if layout.compare == "attack" else "the backbone alone"
    return results.display.title(layout.compare, layout.baseline)


def _means_grid(results: Results, ranked: Sequence[Standing], places: _Arrangement) -> Grid:
    items = [standing.item for standing in ranked]
    counts = [standing.count for standing in ranked if standing.count]
    usual = mode(counts) if counts else ""
    common = _common(items)
    entries = []
    for standing in ranked:
        item = standing.item
        note = joined(
            f"chosen on validation: {spelled(item.picked)}" if item.picked else "",
            spelled(places.unseen(item), common),
            standing.count if standing.count != usual else "",
            by="; ",
        )
        entries.append(
            replace(
                places.entry(item, standing.score),
                note=note,
                contest=standing.contest,
                lowest_wins=results.layout.compare == "attack",
                p_value=standing.gain.p_value if standing.gain else None,
            )
        )
    has_spread = any(standing.score.std is not None for standing in ranked)
    note = joined(
        usual
        and (f"Mean ± standard deviation of {usual}." if has_spread else f"Each from {usual}."),
        SHARED if any(standing.variant is not standing.item.variant for standing in ranked) else "",
        _note(results, items, places.fixed),
        AT_BEST if any(item.picked for item in items) else "",
        "" if all(standing.is_best_setting for standing in ranked) else ON_VALIDATION,
    )
    grid = pivot(
        results, "comparison", results.title, entries, note, places.order, _baseline(results)
    )
    best = "lowest" if results.layout.compare == "attack" else "best"
    ranks = {cell.rank for line in grid.lines for cell in line}
    second = ", and the second underlined" if 2 in ranks else ""
    return replace(
        grid,
        caption=results.layout.caption or grid.caption,
        note=joined(grid.note, f"The {best} is bold{second}." if 1 in ranks else ""),
        sources=_sources(results, items),
    )


def _gains_grid(results: Results, ranked: Sequence[Standing], places: _Arrangement) -> Grid:
    gains = {standing.item: standing.gain for standing in ranked if standing.gain}
    note = threat_note([item.variant for item in gains], results.display)
    reasons = {gain.reason for gain in gains.values()}
    if len(reasons) == 1:
        note = joined(f"From {reasons.pop()}.", note)
        gains = {item: gain._replace(reason="") for item, gain in gains.items()}
    baseline = _baseline(results)
    kind = "gain over"
    if results.layout.compare == "attack":
        kind = "difference from"
        note = joined(note, f"Above 0, the attack does less harm than {baseline}.")
    caption = results.titled(f"Paired {kind} {baseline}, in {metric_name(results.metric)}")
    entries = [
        replace(places.entry(item, gain), prints_p_value=True) for item, gain in gains.items()
    ]
    grid = pivot(results, "comparison_gains", caption, entries, note, places.order, baseline)
    return replace(grid, caption=f"{caption} (points)") if results.layout.percent else grid


def comparison(results: Results) -> Table:
    ranked = standings(results, results.layout)
    items = [standing.item for standing in ranked]
    places = _Arrangement(items, results.layout, results.title)
    ranked = sorted(ranked, key=lambda standing: standing.item.rank(places.factors))
    label = results.layout.label
    grids = [replace(_means_grid(results, ranked, places), label=label)]
    if any(standing.gain for standing in ranked):
        grids.append(replace(_gains_grid(results, ranked, places), label=f"{label}_gains"))

    varying = {key for item in items for key in item.varying}
    if len({item.variant.mode for item in items} - {""}) > 1:
        varying.add(MODE)
    # Among attacks, the clean result stands beside each budget. The CSV has it once.
    distinct = {
        (one.item.variant, *one.variant.split_numbers, one.gain and one.gain.mean): one
        for one in ranked
    }
    records = [_record(standing, sorted(varying)) for standing in distinct.values()]
    frame = pd.DataFrame(records, columns=[*GROUPS, *sorted(varying), *COLUMNS], dtype=object)
    chart = budget_chart(results, [*distinct.values()])
    if any(item.picked for item in items):
        chart = replace(chart, caption=f"{chart.caption} At each budget, {AT_BEST.lower()}")
    return Table(frame, grids, chart)
