"""Edge weights that a model derives from its own state. Their gradient may help or mislead."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_held = ContextVar("held", default=False)


@contextmanager
def holding_reweighting(held: bool = True) -> Iterator[None]:
    """Make `reweighting` a constant for gradients. An attacker should try both ways."""
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)


def reweighting(weights: Tensor) -> Tensor:
    """Marks edge weights that a model derives from its own state."""
    return weights.detach() if _held.get() else weights
