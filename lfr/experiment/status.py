"""How far a sweep has got, and how long the rest of it will take."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import pandas as pd

from lfr.experiment.cell import Cell
from lfr.experiment.plan import Plan
from lfr.experiment.preset import exact, fast
from lfr.experiment.runner import is_settled
from lfr.store import RECOMPUTABLE, Store
from lfr.store.outputs import Outputs

log = logging.getLogger(__name__)

DAY = 86400
UNITS = {"years": 365 * DAY, "days": DAY, "h": 3600, "min": 60}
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


class _OtherPreset(NamedTuple):
    override: str
    plan: Plan


def _under_other_preset(plan: Plan) -> _OtherPreset | None:
    """Plan the sweep with the preset switched, if that changes any cell."""
    cells, on_gpu = list(plan.estimates), plan.machine.device == "cuda"
    is_fast = any(cell.options.preset == "fast" for cell in cells)
    others = [exact(cell) if is_fast else fast(cell, on_gpu=on_gpu) for cell in cells]
    if others == cells:
        return None
    distinct = {(cell.options.paths.out, cell.key): cell for cell in others}
    left = progress(list(distinct.values()))[1]
    return _OtherPreset("preset=exact" if is_fast else "preset=fast", Plan(left, plan.machine))


class _Without(NamedTuple):
    slowest: str
    override: str  # it names the other choices
    seconds: float  # that remain


def _without_slowest(plan: Plan, cells: Sequence[Cell], group: str) -> _Without | None:
    names = sorted({cell.names[group] for cell in cells if group in cell.names})
    if len(names) < 2:
        return None
    remaining = {n: plan.total([c for c in cells if c.names.get(group) != n]) for n in names}
    slowest = min(names, key=remaining.__getitem__)
    override = f"{group}={','.join(name for name in names if name != slowest)}"
    return _Without(slowest, override, remaining[slowest])


def _totals(plan: Plan, other: _OtherPreset | None) -> list[str]:
    cells = list(plan.estimates)
    totals = {"as asked": plan.total(cells)}
    if other:
        totals[f"with {other.override}"] = other.plan.total(other.plan.estimates)
    if without := _without_slowest(plan, cells, "defense"):
        totals[f"without defense={without.slowest}"] = without.seconds
    if len(totals) == 1:
        return []
    lines = [f"  {duration(seconds):>10}  {label}" for label, seconds in totals.items()]
    return ["All unfinished cells, with any above max_hours, would take:", *lines]


def _warning(plan: Plan, other: _OtherPreset | None) -> str:
    """For a sweep of more than a day."""
    total = plan.total(plan.running)
    shorter = {other.override: other.plan.total(other.plan.running)} if other else {}
    for group in ("defense", "dataset"):
        if without := _without_slowest(plan, plan.running, group):
            shorter[f"{without.override}, which leaves out {without.slowest},"] = without.seconds
    warning = f"Warning: this sweep will take more than a day, about {duration(total)}."
    best = min(shorter, key=shorter.__getitem__, default=None)
    if best is None or shorter[best] >= total:
        return warning
    return f"{warning} Adding {best} would shorten it most, to {duration(shorter[best])}."


def describe_plan(plan: Plan) -> str:
    total = sum(plan.estimates[cell].total for cell in plan.running)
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
    is_asked = any(cell.options.task == "status" for cell in plan.estimates)
    if is_asked or plan.too_long or total > DAY:  # a short run need not plan twice
        other = _under_other_preset(plan)
        lines += _totals(plan, other)
        if total > DAY:
            lines.append(_warning(plan, other))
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
