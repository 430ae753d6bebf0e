"""Programs, plans, rows that arrive, and the command."""

import doctest
import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aggplan
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parents[3]
SPREAD = (
    "input X: stack\nparam times = 1\noutput spread = times * (max(X) - min(X))\noutput n = rows(X)"
)


def test_a_program_is_text_or_a_file():
    Path("spread.agg").write_text(SPREAD)
    program = aggplan.Program(SPREAD)
    assert (program.inputs, program.outputs) == (
        {"X": "stack"},
        {"spread": "per_column", "n": "scalar"},
    )
    for given in (program, pickle.loads(pickle.dumps(program)), "spread.agg", Path("spread.agg")):
        out = aggplan.run(given, np.array([[1.0], [4]]), params={"times": np.float32(2)})
        assert out["spread"].tolist() == [6] and out["n"] == 2


def test_each_error_has_its_class():
    with pytest.raises(aggplan.ProgramError, match="median"):
        aggplan.Program("input X: stack\noutput result = medain(X)")
    with pytest.raises(aggplan.InputError, match="Program"):
        aggplan.run(SPREAD, np.ones((1, 1)))
    with pytest.raises(aggplan.FileError):
        aggplan.run("mean", np.ones((1, 1)), output="no/such/folder.npy")
    with pytest.raises(aggplan.BudgetError) as refusal:
        aggplan.run("median", np.ones((100, 1000)), memory=1000)
    least = pickle.loads(pickle.dumps(refusal.value)).least_bytes
    assert aggplan.run("median", np.ones((100, 1000)), memory=least)["result"].sum() == 1000


def test_a_row_that_is_dropped_is_a_warning():
    with pytest.warns(aggplan.JobWarning) as caught:
        out = aggplan.run("mean", [np.array([1.0]), np.array([np.inf])], non_finite="drop")
    assert out["result"] == 1 and out.report["dropped"] == ["row 1"]
    assert caught[0].filename == __file__
    assert pickle.loads(pickle.dumps(out)).report == out.report


def test_a_plan_explains_itself_and_can_be_pinned(normal):
    x = normal(9, 1000)
    plan = aggplan.optimize("median", x, constrain={"sweep": "columns"}, save_plan="plan.json")
    assert "by columns" in str(plan) and len(plan.explain(why=True)) > len(plan.explain())
    assert json.loads(plan.explain("json"))["passes"][0]["sweep"] == "columns"
    assert plan.explain("dot").startswith("digraph")
    assert_array_equal(aggplan.run("median", x, plan="plan.json")["result"], plan.run()["result"])


@pytest.mark.filterwarnings("ignore::aggplan.JobWarning")
def test_a_state_folder_is_free_after_each_call():
    def step(update):
        return aggplan.run("fedavgm", [update], inputs={"base": 0}, state="server")

    assert step({"w": np.ones(1)})["result"]["w"] == 1
    with pytest.raises(aggplan.NonFiniteError) as kept_traceback:
        step({"w": np.array([np.nan])})
    assert step({"w": np.ones(1)})["result"]["w"] == 1.9 and kept_traceback


def test_an_iterator_is_read_once_and_spilled_if_need_be(normal):
    x, weights = normal(40, 50_000), np.arange(40)
    plan = aggplan.optimize("median", (row for row in x), memory="8MiB")
    assert "on disk" in plan.explain()
    assert_array_equal(plan.run()["result"], np.median(x, axis=0))
    with pytest.raises(aggplan.InputError, match="only once"):
        plan.run()
    found = aggplan.run("mean", (row for row in x), inputs={"weights": weights})["result"]
    assert_allclose(found, np.average(x, axis=0, weights=weights), atol=1e-15)
    for count in (39, 41):
        with pytest.raises(aggplan.InputError, match="weights"):
            aggplan.run("mean", (row for row in x), inputs={"weights": np.ones(count)})


def test_an_iterator_may_reuse_its_buffer_and_its_error_reaches_the_caller():
    def rows(fails):
        row = np.zeros(2)
        for row[:] in range(5):
            yield row
        if fails:
            raise ConnectionError

    assert aggplan.run("median", rows(False))["result"].tolist() == [2, 2]
    with pytest.raises(ConnectionError):
        aggplan.run("median", rows(True), output="out.npy")
    assert not list(Path().iterdir())


