"""Submit jobs with the settings of Hydra's SLURM launcher, and follow each to its own end.

The launcher's own `launch` raises at the first dead job, and takes a suspended one for dead.
"""

import getpass
import logging
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from submitit.core.utils import FailedJobError, pickle_load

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
LONGEST_WAIT = 30.0


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError(
            "hydra/launcher=slurm needs SLURM's sbatch on PATH. Run this on a login node, "
            "or use hydra/launcher=joblib."
        )


def parameters(settings: dict[str, Any]) -> dict[str, Any]:
    """For submitit's executor. SLURM refuses --mem beside --mem-per-cpu or --mem-per-gpu."""
    unsent = {"submitit_folder", "max_num_timeout"}
    if settings.get("mem_per_cpu") or settings.get("mem_per_gpu"):
        unsent.add("mem_gb")
    return {k if k in GENERIC else f"slurm_{k}": v for k, v in settings.items() if k not in unsent}


def states() -> dict[str, str] | None:
    """This user's jobs, by id, with those that ended minutes ago. None if SLURM does not answer."""
    command = ["squeue", "-a", "-h", "-r", "-t", "all", "-o", "%i %T", "-u", getpass.getuser()]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        log.warning("squeue failed, and will be asked again: %s", answer.stderr.strip())
        return None
    return dict(line.split()[:2] for line in answer.stdout.splitlines())


@dataclass(frozen=True)
class Ending:
    job: str
    state: str
    value: Any = None  # what the job returned
    error: str = ""  # why it returned nothing
    refusal: str = ""  # or why it would not go on, which another try cannot change


class Queue:
    def __init__(self) -> None:
        self._jobs: dict[str, submitit.Job | None] = {}
        self._seen: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def submit(self, launcher: Any, jobs: Sequence[Sequence[str]], first: int) -> list[str]:
        """One job for each list of overrides, as one array. Returns their ids."""
        settings = launcher.params
        executor = submitit.AutoExecutor(
            settings["submitit_folder"], "slurm", slurm_max_num_timeout=settings["max_num_timeout"]
        )
        executor.update_parameters(**parameters(settings))
        calls = [
            (list(overrides), "hydra.sweep.dir", number, str(number), Singleton.get_state())
            for number, overrides in enumerate(jobs, first)
        ]
        try:
            submitted = executor.map_array(launcher, *zip(*calls, strict=True))
        except FailedJobError as error:
            raise InputError(
                f"SLURM refused the jobs: {str(error).strip()}\nCheck the hydra.launcher settings."
            ) from error
        self._jobs |= {job.job_id: job for job in submitted}
        log.info("Submitted %d job(s) as %s", len(jobs), submitted[0].job_id.partition("_")[0])
        return [job.job_id for job in submitted]

    def adopt(self, job: str) -> None:
        """Follow a job that another command submitted."""
        self._jobs[job] = None

    def _ending(self, name: str, state: str | None) -> Ending:
        job = self._jobs.pop(name)
        if state is None and job and shutil.which("sacct"):
            state = job.get_info("standard").get("State")
        # A task that is cancelled while it waits may leave no record at all.
        state = (state or "CANCELLED").split()[0]
        if job is None:
            return Ending(name, state)
        job.paths.folder.touch()  # which makes an NFS client look again
        if not job.paths.result_pickle.exists():
            return Ending(name, state, error=f"it ended as {state}; see {job.paths.stderr}")
        outcome, result = pickle_load(job.paths.result_pickle)
        try:
            if outcome == "success":
                return Ending(name, "COMPLETED", result.return_value)
            return Ending(name, state, error=result.strip().splitlines()[-1])
        except InputError as error:
            return Ending(name, "FAILED", refusal=str(error))
        except Exception as error:  # Hydra keeps what the job raised, and raises it here.
            return Ending(name, "FAILED", error=str(error))

    def endings(self) -> Iterator[list[Ending]]:
        """The jobs that have ended since the last look, until none is left."""
        started = time.monotonic()
        while self._jobs:
            time.sleep(min(LONGEST_WAIT, 0.5 + (time.monotonic() - started) / 30))
            if (now := states()) is None:
                continue
            ended = [
                name
                for name in self._jobs
                if now.get(name, "CANCELLED") in ENDED
                and (
                    now.get(name) not in {*MAY_RETURN, None}
                    or self._seen.get(name) == now.get(name, "")
                )
            ]
            self._seen = {name: now.get(name, "") for name in self._jobs}
            if ended:
                yield [self._ending(name, now.get(name)) for name in ended]
