"""Data frames keep their types, and only the columns that a job uses are looked at."""

import subprocess
import sys
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import aggplan
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.filterwarnings("error::aggplan.JobWarning")

TOKYO = ZoneInfo("Asia/Tokyo")
LONG = 2**60
SUMS = aggplan.Program("input X: stack\ninput by: per_row\noutput result = sum(X, by = by)")

LIBRARIES = {
    "pyarrow": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "reader": lambda table: table.to_reader(),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "duckdb": duckdb.from_arrow,
}
each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)

PAIRS = {
    "long": [LONG + 1, LONG + 2],
    "decimal": [Decimal(LONG + 1), Decimal(LONG + 2)],
    "cents": [Decimal("-0.05"), Decimal("1.50")],
    "float": [0.1, 1e300],
    "bool": [True, False],
    "text": ["", "a text of more than twelve bytes"],
    "bytes": [b"\xff", b"\xfe"],
    "date": [date(2024, 3, 1), date(1969, 12, 31)],
    "time": [time(1, 2, 3), time(1, 2, 3, 4)],
    "naive": [datetime(2024, 3, 1), datetime(2024, 3, 1, 0, 0, 0, 1)],
    "zoned": [datetime(2024, 3, 1, tzinfo=TOKYO), datetime(2024, 3, 2, tzinfo=TOKYO)],
}
each_pair = pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)


def by_key(frame, by="@k", **options):
    return aggplan.run(SUMS, frame, inputs={"by": by}, **options)


def total(frame, **options):
    found = aggplan.run("sum", frame, **options)["result"]
    if isinstance(found, pd.Series):
        return found.to_dict()
    return pa.table(found).to_pylist()[0]


def as_arrow(frame):
    return pa.table(frame.reset_index() if isinstance(frame, pd.DataFrame) else frame)


def keyed(keys):
    return {"k": keys, "v": [1.0, 10, 100, 1000, 10_000]}


def with_nulls(pair):
    return [pair[0], None, pair[1], None, pair[0]]


@each_library
@each_pair
def test_keys_come_back_in_their_type(make, pair):
    table = pa.table(keyed(with_nulls(pair)))
    out = by_key(make(table))
    found = as_arrow(out["result"])
    assert found.to_pydict() == {"k": [pair[0], None, pair[1]], "v": [10_001, 1010, 100]}
    assert found["k"].type == pa.table(make(table))["k"].type
    assert out.groups == {"k": [pair[0], None, pair[1]]}


@each_library
def test_a_list_is_one_more_column_of_keys(make):
    table = pa.table(keyed([7, None, 8, None, 7]))
    out = aggplan.run("quantile", make(table), inputs={"by": "@k"}, params={"q": [0, 1]})
    assert as_arrow(out["result"]).to_pydict() == {
        "k": [7, 7, None, None, 8, 8],
        "q": [0, 1] * 3,
        "v": [1, 10_000, 10, 1000, 100, 100],
    }
    assert out.groups == {"k": [7, None, 8]}
    of_all = aggplan.run("quantile", make(table.select(["v"])), params={"q": [0.5]})["result"]
    assert as_arrow(of_all).to_pydict() == {"q": [0.5], "v": [100]}


@each_pair
@pytest.mark.parametrize("dtype", [object, "category", "nullable"])
def test_keys_in_the_dtypes_of_pandas(pair, dtype):
    keys = pd.Series(with_nulls(pair), dtype=object)
    keys = pd.Series(pd.array(with_nulls(pair))) if dtype == "nullable" else keys.astype(dtype)
    out = by_key(pd.DataFrame(keyed(keys)))
    assert out["result"]["v"].tolist() == [10_001, 1010, 100]
    assert out["result"].index.dtype == keys.dtype
    assert out.groups == {"k": [pair[0], None, pair[1]]}


