"""A chart as PNG and PDF: at most six panels, and one legend."""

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

from lfr.report.chart import Chart, Point
from lfr.report.typesetting import without_folders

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


def _plot(
    panel: Axes, chart: Chart, points: Sequence[Point], places: Sequence[float], **style: Any
) -> Any:
    values = [point.value for point in points]
    xs, ys = (values, places) if chart.kind == "dots" else (places, values)
    if chart.kind == "scatter":
        style |= {"marker": ".", "ms": 2, "rasterized": True}  # thousands of points
    (line,) = panel.plot(xs, ys, **style)
    if bars := [(p, at) for p, at in zip(points, places, strict=True) if p.error]:
        ends = [p.value - p.error for p, _ in bars], [p.value + p.error for p, _ in bars]
        bar = panel.hlines if chart.kind == "dots" else panel.vlines
        bar([at for _, at in bars], *ends, style["color"], lw=0.9)
    for point, x, y in zip(points, xs, ys, strict=True):
        if (signs := point.marks.signs) and (chart.kind != "scatter" or point is points[0]):
            panel.annotate(signs, (x, y), (3, 2), textcoords="offset points", size=9)
    return line


@mpl.rc_context(STYLE)
def draw(chart: Chart) -> Figure:
    """The layout is reckoned in inches: a layout engine would draw every figure once more."""
    if not chart.points:
        figure = Figure((4, 0.6))
        figure.text(0.5, 0.5, "not run", ha="center", va="center")
        return figure
    points, legend_title = chart.points, None
    if chart.kind == "curves" and len({point.series for point in points}) > MOST_CURVES:
        points = [replace(p, series=f"{p.at:g}", at=p.series, colour=None) for p in points]
        chart, legend_title = replace(chart, kind="dots"), chart.axis
    dots, colours = chart.kind == "dots", _colours(points)
    titles = {panel: folded(panel, 26 if dots else 40) for panel in chart.panels}
    names = {name: folded(name, 36) for name in colours}
    lines = {p.at: folded(p.at, 36) for p in points} if dots else {}
    rows = {name: row for row, name in enumerate(lines)}
    # The series of a line stand one below the other, unless they are budgets or come singly.
    stacked = not legend_title and len({(p.panel, p.at) for p in points}) < len(points)
    across = len(titles) if dots or len(titles) < 4 else -(-len(titles) // 2)
    down, (label_width, label_height) = -(-len(titles) // across), _size(lines.values())
    left, gap, top = (
        label_width + 0.2 if dots else 0.75,
        0.2 if dots else 0.75,
        _size(titles.values())[1] + 0.15,
    )
    width = max(2.0, 3.6 / across) if dots else max(2.9, 4.6 / across)
    row_height = max(label_height + 0.03, 0.055 * len(names) if stacked else 0)
    height = max(1.0, len(lines) * row_height) if dots else 2.4
    total, (name_width, name_height) = (
        left + across * (width + gap) - gap + 0.2,
        _size(names.values()),
    )
    columns = max(1, min(len(names), int(total / (name_width + 0.65))))
    below = -(-len(names) // columns) * (name_height + 0.03) + 0.15 + (LINE if legend_title else 0)
    whole = down * (top + height + 0.5) + below
    figure, handles = Figure((total, whole), dpi=110), {}
    for index, (key, title) in enumerate(titles.items()):
        x, y = left + index % across * (width + gap), (index // across + 1) * (top + height + 0.5)
        panel = figure.add_axes((x / total, 1 - (y - 0.5) / whole, width / total, height / whole))
        series = defaultdict(list)
        for point in (point for point in points if point.panel == key):
            series[point.series].append(point)
        for number, name in enumerate(names):
            if own := sorted(series[name], key=lambda p: rows[p.at] if dots else p.at):
                shift = 0.75 * ((number + 0.5) / len(names) - 0.5) if stacked else 0
                places = [rows[p.at] + shift if dots else p.at for p in own]
                style = {"color": colours[name], "marker": MARKERS[number % len(MARKERS)], "ms": 4}
                dash = DASHES[number % len(DASHES)] if chart.kind == "curves" else ""
                handles[name], quantity = (
                    _plot(panel, chart, own, places, ls=dash, **style),
                    own[0].quantity,
                )
        panel.set_title(title)
        panel.locator_params(nbins=5, steps=[1, 2, 5, 10])  # ticks are slow to draw
        if dots:
            panel.set_yticks(*((range(len(lines)), lines.values()) if index == 0 else ([], [])))
            panel.set(ylim=(len(lines) - 0.5, -0.5), xlabel=quantity)
            rules = [row + 0.5 for row in rows.values()]
            panel.hlines(rules, 0, 1, "#e5e5e5", lw=0.6, transform=panel.get_yaxis_transform())
            if not legend_title:  # these are gains
                panel.axvline(0, color="k", lw=0.8)
        else:
            panel.set(xlabel=chart.axis, ylabel=quantity)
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
