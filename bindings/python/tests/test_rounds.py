"""Privacy, saved rounds, resuming, partial updates and clients' metrics, in both frameworks."""

import gc
import time
import weakref
from pathlib import Path

import aggplan
import numpy as np
import pytest
import test_nvflare
from aggplan.flower import Strategy
from aggplan.nvflare import Aggregator, ResumingFedAvg
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from numpy.testing import assert_allclose, assert_array_equal
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from scipy import stats
from test_nvflare import by_fedavg, round_of, update

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
PRIVATE = {"bound": 1, "noise": 2, "clients": 2}


def record(arrays):
    return ArrayRecord({name: Array(np.asarray(it, np.float32)) for name, it in arrays.items()})


def plain(arrays):
    return {name: it.numpy() for name, it in arrays.items()}


class Grid:
    """A client maps the model to arrays and metrics, or to None until it is ready."""

    def __init__(self, *clients):
        self.clients = clients
        self.sent = {}
        self.replies = []

    def get_node_ids(self):
        return range(len(self.clients))

    def send_and_receive(self, messages, timeout):
        return []

    def push_messages(self, messages):
        self.sent = {str(it.metadata.dst_node_id): it for it in messages}
        return list(self.sent)

    def pull_messages(self, ids):
        [node] = ids
        message = self.sent[node]
        try:
            answer = self.clients[int(node)](plain(message.content["arrays"]))
        except ConnectionError:
            return [Message(Error(1), reply_to=message)]
        if answer is None:
            return []
        arrays = record(answer[0])
        self.replies.append(weakref.ref(arrays))
        metrics = MetricRecord({"num-examples": 1, **answer[1]})
        return [Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)]


def sends(metrics=None, **arrays):
    return lambda _: (arrays, metrics or {})


def halves(shift):
    return lambda model: ({"w": model["w"] / 2 + shift}, {})


def trained(strategy, grid, rounds=1, timeout=60, **start):
    result = strategy.start(grid, record(start or {"w": [0]}), rounds, timeout)
    return plain(result.arrays), result.train_metrics_clientapp


@pytest.mark.filterwarnings("ignore::aggplan.JobWarning")
def test_the_noise_is_normal():
    rows = np.zeros((2, 200_000))
    found = aggplan.run("dp_fedavg", rows, inputs={"base": 0}, params=PRIVATE)["result"]
    assert stats.kstest(found, "norm").pvalue > 1e-9


@pytest.mark.parametrize("recipe", ["mean", "median", "clipped_mean"])
def test_a_saved_round_goes_on_with_the_same_bits(recipe, normal):
    rows = [{"w": normal(5000), "steps": np.array(at * at)} for at in range(7)]
    job = {"inputs": {"base": rows[0]}, "params": {"bound": 50}} if "clip" in recipe else {}
    weighs = lambda at: {} if recipe == "median" else {"weights": at}  # noqa: E731
    with aggplan.Arrivals(recipe, **job) as unbroken:
        for at, row in enumerate(rows):
            unbroken.add(row, f"c{at}", **weighs(at))
            if at == 3:
                unbroken.leave_out("eve")
                unbroken.save("round")
        with pytest.warns(aggplan.JobWarning, match="eve"):
            expected = unbroken.finish()
    with aggplan.Arrivals(recipe, **job) as resumed:
        assert resumed.merge("round") == ["c0", "c1", "c2", "c3"]
        for at in (4, 5, 6):
            resumed.add(rows[at], f"c{at}", **weighs(at))
        with pytest.warns(aggplan.JobWarning, match="eve"):
            np.testing.assert_equal(dict(resumed.finish()), dict(expected))


def test_like_fixes_the_shapes_and_an_empty_round_can_be_saved():
    with aggplan.Arrivals("mean", like=np.zeros(2)) as arrivals:
        with pytest.raises(aggplan.InputError, match="must be f64"):
            arrivals.add(np.zeros(3), "first")
        arrivals.save("empty")
        assert arrivals.merge("empty") == []
        arrivals.add(np.ones(2), "first")
        assert_array_equal(arrivals.finish()["result"], [1, 1])


