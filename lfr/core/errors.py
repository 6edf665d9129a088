"""Errors whose message is all that a user needs: they are shown without a traceback."""


class InputError(ValueError):
    """A setting or a file is wrong. The message names the cause and the fix."""


class Skipped(Exception):  # noqa: N818
    """The work cannot be done on this graph or this machine. The message says why."""


class Unsupported(Skipped):
    """The backbone cannot use what one setting of a defense gives it. Another setting may do."""


class Diverged(ArithmeticError):  # noqa: N818
    """A model's weights or outputs are not finite, so it has no accuracy."""


def first_line(error: Exception) -> str:
    """Of an error in someone else's code, for a message of ours."""
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]
