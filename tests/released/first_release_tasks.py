"""Tasks as an author would have written them for the first release. Their imports and calls must stay as they are."""

from flowgen.engine.attempts import Attempts
from flowgen.engine.config import ProcessorConfig
from flowgen.engine.redelivery import RedeliveringConfig
from flowgen.engine.task import Processor, Source
from flowgen.engine.tracker import Tracker
from flowgen.errors import TransientError
from flowgen.events.payloads import Json
from flowgen.settings import required


class JournalConfig(RedeliveringConfig):
    lines: list[str] = required("The whole journal.")


class Journal(Source[JournalConfig]):
    """Its broker knows only a position: the number of lines that are done."""

    async def run(self, inlet):
        cursor = await inlet.cursors.open()
        tracker = Tracker(inlet, self.config, "journal", cursor.move)
        done = cursor.position or 0
        try:
            for position, line in enumerate(self.config.lines[done:], done + 1):
                await tracker.wait_for_room()
                tracker.submit(position, Json(line), "journal", f"line-{position}")
            await tracker.wait_until_done()
        finally:
            tracker.stop()


class UploadConfig(ProcessorConfig):
    waits_on_service = True


class Upload(Processor[UploadConfig]):
    """Sends each part of an event once, to a service that is busy at the second call."""

    def __init__(self, config, context):
        super().__init__(config, context)
        self.calls = []
        self._attempts = Attempts(config.retry, list)

    async def process(self, event):
        with self._attempts.at(event) as sent:
            for part in event.data[len(sent) :]:
                self.calls.append(part)
                if len(self.calls) == 2:
                    raise TransientError("the service is busy")
                sent.append(part)
            return self.output(event, Json(sent))