def test_flower_holds_one_reply_at_a_time():
    def client(_):
        assert all(reply() is None for reply in grid.replies)
        return {"w": [1]}, {}

    grid = Grid(*[client] * 4)
    gc.disable()
    try:
        assert trained(Strategy("median"), grid)[0]["w"] == 1
    finally:
        gc.enable()


def test_flower_s_budget_need_not_hold_an_update():
    large = np.ones(1 << 20)
    strategy = Strategy("median", options={"memory": "2MiB"})
    assert (trained(strategy, Grid(sends(w=large), sends(w=large)), w=0 * large)[0]["w"] == 1).all()


def test_slow_and_failing_clients_do_not_hold_up_the_others():
    def fails(_):
        raise ConnectionError

    start = time.monotonic()
    grid = Grid(lambda _: None, fails, sends(w=[2]), lambda _: None, sends(w=[4]))
    model, metrics = trained(Strategy(), grid, timeout=0.05)
    assert model["w"] == 3 and metrics[1]["left-out"] == []
    assert time.monotonic() - start < 30


def test_a_subclass_can_read_the_replies_twice():
    class Counting(Strategy):
        def aggregate_train(self, server_round, replies):
            assert len(replies) == len([it for it in replies if not it.has_error()]) == 2
            return super().aggregate_train(server_round, replies)

    assert trained(Counting(), Grid(sends(w=[2]), sends(w=[4])))[0]["w"] == 3


def test_flower_resumes_its_model_its_state_and_its_round():
    def rounds(count, folder, program="fedadam", **start):
        strategy = Strategy(program, params={"rate": 0.1}, resume_dir=folder)
        return trained(strategy, Grid(halves(1), halves(2)), count, **start)

    rounds(2, "stopped")
    model, metrics = rounds(5, "stopped", w=[99])
    assert list(metrics) == [3, 4, 5]
    assert model == rounds(5, "unbroken")[0] == rounds(5, "stopped")[0]
    with pytest.raises(aggplan.InputError, match="fedadam"):
        rounds(6, "stopped", "fedyogi")
    with pytest.raises(aggplan.InputError, match="another model"):
        rounds(6, "stopped", w=[0], head=[0])
    file = Path("stopped/server.npz")
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(aggplan.InputError, match="damaged"):
        rounds(6, "stopped")


def test_a_folder_of_the_first_version_opens():
    Path("old").mkdir()
    Path("old/server.npz").write_bytes(Path(__file__).with_name("server-v1.npz").read_bytes())

    def model(folder):
        strategy = Strategy("fedavgm", resume_dir=folder)
        return trained(strategy, Grid(halves(1), halves(2)), 3)

    assert model("old") == (model("new")[0], {3: MetricRecord({"left-out": []})})


def test_one_server_has_a_folder_at_a_time():
    def second_server(_):
        with pytest.raises(aggplan.InputError, match="another server"):
            trained(Strategy(resume_dir="folder"), Grid())
        return {"w": [1]}, {}

    assert trained(Strategy(resume_dir="folder"), Grid(second_server, second_server))[0]["w"] == 1


def test_privacy_stays_spent():
    def rounds(count):
        strategy = Strategy("dp_fedavg", params={**PRIVATE, "max_epsilon": 4}, resume_dir="folder")
        return trained(strategy, Grid(*[sends({"epsilon": 0.0}, w=[1])] * 2), count)[1]

    rounds(2)
    assert_allclose(rounds(3)[3]["epsilon"], 3.70863, 1e-5)
    with pytest.raises(aggplan.InputError, match="max_epsilon"):
        rounds(4)


