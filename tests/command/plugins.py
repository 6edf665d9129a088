"""Defenses that misbehave in the ways that real cells do."""

import itertools
import os
import signal
import time
from pathlib import Path

from lfr.attacks import RandomFlips
from lfr.defenses import NoDefense

FITS = itertools.count()


class Raising(NoDefense):
    def fit(self, task):
        if task.seed == 1 and not os.environ.get("MENDED"):
            raise MemoryError("too large")
        return super().fit(task)


class Dying(NoDefense):
    def fit(self, task):
        if task.seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(task)


def wait_at_gate(name, file="open"):
    gate = Path(os.environ["GATE"])
    names = ("ARRAY_JOB", "ARRAY_TASK") if "SLURM_ARRAY_JOB_ID" in os.environ else ("JOB",)
    job = "_".join(os.getenv(f"SLURM_{name}_ID", "") for name in names)
    (gate / f"{name}-{os.getpid()}-{job}").touch()
    while not (gate / file).exists():
        time.sleep(0.05)


class Gated(NoDefense):
    """Notes its process in the folder $GATE, and waits for a file there called `open`."""

    def fit(self, task):
        wait_at_gate(task.seed)
        return super().fit(task)


class GatedAtThirdFit(NoDefense):
    """As `Gated`, once its process has trained twice: for a targeted cell, among the targets."""

    def fit(self, task):
        if next(FITS) == 2:
            wait_at_gate(task.seed)
        return super().fit(task)


class GatedAttack(RandomFlips):
    """As `Gated`, under the name `attack` and its seed. It raises if there is a file `raise`."""

    def perturb(self, context):
        wait_at_gate(f"attack{context.seed}", f"open{context.seed}")
        if Path(os.environ["GATE"], "raise").exists():
            raise ValueError("no flips today")
        return super().perturb(context)
