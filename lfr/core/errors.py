"""Errors whose message is all that a user needs: they are shown without a traceback."""

import sysconfig
import traceback
from pathlib import Path


class InputError(ValueError):
    """A setting or a file is wrong. The message names the cause and the fix."""


class Skipped(Exception):  # noqa: N818
    """The work cannot be done on this graph or this machine. The message says why."""


class TooLarge(Skipped):
    """The work does not fit this machine. Each command tries it again, perhaps on a larger one."""


class Unsupported(Skipped):
    """The backbone cannot use what one setting of a defense gives it. Another setting may do."""


class Diverged(ArithmeticError):  # noqa: N818
    """A model's weights or outputs are not finite, so it has no accuracy."""


def first_line(error: Exception) -> str:
    """Of an error in someone else's code, for a message of ours."""
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]


def place_in_plug_in(error: Exception) -> str:
    """The last line of the user's own code that an error passed through, if there is one."""
    others = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    others.append(Path(__file__).parents[1])
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_file() and not any(file.is_relative_to(folder) for folder in others):
            return f" (at {file.name}, line {frame.lineno})"
    return ""
