"""What each column of a node table or an edge table is for. Its position never decides that."""

import math
import re
from collections.abc import Collection, Sequence

from lfr.core.errors import InputError
from lfr.data.labels import are_not_classes
from lfr.data.numerals import number
from lfr.data.options import NO_LABELS, Unsettled, listed
from lfr.data.sheet import Sheet, tidy
from lfr.data.splits import PART_NAME, PART_OF

#: Those with a colon are Neo4j's.
USUAL_NAMES = {
    "id_column": (":id", "id", "node_id", "nodeid", "node", "name", "vertex", "vertex_id"),
    "label_column": ("label", "class", "target", "category", "node_label", "y", ":label"),
    "source_column": (":start_id", "source", "src", "from"),
    "target_column": (":end_id", "target", "dst", "to"),
}
WEIGHTS = ("weight", "weights", "edge_weight")
#: Not weights, but a negative one says that the two ends are opposed.
SIGNS = re.compile(r"(edge_)?(sign|polarity|rating|score|trust|vote|sentiment|value|corr\w*|w)s?")
#: Words that mark an end within a longer name, as in `from_id` or `FromNodeId`.
_END_WORDS = (
    {"source", "src", "from", "start", "head", "citing", "u"},
    {"target", "dst", "dest", "destination", "to", "end", "tail", "cited", "v"},
)
_UNNAMED = re.compile(r"unnamed:_[\d.]+|:ignore")
_ROW_NUMBERS = re.compile(r"index|idx|level_0|row|row_?(id|names?|num|number|no|index)|\.\.\.1|#")
_EDGE_IDS = re.compile(r"id|key|eid|(edge|link|rel|relationship)_?(id|idx|index|no|number|key)?")
_LIKE_AN_ID = re.compile(r"(.*_)?(id|name|key|uid|uuid|idx)")
_LIKE_A_LABEL = re.compile("class|label|categor|communit|cluster|group|topic|type")
_SPLIT = re.compile(r"(split|set|subset|partition|fold)s?_?\d*")
_NEO4J = re.compile(r"(.*):(id|start_id|end_id|label|type|ignore)(\(.*\))?(\{.*\})?", re.IGNORECASE)
_TYPED = re.compile(r"(.+):(int|long|short|byte|float|double|boolean|string|char)(\[\])?")


def key(name: str) -> str:
    """A column's name without its case, its spacing, or a database's marks."""
    if match := _NEO4J.fullmatch(name):
        return f":{match[2].lower()}"
    name = match[1] if (match := _TYPED.fullmatch(name)) else name
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]+", "_", name.lstrip("#~_ ") or name)
    return words.lower()


def id_space(name: str) -> str:
    """Neo4j's ids are unique only within a space, as in `:ID(Person)`."""
    match = _NEO4J.fullmatch(name)
    return ((match and match[3]) or "").strip("()")


def _keys(sheet: Sheet) -> dict[int, str]:
    """Of the columns that are not ignored."""
    ignored = set(map(tidy, sheet.options.ignore_columns))
    return {i: key(name) for i, name in enumerate(sheet.header) if not {name, key(name)} & ignored}


def _names(sheet: Sheet, columns: Collection[int]) -> str:
    return listed(sheet.header[column] for column in columns)


def _usual(sheet: Sheet, option: str) -> list[int]:
    keys = _keys(sheet)
    return [column for name in USUAL_NAMES[option] for column in keys if keys[column] == name]


def _given(sheet: Sheet, option: str) -> int | None:
    if not (given := getattr(sheet.options, option)):
        return None
    for names, wanted in ((sheet.header, tidy(given)), ([*map(key, sheet.header)], key(given))):
        if wanted in names:
            return names.index(wanted)
    raise sheet.error(
        sheet.header_line,
        f"no column is called {given}; it has {listed(sheet.header, 12)}. Name the right one "
        f"with dataset.{option}",
    )


