"""What long stages show and save while they run."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

T = TypeVar("T")
#: Seconds from a stage's start to its first line in a log, and the most between two lines.
FIRST_LINE, LONGEST_SILENCE = 10.0, 120.0


def _logged(
    items: Iterable[T], label: str, done: int, total: int | None, costs: Sequence[int] = ()
) -> Iterator[T]:
    started, due = time.monotonic(), FIRST_LINE
    for count, item in enumerate(items):
        if count and (spent := time.monotonic() - started) >= due:
            due = spent + min(spent, LONGEST_SILENCE)
            behind, ahead = count, (total or 0) - done - count
            if costs:
                behind, ahead = sum(costs[:count]), sum(costs[count:])
            left = tqdm.format_interval(spent * ahead / behind) if total else "?"
            log.info("%s: %d of %s, %s left", label, done + count, total or "?", left)
        yield item


def bar(
    items: Iterable[T],
    label: str,
    *,
    done: int = 0,
    total: int | None = None,
    show: bool | None = None,
) -> Iterable[T]:
    """Progress, with the time left: a bar on a terminal or if `show`, and otherwise log lines."""
    if show is None and not sys.stderr.isatty():
        return _logged(items, label, done, total or (len(items) if isinstance(items, Sized) else 0))
    hidden = show is False
    return tqdm(items, label, total, initial=done, disable=hidden, leave=False, delay=int(not show))


def bar_by_time(seconds: Sequence[float], label: str) -> Iterator[int]:
    """`bar` over the places of steps of unequal length, each with an estimate of its `seconds`."""
    costs = [1 + int(10 * one) for one in seconds]  # whole numbers add up to their total exactly
    if not sys.stderr.isatty():
        yield from _logged(range(len(costs)), label, 0, len(costs), costs)
        return
    layout = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
    with tqdm(
        None, label, sum(costs), leave=False, delay=1, smoothing=0, bar_format=layout
    ) as shown:
        for place, cost in enumerate(costs):
            yield place
            shown.set_postfix_str(f"{place + 1} of {len(costs)}", refresh=False)
            shown.update(cost)


class Checkpoint:
    """Where a long stage keeps its progress. This one keeps nothing; the store has one that does.

    A state is a dict of tensors and plain Python values.
    """

    def __init__(self, interval: float = float("inf")) -> None:
        self._interval, self._saving = interval, 0.0  # the seconds that the last save took
        self._last_due = time.monotonic()

    def due(self) -> bool:
        """True once in every `interval` seconds, or so seldom that saving takes a twentieth."""
        wait = max(self._interval, 20 * self._saving) if self._interval else 0
        if time.monotonic() - self._last_due < wait:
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
