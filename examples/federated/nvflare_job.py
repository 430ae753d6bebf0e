"""Trains in NVFlare's simulator. After a kill, the same command goes on from the last round.

pip install "./bindings/python[nvflare]" scikit-learn
python examples/federated/nvflare_job.py FOLDER [ROUNDS]
"""

import sys
from pathlib import Path

import digits
from aggplan.nvflare import Aggregator, ResumingFedAvg
from nvflare import FedJob
from nvflare.job_config.script_runner import FrameworkType, ScriptRunner

CLIENTS = 2
HERE = Path(__file__).resolve().parent


def main(folder: Path, rounds: int) -> None:
    job = FedJob("digits")
    controller = ResumingFedAvg(
        resume_dir=str(folder / "rounds"),
        aggregator=Aggregator("fedavgm", params={"beta1": 0.5}),
        model={name: it.tolist() for name, it in digits.first_model().items()},
        num_clients=CLIENTS,
        num_rounds=rounds,
    )
    job.to_server(controller)
    script = str(HERE / "nvflare_client.py")
    job.to_clients(ScriptRunner(script, str(CLIENTS), framework=FrameworkType.NUMPY))
    job.simulator_run(str(folder / "workspace"), n_clients=CLIENTS, threads=CLIENTS)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 10)
