"""How files are read, and refusals that print the overrides which settle them."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

from lfr.core.errors import InputError
from lfr.core.settings import LATER, Settings

Scale = Literal["none", "standardize", "row"]
_Read = TypeVar("_Read")
_MOST_QUESTIONS = 6
NO_LABELS = "For links alone, add dataset.labelled=false problem=link"


class TableOptions(Settings):
    """A column or an array that is not named here is found by its usual names."""

    id_column: str | None = None
    label_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    unlabelled: tuple[str | int, ...] | None = None  # labels that mean none, besides an empty cell
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] = "."
    nodes_file: Annotated[str | None, LATER] = None
    edges_file: Annotated[str | None, LATER] = None
    random_split: Annotated[bool, LATER] = False  # leave the file's own split unread
    scale_features: Annotated[Scale, LATER] = "none"
    labelled: Annotated[bool, LATER] = True  # false: look for no labels, as links need none


def short(text: object, limit: int = 40) -> str:
    """A user's text on one line, for a message."""
    line = " ".join(str(text).split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def listed(names: Iterable[object], limit: int = 8) -> str:
    shown = [f"'{short(name)}'" for name in names]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def _value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_value, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    plain = re.fullmatch(r"[A-Za-z][\w.-]*", value, re.ASCII)
    if plain and value.lower() not in ("null", "true", "false", "nan", "inf"):
        return value
    escaped = value.replace("${", r"\${")  # OmegaConf would resolve it
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + m[2].replace("'", r"\'"), escaped) + "'"


def override(key: str, value: Any) -> str:
    """As it is typed in a shell. Neither the shell nor Hydra finds anything to run in `value`."""
    text = f"{key}={_value(value)}"
    if shlex.quote(text) == text or re.search(r"[$`\"!\\\n]", text):
        return shlex.quote(text)
    return f'"{text}"'


class Unsettled(InputError):  # noqa: N818
    """A file can be read in two ways. `changes` are the options for the likelier one."""

    def __init__(self, cause: str, **changes: Any) -> None:
        self.cause, self.changes = cause, changes
        typed = " ".join(override(f"dataset.{key}", value) for key, value in changes.items())
        super().__init__(f"{cause}\nIf that is right, add: {typed}")


def asking_once(read: Callable[[TableOptions], _Read], options: TableOptions) -> _Read:
    """`read(options)`. A refusal also holds the ones that following it would run into."""
    causes: list[str] = []
    changes: dict[str, Any] = {}
    for _ in range(_MOST_QUESTIONS):
        try:
            result = read(options.model_copy(update=changes))
        except Unsettled as question:
            if question.changes.items() <= changes.items():
                break
            causes.append(question.cause)
            changes |= question.changes
        except InputError:
            if not changes:
                raise
            break
        else:
            if not changes:
                return result
            break
    raise Unsettled("\n".join(causes), **changes)
