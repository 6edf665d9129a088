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
from lfr.report.choices import in_words
from lfr.report.factors import Compared, compared, short_paths
from lfr.report.paper import layouts
from lfr.report.rows import RATE
from lfr.report.statistics import gain_of, is_hurt
from lfr.report.table import INTERVALS, Entry, Table, caveats, estimated, pivot, summarise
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
    words = [f"{factor.capitalize()}: {items[0].label(factor)}." for factor in fixed]
    if common:
        short = short_paths(common.values())
        settings = {k: short.get(v, v) if isinstance(v, str) else v for k, v in common.items()}
        partly = any(key not in item.variant.settings for key in common for item in items)
        words.append(f"Settings: {spelled(settings)}{', each where it applies' if partly else ''}.")
    modes = {item.variant.mode for item in items}
    if "evasion" in modes:
        words.append(MIXED_MODES if "poisoning" in modes else ONLY_EVASION)
    if any("attack.targets" in item.variant.settings for item in items):
        words.append("A targeted attack is scored on its targets.")
    cited = {
        f"{item.results.display.title(group, name)}: {citation}": None
        for group in ("attack", "defense")
        for name, item in {item.variant.name(group): item for item in items}.items()
        if (citation := item.results.display.card(group, name).get("citation"))
    }
    return sentences([*words, f"Sources: {'; '.join(cited)}." if cited else ""])


def comparison(results: Results, layout: Layout) -> Table:
    items, across = compared(results), list(layout.columns)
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
    entries, gained, records = [], [], []
    for item in items:
        variant, place, context = item.variant, (lines[item], columns[item]), ""
        unseen = {k: v for k, v in variant.overrides.items() if k not in item.shown | common}
        groups = [factor for factor in across if factor in GROUPS]
        if wide and sharing[*lines[item].values(), columns[item]] > 1:
            context = sentences(item.words(factor, factors) for factor in groups)
        elif wide:  # alone in its place, it stays beside its rivals and has a footnote
            own = {k: v for f in groups for k, v in item.settings(f, factors).items()}
            unseen |= {k: v for k, v in own.items() if not item.is_as_shipped(k)}
        notes = [spelled(unseen), "" if counts.get(item, usual) == usual else counts[item]]
        contest = repr([(variant.name(f), item.settings(f)) for f in GROUPS if f != "defense"])
        fields, note = summarise(variant), "; ".join(filter(None, notes))
        entries.append(Entry(*place, context=context, note=note, contest=contest, **fields))
        gain, hurt = gain_of(results, variant, layout.baseline), is_hurt(results, variant)
        record = variant.names(*GROUPS, "problem") | fields | fields["marks"].columns()
        record |= {key: variant.settings[key] for key in item.shown} | {"attack_hurts": hurt}
        record |= {"splits": variant.splits, "draws": variant.draws}
        record |= {"settings": spelled(variant.overrides), "gain_doubts": ""}
        if gain:
            gained.append(
                Entry(*place, context=context, reason=caveats(gain, hurt), **estimated(gain))
            )
            record |= {"gain": gain.mean, "gain_doubts": "; ".join(gain.marks.doubts)}
            record |= gained[-1].extra
        records.append(record)

    order, note = list(dict.fromkeys(columns.values())), _note(items, fixed, common)
    if usual:
        note = f"Mean ± standard deviation of {usual}, unless a footnote says otherwise. {note}"
    grids = [pivot("comparison", results.title, entries, note, results.display, order)]
    if gained:
        note = INTERVALS
        if len({entry.reason for entry in gained}) == 1:
            note, gained = (
                f"{note} All: {gained[0].reason}.",
                [replace(e, reason="") for e in gained],
            )
        over = results.display.title("defense", layout.baseline)
        over = "the backbone alone" if layout.baseline == "none" else over
        caption = f"Paired gain over {over}, in {in_words(results.metric)}"
        grids.append(pivot("comparison_gains", caption, gained, note, results.display, order))
    varying = sorted({key for item in items for key in item.shown})
    frame = pd.DataFrame(records, columns=[*GROUPS, *varying, *COLUMNS], dtype=object)
    return Table(frame, grids, _budget_chart(results, items))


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
    """A panel for each attack that ran at several rates. The clean figure stands at 0."""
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
        elif RATE in item.shown:
            threat = item.variant.name("attack"), item.label("attack", [RATE])
            attacked[place, model, threat][item.variant.settings[RATE]] = item.variant
    curves = {key: rates for key, rates in attacked.items() if len(rates) > 1}
    # The leaderboard draws the worst cases, so here they give way to any other attack.
    curves = {k: v for k, v in curves.items() if k[2][0] != layouts()["worst_case"]} or curves
    alone, points = len({model[0] for _, model, _ in curves if model[1] != "none"}) == 1, []
    for (place, model, (_, threat)), rates in curves.items():
        panel = ", ".join(name for name in place if name != "paper") + f"\n{threat}"
        series = sentences([display.model(*model[:2], alone=alone), model[2]])
        for rate, found in _curve(rates, clean.get((place, model))).items():
            figures = 100 * rate, found["mean"], found["std"] or 0.0, found["marks"]
            points.append(point_of(results, panel, series, *figures, defense=model[1]))
    caption = (
        "Each model against the attack's budget, on the splits that its points share. "
        "Bars are one standard deviation."
    )
    return Chart("comparison", caption, points)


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
    return replace(Table.of("gains", caption, entries, INTERVALS, display), chart=chart)
