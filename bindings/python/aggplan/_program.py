from os import PathLike
from typing import NamedTuple, TypeAlias

from . import _native
from ._errors import InputError


class Input(NamedTuple):
    kind: str
    default: float | None
    is_key: bool


class Parameter(NamedTuple):
    default: float | None
    # The default of one that takes patterns.
    patterns: str | None
    is_list: bool


class OutputDtype(NamedTuple):
    name: str | None
    may_be_wider: bool


class Robustness(NamedTuple):
    """What a rule for hostile clients declares."""

    # The parameter that counts them.
    faulty: str | None
    # The parameter without which it is no such rule.
    needs: str | None


class Program:
    """A program in aggplan's language, parsed and checked from its source text."""

    _name: str | PathLike[str]

    def __init__(self, source: str) -> None:
        self._take(_native.Program(source))
        self._source: str | None = source

    def _take(self, native: _native.Program) -> None:
        self._native = native
        self._inputs = {it[0]: Input(*it[1:]) for it in native.inputs()}
        self._stack = next(name for name, it in self._inputs.items() if it.kind == "stack")
        self._outputs = dict(native.outputs())
        self._dtypes = {it[0]: OutputDtype(*it[1:]) for it in native.output_dtypes()}
        self._parameters = {it[0]: Parameter(*it[1:]) for it in native.parameters()}
        robustness = native.robustness()
        self._robustness = None if robustness is None else Robustness(*robustness)

    @property
    def inputs(self) -> dict[str, str]:
        """The kind of each input, such as "stack" or "per_row", by name."""
        return {name: it.kind for name, it in self._inputs.items()}

    @property
    def outputs(self) -> dict[str, str]:
        """The kind of each output, such as "per_column" or "scalar", by name."""
        return dict(self._outputs)

    def __reduce__(self) -> tuple[object, tuple[object]]:
        return (loaded, (self._name,)) if self._source is None else (Program, (self._source,))


ProgramLike: TypeAlias = str | PathLike[str] | Program


def loaded(program: ProgramLike) -> Program:
    if isinstance(program, Program):
        return program
    if not isinstance(program, str | PathLike) or "\n" in str(program):
        raise InputError("the first argument is a recipe's name, a path or aggplan.Program(source)")
    made = Program.__new__(Program)
    made._take(_native.Program.load(program))
    made._source, made._name = None, program
    return made
