"""Finds a job's mistakes before there is any data."""

from collections.abc import Iterable, Mapping
from typing import Any

from ._job import Call, Output
from ._program import Program
from ._words import is_number, is_path


def check(
    program: Program,
    *,
    inputs: Mapping[str, Any] | None,
    params: Mapping[str, Any] | None,
    output: Output,
    options: Mapping[str, Any],
    to_come: Iterable[str],
    rows: int | None = None,
) -> None:
    """Raises what is wrong whatever the data, or with any data of so many `rows`.

    `to_come` names the inputs that the job will be given later, beside its first stack.
    """
    # Opening a state folder would lock it, and might complete an interrupted round.
    others = {name: value for name, value in options.items() if name != "state"}
    call = Call(program, inputs, params, output, others)
    data = [name for name, it in call.inputs.items() if not (is_number(it) or is_path(it))]
    if options.get("state") is not None:
        data += [name for name in fed_back(program) if name not in call.inputs]
    # A column stands for data that is not opened.
    call.job(None, {name: f"@{name}" for name in [*data, *to_come]}).check(rows)


def fed_back(program: Program) -> list[str]:
    """The outputs that are inputs of the next round."""
    inputs = program.inputs
    return [name for name, kind in program.outputs.items() if inputs.get(name) == kind]
