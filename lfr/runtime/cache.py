"""How library code asks for a costly result to be kept, without knowing where."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lfr.runtime.progress import Checkpoint

Arrays = dict[str, np.ndarray]
#: (kind, everything the result depends on, how to compute it) → the result.
Cache = Callable[[str, dict[str, Any], Callable[[], Arrays]], Arrays]
#: The same for work that can resume: (all that it depends on, how to run it) → the result.
Keep = Callable[[dict[str, Any], Callable[[Checkpoint], Arrays]], Arrays]


def no_cache(kind: str, identity: dict[str, Any], compute: Callable[[], Arrays]) -> Arrays:
    return compute()


def keep_nothing(identity: dict[str, Any], run: Callable[[Checkpoint], Arrays]) -> Arrays:
    return run(Checkpoint())
