"""Modules that have moved. An old path imports the very module that the new one does."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "lfr.adam": "lfr.numerics.adam",
    "lfr.dense": "lfr.numerics.dense",
    "lfr.eigh": "lfr.numerics.eigh",
    "lfr.similarity": "lfr.numerics.similarity",
    "lfr.sparse": "lfr.numerics.sparse",
    "lfr.attacks.meta.lanes": "lfr.numerics.lanes",
    "lfr.allocator": "lfr.runtime.allocator",
    "lfr.cache": "lfr.runtime.cache",
    "lfr.files": "lfr.runtime.files",
    "lfr.progress": "lfr.runtime.progress",
    "lfr.randomness": "lfr.runtime.randomness",
    "lfr.resources": "lfr.runtime.resources",
    "lfr.errors": "lfr.core.errors",
    "lfr.graph": "lfr.core.graph",
    "lfr.protocol": "lfr.core.protocol",
    "lfr.settings": "lfr.core.settings",
}
_RELEASED = {new: old for old, new in MOVED.items()}


def released_path(kind: type) -> str:
    """The path under which a class was first released. Store keys hash it."""
    return f"{_RELEASED.get(kind.__module__, kind.__module__)}.{kind.__qualname__}"


class Aliases(MetaPathFinder, Loader):
    """Imports on demand, so that `import lfr` loads nothing heavy."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
