"""Figures of whatever was run, and how all figures are drawn and saved."""

import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lfr.report.curves import Curves, panel_title
from lfr.report.display import Display
from lfr.report.doubts import LEGEND, MARK
from lfr.report.metrics import in_words
from lfr.report.page import Picture
from lfr.report.table import Entry, Table
from lfr.report.typesetting import without_folders

#: Names are plain text, and a PDF embeds its fonts as TrueType, as publishers ask.
STYLE: Any = {
    "text.parse_math": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # unless it is fixed, every draw measures the axes to place the title
    "pdf.fonttype": 42,
}
#: Lines differ in these too, so that colour is never the only difference.
MARKERS = "osD^vP*X<>ph"
PANELS_ACROSS = 3
DPI = 110
#: In inches: the height of a line of text, and the width of a usual letter.
LINE, LETTER = 0.19, 0.085


def folded(text: str, letters: int) -> str:
    """A label of lines that are no longer than `letters`, with its paths shortened."""

    def split_if_long(setting: re.Match[str]) -> str:
        return setting[0].replace("=", "=\n", 1) if len(setting[0]) > letters else setting[0]

    lines = re.sub(r"\S+", split_if_long, without_folders(text)).splitlines()
    return "\n".join(textwrap.fill(line, letters, break_on_hyphens=False) for line in lines)


def tallest(labels: Iterable[str]) -> float:
    return LINE * max((label.count("\n") + 1 for label in labels), default=0)


def _widest(labels: Iterable[str]) -> float:
    return LETTER * max((len(line) for label in labels for line in label.splitlines()), default=0)


