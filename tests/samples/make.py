"""Writes the samples of binary formats with their own libraries. The values are made up.

It needs numpy, scipy, safetensors, pandas, pyarrow and duckdb. Files that exist are left alone.
"""

import io
import struct
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.sparse


def write(name, save):
    path = Path(__file__).parent / name
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        save(path)


def field(number, *parts):
    body = b"".join(parts)
    return bytes([number << 3 | 2, len(body)]) + body


def feature(name, *lists):
    return field(1, field(1, name), field(2, *(field(kind, field(1, it)) for kind, it in lists)))


def record(*features):
    """Without its checksums, which the tests put in."""
    example = field(1, *features)
    return struct.pack("<QI", len(example), 0) + example + bytes(4)


def bzip2(path):
    npy = io.BytesIO()
    np.save(npy, X)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("w.npy", npy.getvalue())


X = np.array([[1.5, 0, 3], [0, -2, 4], [7, 0, 0], [1, 1, 1]], np.float32)
MODEL = {"w": X, "h": X[0].astype(np.float16), "steps": np.array(7)}
write("npy/plain.npy", lambda it: np.save(it, X))
write("npy/fortran.npy", lambda it: np.save(it, np.asfortranarray(X.astype(">f8"))))
write(
    "safetensors/mixed.safetensors", lambda it: safetensors.numpy.save_file(MODEL, it, {"a": "b"})
)
FACTORS = {"q.lora_A.weight": np.ones((1, 2), "f4"), "q.lora_B.weight": np.ones((3, 1), "f4")}
CONFIG = b'{"r": 2, "lora_alpha": 4, "rank_pattern": {"^q": 1}, "alpha_pattern": {"k|q": 3}}'
write("adapter/plain", lambda it: it.write_bytes(CONFIG + b"\0" + safetensors.numpy.save(FACTORS)))
write("npz/stored.npz", lambda it: np.savez(it, **MODEL))
write("npz/deflated.npz", lambda it: np.savez_compressed(it, **MODEL))
write("npz/bzip2.npz", bzip2)
for kind in ("csr", "csc", "coo"):
    matrix = scipy.sparse.coo_array(X).asformat(kind)
    write(f"npz/{kind}.npz", lambda it, m=matrix, k=kind: scipy.sparse.save_npz(it, m, k == "csr"))

shape = field(2, field(1, b"\x02"))
report = b"FCv1\x01w" + field(1, b"\x08\x01", shape, field(4, X[0, :2].tobytes()))[1:] + bytes(4)
write("fcv1/floats.fcv1", lambda it: it.write_bytes(report))
FLOATS, KEY = (2, X[0].tobytes()), feature(b"k", (1, b"a"))
records = record(KEY, feature(b"x", FLOATS)) + record(KEY, feature(b"n", (3, b"\x07")))
write("tfrecord/plain.tfrecord", lambda it: it.write_bytes(records))
twice = record(KEY, feature(b"k", (1, b"b")), feature(b"x", FLOATS, (3, b"\x07")))
write("tfrecord/replaced.tfrecord", lambda it: it.write_bytes(twice))

TABLE = pa.table({"k": ["a", "bb", None] * 50, "v": [1.5, None, 3] * 50, "n": [1, 2, 3] * 50})
SMALL = {"write_statistics": False, "store_schema": False}
for codec in ("none", "snappy", "zstd", "gzip"):
    write(
        f"parquet/{codec}.parquet",
        lambda it, c=codec: pq.write_table(TABLE, it, compression=c, row_group_size=90, **SMALL),
    )
for version, text in (("1.0", "DELTA_LENGTH_BYTE_ARRAY"), ("2.0", "DELTA_BYTE_ARRAY")):
    encodings = {"k": text, "v": "BYTE_STREAM_SPLIT", "n": "DELTA_BINARY_PACKED"}
    options = {"use_dictionary": False, "column_encoding": encodings, "compression": "none"}
    write(
        f"parquet/delta{version[0]}.parquet",
        lambda it, v=version, o=options: pq.write_table(
            TABLE, it, data_page_version=v, **o, **SMALL
        ),
    )
frame = pd.DataFrame({"id": [5, 9], "v": [1.0, 3.0], "wait": pd.to_timedelta([1, 2], "s")})
write("parquet/pandas.parquet", frame.set_index("id").to_parquet)
types = {
    "k": pa.array([uuid.UUID(int=1).bytes] * 2, pa.uuid()),
    "price": pa.array([Decimal("0.07")] * 2, pa.decimal128(38, 30)),
    "wide": pa.array([Decimal(2**60), Decimal(2**60 + 1)], pa.decimal256(60, 2)),
    "single": pa.array([0.1, 0.1], pa.float32()),
    "day": pa.array([0, 2**31 - 1], pa.date32()),
    "nothing": pa.nulls(2),
}
write("parquet/types.parquet", lambda it: pq.write_table(pa.table(types), it, **SMALL))
write("parquet/duckdb.parquet", lambda it: duckdb.from_arrow(TABLE).write_parquet(str(it)))