def _ask(sheet: Sheet, cause: str, **columns: int) -> Unsettled:
    what = {"id_column": "ids", "label_column": "labels"}.get(next(iter(columns)), "ends")
    guess = f"The {what} could be read from {_names(sheet, columns.values())}"
    return Unsettled(
        sheet.cause(sheet.header_line, f"{cause}. {guess}"),
        **{option: sheet.header[column] for option, column in columns.items()},
    )


def _is_distinct(sheet: Sheet, column: int) -> bool:
    return len(set(sheet.sample[column])) == len(sheet.sample[column])


def _is_text(sheet: Sheet, column: int) -> bool:
    cells = filter(None, sheet.sample[column])
    return any(math.isnan(number(cell)) for cell in cells)


def _is_row_index(sheet: Sheet, column: int) -> bool:
    name = key(sheet.header[column])
    return bool(
        _UNNAMED.fullmatch(name) or (_ROW_NUMBERS.fullmatch(name) and _is_distinct(sheet, column))
    )


def _is_like_an_id(sheet: Sheet, column: int) -> bool:
    name = key(sheet.header[column])
    return bool(name in USUAL_NAMES["id_column"] or _LIKE_AN_ID.fullmatch(name))


def split_columns(sheet: Sheet) -> tuple[list[int], list[int]]:
    """The columns that name each node's part, and those that are masks."""
    keys = _keys(sheet)
    worded = [
        column
        for column, name in keys.items()
        if _SPLIT.fullmatch(name) and {cell.lower() for cell in sheet.sample[column]} & {*PART_OF}
    ]
    masks = [
        column
        for column, name in keys.items()
        if PART_NAME.fullmatch(name) and {number(c or "0") for c in sheet.sample[column]} <= {0, 1}
    ]
    # "train" and "test" may be two words of a bag of words.
    bare = [column for column in masks if keys[column] in PART_OF]
    rows = zip(*(sheet.sample[column] for column in bare), strict=True)
    if len(bare) != 3 or any(sum(number(cell or "0") for cell in row) > 1 for row in rows):
        masks = [column for column in masks if column not in bare]
    return worded, masks


def _likely_labels(sheet: Sheet) -> list[int]:
    """The columns whose values repeat as classes do, the likeliest first."""
    keys, splits = _keys(sheet), [column for kind in split_columns(sheet) for column in kind]
    found = [
        column
        for column in keys
        if column not in splits
        and (cells := list(filter(None, sheet.sample[column])))
        and not are_not_classes(cells)
    ]
    return sorted(
        found,
        key=lambda c: (
            len(set(sheet.sample[c])) == 1,
            not _LIKE_A_LABEL.search(keys[c]),
            not _is_text(sheet, c),
            -c,
        ),
    )


def other_labels(sheet: Sheet, cause: str, besides: int | None = None) -> Exception:
    if likely := [column for column in _likely_labels(sheet) if column != besides]:
        return _ask(sheet, cause, label_column=likely[0])
    cause = f"{cause}. Name a column of classes with dataset.label_column"
    return InputError(f"{sheet.cause(sheet.header_line, cause)} {NO_LABELS}")


def label_column(sheet: Sheet) -> int:
    if (given := _given(sheet, "label_column")) is not None:
        return given
    found, keys = _usual(sheet, "label_column"), _keys(sheet)
    names = [keys[column] for column in found]
    if "y" in names and "x" in keys.values():  # likely a coordinate
        if {"label", "class"} & {*names}:
            found = [column for column in found if keys[column] != "y"]
        elif names == ["y"]:
            found = [
                c for c in _likely_labels(sheet) if _is_text(sheet, c) and c != found[0]
            ] + found
    if len(found) > 1:
        likely = _likely_labels(sheet)
        guess = min(found, key=lambda c: (c not in likely, len(set(sheet.sample[c])) == 1))
        raise _ask(sheet, f"each of {_names(sheet, found)} could be the label", label_column=guess)
    if not found:
        usual = ", ".join(USUAL_NAMES["label_column"][:4])
        raise other_labels(
            sheet, f"no column is called {usual} or y; it has {listed(sheet.header)}"
        )
    return found[0]


