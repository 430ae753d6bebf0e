import copy
import itertools
import operator
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _frames, _keys, _native
from ._arrivals import Arrivals
from ._errors import InputError, warn
from ._job import Call, Output, checked_inputs
from ._outputs import Outputs, Shaper
from ._program import ProgramLike, loaded
from ._words import is_number, is_path

if TYPE_CHECKING:
    from .spark import _WrittenFrame

_END = object()
Format = Literal["text", "json", "dot", "html", "snapshot", "snapshot-json"]


class Prepared:
    """A plan without its inputs, so that it keeps none of them alive."""

    def __init__(self, call: Call, plan: _native.Plan) -> None:
        self._call = copy.copy(call)
        self._call.inputs = {}
        self._call.shaper = Shaper(call.shaper.kinds)
        self.native = plan.prepare()

    def run(self, stack: Any, inputs: Mapping[str, Any]) -> Outputs:
        shaper = Shaper(self._call.shaper.kinds)
        results, warnings = self.native.run(*self._call.given(stack, inputs, shaper))
        for warning in warnings:
            warn(warning)
        return shaper.outputs(results)


class Plan:
    """The execution plan of a job, as `optimize` returns it.

    The plan reads the job's arrays in place. It can run many times, unless its stack is an
    iterator.
    """

    def __init__(self, call: Call, stack: Any, *, runs_at_once: bool) -> None:
        self._call = call
        self._stack = stack
        self._lock = threading.Lock()
        self._native: _native.Plan | None = None
        self._prepared: Prepared | None = None
        self._planned()
        # A copy, as of a list or a frame's column, would grow old beside the borrowed arrays.
        self._has_copies = not runs_at_once and not call.borrows_all(stack)

    def _planned(self, *, afresh: bool = False) -> tuple[_native.Plan, Shaper]:
        with self._lock:
            if afresh or self._native is None:
                # The old job goes first, since it holds the lock on a state folder.
                self._native = None
                self._prepared = None
                self._call.shaper = Shaper(self._call.shaper.kinds)
                self._native = _native.Plan(self._call.job(self._stack))
            return self._native, self._call.shaper

    def explain(self, format: Format = "text", *, why: bool = False, analyze: bool = False) -> str:
        """Describes each pass: what it reads, computes and keeps, and its estimated cost.

        `why=True` adds the best rejected plans. `analyze=True` runs the job, and adds the
        measurements.
        """
        if analyze:
            return self._planned(afresh=self._has_copies)[0].analyze(format, why)
        return self._planned()[0].explain(format, why)

    @property
    def notices(self) -> list[str]:
        """Notes on choices that aggplan made, such as which columns of a table it uses."""
        return self._planned()[0].notices()

    def run(self, rows: Any = None, *, inputs: Mapping[str, Any] | None = None) -> Outputs:
        """Runs the job and returns its outputs. Do not write to the inputs during the run.

        `rows` replaces the stack with one of the same structure and any number of rows. `inputs`
        replaces other inputs by name. Every input that is not replaced is read with its current
        values.

        The run releases the GIL. Many threads may run one plan at once.
        """
        if rows is not None or inputs is not None:
            stack = self._stack if rows is None else _replayable_rows(rows)
            all_inputs = {**self._call.inputs, **checked_inputs(inputs)}
            for name in self._call.inputs:
                # Elsewhere None leaves an input out. Here the job's own would silently stay.
                if inputs is not None and inputs.get(name, True) is None:
                    raise InputError(f"the plan was made with `{name}`, so that cannot be None")
            return (self._prepared or self._prepare()).run(stack, all_inputs)
        native, shaper = self._planned(afresh=self._has_copies)
        try:
            return shaper.outputs(native.run())
        finally:
            # A traceback would keep the job, and with it the lock on a state folder.
            del native

    def _prepare(self) -> Prepared:
        self._prepared = Prepared(self._call, self._planned()[0])
        return self._prepared

    def _close(self) -> None:
        self._native = None
        self._prepared = None

    def __str__(self) -> str:
        return self.explain()


class _SparkPlan(Plan):
    """A job on the files of a Spark frame, which last as long as it does."""

    def __init__(self, call: Call, written: "_WrittenFrame", runs_at_once: bool) -> None:
        self._written = written
        try:
            super().__init__(call, written.folder, runs_at_once=runs_at_once)
        except BaseException:
            written.remove()
            raise

    def _close(self) -> None:
        super()._close()
        self._written.remove()


