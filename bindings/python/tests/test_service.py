"""Plans that run on other inputs, a shared runtime, and errors to match on."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import aggplan
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from aggplan._round import Round
from aggplan._server import Server
from safetensors.numpy import save_file


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_threads_run_one_plan_on_any_number_of_rows():
    plan = aggplan.optimize("mean", normal(4, 30), inputs={"weights": np.ones(4)})

    def check(count):
        x, weights = normal(count, 30), np.arange(1.0, count + 1)
        for rows, given in [(x, weights), (list(x), weights.tolist())]:
            result = plan.run(rows, inputs={"weights": given})["result"]
            np.testing.assert_allclose(result, np.average(x, 0, weights))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, [1, 4, 700, 5] * 10))
    np.testing.assert_allclose(plan.run(2 * normal(4, 30))["result"], 2 * normal(4, 30).mean(0))
    np.testing.assert_allclose(plan.run(inputs={"weights": 2})["result"], normal(4, 30).mean(0))
    with pytest.raises(aggplan.InputError, match="weights"):
        plan.run(normal(5, 30))


def test_a_plan_runs_on_other_files_frames_and_sparse_rows(tmp_path):
    paths = [tmp_path / f"{value}.safetensors" for value in range(4)]
    for value, path in enumerate(paths):
        save_file({"w": np.full(2, value, np.float32)}, path)
    plan = aggplan.optimize("mean", paths[:2])
    assert plan.run(paths[1:])["result"]["w"].tolist() == [2, 2]
    assert plan.run([{"w": np.ones(2, np.float32)}])["result"]["w"].tolist() == [1, 1]

    plan = aggplan.optimize("sum", pd.DataFrame({"k": ["a"], "v": [1.0]}), inputs={"by": "@k"})
    sums = plan.run(pd.DataFrame({"k": ["x", "y", "x"], "v": [1.0, 2, 3]}))["result"]
    assert sums["v"].to_dict() == {"x": 4, "y": 2}
    with pytest.raises(aggplan.InputError, match='"v" is missing'):
        plan.run(pd.DataFrame({"k": ["x"], "u": [1.0]}))

    plan = aggplan.optimize("sum", scipy.sparse.eye_array(3))
    assert plan.run(2 * scipy.sparse.eye_array(2, 3))["result"].tolist() == [2, 2, 0]


def test_a_snapshot_has_no_estimates():
    plan = aggplan.optimize("median", normal(5, 100))
    assert plan.explain("snapshot").startswith("Input X [5 rows x 100 columns]\nPass 1: ")
    assert json.loads(plan.explain("snapshot-json"))["operations"][0]["kind"] == "pass"


def test_jobs_share_a_runtime():
    runtime = aggplan.Runtime(memory="8MiB", threads=2)
    row = np.ones(200_000)
    with aggplan.Arrivals("mean", runtime=runtime, job_name="round") as arrivals:
        arrivals.add(row)
        status = runtime.status()
        assert [it.job for it in status.running] == ["round"] and status.reserved_bytes > 1 << 20
        assert aggplan.run("sum", np.ones((2, 2)), runtime=runtime, memory="1MiB", max_wait=0)
        with pytest.raises(aggplan.WaitTimeoutError):
            aggplan.Arrivals("mean", runtime=runtime, max_wait=0.01).add(np.ones(900_000))
    assert runtime.status().reserved_bytes == 0
    with pytest.raises(aggplan.InputError, match="threads"):
        aggplan.run("sum", np.ones((2, 2)), runtime=runtime, threads=1)


def test_errors_are_told_apart_by_their_class(tmp_path):
    rows = [{"w": np.array([value], np.float32)} for value in (1, 2, np.nan)]
    with pytest.raises(aggplan.ParameterError) as raised:
        aggplan.run("trimmed_mean", rows[:2], params={"trim_count": "few"})
    assert raised.value.parameter == "trim_count"
    with pytest.raises(aggplan.RequireError):
        aggplan.run("krum", rows[:2], params={"faulty": 1})
    with pytest.raises(aggplan.RowError) as raised:
        aggplan.run("mean", [rows[0], {"w": np.array(["text"])}])
    assert raised.value.row == 1

    paths = [str(tmp_path / f"{at}.safetensors") for at in range(3)]
    for row, path in zip(rows, paths, strict=True):
        save_file(row, path)
    with pytest.raises(aggplan.NonFiniteError) as raised:
        aggplan.run("mean", paths)
    assert (raised.value.row, raised.value.position) == (paths[2], 2)

    aggplan.run("mean", rows[:2], save_plan=tmp_path / "plan.json")
    with pytest.raises(aggplan.StalePinError):
        aggplan.run("median", rows[:2], plan=tmp_path / "plan.json")

    with aggplan.Arrivals("mean") as arrivals:
        arrivals.add(rows[0], "ada")
        refused = [(rows[2], "bob", "bob"), (rows[1], "ada", "ada"), ({}, None, 3)]
        for row, name, known_as in refused:
            with pytest.raises(aggplan.RowError) as raised:
                arrivals.add(row, name)
            assert raised.value.row == known_as


@pytest.mark.parametrize("gathers", [True, False])
def test_a_server_plans_once_and_keeps_no_update(gathers):
    server = Server("mean", inputs=None, params=None, options=None, weighted=None)
    like = {"w": np.zeros(100, np.float32)}
    for clients in (3, 4, 3):
        this = Round(server, like, like, gathers=gathers, expected=3)
        updates = [np.full(100, client, np.float32) for client in range(clients)]
        for client, update in enumerate(updates):
            this.add(client, this.checked({"w": update}, 1, {}))
        model = this.finish([], knows_model=True, warn=print).model
        assert model["w"][0] == (clients - 1) / 2
        alive = weakref.ref(updates[0])
        del this, updates, update
        gc.collect()
        assert alive() is None
    plans = server.plans
    assert (plans._prepared.native if gathers else plans.precedents).searches() == 1


def test_none_does_not_stand_for_the_weights_of_an_earlier_request():
    x = normal(3, 4)
    plan = aggplan.optimize("mean", x, inputs={"weights": np.arange(1.0, 4)})
    with pytest.raises(aggplan.InputError, match="`weights`"):
        plan.run(x, inputs={"weights": None})
    unweighted = aggplan.optimize("mean", x).run(x, inputs={"weights": None})
    np.testing.assert_allclose(unweighted["result"], x.mean(0))
