"""Figures 1, 6 and 7, and the chart of gains. A figure with no rows says that it was not run."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lfr.experiment.store import Row
from lfr.report import paper
from lfr.report.accuracy_tables import Column
from lfr.report.statistics import Baselines, pooled
from lfr.report.table import Entry, Table
from lfr.report.variants import Results, Variant, preferred, spelled

COLOURS = dict(
    zip(
        [*paper.DEFENSES, "lfr_noshare", paper.OWN_DEFENSE],
        ["C7", *(f"C{n}" for n in (0, 1, 2, 4, 3, 6, 9))],
        strict=True,
    )
)


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes


def panels(count: int, width: float = 4.2, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    figure = Figure((width * max(count, 1), height if count else 0.6), layout="constrained")
    if not count:
        figure.text(0.5, 0.5, "not run", ha="center", va="center")
        return figure, []
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def picture(name: str, caption: str, figure: Figure) -> Picture:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return Picture(name, caption, buffer.getvalue())


def _figure_1(results: Results) -> Picture:
    rows: dict[tuple[str, str], Row] = {}
    for variant in preferred(results.find("spectrum_shift")):
        for row in variant.finished:
            rows.setdefault((row["dataset"], row["attack"]), row)
    figure, axes = panels(len(rows))
    for panel, (names, row) in zip(axes, sorted(rows.items(), reverse=True), strict=True):
        frequency, change = 1 - np.array(row["eigenvalues"]), np.array(row["absolute_change"])
        for band, chosen in (("low", frequency < 1), ("high", frequency >= 1)):
            panel.plot(frequency[chosen], change[chosen], ".", ms=2, label=f"{band} frequencies")
        panel.set(title=", ".join(map(paper.title, names)), xlabel="eigenvalue of L")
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
    figure, axes = panels(len(curves), 5)
    baselines = Baselines(results)
    for panel, (names, curve) in zip(axes, curves.items(), strict=True):
        estimates = [estimate for variant in curve if (estimate := pooled(variant))]
        means, errors = [e.mean for e in estimates], [e.error or 0 for e in estimates]
        steps = [variant.settings[key] for variant in curve]
        panel.errorbar(steps, means, errors, marker="o", color=COLOURS["lfr"], label="LFR")
        if gain := baselines.gain(curve[0]):
            panel.axhline(means[0] - gain.mean, ls="--", color=COLOURS["none"], label="undefended")
        title = ", ".join(paper.title(name, "no attack") for name in names)
        others = spelled({k: v for k, v in curve[0].overrides.items() if k != key})
        panel.set(title=f"{title}\n{others}".strip(), xlabel=axis, ylabel="accuracy")
        panel.margins(y=0.25)  # room for the legend, clear of the error bars
        panel.legend(loc="upper right", ncols=2, frameon=False)
    return figure


def _gains(table: Table) -> Picture:
    shown: dict[str, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
    for entry in table.entries:
        line = entry.line
        if line["protocol"] == "paper" and line["attack"] in ("none", *paper.ATTACKS):
            place = f"{paper.title(line['dataset'])}, {paper.title(line['backbone'])}"
            shown[line["attack"]][place].setdefault(str(entry.extra["defense"]), entry)
    places = list(dict.fromkeys(place for by_place in shown.values() for place in by_place))
    defenses = list(
        dict.fromkeys(d for by_place in shown.values() for e in by_place.values() for d in e)
    )
    figure, axes = panels(len(shown), 3.2, 1.6 + len(places) * (0.2 + 0.08 * len(defenses)))
    handles: dict[str, Any] = {}
    for panel, (attack, by_place) in zip(axes, shown.items(), strict=True):
        for place, entries in by_place.items():
            for defense, entry in entries.items():
                y = places.index(place) + 0.8 * (
                    (defenses.index(defense) + 0.5) / len(defenses) - 0.5
                )
                half = float(entry.extra["high"] or entry.mean or 0) - (entry.mean or 0)
                colour = COLOURS.get(defense, "k")
                handles[entry.column] = panel.errorbar(
                    entry.mean or 0, y, None, half, "o", ms=4, color=colour
                )
        panel.axvline(0, color="k", lw=0.8)
        panel.set_yticks(range(len(places)), places if panel is axes[0] else [""] * len(places))
        panel.set(title=paper.title(attack, "No attack"), ylim=(len(places) - 0.5, -0.5))
        panel.set_xlabel("gain in accuracy")
        panel.locator_params(axis="x", nbins=5)  # more labels collide in a narrow panel
    if handles:
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False
        )
    caption = "Each defense's paired gain over the undefended backbone, with its 95 % interval."
    return picture("gains", caption, figure)


def _adaptive(table: Table) -> Picture:
    curves: dict[str, dict[str, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    for entry in table.entries:
        if entry.mean is not None and (rate := entry.extra["rate"]) is not None:
            curves[entry.line["dataset"]][entry.column].setdefault(100 * float(rate), entry.mean)
    figure, axes = panels(len(curves), 6.5, 3.8)
    colours = {paper.title(name): colour for name, colour in COLOURS.items()}
    for panel, (dataset, columns) in zip(axes, curves.items(), strict=True):
        for column, points in columns.items():
            style = "o-" if column in colours else ":"
            panel.plot(
                list(points),
                list(points.values()),
                style,
                color=colours.get(column, "k"),
                label=column,
            )
        panel.set(
            title=paper.title(dataset), xlabel="flips (% of the edges)", ylabel="worst accuracy"
        )
        panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return picture("adaptive", "Each defense's worst accuracy over all global attacks.", figure)


def figures(results: Results, tables: dict[str, Table]) -> Iterator[Picture]:
    with mpl.rc_context({"text.parse_math": False, "axes.titlesize": 10}):  # names are plain text
        yield _gains(tables["gains"])
        yield _figure_1(results)
        by_d = _sensitivity(results, "defense.d", "d (% of frequencies)", ["nettack_one"])
        yield picture("figure_6", "Figure 6: LFR by d. Bars are one standard error.", by_d)
        by_alpha = _sensitivity(results, "defense.alpha", "α", ["none", "nettack_one"])
        yield picture("figure_7", "Figure 7: LFR by α. Bars are one standard error.", by_alpha)
        yield _adaptive(tables["adaptive"])