@pytest.mark.parametrize(
    ("program", "mismatch", "head"),
    [("mean", "skip", 4), ("median", "skip", 4), ("mean", "base", 3)],
)
def test_flower_takes_partial_updates(program, mismatch, head):
    grid = Grid(sends(w=[1]), sends(w=[2], head=[2]), sends(w=[3], head=[6]), sends(odd=[1]))
    strategy = Strategy(program, options={"mismatch": mismatch})
    model, metrics = trained(strategy, grid, w=[0], head=[1], frozen=[7])
    assert model == {"w": 2, "head": head, "frozen": 7} and metrics[1]["left-out"] == [3]


def test_a_rule_for_whole_rows_refuses_partial_updates_at_once():
    with pytest.raises(aggplan.InputError, match='whole rows; mismatch="base"'):
        Strategy("krum", params={"faulty": 1}, options={"mismatch": "skip"})


def test_metrics_go_in_and_small_outputs_come_back():
    steps = [{"local-steps": 1}, {"local-steps": 3}, {"local-steps": -1}, {}]
    grid = Grid(*(sends(it, w=[value]) for it, value in zip(steps, [2, 12, 5, 5], strict=True)))
    model, metrics = trained(Strategy("fednova"), grid)
    assert model["w"] == 6 and metrics[1]["left-out"] == [2, 3]
    with pytest.raises(aggplan.InputError, match="local_steps"):
        trained(Strategy("fednova"), Grid(sends(w=[1]), sends(w=[1])))

    grid = Grid(*(sends(w=[value]) for value in (0, np.nan, 1, 3)))
    _, metrics = trained(Strategy("krum", params={"faulty": 0}), grid)
    assert metrics[1]["clients"] == [0, 2, 3] and metrics[1]["scores"] == [1, 1, 4]


def test_nvflare_takes_steps_and_metrics_and_gives_small_outputs():
    differences = [update("b", 12, 3, ParamsType.DIFF), update("a", 2, 1, ParamsType.DIFF)]
    assert_allclose(round_of(Aggregator("fednova", weighted=False), differences).params["w"], 6)
    result = round_of(Aggregator("clipped_mean", params={"bound": 1}), differences)
    assert result.meta["clients"] == ["a", "b"]
    assert_allclose(result.metrics["norms"], np.sqrt(3) * np.array([2, 12]))


def ones(*names):
    return {name: np.ones(1, np.float32) for name in names}


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_nvflare_takes_partial_updates(kind):
    def client(**steps):
        start = 1 if kind == ParamsType.FULL else 0
        params = {name: np.float32([start + it]) for name, it in steps.items()}
        return lambda _: FLModel(kind, params)

    aggregator = Aggregator(options={"mismatch": "skip"})
    clients = {"a": client(w=1), "b": client(w=3, head=4)}
    model = by_fedavg(aggregator, ones("w", "head", "frozen"), clients, 1)
    assert model.params == {"w": 3, "head": 5, "frozen": 1}


def test_private_differences_keep_the_model_s_variances_positive():
    aggregator = Aggregator("dp_fedavg", params={**PRIVATE, "noise": 0})
    lower = {"bn.running_var": np.float32([-0.5, -0.5]), "steps": np.array(5)}
    clients = dict.fromkeys("ab", lambda _: FLModel(ParamsType.DIFF, lower))
    model = by_fedavg(
        aggregator, {"bn.running_var": np.float32([1, 0.25]), "steps": np.array(1)}, clients, 1
    )
    np.testing.assert_equal(model.params, {"bn.running_var": [0.5, 0], "steps": 1})


def test_nvflare_resumes(monkeypatch):
    monkeypatch.setattr(test_nvflare, "FedAvg", ResumingFedAvg)

    def rounds(count, folder):
        clients = {"a": lambda model: FLModel(ParamsType.FULL, {"w": model["w"] / 2 + 3})}
        aggregator = Aggregator("fedadam", params={"rate": 0.1})
        return by_fedavg(aggregator, ones("w"), clients, count, resume_dir=folder).params

    assert rounds(2, "stopped") != rounds(4, "stopped") == rounds(4, "unbroken")
    assert rounds(4, "stopped") == rounds(4, "unbroken")
