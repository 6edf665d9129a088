"""A chart as PNG and PDF: a few panels, and one legend."""

import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lfr.report.chart import Chart, Guide, Point
from lfr.report.escapes import without_folders

#: Names are plain text, and a PDF embeds its fonts as TrueType, as publishers ask.
STYLE: Any = {
    "text.parse_math": False,
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # the first is far quicker to embed
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # unless it is fixed, every draw measures the axes to place the title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
#: Okabe and Ito's colours, then Tol's muted ones. Each set is safe for colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#332288", "#882255")
PALETTE_MORE = ("#117733", "#999933", "#AA4499", "#44AA99", "#CC6677", "#DDCC77", "#000000")
#: Series differ in these too, so that colour is never the only difference.
MARKERS, DASHES = "osD^vP*X<>ph", ("-", "--", "-.", ":")
SHADES = ("#F4C9A8", "#FCEFE4")
#: More curves than this cannot be told apart, so each gets a line of dots instead.
MOST_CURVES = 8
#: In inches: the height of a line of text, and the width of a wide letter.
LINE, LETTER = 0.2, 0.072


def folded(text: str, letters: int) -> str:
    lines = without_folders(text).splitlines()
    return "\n".join(textwrap.fill(line, letters, break_on_hyphens=False) for line in lines)


def _size(labels: Iterable[str]) -> tuple[float, float]:
    lines = [label.splitlines() for label in labels]
    widest = max((len(line) for label in lines for line in label), default=0)
    return LETTER * widest, LINE * max(map(len, lines), default=0)


def _colours(points: Sequence[Point]) -> dict[str, str]:
    """For each series its own, unless it has none or an earlier one has taken it."""
    own, chosen = {point.series: str(point.colour) for point in points}, dict[str, str]()
    spare = [colour for colour in (*PALETTE, *PALETTE_MORE) if colour not in own.values()]
    for series, colour in own.items():
        usable = re.fullmatch("#[0-9a-fA-F]{6}", colour) and colour not in chosen.values()
        chosen[series] = colour if usable else spare.pop(0) if spare else PALETTE[len(chosen) % 8]
    return chosen


def _certified(
    panel: Axes, chart: Chart, points: Sequence[Point], places: Sequence[float], **style: Any
) -> None:
    """Hollow marks, on a dashed curve or at the end of a dashed line from the attacked figure."""
    proved = [
        (p, at) for p, at in zip(points, places, strict=True) if p.certificate.bound is not None
    ]
    bounds, ats = [p.certificate.bound or 0.0 for p, _ in proved], [at for _, at in proved]
    style |= {"mfc": "none", "ms": 6, "mew": 0.8, "lw": 1.0}
    if proved and chart.kind == "dots":
        panel.plot(bounds, ats, **style)
        panel.hlines(ats, bounds, [p.value for p, _ in proved], style["color"], "dashed", lw=0.7)
    elif proved:
        style["ls"] = "--"
        panel.plot(ats, bounds, **style)


def _plot(
    panel: Axes, chart: Chart, points: Sequence[Point], places: Sequence[float], **style: Any
) -> Any:
    values = [point.value for point in points]
    xs, ys = (values, places) if chart.kind == "dots" else (places, values)
    if chart.kind == "scatter":
        style |= {"marker": ".", "ms": 2, "rasterized": True}  # thousands of points
    elif chart.kind == "bands":
        style["marker"] = ""
    (line,) = panel.plot(xs, ys, **style)
    if bars := [(p, at) for p, at in zip(points, places, strict=True) if p.error]:
        ends = [p.value - p.error for p, _ in bars], [p.value + p.error for p, _ in bars]
        if chart.kind == "bands":
            panel.fill_between([at for _, at in bars], *ends, color=style["color"], alpha=0.2, lw=0)
        else:
            bar = panel.hlines if chart.kind == "dots" else panel.vlines
            bar([at for _, at in bars], *ends, style["color"], lw=0.9)
    _certified(panel, chart, points, places, **style)
    for point, x, y in zip(points, xs, ys, strict=True):
        words = point.label + point.marks.signs
        if words and (chart.kind != "scatter" or point is points[0]):
            panel.annotate(words, (x, y), (3, 2), textcoords="offset points", size=9)
    return line


def _guides(panel: Axes, guides: Iterable[Guide]) -> dict[str, Any]:
    """Their handles, by label. Shades that overlap add up, so each is drawn from the last's end."""
    handles, start = dict[str, Any](), 0.0
    for number, guide in enumerate(sorted(guides, key=lambda guide: guide.at)):
        if guide.shaded:
            shade = SHADES[min(number, len(SHADES) - 1)]
            handles[guide.label] = panel.axvspan(start, guide.at, color=shade, lw=0, zorder=0)
            start = guide.at
        else:
            handles[guide.label] = panel.axvline(guide.at, color="k", lw=0.8, ls=":", zorder=0)
    return handles


def _certified_label(points: Sequence[Point]) -> str:
    """A figure may be used without its caption, so its legend has each confidence."""
    proved = [point for point in points if point.certificate.bound is not None]
    notes = dict.fromkeys(f"{p.series}: {p.certificate.note}" for p in proved if p.certificate.note)
    return "; ".join(["certified", *notes]) if proved else ""


def _as_dots(chart: Chart) -> tuple[Chart, str]:
    """Each curve as a line of dots, with the title of the legend, which now has the budgets."""
    axes = {point.axis or chart.axis for point in chart.points}
    panels = {p.panel: p.panel for p in chart.points}
    if len(axes) > 1:
        panels = {p.panel: f"{p.panel}\n{p.axis or chart.axis}" for p in chart.points}
    points = [
        replace(p, panel=panels[p.panel], series=f"{p.at:g}", at=p.series, colour=None)
        for p in chart.points
    ]
    guides = [replace(g, panel=panels[g.panel]) for g in chart.guides if g.panel in panels]
    title = axes.pop() if len(axes) == 1 else "budget, in the unit of each panel"
    return replace(chart, points=points, kind="dots", guides=guides), title


def _style(chart: Chart, number: int, *, certified: bool) -> dict[str, Any]:
    """Beside certificates, only those are dashed."""
    dash = "-" if certified else DASHES[number % len(DASHES)]
    has_line = chart.kind not in ("dots", "scatter")
    return {"marker": MARKERS[number % len(MARKERS)], "ms": 4, "ls": dash if has_line else ""}


@mpl.rc_context(STYLE)
def draw(chart: Chart) -> Figure:
    """The layout is reckoned in inches: a layout engine would draw every figure once more."""
    if not chart.points:
        figure = Figure((4, 0.6))
        figure.text(0.5, 0.5, "not run", ha="center", va="center")
        return figure
    certified, legend_title = _certified_label(chart.points), None
    if chart.kind == "curves" and len({point.series for point in chart.points}) > MOST_CURVES:
        chart, legend_title = _as_dots(chart)
    elif chart.kind == "curves":  # a guide is a value, and each has its own curve here
        chart = replace(chart, guides=())
    points, dots = chart.points, chart.kind == "dots"
    colours = _colours(points)
    titles = {panel: folded(panel, 26 if dots else 40) for panel in chart.panels}
    extras = [certified, *(guide.label for guide in chart.guides if guide.panel in titles)]
    names = {name: folded(name, 36) for name in [*colours, *filter(None, extras)]}
    lines = {p.at: folded(p.at, 36) for p in points} if dots else {}
    rows = {name: row for row, name in enumerate(lines)}
    # The series of a line stand one below the other, unless they are budgets or come singly.
    stacked = not legend_title and len({(p.panel, p.at) for p in points}) < len(points)
    across = len(titles) if len(titles) < (7 if dots else 4) else -(-len(titles) // 2)
    down, (label_width, label_height) = -(-len(titles) // across), _size(lines.values())
    left = label_width + 0.2 if dots else 0.75
    gap = 0.2 if dots else 0.75
    top = _size(titles.values())[1] + 0.15
    width = max(2.0, 3.6 / across) if dots else max(2.9, 4.6 / across)
    row_height = max(label_height + 0.03, 0.055 * len(colours) if stacked else 0)
    height = max(1.0, len(lines) * row_height) if dots else 2.4
    axes = {p.panel: p.axis or chart.axis for p in points}
    axes = {panel: folded(axis, 44) for panel, axis in axes.items()}
    foot = 0.5 if dots else 0.5 + _size(axes.values())[1] - LINE
    total = left + across * (width + gap) - gap + 0.2
    name_width, name_height = _size(names.values())
    columns = max(1, min(len(names), int(total / (name_width + 0.65))))
    below = -(-len(names) // columns) * (name_height + 0.03) + 0.15 + (LINE if legend_title else 0)
    whole = down * (top + height + foot) + below
    figure = Figure((total, whole), dpi=110)
    handles = {certified: Line2D([], [], color="k", lw=1.0, ls="--", marker="o", mfc="none")}
    for index, (key, title) in enumerate(titles.items()):
        x, y = left + index % across * (width + gap), (index // across + 1) * (top + height + foot)
        panel = figure.add_axes((x / total, 1 - (y - foot) / whole, width / total, height / whole))
        series = defaultdict(list)
        for point in (point for point in points if point.panel == key):
            series[point.series].append(point)
        for number, (name, colour) in enumerate(colours.items()):
            if own := series[name]:
                if chart.kind != "paths":  # a path keeps the order of its setting
                    own.sort(key=lambda p: rows[p.at] if dots else p.at)
                shift = 0.75 * ((number + 0.5) / len(colours) - 0.5) if stacked else 0
                places = [rows[p.at] + shift if dots else p.at for p in own]
                style = _style(chart, number, certified=bool(certified))
                handles[name] = _plot(panel, chart, own, places, color=colour, **style)
                quantity = own[0].quantity
        handles |= _guides(panel, (guide for guide in chart.guides if guide.panel == key))
        panel.set_title(title)
        panel.locator_params(nbins=5, steps=[1, 2, 5, 10])  # ticks are slow to draw
        if dots:
            is_first = index % across == 0
            panel.set_yticks(*((range(len(lines)), lines.values()) if is_first else ([], [])))
            panel.set(ylim=(len(lines) - 0.5, -0.5), xlabel=quantity)
            rules = [row + 0.5 for row in rows.values()]
            panel.hlines(rules, 0, 1, "#e5e5e5", lw=0.6, transform=panel.get_yaxis_transform())
            if not legend_title:  # these are gains
                panel.axvline(0, color="k", lw=0.8)
        else:
            panel.set(xlabel=axes[key], ylabel=quantity)
        if chart.kind == "paths":
            panel.margins(0.12)  # room for the labels
        elif chart.kind == "bands":
            panel.margins(x=0)
            panel.axhline(0, color="k", lw=0.5)
        # Fixed places save measuring the ticks at every draw.
        panel.xaxis.set_label_coords(0.5, -0.27 / height)
        panel.yaxis.set_label_coords(-0.56 / width, 0.5)
    figure.legend(
        [handles[name] for name in names],
        names.values(),
        title=legend_title,
        loc="lower center",
        ncols=columns,
        frameon=False,
        markerscale=4 if chart.kind == "scatter" else 1,
    )
    return figure


@mpl.rc_context(STYLE)
def files(chart: Chart) -> dict[str, bytes]:
    """By suffix."""
    figure, png, pdf = draw(chart), io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 4})
    figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None, "Producer": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
