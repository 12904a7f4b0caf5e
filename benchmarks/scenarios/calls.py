"""The engine's two smallest units of work: one script call, and one hop between tasks."""

from benchmarks.measuring import OURS, Contender, compare, module, self_timed


def script(folder, options):
    count = options.scaled(200_000)
    contenders = [
        Contender(OURS, module("script_calls", "rhai", count)),
        Contender("Python function with orjson", module("script_calls", "python", count)),
    ]
    return compare("One script call, JSON bytes in and out", options.chosen(contenders), self_timed, options.runs)


def hop(folder, options):
    count = options.scaled(30_000)
    contenders = [
        Contender(OURS, module("hops", 0, count)),
        Contender("asyncio.Queue of 1", module("hops", 1, count)),
        Contender("asyncio.Queue of 64", module("hops", 64, count)),
    ]
    return compare("One hop through a task that never waits", options.chosen(contenders), self_timed, options.runs)
