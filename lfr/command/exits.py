"""How the command ends: with an exit status and a plain message, never with a traceback."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.errors import HydraException

from lfr.command.overrides import explained
from lfr.core.errors import InputError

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
def ending_on_sigterm() -> Iterator[None]:
    def handle(*_: object) -> None:
        raise _Terminated

    def again(lost: Any) -> None:
        """Python drops what a signal raises within a finaliser, so the signal is sent again."""
        if not isinstance(lost.exc_value, KeyboardInterrupt):
            usual(lost)
            return
        number = signal.SIGTERM if isinstance(lost.exc_value, _Terminated) else signal.SIGINT
        timer = threading.Timer(0.05, os.kill, (os.getpid(), number))
        timer.daemon = True
        timer.start()

    before, usual = signal.signal(signal.SIGTERM, handle), sys.unraisablehook
    sys.unraisablehook = again
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        sys.unraisablehook = usual
