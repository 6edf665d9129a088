"""Numbers as spreadsheets write them, with a decimal point or comma, and groups of thousands."""

import functools
import math
import re

#: What a cell shows of its table's decimal mark. `1.860` and `1,860` could each be read both ways.
NOTHING, POINT, COMMA, EITHER_POINT, EITHER_COMMA = range(5)
EITHER = {".": EITHER_POINT, ",": EITHER_COMMA}
MISSING: tuple[str, ...] = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "?", "-")
MISSING += ("#div/0!", "#value!", "#num!", "#ref!")  # Excel's errors
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN = re.compile(
    r"(?P<whole>[+-]?(?:\d*|[1-9]\d{0,2}(?P<gap>[.,\s'’])\d{3}(?:(?P=gap)\d{3})*))"
    r"(?:(?!(?P=gap))(?P<mark>[.,])(?P<rest>\d+(?:[eE][+-]?\d+)?))?"
)


def parsed(cell: str) -> tuple[float, int]:
    """The value, or NaN, and what it shows. A mark that could be either counts as decimal."""
    if cell[-4:-3] in EITHER and _AMBIGUOUS.fullmatch(cell):
        return float(cell.replace(",", ".")), EITHER[cell[-4]]
    try:
        value, shows = float(cell), POINT if "." in cell else NOTHING
    except ValueError:
        if cell.lower() in ("true", "false"):
            return float(cell.lower() == "true"), NOTHING
        match = _WRITTEN.fullmatch(cell.replace("−", "-"))
        if not (match and cell[-1:].isdecimal()):
            return math.nan, NOTHING
        digits = re.sub(r"[^\d+-]", "", match["whole"])
        value = float(f"{digits}.{match['rest'] or 0}")
        mark = match["mark"] or {".": ",", ",": "."}.get(match["gap"], "")
        shows = {".": POINT, ",": COMMA}.get(mark, NOTHING)
    return (value, shows) if math.isfinite(value) else (math.nan, NOTHING)


@functools.lru_cache(maxsize=1024)  # weights and masks repeat a few cells
def number(cell: str) -> float:
    """NaN unless the cell is a finite number, or true or false."""
    return parsed(cell)[0]


def amount(cell: str) -> float:
    """A number that may be a price or a percentage."""
    return number(cell.strip("$€£% "))
