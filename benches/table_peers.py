"""The statistics of a file by one peer, in a process of its own so that its memory can be measured.

python table_peers.py PEER FILE RESULT [KEY] saves the seconds of the query and its means.
"""

import sys
import time
from typing import Any

import numpy as np


def by_duckdb(path: str, key: str | None) -> tuple[float, Any]:
    import duckdb

    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    functions = ("avg", "count", "var_samp", "min", "max")
    results = ", ".join(f"{function}(COLUMNS('^x'))" for function in functions)
    query = f"SELECT {results} FROM '{path}'" + (f" GROUP BY {key}" if key else "")
    start = time.perf_counter()
    rows = connection.execute(query).fetchall()
    return time.perf_counter() - start, rows


def by_polars(path: str, key: str | None) -> tuple[float, Any]:
    import polars as pl

    x = pl.col("^x.*$")
    parts = (x.mean(), x.count(), x.var(), x.min(), x.max())
    results = [part.name.suffix(f"_{index}") for index, part in enumerate(parts)]
    start = time.perf_counter()
    frame = pl.scan_csv(path) if path.endswith(".csv") else pl.scan_parquet(path)
    frame = frame.group_by(key).agg(results).drop(key) if key else frame.select(results)
    rows = frame.collect(engine="streaming").rows()
    return time.perf_counter() - start, rows


PEERS = {"DuckDB": by_duckdb, "Polars": by_polars}

if __name__ == "__main__":
    peer, path, result, *keys = sys.argv[1:]
    seconds, rows = PEERS[peer](path, keys[0] if keys else None)
    np.savez(result, seconds=seconds, means=np.array(rows)[:, : len(rows[0]) // 5])
