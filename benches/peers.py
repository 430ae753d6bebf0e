"""What a NumPy user would write to combine safetensors files of f32 in little memory."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

Values = NDArray[np.float32]
Peer = Callable[[Sequence[Path], Path, int], None]

# A width just off a power of two keeps NumPy's transposition from thrashing the cache.
SORTED_COLUMNS = 8208


def mean_by_tensor(paths: Sequence[Path], output: Path, _threads: int) -> None:
    """The usual script: one tensor of one file at a time, added in f64."""
    with ExitStack() as stack:
        files = [stack.enter_context(safe_open(path, "np")) for path in paths]
        names, result = files[0].keys(), {}
        for name in names:
            total = files[0].get_tensor(name).astype(np.float64)
            for file in files[1:]:
                total += file.get_tensor(name)
            result[name] = (total / len(files)).astype(np.float32)
    save_file(result, output)


def median_by_slices(paths: Sequence[Path], output: Path, _threads: int) -> None:
    """The usual script: a slice of one tensor from every file at a time, sorted."""
    with ExitStack() as stack:
        files = [stack.enter_context(safe_open(path, "np")) for path in paths]
        names, result = files[0].keys(), {}
        for name in names:
            slices = [file.get_slice(name) for file in files]
            (size,) = slices[0].get_shape()
            result[name] = np.empty(size, np.float32)
            for start in range(0, size, SORTED_COLUMNS):
                columns = slice(start, min(size, start + SORTED_COLUMNS))
                result[name][columns] = median_of_tile(np.stack([it[columns] for it in slices]))
    save_file(result, output)


def by_tiles(reduce: Callable[[Values], Values], columns: int) -> Peer:
    """A tuned script: every thread reads tiles of all files into a buffer that it reuses."""

    def peer(paths: Sequence[Path], output: Path, threads: int) -> None:
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("rb")) for path in paths]
            length = int.from_bytes(files[0].read(8), "little")
            header = json.loads(files[0].read(length))
            size = (paths[0].stat().st_size - 8 - length) // 4
            flat = np.empty(size, np.float32)

            def work(thread: int) -> None:
                buffer = np.empty((len(files), columns), np.float32)
                for start in range(thread * columns, size, threads * columns):
                    tile = buffer[:, : min(columns, size - start)]
                    for file, row in zip(files, tile, strict=True):
                        os.preadv(file.fileno(), [row.data], 8 + length + 4 * start)
                    flat[start : start + columns] = reduce(tile)

            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, range(threads)))
        places = {name: info["data_offsets"] for name, info in header.items()}
        save_file({name: flat[a // 4 : b // 4] for name, (a, b) in places.items()}, output)

    return peer


def mean_of_tile(tile: Values) -> Values:
    mean: NDArray[np.float64] = tile.mean(axis=0, dtype=np.float64)
    return mean.astype(np.float32)


def median_of_tile(tile: Values) -> Values:
    """Sorting the transposed tile is vectorized, and several times as fast as np.median."""
    columns = np.ascontiguousarray(tile.T)
    columns.sort(axis=1)
    low, high = columns[:, (len(tile) - 1) // 2], columns[:, len(tile) // 2]
    return ((low.astype(np.float64) + high) / 2).astype(np.float32)


def by_sorted_tiles(x: Values, ranks: slice, threads: int) -> Values:
    """The mean of some ranks of each column of an array in memory, on all threads."""
    result = np.empty(x.shape[1], np.float32)

    def work(start: int) -> None:
        columns = np.ascontiguousarray(x[:, start : start + SORTED_COLUMNS].T)
        columns.sort(axis=1)
        result[start : start + SORTED_COLUMNS] = columns[:, ranks].mean(axis=1)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(0, x.shape[1], SORTED_COLUMNS)))
    return result
