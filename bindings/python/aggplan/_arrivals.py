import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

import numpy as np

from . import _frames, _native, _rows
from ._check import check
from ._errors import InputError, RowError, refused_row
from ._job import Call, Output
from ._outputs import Outputs
from ._program import ProgramLike
from ._words import Path

# Without `expected`, a plan is made for the first of these counts that the program accepts.
GUESSES = (64, 4096, 1 << 18)


def _row_of(saved: _native.SavedRound) -> Any:
    """A row with its tensors. Zeros that are never read take no memory."""
    row = {name: np.zeros(shape, _rows.dtype_named(dtype)) for name, dtype, shape in saved.tensors}
    return row[""] if list(row) == [""] else row


class Arrivals:
    """A job that takes its rows one at a time, from any number of threads.

    Each row is aggregated at once if the program allows that. Otherwise the row is stored, in
    memory or on disk, until `finish`.

    `like` is a row that fixes the tensor names, shapes and dtypes. By default, the first accepted
    row sets them. `expected` is the approximate number of rows. The other arguments are those of
    `run`.
    """

    def __init__(
        self,
        program: ProgramLike,
        /,
        *,
        like: Any = None,
        expected: int | None = None,
        inputs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        output: Output = None,
        **options: Any,
    ) -> None:
        self._call = Call(program, inputs, params, output, options)
        if self._call.cluster is not None:
            raise InputError(
                "rows that arrive exist only in this process, so no cluster can read them"
            )
        if expected is not None and not (isinstance(expected, int) and 0 < expected < 1 << 56):
            raise InputError(f"`expected` must be a number of rows, not {expected!r}")
        self._to_come = self._check(output, params, options)
        # A first row that lacks tensors must not shut out those that have them.
        base = self._call.inputs.get("base")
        if like is None and options.get("mismatch") == "skip" and isinstance(base, Mapping):
            like = base
        self._like = like
        self._guesses = GUESSES if expected is None else (expected,)
        self._running: _native.Arrivals | None = None
        self._given: set[str] = set()
        self._explanation: str | None = None
        self._lock = threading.Lock()
        self._offered = 0
        self._left_out: set[str] = set()
        self._has_rows = False
        self._has_ended = False

    def _check(
        self, output: Output, params: Mapping[str, Any] | None, options: Mapping[str, Any]
    ) -> list[str]:
        """Raises the job's own mistakes, which `add` would seem to blame on a row.

        Returns some `per_row` inputs with which the job would run.
        """
        if options.get("save_plan") is not None:
            raise InputError("`save_plan` needs all rows at once: a plan on arrival is not final")
        program = self._call.program
        inputs = self._call.inputs
        attempt = partial(
            check, program, inputs=inputs, params=params, output=output, options=options
        )
        # Which of these the rows bring shows only with the first.
        possible = [
            name
            for name, kind in program.inputs.items()
            if kind == "per_row" and name not in inputs
        ]
        # Optional keys change what a job holds, so they are not assumed without need.
        declared = program._inputs
        usual = [it for it in possible if not declared[it].is_key or declared[it].default is None]
        try:
            attempt(to_come=usual)
        except InputError as refusal:
            # A `require` may ask for keys, or for only some of the others.
            for others in [possible, [], *([name] for name in possible)]:
                with suppress(InputError):
                    attempt(to_come=others)
                    return others
            raise refusal from None
        return usual

    def _start(self, first: Any, values: Collection[str]) -> _native.Arrivals:
        row = first if self._like is None else self._like
        self._call.shaper.structure, self._given = _rows.Structure.of(row), set(values)
        self._originals: dict[str, dict[str, Any]] = {name: {} for name in values}
        self._call.shaper.originals = {name: it.get for name, it in self._originals.items()}
        job = self._call.job(None, {name: f"@{name}" for name in values})
        refusals = []
        for expected in self._guesses:
            try:
                self._running = _native.Arrivals(job, _rows.split(row), expected)
            except InputError as refusal:
                refusals.append(refusal)
            else:
                self._explanation = self._running.explanation
                return self._running
        raise refusals[0]

    def add(self, row: Any, name: str | None = None, /, **values: Any) -> None:
        """Adds a copy of one row. Keywords give its `per_row` inputs, such as `weights=30`.

        `name` identifies the client, and a second row from the same client is refused. A refused
        row changes nothing.
        """
        with self._lock:
            self._check_open()
            client = None if name is None else str(name)
            position = self._offered
            label = f"row {position}" if client is None else client
            self._offered += 1
            with self._started(row, values) as running:
                try:
                    self._send(running, label, client is not None, row, values)
                except RowError as refusal:
                    refusal.row = position if client is None else client
                    refusal.position = position
                    raise
                except InputError as refusal:
                    raise refused_row(str(refusal), position, client) from None
                self._has_rows = True

    def _check_open(self) -> None:
        if self._has_ended:
            raise InputError("the job has ended, and its rows can be read only once")

    @contextmanager
    def _started(self, row: Any, values: Collection[str]) -> Iterator[_native.Arrivals]:
        """The running job. Until it has taken a row, nothing has settled its shapes or inputs."""
        running = self._running or self._start(row, values)
        try:
            yield running
        finally:
            if not self._has_rows:
                running.close()
                self._running = None

    def save(self, path: Path) -> None:
        """Writes the round so far to a file, atomically. The round stays open for more rows."""
        with self._lock:
            self._check_open()
            if not self._has_rows and self._like is None:
                raise InputError("there are no rows to save, and no `like`")
            with self._started(None, self._to_come) as running:
                for name in self._left_out:
                    running.leave_out(name)
                running.save(path)

    def merge(self, path: Path) -> list[str]:
        """Adds a round that `save` wrote, and returns the names of its clients.

        The saved round is refused if it shares a client with this round, or if its program,
        parameters, inputs or tensors differ. A refused round changes nothing.
        """
        saved = _native.SavedRound(path)
        with self._lock:
            self._check_open()
            if not saved.is_empty:
                with self._started(_row_of(saved), saved.columns) as running:
                    running.merge(saved)
                    self._has_rows = True
            self._left_out.update(saved.left_out)
        return saved.clients

    def _send(
        self,
        running: _native.Arrivals,
        name: str,
        is_client: bool,
        row: Any,
        values: Mapping[str, Any],
    ) -> None:
        if values.keys() != self._given:
            raise InputError(
                f"{name}: it gives {sorted(values)}, and the first row gave {sorted(self._given)}"
            )
        keys = {
            it: _frames.key_text(values[it])
            for it in values
            if self._call.program._inputs[it].is_key
        }
        try:
            numbers = {it: float(values[it]) for it in values if it not in keys}
        except (TypeError, ValueError, OverflowError) as cause:
            raise InputError(f"{name}: a value is not a number: {cause}") from cause
        running.add(name, is_client, _rows.split(row), numbers, keys)
        for column, text in keys.items():
            if text is not None:
                self._originals[column].setdefault(text, values[column])

    def leave_out(self, name: str) -> None:
        """Records that a client sent an unusable update.

        The report then names the client, and a Byzantine-robust rule counts it as faulty. Neither
        happens if a row from that client is accepted after all.
        """
        with self._lock:
            if self._has_ended:
                raise InputError("the job has ended")
            self._left_out.add(str(name))

    def explain(self) -> str:
        """Describes the plan. The plan is made when the first row arrives."""
        if self._explanation is None:
            raise InputError("there is no plan before the first row")
        return self._explanation

    def finish(self) -> Outputs:
        """Stops accepting rows, runs the rest of the job, and returns its outputs."""
        with self._lock:
            running, self._running = self._running, None
            had_ended, self._has_ended = self._has_ended, True
        if running is None:
            raise InputError("the job has ended" if had_ended else "there are no rows")
        try:
            for name in self._left_out:
                running.leave_out(name)
            return self._call.shaper.outputs(running.finish())
        finally:
            # A traceback would keep the job, and with it the lock on a state folder.
            del running

    def close(self) -> None:
        """Abandons the job if it has not finished. An abandoned job leaves no output file."""
        with self._lock:
            if self._running is not None:
                self._running.close()
            self._running, self._has_ended = None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
