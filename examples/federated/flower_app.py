"""A Flower app whose server goes on after a restart. docs/servers.md says how to deploy it."""

from pathlib import Path

import digits
import numpy as np
from aggplan.flower import Strategy
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


def as_record(model: digits.Model) -> ArrayRecord:
    return ArrayRecord({name: Array(it) for name, it in model.items()})


def as_model(record: ArrayRecord) -> digits.Model:
    return {name: it.numpy() for name, it in record.items()}


@client.train()
def train(message: Message, context: Context) -> Message:
    start = as_model(message.content.array_records["arrays"])
    number = int(context.node_config["partition-id"])
    model, steps = digits.train(start, number, int(context.run_config["clients"]))
    metrics = MetricRecord({"num-examples": steps * digits.BATCH})
    return Message(RecordDict({"arrays": as_record(model), "metrics": metrics}), reply_to=message)


def evaluate(_round: int, arrays: ArrayRecord) -> MetricRecord:
    return MetricRecord({"accuracy": digits.accuracy(as_model(arrays))})


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    folder = Path(str(config["folder"]))
    clients = int(config["clients"])
    private = {"bound": 2, "noise": config["noise"], "clients": clients}
    strategy = Strategy(
        "dp_fedavg" if config["noise"] else "fedavgm",
        params=private if config["noise"] else {"beta1": 0.5},
        resume_dir=folder / "rounds",
        min_train_nodes=clients,
        min_available_nodes=clients,
        fraction_evaluate=0,
    )
    start = as_record(digits.first_model())
    result = strategy.start(grid, start, int(config["rounds"]), evaluate_fn=evaluate)
    model = as_model(result.arrays)
    np.savez(folder / "model.npz", hidden=model["hidden"], head=model["head"])
