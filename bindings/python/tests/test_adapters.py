"""LoRA adapters without a config, from calls and from the clients of both frameworks."""

import aggplan
import numpy as np
import pytest
from aggplan.flower import LegacyStrategy, Strategy
from aggplan.nvflare import Aggregator, OwnRank
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import ndarrays_to_parameters
from flwr.server import Server, SimpleClientManager
from numpy.testing import assert_allclose
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from test_flower import Proxy
from test_nvflare import by_fedavg, round_of

A, B = "q.lora_A.default.weight", "q.lora_B.default.weight"
PRODUCT = {"adapters": "product"}


def adapter(seed, rank, dtype=np.float32):
    normal = np.random.default_rng(seed).standard_normal
    tensors = {A: normal((rank, 10)), B: normal((12, rank)), "head.bias": normal(2)}
    return {name: it.astype(dtype) for name, it in tensors.items()}


def product(tensors):
    return np.asarray(tensors[B], float) @ np.asarray(tensors[A], float)


def assert_best(found, rows, rank, atol=1e-5):
    u, s, vt = np.linalg.svd(np.mean([product(it) for it in rows], axis=0))
    assert found[A].shape == (rank, 10)
    assert_allclose(product(found), u[:, :rank] * s[:rank] @ vt[:rank], atol=atol)


class Grid:
    """Each node replies with its own adapter, and keeps what it was sent."""

    def __init__(self, adapters):
        self.adapters = adapters
        self.got = {}

    def get_node_ids(self):
        return range(len(self.adapters))

    def reply(self, message):
        node = message.metadata.dst_node_id
        self.got[node] = {name: it.numpy() for name, it in message.content["arrays"].items()}
        metrics = MetricRecord({"num-examples": 1})
        content = RecordDict({"arrays": record(self.adapters[node]), "metrics": metrics})
        return Message(content, reply_to=message)

    def send_and_receive(self, messages, timeout):
        return list(map(self.reply, messages))


def record(tensors):
    return ArrayRecord({name: Array(it) for name, it in tensors.items()})


def trained(strategy, grid, start, rounds=1):
    result = strategy.start(grid, record(start), num_rounds=rounds)
    return {name: it.numpy() for name, it in result.arrays.items()}, result


def test_a_call_needs_a_meaning_and_takes_rows_of_any_rank():
    rows = [adapter(0, 2), adapter(1, 3)]
    for stack in (rows, iter(rows)):
        with pytest.raises(aggplan.InputError, match='adapters="product"'):
            aggplan.run("mean", stack)
    for stack in (rows, iter(rows)):
        assert_best(aggplan.run("mean", stack, **PRODUCT)["result"], rows, 5)
    outputs = aggplan.run("mean", rows, rank=2, **PRODUCT)
    assert_best(outputs["result"], rows, 2)
    assert 0 < outputs.report["lost"] < 1


def test_flower_gives_each_node_the_best_adapter_of_its_own_rank():
    rows = [adapter(0, 2), adapter(1, 4), adapter(2, 3)]
    grid = Grid(rows)
    model, _ = trained(Strategy(options=PRODUCT), grid, adapter(9, 3), rounds=2)
    assert_best(model, rows, 3)
    assert_allclose(model["head.bias"], np.mean([it["head.bias"] for it in rows], 0), atol=1e-6)
    for node, rank in enumerate([2, 4, 3]):
        assert_best(grid.got[node], rows, rank)


def test_a_server_without_the_option_says_so():
    with pytest.raises(aggplan.InputError, match='adapters="product"'):
        trained(Strategy(), Grid([adapter(0, 2)] * 2), adapter(9, 2))


def test_a_global_adapter_keeps_its_rank_and_dtype_and_can_be_trained():
    rows = [adapter(seed, 1, np.float16) for seed in range(2)]
    model, _ = trained(Strategy(options=PRODUCT), Grid(rows), adapter(9, 4, np.float16))
    assert model[A].shape == (4, 10) and model[A].dtype == np.float16
    assert np.abs(model[A]).max(axis=1).all()


