"""Each kind of stack gives the right values, in the structure that it came in."""

from collections import OrderedDict
from pathlib import Path

import aggplan
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.filterwarnings("ignore:the output `variance`")


def result(*arguments, **keywords):
    return aggplan.run(*arguments, **keywords)["result"]


LAYOUTS = {
    "row-major": lambda x: x,
    "column-major": np.asfortranarray,
    "strided": lambda x: x[::-1, ::2],
    "transposed": lambda x: x.transpose(1, 2, 0),
    "big-endian": lambda x: x.astype(">f8"),
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape),
    "one dimension": lambda x: x[:, 0, 0],
    "no columns": lambda x: x[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("given", [lambda x: x, list, iter], ids=["array", "list", "iterator"])
def test_any_layout(normal, layout, given):
    x = layout(normal(7, 6, 5))
    before = x.copy()
    found = result("median", given(x))
    assert found.shape == x.shape[1:]
    assert_array_equal(found, np.median(x, axis=0))
    assert_array_equal(x, before)


def test_rows_of_one_stack_may_differ_in_layout(normal):
    rows = [normal(3, 4), np.asfortranarray(normal(3, 4)), normal(4, 3).T, normal(6, 4)[::2]]
    assert_allclose(result("mean", rows), np.mean(rows, axis=0))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i8", "u8", ml_dtypes.bfloat16])
def test_rows_keep_their_dtype(dtype):
    found = result("mean", [np.full(3, value, dtype) for value in (1, 5)])
    assert found.dtype == dtype and found.tolist() == [3, 3, 3]


def test_large_integers_are_exact():
    assert result("sum", np.array([[2**62], [1]])).tolist() == [2**62 + 1]
    with pytest.raises(aggplan.RangeError):
        result("sum", [np.array([100], np.int8)] * 2)


def test_plain_numbers_are_not_rounded():
    assert result("mean", [[1, 2], [2, 2]]).tolist() == [1.5, 2]
    assert result("mean", iter([[1, 2], [2, 2]])).tolist() == [1.5, 2]
    assert result("mean", [1, 2], memory=1e9) == 1.5
    assert result("mean", [{"a": 1}, {"a": 2}, {"a": 1.5}]) == {"a": 1.5}


@pytest.mark.parametrize("given", [list, iter])
def test_containers_come_back_as_they_came(normal, given):
    layers = [[normal(at + 1) for at in range(12)] for _ in range(3)]
    expected = [np.mean(layer, axis=0) for layer in zip(*layers, strict=True)]
    for container in (list, tuple):
        found = result("mean", given(map(container, layers)))
        assert type(found) is container
        assert_allclose(np.concatenate(found), np.concatenate(expected))
    keys = ["z", 7, *"abcdefghij"]
    for container in (dict, OrderedDict):
        found = result("mean", given(container(zip(keys, row, strict=True)) for row in layers))
        assert type(found) is container and list(found) == keys
        assert_allclose(found[7], expected[1])


def test_other_inputs_have_the_structure_of_a_row(normal):
    base = [normal(2, 3), normal(4)]
    updates = [[it + step for it in base] for step in (1, 3)]
    inputs = {"base": base, "weights": np.array([3, 1])}
    out = aggplan.run("clipped_mean", updates, inputs=inputs, params={"bound": 100})
    assert_allclose(out["result"][0], base[0] + 1.5)
    assert_allclose(out["norms"], np.sqrt([10, 90]))


def test_a_result_is_writable_and_outlives_its_plan(normal):
    x = normal(3, 100_000)
    plan = aggplan.optimize("mean", x.copy())
    first, second = plan.run()["result"], plan.run()["result"]
    del plan
    first += 1
    assert_allclose(second, x.mean(axis=0), atol=1e-15)


def test_torch_tensors_come_back_as_such():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    models = [torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)) for _ in "abc"]
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        states = [model.to(dtype).state_dict() for model in models]
        for given in (states, iter(states)):
            found = result("median", given)
            assert found["0.weight"].dtype == dtype
            assert found["0.weight"].equal(
                torch.stack([it["0.weight"] for it in states]).median(0)[0]
            )
            models[0].load_state_dict(found)
    layers = result(
        "sum", [[it.T for it in model[0].parameters() if it.ndim == 2] for model in models]
    )
    assert isinstance(layers[0], torch.Tensor) and layers[0].shape == (3, 2)
    with pytest.raises(aggplan.InputError, match="meta"):
        result("mean", [torch.ones(2, device="meta")])


def test_paths_in_and_out(normal):
    x, paths = normal(3, 8, dtype=np.float32), [Path(f"-{at}.safetensors") for at in range(3)]
    for row, path in zip(x, paths, strict=True):
        save_file({"w": row}, path)
    for stack in (paths, list(map(str, paths)), Path().glob("*.safetensors")):
        assert_array_equal(result("median", stack)["w"], np.median(x, axis=0))
    arguments = {"inputs": {"base": paths[0]}, "params": {"bound": 0}}
    out = aggplan.run(
        "clipped_mean", paths, **arguments, output={"result": "a.safetensors", "norms": None}
    )
    assert list(out) == ["norms"] and out.report["bytes_read"] > 0
    assert_array_equal(load_file("a.safetensors")["w"], x[0])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "?"])