def possible_ids(sheet: Sheet, label: int | None) -> dict[int, list[str]]:
    """All the values of each column that could hold the ids, the likeliest column first."""
    if (given := _given(sheet, "id_column")) is not None:
        columns = [given]
    else:
        others = [column for column in _keys(sheet) if column != label]
        columns = [
            column
            for column in others
            if _is_like_an_id(sheet, column)
            or (
                _is_distinct(sheet, column)
                and not any(number(c) % 1 > 0 for c in sheet.sample[column])
            )
        ] or others[:1]
    columns.sort(key=lambda c: (_is_row_index(sheet, c), not _is_like_an_id(sheet, c)))
    values: dict[int, list[str]] = {column: [] for column in columns}
    for _, rows in sheet.batches():
        for column in columns:
            values[column] += filter(None, (tidy(cells[column]) for cells in rows))
    return values


def _share(cells: Collection[str], known: Collection[str]) -> float:
    return sum(cell in known for cell in cells) / len(cells) if cells else 1


def id_column(sheet: Sheet, possible: dict[int, list[str]], ends: Collection[str]) -> int:
    """`ends` are some of the ids that the edges use."""
    if (given := _given(sheet, "id_column")) is not None:
        return given
    shares = {column: _share(ends, set(values)) for column, values in possible.items()}
    usual = [column for column in _usual(sheet, "id_column") if column in possible]
    indices = [c for c in possible if _is_row_index(sheet, c) and c not in usual]
    like_ids = [c for c in possible if _is_like_an_id(sheet, c) and c not in indices]
    fitting = [column for column in possible if shares[column] > 0.5 and column not in indices]
    fitting = [column for column in fitting if column in like_ids] or fitting
    best = [c for c in dict.fromkeys([*usual, *fitting]) if c in fitting]
    best = [column for column in best if shares[column] == max(shares[c] for c in fitting)]
    best = [column for column in best if _is_distinct(sheet, column)] or best
    if any(possible[column] != possible[best[0]] for column in best):
        raise _ask(sheet, f"each of {_names(sheet, best)} could be the id", id_column=best[0])
    if best and (best[0] in usual or not usual):
        return best[0]
    best = best or [column for column in indices if shares[column] == 1]
    if best and like_ids:
        cause = f"the edges use ids that are not in {_names(sheet, usual or like_ids)}"
        raise _ask(sheet, cause, id_column=best[0])
    if best or usual or len(like_ids) == 1 or (sheet.plain and len(possible) == 1):
        return (best or usual or like_ids or [*possible])[0]
    raise sheet.error(
        sheet.header_line,
        "no column holds the ids that the edges use. Add one called id, or name it with "
        "dataset.id_column",
    )


def column_of_ids(sheet: Sheet, ids: Collection[str]) -> int | None:
    """In a table of features. Without a header, only the first column can hold them."""
    usual = [column for column in _keys(sheet) if _is_like_an_id(sheet, column)]
    fitting = [
        column
        for column in (*usual, 0)
        if _is_distinct(sheet, column) and _share(sheet.sample[column], ids) > 0.5
    ]
    return next(iter(fitting or _usual(sheet, "id_column")), None)


def feature_columns(sheet: Sheet, taken: Collection[int]) -> list[int]:
    """Neither a row index nor a second id is a feature."""
    return [
        column
        for column in _keys(sheet)
        if column not in taken
        and not _is_row_index(sheet, column)
        and not (_is_like_an_id(sheet, column) and _is_distinct(sheet, column))
    ]


def weight_column(sheet: Sheet) -> int | None:
    found = [column for column, name in _keys(sheet).items() if name in WEIGHTS]
    if len(found) > 1:
        raise Unsettled(
            sheet.cause(
                sheet.header_line,
                f"each of {_names(sheet, found)} could be the weight. It could be the first",
            ),
            ignore_columns=(*sheet.options.ignore_columns, *(sheet.header[c] for c in found[1:])),
        )
    return found[0] if found else None


