"""Both strategies inside Flower's own server loops."""

import subprocess
import sys
from pathlib import Path

import aggplan
import numpy as np
import pytest
from aggplan.flower import LegacyStrategy, Strategy
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.common import (
    Code,
    FitRes,
    Parameters,
    Status,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity
from numpy.testing import assert_allclose

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
START = [np.arange(6, dtype=np.float32).reshape(2, 3), np.array(7)]


def honest(step, weight=1):
    return lambda model: ([np.asfortranarray(model[0] + step), model[1]], weight)


def encoded(tensor):
    return tensor if isinstance(tensor, bytes) else Array(np.asarray(tensor)).data


class Grid:
    def __init__(self, clients):
        self.clients = clients

    def get_node_ids(self):
        return range(len(self.clients))

    def reply(self, message):
        try:
            model, weight = self.clients[message.metadata.dst_node_id](
                message.content["arrays"].to_numpy_ndarrays()
            )
        except ConnectionError:
            return Message(Error(1), reply_to=message)
        arrays = ArrayRecord(
            {
                str(at): Array("float32", (), "numpy.ndarray", encoded(it))
                for at, it in enumerate(model)
            }
        )
        return Message(
            RecordDict(
                {"arrays": arrays, "metrics": MetricRecord({"num-examples": weight, "loss": 2.0})}
            ),
            reply_to=message,
        )

    def send_and_receive(self, messages, timeout):
        return list(map(self.reply, messages))


class Proxy(ClientProxy):
    get_properties = get_parameters = evaluate = reconnect = None

    def __init__(self, number, client):
        super().__init__(str(number))
        self.client = client

    def fit(self, ins, timeout, group_id):
        model, weight = self.client(parameters_to_ndarrays(ins.parameters))
        return FitRes(
            Status(Code.OK, ""), Parameters(list(map(encoded, model)), "numpy.ndarray"), weight, {}
        )


def by_messages(clients, rounds, *program, **keywords):
    result = Strategy(*program, fraction_evaluate=0, **keywords).start(
        Grid(clients), ArrayRecord(START), rounds
    )
    return result.arrays.to_numpy_ndarrays() or START, result.train_metrics_clientapp[rounds][
        "left-out"
    ]


def by_legacy(clients, rounds, *program, **keywords):
    manager = SimpleClientManager()
    for number, client in enumerate(clients):
        manager.register(Proxy(number, client))
    strategy = LegacyStrategy(
        *program, fraction_evaluate=0, initial_parameters=ndarrays_to_parameters(START), **keywords
    )
    server = Server(client_manager=manager, strategy=strategy)
    left_out = server.fit(rounds, None)[0].metrics_distributed_fit["left-out"][-1][1]
    return parameters_to_ndarrays(server.parameters), [int(it) for it in left_out.split(",") if it]


@pytest.fixture(params=[by_messages, by_legacy])
def train(request):
    return request.param


def test_the_mean_is_weighted_and_keeps_counters(train):
    (weights, steps), left_out = train([honest(1, 3), honest(5, 1)], 3)
    assert weights.dtype == np.float32 and weights.tolist() == (START[0] + 6).tolist()
    assert steps.dtype == np.int64 and steps == 7 and left_out == []


def test_it_agrees_with_flowers_own_mean_and_metrics():
    grid = Grid([honest(0.3, 3), honest(-0.7, 11)])
    ours, theirs = (
        it(fraction_evaluate=0).start(grid, ArrayRecord(START), 2) for it in (Strategy, FedAvg)
    )
    assert_allclose(ours.arrays["0"].numpy(), theirs.arrays["0"].numpy(), atol=1e-6)
    assert ours.train_metrics_clientapp[2]["loss"] == theirs.train_metrics_clientapp[2]["loss"]


def test_a_metric_that_some_clients_lack_is_left_out(caplog):
    class Uneven(Grid):
        def reply(self, message):
            reply = super().reply(message)
            if message.metadata.dst_node_id == 0:
                reply.content["metrics"]["accuracy"] = 0.8
            return reply

    grid = Uneven([honest(1, 1), honest(5, 3)])
    result = Strategy(fraction_evaluate=0).start(grid, ArrayRecord(START), 1)
    assert dict(result.train_metrics_clientapp[1]) == {"loss": 2, "left-out": []}
    assert_allclose(result.arrays["0"].numpy(), START[0] + 4)
    assert "some clients lack: ['accuracy']" in caplog.text


def test_the_base_and_the_momentum_last_from_round_to_round(train):
    model, _ = train([honest(1), honest(1)], 3, "fedavgm", params={"beta1": 0.5})
    assert_allclose(model[0], START[0] + 1 + 1.5 + 1.75)


def test_a_users_own_program(train):
    program = aggplan.Program("input X: stack\noutput next = max(X)")
    assert_allclose(train([honest(1), honest(4)], 2, program)[0][0], START[0] + 8)


BAD = {
    "NaN": honest(np.nan),
    "too large for its dtype": lambda model: ([np.full((2, 3), 1e300), model[1]], 1),
    "shape": lambda model: ([model[0].T, model[1]], 1),
    "missing": lambda model: (model[:1], 1),
    "extra": lambda model: ([*model, model[0]], 1),
    "text": lambda model: ([np.full((2, 3), "a"), model[1]], 1),
    "not npy": lambda model: ([b"junk", model[1]], 1),
    "cut short": lambda model: ([encoded(model[0])[:-1], model[1]], 1),
    "negative weight": honest(1, -1),
    "NaN weight": honest(1, float("nan")),
}


@pytest.mark.parametrize("bad", BAD.values(), ids=BAD)
@pytest.mark.parametrize("recipe", ["mean", "median"])
def test_a_bad_client_is_left_out_and_named(train, recipe, bad):
    model, left_out = train([bad, honest(1), honest(3), bad], 2, recipe)
    assert model[0].tolist() == (START[0] + 4).tolist() and left_out == [0, 3]


def test_a_round_without_enough_good_clients_keeps_the_model(train):
    def gone(_):
        raise ConnectionError

    for clients, program, params in [
        ([BAD["NaN"], BAD["shape"], gone], "mean", None),
        ([BAD["NaN"], BAD["shape"], *[honest(1)] * 3], "krum", {"faulty": 1}),
    ]:
        model, left_out = train(clients, 2, program, params=params)
        assert model[0].tolist() == START[0].tolist() and left_out == [0, 1]


def test_the_servers_own_mistake_is_raised(train):
    with pytest.raises(aggplan.InputError, match="faulty"):
        train([honest(1)] * 5, 1, "krum")


def test_in_the_example_the_mean_fails_and_the_median_holds():
    example = Path(__file__).parents[3] / "examples/flower_poisoned.py"
    lines = subprocess.check_output([sys.executable, example], text=True).splitlines()
    mean, median = (float(line.split()[-1]) for line in lines)
    assert mean < 0.6 and median > 0.9
