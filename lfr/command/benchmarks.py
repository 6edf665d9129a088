"""Attacks that come with a graph or with targets, which the attacks beside them must share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from lfr.attacks import JointNettack, Published
from lfr.attacks.nettack import DEGREE_ABOVE
from lfr.experiment.cell import Cell


def _benchmark(cell: Cell) -> str | None:
    return cell.attack.benchmark if isinstance(cell.attack, Published) else None


def _degree_above(cell: Cell) -> int | None:
    has_targets = getattr(cell.dataset, "benchmark", None) == "nettack"
    return DEGREE_ABOVE if isinstance(cell.attack, JointNettack) and not has_targets else None


def _shared(cells: Sequence[Cell], key: str, needed: Callable[[Cell], Any]) -> list[Cell]:
    """The cells with `dataset.<key>`, if unset, at the value that their attack needs.

    One whose attack needs none gets those that the other cells of its experiment need.
    """
    values: dict[str, dict[Any, None]] = defaultdict(dict)
    for cell in cells:
        if needed(cell) and cell.problem.kind == "node":
            values[repr(cell.options.experiment)][needed(cell)] = None
    result = []
    for cell in cells:
        wanted = [needed(cell)] if needed(cell) else [*values[repr(cell.options.experiment)]]
        if not wanted or getattr(cell.dataset, key, "absent") is not None:
            result.append(cell)
            continue
        for value in wanted:
            result.append(
                Cell.of({**cell.config, "dataset": cell.config["dataset"] | {key: value}})
            )
    return result


def on_their_benchmarks(cells: Sequence[Cell]) -> list[Cell]:
    """So `attack=none,published` has its clean result on the same graph, split and targets."""
    return _shared(_shared(cells, "benchmark", _benchmark), "degree_above", _degree_above)


def fetch_poisoned_graphs(cells: Sequence[Cell]) -> None:
    """Only the command downloads, once for each file, so that its jobs need no network."""
    files = {
        (cell.attack.file(cell.graph), cell.attack.level): None
        for cell in cells
        if isinstance(cell.attack, Published) and not cell.refusal
    }
    for file, level in files:
        if level:
            file.fetch()