@each_pair
@pytest.mark.parametrize("column", [list, pa.array, pl.Series, pd.array])
def test_keys_beside_an_array_keep_their_values(pair, column):
    out = by_key(np.array(keyed(None)["v"])[:, None], by=column(with_nulls(pair)))
    assert out["result"].tolist() == [[10_001], [1010], [100]]
    assert out.groups == {"by": [pair[0], None, pair[1]]}


LAYOUTS = {
    "dictionary": lambda keys: pa.array(keys).dictionary_encode(),
    "null in the dictionary": lambda keys: pa.array(keys).dictionary_encode("encode"),
    "a dictionary for each chunk": lambda keys: pa.chunked_array(
        pa.array(part, pa.string()).dictionary_encode() for part in (keys[:2], [], keys[2:])
    ),
    "sliced": lambda keys: pa.array(["x", None, "y", *keys, "z"])[3:-1],
    "large": lambda keys: pa.array(keys, pa.large_string()),
    "views": lambda keys: pa.array(keys, pa.string_view()),
    "runs": lambda keys: pa.compute.run_end_encode(pa.array([keys[0], *keys]))[1:],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_of_arrow(layout):
    pytest.importorskip("pyarrow.compute")
    keys = layout(with_nulls(PAIRS["text"]))
    found = by_key(pa.table(keyed(keys)))["result"]
    assert found.to_pydict() == {"k": ["", None, PAIRS["text"][1]], "v": [10_001, 1010, 100]}
    assert found["k"].type == keys.type


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(with_nulls([2**64 - 1, 2**64 - 2]), pa.uint64()),
        pa.array(with_nulls([1, 2]), pa.timestamp("ns", "UTC")),
        pa.array(with_nulls([timedelta(1), timedelta(0, 0, -1)])),
        pa.array(with_nulls(PAIRS["cents"]), pa.decimal256(50, 2)),
        pa.array(with_nulls(PAIRS["cents"]), pa.decimal32(5, 2)),
        pa.array(with_nulls(PAIRS["date"]), pa.date64()),
        pa.array(with_nulls([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes]), pa.uuid()),
    ],
    ids=lambda keys: str(keys.type),
)
def test_rarer_types_of_keys(keys):
    found = by_key(pa.table(keyed(keys)))["result"]
    assert found["k"].combine_chunks() == keys[:3]
    assert found["v"].to_pylist() == [10_001, 1010, 100]


def test_several_keys_and_an_index_of_pandas():
    frame = pd.DataFrame({"a": [7, 7, 8, 7], "b": ["x", None, "x", "x"], "v": [1.0, 2, 4, 8]})
    expected = frame.groupby(["a", "b"], sort=False, dropna=False).sum().reset_index()
    for given in (frame, frame.set_index("a"), frame.set_index(["b", "a"])):
        pd.testing.assert_frame_equal(by_key(given, "@a,@b")["result"].reset_index(), expected)
    assert total(frame.set_index("a")) == {"v": 15}
    assert total(pa.Table.from_pandas(frame.set_index("a"))) == {"v": 15}


@each_library
def test_two_forms_of_a_letter_are_one_key(make):
    out = by_key(make(pa.table({"k": ["cafe\u0301", "caf\u00e9"], "v": [1, 2]})))
    assert as_arrow(out["result"]).to_pydict() == {"k": ["cafe\u0301"], "v": [3]}


def test_listed_keys_are_composed_and_written_as_themselves():
    x = np.array([[1.0], [2], [4], [8], [16]])
    keys = ["caf\u00e9", "cafe\u0301", None, "", date(2024, 3, 1)]
    for stack in (x, iter(x)):
        by_key(stack, keys, output="sums.csv")
        lines = Path("sums.csv").read_text().splitlines()
        assert lines[1:] == ["caf\u00e9,3.0", ",4.0", '"",8.0', "2024-03-01,16.0"]
    assert by_key(x[:2], [1, "1"]).groups == {"by": [1, "1"]}


@each_library
def test_unused_columns_are_no_obstacle(make):
    table = pa.table({"s": [{"a": 1}, {"a": 2}], "v": [1, 2], "l": [[1, 2], [3, 4]]})
    assert total(make(table)) == {"v": 3}
    with pytest.raises(aggplan.InputError, match='"l" holds lists'):
        by_key(make(table), "@l")


