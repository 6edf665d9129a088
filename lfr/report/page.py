"""The report as one self-contained HTML page."""

import base64
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from lfr.experiment.store import Row
from lfr.report.figures import Picture
from lfr.report.table import Table
from lfr.report.verdicts import Verdict


def page(
    rows: Sequence[Row],
    verdicts: Sequence[Verdict],
    tables: Sequence[Table],
    pictures: Sequence[Picture],
) -> str:
    environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template("page.html").render(
        counts=Counter(row["status"] for row in rows),
        verdicts=[verdict.record() for verdict in verdicts],
        tables=tables,
        pictures=pictures,
    )
