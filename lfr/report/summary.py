"""The table that ends a command in the console."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from lfr.registry import GROUPS
from lfr.report.budget import MODE
from lfr.report.factors import compared
from lfr.report.frame import tidy
from lfr.report.marks import APPROXIMATE, DOUBTFUL, Marks, listed
from lfr.report.selection import validation_mean
from lfr.report.table import Score
from lfr.report.threats import budget_note
from lfr.report.variants import Results, Variant
from lfr.report.words import capital, joined
from lfr.store.result import Result

#: The columns that are left out if they have this value in every line.
USUAL = {"problem": "node", "metric": "accuracy", "threat": "-", "mode": "-", "certified": "-"}
#: The text of each footnote, by its symbol and then in the order of its number.
Footnotes = dict[str, list[str]]


def _decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _sign(footnotes: Footnotes, symbol: str, text: str) -> str:
    """The numbered sign of a footnote, such as †2. An empty text has none."""
    if text and text not in footnotes[symbol]:
        footnotes[symbol].append(text)
    return f"{symbol}{footnotes[symbol].index(text) + 1}" if text else ""


def _numbers(variant: Variant, footnotes: Footnotes) -> dict[str, Any]:
    score = Score.of(variant)
    warnings = listed(score.marks.warnings)
    level = score.proof.confidence
    attacks = f", attacked {variant.draws} times" if variant.draws > variant.splits else ""
    return {
        "mean": joined(
            _decimal(score.mean),
            APPROXIMATE if score.marks.approximations else "",
            _sign(footnotes, DOUBTFUL, warnings and f"Doubtful: {warnings}"),
            _sign(footnotes, "*", capital(variant.shortfall)),
        ),
        "std": _decimal(score.std),
        "certified": _decimal(score.proof.bound)
        + (f" ({100 * level:g} % confidence)" if level else ""),
        "validation": _decimal(validation_mean(variant)),
        "runs": len(variant.rows),
        "splits": f"{variant.splits}{attacks}",
        "seconds": f"{sum(row.seconds for row in variant.rows):.1f}",
    }


def _table(results: Results, footnotes: Footnotes) -> pd.DataFrame:
    places = {key: place for place, key in enumerate(results.frame.key)}
    items = [
        item for kind in results.kinds() for item in compared(kind, kind.select(), kind.layout)
    ]
    items.sort(key=lambda item: min(places[row.key] for row in item.variant.rows))
    swept = sorted({k for item in items for k, v in item.varying.items() if v is not None} - {MODE})
    lines = []
    for item in items:
        variant = item.variant
        label = variant.named(*GROUPS, "problem", "metric")
        label |= {"threat": variant.budget.changes or "-", "mode": variant.mode or "-"}
        settings = variant.settings | item.varying
        label |= {key: "-" if settings.get(key) is None else str(settings[key]) for key in swept}
        for status in dict.fromkeys(row.status for row in variant.rows):
            part = variant.with_rows(row for row in variant.rows if row.status == status)
            lines.append(label | {"status": status} | _numbers(part, footnotes))
    table = pd.DataFrame(lines)
    unneeded = [name for name, value in USUAL.items() if (table[name] == value).all()]
    if not any(key.startswith(("backbone.", "defense.")) for key in swept):  # nothing to choose
        unneeded.append("validation")
    table = table.drop(columns=unneeded)
    return table if "metric" in table else table.rename(columns={"mean": "accuracy"})


def summary(finished: Sequence[Result]) -> str:
    """One line for each cell of a command, with its seeds pooled."""
    results = Results(tidy(finished))
    measured = sum(len(v.finished) for v in results.variants if v.names["measure"] != "accuracy")
    stored = f"{measured} measurement(s) of the data are stored." if measured else ""
    if not results.kinds():
        return stored
    footnotes: Footnotes = {DOUBTFUL: [], "*": []}
    table = _table(results, footnotes)
    notes = [
        f"{sign}{n} {text}." for sign in footnotes for n, text in enumerate(footnotes[sign], 1)
    ]
    notes.append(Marks.of(results.frame.marks).approximation_note())
    notes.append(budget_note(results.variants, results.display))
    if "certified" in table:
        notes.append("No attack within the threat goes below what is certified.")
    notes += dict.fromkeys(
        f"{variant.names['defense']} under {variant.names['attack']} has {variant.proof.note}."
        for variant in results.variants
        if variant.proof.bound is None and variant.proof.note
    )
    return "\n" + joined(table.to_string(index=False), *notes, stored, by="\n") + "\n"
