"""Errors that end in a message, not a traceback."""


class RatchetError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""
