"""A real master and two executor processes, on loopback."""

import json
import os
import signal
import threading
from pathlib import Path

import aggplan
import aggplan.spark
import numpy as np
import pyspark
import pytest
from safetensors.numpy import save_file

DESCENT = Path(__file__).parents[3] / "examples/gradient_descent.agg"
REMOTE = {"constrain": {"exec": "cluster"}, "reproducible": True}


@pytest.fixture
def descent(normal):
    x = normal(200_000, 20)
    np.save("x.npy", x)
    np.save("y.npy", (x[:, 0] > 0) * 1.0)
    arguments = {"inputs": {"y": "y.npy"}, "params": {"steps": 4}, "reproducible": True}
    return lambda **options: aggplan.run(DESCENT, "x.npy", **{**arguments, **options})


class Watched(aggplan.spark.Cluster):
    """Calls a function before each job, and notes the file bytes that each loads."""

    def __init__(self, spark, before=lambda job: None):
        # Slow storage makes a copy worth its while.
        super().__init__(spark, storage_bandwidth=1e7)
        self.before, self.loaded = before, []

    def _run(self, *arguments):
        self.before(len(self.loaded))
        states, loaded = super()._run(*arguments)
        self.loaded.append(loaded)
        return states, loaded


def test_a_small_job_stays_local(spark):
    np.save("x.npy", np.ones((1000, 1000)))
    plan = aggplan.optimize("mean", "x.npy", cluster=aggplan.spark.Cluster(spark))
    assert json.loads(plan.explain("json"))["passes"][0]["exec"] != "cluster"


@pytest.mark.parametrize("cpus, tasks", [("2", 16), ("1.5", 22), ("1.1", 30), ("0.5", 66)])
def test_a_task_may_take_a_fraction_of_a_core(spark, cpus, tasks):
    # The running context's own settings, which spares each case a start of Spark.
    settings = spark.sparkContext._jsc.sc().conf()
    cores, given = settings.get("spark.executor.cores", None), settings.get("spark.task.cpus", "1")
    settings.set("spark.executor.cores", "33").set("spark.task.cpus", cpus)
    try:
        assert json.loads(aggplan.spark.Cluster(spark)._profile())["cores"] == tasks
    finally:
        settings.set("spark.task.cpus", given).remove("spark.executor.cores")
        if cores:
            settings.set("spark.executor.cores", cores)


def test_a_wide_result_comes_in_several_jobs_of_the_callers_group(spark, normal):
    paths = [f"{at}.safetensors" for at in range(3)]
    for path in paths:
        save_file({"w": normal(4_000_000, dtype=np.float32), "steps": np.array(7)}, path)
    spark.sparkContext.setJobGroup("wide", "a test")
    aggplan.run(
        "median",
        paths,
        output="remote.safetensors",
        memory="24MiB",
        cluster=aggplan.spark.Cluster(spark),
        **REMOTE,
    )
    aggplan.run("median", paths, output="local.safetensors")
    assert Path("remote.safetensors").read_bytes() == Path("local.safetensors").read_bytes()
    assert len(spark.sparkContext.statusTracker().getJobIdsForGroup("wide")) > 1


def test_later_iterations_read_no_file_bytes(spark, descent):
    def erase_the_values(job):
        if job == 1:
            np.load("x.npy", "r+")[:] = 0
            os.utime("x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))

    local, before, cluster = descent(), os.stat("x.npy"), Watched(spark, erase_the_values)
    remote = descent(cluster=cluster, **REMOTE)
    assert remote["weights"].tobytes() == local["weights"].tobytes()
    assert (
        cluster.loaded == [200_000 * 21 * 8, 0, 0, 0]
        and remote.report["bytes_read"] == cluster.loaded[0]
    )
    assert not spark.sparkContext._jsc.getPersistentRDDs()


def test_a_task_that_fails_once_changes_nothing(spark, descent, monkeypatch):
    mark = str(Path("failed").absolute())

    class FailingOnce:
        def __getattr__(self, name):
            if name == "execute" and pyspark.TaskContext.get().attemptNumber() == 0:
                Path(mark).touch()
                raise OSError("the first attempt fails")
            return getattr(aggplan._native, name)

    local = descent()
    monkeypatch.setattr(aggplan.spark, "_native", FailingOnce())
    assert (
        descent(cluster=Watched(spark), **REMOTE)["weights"].tobytes() == local["weights"].tobytes()
    )
    assert os.path.exists(mark)


def kill_an_executor(spark):
    def executor(_):
        # A worker is forked from a daemon, which its executor started.
        return int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])

    os.kill(spark.sparkContext.parallelize([0], 1).map(executor).first(), signal.SIGKILL)


