"""How far a sweep has got, and how long the rest of it will take."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta

import pandas as pd

from lfr.experiment.cell import Cell
from lfr.experiment.plan import Plan
from lfr.experiment.runner import is_settled
from lfr.store import RECOMPUTABLE, Store
from lfr.store.outputs import Outputs

log = logging.getLogger(__name__)

UNITS = {"years": 365 * 86400, "days": 86400, "h": 3600, "min": 60}
NAMES = ["dataset", "backbone", "attack", "defense", "protocol", "problem", "measure"]
SECONDS = ["estimated_seconds", "attack_seconds", "spectrum_seconds", "training_seconds"]


def duration(seconds: float) -> str:
    unit = next((unit for unit, size in UNITS.items() if seconds >= 2 * size), "s")
    value = seconds / UNITS.get(unit, 1)
    return f"{value:.1f} {unit}" if value < 10 else f"{value:.0f} {unit}"


def _by_method(plan: Plan) -> str:
    """An attack's line holds the attack alone, and a defense's its spectra and trainings."""
    seconds: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for cell, estimate in plan.estimates.items():
        names = cell.names
        method = f"defense={names['defense']}" if cell.kind == "rows" else cell.options.measure
        if cell in plan.too_long:
            seconds[f"{method}, skipped"][names["dataset"]] += estimate.total
            continue
        if estimate.attack:
            seconds[f"attack={names['attack']}"][names["dataset"]] += estimate.attack
        seconds[method][names["dataset"]] += estimate.spectrum + estimate.training
    table = pd.DataFrame(seconds).T.sort_index().sort_index(axis=1)
    return table.map(duration, na_action="ignore").to_string(na_rep="")


def describe_plan(plan: Plan) -> str:
    running = [one for cell, one in plan.estimates.items() if cell not in plan.too_long]
    total = sum(estimate.total for estimate in running)
    time = timedelta(seconds=math.ceil(total - 1e-6))
    lines = [f"Time left: about {time} on {plan.machine.description}. That is an estimate."]
    if len(plan.estimates) > 1:
        lines.append(_by_method(plan))
    if plan.too_long:
        lines.append(
            f"{len(plan.too_long)} cell(s) are left out, as their estimates are above max_hours. "
            f"They would take about {duration(sum(plan.too_long.values()))}. "
            "To run them, add max_hours=null."
        )
    return "\n".join(lines)


def _table(plan: Plan, cells: Sequence[Cell]) -> pd.DataFrame:
    """With a column for each setting that differs among the cells."""
    rows, settings = [], []
    for cell in cells:
        estimate, header = plan.estimates[cell], cell.header
        seconds = (estimate.total, estimate.attack, estimate.spectrum, estimate.training)
        rows.append(
            header.names | header.model_dump(include={"measure", "seed", "split_seed", "key"})
        )
        rows[-1]["skipped"] = cell in plan.too_long
        rows[-1] |= {name: round(s, 2) for name, s in zip(SECONDS, seconds, strict=True)}
        settings.append(header.settings)
    table = pd.DataFrame(rows, columns=[*NAMES, "seed", "split_seed", *SECONDS, "skipped", "key"])
    varied = pd.DataFrame(settings, dtype=object)
    differing = [name for name in varied if len({str(s[name]) for s in settings if name in s}) > 1]
    return pd.concat([table, varied[sorted(differing)]], axis=1)


def write_plan(plan: Plan, cells: Sequence[Cell]) -> None:
    """`plan.csv` in the folder of each of the sweep's cells: the unfinished ones, in order."""
    for out in {cell.options.paths.out for cell in cells}:
        table = _table(plan, [cell for cell in plan.estimates if cell.options.paths.out == out])
        try:
            Outputs(out).write_csv("plan.csv", table)
        except OSError as error:  # a read-only folder still has a status
            log.warning("Could not write %s: %s", out / "plan.csv", error.strerror)


def describe_size(store: Store) -> str:
    sizes = store.sizes()
    parts = ", ".join(f"{kind} {sizes[kind] / 2**20:.1f} MB" for kind in RECOMPUTABLE)
    return f"Store: {sum(sizes.values()) / 2**20:.1f} MB, of which recomputable: {parts}"


def progress(cells: Sequence[Cell]) -> tuple[str, list[Cell]]:
    """The count of each outcome, and the cells that are left to run."""
    paths = cells[0].options.paths
    store = Store(paths.out, paths.reference)
    stored = {cell: store.result(cell.kind, cell.key) for cell in cells}
    results = {cell: result for cell, result in stored.items() if result and not result.superseded}
    counts = Counter(result.status for result in results.values())
    lines = [
        f"{len(cells)} cells: {counts['ok']} done, {counts['failed']} failed, "
        f"{counts['skipped']} skipped, {len(cells) - len(results)} missing"
    ]
    lines += [f"  failed: {c}: {r.reason}" for c, r in results.items() if r.status == "failed"]
    skipped = Counter(result.reason for result in results.values() if result.status == "skipped")
    lines += [f"  skipped, {count} cell(s): {reason}" for reason, count in skipped.items()]
    done = {c for c, r in results.items() if r.status == "ok" or is_settled(c, r)}
    return "\n".join(lines), [cell for cell in cells if cell not in done]
