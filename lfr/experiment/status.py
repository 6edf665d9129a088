"""How far a sweep has got."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from statistics import fmean
from typing import Any

from lfr.experiment.cell import Cell
from lfr.store import RECOMPUTABLE, Row, Store, key_of

#: Finished cells that share these with a waiting one predict its time; the first match counts.
LIKENESS = (
    ("dataset", "backbone", "attack", "defense"),
    ("dataset", "backbone", "defense"),
    ("backbone", "defense"),
    ("dataset", "defense"),
    ("defense",),
)
#: The same for its attack.
ATTACK_LIKENESS = (("dataset", "attack"), ("attack",))
#: A graph more than this many times larger or smaller says nothing.
FARTHEST = 12
#: About so many values are tried for each `auto`.
CANDIDATES = 7


def _trainings(settings: Mapping[str, Any]) -> float:
    """The work of a cell, in a unit that is the same for all cells with its defense."""
    tuned = sum(value == "auto" for key, value in settings.items() if key.startswith("defense."))
    epochs = settings.get("defense.epochs") or settings.get("backbone.epochs", 1)
    return float(epochs * (settings.get("attack.targets", 1) - 1 + CANDIDATES**tuned))


def _attack_size(settings: Mapping[str, Any]) -> float:
    return float(settings.get("attack.rate") or settings.get("attack.targets", 1))


class _Predictor:
    def __init__(
        self,
        timed: Iterable[tuple[Row, float]],
        likeness: Sequence[Sequence[str]],
        work: Callable[[Mapping[str, Any]], float],
        group: str,
        sizes: Mapping[str, int],
    ) -> None:
        """`sizes` has the nodes of some graphs, for the rows that do not say."""
        self._likeness, self._work, self._group = likeness, work, group
        self._known: dict[object, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row, seconds in timed:
            if nodes := row.get("nodes") or sizes.get(row["data"]):
                for like in self._classes(row):
                    self._known[like][nodes].append(seconds / work(row["settings"]))

    def _classes(self, row: Row) -> list[tuple[object, ...]]:
        return [(keys, *map(row.get, ("measure", "problem", *keys))) for keys in self._likeness]

    def __call__(self, cell: Cell) -> float | None:
        header, method = cell.header(), getattr(cell, self._group)
        growth = 1 if getattr(method, "basis", None) == "polynomial" else method.growth
        for by_size in filter(None, map(self._known.get, self._classes(header))):
            nearest = min(by_size, key=lambda nodes: abs(math.log(header["nodes"] / nodes)))
            if 1 / FARTHEST <= (ratio := header["nodes"] / nearest) <= FARTHEST:
                work = self._work(header["settings"])
                return float(fmean(by_size[nearest]) * work * ratio**growth)
        return None


def _without_attack(row: Row) -> float:
    timings = row.get("timings")
    return timings["spectrum"] + timings["training"] if timings else row["seconds"]


def _estimates(
    waiting: Sequence[Cell], finished: Sequence[Row], store: Store, sizes: Mapping[str, int]
) -> list[float | None]:
    """For each cell. An attack counts once however many share it, and not if it is stored."""
    own_times = [(row, _without_attack(row)) for row in finished]
    attack_times = [(row, row["timings"]["attack"]) for row in finished if "timings" in row]
    training = _Predictor(own_times, LIKENESS, _trainings, "defense", sizes)
    attacking = _Predictor(attack_times, ATTACK_LIKENESS, _attack_size, "attack", sizes)
    counted, estimates = set(), []
    for cell in waiting:
        key, parts = key_of(cell.attack_identity), [training(cell)]
        is_due = cell.attack.seeded and key not in counted and "attack" in cell.names
        if is_due and not store.holds("attacks", key):
            parts.append(attacking(cell))
        counted.add(key)
        estimates.append(None if None in parts else sum(filter(None, parts)))
    return estimates


def _sizes(cells: Iterable[Cell]) -> dict[str, int]:
    return {cell.data.digest[:12]: cell.graph.num_nodes for cell in cells}


def seconds_left(waiting: Sequence[Cell], finished: Sequence[Row], store: Store) -> float | None:
    """None unless every cell has like ones that have finished, on a graph of about its size."""
    estimates = _estimates(waiting, finished, store, _sizes(waiting))
    return None if None in estimates else sum(filter(None, estimates))


def _describe_time(estimates: Sequence[float | None]) -> str:
    unknown = estimates.count(None)
    why = (
        f"unknown for {unknown} cell(s), as no like cell has finished on a graph of about that size"
    )
    if unknown and unknown == len(estimates):
        return f"Time left: {why}"
    known = timedelta(seconds=math.ceil(sum(filter(None, estimates)) - 1e-6))
    if unknown:
        return f"Time left: {why}; the others take about {known} on one worker"
    return f"Time left: about {known} on one worker"


def describe_size(store: Store) -> str:
    sizes = store.sizes()
    parts = ", ".join(f"{kind} {sizes[kind] / 2**20:.1f} MB" for kind in RECOMPUTABLE)
    return f"Store: {sum(sizes.values()) / 2**20:.1f} MB, of which recomputable: {parts}"


def describe_status(cells: Sequence[Cell]) -> str:
    paths = cells[0].options.paths
    store = Store(paths.out, paths.reference)
    rows = {cell: store.row(cell.kind, cell.key) or {"status": "missing"} for cell in cells}
    counts = Counter(row["status"] for row in rows.values())
    lines = [
        f"{len(cells)} cells: {counts['ok']} done, {counts['failed']} failed, "
        f"{counts['skipped']} skipped, {counts['missing']} missing"
    ]
    lines += [
        f"  failed: {c}: {row['reason']}" for c, row in rows.items() if row["status"] == "failed"
    ]
    waiting = [cell for cell, row in rows.items() if row["status"] in ("failed", "missing")]
    stored = store.rows() + store.rows("measurements")
    finished = [row for row in stored if row["status"] == "ok"]
    lines.append(_describe_time(_estimates(waiting, finished, store, _sizes(cells))))
    return "\n".join([*lines, describe_size(store)])
