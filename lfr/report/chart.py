"""What a figure shows. It needs no Matplotlib, which is slow to import."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from lfr.report.choices import in_words
from lfr.report.rows import DOUBTFUL, UNCERTIFIED, UNMARKED, Certificate, Marks
from lfr.report.variants import Results

MOST_PANELS = 6


@dataclass(frozen=True)
class Point:
    panel: str
    series: str
    at: Any  # a number, or in a chart of dots the name of its line
    value: float
    error: float = 0.0
    marks: Marks = UNMARKED
    quantity: str = "accuracy"  # what `value` is
    colour: str | None = None
    axis: str = ""  # what `at` is, if not what its chart says
    label: str = ""  # written beside it
    certificate: Certificate = UNCERTIFIED


@dataclass(frozen=True)
class Guide:
    """A figure to compare the points of one panel with."""

    panel: str
    label: str
    at: float
    shaded: bool = False  # all from 0 up to it, in place of a line


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    points: list[Point]
    kind: Literal["curves", "dots", "scatter", "paths", "bands"] = "curves"
    axis: str = "flips (% of the edges)"  # what `at` is
    guides: Sequence[Guide] = ()
    most_panels: int = MOST_PANELS
    gives_way: bool = False  # to other points, as another chart has its own

    @classmethod
    def merged(cls, charts: Sequence["Chart"]) -> "Chart":
        """The same chart for several problems or metrics, as one."""
        filled = [chart for chart in charts if chart.points] or [charts[0]]
        kept = [chart for chart in filled if not chart.gives_way] or filled
        points, guides = [p for c in kept for p in c.points], [g for c in kept for g in c.guides]
        return replace(kept[0], points=points, guides=guides)

    @property
    def panels(self) -> list[str]:
        return list(dict.fromkeys(point.panel for point in self.points))

    def fitted(self) -> "Chart":
        """With its fullest panels, and a caption that tells of the rest and of its marks."""
        counts = Counter(point.panel for point in self.points).most_common()
        if (
            len(counts) > self.most_panels
        ):  # a half-empty panel would take as much room as a full one
            counts = [(panel, n) for panel, n in counts[: self.most_panels] if 2 * n > counts[0][1]]
        kept = dict(counts)
        points, words = [point for point in self.points if point.panel in kept], [self.caption]
        if len(kept) < len(self.panels):
            words.append(f"These are the fullest {len(kept)} of {len(self.panels)} panels.")
        if any(point.certificate.bound is not None for point in points):
            words.append("Dashed lines and hollow marks are certified: no attack can leave less.")
        marks = Marks.of(point.marks for point in points)
        if marks.doubts:
            words.append(f"{DOUBTFUL} marks a doubtful figure.")
        return replace(self, points=points, caption=sentences([*words, marks.approximation_note()]))


def point_of(
    results: Results, panel: str, series: str, *figures: Any, defense: str, quantity: str = "{}"
) -> Point:
    """Two metrics or problems never share a panel. The metric fills the braces of `quantity`."""
    if (results.problem, results.metric) != ("node", "accuracy"):
        panel = f"{results.title}\n{panel}"
    colour = results.display.card("defense", defense).get("colour")
    point = Point(panel, series, *figures)
    return replace(point, quantity=quantity.format(in_words(results.metric)), colour=colour)


def sentences(parts: Iterable[str]) -> str:
    return " ".join(filter(None, parts))
