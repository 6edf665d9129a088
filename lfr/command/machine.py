"""The machine that a command's cells will run on, and what the store remembers of its speed."""

import math
import platform
import zlib
from contextlib import suppress
from typing import Any

import torch
from omegaconf import DictConfig

from lfr.command import slurm
from lfr.command.launching import JOBLIB, SLURM, launcher_name
from lfr.command.pool import workers_and_threads
from lfr.command.worker import granted_threads
from lfr.core.work import KINDS
from lfr.experiment.schema import Options
from lfr.experiment.speed import Machine, slowness
from lfr.runtime import resources
from lfr.runtime.resources import CPU, HOST_SHARE
from lfr.store import Store


def probed(device: torch.device, threads: int) -> dict[str, Any]:
    probe = {"device": device.type, "threads": threads, "slowness": slowness(device, threads)}
    return probe | {"gpu_memory": resources.gpu_memory(device) if device != CPU else None}


def remember(store: Store, name: str, probe: dict[str, Any]) -> None:
    with suppress(OSError):  # a read-only folder still gets its estimates
        store.write_notes("speed", (store.notes("speed") or {}) | {name: probe})


def _remembered(store: Store, name: str) -> dict[str, Any] | None:
    """The stored probe of this name, if it covers every kind of work."""
    probe = (store.notes("speed") or {}).get(name)
    return probe if probe and len(probe["slowness"]) == len(KINDS) else None


def nodes_name(config: DictConfig) -> str:
    """Jobs that ask for the same kind of node are taken to be equally fast."""
    settings = slurm.settings_of(config)
    kind = [slurm.clusters_of(settings), settings["partition"], settings["constraint"]]
    return " ".join(filter(None, ["slurm", *kind, "gpu" if slurm.asks_for_gpu(settings) else ""]))


def local_name(device: str) -> str:
    """Rows hold it, and they may be published, so the host's name is hashed."""
    return f"{zlib.crc32(platform.node().encode()):08x} {device}"


def _here(store: Store, device: torch.device, threads: int) -> Machine:
    name = local_name(device.type)
    if not (probe := _remembered(store, f"{name} {threads}")):
        remember(store, f"{name} {threads}", probe := probed(device, threads))
    return Machine(name, tuple(probe["slowness"]), resources.memory_of(device), device.type)


def _nodes(store: Store, config: DictConfig) -> Machine:
    settings, name = slurm.settings_of(config), nodes_name(config)
    probe, description = _remembered(store, name), "one worker"
    if not probe:
        probe = {"slowness": _here(store, CPU, 1).slowness, "gpu_memory": None}
        description += " as fast as a core here (task=check with this launcher times a node)"
    memory = 2**30 * (settings["mem_gb"] or slurm.largest_node(settings))
    if gpu := slurm.asks_for_gpu(settings):
        memory = min(memory / HOST_SHARE, probe["gpu_memory"] or math.inf)
    return Machine(name, tuple(probe["slowness"]), memory, "cuda" if gpu else "cpu", description)


def runs_on_gpu(config: DictConfig, options: Options) -> bool:
    """Whether the cells will, also if `task=status` is asked on a machine without that GPU."""
    if options.device != "auto":
        return options.device != "cpu"
    if launcher_name(config) == SLURM:
        return slurm.asks_for_gpu(slurm.settings_of(config))
    return torch.cuda.is_available()


def machine_of(config: DictConfig, options: Options, cells: int) -> Machine:
    if not cells:  # A finished sweep needs no probe, and no GPU.
        return Machine("", (), math.inf)
    store, threads = Store(options.paths.out), granted_threads()
    if launcher_name(config) == SLURM:
        return _nodes(store, config)
    if launcher_name(config) == JOBLIB:
        threads = workers_and_threads(config, cells)[1]
    device = CPU  # task=status may be asked on a machine without the sweep's GPU
    if options.task == "run" or torch.cuda.is_available():
        resources.require_usable(device := resources.select_device(options.device))
    return _here(store, device, threads if options.threads == "auto" else options.threads)
