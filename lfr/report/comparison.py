"""The comparison: the means of whatever was run, and their paired gains."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

import pandas as pd

from lfr.core.caveats import Caveat
from lfr.experiment.schema import Layout
from lfr.registry import GROUPS
from lfr.report.budget import MODE
from lfr.report.curves import budget_chart
from lfr.report.factors import Compared, at_best_settings, compared
from lfr.report.selection import ON_VALIDATION, validation_mean, winners
from lfr.report.statistics import gain_of, is_hurt, paired, share_targets
from lfr.report.table import INTERVALS, Entry, Score, Table, pivot
from lfr.report.threats import threat_note
from lfr.report.typesetting import Grid
from lfr.report.variants import Results
from lfr.report.words import (
    counted,
    joined,
    metric_name,
    spelled,
    splits_in_words,
    with_short_paths,
)

log = logging.getLogger(__name__)

#: With more columns than this, the settings that tell them apart go down the side.
MOST_COLUMNS = 10
COLUMNS = ["mean", "std", "runs", "splits", "draws", "gain", "low", "high", "attack_hurts"]
COLUMNS += ["status", "settings", "reason", "doubts", "gain_doubts", "approximations", "problem"]
COLUMNS += ["val_accuracy", "best_on_validation", "certified", "confidence", "certificate"]
COLUMNS += ["threat", "mode", "rate_of"]
AT_BEST = "Each method is at its best settings on the validation nodes."


@dataclass(frozen=True)
class Standing:
    """How one variant does against its rivals: those on the same graph, backbone and attack."""

    item: Compared
    score: Score
    gain: Score | None
    is_hurt: bool | None
    may_win: bool  # it has its method's best settings on validation

    @property
    def count(self) -> str:
        variant = self.item.variant
        splits = splits_in_words(variant.splits, variant.draws)
        return f"{counted(self.score.runs, 'run')} on {splits}" if self.score.runs else ""

    def record(self, varying: Sequence[str]) -> dict[str, Any]:
        variant = self.item.variant
        gain = self.gain or Score()
        return {
            **variant.named(*GROUPS, "problem"),
            **{key: variant.settings.get(key) for key in varying},
            **self.score._asdict(),
            **self.score.marks.columns(),
            **variant.proof.columns(),
            **gain.interval_columns(),
            "gain": gain.mean,
            "gain_doubts": gain.marks.columns()["doubts"],
            "splits": variant.splits,
            "draws": variant.draws,
            "attack_hurts": self.is_hurt,
            "settings": spelled(variant.overrides),
            "val_accuracy": validation_mean(variant),
            "best_on_validation": self.may_win,
            "threat": variant.budget.changes,
            "mode": variant.mode,
            "rate_of": variant.share_of,
        }


def _standings(results: Results, rivals: Sequence[Compared], layout: Layout) -> list[Standing]:
    best = winners((item.variant.names["defense"], item.variant) for item in rivals)
    standings = []
    for item in rivals:
        variant = item.variant
        score = Score.of(variant)
        if layout.settings == "all":
            gain = gain_of(results, variant, layout.baseline)
        else:  # each is set against the baseline at that one's own best settings
            alike = [other.variant for other in rivals if share_targets(variant, other.variant)]
            if len(alike) < len(rivals):
                score = score._replace(marks=score.marks.warned(Caveat("other_targets")))
            baselines = [other for other in alike if other.names["defense"] == layout.baseline]
            gain = paired(variant, baselines[0]) if baselines and variant not in baselines else None
        hurt = is_hurt(results, variant)
        gain_score = Score.of_gain(gain, hurt) if gain else None
        standings.append(Standing(item, score, gain_score, hurt, variant in best))
    return standings


class _Arrangement:
    """The line and the column of each variant."""

    def __init__(self, items: Sequence[Compared], layout: Layout, title: str) -> None:
        across = list(layout.columns)
        down = [factor for factor in dict.fromkeys([*layout.rows, *GROUPS]) if factor not in across]
        self.factors = [*down, *across]
        labels = {item: {f: item.label(f, self.factors) for f in self.factors} for item in items}
        constant = [f for f in down if len({label[f] for label in labels.values()}) == 1]
        #: The factors that have one value, which the note names.
        self.fixed = [f for f in constant if f not in layout.rows and f != "attack"]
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
        labelled = {MODE, *item.shown, *item.picked}
        unseen = {k: v for k, v in item.variant.overrides.items() if k not in labelled}
        if self._crowds[self._place(item)] == 1:  # alone in its place, it stays beside its rivals
            for factor in self._bare:
                settings = item.settings(factor, [*self.factors, MODE])
                unseen |= {key: value for key, value in settings.items() if item.departs(key)}
        return unseen


def _common(items: Sequence[Compared]) -> dict[str, Any]:
    """The overrides of every variant that has that setting."""
    changed = {key: value for item in items for key, value in item.variant.overrides.items()}
    labelled = {MODE, *(key for item in items for key in item.shown | item.picked)}
    return {
        key: value
        for key, value in changed.items()
        if key not in labelled
        and not key.endswith((".version", ".first_candidates"))
        and all(item.variant.settings.get(key, value) == value for item in items)
    }


def _note(results: Results, items: Sequence[Compared], fixed: Sequence[str]) -> str:
    variants = [item.variant for item in items]
    words = [f"{factor.capitalize()}: {items[0].label(factor)}." for factor in fixed]
    (common,) = with_short_paths([_common(items)])
    if common:
        is_partial = any(key not in variant.settings for key in common for variant in variants)
        where = ", each where it applies" if is_partial else ""
        words.append(f"Settings: {spelled(common)}{where}.")
    words.append(threat_note(variants, results.display))
    if any("attack.targets" in variant.settings for variant in variants):
        words.append("A targeted attack is scored on its targets.")
    sources = []
    for group in ("attack", "defense"):
        for name in dict.fromkeys(variant.names[group] for variant in variants):
            citation = results.display.card(group, name).get("citation")
            if citation:
                sources.append(f"{results.display.title(group, name)}: {citation}")
    return joined(*words, f"Sources: {'; '.join(sources)}." if sources else "")


def _means_grid(results: Results, standings: Sequence[Standing], places: _Arrangement) -> Grid:
    items = [standing.item for standing in standings]
    counts = [standing.count for standing in standings if standing.count]
    usual = mode(counts) if counts else ""
    common = _common(items)
    entries = []
    for standing in standings:
        item = standing.item
        note = joined(
            f"chosen on validation: {spelled(item.picked)}" if item.picked else "",
            spelled(places.unseen(item), common),
            standing.count if standing.count != usual else "",
            by="; ",
        )
        contest = item.place("defense") if standing.may_win else ""
        entries.append(replace(places.entry(item, standing.score), note=note, contest=contest))
    note = _note(results, items, places.fixed)
    if usual:
        note = f"Mean ± standard deviation of {usual}, unless a footnote says otherwise. {note}"
    if any(item.picked for item in items):
        note = joined(note, AT_BEST)
    elif not all(standing.may_win for standing in standings):
        note = joined(note, ON_VALIDATION)
    order = [*dict.fromkeys(places.columns.values())]
    return pivot(results, "comparison", results.title, entries, note, order)


def _gains_grid(
    results: Results, standings: Sequence[Standing], places: _Arrangement, baseline: str
) -> Grid:
    gains = {standing.item: standing.gain for standing in standings if standing.gain}
    note = joined(INTERVALS, threat_note([item.variant for item in gains], results.display))
    reasons = {gain.reason for gain in gains.values()}
    if len(reasons) == 1:
        note = f"{note} All: {reasons.pop()}."
        gains = {item: gain._replace(reason="") for item, gain in gains.items()}
    over = (
        results.display.title("defense", baseline) if baseline != "none" else "the backbone alone"
    )
    caption = results.titled(f"Paired gain over {over}, in {metric_name(results.metric)}")
    entries = [places.entry(item, gain) for item, gain in gains.items()]
    order = [*dict.fromkeys(places.columns.values())]
    return pivot(results, "comparison_gains", caption, entries, note, order)


def comparison(results: Results, layout: Layout) -> Table:
    items = compared(results)
    varying = {key for item in items for key in item.shown}
    if len({item.variant.mode for item in items} - {""}) > 1:
        varying.add(MODE)
    if items and layout.baseline != "none" and not results.select(defense=layout.baseline):
        log.warning(
            "Warning: table.baseline=%s has no rows, so there are no gains.", layout.baseline
        )
    if layout.settings == "best":
        factors = (*layout.rows, *layout.columns)
        items = at_best_settings(items, [factor for factor in factors if factor not in GROUPS])
    contests = defaultdict(list)
    for item in items:
        contests[item.place("defense")].append(item)
    standings = [one for rivals in contests.values() for one in _standings(results, rivals, layout)]
    places = _Arrangement(items, layout, results.title)
    standings.sort(key=lambda standing: standing.item.rank(places.factors))

    grids = [_means_grid(results, standings, places)]
    if any(standing.gain for standing in standings):
        grids.append(_gains_grid(results, standings, places, layout.baseline))
    records = [standing.record(sorted(varying)) for standing in standings]
    frame = pd.DataFrame(records, columns=[*GROUPS, *sorted(varying), *COLUMNS], dtype=object)
    chart = budget_chart(results, [standing.item for standing in standings])
    if any(item.picked for item in items):
        chart = replace(chart, caption=f"{chart.caption} At each budget, {AT_BEST.lower()}")
    return Table(frame, grids, chart)
