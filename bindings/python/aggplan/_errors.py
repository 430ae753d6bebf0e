import sys
import warnings
from types import FrameType


class Error(Exception):
    """The base class of aggplan's errors. A failed job leaves existing output files unchanged.

    The attributes locate the error. An attribute is None if it does not apply or is not known.
    """

    input: str | None = None
    """The name of the program's input."""
    parameter: str | None = None
    """The name of the parameter."""
    row: str | int | None = None
    """The row's file or client, or else its position."""
    position: int | None = None
    """The row's index in its input, from 0."""
    line: int | None = None
    """The line number in a text file, from 1."""
    tensor: str | None = None
    """The name of the tensor."""
    column: str | None = None
    """The name of the table's column."""
    option: str | None = None
    """The first option that the message names, such as "missing"."""


class ProgramError(Error):
    """The program has a mistake."""


class InputError(Error, ValueError):
    """An input, a parameter or an option is invalid."""


class ParameterError(InputError):
    """A parameter is unknown, missing or of the wrong type."""


class RequireError(InputError):
    """A `require` of the program fails."""


class StalePinError(InputError):
    """A pinned plan is not valid for the job."""


class RowError(InputError):
    """One row is refused for its tensors, its weight or a value."""


class NonFiniteError(RowError):
    """An input holds a NaN or an infinity."""


class RangeError(Error, OverflowError):
    """A result does not fit its dtype."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class ClusterError(Error):
    """A Spark job failed. Spark's exception is the `__cause__`."""


class BudgetError(Error):
    """No plan fits the memory budget."""

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def least_bytes(self) -> int:
        """The smallest memory budget that would work, in bytes."""
        return int(self.args[1])


class WaitTimeoutError(Error, TimeoutError):
    """Other jobs on the same `Runtime` hold the memory. A retry may succeed."""


class JobWarning(UserWarning):
    """A warning from a job. The command prints the same text after `warning:`."""


def refused_row(message: str, position: int, name: str | None = None) -> RowError:
    error = RowError(message)
    error.row = position if name is None else name
    error.position = position
    return error


def warn(message: str) -> None:
    """Gives a `JobWarning` the line of the caller's own code."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
        level += 1
    warnings.warn(message, JobWarning, stacklevel=level)
