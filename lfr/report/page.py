"""The report as one self-contained HTML page."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from lfr.report.table import NOT_RUN, Table
from lfr.report.verdicts import Verdict
from lfr.store import Row


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes = b""


def _has_rows(table: Table) -> bool:
    return any(entry.status not in (NOT_RUN, "baseline") for entry in table.entries)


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
        verdicts=[verdict.record() for verdict in verdicts if verdict.gain],
        tables=[table for table in tables if _has_rows(table)],
        empty=[table.name for table in tables if not _has_rows(table)],
        pictures=pictures,
    )
