"""`task=check` and `task=first_run`: one job that tries the machine on which it lands."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import FileLock, Timeout
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from lfr.command import slurm
from lfr.command.first_run import timed_configs, timings
from lfr.command.launching import SLURM, job_overrides, launcher_name, sweep_folder
from lfr.command.machine import local_name, nodes_name, probed, remember
from lfr.command.planning import make_importable, plugin_folders
from lfr.command.worker import granted_threads
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.plan import LEAST_GIGABYTES
from lfr.experiment.runner import versions
from lfr.experiment.schema import Options
from lfr.experiment.selfcheck import Finding, findings
from lfr.experiment.speed import Machine
from lfr.runtime.files import write_text
from lfr.runtime.resources import CPU, gpu_memory, memory_of, require_usable, select_device
from lfr.store import Store
from lfr.store.outputs import Outputs


@dataclass(frozen=True)
class Checked:
    header: list[str]
    findings: list[Finding]
    probe: dict[str, Any]
    timings: pd.DataFrame | None


@dataclass(frozen=True)
class CheckJob:
    folder: Path  # where the command has left a file, and holds a lock
    device: str
    plug_ins: list[str]
    timed: list[dict[str, Any]]  # the configs of a first run's cells

    def _folder(self) -> list[Finding]:
        """A lock that the command holds must be held here too, or two jobs could share a cell."""
        shared = locks = False
        with suppress(OSError, NotImplementedError):
            shared = (self.folder / "from_command").exists()
            write_text(self.folder / "from_job", "")
            with FileLock(self.folder / "free.lock").acquire(blocking=False):
                try:
                    FileLock(self.folder / "held.lock").acquire(blocking=False)
                except Timeout:
                    locks = True
        return [
            Finding(
                "shared folder", error="" if shared else "put paths.out where all nodes see it"
            ),
            Finding("locks", error="" if locks else "paths.out needs a file system with flock"),
        ]

    def __call__(self, job: DictConfig) -> Checked:
        make_importable(self.plug_ins)
        device = select_device(self.device)
        require_usable(device)
        memory = memory_of(CPU) / 2**30
        header = [
            ", ".join(f"{name} {version}" for name, version in versions().items()),
            f"{platform.platform()}: {torch.get_num_threads()} thread(s), {memory:.1f} GB",
            "No GPU is in use. Checking the CPU's fast paths against its plain ones.",
        ]
        if device != CPU:
            header[-1] = (
                f"{device}: {torch.cuda.get_device_name(device)}, "
                f"{gpu_memory(device) / 2**30:.1f} GB, CUDA {torch.version.cuda}. "
                "Checking it against the CPU."
            )
        probe = probed(device, granted_threads())
        checks = [*self._folder(), *findings(device, self.plug_ins)]
        if not self.timed:
            return Checked(header, checks, probe, None)
        machine = Machine("", probe["slowness"], memory_of(device), device.type)
        return Checked(header, checks, probe, timings(list(map(Cell.of, self.timed)), machine))


def _report(checked: Checked, options: Options) -> bool:
    """Print a line for each check, and write a first run's file. Returns whether all passed."""
    count, failed = len(checked.findings), sum(not one.passed for one in checked.findings)
    verdict = f"{failed} of {count} checks FAILED." if failed else f"All {count} checks agree."
    lines = [*checked.header, "", *map(str, checked.findings), "", verdict]
    if checked.timings is not None:
        failed += sum(checked.timings.status == "failed")
        table = checked.timings.to_string(index=False, na_rep="", float_format="{:.3g}".format)
        lines += ["", f"Probe: {checked.probe}", "", "Seconds of each cell:", table]
    print(*lines, sep="\n")
    if checked.timings is not None:
        path = Outputs(options.paths.out).write("first_run.txt", "\n".join(lines) + "\n")
        print(f"Wrote {path}. Please send it to lfr's maintainers.")
    print(f"This machine's speed is recorded for the sweeps in {options.paths.out}.", flush=True)
    return not failed


def check(context: HydraContext, config: DictConfig, options: Options) -> bool:
    """Run the checks under the command's launcher. Returns whether all passed."""
    folder = sweep_folder(config)
    write_text(folder / "from_command", "")
    timed = timed_configs(context, config, folder) if options.task == "first_run" else []
    job = CheckJob(folder, options.device, plugin_folders(config), timed)
    launcher = Plugins.instance().instantiate_launcher(context, job, config)
    jobs = [job_overrides(folder, 0)]
    with FileLock(folder / "held.lock"):
        if launcher_name(config) == SLURM:
            slurm.require_slurm()
            queue = slurm.Queue()
            settings = slurm.with_memory(slurm.settings_of(config), LEAST_GIGABYTES)
            queue.submit(launcher, settings, {0: jobs[0]})
            (ending,) = next(queue.endings())
            if ending.value is None:
                shared = "The compute nodes must see this Python and paths.out."
                raise InputError(ending.refusal or f"The job died: {ending.error}. {shared}")
            checked = ending.value
            name = nodes_name(config)
        else:
            checked = launcher.launch(jobs, 0)[0].return_value
            name = f"{local_name(checked.probe['device'])} {checked.probe['threads']}"
    remember(Store(options.paths.out), name, checked.probe)
    return _report(checked, options)
