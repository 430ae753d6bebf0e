"""The labels of pandas count, or are refused. They are never passed over in silence."""

import aggplan
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

FRAME = pd.DataFrame({"a": [1.0, 2, 9], "b": [100.0, 200, 900]})
CHANGE = aggplan.Program("input X: stack\ninput base: per_column\noutput result = mean(X) - base")


def result(*arguments, **options):
    return aggplan.run(*arguments, **options)["result"]


def test_a_result_is_matched_to_the_columns_by_name():
    base = result("mean", FRAME)
    turned = FRAME[["b", "a"]]
    turned.to_csv("turned.csv", index=False)
    for stack in (turned, "turned.csv"):
        assert_array_equal(result(CHANGE, stack, inputs={"base": base}), [0, 0])
    assert_array_equal(result("mean", [base, base[::-1]]), [4, 400])
    start = [FRAME.iloc[0], FRAME.iloc[2]]
    labels = aggplan.run("kmeans", turned, inputs={"start": start}, params={"k": 2})["labels"]
    assert list(labels) == [0, 0, 1]


def test_a_result_has_the_labels_of_the_columns():
    frame = pd.DataFrame(FRAME.to_numpy(), columns=[7, 3])
    centered = frame - result("mean", frame)
    assert centered.sum().to_dict() == {7: 0, 3: 0}


def test_an_index_in_another_order_is_refused():
    weights = pd.Series([1, 0, 0])
    turned = FRAME[::-1]
    with pytest.raises(aggplan.InputError, match="`weights` has the frame's index"):
        result("mean", turned, inputs={"weights": weights})
    assert result("mean", turned, inputs={"weights": weights.loc[turned.index]})["a"] == 1
    assert result("mean", turned, inputs={"weights": weights.to_numpy()})["a"] == 9


def test_a_series_may_name_the_files():
    for name, value in {"ann": 1.0, "bob": 5.0}.items():
        np.savez(name, w=[value])
    files = ["ann.npz", "bob.npz"]
    weights = pd.Series({"bob.npz": 3, "ann": 1})
    assert result("mean", files, inputs={"weights": weights})["w"] == 4
    with pytest.raises(aggplan.InputError, match=r"must name ann\.npz once"):
        result("mean", files, inputs={"weights": pd.Series({"bob": 3, "eve": 1})})
    with pytest.raises(aggplan.InputError, match="only a CSV"):
        result("mean", files, inputs={"weights": weights}, sort=True)


def test_the_rows_of_a_graph_must_be_in_the_order_of_its_columns():
    links = [[0.0, 3, 1], [0, 0, 1], [0, 0, 0]]
    expected = result("pagerank", np.array(links))
    for nodes in (["a", "b", "c"], [10, 20, 30]):
        graph = pd.DataFrame(links, nodes, nodes)
        assert_array_equal(result("pagerank", graph), expected)
        with pytest.raises(aggplan.InputError, match="is row 1 and column 3"):
            result("pagerank", graph[::-1])
    # As many nodes start a link as end one, but they are not the same.
    with pytest.raises(aggplan.InputError, match='"b" is row 2 and column 1'):
        result("pagerank", pd.crosstab(pd.Series(["a", "b"]), pd.Series(["b", "c"])))
