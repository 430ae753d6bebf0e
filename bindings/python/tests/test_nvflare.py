"""The aggregator, driven as NVFlare's two workflows drive one."""

import json
from pathlib import Path
from types import SimpleNamespace

import aggplan
import numpy as np
import pytest
from aggplan.nvflare import Aggregator
from numpy.testing import assert_allclose
from nvflare import FedJob
from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask
from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLMetaKey, ReservedKey, ReturnCode
from nvflare.apis.fl_context import FLContext, FLContextManager
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.shareablegenerators import FullModelShareableGenerator
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg


def update(client, value, steps=1, kind=ParamsType.FULL, size=3):
    meta = {FLMetaKey.NUM_STEPS_CURRENT_ROUND: steps, "client_name": client}
    return FLModel(
        params={"w": np.full(size, value, np.float32)},
        params_type=kind,
        meta=meta,
        metrics={"loss": value},
    )


def result_of(model, round_number=None, client=None):
    shareable = FLModelUtils.to_shareable(model)
    shareable.set_peer_props({ReservedKey.IDENTITY_NAME: client or model.meta["client_name"]})
    shareable.add_cookie(AppConstants.CONTRIBUTION_ROUND, round_number)
    return shareable


def by_fedavg(aggregator, model, clients, rounds, **keywords):
    """Runs FedAvg's own loop, with functions for clients, and returns the last model."""

    class Local(FedAvg):
        def broadcast(self, task, **_):
            for name, train in clients.items():
                its, context = ClientTask(Client(name, None), task), contexts.new_context()
                task.before_task_sent_cb(its, context)
                its.result = FLModelUtils.to_shareable(
                    train(FLModelUtils.from_shareable(task.data).params)
                )
                task.result_received_cb(its, context)

        def get_num_standing_tasks(self):
            return 0

        def fire_event(self, event, context):
            if aggregator:
                aggregator.handle_event(event, context)

        def save_model(self, model):
            self.saved = model

    contexts, controller = (
        FLContextManager(),
        Local(
            num_clients=len(clients),
            num_rounds=rounds,
            model=model,
            aggregator=aggregator,
            **keywords,
        ),
    )
    controller.engine = SimpleNamespace(get_clients=lambda: [Client(it, None) for it in clients])
    controller.fl_ctx, controller.abort_signal = contexts.new_context(), Signal()
    controller.fire_event(EventType.START_RUN, contexts.new_context())
    controller.run()
    return controller.saved


def stepping(step, kind=ParamsType.FULL):
    """A client that trains and sends only the tensor `w`."""

    def train(params):
        start = np.asarray(params["w"], np.float32) * (kind == ParamsType.FULL)
        return FLModel(params={"w": start + step}, params_type=kind)

    return train


def round_of(aggregator, updates):
    aggregator.reset_stats()
    for model in updates:
        aggregator.accept_model(model)
    return aggregator.aggregate_model()


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_steps_weigh_the_updates_of_fedavg(kind):
    controller = FedAvg(aggregator=Aggregator())
    controller.fl_ctx, controller.current_round = FLContext(), 0
    for model in (update("a", 1, 3, kind), update("b", 5, 1, kind)):
        assert controller._aggregate_one_result(model)
    result = controller._get_aggregated_result()
    assert result.params["w"].tolist() == [2, 2, 2] and result.params["w"].dtype == np.float32
    assert result.params_type == kind and result.metrics == {"loss": 2}


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_scatter_and_gather_with_momentum(kind):
    aggregator, context = Aggregator("fedavgm", params={"beta1": 0.5}), FLContext()
    model = make_model_learnable({"w": np.full(3, 10, np.float32)}, {})
    for _ in range(3):
        context.set_prop(AppConstants.GLOBAL_MODEL, model, private=True, sticky=False)
        start = model["weights"]["w"][0] if kind == ParamsType.FULL else 0
        for client in "ab":
            assert aggregator.accept(result_of(update(client, start + 1, kind=kind)), context)
        model = FullModelShareableGenerator().shareable_to_learnable(
            aggregator.aggregate(context), context
        )
        aggregator.reset(context)
    assert_allclose(model["weights"]["w"], 10 + 1 + 1.5 + 1.75)


