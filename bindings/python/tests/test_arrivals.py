"""Rows that come one at a time, as a server of one's own would add them."""

import subprocess
import sys

import aggplan
import numpy as np
import pytest


@pytest.mark.parametrize("recipe", ["mean", "median"])
def test_a_name_is_counted_once(recipe):
    with aggplan.Arrivals(recipe) as arrivals:
        with pytest.raises(aggplan.NonFiniteError):
            arrivals.add(np.array([np.nan]), "eve")
        arrivals.add(np.array([3.0]), "eve")
        # No name that is made up for a row can clash with a client's.
        arrivals.add(np.array([1.0]), "row 3")
        arrivals.add(np.array([2.0]))
        for _ in range(2):
            with pytest.raises(aggplan.InputError, match="eve.*already"):
                arrivals.add(np.array([100.0]), "eve")
        assert arrivals.finish()["result"] == 2


def test_a_client_that_is_left_out_counts_as_one_of_the_faulty():
    with aggplan.Arrivals("krum", params={"faulty": 1}) as arrivals:
        arrivals.leave_out("eve")
        for value in (1.0, 2.0, 2.5, 9.0):
            arrivals.add(np.array([value]))
        with pytest.warns(aggplan.JobWarning, match="eve"):
            assert arrivals.finish()["result"] == 2


@pytest.mark.parametrize(
    "keywords, word",
    [
        ({}, "faulty"),
        ({"params": {"faulty": -1}}, "faulty"),
        ({"params": {"faulty": 1, "kep_count": 2}}, "kep_count"),
        ({"params": {"faulty": 1}, "memroy": "1GiB"}, "memroy"),
        ({"params": {"faulty": 1}, "save_plan": "plan.json"}, "save_plan"),
    ],
)
def test_the_jobs_mistakes_are_raised_before_any_row(keywords, word):
    with pytest.raises(aggplan.InputError, match=word):
        aggplan.Arrivals("krum", **keywords)


def test_a_row_in_fortran_order_keeps_its_values(normal):
    row = np.asfortranarray(normal(300, 500))
    with aggplan.Arrivals("mean") as arrivals:
        arrivals.add(row)
        assert np.array_equal(arrivals.finish()["result"], row)


GROWTH = """
import sys, aggplan, numpy as np

def kib(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0])

row = np.ones((2500, 5000), np.float32, order=sys.argv[2])
before = kib("VmRSS")
with aggplan.Arrivals(sys.argv[1], memory="256MiB") as arrivals:
    for _ in range(4):
        arrivals.add(row)
    result = arrivals.finish()["result"]
print((kib("VmHWM") - before) >> 10, result.min(), result.max())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("order", "CF")
def test_the_copy_of_a_row_counts_against_the_budget(order):
    printed = subprocess.check_output([sys.executable, "-c", GROWTH, "mean", order], text=True)
    mib, least, greatest = printed.split()
    assert int(mib) <= 256 and least == greatest == "1.0"
