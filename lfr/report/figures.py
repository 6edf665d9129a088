"""A chart as PNG and PDF: a few panels, and one legend."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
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
#: Series differ in marker and dash too, so that colour is never the only difference.
MARKERS = "osD^vP*X<>ph"
DASHES = ("-", "--", "-.", ":")
LOOKS: dict[str, dict[str, Any]] = {
    "dots": {"ls": ""},
    "scatter": {"ls": "", "marker": ".", "ms": 2, "rasterized": True},  # thousands of points
    "bands": {"marker": ""},
    "epochs": {"marker": "", "lw": 1.1},
}
SHADES = ("#F4C9A8", "#FCEFE4")
#: More curves than this cannot be told apart, so each gets a line of dots instead.
MOST_CURVES = 8
#: The height of a line of text, and the width of a wide letter, in inches.
LINE = 0.2
LETTER = 0.072


def _folded(text: str, letters: int = 36) -> str:
    lines = without_folders(text).splitlines()
    return "\n".join(textwrap.fill(line, letters, break_on_hyphens=False) for line in lines)


def _extent(labels: Iterable[str]) -> tuple[float, float]:
    """The width of the widest label and the height of the highest, roughly, in inches."""
    lines = [label.splitlines() for label in labels]
    widest = max((len(line) for label in lines for line in label), default=0)
    return LETTER * widest, LINE * max(map(len, lines), default=0)


def _styles(chart: Chart) -> dict[str, dict[str, Any]]:
    """The look of each series. It has its own colour, unless an earlier one has taken that."""
    wanted = {point.series: point.colour for point in chart.points}
    spare = [colour for colour in (*PALETTE, *PALETTE_MORE) if colour not in wanted.values()]
    has_proofs = any(point.proof.bound is not None for point in chart.points)
    styles: dict[str, dict[str, Any]] = {}
    for number, (series, colour) in enumerate(wanted.items()):
        if not is_color_like(colour) or any(colour == one["color"] for one in styles.values()):
            colour = spare.pop(0) if spare else PALETTE[number % len(PALETTE)]
        dash = "-" if has_proofs else DASHES[number % len(DASHES)]  # dashes then mean certified
        style = {"color": colour, "marker": MARKERS[number % len(MARKERS)], "ms": 4, "ls": dash}
        styles[series] = style | LOOKS.get(chart.kind, {})
    return styles


def _plot(panel: Axes, kind: str, placed: Sequence[tuple[Point, float]], **style: Any) -> Line2D:
    """One series, from each point and its place on the axis that is not its value's."""

    def line(places: Sequence[float], values: Sequence[Any], **look: Any) -> Line2D:
        xs, ys = (values, places) if kind == "dots" else (places, values)
        return panel.plot(xs, ys, **style | look)[0]

    drawn = line([at for _, at in placed], [point.value for point, _ in placed])
    ats = [at for point, at in placed if point.error]
    lows = [point.value - point.error for point, _ in placed if point.error]
    highs = [point.value + point.error for point, _ in placed if point.error]
    if ats and kind in ("bands", "epochs"):
        panel.fill_between(ats, lows, highs, color=style["color"], alpha=0.2, lw=0)
    elif ats:
        (panel.hlines if kind == "dots" else panel.vlines)(ats, lows, highs, style["color"], lw=0.9)
    proofs = [(at, p.proof.bound, p.value) for p, at in placed if p.proof.bound is not None]
    if proofs:
        places, bounds, values = zip(*proofs, strict=True)
        line(places, bounds, mfc="none", ms=6, mew=0.8, lw=1.0, ls="" if kind == "dots" else "--")
        if kind == "dots":
            panel.hlines(places, bounds, values, style["color"], "dashed", lw=0.7)
    for point, at in placed[:1] if kind == "scatter" else placed:
        xy = (point.value, at) if kind == "dots" else (at, point.value)
        if point.label or point.marks.signs:
            panel.annotate(point.label + point.marks.signs, xy, (3, 2), textcoords="offset points")
    return drawn


