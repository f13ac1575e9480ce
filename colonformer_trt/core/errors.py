"""Expected failures. A message names the cause and the cure; commands print it with no trace."""

import re
import warnings
from collections.abc import Sequence

# How PyTorch, ONNX Runtime, OpenCV, CUDA and the system say it. None raises MemoryError.
_NO_MEMORY = re.compile(
    r"allocate memory|bad_alloc|Insufficient memory|out.of.memory|failed to map segment"
    r"|can't start new thread|pthread_create failed",
    re.IGNORECASE,
)


class CtrtError(Exception):
    """The base of every error that this package raises on purpose."""

    exit_code = 2


class InputError(CtrtError, ValueError):
    """Bad usage, or input that cannot be used."""


class CheckFailed(CtrtError):
    """A model's output is not what it should be."""

    exit_code = 1


class CtrtWarning(UserWarning):
    """Something works in a way that the caller may not expect, such as on the CPU."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether memory ran out, however a library has wrapped it."""
    if error is None:
        return False
    own = isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
    return own or is_out_of_memory(error.__cause__ or error.__context__)


def name_some(names: Sequence[object], most: int = 5) -> str:
    """List the first few names for an error message, and count the rest."""
    listed = ", ".join(str(name) for name in names[:most])
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"


def warn(message: str) -> None:
    warnings.warn(message, CtrtWarning, stacklevel=2)
