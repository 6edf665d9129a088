"""The experiments' figures. A figure with no rows says that it was not run."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from lfr.report import paper
from lfr.report.accuracy_tables import Column
from lfr.report.curves import worst_curves
from lfr.report.display import PALETTE, shipped
from lfr.report.doubts import doubts_of
from lfr.report.leaderboard import leaderboard_curves
from lfr.report.page import Picture
from lfr.report.plots import STYLE, curve_chart, folded, gain_chart, mark, panels, picture, tallest
from lfr.report.statistics import Baselines, pooled
from lfr.report.table import Table
from lfr.report.variants import Results, Variant, preferred, spelled
from lfr.store import Row

__all__ = ["COLOURS", "Picture", "figures", "panels", "picture"]

COLOURS = {name: card["colour"] for name, card in shipped("defense").items()}


def _figure_1(results: Results) -> Picture:
    rows: dict[tuple[str, str], Row] = {}
    for variant in preferred(results.find("spectrum_shift")):
        for row in variant.finished:
            rows.setdefault((row["dataset"], row["attack"]), row)
    figure, axes = panels(len(rows))
    for panel, (names, row) in zip(axes, sorted(rows.items(), reverse=True), strict=True):
        frequency, change = 1 - np.array(row["eigenvalues"]), np.array(row["absolute_change"])
        for band, chosen in (("low", frequency < 1), ("high", frequency >= 1)):
            panel.plot(
                frequency[chosen],
                change[chosen],
                ".",
                ms=2,
                color=PALETTE[band == "high"],
                label=f"{band} frequencies",
            )
        panel.set(title=", ".join(map(paper.title, names)), xlabel="eigenvalue of L")
        if doubts_of([row]):
            mark(panel, frequency[change.argmax()], change.max())
        panel.set_ylabel("absolute change")
        panel.legend(markerscale=4, frameon=False)
    caption = (
        "Figure 1: how far each eigenvalue moves; a mean over targets. The layout is inferred."
    )
    return picture("figure_1", caption, figure)


def _curve(results: Results, dataset: str, attack: str, key: str) -> list[Variant]:
    """The longest run of LFR variants that differ in `key` alone, on the first split."""
    curves = defaultdict(list)
    for variant in Column("", attack, "lfr").variants(results, (dataset, "gcn", "paper")):
        if (
            variant.settings[key] != "auto"
            and (first := variant.by_split().get(0))
            and first.finished
        ):
            curves[spelled(variant.settings | {key: None})].append(first)
    longest = max(curves.values(), key=len, default=[])
    return sorted(longest, key=lambda variant: variant.settings[key]) if len(longest) > 1 else []


def _sensitivity(results: Results, key: str, axis: str, attacks: Sequence[str]) -> Figure:
    datasets = sorted({variant.name("dataset") for variant in results.find(defense="lfr")})
    curves = {(d, a): c for d in datasets for a in attacks if (c := _curve(results, d, a, key))}
    titles = []
    for names, curve in curves.items():
        title = ", ".join(paper.title(name, "no attack") for name in names)
        others = spelled({k: v for k, v in curve[0].overrides.items() if k != key})
        titles.append(folded(f"{title}\n{others}", 48))
    figure, axes = panels(len(curves), 5, 3 + tallest(titles))
    baselines = Baselines(results)
    for panel, title, curve in zip(axes, titles, curves.values(), strict=True):
        estimates = [estimate for variant in curve if (estimate := pooled(variant))]
        means, errors = [e.mean for e in estimates], [e.error or 0 for e in estimates]
        steps = [variant.settings[key] for variant in curve]
        panel.errorbar(steps, means, errors, marker="o", color=COLOURS["lfr"], label="LFR")
        for step, estimate in zip(steps, estimates, strict=True):
            if estimate.doubts:
                mark(panel, step, estimate.mean)
        if gain := baselines.gain(curve[0]):
            panel.axhline(means[0] - gain.mean, ls="--", color=COLOURS["none"], label="undefended")
        panel.set(title=title, xlabel=axis, ylabel="accuracy")
        panel.margins(y=0.25)  # room for the legend, clear of the error bars
        panel.legend(loc="upper right", ncols=2, frameon=False)
    return figure


def figures(
    results: Results, tables: dict[str, Table], wanted: Container[str] | None = None
) -> Iterator[Picture]:
    """Those that are `wanted`, or all."""

    def by_setting(number: int, key: str, symbol: str, axis: str, attacks: list[str]) -> Picture:
        caption = f"Figure {number}: LFR by {symbol}. Bars are one standard error."
        return picture(f"figure_{number}", caption, _sensitivity(results, key, axis, attacks))

    def worst() -> Picture:
        caption, curves = (
            "Each defense's worst case over all global attacks.",
            worst_curves(tables["adaptive"]),
        )
        return curve_chart("adaptive", caption, curves, results.display, "worst {}")

    drawings: dict[str, Callable[[], Picture]] = {
        "gains": lambda: gain_chart(tables["gains"]),
        "figure_1": lambda: _figure_1(results),
        "figure_6": lambda: by_setting(
            6, "defense.d", "d", "d (% of frequencies)", ["nettack_one"]
        ),
        "figure_7": lambda: by_setting(7, "defense.alpha", "α", "α", ["none", "nettack_one"]),
        "adaptive": worst,
        "leaderboard": lambda: curve_chart(
            "leaderboard",
            "Each model's worst case under the suite. Bars are one standard deviation.",
            leaderboard_curves(tables["leaderboard"]),
            results.display,
            "worst {}",
        ),
    }
    with mpl.rc_context(STYLE):
        yield from (draw() for name, draw in drawings.items() if wanted is None or name in wanted)
