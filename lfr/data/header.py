"""What a column's name says, and what its first cells show."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from lfr.data.labels import repeats_as_classes
from lfr.data.numerals import number
from lfr.data.options import listed

#: Those with a colon are Neo4j's.
USUAL_NAMES = {
    "id": (":id", "id", "node_id", "nodeid", "node", "name", "vertex", "vertex_id"),
    "label": ("label", "class", "target", "category", "node_label", "y", ":label"),
    "source": (":start_id", "source", "src", "from"),
    "target": (":end_id", "target", "dst", "to"),
}
#: Words that mark an end within a longer name, as in `from_id` or `FromNodeId`.
END_WORDS = {
    "source": {"source", "src", "from", "start", "head", "citing", "u"},
    "target": {"target", "dst", "dest", "destination", "to", "end", "tail", "cited", "v"},
}
WEIGHTS = ("weight", "weights", "edge_weight")
_UNNAMED = re.compile(r"unnamed:_[\d.]+|:ignore")
_ROW_NUMBERS = re.compile(r"index|idx|level_0|row|row_?(id|names?|num|number|no|index)|\.\.\.1|#")
_LIKE_AN_ID = re.compile(r"(.*_)?(id|name|key|uid|uuid|idx)")
_NEO4J = re.compile(r"(.*):(id|start_id|end_id|label|type|ignore)(\(.*\))?(\{.*\})?", re.IGNORECASE)
_TYPED = re.compile(r"(.+):(int|long|short|byte|float|double|boolean|string|char)(\[\])?")


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def key(name: str) -> str:
    """A column's name without its case, its spacing, or a database's marks."""
    if match := _NEO4J.fullmatch(name):
        return f":{match[2].lower()}"
    name = match[1] if (match := _TYPED.fullmatch(name)) else name
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]+", "_", name.lstrip("#~_ ") or name)
    return words.lower()


def id_spaces(header: Sequence[str]) -> set[str]:
    """Neo4j's ids are unique only within a space, as in `:ID(Person)`. A bare `:ID` has its own."""
    matches = filter(None, map(_NEO4J.fullmatch, header))
    return {(m[3] or "default").strip("()") for m in matches if m[2].lower().endswith("id")}


def names_nodes(cells: Sequence[str]) -> bool:
    """Whether a row is the header of a node table."""
    return bool({*map(key, cells)} & {*USUAL_NAMES["id"], "label", "class", "node_label"})


def names_edges(cells: Sequence[str]) -> bool:
    """Whether a row is the header of an edge table."""
    words = {word for cell in cells for word in key(cell).split("_")}
    has_ends = all(side & words for side in END_WORDS.values())
    first_two = [re.sub(r"^(node|id)_?", "", key(cell)) for cell in cells[:2] if not cell.isdigit()]
    return (
        (has_ends and not any(re.search(r"\d", cell) for cell in cells))
        or any(key(cell) in (*WEIGHTS, "node_id") for cell in cells)
        or first_two == ["1", "2"]
    )


@dataclass(eq=False)
class Column:
    index: int
    name: str
    sample: list[str]  # its cells in the first rows

    @cached_property
    def key(self) -> str:
        return key(self.name)

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.sample)

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.sample)

    @property
    def is_text(self) -> bool:
        return any(math.isnan(number(cell)) for cell in self.distinct if cell)

    @property
    def has_classes(self) -> bool:
        return repeats_as_classes(self.sample)

    @property
    def is_row_index(self) -> bool:
        is_numbering = _ROW_NUMBERS.fullmatch(self.key) and self.is_unique
        return bool(_UNNAMED.fullmatch(self.key) or is_numbering)

    @property
    def is_like_an_id(self) -> bool:
        return bool(self.key in USUAL_NAMES["id"] or _LIKE_AN_ID.fullmatch(self.key))

    def is_among(self, names: Iterable[str]) -> bool:
        return not {self.name, self.key}.isdisjoint(map(tidy, names))

    def holds(self, ids: Collection[str]) -> bool:
        """Whether most of its cells are among `ids`."""
        return share_in(self.sample, ids) > 0.5


def share_in(cells: Collection[str], known: Collection[str]) -> float:
    return sum(cell in known for cell in cells) / len(cells) if cells else 1


def names(columns: Iterable[Column], limit: int = 8) -> str:
    return listed((column.name for column in columns), limit)
