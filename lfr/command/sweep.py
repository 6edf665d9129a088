"""One command from start to end: plan, do the task, write the tables, set the exit status."""

import logging
import os
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from lfr.command.checking import check
from lfr.command.cluster import ClusterLaunch
from lfr.command.keys import explained
from lfr.command.launching import SLURM, Launch, launcher_name
from lfr.command.planning import Planner, distinct, make_importable, plugin_folders
from lfr.command.worker import show_log
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.exports import export_folder
from lfr.experiment.inputs import data_doubts, note_inputs
from lfr.experiment.runner import log_path
from lfr.experiment.status import describe_size, describe_status
from lfr.experiment.store import Store
from lfr.report import summary, write_report

log = logging.getLogger(__name__)

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, HydraException) as error:
        message = explained(error) if isinstance(error, HydraException) else error
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except BrokenPipeError:  # the reader has seen enough, as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        sys.exit(FAILED)
    except OSError as error:
        advice = "Finished results are safe. Free some space or correct the path, and run again."
        print(f"Error: {error}. {advice}", file=sys.stderr)
        sys.exit(FAILED)
    except KeyboardInterrupt as stop:
        print("Interrupted. Repeat the command to go on from here.", file=sys.stderr)
        sys.exit(TERMINATED if isinstance(stop, _Terminated) else INTERRUPTED)


class _Terminated(KeyboardInterrupt):
    """Launchers end their local workers on Ctrl-C, so SIGTERM is made to look like one."""


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    def handle(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _by_store(cells: Sequence[Cell]) -> dict[Path, list[Cell]]:
    found = defaultdict(list)
    for cell in cells:
        found[cell.options.paths.out].append(cell)
    return found


def _report(cells: Sequence[Cell], *, pages: bool) -> None:
    options = cells[0].options
    named = {cell.options.experiment.name for cell in cells if cell.options.experiment}
    for out in _by_store(cells):
        experiments = None if options.task == "report" else named
        written = write_report(out, pages=pages, experiments=experiments, layout=options.table)
        print("\n".join(f"Wrote {path}" for path in written))


def _run(context: HydraContext, config: DictConfig, named: Sequence[Cell]) -> None:
    cells = distinct(named)
    for sharing in _by_store(named).values():
        note_inputs(sharing)
    launch = (ClusterLaunch if launcher_name(config) == SLURM else Launch)(context, config, cells)
    log.info("%d cells: %d stored, %d to run", len(cells), len(launch.rows), len(launch.waiting))
    try:
        launch.run()
    except KeyboardInterrupt:
        _report(named, pages=False)
        raise
    # A stored row may be from before its data was doubted.
    print(summary([launch.rows[c] | {"doubts": data_doubts(c)} for c in cells if c in launch.rows]))
    if any(cell.names["dataset"] == "demo" for cell in cells):
        print("demo is a synthetic graph: its numbers say nothing about real data.")
    failed = {cell: row for cell, row in launch.rows.items() if row["status"] == "failed"}
    for cell, row in failed.items():
        print(f"Failed: {cell}: {row['reason']} (log: {log_path(cell)})", file=sys.stderr)
    _report(named, pages=True)
    if exports := {
        folder.parent for folder in map(export_folder, cells) if folder and folder.exists()
    }:
        print(f"Predictions and flips: {min(exports)}/<key>/, by the key in results.csv")
    for reason, count in Counter(launch.stopped.values()).items():
        print(f"{count} cell(s) are unfinished: {reason.rstrip('.')}.", file=sys.stderr)
    if launch.stopped:
        print("Repeat the command to resume them from their saved progress.", file=sys.stderr)
    if failed or launch.stopped:
        sys.exit(FAILED)


def sweep(context: HydraContext, config: DictConfig, arguments: Sequence[str]) -> None:
    show_log()
    make_importable(plugin_folders(config))
    with plain_errors(), _ending_on_sigterm():
        cells = Planner(context.config_loader, config).cells(arguments)
        options = cells[0].options
        store = Store(options.paths.out)
        if options.task == "run":
            _run(context, config, cells)
        elif options.task == "status":
            print(describe_status(distinct(cells)))
        elif options.task == "check":
            if not check(context, config, options):
                sys.exit(FAILED)
        elif options.task == "report":
            _report(cells, pages=True)
        else:
            store.clear(options.clear)
            print(describe_size(store))
