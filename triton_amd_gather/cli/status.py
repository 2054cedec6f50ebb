"""How a command ends."""

OK, FAILED, CANNOT_RUN, INTERRUPTED = 0, 1, 2, 130


class CannotRunError(Exception):
    """The arguments or the environment are at fault. The message says what to change, and needs no traceback."""
