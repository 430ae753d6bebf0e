"""Times the chosen plan of each workload beside its rivals and the simple rule.

The rivals are the runners-up of `explain --why`, blocks 16 times as small and as large, and the
plans that the built-in profile and the simple rule choose. Each time is the least of five
interleaved runs. Plans that make the same choices are timed once.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import aggplan
import data
import measure
import numpy as np
from measure import MIB
from workloads import HELD_OUT, STACKS, WORKLOADS, Stack, Workload

REPEATS = 5
# A rival is serious unless its estimate, or its first run, takes this many times the chosen plan's.
HOPELESS_ESTIMATE, HOPELESS_RUN = 4, 1.6
# Where each byte from a file or from memory is dear, the best plan shares every scan and caches
# what fits. So these numbers and the constraints of `simple_rule` make the search follow the rule.
DEAR_BYTES = {"file_cache_bytes": 1, "disk_bandwidth": 1e4, "total_memory_bandwidth": 1e6}
# A block has these values, and at least the rows that a kernel folds at once, or runs this long.
GOOD_BLOCK, GOOD_ROWS, GOOD_RUN = 32768, 8, 4096


@dataclass(frozen=True)
class Candidate:
    label: str
    plan: aggplan.Plan
    shown: dict[str, Any]

    @property
    def choices(self) -> str:
        # A sweep by panels that cuts as another sweep does is that sweep.
        keys = ("axis", "block_shape", "format", "exec", "threads", "group_slices", "computes")
        passes = [
            [it[key] for key in (*keys, "reads", "keeps", "peak_bytes")]
            for it in self.shown["passes"]
        ]
        caches = [(it["value"], it["share"], it["location"]) for it in self.shown["caches"]]
        classes = [
            (it["tensors"], it["holds"], it["at_once"]) for it in self.shown["tensor_classes"]
        ]
        return json.dumps([passes, caches, classes, (self.shown["staging"] or {}).get("location")])

    def allocated_share(self) -> float:
        """Its peak over its estimate, which leaves out the result that Python is handed."""
        (result,) = self.plan.run().values()
        arrays = result.values() if isinstance(result, dict) else [result]
        analyzed = json.loads(self.plan.explain("json", analyze=True))
        allocated = analyzed["measured"]["peak_bytes"] - sum(it.nbytes for it in arrays)
        return float(allocated / analyzed["peak_bytes"])


@dataclass(frozen=True)
class Result:
    title: str
    is_held_out: bool
    seconds: float
    best_rival: str
    regret: float
    built_in_regret: float
    # The simple rule's time over the chosen plan's, and the decisions in which they differ.
    rule: float
    decisions: str
    estimate: float
    allocated_share: float
    # Resident memory beyond the estimate, for a job that the command can run.
    resident_mib: float | None


class Job:
    def __init__(self, workload: Workload, stack: Stack, folder: Path) -> None:
        self.workload, self.stack, self.folder = workload, stack.given, folder
        self.inputs = {name: make(stack.values) for name, make in workload.inputs.items()}
        self.program, (self.rows, self.columns) = workload.program, stack.values.shape
        if "=" in str(workload.program):
            self.program = folder / "program.agg"
            self.program.write_text(f"input X: stack\n{workload.program}")

    def planned(self, label: str, machine: Path, **constrain: str | int) -> Candidate:
        plan = aggplan.optimize(
            self.program,
            self.stack,
            inputs=self.inputs,
            params=self.workload.params,
            output={self.workload.output: None},
            memory=self.workload.memory,
            machine=machine,
            constrain=constrain,
        )
        return Candidate(label, plan, json.loads(plan.explain("json")))

    def rivals(self, chosen: Candidate, machine: Path) -> Iterator[Candidate]:
        others = json.loads(chosen.plan.explain("json", why=True))["runners_up"]
        block = max(chosen.shown["passes"], key=lambda it: it["estimated_seconds"] * it["runs"])
        blocks = [f"block={max(1, int(block['block'] * factor))}" for factor in (1 / 16, 16)]
        for constraint in [it["constraint"] for it in others if it["passes"]] + blocks:
            key, value = constraint.split("=")
            rival = self.planned(constraint, machine, **{key: value})
            if (
                rival.shown["estimated_seconds"]
                < HOPELESS_ESTIMATE * chosen.shown["estimated_seconds"]
            ):
                yield rival

    def simple_rule(self) -> Candidate:
        machine = self.folder / "rule.json"
        machine.write_text(json.dumps(DEAR_BYTES))
        name = self.workload.stack
        format = "sparse" if name.startswith("sparse") else "dense"
        rule = partial(self.planned, "simple rule", machine, exec="threads", rewrite="off")
        with suppress(aggplan.Error):
            sweep = "columns" if "by columns" in name else "rows"
            return rule(format=format, sweep=sweep, block=max(GOOD_BLOCK, GOOD_ROWS * self.columns))
        return rule(format=format, block=max(GOOD_BLOCK, GOOD_RUN * min(self.rows, 512)))

    def resident_mib(self, machine: Path) -> float | None:
        """What the command holds beyond its estimate."""
        if not isinstance(self.stack, Path | list):
            return None
        files = self.stack if isinstance(self.stack, list) else [self.stack]
        report, suffix = self.folder / "report.json", files[0].suffix
        output = self.folder / f"out{suffix if suffix == '.safetensors' else '.npy'}"
        words: list[str | Path] = [self.program, *files, "--memory", self.workload.memory]
        words += [
            "--machine",
            machine,
            "--report",
            report,
            "-o",
            f"{self.workload.output}={output}",
        ]
        for name, value in self.inputs.items():
            given = data.saved(self.folder / f"{name}.npy", value) if np.ndim(value) else value
            words += ["-i", f"{name}={given}"]
        words += [f"--param={name}={value}" for name, value in self.workload.params.items()]
        peak = measure.aggplan(words).peak_mib
        return float(peak - json.loads(report.read_text())["plan"]["peak_bytes"] / MIB)


def decisions(chosen: Candidate, rule: Candidate) -> str:
    def summary(shown: dict[str, Any]) -> dict[str, Any]:
        return {
            "rewrite": shown["rewrites"],
            "format": {it["format"] for it in shown["passes"]},
            "sweep": {it["sweep"] for it in shown["passes"]},
            "cache": {it["share"] for it in shown["caches"] if it["value"] == "X"},
            "block": {it["block"] for it in shown["passes"]},
        }

    ours, theirs = summary(chosen.shown), summary(rule.shown)
    return ", ".join(key for key in ours if ours[key] != theirs[key])


def timed(candidates: list[Candidate], kept: int) -> dict[str, float]:
    """The time of each set of choices. Those after the first `kept` may drop out after one run."""
    plans = {it.choices: it.plan.run for it in reversed(candidates)}
    candidates[0].plan.run()
    first = {choices: measure.seconds(run) for choices, run in plans.items()}
    limit = HOPELESS_RUN * first[candidates[0].choices]
    needed = {it.choices for it in candidates[:kept]}
    serious = [it for it in plans if it in needed or first[it] < limit]
    later = measure.least_seconds([plans[it] for it in serious], REPEATS - 1)
    return first | {it: min(first[it], least) for it, least in zip(serious, later, strict=True)}


def compare(job: Job, machine: Path, is_verbose: bool) -> Result:
    built_in, workload = job.folder / "built-in.json", job.workload
    built_in.write_text("{}")
    chosen, rule = job.planned("chosen", machine), job.simple_rule()
    candidates = [chosen, rule, job.planned("built-in profile", built_in)]
    candidates += job.rivals(chosen, machine)
    times = timed(candidates, 3)
    own, of_rule, of_built_in = (times[it.choices] for it in candidates[:3])
    best = min(candidates, key=lambda it: times[it.choices])
    against_rule = of_rule / own
    if against_rule < 1 / 1.1:
        again = timed(candidates[:2], 2)
        against_rule = max(against_rule, again[rule.choices] / again[chosen.choices])
    for it in candidates if is_verbose else []:
        passes = [(it["sweep"], *it["block_shape"], it["threads"]) for it in it.shown["passes"]]
        caches = [(it["value"], it["share"], it["format"]) for it in it.shown["caches"]]
        estimate = it.shown["estimated_seconds"]
        print(
            f"    {it.label:18} {times[it.choices]:7.3f} s, estimated {estimate:7.3f}",
            passes,
            caches,
        )
    return Result(
        f"{workload.name}; {workload.stack}; {workload.memory}",
        workload in HELD_OUT,
        own,
        best.label,
        own / times[best.choices],
        of_built_in / times[best.choices],
        against_rule,
        decisions(chosen, rule),
        chosen.shown["estimated_seconds"] / own,
        chosen.allocated_share(),
        job.resident_mib(machine),
    )


def summarize(part: str, results: Sequence[Result]) -> None:
    def spread(values: Sequence[float]) -> str:
        return f"median {statistics.median(values):.2f}, worst {max(values):.2f}"

    wins = [it.decisions for it in results if it.rule >= 3]
    resident = [it.resident_mib for it in results if it.resident_mib is not None]
    print(
        f"\n{part}: {len(results)} workloads",
        f"regret: {spread([it.regret for it in results])}",
        f"regret with the built-in profile: {spread([it.built_in_regret for it in results])}",
        f"the simple rule takes at least {min(it.rule for it in results):.2f} times as long",
        f"and at least 3 times on {len(wins)}, where it differs in: {wins}",
        f"error of the estimated time: {spread([abs(it.estimate - 1) for it in results])}",
        f"allocated over estimated memory: {spread([it.allocated_share for it in results])}",
        f"resident memory beyond the estimate: at most {max(resident, default=0):.0f} MiB",
        sep="\n  ",
    )


def run(
    workloads: Sequence[Workload] = WORKLOADS, machine: Path | None = None, is_verbose: bool = False
) -> list[Result]:
    results = []
    with tempfile.TemporaryDirectory(dir=measure.AGGPLAN.parent) as top:
        if machine is None:
            machine = Path(top) / "machine.json"
            words = [str(measure.AGGPLAN), "calibrate", f"--output={machine}", f"--temp-dir={top}"]
            subprocess.run(words, check=True, capture_output=True)
        print("| Workload | Time | Regret | Best | Built-in | Simple rule | Estimate / time |")
        print("|---|---|---|---|---|---|---|")
        for name, of_stack in groupby(workloads, lambda it: it.stack):
            with tempfile.TemporaryDirectory(dir=top) as folder:
                stack = STACKS[name](Path(folder))
                os.sync()
                for workload in of_stack:
                    it = compare(Job(workload, stack, Path(folder)), machine, is_verbose)
                    results.append(it)
                    print(
                        f"| {it.title}{' (held out)' * it.is_held_out} | {it.seconds:.3f} s"
                        f" | {it.regret:.2f} | {it.best_rival} | {it.built_in_regret:.2f}"
                        f" | {it.rule:.2f} | {it.estimate:.2f} |",
                        flush=True,
                    )
    for part, is_held_out in (("Tuned on", False), ("Held out", True)):
        if some := [it for it in results if it.is_held_out == is_held_out]:
            summarize(part, some)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="runs only the workloads with one of these")
    parser.add_argument("--tuning", action="store_true", help="leaves the held-out ones out")
    parser.add_argument("--machine", type=Path, help="a profile, in place of calibrating")
    parser.add_argument("--verbose", action="store_true", help="shows every rival")
    options = parser.parse_args()
    wanted = [
        it
        for it in WORKLOADS
        if any(word in f"{it.name}; {it.stack}" for word in options.words or [""])
        and not (options.tuning and it in HELD_OUT)
    ]
    run(wanted, options.machine, options.verbose)