def test_a_lost_executor_changes_nothing(spark, descent):
    cluster = Watched(spark, lambda job: job == 2 and kill_an_executor(spark))
    assert descent(cluster=cluster, **REMOTE)["weights"].tobytes() == descent()["weights"].tobytes()
    assert cluster.loaded[1] == 0 and cluster.loaded[2] > 0


def test_bad_data_is_named_and_a_failed_job_is_an_error(spark):
    x = np.ones((100_000, 4))
    x[77_777, 2] = np.nan
    np.save("x.npy", x)
    with pytest.raises(aggplan.NonFiniteError, match="x.npy"):
        aggplan.run("mean", "x.npy", cluster=aggplan.spark.Cluster(spark), **REMOTE)
    with pytest.raises(aggplan.ClusterError, match="x.npy"):
        aggplan.run(
            "mean", "x.npy", cluster=Watched(spark, lambda job: os.remove("x.npy")), **REMOTE
        )
    with pytest.raises(aggplan.InputError, match="only in this process"):
        aggplan.run("mean", x, cluster=aggplan.spark.Cluster(spark), **REMOTE)
    with pytest.raises(aggplan.InputError, match="job_secs"):
        aggplan.run("mean", x, cluster=aggplan.spark.Cluster(spark, job_secs=1))


def test_ctrl_c_ends_a_loop(spark, descent):
    def interrupt(job):
        if job == 1:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    with pytest.raises(KeyboardInterrupt):
        descent(cluster=Watched(spark, interrupt), params={"steps": 1000}, **REMOTE)
    assert not spark.sparkContext._jsc.getPersistentRDDs()


@pytest.fixture
def sales(spark):
    rows = spark.range(0, 300_000, numPartitions=3)
    return rows.selectExpr(
        "id % 2 + 2023 AS year", "concat('shop ', hash(id) % 200) AS shop", "sin(id) AS v"
    )


def assert_same(found, expected):
    assert found.groups == expected.groups and found.columns == expected.columns
    assert all(found[name].tobytes() == expected[name].tobytes() for name in expected)


def test_a_folder_is_grouped_on_the_executors_though_one_is_lost(spark, sales):
    sales.write.partitionBy("year").parquet(os.path.abspath("sales"))
    job = {"inputs": {"by": "@shop,@year"}, "reproducible": True}
    cluster = Watched(spark, lambda job: job == 1 and kill_an_executor(spark))
    remote = aggplan.run("stats", "sales", cluster=cluster, constrain={"exec": "cluster"}, **job)
    plan = remote.report["plan"]
    assert plan["staging"]["location"] == "cluster" and plan["passes"][0]["cluster"]["tasks"] > 1
    assert_same(remote, aggplan.run("stats", "sales", **job))


def test_a_frame_is_a_stack_and_leaves_no_files(spark, sales):
    os.mkdir("shared #1")
    job = {"inputs": {"by": "@shop"}, "columns": ["v"], "temp_dir": "shared #1"}
    local = aggplan.run("mean", sales, **job)
    assert local.report["plan"]["passes"][0]["exec"] != "cluster"
    assert_same(aggplan.run("mean", sales, **job, **REMOTE), local)
    expected = dict(sales.groupBy("shop").mean("v").collect())
    means = [expected[shop] for shop in local.groups["shop"]]
    np.testing.assert_allclose(local["result"][:, 0], means, atol=1e-14)
    with pytest.raises(aggplan.InputError, match="no column"):
        aggplan.run("mean", sales, **{**job, "columns": ["w"]})
    with pytest.raises(aggplan.ClusterError, match="broken"):
        aggplan.run(
            "mean", sales.selectExpr("int(raise_error('broken')) AS v"), temp_dir="shared #1"
        )
    assert os.listdir("shared #1") == []
