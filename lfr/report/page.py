"""The report as one self-contained HTML page. It answers first, and its details fold away."""

import base64
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_lowercase

from jinja2 import Environment, FileSystemLoader, Template

from lfr.report.chart import Chart
from lfr.report.escapes import without_folders
from lfr.report.findings import finding, tallies
from lfr.report.marks import Marks
from lfr.report.paper.verdicts import Verdict
from lfr.report.table import Table
from lfr.report.variants import Results


def _what_ran(results: Results) -> dict[str, list[str]]:
    """The titles of each group's choices, the commonest first."""
    titles = {}
    for group in ("problem", "dataset", "backbone", "attack", "defense"):
        names = [
            name for name in results.frame[group].value_counts().index if name not in ("", "none")
        ]
        if names and names != ["node"]:
            titles[group] = [results.display.title(group, name) for name in names]
    return titles


@functools.cache
def _template() -> Template:
    environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["short"] = without_folders
    return environment.get_template("page.html")


def page(
    results: Results,
    verdicts: Sequence[Verdict],
    tables: Sequence[Table],
    pictures: Mapping[str, tuple[Chart, bytes]],
    remark: str = "",
) -> str:
    """The page. The first of `pictures` stands on the first screen."""
    tally = tallies(results)
    baseline = results.layout.baseline
    departures = dict.fromkeys(verdict.settings for verdict in verdicts if verdict.settings)
    return _template().render(
        counts=Counter(results.frame.status),
        ran=_what_ran(results),
        remark=remark,
        finding=finding(results),
        commands=Counter(results.frame.command),
        verdicts=verdicts if any(verdict.gain for verdict in verdicts) else [],
        marks=Marks.of(verdict.marks for verdict in verdicts),
        letters=dict(zip(departures, ascii_lowercase, strict=False)),
        tally=tally,
        tallied=sorted({title for counts in tally.values() for title in counts}),
        baseline="" if baseline == "none" else results.display.title("defense", baseline),
        tables=[table for table in tables if table.has_rows],
        empty=[table.name for table in tables if not table.has_rows],
        pictures=pictures,
    )
