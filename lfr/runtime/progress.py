"""What long stages show and save while they run."""

import time
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def bar(
    items: Iterable[T],
    label: str,
    *,
    done: int = 0,
    total: int | None = None,
    show: bool | None = None,
) -> Iterable[T]:
    """A progress bar with the time left. Unless `show`, only on a terminal and after a second."""
    hidden = None if show is None else not show
    return tqdm(items, label, total, initial=done, disable=hidden, leave=False, delay=int(not show))


class Checkpoint:
    """Where a long stage keeps its progress. This one keeps nothing; the store has one that does.

    A state is a dict of tensors and plain Python values.
    """

    def __init__(self, interval: float = float("inf")) -> None:
        self._interval = interval
        self._last_due = time.monotonic()

    def due(self) -> bool:
        """True once in every `interval` seconds."""
        if time.monotonic() - self._last_due < self._interval:
            return False
        self._last_due = time.monotonic()
        return True

    def load(self) -> dict[str, Any] | None:
        return None

    def save(self, state: dict[str, Any]) -> None:
        pass

    def discard(self) -> None:
        """Forget the progress of this stage and of its parts."""

    def child(self, name: str) -> "Checkpoint":
        """The checkpoint of one part of this stage."""
        return self
