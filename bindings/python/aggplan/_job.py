"""Turns the arguments of a call into a command line, and sources for what is in memory."""

import os
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _frames, _keys, _labels, _native, _rows
from ._errors import InputError, refused_row, warn
from ._outputs import Shaper
from ._program import Input, ProgramLike, loaded
from ._runtime import Runtime
from ._words import Path, is_number, is_path, is_sequence, text, words

Output: TypeAlias = Path | Mapping[str, Path | None] | None

# These options are objects, and no words.
_OBJECTS = ("cluster", "runtime", "_precedents")


class Given(NamedTuple):
    """The inputs of one job."""

    # Those of the first stack.
    files: list[str]
    # Names, with values as `--input` takes them.
    assigned: list[tuple[str, str]]
    sources: list[tuple[str, _native.Source]]


def checked_inputs(inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that are not None, each in a form that can be read again."""
    if inputs is None:
        return {}
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        raise InputError(f"`inputs` must be a dict, not a {type(inputs).__name__}")
    return {
        name: it if type(it) is np.ndarray else _frames.replayable(it)
        for name, it in inputs.items()
        if it is not None
    }


class Call:
    """All of a job but its first stack."""

    def __init__(
        self,
        program: ProgramLike,
        inputs: Mapping[str, Any] | None,
        params: Mapping[str, Any] | None,
        output: Output,
        options: Mapping[str, Any],
    ) -> None:
        self.program = loaded(program)
        self.inputs = checked_inputs(inputs)
        if not isinstance(params, Mapping | None):
            raise InputError(f"`params` must be a dict, not a {type(params).__name__}")
        self.cluster = options.get("cluster")
        self._runtime = options.get("runtime")
        if not isinstance(self._runtime, Runtime | None):
            raise InputError("`runtime` must be an aggplan.Runtime")
        if self._runtime is not None and self.cluster is not None:
            raise InputError("`runtime` cannot be used with `cluster`")
        self._precedents = options.get("_precedents")
        self.key = options.get("key")
        plain = [(name, value) for name, value in options.items() if name not in _OBJECTS]
        self.words = [word for name, value in plain for word in words(name, value)]
        if is_path(program) and text(program).lower().endswith((".yml", ".yaml")):
            self.words.append(f"--configuration={text(program)}")
        self.words += [self._param(*it) for it in (params or {}).items() if it[1] is not None]
        sinks: Mapping[str, Path | None] = dict.fromkeys(self.program._outputs)
        if output is not None:
            sinks = output if isinstance(output, Mapping) else {next(iter(sinks)): output}
        if not all(it is None or is_path(it) for it in sinks.values()):
            raise InputError("`output` must be a path, or a dict of names and paths")
        self.words += [
            f"--output={name}={text(it)}" for name, it in sinks.items() if it is not None
        ]
        self.in_memory = [name for name, it in sinks.items() if it is None]
        self.shaper = Shaper(self.program._outputs)

    def _param(self, name: str, value: Any) -> str:
        declared = self.program._parameters.get(name)
        # A last comma tells a list of one from a number.
        is_list = declared is not None and declared.is_list and is_sequence(value)
        return f"--param={name}={text(value)}{',' if is_list else ''}"

    def job(self, stack: Any, more: Mapping[str, Any] | None = None) -> _native.Job:
        files, assigned, sources = self.given(stack, {**self.inputs, **(more or {})}, self.shaper)
        inputs = [f"--input={name}={value}" for name, value in assigned]
        job = _native.Job(
            self.program._native,
            [*self.words, *inputs, "--", *files],
            sources,
            self.in_memory,
            self.cluster,
            self._runtime._native if self._runtime else None,
            self._precedents,
        )
        for warning in job.warnings:
            warn(warning)
        return job

    def given(self, stack: Any, inputs: Mapping[str, Any], shaper: Shaper) -> Given:
        """Some inputs as the library takes them. The `shaper` learns what they are made of."""
        given = Given([], [], [])
        if type(stack) is np.ndarray:
            given.sources.append((self.program._stack, _native.Source.array(_rows.array(stack))))
        elif type(stack) is list and stack and set(map(type, stack)) == {np.ndarray}:
            given.sources.append((self.program._stack, _native.Source.rows(_split_rows(stack))))
        elif _frames.is_frame(stack):
            if self.program._native.pairs_rows_with_columns():
                stack = _labels.with_named_index(stack)
            shaper.frame = _frames.opened(stack)
            given.sources.append((self.program._stack, shaper.frame.source()))
        elif stack is not None:
            found, shaper.structure = self._stack(stack)
            if isinstance(found, list):
                # Standard input is the command's alone.
                given.files.extend("./-" if it == "-" else it for it in found)
            else:
                given.sources.append((self.program._stack, found))
        for name, value in inputs.items():
            if type(value) is np.ndarray and value.ndim > 0 and not self._is_key(name):
                given.sources.append((name, _native.Source.array(_rows.array(value))))
            elif isinstance(value, os.PathLike):
                given.assigned.append((name, os.path.join(".", value)))
            elif isinstance(value, str) or is_number(value):
                given.assigned.append((name, text(value)))
            else:
                by_labels = self._by_labels(name, value, stack, given.files)
                given.sources.append((name, self._other(name, by_labels, shaper)))
        return given

    def _by_labels(self, name: str, value: Any, stack: Any, files: list[str]) -> Any:
        """An input in the form in which the labels of pandas count."""
        declared = self.program._inputs.get(name)
        if declared is None or declared.kind == "scalar":
            return value
        if declared.kind == "per_column":
            return _labels.for_columns(value) if files or _frames.is_frame(stack) else value
        _labels.check_rows(name, value, stack)
        sorts = any(word.startswith(("--sort", "--last")) for word in self.words)
        return _labels.for_files(name, value, files, are_sorted_later=sorts)

    def borrows_all(self, stack: Any) -> bool:
        """Whether a job copies nothing, so that it sees whatever is written to its inputs later."""
        keys = [it for name, it in self.inputs.items() if self._is_key(name) and not is_path(it)]
        values = [stack, *self.inputs.values()]
        return all(map(_has_integers, keys)) and all(
            it is None or is_path(it) or isinstance(it, Real) or _is_borrowed(it) for it in values
        )

    def _is_key(self, name: str) -> bool:
        return name in self.program._inputs and self.program._inputs[name].is_key

    def _stack(self, stack: Any) -> tuple[_native.Source | list[str], _rows.Structure]:
        plain = _rows.Structure()
        if is_path(stack):
            return [os.fspath(stack)], plain
        if _frames.is_frame(stack):
            return _frames.opened(stack).source(), plain
        if hasattr(stack, "tocsr"):
            matrix = stack.tocsr()
            if matrix.ndim != 2:
                raise InputError("a sparse stack must have two dimensions")
            count = matrix.nnz
            arrays = map(_rows.array, (matrix.indptr, matrix.indices[:count], matrix.data[:count]))
            return _native.Source.sparse(matrix.shape[1], *arrays), plain
        if hasattr(stack, "__array__"):
            return _native.Source.array(_rows.array(stack)), _rows.Structure.of(stack)
        if isinstance(stack, Iterator):
            raise InputError("only the first stack may be an iterator, as the second argument")
        if isinstance(stack, Mapping | bytes) or not isinstance(stack, Collection):
            raise InputError(
                "a stack is an array, a sparse matrix, a data frame, or a list of paths or rows,"
                f" not a {type(stack).__name__}"
            )
        rows = list(stack)
        if not rows:
            raise InputError("there are no rows")
        if any(map(is_path, rows)):
            if not all(map(is_path, rows)):
                raise InputError("paths cannot be mixed with rows in memory")
            return [os.fspath(it) for it in rows], plain
        first = rows[0]
        if isinstance(first, Real) or (
            isinstance(first, list | tuple) and not _rows.is_layers(first)
        ):
            return _native.Source.array(_rows.array(rows)), plain
        return _native.Source.rows(_split_rows(_labels.like_the_first(rows))), _rows.Structure.of(
            first
        )

    def _other(self, name: str, value: Any, shaper: Shaper) -> _native.Source:
        declared = self.program._inputs.get(name, Input("per_column", None, False))
        if declared.kind == "stack" or _frames.is_frame(value):
            found = self._stack(value)[0]
            return _native.Source.files(found, self.key) if isinstance(found, list) else found
        is_layered = shaper.structure.container in (list, tuple) and _rows.is_layers(value)
        if declared.kind == "per_column" and (isinstance(value, Mapping) or is_layered):
            return _native.Source.rows([_rows.split(value)])
        if isinstance(value, Mapping):
            raise InputError(
                f"`{name}` is a {declared.kind} input, so it takes numbers and no dict"
            )
        if declared.is_key and not _has_integers(value):
            codes, keys = _keys.factorized(_keys.listed(value))
            texts = _keys.distinct_texts(keys)
            shaper.originals[name] = dict(zip(texts, keys, strict=True)).get
            return _native.Source.keys(codes, texts)
        if declared.is_key:
            shaper.originals[name] = int
        return _native.Source.array(
            _rows.array(value if hasattr(value, "__array__") else _listed(name, value))
        )


def _split_rows(rows: list[Any]) -> list[_rows.Row]:
    split: list[_rows.Row] = []
    try:
        split.extend(map(_rows.split, rows))
    except InputError as reason:
        raise refused_row(f"row {len(split)}: {reason}", len(split)) from reason
    return split


def _has_integers(value: Any) -> bool:
    """Whether NumPy stores it as integers. A column that may have nulls would become floats."""
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "iu"


def _is_borrowed(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_borrowed, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_borrowed, value))
    return is_path(value) or _rows.is_borrowed(value)


def _listed(name: str, values: Any) -> list[Any]:
    try:
        return list(values)
    except TypeError:
        raise InputError(f"`{name}` cannot be a {type(values).__name__}") from None
