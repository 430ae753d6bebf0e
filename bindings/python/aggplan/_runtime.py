from typing import NamedTuple

from . import _native
from ._words import Path, words


class Claim(NamedTuple):
    """The memory that one job holds or waits for."""

    job: str
    """The job's `job_name`, or else the name of its program."""
    bytes: int
    seconds: float
    """How long the job has held the memory, or waited for it."""


class Status(NamedTuple):
    """A snapshot of a runtime's memory budget, and of the jobs that run or wait."""

    budget_bytes: int
    reserved_bytes: int
    running: list[Claim]
    waiting: list[Claim]


class Runtime:
    """Threads and a memory budget, shared by all jobs that get this object as `runtime=`.

    For such a job, `memory` is its cap within the shared budget. `max_wait` is how many seconds the
    job may wait for memory, and `job_name` is its name in `status()`.
    """

    def __init__(
        self,
        *,
        memory: int | str | None = None,
        threads: int | None = None,
        temp_dir: Path | None = None,
        machine: Path | None = None,
    ) -> None:
        options = {"memory": memory, "threads": threads, "temp_dir": temp_dir, "machine": machine}
        self._native = _native.Runtime([word for it in options.items() for word in words(*it)])

    def status(self) -> Status:
        """Returns the reserved memory, and the jobs that run or wait."""
        budget, reserved, running, waiting = self._native.status()
        return Status(budget, reserved, [*map(Claim._make, running)], [*map(Claim._make, waiting)])
