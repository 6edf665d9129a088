"""What a figure shows. It needs no Matplotlib, which is slow to import."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from lfr.report.choices import in_words
from lfr.report.rows import DOUBTFUL, UNMARKED, Marks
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


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    points: list[Point]
    kind: Literal["curves", "dots", "scatter"] = "curves"
    axis: str = "flips (% of the edges)"  # what `at` is

    @property
    def panels(self) -> list[str]:
        return list(dict.fromkeys(point.panel for point in self.points))

    def fitted(self) -> "Chart":
        """With its fullest panels, and a caption that tells of the rest and of its marks."""
        counts = Counter(point.panel for point in self.points).most_common()
        if len(counts) > MOST_PANELS:  # a half-empty panel would take as much room as a full one
            counts = [(panel, n) for panel, n in counts[:MOST_PANELS] if 2 * n > counts[0][1]]
        kept = dict(counts)
        points, words = [point for point in self.points if point.panel in kept], [self.caption]
        if len(kept) < len(self.panels):
            words.append(f"These are the fullest {len(kept)} of {len(self.panels)} panels.")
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
