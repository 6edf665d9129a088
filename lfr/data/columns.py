"""What each column of a node table is for. Its position never decides that."""

import re
from collections.abc import Collection

from lfr.core.errors import InputError
from lfr.data.header import Column, key, names, share_in
from lfr.data.labels import are_not_classes
from lfr.data.numerals import number
from lfr.data.options import NO_LABELS, listed
from lfr.data.sheet import Sheet, tidy
from lfr.data.splits import PART_NAME, PART_OF

_LIKE_A_LABEL = re.compile("class|label|categor|communit|cluster|group|topic|type")
_SPLIT = re.compile(r"(split|set|subset|partition|fold)s?_?\d*")


def names_parts(column: Column) -> bool:
    """Whether its cells say train, val or test."""
    return bool(_SPLIT.fullmatch(column.key) and {*map(str.lower, column.distinct)} & {*PART_OF})


def numbers_parts(column: Column) -> bool:
    """Whether it looks like a split in numbers. As a word of a bag of words it is mostly 0."""
    if not _SPLIT.fullmatch(column.key):
        return False
    values = [number(cell) for cell in column.sample if cell]
    are_codes = len({*values}) > 1 and {*values} <= {*range(-1, 11)}
    is_a_word = values.count(0) > 0.95 * len(column.sample)
    return are_codes and not is_a_word


def split_columns(sheet: Sheet) -> list[Column]:
    """The columns that name each node's part, and those that are masks."""
    masks = [
        c
        for c in sheet.wanted
        if PART_NAME.fullmatch(c.key) and {number(cell or "0") for cell in c.distinct} <= {0, 1}
    ]
    # "train" and "test" may be two words of a bag of words.
    bare = [column for column in masks if column.key in PART_OF]
    rows = zip(*(column.sample for column in bare), strict=True)
    if len(bare) != 3 or any(sum(number(cell or "0") for cell in row) > 1 for row in rows):
        masks = [column for column in masks if column not in bare]
    return [*filter(names_parts, sheet.wanted), *masks]


def _likely_labels(sheet: Sheet) -> list[Column]:
    """The columns whose values repeat as classes do, the likeliest first."""
    splits = split_columns(sheet)
    filled = {c: list(filter(None, c.sample)) for c in sheet.wanted if c not in splits}
    found = [c for c in reversed(filled) if filled[c] and not are_not_classes(filled[c])]
    return sorted(
        found, key=lambda c: (len(c.distinct) == 1, not _LIKE_A_LABEL.search(c.key), not c.is_text)
    )


def other_labels(sheet: Sheet, cause: str, besides: Column | None = None) -> InputError:
    if likely := [column for column in _likely_labels(sheet) if column != besides]:
        return sheet.guess(cause, "labels", label_column=likely[0])
    cause = f"{cause}. Name a column of classes with dataset.label_column"
    return InputError(f"{sheet.error(cause)} {NO_LABELS}")


def has_labels(sheet: Sheet) -> bool:
    if given := sheet.options.label_column:
        return key(given) in map(key, sheet.header)
    return bool(sheet.usual("label_column"))


def label_column(sheet: Sheet) -> Column | None:
    if not sheet.options.labelled:
        return None
    if given := sheet.given("label_column"):
        return given
    if not (found := sheet.usual("label_column")):
        cause = "no column is called label, class, target, category or y"
        raise other_labels(sheet, f"{cause}; it has {listed(sheet.header)}")
    keys = [column.key for column in found]
    if "y" in keys and any(column.key == "x" for column in sheet.wanted):  # likely a coordinate
        if {"label", "class"} & {*keys}:
            found = [column for column in found if column.key != "y"]
        elif keys == ["y"]:
            found = [c for c in _likely_labels(sheet) if c.is_text and c not in found] + found
    if len(found) > 1:
        likely, cause = _likely_labels(sheet), f"each of {names(found)} could be the label"
        best = min(found, key=lambda column: (column not in likely, len(column.distinct) == 1))
        raise sheet.guess(cause, "labels", label_column=best)
    return found[0]


def possible_ids(sheet: Sheet, label: Column | None) -> dict[Column, list[str]]:
    """All the values of each column that could hold the ids, the likeliest column first."""

    def is_possible(column: Column) -> bool:
        fractions = (number(cell) % 1 > 0 for cell in column.sample)
        return column.is_like_an_id or (column.is_unique and not any(fractions))

    given, others = sheet.given("id_column"), [c for c in sheet.wanted if c != label]
    possible = [given] if given else [*filter(is_possible, others)] or others[:1]
    possible.sort(key=lambda column: (column.is_row_index, not column.is_like_an_id))
    values: dict[Column, list[str]] = {column: [] for column in possible}
    for _, cells in sheet.rows():
        for column in possible:
            if cell := tidy(cells[column.index]):
                values[column].append(cell)
    return values


def id_column(sheet: Sheet, possible: dict[Column, list[str]], ends: Collection[str]) -> Column:
    """`ends` are some of the ids that the edges use."""
    if given := sheet.given("id_column"):
        return given
    shares = {column: share_in(ends, set(values)) for column, values in possible.items()}
    usual = [column for column in sheet.usual("id_column") if column in possible]
    indices = [c for c in possible if c.is_row_index and c not in usual]
    like_ids = [c for c in possible if c.is_like_an_id and c not in indices]
    # Each step narrows the choice, unless that would leave nothing.
    best = [c for c in dict.fromkeys([*usual, *possible]) if shares[c] > 0.5 and c not in indices]
    best = [column for column in best if column in like_ids] or best
    best = [column for column in best if shares[column] == max(shares[c] for c in best)]
    best = [column for column in best if column.is_unique] or best
    if any(possible[column] != possible[best[0]] for column in best):
        raise sheet.guess(f"each of {names(best)} could be the id", "ids", id_column=best[0])
    if best and (best[0] in usual or not usual):
        return best[0]
    best = best or [column for column in indices if shares[column] == 1]
    if best and like_ids:
        cause = f"the edges use ids that are not in {names(usual or like_ids)}"
        raise sheet.guess(cause, "ids", id_column=best[0])
    if best or usual or len(like_ids) == 1 or (sheet.plain and len(possible) == 1):
        return (best or usual or like_ids or [*possible])[0]
    raise sheet.error(
        "no column holds the ids that the edges use. Add one called id, or name it with "
        "dataset.id_column"
    )


def feature_columns(sheet: Sheet, taken: Collection[Column | None]) -> list[Column]:
    """Neither a row index nor a second id is a feature."""
    others = (column for column in sheet.wanted if column not in taken)
    return [c for c in others if not (c.is_row_index or (c.is_like_an_id and c.is_unique))]