def test_rows_arrive_from_many_threads_and_a_bad_one_changes_nothing(normal):
    x = normal(20, 1000)
    with aggplan.Arrivals("mean") as arrivals, ThreadPoolExecutor(4) as pool:
        with pytest.raises(aggplan.NonFiniteError, match="mallory"):
            arrivals.add({"w": np.array([np.nan])}, "mallory", weights=1)
        list(pool.map(lambda at: arrivals.add({"w": x[at]}, weights=at), range(20)))
        for row, values in [
            ({"w": x[0, 1:]}, {"weights": 1}),
            ({"w": x[0]}, {"weights": -1}),
            ({"w": x[0]}, {"weights": "heavy"}),
            ({"w": x[0]}, {}),
        ]:
            with pytest.raises(aggplan.InputError):
                arrivals.add(row, **values)
        assert "Pass 1" in arrivals.explain()
        found = arrivals.finish()["result"]["w"]
    assert_allclose(found, np.average(x, axis=0, weights=range(20)), atol=1e-14)
    with pytest.raises(aggplan.InputError, match="ended"):
        arrivals.add({"w": x[0]}, weights=1)


@pytest.mark.filterwarnings("ignore:the output `variance`")
def test_arrivals_by_key():
    with aggplan.Arrivals("stats") as arrivals:
        for site, value in [("b", 1.0), ("a", 2.0), ("b", 5.0)]:
            arrivals.add(np.array([value]), by=site)
        out = arrivals.finish()
    assert out.groups == {"by": ["b", "a"]} and out["mean"].tolist() == [[3], [2]]


def test_the_command_is_installed():
    np.save("x.npy", [[1.0], [3.0]])
    for command in ([Path(sys.executable).with_name("aggplan")], [sys.executable, "-m", "aggplan"]):
        printed = subprocess.check_output([*command, "run", "mean", "x.npy", "--json"])
        assert json.loads(printed) == {"result": [2]}
        codes = [
            subprocess.run([*command, *it], capture_output=True).returncode
            for it in (["run", "nothing"], ["-x"])
        ]
        assert codes == [1, 2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/tutorial-server.md"])
def test_the_manual(page):
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    failed, tried = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    )
    assert tried and not failed


def test_analyze_runs_the_job_and_measures_it(normal):
    plan = aggplan.optimize("median", normal(9, 50_000), threads=1)
    shown = json.loads(plan.explain("json", analyze=True))
    assert shown["passes"][0]["measured"]["runs"] == 1
    assert 8 * 50_000 <= shown["measured"]["peak_bytes"] <= shown["peak_bytes"] + 8 * 50_000
    assert "measured" not in json.loads(plan.explain("json"))
    assert "<svg" in plan.explain("html", analyze=True)


def test_an_error_says_what_it_is_about_and_advises_in_keywords(tmp_path):
    rows = [{"w": np.array([value])} for value in (1.0, 2.0, np.nan)]
    with pytest.raises(aggplan.NonFiniteError, match='; non_finite="drop" leaves') as raised:
        aggplan.run("mean", rows)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.input, error.row, error.tensor) == ("X", 2, "w")
        assert (error.column, error.option) == (None, "non_finite")

    (tmp_path / "in.csv").write_text("a,b\n1,2\n3,\n4,5\n")
    with pytest.raises(aggplan.InputError, match='; missing="drop" leaves') as raised:
        aggplan.run("geometric_median", tmp_path / "in.csv")
    assert (raised.value.line, raised.value.column, raised.value.option) == (3, "b", "missing")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memroy": 1}, "there is no option `memroy`; did you mean `memory`?"),
        ({"missing": "skip"}, '"skip" is not a value for `missing`; use error, drop'),
        ({"stack": True, "concat": True}, "stack=True cannot be used with concat=True"),
        ({"save_every": 2}, "another option needs `resume_dir`"),
        ({"memory": 1}, 'the least that would do is memory="'),
    ],
)
def test_no_message_names_a_flag(options, message):
    with pytest.raises(aggplan.Error, match=re.escape(message)):
        aggplan.run("mean", np.ones((2, 2)), **options)
