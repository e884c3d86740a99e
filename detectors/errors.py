"""The exception whose message is shown to users without a traceback."""


class InputError(Exception):
    """A file, option or request is invalid. The message names the cause and, if known, the fix."""
