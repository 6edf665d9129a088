"""What a figure shows. It needs no Matplotlib, which is slow to import."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from lfr.report.marks import DOUBTFUL, NO_PROOF, UNMARKED, Marks, Proof
from lfr.report.variants import Results
from lfr.report.words import joined, metric_name


@dataclass(frozen=True)
class Point:
    panel: str
    series: str
    at: Any  # a number, or in a chart of dots the name of its line
    value: float
    error: float = 0.0
    marks: Marks = UNMARKED
    proof: Proof = NO_PROOF
    quantity: str = "{metric}"  # what `value` is
    colour: str | None = None
    axis: str = ""  # what `at` is, if not what its chart says
    label: str = ""  # written beside it

    def within(self, results: Results, defense: str | None) -> "Point":
        """The point in its defense's colour, in a panel of its own metric and problem."""
        is_usual = (results.problem, results.metric) == ("node", "accuracy")
        return replace(
            self,
            panel=self.panel if is_usual else f"{results.title}\n{self.panel}",
            quantity=self.quantity.format(metric=metric_name(results.metric)),
            colour=results.display.card("defense", defense or "").get("colour"),
        )


@dataclass(frozen=True)
class Guide:
    """A value to compare the points of one panel with."""

    panel: str
    label: str
    at: float
    shaded: bool = False  # all from 0 up to it, in place of a line


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    points: list[Point]
    kind: Literal["curves", "dots", "scatter", "paths", "bands", "epochs"] = "curves"
    axis: str = "rate (% of the edges)"  # what `at` is
    guides: Sequence[Guide] = ()
    most_panels: int = 6
    gives_way: bool = False  # to other points, as another chart has its own

    @classmethod
    def merged(cls, charts: Sequence["Chart"]) -> "Chart":
        """The same chart for several problems or metrics, as one."""
        filled = [chart for chart in charts if chart.points] or [charts[0]]
        kept = [chart for chart in filled if not chart.gives_way] or filled
        points = [point for chart in kept for point in chart.points]
        return replace(kept[0], points=points, guides=[g for chart in kept for g in chart.guides])

    @property
    def panels(self) -> list[str]:
        return list(dict.fromkeys(point.panel for point in self.points))

    def fitted(self) -> "Chart":
        """The chart with its fullest panels, and a caption that tells of the rest and its marks."""
        counts = Counter(point.panel for point in self.points).most_common()
        words = [self.caption]
        kept = {panel for panel, _ in counts}
        if len(counts) > self.most_panels:
            # A half-empty panel would take as much room as a full one.
            kept = {panel for panel, n in counts[: self.most_panels] if 2 * n > counts[0][1]}
            words.append(f"These are the fullest {len(kept)} of {len(counts)} panels.")
        points = [point for point in self.points if point.panel in kept]
        if any(point.proof.bound is not None for point in points):
            words.append("Dashed lines and hollow marks are certified: no attack goes below them.")
        marks = Marks.of(point.marks for point in points)
        if marks.warnings:
            words.append(f"{DOUBTFUL} marks a doubtful result.")
        return replace(self, points=points, caption=joined(*words, marks.approximation_note()))