class _IteratorPlan(Plan):
    """A job on arrival, which the caller's thread feeds, with its `per_row` lists row by row."""

    def __init__(
        self, arrivals: Arrivals, first: Any, rest: Iterator[Any], lists: dict[str, list[Any]]
    ) -> None:
        self._arrivals, self._rows, self._lists = arrivals, itertools.chain([first], rest), lists
        self._has_run = False
        arrivals._start(first, lists)

    def explain(self, format: Format = "text", *, why: bool = False, analyze: bool = False) -> str:
        if format != "text" or why or analyze:
            raise InputError("the plan of an iterator is explained only as text, with no option")
        return self._arrivals.explain()

    @property
    def notices(self) -> list[str]:
        return []

    def run(self, rows: Any = None, *, inputs: Mapping[str, Any] | None = None) -> Outputs:
        if rows is not None or inputs is not None:
            raise InputError("the plan of an iterator takes no other inputs")
        if self._has_run:
            raise InputError("the iterator has been read, and can be read only once")
        self._has_run, count = True, 0
        with self._arrivals as arrivals:
            for count, row in enumerate(self._rows, 1):
                self._check_lengths(count, operator.ge)
                arrivals.add(row, **{name: it[count - 1] for name, it in self._lists.items()})
            self._check_lengths(count, operator.eq)
            return arrivals.finish()

    def _check_lengths(self, rows: int, fits: Any) -> None:
        for name, values in self._lists.items():
            if not fits(len(values), rows):
                raise InputError(f"`{name}` has {len(values)} values, and needs one for each row")

    def _close(self) -> None:
        self._arrivals.close()


def _is_iterator(stack: object) -> bool:
    is_whole = _frames.is_frame(stack) or isinstance(stack, Collection) or hasattr(stack, "shape")
    return isinstance(stack, Iterable) and not is_whole


def _replayable_rows(rows: Any) -> Any:
    if type(rows) in (np.ndarray, list):
        return rows
    if _is_iterator(rows) or _frames.is_of_spark(rows):
        raise InputError("a plan cannot run on another iterator or Spark frame; use `aggplan.run`")
    return _frames.replayable(rows)


def _plan(
    program: ProgramLike,
    stack: Any,
    inputs: Mapping[str, Any] | None,
    params: Mapping[str, Any] | None,
    output: Output,
    options: Mapping[str, Any],
    *,
    runs_at_once: bool,
) -> Plan:
    if _is_iterator(stack):
        expected, rest = operator.length_hint(stack), iter(stack)
        first = next(rest, _END)
        # The products of factors are made from all rows at once.
        if first is _END or is_path(first) or options.get("adapters") == "product":
            stack = [] if first is _END else [first, *rest]
        else:
            program, others = loaded(program), dict(inputs or {})
            per_row = [name for name in others if program.inputs.get(name) == "per_row"]
            listed = [
                it
                for it in per_row
                if isinstance(others[it], Iterable)
                and not is_path(others[it])
                and not is_number(others[it])
            ]
            lists = {name: list(_keys.listed(others.pop(name))) for name in listed}
            expected = max([expected, *map(len, lists.values())])
            arrivals = Arrivals(
                program,
                expected=expected or None,
                inputs=others,
                params=params,
                output=output,
                **options,
            )
            return _IteratorPlan(arrivals, first, rest, lists)
    if _frames.is_of_spark(stack):
        # Only a caller who has such a frame has PySpark.
        from . import spark

        written = spark._WrittenFrame(stack, options.get("temp_dir"))
        options = {"cluster": spark.Cluster(stack.sparkSession), **options}
        return _SparkPlan(Call(program, inputs, params, output, options), written, runs_at_once)
    call = Call(program, inputs, params, output, options)
    return Plan(call, _frames.replayable(stack), runs_at_once=runs_at_once)


def optimize(
    program: ProgramLike,
    stack: Any = None,
    /,
    *,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    output: Output = None,
    **options: Any,
) -> Plan:
    """Returns the fastest plan that fits the memory budget. The arguments are those of `run`."""
    return _plan(program, stack, inputs, params, output, options, runs_at_once=False)


def run(
    program: ProgramLike,
    stack: Any = None,
    /,
    *,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    output: Output = None,
    **options: Any,
) -> Outputs:
    """Plans a job, runs it, and returns its outputs.

    `program` is a recipe's name, the path of a program or a mergekit configuration, or a `Program`.

    `stack` is the data to aggregate: an array, a sparse matrix, a data frame, paths, or a list or
    an iterator of rows. A row is an array, a state dict, or a list of layers.

    `inputs` and `params` give the program's other inputs and its parameters, by name.

    `output` is a path for the first output, or a dict from output names to paths. A path of None
    returns that output. By default, all outputs are returned.

    `options` are the command's options, such as `memory="1GiB"`, and `cluster` or `runtime`.
    """
    plan = _plan(program, stack, inputs, params, output, options, runs_at_once=True)
    try:
        return plan.run()
    finally:
        # A traceback would keep the job, and with it the lock on a state folder.
        plan._close()
