"""Defenses that misbehave in the ways that real cells do."""

import os
import signal

from lfr.defenses import NoDefense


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
