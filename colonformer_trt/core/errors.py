"""Expected failures. A message names the cause and the cure; commands print it with no trace."""

from collections.abc import Sequence


class CtrtError(Exception):
    exit_code = 2


class InputError(CtrtError, ValueError):
    """Bad usage, or input that cannot be used."""


class CheckFailed(CtrtError):
    """A model's output is not what it should be."""

    exit_code = 1


def name_some(names: Sequence[object], most: int = 5) -> str:
    """List the first few names for an error message, and count the rest."""
    listed = ", ".join(str(name) for name in names[:most])
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"
