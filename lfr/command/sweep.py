"""One command from start to end: plan, do the task, write the tables, set the exit status."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig

from lfr.command.checking import check
from lfr.command.cluster import ClusterLaunch
from lfr.command.exits import FAILED, ending_on_sigterm, plain_errors
from lfr.command.launching import JOBLIB, SLURM, Launch, launcher_name
from lfr.command.machine import machine_of, runs_on_gpu
from lfr.command.planning import Planner, distinct, make_importable, plugin_folders
from lfr.command.pool import PoolLaunch
from lfr.command.worker import show_log
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.exports import export_folder
from lfr.experiment.inputs import note_inputs
from lfr.experiment.plan import Plan
from lfr.experiment.runner import log_path
from lfr.experiment.status import describe_plan, describe_size, progress, write_plan
from lfr.experiment.stored import read, with_budget_warnings, with_data_warnings
from lfr.report import write_report
from lfr.report.summary import summary
from lfr.report.training import write_tensorboard
from lfr.store import Result, Store, require_store
from lfr.store.migrations.upgrade import upgrade

log = logging.getLogger(__name__)

LAUNCHES: dict[str, type[Launch]] = {JOBLIB: PoolLaunch, SLURM: ClusterLaunch}


def _by_store(cells: Sequence[Cell]) -> dict[Path, list[Cell]]:
    by_folder = defaultdict(list)
    for cell in cells:
        by_folder[cell.options.paths.out].append(cell)
    return by_folder


def _report(cells: Sequence[Cell], *, pages: bool) -> None:
    options = cells[0].options
    named = {cell.options.experiment.name for cell in cells if cell.options.experiment}
    for out in _by_store(cells):
        experiments = None if options.task == "report" else named
        written = write_report(out, pages=pages, experiments=experiments, layout=options.table)
        if options.tensorboard and pages:
            written.append(write_tensorboard(out, read(out).current))
        print("\n".join(f"Wrote {path}" for path in written))


def _planned(config: DictConfig, cells: Sequence[Cell], left: Sequence[Cell]) -> Plan:
    plan = Plan(left, machine_of(config, cells[0].options, len(left)))
    write_plan(plan, cells)
    return plan


def _status(config: DictConfig, cells: Sequence[Cell]) -> None:
    counts, left = progress(cells)
    plan, out = _planned(config, cells, left), cells[0].options.paths.out
    print(counts, describe_plan(plan), describe_size(Store(out)), sep="\n")
    print(f"Each cell's estimate: {out / 'plan.csv'}")


def _summarise(results: dict[Cell, Result]) -> None:
    warned = [with_data_warnings(result, cell.data_warnings) for cell, result in results.items()]
    print(summary(with_budget_warnings(warned)))
    skipped = Counter(result.reason for result in results.values() if result.status == "skipped")
    for reason, count in skipped.items():
        print(f"Skipped {count} cell(s): {reason.rstrip('.')}.")
    if any(cell.names["dataset"] == "demo" for cell in results):
        print("demo is a synthetic graph: its numbers say nothing about real data.")
    for cell, result in results.items():
        if result.status == "failed":
            where = f" (log: {log_path(cell)})" if log_path(cell).exists() else ""
            print(f"Failed: {cell}: {result.reason}{where}", file=sys.stderr)


def _run(context: HydraContext, config: DictConfig, named: Sequence[Cell]) -> None:
    cells = distinct(named)
    for sharing in _by_store(named).values():
        note_inputs(sharing)
    launch = LAUNCHES.get(launcher_name(config), Launch)(context, config, cells)
    log.info("%d cells: %d stored, %d to run", len(cells), len(launch.results), len(launch.waiting))
    try:
        plan = _planned(config, cells, launch.waiting)
        if launch.waiting:
            log.info("%s", describe_plan(plan))
        launch.run(plan)
    except KeyboardInterrupt:
        _report(named, pages=False)
        raise
    results = {cell: launch.results[cell] for cell in cells if cell in launch.results}
    _summarise(results)
    _report(named, pages=True)
    exported = [folder for folder in map(export_folder, cells) if folder and folder.exists()]
    if exported:
        print(f"Predictions and flips: {exported[0].parent}/<key>/, by the key in results.csv")
    if exported and cells[0].options.exports_inside:
        out = str(exported[0].parents[1])
        print(f"To see inside a cell: lfr.api.cell({out!r}, {exported[0].name!r})")
    for reason, count in Counter(launch.stopped.values()).items():
        print(f"{count} cell(s) are unfinished: {reason.rstrip('.')}.", file=sys.stderr)
    if launch.stopped:
        print("Repeat the command to resume them from their saved progress.", file=sys.stderr)
    if launch.stopped or any(result.status == "failed" for result in results.values()):
        sys.exit(FAILED)


def _clear(store: Store, kinds: Sequence[str]) -> None:
    store.clear(kinds)
    print(describe_size(store))
    if left := [kind for kind, size in store.sizes().items() if size and kind in kinds]:
        advice = f"Check the permissions of {store.root}."
        print(f"Error: could not delete {', '.join(left)}. {advice}", file=sys.stderr)
        sys.exit(FAILED)


def _open(cells: Sequence[Cell]) -> None:
    """Check the folders that the command names, and bring those that it writes up to date."""
    options = cells[0].options
    for reference in {cell.options.paths.reference for cell in cells}:
        if reference:
            require_store(reference, "paths.reference")
    for out in _by_store(cells):
        if options.task == "report":
            require_store(out)
        try:
            upgrade(out)
        except OSError:
            if options.task != "status":  # which reads a read-only store as it is
                raise


def sweep(context: HydraContext, config: DictConfig, arguments: Sequence[str]) -> None:
    show_log()
    make_importable(plugin_folders(config))
    with plain_errors(), ending_on_sigterm():
        planner = Planner(context.config_loader, config, partial(runs_on_gpu, config))
        cells = planner.cells(arguments)
        options = cells[0].options
        if len({cell.options.table for cell in cells}) > 1:
            raise InputError(
                "The keys under table take one value. Write a list in brackets, as in "
                "'table.only=[none,lfr]'."
            )
        _open(cells)
        if options.task == "run":
            _run(context, config, cells)
        elif options.task == "status":
            _status(config, distinct(cells))
        elif options.task in ("check", "first_run"):
            if not check(context, config, options):
                sys.exit(FAILED)
        elif options.task == "report":
            _report(cells, pages=True)
        else:
            _clear(Store(options.paths.out), options.clear)
