"""A `rerun` that was interrupted goes on where it stopped."""

from collections.abc import Sequence

from lfr.experiment.cell import STALE, Cell
from lfr.store import Store, key_of


class Rerun:
    """The store notes when a rerun of these cells began, until a command has finished it.

    Attributes:
        since: What was stored before this time is discarded.
    """

    def __init__(self, cells: Sequence[Cell], now: float) -> None:
        options = cells[0].options
        self._store = Store(options.paths.out)
        self._name = key_of({"rerun": options.rerun, "cells": sorted(c.key for c in cells)})
        self._is_rerun = options.rerun in STALE
        self.since = now
        if self._is_rerun:
            with self._store.lock("reruns", "all"):
                begun = self._store.notes("reruns") or {}
                self.since = begun.setdefault(self._name, now)
                self._store.write_notes("reruns", begun)

    def finish(self) -> None:
        if self._is_rerun:
            with self._store.lock("reruns", "all"):
                begun = self._store.notes("reruns") or {}
                begun.pop(self._name, None)
                self._store.write_notes("reruns", begun)
