"""Quix Streams, at least once: each checkpoint flushes the producer and then commits."""

import os
import tempfile

from quixstreams import Application

from benchmarks.order import transform

INPUT, OUTPUT = os.environ["BENCH_INPUT"], os.environ["BENCH_OUTPUT"]
app = Application(
    broker_address=os.environ["BENCH_URL"],
    consumer_group=INPUT,
    auto_offset_reset="earliest",
    commit_interval=1,
    producer_extra_config={"acks": "all", "enable.idempotence": True},
    state_dir=tempfile.gettempdir() + "/flowgen-bench-quix",
    loglevel="WARNING",
)
app.dataframe(app.topic(INPUT)).apply(transform).filter(bool).to_topic(app.topic(OUTPUT))
app.run()