def test_stale_and_repeated_updates_get_the_verdicts_of_nvflares_own_aggregator():
    failed, statistics = result_of(update("failed", 9), 4), result_of(update("other", 9), 4)
    failed.set_return_code(ReturnCode.EXECUTION_EXCEPTION)
    DXO(DataKind.STATISTICS, {"w": np.ones(3, np.float32)}).update_shareable(statistics)
    verdicts = [
        (result_of(update("a", 9), 3), False),
        (result_of(update("a", 1), 4), True),
        (result_of(update("a", 9), 4), False),
        (result_of(update("alias", 9), 4, client="a"), False),
        (result_of(update("late", 9), 3), False),
        (result_of(update("no cookie", 9)), False),
        (failed, False),
        (statistics, False),
        (result_of(update("b", 3), 4), True),
    ]
    theirs = InTimeAccumulateWeightedAggregator(expected_data_kind=DataKind.WEIGHTS)
    for aggregator in (theirs, Aggregator()):
        context = FLContext()
        context.set_prop(AppConstants.CURRENT_ROUND, 4)
        aggregator.handle_event(EventType.START_RUN, context)
        for shareable, verdict in verdicts:
            assert aggregator.accept(shareable, context) is verdict
        result = FLModelUtils.from_shareable(aggregator.aggregate(context))
        assert result.params["w"].tolist() == [2, 2, 2]
    assert list(result.meta["left_out"]) == ["late", "no cookie", "failed", "other"]


def test_accept_says_no_to_what_is_malformed():
    aggregator, context = Aggregator(), FLContext()
    odd_metrics = result_of(update("a", 1))
    odd_metrics["DXO"]["meta"][FLMetaKey.INITIAL_METRICS] = 3
    for shareable in (Shareable(), odd_metrics, result_of(update("a", np.nan))):
        assert aggregator.accept(shareable, context) is False


def test_fedavg_counts_a_client_once_a_round():
    aggregator = Aggregator()
    for _ in range(2):
        result = round_of(aggregator, [update("a", 1), update("a", 9), update("b", 3)])
        assert result.params["w"].tolist() == [2, 2, 2] and result.meta["left_out"] == {}


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "expected, right, wrong",
    [("WEIGHTS", "FULL", "DIFF"), (DataKind.WEIGHT_DIFF, "DIFF", "FULL")],
)
def test_no_client_decides_the_kind_of_a_round(expected, right, wrong, place):
    updates = [update("a", 1, kind=right), update("b", 3, kind=right)]
    updates.insert(place, update("odd", 9, kind=wrong))
    result = round_of(Aggregator(expected_data_kind=expected), updates)
    assert result.params["w"].tolist() == [2, 2, 2] and result.params_type == right
    assert list(result.meta["left_out"]) == ["odd"]
    with pytest.raises(aggplan.InputError, match="odd.*expected_data_kind"):
        round_of(Aggregator(), updates)


@pytest.mark.parametrize("keyword, value", [("expected_data_kind", "DIFF"), ("exclude_vars", "(")])
def test_a_wrong_setting_is_refused_at_once(keyword, value):
    with pytest.raises(aggplan.InputError, match=keyword):
        Aggregator(**{keyword: value})


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
@pytest.mark.parametrize("start", [np.full(3, 10, np.float32), [10, 10, 10]], ids=["array", "JSON"])
def test_the_model_that_fedavg_was_given_is_the_base(start, kind):
    clients = {"a": stepping(0.5, kind), "b": stepping(1.5, kind)}
    model = by_fedavg(Aggregator("fedavgm", params={"beta1": 0.5}), {"w": start}, clients, 3)
    assert_allclose(model.params["w"], [10 + 1 + 1.5 + 1.75] * 3)


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_excluded_tensors_may_be_missing_and_end_as_in_nvflare(kind):
    def sending_all(params):
        model = stepping(3, kind)(params)
        model.params["body.frozen"] = np.full(2, 9.0)
        return model

    def final(aggregator, **keywords):
        start = {"w": np.zeros(3, np.float32), "body.frozen": np.ones(2)}
        model = by_fedavg(
            aggregator, start, {"a": stepping(1, kind), "b": sending_all}, 2, **keywords
        )
        return {name: it.tolist() for name, it in model.params.items()}

    theirs = final(None, exclude_vars="frozen")
    assert theirs["w"] == [4, 4, 4]
    assert final(Aggregator(exclude_vars="frozen")) == theirs
    assert final(Aggregator("fedavgm", params={"beta1": 0}, exclude_vars="frozen")) == theirs


