"""`task=check`: one job, under the sweep's launcher, that tries the machine it lands on."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from lfr.command import slurm
from lfr.command.launching import SLURM, job_overrides, launcher_name, sweep_folder
from lfr.command.machine import local_name, nodes_name, probed, remember
from lfr.command.planning import make_importable, plugin_folders
from lfr.command.worker import granted_threads
from lfr.core.errors import InputError
from lfr.experiment.plan import LEAST_GIGABYTES
from lfr.experiment.runner import versions
from lfr.experiment.schema import Options
from lfr.experiment.selfcheck import Finding, findings
from lfr.runtime.files import write_text
from lfr.runtime.resources import CPU, gpu_memory, memory_of, require_usable, select_device
from lfr.store import Store


@dataclass(frozen=True)
class CheckJob:
    folder: Path  # where the command has left a file, and holds a lock
    device: str
    plug_ins: list[str]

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

    def __call__(self, job: DictConfig) -> tuple[list[str], list[Finding], dict[str, Any]]:
        make_importable(self.plug_ins)
        device = select_device(self.device)
        require_usable(device)
        memory = memory_of(CPU) / 2**30
        header = [
            ", ".join(f"{name} {version}" for name, version in versions().items()),
            f"{platform.node()}: {torch.get_num_threads()} thread(s), {memory:.1f} GB",
            "No GPU is in use. Checking the CPU's fast paths against its plain ones.",
        ]
        if device != CPU:
            header[-1] = (
                f"{device}: {torch.cuda.get_device_name(device)}, "
                f"{gpu_memory(device) / 2**30:.1f} GB, CUDA {torch.version.cuda}. "
                "Checking it against the CPU."
            )
        probe = probed(device, granted_threads())
        return header, [*self._folder(), *findings(device, self.plug_ins)], probe


def check(context: HydraContext, config: DictConfig, options: Options) -> bool:
    """Print a line for each check. Returns whether all passed."""
    folder = sweep_folder(config)
    write_text(folder / "from_command", "")
    launcher = Plugins.instance().instantiate_launcher(
        context, CheckJob(folder, options.device, plugin_folders(config)), config
    )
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
            header, found, probe = ending.value
            name = nodes_name(config)
        else:
            header, found, probe = launcher.launch(jobs, 0)[0].return_value
            name = f"{local_name(probe['device'])} {probe['threads']}"
    remember(Store(options.paths.out), name, probe)
    header.insert(2, f"Its speed is recorded for the estimates of sweeps in {options.paths.out}.")
    failed = sum(not finding.passed for finding in found)
    verdict = (
        f"{failed} of {len(found)} checks FAILED." if failed else f"All {len(found)} checks agree."
    )
    print(*header, "", *found, "", verdict, sep="\n", flush=True)
    return not failed
