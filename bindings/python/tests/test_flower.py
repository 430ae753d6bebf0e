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
    EvaluateRes,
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
    return result.arrays.to_numpy_ndarrays(), result.train_metrics_clientapp[rounds]["left-out"]


def by_legacy(clients, rounds, *program, **keywords):
    manager = SimpleClientManager()
    for number, client in enumerate(clients):
        manager.register(Proxy(number, client))
    keywords.setdefault("names", ["0", "1"])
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
        ([BAD["NaN"], BAD["shape"], gone, honest(1), honest(1)], "krum", {"faulty": 1}),
    ]:
        model, left_out = train(clients, 2, program, params=params)
        assert model[0].tolist() == START[0].tolist() and left_out == [0, 1]


def test_too_few_clients_for_the_rule_are_the_servers_mistake(train):
    with pytest.raises(aggplan.InputError, match="at least 5 rows"):
        train([BAD["NaN"], honest(1), honest(1)], 1, "krum", params={"faulty": 1})


def test_a_client_that_is_left_out_hides_no_error_of_the_job(train):
    with pytest.raises(aggplan.BudgetError):
        train([BAD["NaN"], honest(1)], 1, options={"memory": 100})
    with pytest.raises(aggplan.RangeError):
        train([BAD["NaN"], honest(1e10)], 1, "fedavgm", params={"rate": 1e30})


@pytest.mark.parametrize("strategy", [Strategy, LegacyStrategy])
@pytest.mark.parametrize(
    "program, keywords, word",
    [
        ("fedadam", {}, "rate"),
        ("fedadam", {"params": {"rate": 1, "rte": 1}}, "rte"),
        ("fedadam", {"params": {"rate": 1, "beta1": 9}}, "beta1"),
        ("fedadam", {"params": {"rate": 1, "bound": -1}}, "bound"),
        ("krum", {}, "faulty"),
        ("krum", {"params": {"faulty": 0.5}}, "faulty"),
        ("trimmed_mean", {}, "trim_count"),
        ("mean", {"inputs": {"wieghts": 1}}, "wieghts"),
        ("mean", {"params": [1]}, "params"),
        ("mean", {"options": {"memroy": "1GiB"}}, "memroy"),
        ("mean", {"options": {"memory": "much"}}, "much"),
        ("mean", {"options": {"temp_dir": "nowhere"}}, "nowhere"),
        ("mean", {"options": {"non_finite": "keep"}}, "non_finite"),
        ("mean", {"options": {"output": "model.npz"}}, "output"),
        ("mean", {"options": {"params": {"exact": True}}}, "params"),
        ("mean", {"weighted": "no"}, "weighted"),
        ("sum", {"weighted": True}, "weighted"),
    ],
)
def test_a_mistake_is_raised_by_the_constructor(strategy, program, keywords, word):
    with pytest.raises(aggplan.InputError, match=word):
        strategy(program, **keywords)


def test_the_constructor_assumes_no_number_of_clients_and_opens_no_state(train):
    source = 'input X: stack\nrequire(rows(X) == 2, "two are needed")\noutput next = max(X)'
    assert_allclose(train([honest(1), honest(4)], 1, aggplan.Program(source))[0][0], START[0] + 4)
    keywords = {"params": {"beta1": 0.5}, "options": {"state": "server"}}
    Strategy("fedavgm", **keywords)
    assert not Path("server").exists()
    assert_allclose(train([honest(1)] * 2, 2, "fedavgm", **keywords)[0][0], START[0] + 2.5)


def test_a_misspelt_weight_is_raised():
    with pytest.raises(aggplan.InputError, match="num_examples"):
        by_messages([honest(1), honest(1)], 1, weighted_by_key="num_examples")


@pytest.mark.parametrize(
    "program, params",
    [
        ("geometric_median", None),
        ("clipped_mean", {"bound": 3}),
        ("fedavgm", {"bound": 3}),
        (
            aggplan.Program(
                "robust\ninput X: stack\ninput weights: per_row = 1\n"
                "output next = mean(X, weights = weights)"
            ),
            None,
        ),
    ],
)
def test_a_claimed_weight_counts_under_a_robust_rule_only_if_asked_for(train, program, params):
    def step(weight, **keywords):
        clients = [*[honest(1, 100)] * 4, honest(-50, weight)]
        return train(clients, 1, program, params=params, **keywords)[0][0][0, 0]

    assert step(500) == step(100) == step(100, weighted=True)
    assert step(500, weighted=True) < step(500) - 0.5


def test_any_rule_can_have_equal_weights(train):
    model, _ = train([honest(1, 3), honest(5, 1)], 1, weighted=False)
    assert_allclose(model[0], START[0] + 3)


