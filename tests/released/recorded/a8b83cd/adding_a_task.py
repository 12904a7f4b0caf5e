from flowgen.engine.config import ProcessorConfig
from flowgen.engine.config import SourceConfig
from flowgen.engine.context import TaskContext
from flowgen.engine.inlet import Delivery
from flowgen.engine.inlet import Inlet
from flowgen.engine.task import Processor
from flowgen.engine.task import Source
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.events.templates import Template
from flowgen.settings import Duration
from flowgen.settings import Renamed
from flowgen.settings import Templated
from flowgen.settings import option
from flowgen.settings import required


class TicksConfig(SourceConfig):
    pass


class ShoutConfig(ProcessorConfig):
    """Turns a text into capitals. This docstring opens the reference page; its first sentence goes into the CRD."""

    waits_on_service = False  # max_in_flight defaults to 64 when true, else to the number of CPUs
    reaches_outside = False  # so `flowgen test` runs it, rather than a stub
    renamed = {"msg": Renamed("text")}  # an older spelling loads with a warning

    text: Templated = required("The text to shout.")
    timeout: Duration = option("30s", "How long to keep at it.")


class Shout(Processor[ShoutConfig]):
    def __init__(self, config: ShoutConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._text = Template(config.text, "text")

    def process(self, event: Event) -> Event:
        return self.output(event, Json(self._text.text(event).upper()))


class Ticks(Source[TicksConfig]):
    async def run(self, inlet: Inlet) -> None:
        async for message in self._client.messages():
            await inlet.wait_for_room()
            inlet.submit(Json.parse(message.body), self._settled, tag=message)

    def _settled(self, delivery: Delivery) -> None:
        if delivery.failure is None:
            delivery.tag.ack()
        else:
            delivery.tag.redeliver_later()