def test_unused_objects_are_no_obstacle():
    odd = [object(), {"a": 1}]
    frame = pd.DataFrame({"o": odd, "v": [1, 2], "c": [1j, 2], "t": ["a", 1]})
    assert total(pd.concat([frame, frame[["t"]]], axis=1)) == {"v": 3}
    assert total(pl.DataFrame({"o": pl.Series(odd, dtype=pl.Object), "v": [1, 2]})) == {"v": 3}
    with pytest.raises(aggplan.InputError, match="'o' holds lists"):
        by_key(frame, "@o")
    query = duckdb.sql("SELECT range AS v, error('it was computed') :: TEXT AS e FROM range(3)")
    assert total(query) == {"v": 3}


@each_library
def test_numbers_of_any_type_with_nulls(make):
    types = [pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.uint64(), pa.float32()]
    columns = {str(it): pa.array([9, 1, None, 2], it) for it in [*types, pa.float64()]}
    columns["decimal"] = pa.array([Decimal(9), Decimal("0.5"), None, Decimal("2.25")])
    table = pa.table(columns)
    assert total(make(pa.concat_tables([table[1:], table[2:]]))) == dict.fromkeys(columns, 5)


def test_numbers_in_the_dtypes_of_pandas():
    columns = {it: pd.Series([1, None, 2], dtype=it) for it in ["f4", "Int8", "object", "category"]}
    columns["decimal"] = pd.Series([Decimal("0.5"), None, Decimal("2.5")])
    columns["sparse"] = pd.Series(pd.arrays.SparseArray([1, np.nan, 2]))
    assert total(pd.DataFrame(columns)) == dict.fromkeys(columns, 3)
    assert total(pd.DataFrame({"mask": np.array([255, 0, 1], np.uint8).view(bool)})) == {"mask": 2}


@each_library
def test_a_nan_in_arrow_is_no_null(make):
    table = pa.table({"v": [1.0, None, np.nan]})
    with pytest.raises(aggplan.NonFiniteError, match='row 2, column "v"'):
        total(make(table))
    assert total(table.to_pandas()) == {"v": 1}


LONG_COLUMN = [1, 2**53 + 1, -(2**53)]
LONG_FRAMES = {
    **{name: lambda it=it: it(pa.table({"n": LONG_COLUMN})) for name, it in LIBRARIES.items()},
    **{
        dtype: lambda it=dtype: pd.DataFrame({"n": LONG_COLUMN}, dtype=it)
        for dtype in ("int64", "Int64", "object", "category")
    },
    "decimal": lambda: pa.table({"n": pa.array(LONG_COLUMN, pa.decimal128(30, 2))}),
    "Int128": lambda: pl.DataFrame({"n": pl.Series(LONG_COLUMN, dtype=pl.Int128)}),
}


@pytest.mark.parametrize("frame", LONG_FRAMES.values(), ids=LONG_FRAMES)
def test_a_long_integer_is_never_rounded_in_silence(frame):
    with pytest.raises(aggplan.InputError, match='row 1, column "n".*9007199254740993'):
        total(frame(), params={"exact": True})
    with pytest.warns(aggplan.JobWarning, match='rounded.*"n"'):
        total(frame())


NOONS = pd.to_datetime(["2024-01-01 12:00", None, "1924-07-01 12:00", "2024-01-01 12:00"])
PANDAS_KEYS = {
    "timestamps": NOONS,
    "seconds": NOONS.as_unit("s"),
    "instants": NOONS.tz_localize("Europe/Berlin"),
    "datetimes": pd.Series(NOONS.to_pydatetime(), dtype=object),
    "dates": NOONS.date,
    "times": [time(1, 2, 3, 4), None, time(0), time(1, 2, 3, 4)],
    "durations": NOONS - NOONS[0],
    "booleans": [True, None, False, True],
    "decimals": [Decimal("1.50"), None, Decimal(f"-{'9' * 30}.125"), Decimal("1.5")],
    "integer categories": pd.Categorical([7, None, 1, 7]),
    "float categories": pd.Categorical([0.5, None, 1, 0.5]),
}


