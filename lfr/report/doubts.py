"""Why a row's figure may mislead. A figure with any doubt is marked, and is never bold."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lfr.robustness.suite import NO_GRADIENT, NOISE, RISES, SIGNS, lacks_gradient
from lfr.store import Row

MARK = "†"
LEGEND = f"{MARK} marks a doubtful figure."
RATE = "attack.rate"


def _signs(row: Row) -> list[str]:
    """Of a weak attack. Only the suite gives any, and none for a model that ignores edges."""
    signs = [sign for sign in SIGNS if sign in row["reason"]]
    ran = [member for member in row.get("members", ()) if member["accuracy"] is not None]
    if lacks_gradient([member["attack"] for member in ran if member["kind"] == "adaptive"]):
        signs.append(NO_GRADIENT)
    return signs


def _of_row(row: Row) -> list[str]:
    doubts = [*row.get("doubts", ()), *_signs(row)]
    if "candidates" in row:
        doubts.append("it was tuned over only the candidates that fitted in memory")
    if "unhashed" in row:
        doubts.append("it may be from before an edit of its plug-in; rerun=cells makes sure")
    return [doubt.rstrip(".") for doubt in doubts]


def doubts_of(rows: Iterable[Row]) -> tuple[str, ...]:
    """Those of a figure that rests on all these rows, each once."""
    finished = (row for row in rows if row["status"] == "ok")
    return tuple(dict.fromkeys(doubt for row in finished for doubt in _of_row(row)))


def with_rises(rows: Sequence[Row]) -> list[Row]:
    """With the sign that no row shows alone: the suite did more harm with a smaller budget."""
    series = defaultdict(list)
    for index, row in enumerate(rows):
        if "members" in row and row["status"] == "ok":
            names = ("backbone", "defense", "problem", "metric", "data", "split", "split_seed")
            others = sorted((k, repr(v)) for k, v in row["settings"].items() if k != RATE)
            series[*map(row.get, names), row["seed"], *others].append((index, row))
    marked = list(rows)
    for related in series.values():
        for index, row in related:
            smaller = [r for _, r in related if r["settings"][RATE] < row["settings"][RATE]]
            if any(row["accuracy"] > other["accuracy"] + NOISE for other in smaller):
                marked[index] = row | {"doubts": [*row.get("doubts", ()), RISES]}
    return marked
