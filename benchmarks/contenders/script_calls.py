"""The transform alone, from JSON bytes to JSON bytes."""

import json
import operator
import sys
import time

import orjson

from benchmarks import order


def in_python():
    return lambda body: (result := order.transform(orjson.loads(body))) and orjson.dumps(result)


def in_rhai():
    from flowgen.tasks.script.config import ScriptConfig

    run = ScriptConfig(name="price", code=order.RHAI).compile(order.RHAI, {}).run_inline
    # A run that the machine interrupts for too long gives up, to be run again on a thread; here, just again.
    return lambda body: (
        outputs[0][0]
        if (outputs := (run(body, None, None) or run(body, None, None) or run(body, None, None))[0])
        else None
    )


def main(language, count):
    call = in_rhai() if language == "rhai" else in_python()
    # A few at a time: keeping every output would measure the allocator.
    bodies = [order.order(number) for number in range(100)]
    expected = list(map(call, bodies))
    order.check(filter(None, expected), len(bodies))
    seconds = 0.0
    for _ in range(count // len(bodies)):
        began = time.process_time()
        right = all(map(operator.eq, map(call, bodies), expected))
        seconds += time.process_time() - began
        if not right:
            raise AssertionError("wrong result")
    print(json.dumps({"per_cpu_second": count / seconds}))


main(sys.argv[1], int(sys.argv[2]))
