"""The report as one self-contained HTML page. It answers first, and its details fold away."""

import base64
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_lowercase

from jinja2 import Environment, FileSystemLoader

from lfr.report.chart import Chart
from lfr.report.escapes import without_folders
from lfr.report.paper.verdicts import Verdict
from lfr.report.rows import Marks
from lfr.report.statistics import gain_of
from lfr.report.table import Table
from lfr.report.threats import threat_of
from lfr.report.variants import Results

Tally = dict[str, tuple[Counter[str], Marks]]


def _tally(results: Results, baseline: str) -> dict[str, Tally]:
    """By threat and defense, how many gains under attack lie above 0, below it, or neither."""
    found: dict[str, Tally] = defaultdict(dict)
    for kind in results.kinds():
        attacked = (v for v in kind.select() if v.mode and v.name("defense") != baseline)
        for variant in sorted(attacked, key=lambda variant: threat_of(variant).order()[1:]):
            if gain := gain_of(results, variant, baseline):
                threat = threat_of(variant).words()
                if kind.problem != "node":
                    threat = f"{results.display.title('problem', kind.problem)}: {threat.lower()}"
                title = results.display.title("defense", variant.name("defense"))
                low, high = gain.interval
                counts, marks = found[threat].get(title, (Counter(), Marks()))
                counts[
                    "better" if (low or 0) > 0 else "worse" if (high or 0) < 0 else "unclear"
                ] += 1
                found[threat][title] = counts, Marks.of([marks, gain.marks])
    return dict(found)


def page(
    results: Results,
    verdicts: Sequence[Verdict],
    tables: Sequence[Table],
    pictures: Mapping[str, tuple[Chart, bytes]],
    remark: str = "",
    baseline: str = "none",
) -> str:
    """The first of `pictures` stands on the first screen."""
    environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["short"] = without_folders
    ran = {
        group: [results.display.title(group, name) for name, _ in names.most_common()]
        for group in ("dataset", "backbone", "attack", "defense")
        if (names := Counter(r[group] for r in results.rows if r.get(group, "none") != "none"))
    }
    if (problems := [*dict.fromkeys(kind.problem for kind in results.kinds())]) not in (
        [],
        ["node"],
    ):
        ran = {"problem": [results.display.title("problem", name) for name in problems]} | ran
    tally = _tally(results, baseline)
    departures = dict.fromkeys(verdict.settings for verdict in verdicts if verdict.settings)
    return environment.get_template("page.html").render(
        counts=Counter(row["status"] for row in results.rows),
        ran=ran,
        remark=remark,
        verdicts=verdicts if any(verdict.gain for verdict in verdicts) else [],
        marks=Marks.of(verdict.marks for verdict in verdicts),
        letters=dict(zip(departures, ascii_lowercase, strict=False)),
        tally=tally,
        tallied=sorted({title for own in tally.values() for title in own}),
        baseline="" if baseline == "none" else results.display.title("defense", baseline),
        tables=[table for table in tables if table.has_rows],
        empty=[table.name for table in tables if not table.has_rows],
        pictures=pictures,
    )
