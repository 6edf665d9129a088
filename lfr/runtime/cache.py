"""How library code asks for a costly result to be kept, without knowing where."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
#: (kind, everything the result depends on, how to compute it) → the result.
Cache = Callable[[str, dict[str, Any], Callable[[], Arrays]], Arrays]


def no_cache(kind: str, identity: dict[str, Any], compute: Callable[[], Arrays]) -> Arrays:
    return compute()
