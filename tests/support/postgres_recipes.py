"""Runs the recipes that write to PostgreSQL."""

import contextlib
import json
import math
import os
from urllib.parse import quote

import nats
import yaml

from flowgen.cli.init import TEMPLATES
from tests.support.flows import REPOSITORY, WorkerProcess, eventually, example, flowgen
from tests.support.pages import follow
from tests.support.postgres import PACKAGES, PASSWORD, USERNAME
from tests.support.servers import require

LOGIN = "warehouse/login.json"


def follow_recipe(name, home, databases, **env):
    """Follows the page up to its Kubernetes section. `databases` maps the page's names to the test's own."""
    page = f"docs/recipes/{name}.md"
    lines = (REPOSITORY / page).read_text().splitlines()
    sections = [None, *(line[3:] for line in lines if line.startswith("## ") and line != "## On Kubernetes")]
    login = f"{USERNAME}:{quote(PASSWORD, safe='')}"
    urls = {
        f"postgresql://localhost/{shown}": f"postgresql://{login}@127.0.0.1:{db.server.port}/{db.name}"
        for shown, db in databases.items()
    }
    path = f"{os.environ['PATH']}:{require('psql', PACKAGES).parent}"
    return follow(page, home, sections, replace={**urls, "sleep 0.5": "sleep 0.1"}, env={"PATH": path, **env})


def secrets_of(flow):
    """The Secrets that the flow's manifest mounts."""
    manifest = yaml.safe_load(flowgen("manifest", TEMPLATES / flow).stdout)
    return sorted(entry["secret"] for entry in manifest["spec"]["credentials"])


def set_up(db, template):
    db.sql((TEMPLATES / template / "schema.sql").read_text())
    (db.folder / LOGIN).parent.mkdir()
    (db.folder / LOGIN).write_text(json.dumps(db.login()))


def waiting_for_locks(db):
    return db.value("SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event_type = 'Lock'", db.name)


def with_small_batches(name):
    """The flow of a template, made to fill many batches and to get a dead worker's messages soon."""
    flow = example(name)
    for task in flow["tasks"]:
        task.get("buffer", {}).update(size=20, timeout="20ms")
        task.get("nats_jetstream_subscriber", {}).update(ack_wait="1s", max_messages_per_batch=20)
    return flow


async def deliver_through_crashes(flow, db, server, stream, last_table, messages, crashes):
    """Has two workers take `messages`, which are pairs of a subject and data, until all are acknowledged.

    `last_table` is the one that the flow writes last. Crashes take turns to come before and after that write's commit.
    """
    options = {"arguments": ["--credentials", db.folder], "env": {"NATS_URL": server.url}}
    share = math.ceil(len(messages) / crashes)
    slots = flow["tasks"][-1]["postgres_query"]["max_in_flight"]

    @contextlib.asynccontextmanager
    async def jetstream():
        async with await nats.connect(server.url) as client:
            yield client.jetstream()

    async def consumers():
        async with jetstream() as js:
            return await js.consumers_info(stream)

    async def all_acknowledged():
        return not any(consumer.num_pending or consumer.num_ack_pending for consumer in await consumers())

    def written():
        return db.value(f"SELECT md5(string_agg(t::text, '' ORDER BY t)) FROM {last_table} t")

    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(WorkerProcess(db.folder / name, flow, **options)) for name in "ab"]
        for crash in range(crashes):
            for worker in workers:
                await worker.ready()
            victim = workers[crash % 2]
            with db.connect(autocommit=False) as blocker:
                blocker.execute(f"LOCK {last_table} IN SHARE MODE")
                before = written()
                async with jetstream() as js:
                    for subject, data in messages[crash * share : (crash + 1) * share]:
                        await js.publish(subject, json.dumps(data).encode())
                # With more writes waiting than one worker allows, both workers have messages in flight.
                await eventually(lambda: waiting_for_locks(db) > slots)
                if crash % 2:
                    server.stop()  # so that what is committed next cannot be acknowledged
                    blocker.commit()
                    await eventually(lambda before=before: written() != before and not waiting_for_locks(db))
                victim.kill()
            if crash % 2:
                server.start()
            victim.start()
            await eventually(all_acknowledged, 60)
        assert sum(consumer.delivered.consumer_seq for consumer in await consumers()) > len(messages)
