"""The script that each site of nvflare_job.py runs."""

import sys

import digits
import nvflare.client as flare

flare.init()
number = int(flare.get_site_name().removeprefix("site-")) - 1
while flare.is_running():
    task = flare.receive()
    model, steps = digits.train(task.params, number, clients=int(sys.argv[1]))
    flare.send(flare.FLModel(params=model, meta={"NUM_STEPS_CURRENT_ROUND": steps}))
