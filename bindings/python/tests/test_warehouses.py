"""Folders as Spark, DuckDB, Polars and PyArrow write them, and results as they read them."""

import os
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import aggplan
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.filterwarnings("error::aggplan.JobWarning")

SUMS = aggplan.Program("input X: stack\ninput by: per_row\noutput result = sum(X, by = by)")
ROWS = 3000
KEYS = {
    "site": pa.array(["a/b", "x=y", "two words", "50%", "1+1", "café", None]),
    "year": pa.array([2023, 2024, None]),
    "day": pa.array([date(1969, 12, 31), date(2024, 2, 29)]),
    "name": pa.array(["a,b", "plain", 'say "hi"', "back\\slash", "a,\\", None]),
    "small": pa.array([-3, 100, None], pa.int16()),
    "at": pa.array([datetime(2024, 3, 1, tzinfo=UTC) + timedelta(0, 0, 7 * n) for n in range(3)]),
    "local": pa.array([datetime(1960, 1, 1, 12), None], pa.timestamp("ms")),
    "price": pa.array([Decimal("1.50"), Decimal("-0.07"), None], pa.decimal128(7, 2)),
    "long": pa.array([Decimal(10**25), Decimal(-1)], pa.decimal128(30, 4)),
    "flag": pa.array([True, False, None]),
}
PARTITIONS = ["site", "year", "day"]


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    columns = {name: it.take(random.integers(0, len(it), ROWS)) for name, it in KEYS.items()}
    columns["v"] = pa.array(random.integers(-999, 999, ROWS) / 8, mask=random.random(ROWS) < 0.1)
    table = pa.table(columns)
    pq.write_table(table, "rows.parquet")
    return table


def by_spark(spark, options):
    frame = spark.read.parquet("file://" + os.path.abspath("rows.parquet")).repartition(2)
    frame.write.partitionBy(PARTITIONS).save("file://" + os.path.abspath("data"), **options)


def by_duckdb(_, options):
    partitions = ", ".join(PARTITIONS)
    duckdb.sql(f"copy 'rows.parquet' to 'data' ({options}, partition_by ({partitions}))")


def by_polars(_, options):
    pl.read_parquet("rows.parquet").write_parquet("data", partition_by=PARTITIONS, **options)


def by_pyarrow(_, options):
    rows = pq.read_table("rows.parquet")
    ds.write_dataset(rows, "data", partitioning=PARTITIONS, partitioning_flavor="hive", **options)


WRITERS = {
    "spark": (by_spark, {"format": "parquet"}),
    "spark-csv": (by_spark, {"format": "csv", "header": True, "compression": "gzip"}),
    "duckdb": (by_duckdb, "format parquet"),
    "duckdb-v2": (by_duckdb, "format parquet, parquet_version v2, write_partition_columns"),
    "duckdb-csv": (by_duckdb, "format csv, compression zstd"),
    "polars": (by_polars, {}),
    "pyarrow": (by_pyarrow, {"format": "parquet"}),
    "pyarrow-csv": (by_pyarrow, {"format": "csv"}),
}


def sums(stack, keys):
    by = ",".join(f"@{key}" for key in keys)
    aggplan.run(SUMS, stack, inputs={"by": by}, columns=["v"], output="out.parquet")
    return pq.read_table("out.parquet")


def as_groups(table):
    return {tuple(row.values())[:-1]: row["v"] for row in table.to_pylist()}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_gives_the_answer_of_duckdb(spark, rows, writer):
    write, options = WRITERS[writer]
    write(spark, options)
    # In a CSV only the partitions have types.
    others = ["name"] if writer.endswith("csv") else ["name", "small", "price", "long", "flag"]
    for keys in [PARTITIONS, *([key] for key in PARTITIONS + others)]:
        expected = duckdb.sql(f"select {', '.join(keys)}, sum(v) as v from rows group by all")
        expected = as_groups(expected.to_arrow_table())
        if writer.endswith("csv") and keys == ["name"]:
            expected[("",)] = expected.pop((None,))
        assert as_groups(sums("data", keys)) == expected


def test_all_four_read_a_result_with_keys_of_every_type(spark, rows):
    found = sums("rows.parquet", KEYS)
    assert found.schema == rows.schema
    expected = as_groups(
        duckdb.sql(
            "select * exclude v, coalesce(sum(v), 0) as v from rows group by all"
        ).to_arrow_table()
    )
    readings = [
        found,
        duckdb.sql("from 'out.parquet'").to_arrow_table(),
        pl.read_parquet("out.parquet").to_arrow(),
        spark.read.parquet("file://" + os.path.abspath("out.parquet")).toArrow(),
    ]
    for reading in readings:
        assert as_groups(reading) == expected


def test_a_timestamp_of_spark_goes_back_to_spark(spark, rows):
    by_spark(spark, {"format": "parquet"})
    found = sums("data", ["at"])
    again = spark.read.parquet("file://" + os.path.abspath("out.parquet")).toArrow()
    assert as_groups(again) == as_groups(found)
    assert sorted(found["at"].cast(KEYS["at"].type).to_pylist()) == KEYS["at"].to_pylist()


def test_the_keys_of_a_frame_keep_their_kinds(rows):
    assert as_groups(sums(rows, KEYS)) == as_groups(sums("rows.parquet", KEYS))
