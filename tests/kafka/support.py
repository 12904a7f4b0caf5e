"""Tasks and waits that the Kafka tests share."""

import json

from tests.support.flows import eventually, running

SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}


def subscribe(kafka, topic, **fields):
    usual = {"brokers": kafka.address, "group_id": topic, "session_timeout": "3s", "backoff": ["50ms"]}
    return {"kafka_subscribe": {"name": "source", "topic": topic, **usual, **fields}}


def produce(kafka, topic, **fields):
    usual = {"brokers": kafka.address, "retry": {"max_attempts": 1}}
    return {"kafka_produce": {"name": "write", "topic": topic, **usual, **fields}}


def writing(kafka, topic, **fields):
    return running([{"feed": {"name": "feed"}}, produce(kafka, topic, **fields), SINK])


async def failures(flow, *values):
    """Sends all at once, and returns each one's failure or None."""
    return [(await sent).failure for sent in [flow["feed"].send(value) for value in values]]


async def until_committed(kafka, topic, offsets):
    async def reached():
        return await kafka.committed(topic, topic) == offsets

    await eventually(reached, what=f"the offsets {offsets}")


def problems(flow):
    return " ".join(problem.message for problem in flow.runner.context.problems.values())


def login_file(folder, content):
    (folder / "kafka.json").write_text(json.dumps(content))
    return str(folder / "kafka.json")
