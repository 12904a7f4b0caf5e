"""The transform alone, from JSON bytes to JSON bytes, on records that arrive together."""

import json
import math
import operator
import sys
import time

import orjson

from benchmarks import order

RUN = 64


def in_python():
    transform, loads, dumps = order.transform, orjson.loads, orjson.dumps
    # One at a time: orjson's outputs have large buffers, and keeping them would measure the allocator.
    return lambda bodies: (None if (result := transform(loads(body))) is None else dumps(result) for body in bodies)


def in_rhai():
    from flowgen.tasks.script.config import ScriptConfig

    run_each = ScriptConfig(name="price", code=order.RHAI).compile(order.RHAI, {}).run_each

    def call(bodies):
        results = []
        # A record that the machine interrupts for too long is left, to be run on a thread; here, just again.
        while len(results) < len(bodies):
            plain, outcome = run_each(bodies[len(results) :], None, None, math.inf)
            if outcome is not None:
                raise AssertionError(f"wrong result: {outcome}")
            results += plain
        return results

    return call


def main(language, count):
    call = in_rhai() if language == "rhai" else in_python()
    bodies = [order.order(number) for number in range(10 * RUN)]
    runs = [bodies[start : start + RUN] for start in range(0, len(bodies), RUN)]
    expected = [list(call(run)) for run in runs]
    order.check([result for results in expected for result in results if result is not None], len(bodies))
    rounds = math.ceil(count / len(bodies))
    began = time.process_time()
    for _ in range(rounds):
        for run, results in zip(runs, expected, strict=True):
            if not all(map(operator.eq, call(run), results)):
                raise AssertionError("wrong result")
    print(json.dumps({"per_cpu_second": rounds * len(bodies) / (time.process_time() - began)}))


main(sys.argv[1], int(sys.argv[2]))
