"""Logs each event and passes it on."""

import logging
from typing import Any

from flowgen.api import Processor
from flowgen.events.event import Event, Origin
from flowgen.events.payloads import Payload
from flowgen.tasks.core.config import LogConfig

_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
}


class Log(Processor[LogConfig]):
    takes_failed = True

    def preload(self, payload: Payload) -> None:
        if self.log.is_enabled_for(_LEVELS[self.config.level]):
            payload.view()

    def process(self, event: Event) -> Event:
        level = logging.ERROR if event.failure else _LEVELS[self.config.level]
        if self.log.is_enabled_for(level):
            fields: dict[str, Any] = {"event.id": event.id or str(event.timestamp), "event.subject": event.subject}
            if event.failure:
                fields.update(error=event.failure.message, failed_task=event.failure.task)
            fields["data"] = event.data
            if self.config.include_meta:
                fields["meta"] = event.meta
            self.log.log(level, "Failed event" if event.failure else "Event", **fields)
        forwarded = event.copy()
        forwarded.origin = Origin(self.origin.task_id, event.origin.task_type)
        return forwarded