def _guides(panel: Axes, guides: Iterable[Guide]) -> dict[str, Any]:
    """The guides' handles, by label. Shades would add up, so each starts where the last ends."""
    handles: dict[str, Any] = {}
    start = 0.0
    for number, guide in enumerate(sorted(guides, key=lambda guide: guide.at)):
        if guide.shaded:
            shade = SHADES[min(number, len(SHADES) - 1)]
            handles[guide.label] = panel.axvspan(start, guide.at, color=shade, lw=0, zorder=0)
            start = guide.at
        else:
            handles[guide.label] = panel.axvline(guide.at, color="k", lw=0.8, ls=":", zorder=0)
    return handles


def _proof_handles(points: Sequence[Point]) -> dict[str, Line2D]:
    """The legend's entry for certificates. It has each confidence, as a caption may be dropped."""
    proved = [point for point in points if point.proof.bound is not None]
    notes = dict.fromkeys(f"{p.series}: {p.proof.note}" for p in proved if p.proof.note)
    handle = Line2D([], [], color="k", lw=1.0, ls="--", marker="o", mfc="none")
    return {"; ".join(["certified", *notes]): handle} if proved else {}


def _as_dots(chart: Chart) -> tuple[Chart, str]:
    """The chart with each curve as a line of dots, and the title of its legend of budgets."""
    axes = {point.panel: point.axis or chart.axis for point in chart.points}
    has_one_unit = len({*axes.values()}) == 1
    panels = {name: name if has_one_unit else f"{name}\n{axis}" for name, axis in axes.items()}
    points = [
        replace(p, panel=panels[p.panel], series=f"{p.at:g}", at=p.series, colour=None)
        for p in chart.points
    ]
    guides = [replace(g, panel=panels[g.panel]) for g in chart.guides if g.panel in panels]
    title = axes[chart.panels[0]] if has_one_unit else "budget, in the unit of each panel"
    return replace(chart, points=points, kind="dots", guides=guides), title


def _is_leftmost(panel: Any) -> bool:
    return bool(panel.get_subplotspec().is_first_col())


def _dots(chart: Chart, *, are_budgets: bool) -> tuple[Figure, dict[str, Any]]:
    """A figure with a labelled line for each `at`, and its legend's handles."""
    styles = _styles(chart)
    lines = {at: place for place, at in enumerate(dict.fromkeys(p.at for p in chart.points))}
    labels = [_folded(at) for at in lines]
    # The series of a line stand one below the other, unless they are budgets or come singly.
    is_crowded = len({(point.panel, point.at) for point in chart.points}) < len(chart.points)
    spacing = 0.75 / len(styles) if is_crowded and not are_budgets else 0
    label_width, label_height = _extent(labels)
    line_height = max(label_height + 0.03, 0.055 * len(styles) if spacing else 0)
    figure, panels = _figure(chart, 6, (2.2, max(1.0, len(lines) * line_height)), label_width)
    handles = {}
    for name, panel in panels.items():
        points = [point for point in chart.points if point.panel == name]
        for number, (series, style) in enumerate(styles.items()):
            shift = spacing * (number + 0.5 - len(styles) / 2)
            placed = [(p, lines[p.at] + shift) for p in points if p.series == series]
            if placed:
                handles[series] = _plot(panel, chart.kind, placed, **style)
        panel.set_yticks(*((range(len(lines)), labels) if _is_leftmost(panel) else ([], [])))
        panel.set(ylim=(len(lines) - 0.5, -0.5), xlabel=points[0].quantity)
        rules = [place + 0.5 for place in lines.values()]
        panel.hlines(rules, 0, 1, "#e5e5e5", lw=0.6, transform=panel.get_yaxis_transform())
        if not are_budgets:  # they are gains
            panel.axvline(0, color="k", lw=0.8)
        handles |= _guides(panel, (guide for guide in chart.guides if guide.panel == name))
    return figure, handles


