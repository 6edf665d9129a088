"""How files are read, and refusals that print the overrides which settle them."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import Field

from lfr.core.configs import hydra_value
from lfr.core.errors import InputError
from lfr.core.settings import Settings

Scale = Literal["none", "standardize", "row", "outsized", "arctan"]
Fill = Literal["none", "mean", "zero"]
Part = Literal["edges", "labels", "features", "split"]
#: An address, or several whose columns stand side by side.
Addresses = str | tuple[str, ...] | None
#: What stands for training, validation and test in a split with one value for each node.
SplitValues = Annotated[
    tuple[str | int, str | int, str | int] | None, Field(exclude_if=lambda values: values is None)
]
#: Under this default, UTF-16 and Windows-1252 are read as well.
ANY_USUAL_ENCODING = "utf-8-sig"
_FIELD_OF = {"edges": "edge_index", "labels": "y", "features": "x"}


class TableOptions(Settings):
    """A file, an array or a column that is not named here is found by its usual names."""

    format: Literal["auto", "tu"] = "auto"
    edges_from: Addresses = None
    labels_from: str | None = None
    features_from: Addresses = None  # or "none"
    split_from: Addresses = None
    split_values: SplitValues = None
    long_features: bool = False  # their table has a row for each node, feature and value
    id_column: str | None = None
    label_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    unlabelled: tuple[str | int, ...] | None = None  # labels that mean none, besides an empty cell
    encoding: str = ANY_USUAL_ENCODING
    decimal: Literal[".", ","] = "."
    nodes_file: str | None = None
    edges_file: str | None = None
    random_split: bool = False  # leave the file's own split unread
    scale_features: Scale = "none"
    labelled: bool = True  # false: look for no labels, as links need none
    features_file: str | None = None  # or "none"
    feature_array: str | None = None
    array_rows: Literal["by_id", "in_order"] | None = None
    thousands: Literal[".", ",", "none"] | None = None
    fill_empty: Fill = "none"
    trusted_columns: tuple[str, ...] = ()  # used as they are, with a doubt
    label_bins: Annotated[int | None, Field(ge=0)] = None  # 0: each value is a class
    spellings: Literal["merge", "apart"] | None = None
    negative_edges: Literal["drop", "keep"] | None = None


def short(text: object, limit: int = 40) -> str:
    """A user's text on one line, for a message."""
    line = " ".join(str(text).split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def listed(names: Iterable[object], limit: int = 8) -> str:
    shown = [f"'{short(name)}'" for name in names]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def left_unused(names: Collection[str]) -> str:
    """The end of a note on what was read."""
    return f"; left unused: {listed(names, 100)}" if names else ""


def override(key: str, value: Any) -> str:
    """As it is typed in a shell. Neither the shell nor Hydra finds anything to run in `value`."""
    text = f"{key}={hydra_value(value)}"
    if shlex.quote(text) == text or re.search(r"[$`\"!\\\n]", text):
        return shlex.quote(text)
    return f'"{text}"'


def typed(changes: dict[str, Any]) -> str:
    return " ".join(override(f"dataset.{key}", value) for key, value in changes.items())


class Unsettled(InputError):  # noqa: N818
    """A file can be read in two ways. `changes` are the options for the likelier one.

    `otherwise` names the options for the other way. `python` is for a caller, who has no options.
    """

    def __init__(self, cause: str, otherwise: str = "", python: str = "", **changes: Any) -> None:
        self.cause, self.python, self.changes = cause, python, changes
        self.question = f"{cause} {otherwise}".strip()
        super().__init__(f"{self.question}\nIf that is right, add: {typed(changes)}")


class Unclear(InputError):  # noqa: N818
    """A part is missing, or not where it was sought. The refusal goes on to list what there is.

    Without `part`, a name was mistyped, and nothing is offered in its place.
    """

    def __init__(self, cause: str, part: Part | None = None) -> None:
        self.part = part
        super().__init__(cause)


@contextmanager
def in_python() -> Iterator[None]:
    """A caller has no overrides to type, so a refusal says what to change in the data."""
    try:
        yield
    except Unsettled as question:
        raise InputError(f"{question.cause} {question.python}".strip()) from None
    except Unclear as error:
        field = _FIELD_OF.get(error.part or "")
        fix = f" The {error.part} belong in `{field}`." if field else ""
        raise InputError(f"{error}{fix}") from None
