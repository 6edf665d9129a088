"""Whatever was run: its means, its paired gains, and its curves against the budget."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mode
from typing import Any

import pandas as pd

from lfr.experiment.schema import GROUPS, Layout
from lfr.report.chart import Chart, Point, point_of, sentences
from lfr.report.choices import Display, in_words
from lfr.report.factors import Compared, at_best_settings, compared, short_paths
from lfr.report.rows import RATE, Marks
from lfr.report.selection import ON_VALIDATION, validation_mean, winners
from lfr.report.statistics import Estimate, gain_of, is_hurt, paired, share_targets
from lfr.report.table import INTERVALS, Entry, Table, caveats, estimated, pivot, summarise
from lfr.report.threats import axis_of, is_suite, level_of, share_of, threat_notes, threat_of
from lfr.report.typesetting import Grid
from lfr.report.variants import Results, Variant, spelled, splits_in_words

log = logging.getLogger(__name__)

#: With more columns than this, the settings that tell them apart go down the side.
MOST_COLUMNS = 10
#: With more lines than this, the chart of gains keeps to the backbone that has the most.
MOST_LINES = 16
ONLY_EVASION = "Every attack meets a model that was trained on the clean graph."
MIXED_MODES = "Unless it is marked as evasion, the model is trained on the attack's flips."
COLUMNS = ["mean", "std", "runs", "splits", "draws", "gain", "low", "high", "attack_hurts"]
COLUMNS += ["status", "settings", "reason", "doubts", "gain_doubts", "approximations", "problem"]
COLUMNS += ["val_accuracy", "best_on_validation", "certified", "confidence", "certificate"]
COLUMNS += ["threat", "rate_of"]
AT_BEST = "Each method is at its best settings on the validation nodes."
OTHER_TARGETS = "a rival's backbone has other settings, and so other targets"


def _common(items: Sequence[Compared]) -> dict[str, Any]:
    """The overrides of every variant that has that setting."""
    changed = {key: value for item in items for key, value in item.variant.overrides.items()}
    return {
        key: value
        for key, value in changed.items()
        if all(item.variant.settings.get(key, value) == value for item in items)
        and not any(key in item.shown | item.picked for item in items)
        and not key.endswith((".version", ".first_candidates"))
    }


def _note(
    items: Sequence[Compared], fixed: Sequence[str], common: Mapping[str, Any], display: Display
) -> str:
    words = [f"{factor.capitalize()}: {items[0].label(factor)}." for factor in fixed]
    if common:
        short = short_paths(common.values())
        settings = {k: short.get(v, v) if isinstance(v, str) else v for k, v in common.items()}
        partly = any(key not in item.variant.settings for key in common for item in items)
        words.append(f"Settings: {spelled(settings)}{', each where it applies' if partly else ''}.")
    modes = {item.variant.mode for item in items}
    if "evasion" in modes:
        words.append(MIXED_MODES if "poisoning" in modes else ONLY_EVASION)
    words += threat_notes([item.variant for item in items], display)
    if any("attack.targets" in item.variant.settings for item in items):
        words.append("A targeted attack is scored on its targets.")
    cited = {
        f"{display.title(group, name)}: {citation}": None
        for group in ("attack", "defense")
        for name, item in {item.variant.name(group): item for item in items}.items()
        if (citation := display.card(group, name).get("citation"))
    }
    return sentences([*words, f"Sources: {'; '.join(cited)}." if cited else ""])


def _gain(item: Compared, items: Sequence[Compared], layout: Layout) -> Estimate | None:
    """A defense at its best settings is paired with the baseline at its own best."""
    if layout.settings == "all":
        return gain_of(item.results, item.variant, layout.baseline)
    if item.variant.name("defense") != layout.baseline:
        place = item.place("defense")
        for other in items:
            if other.variant.name("defense") == layout.baseline and other.place("defense") == place:
                is_paired = share_targets(item.variant, other.variant)
                return paired(item.variant, other.variant) if is_paired else None
    return None


def _on_other_targets(items: Sequence[Compared]) -> set[Compared]:
    """Those that are set beside a defense which was scored on other nodes."""
    contests = defaultdict(list)
    for item in items:
        if "attack.targets" in item.variant.settings:
            contests[item.place("defense")].append(item)
    return {
        item
        for rivals in contests.values()
        for item in rivals
        if not all(share_targets(item.variant, other.variant) for other in rivals)
    }


def _record(item: Compared, fields: dict[str, Any], varying: Sequence[str]) -> dict[str, Any]:
    variant, threat = item.variant, threat_of(item.variant)
    record = variant.names(*GROUPS, "problem") | fields | fields["marks"].columns()
    record |= {key: variant.settings.get(key) for key in varying}
    record |= variant.certificate.columns() | {"val_accuracy": validation_mean(variant)}
    record |= {"splits": variant.splits, "draws": variant.draws, "threat": threat.changes}
    if variant.mode and threat.level_key == RATE and RATE in variant.settings:
        record["rate_of"] = share_of(variant)
    return record | {"settings": spelled(variant.overrides), "gain_doubts": ""}


def _gains_grid(results: Results, gained: list[Entry], baseline: str, order: list[str]) -> Grid:
    note = INTERVALS
    if len({entry.reason for entry in gained}) == 1:
        note, gained = f"{note} All: {gained[0].reason}.", [replace(e, reason="") for e in gained]
    over = (
        "the backbone alone" if baseline == "none" else results.display.title("defense", baseline)
    )
    caption = f"Paired gain over {over}, in {in_words(results.metric)}"
    if results.problem != "node":
        caption = f"{results.display.title('problem', results.problem)}: {caption}"
    note = sentences([note, *threat_notes(results.select(), results.display)])
    return pivot("comparison_gains", caption, gained, note, results.display, order)


def comparison(results: Results, layout: Layout) -> Table:
    items, across = compared(results), list(layout.columns)
    varying = sorted({key for item in items for key in item.shown})
    if layout.settings == "best":
        items = at_best_settings(items, [f for f in (*layout.rows, *across) if f not in GROUPS])
    eligible = winners(((i.place("defense"), i.variant.name("defense")), i.variant) for i in items)
    down = [factor for factor in dict.fromkeys([*layout.rows, *GROUPS]) if factor not in across]
    factors = [*down, *across]
    items.sort(key=lambda item: item.rank(factors))
    labels = {item: {factor: item.label(factor, factors) for factor in factors} for item in items}
    constant = [f for f in down if len({label[f] for label in labels.values()}) == 1]
    fixed = [f for f in constant if f not in layout.rows and f != "attack"]
    wide = len({tuple(label[f] for f in across) for label in labels.values()}) > MOST_COLUMNS
    lines = {item: {f: labels[item][f] for f in down if f not in fixed} for item in items}
    columns = {
        item: ", ".join(item.label(f, item.shown) if wide else labels[item][f] for f in across)
        or results.title
        for item in sorted(items, key=lambda item: item.rank(across))
    }
    sharing = Counter((*lines[item].values(), columns[item]) for item in items)
    if items and layout.baseline != "none" and not results.select(defense=layout.baseline):
        log.warning(
            "Warning: table.baseline=%s has no rows, so there are no gains.", layout.baseline
        )
    counts = {
        item: f"{n} {'run' if n == 1 else 'runs'} on {splits_in_words(v.splits, v.draws)}"
        for item in items
        if (n := len((v := item.variant).finished))
    }
    usual = mode(counts.values()) if counts else ""
    common = _common(items)
    unlike = _on_other_targets(items) if layout.settings == "best" else set()
    entries, gained, records = [], [], []
    for item in items:
        variant, place, context = item.variant, (lines[item], columns[item]), ""
        unseen = {
            k: v for k, v in variant.overrides.items() if k not in item.shown | item.picked | common
        }
        groups = [factor for factor in across if factor in GROUPS]
        if wide and sharing[*lines[item].values(), columns[item]] > 1:
            context = sentences(item.words(factor, factors) for factor in groups)
        elif wide:  # alone in its place, it stays beside its rivals and has a footnote
            own = {k: v for f in groups for k, v in item.settings(f, factors).items()}
            unseen |= {k: v for k, v in own.items() if not item.is_as_shipped(k)}
        notes = [spelled(unseen), "" if counts.get(item, usual) == usual else counts[item]]
        if item.picked:
            notes.insert(0, f"chosen on validation: {spelled(item.picked)}")
        contest = item.place("defense") if variant in eligible else ""
        fields, note = summarise(variant), "; ".join(filter(None, notes))
        if item in unlike:
            fields["marks"] = Marks.of([fields["marks"], Marks((OTHER_TARGETS,))])
        entries.append(Entry(*place, context=context, note=note, contest=contest, **fields))
        gain, hurt = _gain(item, items, layout), is_hurt(results, variant)
        record = _record(item, fields, varying)
        record |= {"attack_hurts": hurt, "best_on_validation": variant in eligible}
        if gain:
            gained.append(
                Entry(*place, context=context, reason=caveats(gain, hurt), **estimated(gain))
            )
            record |= {"gain": gain.mean, "gain_doubts": "; ".join(gain.marks.doubts)}
            record |= gained[-1].extra
        records.append(record)

    order = list(dict.fromkeys(columns.values()))
    note = _note(items, fixed, common, results.display)
    if usual:
        note = f"Mean ± standard deviation of {usual}, unless a footnote says otherwise. {note}"
    is_picked = any(item.picked for item in items)
    if is_picked or len(eligible) < len(items):
        note = sentences([note, AT_BEST if is_picked else ON_VALIDATION])
    grids = [pivot("comparison", results.title, entries, note, results.display, order)]
    if gained:
        grids.append(_gains_grid(results, gained, layout.baseline, order))
    frame = pd.DataFrame(records, columns=[*GROUPS, *varying, *COLUMNS], dtype=object)
    chart = _budget_chart(results, items)
    if is_picked:
        chart = replace(chart, caption=f"{chart.caption} At each budget, {AT_BEST.lower()}")
    return Table(frame, grids, chart)


def _curve(points: dict[float, Variant], clean: Variant | None) -> dict[float, dict[str, Any]]:
    """Over the splits that all points have: a mean over others could make it rise."""
    shared = set.intersection(*({*variant.split_numbers.values()} for variant in points.values()))
    if clean and shared & {*clean.split_numbers.values()}:
        points, shared = {0.0: clean} | points, shared & {*clean.split_numbers.values()}
    return {
        rate: summarise(v.on([seed for seed, split in v.split_numbers.items() if split in shared]))
        for rate, v in points.items()
        if shared
    }


def _budget_chart(results: Results, items: Sequence[Compared]) -> Chart:
    """A panel for each attack that ran at several budgets. The clean figure stands at 0."""
    attacked: dict[tuple[Any, ...], dict[float, Variant]] = defaultdict(dict)
    clean, display = {}, results.display
    for item in (item for item in items if item.variant.finished):
        names = item.variant.name("backbone"), item.variant.name("defense")
        # What is shipped depends on the dataset, and a curve has one label in all panels.
        apart = [key for key in item.shown if item.is_as_shipped(key)]
        model = *names, sentences(item.words(group, apart) for group in ("backbone", "defense"))
        place = item.label("dataset", apart), item.label("protocol", apart)
        if item.variant.name("attack") == "none":
            clean[place, model] = item.variant
        elif (level := level_of(item.variant)) is not None:
            key = threat_of(item.variant).level_key
            attack = is_suite(item.variant), item.label("attack", [key])
            attacked[place, model, attack][level] = item.variant
    curves = {key: levels for key, levels in attacked.items() if len(levels) > 1}
    # The leaderboards draw the worst cases, so here they give way to any other attack.
    others = {key: levels for key, levels in curves.items() if not key[2][0]}
    curves = others or curves
    alone, points = len({model[0] for _, model, _ in curves if model[1] != "none"}) == 1, []
    for (place, model, (_, attack)), levels in curves.items():
        panel = ", ".join(name for name in place if name != "paper") + f"\n{attack}"
        series = sentences([display.model(*model[:2], alone=alone), model[2]])
        first = next(iter(levels.values()))
        for level, found in _curve(levels, clean.get((place, model))).items():
            at = threat_of(first).position(level)
            figures = at, found["mean"], found["std"] or 0.0, found["marks"]
            point = point_of(results, panel, series, *figures, defense=model[1])
            points.append(replace(point, axis=axis_of(first), certificate=found["certificate"]))
    caption = (
        "Each model against the attack's budget, on the splits that its points share. "
        "Bars are one standard deviation."
    )
    return Chart("comparison", caption, points, gives_way=not others)


def gains(results: Results) -> Table:
    groups, display = ("dataset", "backbone", "attack", "protocol"), results.display
    entries, points = [], dict[tuple[str, ...], Point]()
    for variant in sorted(results.select(), key=lambda v: v.order(*groups, "defense")):
        baseline, defense = results.baseline(variant), variant.name("defense")
        if not baseline or not (gain := gain_of(results, variant)):
            continue
        hurt, title = is_hurt(results, variant), display.title("defense", defense)
        extra = {"splits": len(gain.splits), "unit": gain.unit, "attack_hurts": hurt}
        entries.append(
            Entry(
                variant.names(*groups),
                title,
                settings=spelled(variant.label),
                context=spelled(baseline.label),
                note=spelled(variant.label, baseline.label),
                reason=caveats(gain, hurt),
                **estimated(gain, defense=defense, **extra, mode=variant.mode),
            )
        )
        if variant.name("protocol") == "paper":
            # Two modes or budgets never share a panel, nor a part of a graph a line with the whole.
            own = {k: v for k, v in baseline.label.items() if k.startswith("attack.")}
            attack = display.title("attack", variant.name("attack"))
            panel = "\n".join(filter(None, [attack, variant.mode, spelled(own, ["attack.mode"])]))
            line = ", ".join(display.title(group, variant.name(group)) for group in groups[:2])
            line = sentences([line, spelled(baseline.label, own)])
            figures = line, gain.mean, (gain.interval[1] or gain.mean) - gain.mean, gain.marks
            point = point_of(
                results, panel, title, *figures, defense=defense, quantity="gain in {}"
            )
            points.setdefault((variant.name("backbone"), panel, title, line), point)
    caption = f"Each defense's paired gain in {in_words(results.metric)} over its backbone alone"
    legend = (
        "Each defense's paired gain over its backbone alone, with its 95 % interval, at the "
        "settings closest to the shipped ones."
    )
    if len({point.at for point in points.values()}) > MOST_LINES:
        backbone = mode(key[0] for key in points)
        points = {key: point for key, point in points.items() if key[0] == backbone}
        legend += " The table has the other backbones."
    chart = Chart("gains", legend, list(points.values()), "dots")
    note = sentences([INTERVALS, *threat_notes(results.select(), display)])
    return replace(Table.of("gains", caption, entries, note, display), chart=chart)
