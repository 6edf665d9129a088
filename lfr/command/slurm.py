"""Submit jobs with the settings of Hydra's SLURM launcher, and follow each to its own end.

The launcher's own `launch` raises at the first dead job, and takes a suspended one for dead.
"""

import getpass
import logging
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from typing import Any, cast

import submitit
from hydra.core.singleton import Singleton
from omegaconf import DictConfig, OmegaConf
from submitit.core.utils import FailedJobError, pickle_load

from lfr.command.launching import Ending
from lfr.core.errors import InputError

log = logging.getLogger(__name__)

#: A job in any other state is alive: suspended, held, configuring, resizing and so on.
ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"}
#: SLURM may be about to requeue a job in one of these, so it has to be seen twice.
MAY_RETURN = {"NODE_FAIL", "PREEMPTED"}
#: The settings that submitit takes without the prefix `slurm_`.
GENERIC = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes"}
GENERIC |= {"name", "stderr_to_stdout"}
OTHER_MEMORY = ("mem", "mem_per_cpu", "mem_per_gpu")
LONGEST_WAIT = 30.0

#: The keys of `hydra.launcher`, with their values.
LauncherSettings = dict[str, Any]


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError(
            "hydra/launcher=slurm needs SLURM's sbatch on PATH. Run this on a login node, "
            "or use hydra/launcher=joblib."
        )


def settings_of(config: DictConfig) -> LauncherSettings:
    settings = cast("LauncherSettings", OmegaConf.to_container(config.hydra.launcher, resolve=True))
    return {key: value for key, value in settings.items() if key != "_target_"}


def _names_gpu(key: str, value: Any) -> bool:
    return bool(value) and ("gpu" in key or (key == "gres" and "gpu" in str(value)))


def asks_for_gpu(settings: LauncherSettings) -> bool:
    given = settings | settings["additional_parameters"]
    return any(_names_gpu(key, value) for key, value in given.items())


def without_gpu(settings: LauncherSettings, partition: str | None) -> LauncherSettings:
    def for_cpu(part: LauncherSettings) -> LauncherSettings:
        return {key: value for key, value in part.items() if not _names_gpu(key, value)}

    additional = {"additional_parameters": for_cpu(settings["additional_parameters"])}
    moved = {"partition": partition, "constraint": None} if partition else {}
    return for_cpu(settings) | additional | moved


def with_memory(settings: LauncherSettings, gigabytes: float) -> LauncherSettings:
    """Unless the user has named an amount. SLURM refuses --mem beside its other two forms."""
    given = settings | settings["additional_parameters"]
    if any(given.get(key) or given.get(key.replace("_", "-")) for key in OTHER_MEMORY):
        return {key: value for key, value in settings.items() if key != "mem_gb"}
    return settings | {"mem_gb": settings["mem_gb"] or int(gigabytes)}


def clusters_of(settings: LauncherSettings) -> str:
    """What sbatch will take as -M. Empty for the local cluster."""
    more = settings["additional_parameters"]
    named = (more.get("clusters"), more.get("cluster"), os.getenv("SBATCH_CLUSTERS"))
    return str(next(filter(None, named), ""))


def _ask(command: list[str], clusters: str) -> list[list[str]] | None:
    """The words of each line of the answer, which no filter in the environment may narrow."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_"))}
    if clusters:
        command = [*command, "-M", clusters]
    answer = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
    if answer.returncode:
        log.warning("%s failed: %s", command[0], answer.stderr.strip())
        return None
    lines = answer.stdout.splitlines()
    return [line.split() for line in lines if re.match(r"\d", line)]  # not "CLUSTER: name"


def largest_node(settings: LauncherSettings) -> float:
    """Its memory in GB, among the nodes that these jobs may get. Infinite if SLURM does not say."""
    if not shutil.which("sinfo"):
        return math.inf
    command = ["sinfo", "-h", "-e", "-o", "%m %P"]
    if partition := settings["partition"] or os.getenv("SBATCH_PARTITION"):
        command += ["-p", partition]
    lines = _ask(command, clusters_of(settings)) or []
    sizes = [int(size) // 1024 for size, name in lines if partition or name.endswith("*")]
    return max(sizes, default=0) or math.inf


def states(clusters: str = "") -> dict[str, str] | None:
    """This user's jobs, by id, with those that ended minutes ago. None if SLURM does not answer."""
    command = ["squeue", "-a", "-h", "-r", "-t", "all", "-o", "%i %T", "-u", getpass.getuser()]
    lines = _ask(command, clusters)
    return None if lines is None else {job: state for job, state, *_ in lines}


