"""The `python` task: what each `run_in` costs, and whether processes use a second core."""

import json

from benchmarks.measuring import OURS, Contender, compare, flowgen, module, run_to_end, self_timed

_HEAVY = """\
import time

def process(event):
    began, cpu = time.time(), time.thread_time()
    total = sum(n % 7 for n in range(5_000_000))
    return [total, began, time.time(), time.thread_time() - cpu]
"""


def python(folder, options):
    many, few = options.scaled(100_000), options.scaled(20_000)
    contenders = [
        Contender(OURS, module("transform_tasks", "loop", many)),
        Contender("The Rhai script", module("transform_tasks", "rhai", many)),
        Contender("run_in: thread", module("transform_tasks", "thread", few)),
        Contender("run_in: process", module("transform_tasks", "process", few)),
    ]
    title = "The order transform as a python task with run_in: loop"
    return compare(title, options.chosen(contenders), self_timed, options.runs)


def python_cores(folder, options):
    count = max(2, options.scaled(16))

    def measure(contender):
        lines = [json.loads(line) for line in run_to_end(contender, folder)[1].splitlines()]
        totals, starts, ends, cpu = zip(*(line["data"] for line in lines if "data" in line), strict=True)
        if totals != (14_999_995,) * count:
            raise AssertionError(f"{contender.name} gave {totals}")
        seconds = max(ends) - min(starts)
        return {"wall_s": seconds, "cores": sum(cpu) / seconds}

    def flow(run_in):
        heavy = {"python": {"name": "heavy", "code": _HEAVY, "run_in": run_in, "max_in_flight": 2}}
        source = {"generate": {"name": "source", "count": 1, "payload": list(range(count))}}
        return flowgen(folder, run_in, [source, {"iterate": {"name": "split"}}, heavy, {"log": {"name": "show"}}])

    contenders = [Contender(f"run_in: {run_in}", flow(run_in)) for run_in in ("thread", "process")]
    return compare("A CPU-bound Python function", contenders, measure, options.runs)