def test_sparse_matrices(normal, form, dtype):
    x = (3 * normal(50, 30) * (normal(50, 30) > 1)).astype(dtype)
    for kind in (scipy.sparse.csr_array, scipy.sparse.csr_matrix):
        assert_allclose(result("mean", kind(x).asformat(form)), x.mean(axis=0, dtype="f8"))
    assert_allclose(result("median", scipy.sparse.csr_array(x)), np.median(x.astype("f8"), axis=0))


def test_sparse_entries_may_repeat_and_come_in_any_order():
    x = scipy.sparse.csr_array(([1.0, 2, 4, 8], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    square = aggplan.Program("input X: stack\noutput result = sum(X * X)")
    assert result(square, x).tolist() == [4, 64, 25]
    assert x.indices.tolist() == [2, 0, 2, 1]
    x.indices[0] = 99
    with pytest.raises(aggplan.InputError):
        result("sum", x)


SALES = {"site": ["b", "a", "b", "a"], "n": [1, 2, 3, 6], "price": [1.0, None, 2.0, 4.0]}


def test_a_pandas_frame_by_groups():
    frame = pd.DataFrame(SALES)
    out = aggplan.run("stats", frame, inputs={"by": "@site"})
    pd.testing.assert_frame_equal(out["mean"], frame.groupby("site", sort=False).mean())
    assert out.groups == {"site": ["b", "a"]} and out.columns == ["n", "price"]
    assert result("median", frame, columns="n").to_dict() == {"n": 2.5}
    assert result("mean", frame[["n"]], inputs={"weights": frame["n"]})["n"] == 50 / 12
    with pytest.raises(aggplan.InputError, match="price"):
        result("geometric_median", frame)


def test_nullable_columns_and_other_libraries():
    for frame in (pd.DataFrame(SALES).convert_dtypes(), pl.DataFrame(SALES)):
        found = aggplan.run("stats", frame, inputs={"by": "@site"})["max"]
        assert type(found) is type(frame) and found["price"].to_list() == [2, 4]


@pytest.mark.parametrize(
    "keys", [[7, -2, 7], [2**62 + 1, 2**62, 2**62 + 1], [True, False, True], ["1", " B", "1"]]
)
def test_keys_keep_their_type(keys):
    x, frame = np.ones((3, 1)), pd.DataFrame({"x": 1.0, "by": keys})
    for stack, by in [(x, keys), (x, np.array(keys)), (iter(x), keys), (frame, "@by")]:
        groups = aggplan.run("stats", stack, inputs={"by": by}).groups
        assert repr(groups) == repr({"by": keys[:2]})


def test_any_hashable_value_is_a_key():
    out = aggplan.run("stats", np.array([[1.0], [2], [5]]), inputs={"by": [(0, 1), "x", (0, 1)]})
    assert out.groups == {"by": [(0, 1), "x"]} and out["mean"].tolist() == [[3], [2]]


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        ([], "no rows"),
        (iter([]), "no rows"),
        (np.ones((0, 3)), "no rows"),
        (None, "X"),
        (7, "int"),
        ({"w": np.ones(2)}, "dict"),
        ([[1, 2], [3]], "not an array"),
        ([np.ones(2), np.ones(3)], "shape"),
        ([[np.ones(2)], [np.ones(2), np.ones(2)]], '"1"'),
        ([{"a": np.ones(2)}, {"b": np.ones(2)}], '"a"'),
        ([{"a": "text"}], "dtype"),
        ([np.ones(2), None], "dtype"),
        (np.ones((2, 2), complex), "complex"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        (["a.npy", np.ones(2)], "mixed"),
        ("nowhere.npy", "nowhere.npy"),
        ([{"w": np.array([1, np.nan])}], "NaN"),
    ],
)
def test_a_bad_stack_is_named(stack, words):
    with pytest.raises(aggplan.Error, match=words):
        result("mean", stack)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"memroy": "1GiB"}, "memory"),
        ({"memory": "lots"}, "lots"),
        ({"threads": 0}, "threads"),
        ({"constrain": {"exec": "gpu"}}, "gpu"),
        ({"constrain": {"exec": "cluster"}}, "cluster"),
        ({"cluster": "spark"}, "Cluster"),
        ({"params": {"exactly": 1}}, "exact"),
        ({"params": [1]}, "dict"),
        ({"inputs": {"weight": [1, 2]}}, "weights"),
        ({"inputs": {"weights": [1, 2, 3]}}, "3"),
        ({"inputs": {"weights": [1, -2]}}, "negative"),
        ({"inputs": {"weights": object()}}, "object"),
        ({"output": 3}, "path"),
    ],
)
def test_a_bad_option_is_named(keywords, words):
    with pytest.raises(aggplan.InputError, match=words):
        result("mean", np.ones((2, 2)), **keywords)