class Queue:
    def __init__(self) -> None:
        self._jobs: dict[str, submitit.Job | None] = {}
        self._clusters: dict[str, str] = {}  # by job
        self._seen: dict[str, str] = {}

    def submit(
        self, launcher: Any, settings: LauncherSettings, jobs: dict[int, list[str]]
    ) -> list[str]:
        """One job for each number and its overrides, as one array. Returns their ids."""
        sent = {key if key in GENERIC else f"slurm_{key}": value for key, value in settings.items()}
        executor = submitit.AutoExecutor(
            sent.pop("slurm_submitit_folder"),
            "slurm",
            slurm_max_num_timeout=sent.pop("slurm_max_num_timeout"),
        )
        executor.update_parameters(**sent)
        calls = [
            (overrides, "hydra.sweep.dir", number, str(number), Singleton.get_state())
            for number, overrides in jobs.items()
        ]
        try:
            submitted = executor.map_array(launcher, *zip(*calls, strict=True))
        except FailedJobError as error:
            raise InputError(
                f"SLURM refused the jobs: {str(error).strip()}\nCheck the hydra.launcher settings."
            ) from error
        for job in submitted:
            self._jobs[job.job_id], self._clusters[job.job_id] = job, clusters_of(settings)
        log.info("Submitted %d job(s) as %s", len(jobs), submitted[0].job_id.partition("_")[0])
        return [job.job_id for job in submitted]

    def adopt(self, job: str, clusters: str = "") -> None:
        """Follow a job that another command submitted."""
        self._jobs[job], self._clusters[job] = None, clusters

    def _states(self) -> dict[str, str] | None:
        """Of the jobs that SLURM still lists. Two clusters may both have a job of one number."""
        answers = {clusters: states(clusters) for clusters in {*self._clusters.values()}}
        if None in answers.values():
            return None
        by_job = {job: (answers[on] or {}).get(job) for job, on in self._clusters.items()}
        return {job: state for job, state in by_job.items() if state}

    def _ending(self, name: str, state: str | None) -> Ending:
        job, elsewhere = self._jobs.pop(name), self._clusters.pop(name)
        if state is None and job and not elsewhere and shutil.which("sacct"):
            state = job.get_info("standard").get("State")
        # A task that is cancelled while it waits may leave no record at all.
        state = (state or "CANCELLED").split()[0]
        if job is None:
            return Ending(name, state)
        job.paths.folder.touch()  # which makes an NFS client look again
        if not job.paths.result_pickle.exists():
            return Ending(name, state, error=f"it ended as {state}; see {job.paths.stderr}")
        outcome, result = pickle_load(job.paths.result_pickle)
        if outcome == "success":  # Hydra keeps what the job raised, and raises it when asked.
            return Ending.of(name, lambda: result.return_value)
        return Ending(name, state, error=result.strip().splitlines()[-1])

    def _has_ended(self, job: str, state: str | None) -> bool:
        """A job that SLURM does not list, or may be about to requeue, has to be seen so twice."""
        if state is None or state in MAY_RETURN:
            return self._seen.get(job) == (state or "")
        return state in ENDED

    def endings(self) -> Iterator[list[Ending]]:
        """The jobs that have ended since the last look, until none is left."""
        started = time.monotonic()
        while self._jobs:
            time.sleep(min(LONGEST_WAIT, 0.5 + (time.monotonic() - started) / 30))
            now = self._states()
            if now is None:
                continue
            ended = [job for job in self._jobs if self._has_ended(job, now.get(job))]
            self._seen = {job: now.get(job, "") for job in self._jobs}
            if ended:
                yield [self._ending(job, now.get(job)) for job in ended]
