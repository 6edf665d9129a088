"""Figures of whatever was run, and how all figures are drawn and saved."""

import io
import re
from collections import defaultdict
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lfr.report.cards import Cards
from lfr.report.curves import Curves
from lfr.report.page import Picture
from lfr.report.table import Entry, Table

#: Names are plain text, and a PDF embeds its fonts as TrueType, as publishers ask.
STYLE: Any = {"text.parse_math": False, "axes.titlesize": 10, "pdf.fonttype": 42}
#: Lines differ in these too, so that colour is never the only difference.
MARKERS = "osD^vP*X<>ph"
PANELS_ACROSS = 3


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


def picture(name: str, caption: str, figure: Figure) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=110, metadata={"Software": None})
    figure.set_layout_engine("none")  # it has been laid out once
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Producer": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())


def _threat(entry: Entry, cards: Cards) -> str:
    """A panel's title. Evasion and poisoning, or two budgets, never share a panel."""
    changed = re.findall(r"attack\.(?!mode=)(\S+)", entry.context)
    lines = [cards.title("attack", entry.line["attack"]), str(entry.extra.get("mode", ""))]
    return "\n".join(filter(None, [*lines, *changed]))


@mpl.rc_context(STYLE)
def gain_chart(table: Table) -> Picture:
    shown: dict[str, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
    contexts: dict[Any, str] = {}  # of each line, the one that the table shows
    for entry in table.entries:
        line, data = entry.line, " ".join(re.findall(r"dataset\.(\S+)", entry.context))
        context = contexts.setdefault((entry.place[0], data), entry.context)
        if line["protocol"] == "paper" and entry.context == context:
            place = ", ".join(table.cards.title(key, line[key]) for key in ("dataset", "backbone"))
            place += f"\n{data}" if data else ""  # so that a part does not pass for the whole
            shown[_threat(entry, table.cards)][place].setdefault(str(entry.extra["defense"]), entry)
    places = list(dict.fromkeys(place for by_place in shown.values() for place in by_place))
    defenses = list(
        dict.fromkeys(d for by_place in shown.values() for e in by_place.values() for d in e)
    )
    figure, axes = panels(
        len(shown), 2.6 + 2 / max(1, len(shown)), 1.6 + len(places) * (0.2 + 0.08 * len(defenses))
    )
    colours = table.cards.colours("defense", defenses)
    handles: dict[str, Any] = {}
    for panel, (title, by_place) in zip(axes, shown.items(), strict=True):
        for index, defense in enumerate(defenses):
            found = {places.index(p): es[defense] for p, es in by_place.items() if defense in es}
            means = [entry.mean or 0 for entry in found.values()]
            highs = [entry.extra["high"] for entry in found.values()]
            if found:
                handles[table.cards.title("defense", defense)] = panel.errorbar(
                    means,
                    [place + 0.8 * ((index + 0.5) / len(defenses) - 0.5) for place in found],
                    xerr=[
                        0 if h is None else float(h) - m for m, h in zip(means, highs, strict=True)
                    ],
                    fmt=MARKERS[index % len(MARKERS)],
                    ms=4,
                    color=colours[index],
                )
        panel.axvline(0, color="k", lw=0.8)
        panel.set_yticks(*((range(len(places)), places) if panel is axes[0] else ([], [])))
        panel.hlines(
            np.arange(len(places)) + 0.5,
            0,
            1,
            "#e5e5e5",
            lw=0.6,
            transform=panel.get_yaxis_transform(),
        )
        panel.set(title=title, ylim=(len(places) - 0.5, -0.5))
        panel.set_xlabel("gain in accuracy")
        panel.locator_params(axis="x", nbins=5)  # more labels collide in a narrow panel
    if handles:
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False
        )
    caption = "Each defense's paired gain over the undefended backbone, with its 95 % interval."
    return picture("gains", caption, figure)


@mpl.rc_context(STYLE)
def curve_chart(name: str, caption: str, curves: Curves, cards: Cards, axis: str) -> Picture:
    figure, axes = panels(len(curves), 6.0, 3.6, PANELS_ACROSS)
    methods = list(dict.fromkeys(method for lines in curves.values() for method in lines))
    colours = cards.colours("defense", [defense for defense, _ in methods])
    for panel, (title, lines) in zip(axes, curves.items(), strict=True):
        handles = {}
        for method, points in lines.items():
            index, budgets = methods.index(method), sorted(points)
            handles[method[1]] = panel.errorbar(
                [100 * budget for budget in budgets],
                [points[budget][0] for budget in budgets],
                [points[budget][1] for budget in budgets],
                fmt=f"{MARKERS[index % len(MARKERS)]}-" if method[0] else ":",
                color=colours[index] if method[0] else "k",
                ms=4.5,
                elinewidth=0.8,
            )
        panel.set(title=title, xlabel="flips (% of the edges)", ylabel=axis)
        panel.legend(
            handles.values(), handles, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)
        )
    return picture(name, caption, figure)
