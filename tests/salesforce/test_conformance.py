import pytest

from flowgen.conformance import Stream
from tests.conformance.built_in import BuiltInSourceConformance
from tests.salesforce.fake_bus import STAMPS

TOPIC = "/event/Count__e"
SCHEMA = {"type": "record", "name": "Count__e", "fields": [*STAMPS, {"name": "n", "type": "long"}]}


class TopicStream(Stream):
    def __init__(self, org, salesforce, **durable):
        self.bus = org.bus
        self._fields = salesforce.pubsub | {"topic": {"name": TOPIC, "durable_consumer_options": durable}}
        self.bus.define(TOPIC, SCHEMA)

    def fields(self):
        return self._fields

    async def publish(self, numbers):
        self.bus.add(TOPIC, ({"n": number} for number in numbers))

    async def publish_large(self, numbers, padding):
        self.bus.define(TOPIC, SCHEMA | {"fields": [*SCHEMA["fields"], {"name": "padding", "type": "string"}]})
        self.bus.add(TOPIC, ({"n": number, "padding": padding} for number in numbers))
        self.bus.define(TOPIC, SCHEMA)

    async def publish_oddity(self):
        self.bus.define(TOPIC, SCHEMA | {"fields": [{"name": "raw", "type": "bytes"}, {"name": "x", "type": "double"}]})
        self.bus.add(TOPIC, [{"raw": b"\xff", "x": float("nan")}])
        self.bus.define(TOPIC, SCHEMA)

    async def stop_broker(self):
        await self.bus.stop()

    async def start_broker(self):
        await self.bus.start()


class TestConformance(BuiltInSourceConformance):
    task_type = "salesforce_pubsubapi_subscriber"

    @pytest.fixture
    def stream(self, org, fake):
        return TopicStream(org, fake)


class TestManagedConformance(TestConformance):
    @pytest.fixture
    def stream(self, org, fake):
        metadata = {"topicName": TOPIC, "defaultReplay": "EARLIEST"}
        org.data.save("ManagedEventSubscription", {"DeveloperName": "Counts", "Metadata": metadata})
        return TopicStream(org, fake, managed_subscription=True, name="Counts")