def _curves(chart: Chart) -> tuple[Figure, dict[str, Any]]:
    """A figure with `at` along each panel, and its legend's handles."""
    figure, panels = _figure(chart, 3, (3.6, 2.4), 0)
    styles = _styles(chart)
    is_shared = chart.kind != "scatter" and len({point.quantity for point in chart.points}) == 1
    handles = {}
    for name, panel in panels.items():
        points = [point for point in chart.points if point.panel == name]
        if chart.kind != "paths":  # a path keeps the order of its setting
            points.sort(key=lambda point: point.at)
        for series, style in styles.items():
            placed = [(point, point.at) for point in points if point.series == series]
            if placed:
                handles[series] = _plot(panel, chart.kind, placed, **style)
        if chart.kind != "curves":  # there, what a guide stands for has a curve
            handles |= _guides(panel, (guide for guide in chart.guides if guide.panel == name))
        panel.set(xlabel=_folded(points[0].axis or chart.axis, 44), ylabel=points[0].quantity)
        if is_shared and not _is_leftmost(panel):
            panel.tick_params(labelleft=False)
            panel.set_ylabel("")
        if chart.kind == "paths":
            panel.margins(0.12)  # room for the labels
        elif chart.kind == "bands":
            panel.margins(x=0)
            panel.axhline(0, color="k", lw=0.5)
    return figure, handles


def _figure(
    chart: Chart, most_across: int, size: tuple[float, float], margin: float
) -> tuple[Figure, dict[str, Axes]]:
    """An empty figure and its panels, each of about this `size`, with a `margin` for labels."""
    titles = {name: _folded(name, int(12 * size[0])) for name in chart.panels}
    down = math.ceil(len(titles) / most_across)
    across = math.ceil(len(titles) / down)
    height = size[1] + _extent(titles.values())[1] + 0.65
    width = max(across * size[0], size[0] + 1.6) + margin
    figure = Figure((width, down * height), dpi=110)
    grid = figure.add_gridspec(down, across)
    quantities = {point.panel: point.quantity for point in chart.points}
    panels: dict[str, Axes] = {}
    for place, name in enumerate(titles):
        # Panels of one quantity share its axis. A scatter is about the pattern within each.
        alike = (panel for other, panel in panels.items() if quantities[other] == quantities[name])
        first = next(alike, None) if chart.kind != "scatter" else None
        shared = {"sharex" if chart.kind == "dots" else "sharey": first}
        panel = panels[name] = figure.add_subplot(grid[place], **shared)
        panel.set_title(titles[name])
        panel.locator_params(nbins=5, steps=[1, 2, 5, 10])  # ticks are slow to draw
    return figure, panels


@mpl.rc_context(STYLE)
def draw(chart: Chart) -> Figure:
    proofs = _proof_handles(chart.points)
    title = None
    if chart.kind == "curves" and len({point.series for point in chart.points}) > MOST_CURVES:
        chart, title = _as_dots(chart)
    is_dots = chart.kind == "dots"
    figure, handles = _dots(chart, are_budgets=bool(title)) if is_dots else _curves(chart)
    handles |= proofs
    names = [*filter(None, dict.fromkeys([*(point.series for point in chart.points), *handles]))]
    labels = [_folded(name) for name in names]
    width, height = _extent(labels)
    columns = max(1, int(figure.get_figwidth() / (width + 0.5)))
    below = math.ceil(len(names) / columns) * (height + 0.03) + LINE * (1.5 if title else 0.5)
    figure.set_figheight(figure.get_figheight() + below)
    # It measures the text once, where a layout engine would do so twice for each file.
    TightLayoutEngine(pad=0.5, rect=(0, below / figure.get_figheight(), 1, 1)).execute(figure)
    figure.legend(
        [handles[name] for name in names],
        labels,
        title=title,
        loc="lower center",
        ncols=columns,
        frameon=False,
        markerscale=4 if chart.kind == "scatter" else 1,
    )
    return figure


@mpl.rc_context(STYLE)
def files(chart: Chart) -> dict[str, bytes]:
    """The chart's files, by suffix."""
    figure = draw(chart)
    png = io.BytesIO()
    pdf = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 4})
    figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None, "Producer": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