@pytest.mark.parametrize("recipe", ["fedadam", "fedyogi", "fedadagrad", "fedavgm"])
def test_a_change_that_would_overflow_the_state_leaves_its_client_out(train, recipe):
    expected, _ = train([honest(1), honest(2)], 2, recipe, params={"rate": 0.1})
    model, left_out = train([honest(1), honest(2), honest(-1e30)], 2, recipe, params={"rate": 0.1})
    assert model[0].tolist() == expected[0].tolist() and left_out == [2]
    assert train([honest(1), honest(1e19)], 1, recipe, params={"rate": 0.1})[1] == []


@pytest.mark.parametrize("dtype, value", [(np.float64, 1e30), (np.float16, 1000)])
def test_the_limit_is_that_of_the_states_dtype(dtype, value):
    grid = Grid([lambda _: ([np.full(2, value, dtype)], 1)] * 2)
    strategy = Strategy("fedadam", params={"rate": 1}, fraction_evaluate=0)
    result = strategy.start(grid, ArrayRecord([np.zeros(2, dtype)]), 1)
    assert_allclose(result.arrays["0"].numpy(), 1, rtol=1e-3)


@pytest.mark.parametrize("bad", ["NaN", "shape"])
@pytest.mark.parametrize(
    "recipe, params, steps, right",
    [
        ("krum", {"faulty": 1}, [1, 2, 2.5, 9], 2),
        ("bulyan", {"faulty": 1}, [1, 1, 1, 3, 3, 3], 2),
        ("trimmed_mean", {"trim_count": 2}, [1, 2, 4, 9], 3),
    ],
)
def test_a_client_that_is_left_out_is_one_of_the_faulty(train, bad, recipe, params, steps, right):
    model, left_out = train([BAD[bad], *map(honest, steps)], 2, recipe, params=params)
    assert model[0].tolist() == (START[0] + 2 * right).tolist() and left_out == [0]


def test_buffers_need_names():
    with pytest.raises(aggplan.InputError, match="names.*buffers"):
        LegacyStrategy("fedadam", params={"rate": 1})
    with pytest.raises(aggplan.InputError, match="more than once"):
        LegacyStrategy(names=["w", "w"])
    clients = [honest(1), honest(3)]
    unnamed, _ = by_legacy(clients, 1, "fedavgm", params={"rate": 3, "buffers": ""}, names=None)
    assert_allclose(unnamed[0], START[0] + 6)
    named, _ = by_legacy(clients, 1, "fedavgm", params={"rate": 3}, names=["a.running_var", "n"])
    assert_allclose(named[0], START[0] + 2)


def test_a_list_of_arrays_that_may_have_a_running_variance_is_refused():
    def start(**params):
        grid = Grid([lambda _: ([np.ones(2), np.full(2, 0.5)], 1)] * 2)
        strategy = Strategy("fedavgm", params={"rate": 3, **params}, fraction_evaluate=0)
        return strategy.start(grid, ArrayRecord([np.zeros(2), np.ones(2)]), 1).arrays

    with pytest.raises(aggplan.InputError, match="numbered"):
        start()
    assert start(buffers="1")["1"].numpy().tolist() == [0.5, 0.5]


@pytest.mark.parametrize("counts, loss", [([0, 0], None), ([0, 5], 2)])
def test_a_client_without_test_examples_has_no_metrics(counts, loss):
    losses = [2.0 if count else np.nan for count in counts]

    class Evaluating(Grid):
        def reply(self, message):
            if message.metadata.message_type != "evaluate":
                return super().reply(message)
            node = message.metadata.dst_node_id
            metrics = MetricRecord({"num-examples": counts[node], "loss": losses[node]})
            return Message(RecordDict({"metrics": metrics}), reply_to=message)

    result = Strategy().start(Evaluating([honest(1)] * 2), ArrayRecord(START), 1)
    assert result.evaluate_metrics_clientapp.get(1, {}).get("loss") == loss
    results = [
        (Proxy(at, None), EvaluateRes(Status(Code.OK, ""), losses[at], counts[at], {}))
        for at in range(2)
    ]
    assert LegacyStrategy().aggregate_evaluate(1, results, []) == (loss, {})


def test_in_the_example_the_mean_fails_and_the_median_holds():
    example = Path(__file__).parents[3] / "examples/flower_poisoned.py"
    lines = subprocess.check_output([sys.executable, example], text=True).splitlines()
    mean, median = (float(line.split()[-1]) for line in lines)
    assert mean < 0.6 and median > 0.9