@pytest.mark.parametrize("keys", PANDAS_KEYS.values(), ids=PANDAS_KEYS)
def test_the_keys_of_pandas_go_to_parquet_as_those_of_arrow_do(keys):
    frame = pd.DataFrame({"k": keys, "v": [1.0, 2, 4, 8]})

    def written(rows):
        aggplan.run("sum", rows, inputs={"by": "@k"}, output="sums.parquet")
        return pq.read_table("sums.parquet")

    assert written(frame) == written(pa.table(frame))
    assert written(frame)["v"].to_pylist() == [9, 2, 4]


def test_any_byte_but_zero_is_true_in_a_bool8():
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 1, 7, -1], pa.int8()))
    assert total(pa.table({"flag": flags})) == {"flag": 3}


def test_unsigned_integers_of_128_bits_are_data():
    frame = pl.DataFrame({"small": ["1", "2"], "large": ["0", str(2**127)]}).cast(pl.UInt128)
    with pytest.warns(aggplan.JobWarning, match='rounded.*"large"'):
        assert total(frame) == {"small": 3, "large": 2.0**127}


def test_a_frame_that_is_elsewhere_is_refused():
    with pytest.raises(aggplan.InputError, match=r"LazyFrame.*collect\(\)"):
        total(pl.LazyFrame({"v": [1]}))
    with pytest.raises(aggplan.InputError, match="cannot be read.*broken"):
        total(duckdb.sql("SELECT error('broken') :: INT AS v FROM range(3)"))


def test_a_plan_sees_its_inputs_as_they_are_now():
    frame = pd.DataFrame({"v": [0.0, 10], "w": pd.array([1, 0])})
    plan = aggplan.optimize("mean", frame, inputs={"weights": "@w"})
    assert plan.run()["result"]["v"] == 0
    frame.loc[:, "v"] = [100.0, 200]
    frame["w"] = [1, 9]
    assert plan.run()["result"]["v"] == 190

    x = np.array([[0.0], [10]])
    for weights in ([1, 0], np.array([[1.0, 0], [0, 0]])[:, 0]):
        plan = aggplan.optimize("mean", x, inputs={"weights": weights})
        x[:, 0] = (100, 200)
        weights[:] = (1, 9)
        assert plan.run()["result"] == [190]

    plan = aggplan.optimize("sum", pa.table({"v": [1, 2]}).to_reader())
    assert [plan.run()["result"]["v"][0].as_py() for _ in range(2)] == [3, 3]


WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None
from datetime import date
from decimal import Decimal
import aggplan, duckdb, pandas as pd, polars as pl

def groups(frame):
    return aggplan.run("stats", frame, inputs={"by": "@k"}, output={"mean": None}).groups["k"]

zoned = pd.Timestamp("2024-03-01", tz="Asia/Tokyo")
for keys in ([2**60 + 1, 2**60 + 2, None], ["", None], [Decimal("1.5")], [zoned, None]):
    assert groups(pd.DataFrame({"k": pd.array(keys), "v": 1})) == keys
    assert groups(pl.DataFrame({"k": keys, "v": 1})) == keys
query = duckdb.sql("FROM (VALUES (DATE '2024-03-01', 1), (NULL, 2)) t(k, v)")
assert groups(query) == [date(2024, 3, 1), None]
assert aggplan.run("sum", query)["result"]["v"].tolist() == [3]
"""


def test_without_pyarrow():
    subprocess.run([sys.executable, "-c", WITHOUT_PYARROW], check=True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_is_one_tensor(frame):
    outputs = aggplan.run("compare", frame({"a": [3.0, 1.0], "b": [4.0, 0.0]}), inputs={"base": 1})
    assert outputs["distance"] == pytest.approx([13**0.5, 1])