def test_any_other_missing_tensor_leaves_a_client_out():
    start = {"w": np.zeros(3, np.float32), "frozen": np.ones(2)}
    model = by_fedavg(Aggregator(), start, {"a": stepping(1)}, 1)
    assert model.meta["left_out"] == {"a": "tensor 'frozen' is missing"}
    assert model.params["w"].tolist() == [0, 0, 0]


def test_no_update_is_held_by_reference_and_a_median_spills():
    def reusing_one_array():
        model = update("a", 0, size=200_000)
        for model.params["w"][:] in range(41):
            model.meta["client_name"] += "a"
            yield model
        assert "on disk" in aggregator._round.job.round._job.explain()

    aggregator = Aggregator("median", options={"memory": "8MiB"})
    assert (round_of(aggregator, reusing_one_array()).params["w"] == 20).all()


def test_bad_updates_are_left_out_and_named():
    bad = [
        update("nan", np.nan),
        update("a", 1),
        update("shape", 9, size=4),
        update("steps", 9, -1),
        update("diff", 9, kind=ParamsType.DIFF),
    ]
    aggregator = Aggregator(expected_data_kind="WEIGHTS")
    result = round_of(aggregator, [*bad, update("b", 3)])
    assert result.params["w"].tolist() == [2, 2, 2] and result.metrics == {"loss": 2}
    assert list(result.meta["left_out"]) == ["nan", "shape", "steps", "diff"]
    nothing = round_of(aggregator, [update("shape", 9, size=4)])
    assert FLModelUtils.update_model(result, nothing).params["w"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "program, keywords, word",
    [
        ("fedadam", {}, "rate"),
        ("krum", {"params": {"faulty": 1, "keep": 2}}, "keep"),
        ("mean", {"options": {"memroy": "1GiB"}}, "memroy"),
        ("mean", {"options": {"non_finite": "keep"}}, "non_finite"),
        ("mean", {"options": {"expected": 0}}, "expected"),
        ("mean", {"options": {"save_plan": "plan.json"}}, "save_plan"),
        ("sum", {"weighted": True}, "weighted"),
    ],
)
def test_a_mistake_is_raised_by_the_constructor(program, keywords, word):
    with pytest.raises(aggplan.InputError, match=word):
        Aggregator(program, **keywords)


def test_an_error_of_the_job_is_raised_as_the_round_ends():
    for aggregator, error in [
        (Aggregator(options={"memory": 100}), aggplan.BudgetError),
        (Aggregator("fedavgm"), aggplan.InputError),
        (Aggregator("krum", params={"faulty": 1}), aggplan.InputError),
    ]:
        aggregator.accept_model(update("nan", np.nan))
        aggregator.accept_model(update("a", 1))
        with pytest.raises(error):
            aggregator.aggregate_model()
    with pytest.raises(aggplan.BudgetError):
        by_fedavg(Aggregator(options={"memory": 100}), {"w": [0]}, {"a": stepping(1)}, 1)


def test_claimed_steps_count_under_a_robust_rule_only_if_asked_for():
    updates = [*(update(name, 1, 100) for name in "abcd"), update("eve", 1000, 500)]
    assert_allclose(round_of(Aggregator("geometric_median"), updates).params["w"], 1, atol=1e-3)
    weighted = Aggregator("geometric_median", weighted=True)
    assert_allclose(round_of(weighted, updates).params["w"], 1000, rtol=1e-3)
    assert_allclose(round_of(Aggregator(weighted=False), updates).params["w"], 200.8)


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
@pytest.mark.parametrize("first", ["eve", "a"])
def test_a_change_that_would_overflow_the_state_leaves_its_client_out(kind, first):
    clients = {first: None, "a": stepping(1, kind), "eve": stepping(-1e30, kind)}
    aggregator = Aggregator("fedadam", params={"rate": 0.1})
    model = by_fedavg(aggregator, {"w": np.zeros(3, np.float32)}, clients, 1)
    assert_allclose(model.params["w"], 0.0990099, rtol=1e-5)
    assert list(model.meta["left_out"]) == ["eve"]


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(
    "recipe, params, right", [("krum", {"faulty": 1}, 2), ("trimmed_mean", {"trim_count": 2}, 2.25)]
)
def test_a_client_that_is_left_out_is_one_of_the_faulty(place, recipe, params, right):
    updates = [update(str(value), value) for value in (1, 2, 2.5, 9)]
    updates.insert(place, update("eve", np.nan))
    result = round_of(Aggregator(recipe, params=params), updates)
    assert result.params["w"].tolist() == [right] * 3 and list(result.meta["left_out"]) == ["eve"]