def test_a_malformed_or_enormous_adapter_is_left_out():
    rows = [adapter(0, 2), adapter(1, 2)]
    lopsided = {**adapter(2, 2), A: adapter(2, 3)[A]}
    enormous = {name: it * np.float32(1e30) for name, it in adapter(3, 3).items()}
    grid = Grid([*rows, lopsided, enormous])
    model, result = trained(Strategy(options=PRODUCT), grid, adapter(9, 2))
    assert result.train_metrics_clientapp[1]["left-out"] == [2, 3]
    assert_best(model, rows, 2)


def test_a_server_optimizer_steps_the_product():
    rows = [adapter(0, 10), adapter(1, 10)]
    start = adapter(9, 10)
    strategy = Strategy("fedavgm", params={"rate": 0.5, "beta1": 0.5}, options=PRODUCT)
    model, _ = trained(strategy, Grid(rows), start, rounds=2)
    plain = Strategy("fedavgm", params={"rate": 0.5, "beta1": 0.5})
    dense = [{"w": product(it)} for it in (start, *rows)]
    expected, _ = trained(plain, Grid(dense[1:]), dense[0], rounds=2)
    assert_allclose(product(model), expected["w"], atol=1e-4)


def test_the_legacy_strategy_gives_own_ranks_too():
    rows = [adapter(0, 2), adapter(1, 3)]
    got = {}

    def client(number):
        def train(model):
            got[number] = dict(zip(rows[0], model, strict=True))
            return list(rows[number].values()), 1

        return Proxy(number, train)

    start = ndarrays_to_parameters(list(adapter(9, 3).values()))
    strategy = LegacyStrategy(
        options=PRODUCT, names=list(rows[0]), initial_parameters=start, fraction_evaluate=0
    )
    manager = SimpleClientManager()
    for number in range(2):
        manager.register(client(number))
    Server(client_manager=manager, strategy=strategy).fit(2, None)
    assert_best(got[0], rows, 2)
    assert_best(got[1], rows, 3)


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_nvflare_combines_the_products(kind):
    rows = [adapter(0, 3), adapter(1, 3)]

    def client(row):
        def train(params):
            start = {name: it * (kind == ParamsType.DIFF) for name, it in params.items()}
            return FLModel(params={it: row[it] - start[it] for it in row}, params_type=kind)

        return train

    clients = {"a": client(rows[0]), "b": client(rows[1])}
    model = by_fedavg(Aggregator(options=PRODUCT), adapter(9, 3), clients, rounds=2)
    assert_best(model.params, rows, 3, atol=1e-4)


def test_differences_of_factors_leave_excluded_tensors_in_the_model():
    row, frozen = adapter(0, 3), np.arange(4, dtype=np.float32)

    def train(params):
        return FLModel(params={it: row[it] - params[it] for it in row}, params_type=ParamsType.DIFF)

    aggregator = Aggregator(options=PRODUCT, exclude_vars="frozen")
    model = by_fedavg(aggregator, {**adapter(9, 3), "frozen": frozen}, {"a": train}, rounds=2)
    assert_allclose(model.params.pop("frozen"), frozen)
    assert_best(model.params, [row], 3, atol=1e-4)


def test_nvflares_filter_cuts_the_task_to_a_clients_rank():
    rows = {"a": adapter(0, 2), "b": adapter(1, 3)}
    aggregator = Aggregator(options=PRODUCT)
    context = FLContext()
    aggregator.handle_event(AppEventType.ROUND_STARTED, context)
    updates = [FLModel(params=it, meta={"client_name": name}) for name, it in rows.items()]
    task = FLModelUtils.to_shareable(round_of(aggregator, updates))
    for name, rank in {"a": 2, "b": 3, "new": 3}.items():
        peer = FLContext()
        peer.set_prop(ReservedKey.IDENTITY_NAME, name, private=False, sticky=False)
        context.set_peer_context(peer)
        sent = FLModelUtils.from_shareable(OwnRank().process(task, context))
        assert_best(sent.params, list(rows.values()), rank)
