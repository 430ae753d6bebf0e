"""The folder from which a server resumes: its model, its state and its round, in one file."""

import fcntl
import importlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _rows
from ._errors import FileError, InputError
from ._server import Server
from ._updates import is_bfloat16

_KIND = "aggplan server"
_VERSION = 1
_FILE = "server.npz"
_TEMPORARY = "server.npz.new"


@dataclass
class Progress:
    rounds: int
    model: dict[str, Any]


def _packed(value: Any, arrays: dict[str, _rows.Array]) -> Any:
    """A value as JSON. Its tensors go to `arrays`."""
    if isinstance(value, Mapping):
        return {"dict": [[key, _packed(it, arrays)] for key, it in value.items()]}
    if isinstance(value, list | tuple):
        return [_packed(it, arrays) for it in value]
    if not hasattr(value, "dtype"):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    array = _rows.array(value)
    name = str(len(arrays))
    is_bf16 = is_bfloat16(array.dtype)
    arrays[name] = array.view(np.int16) if is_bf16 else array
    return {"array": name, "bf16": is_bf16, "torch": _rows.is_torch(value)}


def _unpacked(value: Any, arrays: Mapping[str, _rows.Array]) -> Any:
    if isinstance(value, list):
        return [_unpacked(it, arrays) for it in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: _unpacked(it, arrays) for key, it in value["dict"]}
    array = arrays[value["array"]]
    if value["torch"]:
        torch = importlib.import_module("torch")
        return (
            torch.from_numpy(array).view(torch.bfloat16)
            if value["bf16"]
            else torch.from_numpy(array)
        )
    return array.view(importlib.import_module("ml_dtypes").bfloat16) if value["bf16"] else array


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise FileError(f"{cause.filename or path}: {cause.strerror or cause}") from cause


class ResumeDir:
    """Making one touches nothing. It must be `opened` to be committed to."""

    def __init__(self, path: str | os.PathLike[str], server: Server) -> None:
        if server.has_state_folder():
            raise InputError("`resume_dir` keeps the state itself, so it takes no option `state`")
        self._folder = Path(path)
        self._server = server
        self._first_state = server.state
        self._first_shapes: dict[str, list[int]] = {}
        self._descriptor: int | None = None

    def is_open(self) -> bool:
        return self._descriptor is not None

    @contextmanager
    def opened(self, initial: Mapping[str, Any]) -> Iterator[Progress | None]:
        """Locks the folder, and gives the server its last state. `initial` is the first model."""
        with _file_errors(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self._folder}: another server is using this folder") from None
            self._descriptor = descriptor
            yield self._restored(initial)
        finally:
            self._descriptor = None
            # Closing would leave it locked while a forked child has the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _program(self) -> str:
        """A recipe and a file of the same name are one program, as they are to a state folder."""
        program = self._server.program
        return Path(program._name).stem if program._source is None else "program"

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            with _file_errors(path), path.open("rb") as file, np.load(file) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["kind"] != _KIND:
                    raise ValueError("it is of another kind")
                if header["version"] <= _VERSION:
                    return dict(_unpacked(header["saved"], arrays))
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as cause:
            raise InputError(f"{path}: it is damaged: {cause}") from cause
        raise InputError(
            f"{path}: it has version {header['version']}, and this aggplan reads up to {_VERSION}"
        )

    def _restored(self, initial: Mapping[str, Any]) -> Progress | None:
        server = self._server
        path = self._folder / _FILE
        shapes = self._first_shapes = {name: list(np.shape(it)) for name, it in initial.items()}
        # `exists` may take a failure to look for a no, and the server would start over.
        with _file_errors(self._folder):
            is_new = _FILE not in os.listdir(self._folder)
        if is_new:
            server.state = self._first_state
            return None
        saved = self._read(path)
        if saved["program"] != self._program() or saved["state"].keys() != server.state.keys():
            raise InputError(
                f"{path}: it is of the program `{saved['program']}` with the state "
                f"{sorted(saved['state'])}; choose another `resume_dir`"
            )
        first = saved["first_shapes"]
        if odd := [it for it in {**first, **shapes} if first.get(it) != shapes.get(it)]:
            raise InputError(
                f"{path}: it is of another model, in tensor {odd[0]!r}; choose another `resume_dir`"
            )
        server.state = saved["state"]
        if server.ranks and saved["ranks"]:
            server.ranks.restore(saved["ranks"], saved["model"])
        return Progress(saved["rounds"], saved["model"])

    def commit(self, rounds: int, model: Mapping[str, Any]) -> None:
        """Replaces the file in one step. Nobody may see the model before that."""
        assert self._descriptor is not None, "it is open"
        server = self._server
        saved = {
            "program": self._program(),
            "rounds": rounds,
            "first_shapes": self._first_shapes,
            "model": model,
            "state": server.state,
            "ranks": server.ranks.saved() if server.ranks else None,
        }
        arrays: dict[str, Any] = {}
        header = {"kind": _KIND, "version": _VERSION, "saved": _packed(saved, arrays)}
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        temporary = self._folder / _TEMPORARY
        with _file_errors(temporary):
            try:
                with temporary.open("wb") as file:
                    np.savez(file, **arrays)
                    file.flush()
                    os.fsync(file.fileno())
                temporary.replace(self._folder / _FILE)
            finally:
                temporary.unlink(missing_ok=True)
            os.fsync(self._descriptor)