def test_a_client_that_fails_is_not_one_of_the_faulty():
    aggregator, context = Aggregator("krum", params={"faulty": 1}), FLContext()
    results = [result_of(update(name, 1)) for name in "abcde"]
    results[0].set_return_code(ReturnCode.EXECUTION_EXCEPTION)
    for result in results:
        aggregator.accept(result, context)
    assert aggregator.aggregate_model().params == {}


def test_a_first_update_of_text_sets_nothing():
    text = update("text", 1)
    text.params["w"] = np.array(["a", "b"])
    result = round_of(Aggregator(), [text, update("a", 1)])
    assert result.params["w"].tolist() == [1, 1, 1] and list(result.meta["left_out"]) == ["text"]


@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
@pytest.mark.parametrize("own, sent", [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_pytorch_clients_may_have_another_dtype_and_tensors_as_metrics(kind, own, sent):
    torch = pytest.importorskip("torch")

    def sending(value, steps):
        params = {"w": torch.full([3], value, dtype=getattr(torch, sent)), "n": torch.tensor(4)}
        loss = torch.tensor(float(value), requires_grad=True)
        meta = {FLMetaKey.NUM_STEPS_CURRENT_ROUND: torch.tensor(steps)}
        return lambda _: FLModel(params=params, params_type=kind, metrics={"loss": loss}, meta=meta)

    start = {"w": torch.zeros(3, dtype=getattr(torch, own)), "n": torch.tensor(0)}
    model = by_fedavg(Aggregator(), start, {"a": sending(1, 3), "b": sending(5, 1)}, 1)
    assert model.params["w"].dtype == getattr(torch, own) and model.params["w"].tolist() == [2] * 3
    assert model.params["n"] == 4 and model.metrics == {"loss": 2}


def test_metrics_may_be_arrays():
    updates = [update("a", 1, 3), update("b", 5, 1)]
    for model, value in zip(updates, (1, 5), strict=True):
        model.metrics = {"loss": np.array(value), "recall": np.array([value, 0]), "note": "fine"}
    metrics = round_of(Aggregator(), updates).metrics
    assert metrics.pop("recall").tolist() == [2, 0] and metrics == {"loss": 2}


def test_a_reset_abandons_the_round():
    aggregator = Aggregator("median")
    aggregator.accept_model(update("late", 100))
    assert round_of(aggregator, [update("a", 1)]).params["w"].tolist() == [1, 1, 1]


def test_updates_that_were_offloaded_to_disk():
    torch = pytest.importorskip("torch")
    from nvflare.app_opt.pt.lazy_tensor_dict import _LazyRef
    from safetensors.torch import save_file

    updates = [update(client, 0) for client in "15"]
    for name, model in zip("15", updates, strict=True):
        save_file({"w": torch.full([3], int(name), dtype=torch.bfloat16)}, name)
        model.params = {"w": _LazyRef(name, "w", None)}
    assert (
        round_of(Aggregator(), updates).params["w"].equal(torch.full([3], 3, dtype=torch.bfloat16))
    )


def test_a_job_is_exported_with_its_arguments():
    job = FedJob("job")
    arguments = {
        "program": "clipped_mean",
        "params": {"bound": 1},
        "weighted": True,
        "expected_data_kind": DataKind.WEIGHT_DIFF,
        "exclude_vars": "frozen",
    }
    job.to_server(FedAvg(aggregator=Aggregator(**arguments)))
    job.export_job(".")
    config = json.loads(next(Path().rglob("config_fed_server.json")).read_text())
    aggregator = config["workflows"][0]["args"]["aggregator"]
    assert aggregator["path"] == "aggplan.nvflare.Aggregator"
    assert aggregator["args"] == arguments