def sign_column(sheet: Sheet, ends: Collection[int]) -> int | None:
    """In a list with no header, it is the third."""
    others = {column: name for column, name in _keys(sheet).items() if column not in ends}
    named = (c for c, name in others.items() if SIGNS.fullmatch(name) or name == "column_3")
    return next(named, None)


def _named_ends(sheet: Sheet, side: int, possible: Sequence[int]) -> list[int]:
    option = ("source_column", "target_column")[side]
    if (given := _given(sheet, option)) is not None:
        return [given]
    worded = [c for c in possible if _END_WORDS[side] & {*key(sheet.header[c]).split("_")}]
    usual = _usual(sheet, option)
    return [column for column in usual if column in possible] or worded or usual[:1]


def _numbered_pair(sheet: Sheet, columns: Sequence[int]) -> list[int]:
    """As in node_1 and node_2, or in id_a and id_b."""
    stems = {c: re.sub(r"\d|(?<=_)[ab]$", "", key(sheet.header[c])) for c in columns}
    return [column for column in columns if [*stems.values()].count(stems[column]) == 2]


def end_columns(sheet: Sheet, id_sets: Sequence[Collection[str]]) -> tuple[int, int]:
    """Both ends are from one of `id_sets`, of which the likeliest comes first."""
    keys = {column: key(name) for column, name in enumerate(sheet.header)}
    named = [c for c in keys if not _is_row_index(sheet, c) and keys[c] not in (*WEIGHTS, ":type")]
    given = sheet.options.source_column and sheet.options.target_column
    like_an_edge = any(sum(name in ids for name in sheet.header[:3]) > 1 for ids in id_sets)
    if like_an_edge and sheet.headed and not given:
        raise sheet.error(
            sheet.header_line, "the header reads like an edge. Make the first row source,target"
        )
    fitting = ([c for c in named if _share(sheet.sample[c], ids) > 0.5] for ids in id_sets)
    possible = next((some for some in fitting if len(some) > 1), named)
    unlike_ids = [
        c for c in possible if not (_EDGE_IDS.fullmatch(keys[c]) and _is_distinct(sheet, c))
    ]
    possible = unlike_ids if len(unlike_ids) > 1 else possible
    sources, targets = (_named_ends(sheet, side, possible) for side in (0, 1))
    rest = [column for column in possible if column not in sources + targets]
    if not (sources or targets) and len(pair := _numbered_pair(sheet, rest)) == 2:
        rest = pair
    if len(rest) > 2:  # ends vary more than ratings or years do
        rest.sort(key=lambda column: -len(set(sheet.sample[column])))
    found = [*dict.fromkeys([*sources, *([] if sources and targets else rest), *targets])]
    if len(found) == 2:
        return found[0], found[1]
    if len(found) < 2:
        raise sheet.error(
            sheet.header_line,
            "two columns must hold the edges' ends. Set dataset.source_column and "
            "dataset.target_column",
        )
    source = (sources or rest or targets)[0]
    target = next(column for column in [*targets, *rest, *sources] if column != source)
    cause = f"any two of {_names(sheet, sorted(found))} could be the edges' ends"
    raise _ask(sheet, cause, source_column=source, target_column=target)


def names_nodes(cells: Sequence[str]) -> bool:
    """Whether a plain list's first row is a header."""
    keys = set(map(key, cells))
    return bool(keys & {*USUAL_NAMES["id_column"], "label", "class", "node_label"})


def has_labels(sheet: Sheet) -> bool:
    if given := sheet.options.label_column:
        return key(given) in map(key, sheet.header)
    return bool(_usual(sheet, "label_column"))


def names_edges(cells: Sequence[str]) -> bool:
    words = [set(re.sub(r"\d", "", key(cell)).split("_")) for cell in cells]
    sources, targets = (any(side & name for name in words) for side in _END_WORDS)
    return (
        (sources and targets and not any(re.search(r"\d", cell) for cell in cells))
        or any(key(cell) in (*WEIGHTS, "node_id") for cell in cells)
        or [re.sub(r"^(node|id)_?", "", key(cell)) for cell in cells[:2] if not cell.isdigit()]
        == ["1", "2"]
    )
