"""Broker → transform → broker.

Every contender must pass the ack check. In each turn it first handles a few orders, so that its start is not counted.
It is then frozen while a backlog is stored, and timed until the broker has every result and every ack. Last it is fed
at the same rate as all others; latency is the difference between the broker's own timestamps, so no measuring client
competes with it.
"""

import asyncio
import statistics
import time

import uvloop

from benchmarks import order
from benchmarks.ack_check import check_acks
from benchmarks.kafka_relay import RelayedKafka
from benchmarks.measuring import (
    OURS,
    PACED_SECONDS,
    TUNED,
    Contender,
    Running,
    compare,
    flowgen,
    module,
    p99,
    peers_python,
)
from benchmarks.pipes import JetStream, Topics, until
from tests.support.nats import NatsServer

WARM_UP = 1000
SCRIPT = {"script": {"name": "price", "code": order.RHAI}}


async def _measure(pipe, contender, folder, options):
    figures, backlog = {}, int(options.scaled(60_000) * contender.share)
    first_paced = WARM_UP + backlog
    async with pipe:
        with Running(contender.command, folder, pipe.env) as process:
            await pipe.send(WARM_UP)
            await until(pipe.is_worked_off, process)
            with process.frozen():
                await pipe.send(backlog)
                await until(pipe.has_all_orders, process)
            with process.timed(figures, lambda: backlog):
                await until(pipe.is_worked_off, process)
            await _pace(pipe, options.rate)
            await until(pipe.is_settled, process)
            figures["peak_mb"] = process.peak_megabytes()
        inputs, outputs = await pipe.read(pipe.input, first_paced), await pipe.read(pipe.output)
    numbers = order.check([body for body, _ in outputs], pipe.sent)
    times = [
        (inputs[number - first_paced][1], left)
        for number, (_, left) in zip(numbers, outputs, strict=True)
        if number >= first_paced
    ]
    return figures | latency(times)


async def _pace(pipe, rate):
    first, count, began = pipe.sent, rate * PACED_SECONDS, time.perf_counter()
    while pipe.sent < first + count:
        await asyncio.sleep(0.001)
        await pipe.send(first + min(int((time.perf_counter() - began) * rate), count) - pipe.sent)


def latency(times):
    """From the times at which each order and its result were stored. Behind a backlog, results spread out."""
    return {
        "p99_ms": p99([left - came for came, left in times]),
        "load_taken": 1 / max(statistics.linear_regression(*zip(*times, strict=True)).slope, 1),
    }


def _ours(folder, tasks):
    """The source's window follows the sink's slots, so that one setting tunes the whole flow."""
    *before, sink = tasks
    tuned = [*before, {kind: {**fields, "max_in_flight": 512} for kind, fields in sink.items()}]
    return [Contender(OURS, flowgen(folder, "default", tasks)), Contender(TUNED, flowgen(folder, "tuned", tuned))]


def _compare(title, contenders, new_pipe, folder, options):
    return compare(title, contenders, lambda one: uvloop.run(_measure(new_pipe(), one, folder, options)), options.runs)


def jetstream(folder, options):
    source = {"subject": "{{env.BENCH_INPUT}}", "stream": {"name": "{{env.BENCH_INPUT}}"}}
    tasks = [
        {"nats_jetstream_subscriber": {"name": "orders", "url": "{{env.BENCH_URL}}", **source}},
        SCRIPT,
        {"nats_jetstream_publisher": {"name": "out", "url": "{{env.BENCH_URL}}", "subject": "{{env.BENCH_OUTPUT}}"}},
    ]
    peers = peers_python()
    contenders = options.chosen(
        [
            *_ours(folder, tasks),
            Contender("nats-py loop, no engine", module("nats_loop")),
            Contender("FastStream, batch mode", module("faststream_nats", "batch", python=peers), share=0.25),
            Contender("FastStream, per message", module("faststream_nats", "each", python=peers), share=0.1),
        ]
    )
    with NatsServer(folder / "nats") as server:
        uvloop.run(check_acks(contenders, lambda: JetStream(server), folder))
        return _compare("JetStream → script → JetStream", contenders, lambda: JetStream(server), folder, options)


def kafka(folder, options):
    source = {"topic": "{{env.BENCH_INPUT}}", "group_id": "{{env.BENCH_INPUT}}", "start_offset": "earliest"}
    tasks = [
        {"kafka_subscribe": {"name": "orders", "brokers": "{{env.BENCH_URL}}", **source}},
        SCRIPT,
        {"kafka_produce": {"name": "out", "brokers": "{{env.BENCH_URL}}", "topic": "{{env.BENCH_OUTPUT}}"}},
    ]
    peers = peers_python()
    contenders = options.chosen(
        [
            *_ours(folder, tasks),
            Contender("Quix Streams", module("quix", python=peers)),
            Contender("FastStream, batch mode", module("faststream_kafka", "batch", python=peers)),
            Contender("FastStream, per message", module("faststream_kafka", "each", python=peers), share=0.02),
        ]
    )

    async def check_commits():
        async with await broker.relay.listen():
            await check_acks(contenders, lambda: Topics(broker, broker.relay), folder)

    (folder / "kafka").mkdir()
    with RelayedKafka(folder / "kafka") as broker:
        uvloop.run(check_commits())
        return _compare("Kafka → script → Kafka", contenders, lambda: Topics(broker), folder, options)