def panels(
    count: int, width: float = 4.2, height: float = 3.2, across: int | None = None
) -> tuple[Figure, list[Axes]]:
    across = min(count, across or count) or 1
    down = -(-count // across)
    figure = Figure((width * across, height * down or 0.6), layout="constrained")
    if not count:
        figure.text(0.5, 0.5, "not run", ha="center", va="center")
        return figure, []
    axes = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def mark(panel: Axes, x: float, y: float) -> None:
    """This point is doubtful."""
    panel.annotate(MARK, (x, y), (3, 3), textcoords="offset points", fontsize=8)


def picture(name: str, caption: str, figure: Figure) -> Picture:
    if any(text.get_text() == MARK for panel in figure.axes for text in panel.texts):
        caption = f"{caption} {LEGEND}"
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.set_dpi(DPI)
    if figure.axes and (engine := figure.get_layout_engine()):
        engine.execute(figure)
    # With any engine left, even "none", every save draws the figure twice.
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Producer": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())


def _overrides(entry: Entry, group: str) -> list[str]:
    settings = re.split(r" (?=[\w.]+=)", entry.context)  # a path may hold spaces
    return [one.removeprefix(f"{group}.") for one in settings if one.startswith(f"{group}.")]


def _threat(entry: Entry, display: Display) -> str:
    """A panel's title. Evasion and poisoning, or two budgets, never share a panel."""
    changed = [one for one in _overrides(entry, "attack") if not one.startswith("mode=")]
    lines = [display.title("attack", entry.line["attack"]), str(entry.extra.get("mode", ""))]
    return "\n".join(filter(None, [*lines, *changed]))


@mpl.rc_context(STYLE)
def gain_chart(table: Table) -> Picture:
    shown: dict[str, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
    contexts: dict[Any, str] = {}  # of each line, the one that the table shows
    metrics = {}  # by panel
    for metric, entry in ((t.metric, e) for t in (table, *table.below) for e in t.entries):
        line, data = entry.line, "\n".join(_overrides(entry, "dataset"))
        context = contexts.setdefault((metric, entry.place[0], data), entry.context)
        if line["protocol"] == "paper" and entry.context == context:
            place = ", ".join(
                table.display.title(key, line[key]) for key in ("dataset", "backbone")
            )
            place += f"\n{data}" if data else ""  # so that a part does not pass for the whole
            title = panel_title(_threat(entry, table.display), metric)
            shown[title][place].setdefault(str(entry.extra["defense"]), entry)
            metrics[title] = metric
    places = list(dict.fromkeys(place for by_place in shown.values() for place in by_place))
    defenses = list(
        dict.fromkeys(d for by_place in shown.values() for e in by_place.values() for d in e)
    )
    titles, labels = [folded(title, 28) for title in shown], [folded(p, 36) for p in places]
    names = [table.display.title("defense", defense) for defense in defenses]
    width = 2.6 * len(shown) + max(2, _widest(labels))
    columns = max(1, min(len(names), int(width / (0.8 + _widest(names)))))
    row = max(0.2 + 0.08 * len(defenses), tallest(labels))
    height = 1.2 + tallest(titles) + len(places) * row + 1.2 * LINE * len(names) / columns
    figure, axes = panels(len(shown), width / max(1, len(shown)), height)
    colours = table.display.colours("defense", defenses)
    handles: dict[str, Any] = {}
    for panel, title, (key, by_place) in zip(axes, titles, shown.items(), strict=True):
        for index, defense in enumerate(defenses):
            found = {places.index(p): es[defense] for p, es in by_place.items() if defense in es}
            means = [entry.mean or 0 for entry in found.values()]
            highs = [entry.extra["high"] for entry in found.values()]
            heights = [place + 0.8 * ((index + 0.5) / len(defenses) - 0.5) for place in found]
            for entry, x, y in zip(found.values(), means, heights, strict=True):
                if entry.doubts:
                    mark(panel, x, y)
            if found:
                handles[names[index]] = panel.errorbar(
                    means,
                    heights,
                    xerr=[
                        0 if h is None else float(h) - m for m, h in zip(means, highs, strict=True)
                    ],
                    fmt=MARKERS[index % len(MARKERS)],
                    ms=4,
                    color=colours[index],
                )
        panel.axvline(0, color="k", lw=0.8)
        panel.set_yticks(*((range(len(places)), labels) if panel is axes[0] else ([], [])))
        panel.hlines(
            np.arange(len(places)) + 0.5,
            0,
            1,
            "#e5e5e5",
            lw=0.6,
            transform=panel.get_yaxis_transform(),
        )
        panel.set(title=title, ylim=(len(places) - 0.5, -0.5))
        panel.set_xlabel(f"gain in {in_words(metrics[key])}")
        panel.locator_params(axis="x", nbins=5)  # more labels collide in a narrow panel
    if handles:
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False
        )
    caption = "Each defense's paired gain over the undefended backbone, with its 95 % interval."
    return picture("gains", caption, figure)


@mpl.rc_context(STYLE)
def curve_chart(
    name: str, caption: str, curves: Curves, display: Display, axis: str = "{}"
) -> Picture:
    """A panel's metric fills the braces in `axis`."""
    methods = list(dict.fromkeys(method for lines in curves.values() for method in lines))
    titles = [folded(title, 40) for title in curves]
    labels = {label: folded(label, 28) for _, label in methods}
    legends = ["\n".join(labels[label] for _, label in lines) for lines in curves.values()]
    width, height = 4.4 + max(1.6, _widest(legends)), max(3.2, 0.6 + 1.1 * tallest(legends))
    figure, axes = panels(len(curves), width, height + tallest(titles), PANELS_ACROSS)
    colours = display.colours("defense", [defense for defense, _ in methods])
    for panel, title, lines in zip(axes, titles, curves.values(), strict=True):
        handles = {}
        for method, points in lines.items():
            index, budgets = methods.index(method), sorted(points)
            drawn = panel.errorbar(
                [100 * budget for budget in budgets],
                [points[budget][0] for budget in budgets],
                [points[budget][1] for budget in budgets],
                fmt=f"{MARKERS[index % len(MARKERS)]}-" if method[0] else ":",
                color=colours[index] if method[0] else "k",
                ms=4.5,
                elinewidth=0.8,
            )
            handles[method[1]] = drawn.lines[0]  # a legend is quicker without the bars
            for budget in sorted(points.doubtful):
                mark(panel, 100 * budget, points[budget][0])
            panel.set_ylabel(axis.format(in_words(points.metric)))
        panel.set(title=title, xlabel="flips (% of the edges)")
        panel.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])  # ticks are slow to draw
        names = [labels[label] for label in handles]
        panel.legend(
            handles.values(), names, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)
        )
    return picture(name, caption, figure)
