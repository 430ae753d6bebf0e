"""The aggregator, driven as NVFlare's two workflows drive one."""

import json
from pathlib import Path

import numpy as np
import pytest
from aggplan.nvflare import Aggregator
from numpy.testing import assert_allclose
from nvflare import FedJob
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import make_model_learnable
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
            aggregator.accept(
                FLModelUtils.to_shareable(update(client, start + 1, kind=kind)), context
            )
        model = FullModelShareableGenerator().shareable_to_learnable(
            aggregator.aggregate(context), context
        )
        aggregator.reset(context)
    assert_allclose(model["weights"]["w"], 10 + 1 + 1.5 + 1.75)


def test_no_update_is_held_by_reference_and_a_median_spills():
    def reusing_one_array():
        model = update("a", 0, size=200_000)
        for model.params["w"][:] in range(41):
            yield model
        assert "on disk" in aggregator._arrivals.explain()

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
    aggregator = Aggregator()
    result = round_of(aggregator, [*bad, update("b", 3)])
    assert result.params["w"].tolist() == [2, 2, 2] and result.metrics == {"loss": 2}
    assert list(result.meta["left_out"]) == ["nan", "shape", "steps", "diff"]
    nothing = round_of(aggregator, [update("shape", 9, size=4)])
    assert FLModelUtils.update_model(result, nothing).params["w"].tolist() == [2, 2, 2]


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
    job.to_server(FedAvg(aggregator=Aggregator("krum", params={"faulty": 1})))
    job.export_job(".")
    config = json.loads(next(Path().rglob("config_fed_server.json")).read_text())
    aggregator = config["workflows"][0]["args"]["aggregator"]
    assert aggregator["path"] == "aggplan.nvflare.Aggregator"
    assert aggregator["args"] == {"program": "krum", "params": {"faulty": 1}}
