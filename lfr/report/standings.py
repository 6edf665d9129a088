"""How each variant does against its rivals. Every table of means and gains for a sweep reads this.

Rivals are on the splits that they share, so a gain is the difference of their means.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from lfr.core.caveats import Caveat
from lfr.core.layout import Layout
from lfr.registry import GROUPS
from lfr.report.factors import Compared, at_best_settings, compared
from lfr.report.selection import winners
from lfr.report.statistics import is_hurt, paired, share_targets
from lfr.report.table import Score
from lfr.report.variants import (
    ATTACK_KEYS,
    DEFENSE_KEYS,
    MODEL_KEYS,
    Results,
    Variant,
    shared_splits,
)
from lfr.report.words import counted, splits_in_words

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Standing:
    item: Compared
    variant: Variant  # on the splits that its rivals share
    score: Score
    baseline: Variant | None
    gain: Score | None
    is_hurt: bool | None
    is_comparable: bool  # it has the splits that its rivals share
    is_best_setting: bool  # of its defense, on validation
    contest: str  # those with the same one are ranked; empty if it cannot win

    @property
    def count(self) -> str:
        splits = splits_in_words(self.variant.splits, self.variant.draws)
        splits += "" if self.is_comparable else ", none shared with its rivals"
        return f"{counted(self.score.runs, 'run')} on {splits}" if self.score.runs else ""


def _asked_for(results: Results, layout: Layout) -> list[Variant]:
    """The variants that `table.only` leaves, and the baseline, which their gains need."""
    variants = results.select()
    for group in GROUPS:
        listed = {variant.names[group] for variant in results.variants} & {*layout.only}
        if group == layout.compare and listed:
            variants = [v for v in variants if v.names[group] in (*listed, layout.baseline)]
        elif listed - {"none"}:  # `none` alone means the contestant of that name
            variants = [v for v in variants if v.names[group] in listed]
    return variants


def _rivals(items: Sequence[Compared], layout: Layout) -> Iterable[list[Compared]]:
    """The groups that differ in the contestant alone. Data goes by content, not by name."""
    free = ATTACK_KEYS if layout.compare == "attack" else DEFENSE_KEYS
    free += MODEL_KEYS if layout.settings == "best" else ()
    names = [group for group in GROUPS if group not in ("dataset", layout.compare)]
    groups = defaultdict(list)
    for item in items:
        groups[repr((item.variant.named(*names), item.variant.apart_from(*free)))].append(item)
    for group in groups.values():
        # An attack's rivals have its budget. The clean result stands beside those of each budget.
        budgets = dict.fromkeys(item.budget for item in group if item.variant.mode)
        for budget in budgets or [group[0].budget]:
            yield [
                replace(i, budget=budget) for i in group if i.budget == budget or not i.variant.mode
            ]


def _baseline(
    results: Results, item: Compared, rivals: Sequence[Compared], layout: Layout
) -> Variant | None:
    if (layout.compare, layout.settings) == ("defense", "all"):
        baseline = results.baseline(item.variant, layout.baseline)
    else:  # a defense at its best settings is set against the baseline at that one's own best
        place = item.place(layout.compare)
        alike = (rival.variant for rival in rivals if rival.place(layout.compare) == place)
        baseline = next((v for v in alike if v.names[layout.compare] == layout.baseline), None)
    is_rival = any(rival.variant is baseline for rival in rivals)
    return baseline if is_rival and baseline is not item.variant else None


def _standings(results: Results, rivals: Sequence[Compared], layout: Layout) -> Iterable[Standing]:
    wholes = [item.variant for item in rivals]
    shared = shared_splits(sorted(wholes, key=lambda v: v.names[layout.compare] != layout.baseline))
    parts = {whole: whole.within(shared) for whole in wholes}
    best = winners(((i.place("defense"), i.variant.names["defense"]), i.variant) for i in rivals)
    for item in rivals:
        variant = parts[item.variant]
        is_contestant = variant.mode or layout.compare == "defense"
        score = Score.of(variant)
        if is_contestant and not all(share_targets(variant, v) for v in parts.values() if v.mode):
            score = score._replace(marks=score.marks.warned(Caveat("other_targets")))
        baseline = _baseline(results, item, rivals, layout)
        is_comparable = variant.split_numbers.keys() == shared
        gain = None
        if baseline and is_comparable and parts[baseline].split_numbers.keys() == shared:
            gain = paired(variant, parts[baseline])
        hurt = is_hurt(results, item.variant)
        may_win = is_contestant and is_comparable and item.variant in best
        yield Standing(
            item,
            variant,
            score,
            baseline,
            Score.of_gain(gain, hurt if layout.compare == "defense" else None) if gain else None,
            hurt,
            is_comparable=is_comparable,
            is_best_setting=item.variant in best,
            contest=item.place(layout.compare) if may_win else "",
        )


@lru_cache(maxsize=16)
def standings(results: Results, layout: Layout) -> list[Standing]:
    items = compared(results, _asked_for(results, layout), layout)
    if layout.settings == "best":
        factors = (*layout.rows, *layout.across)
        items = at_best_settings(items, [factor for factor in factors if factor not in GROUPS])
    ranked = [
        one for rivals in _rivals(items, layout) for one in _standings(results, rivals, layout)
    ]
    listed = {variant.names[layout.compare] for variant in results.variants} & {*layout.only}
    return [one for one in ranked if not listed or one.variant.names[layout.compare] in listed]


def warn_of_absent_names(results: Results, layout: Layout) -> None:
    if layout.baseline not in ("none", *results.frame[layout.compare]):
        log.warning(
            "Warning: table.baseline=%s has no rows, so there are no gains.", layout.baseline
        )
    names = sorted({name for group in GROUPS for name in results.frame[group]} - {""})
    for name in layout.only:
        if name not in names:
            log.warning(
                "Warning: table.only names %s. The rows have only %s.", name, ", ".join(names)
            )
