from typing import NamedTuple

from . import _native
from ._words import Path, words


class Claim(NamedTuple):
    """The memory that one job holds or waits for."""

    job: str
    """Its option `job_name`, or else its program's name."""
    bytes: int
    seconds: float
    """For how long it has held them, or waited."""


class Status(NamedTuple):
    """A runtime's memory at one moment."""

    budget_bytes: int
    reserved_bytes: int
    running: list[Claim]
    waiting: list[Claim]


class Runtime:
    """Threads and a memory budget for all the jobs that are given it as `runtime=`.

    Such a job's own `memory` is its cap, and `max_wait` the seconds that it may wait for it.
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
        """What is reserved, and which jobs wait."""
        budget, reserved, running, waiting = self._native.status()
        return Status(budget, reserved, [*map(Claim._make, running)], [*map(Claim._make, waiting)])
