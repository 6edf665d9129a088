"""How far a sweep has got."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from statistics import fmean

from lfr.experiment.cell import Cell
from lfr.experiment.store import RECOMPUTABLE, Row, Store, key_of

#: Finished cells that share these with a waiting one predict its time; the first match counts.
LIKENESS = (
    ("dataset", "backbone", "attack", "defense"),
    ("dataset", "attack", "defense"),
    ("dataset", "attack"),
    ("attack", "defense"),
    (),
)


def _classes(names: Mapping[str, str]) -> list[tuple[object, ...]]:
    return [(keys, *map(names.get, keys)) for keys in LIKENESS]


def _predicted(cells: Iterable[Cell], timed: Iterable[tuple[Row, float]]) -> float:
    times = defaultdict(list)
    for row, seconds in timed:
        for like in _classes(row):
            times[like].append(seconds)
    means = {like: fmean(values) for like, values in times.items()}
    return sum(next((means[c] for c in _classes(cell.names) if c in means), 0) for cell in cells)


def _without_attack(row: Row) -> float:
    timings = row.get("timings")
    return timings["spectrum"] + timings["training"] if timings else row["seconds"]


def seconds_left(waiting: Sequence[Cell], finished: Sequence[Row], store: Store) -> float | None:
    """An attack counts once however many cells share it, and not at all if it is stored."""
    if waiting and not finished:
        return None
    attacks = {key_of(cell.attack_identity): cell for cell in waiting}
    to_attack = [cell for key, cell in attacks.items() if not store.holds("attacks", f"{key}.npz")]
    own_times = [(row, _without_attack(row)) for row in finished]
    attack_times = [(row, row["timings"]["attack"]) for row in finished if "timings" in row]
    return _predicted(waiting, own_times) + _predicted(to_attack, attack_times)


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
    left = seconds_left(waiting, [row for row in stored if row["status"] == "ok"], store)
    if left is None:
        lines.append("Time left: unknown until a cell has finished")
    else:
        lines.append(f"Time left: about {timedelta(seconds=round(left))} on one worker")
    return "\n".join([*lines, describe_size(store)])
