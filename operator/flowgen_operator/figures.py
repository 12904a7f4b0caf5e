"""The backlog and the last success in a Flow's status. They change all the time, so they are written sparingly.

The status itself says when each was last written, so the limits hold across replicas and a restart of the operator.
"""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from flowgen.flows.resource import SECONDS_BETWEEN_BACKLOGS, SECONDS_BETWEEN_SUCCESSES, PodReport, backlog_has_moved
from flowgen_operator.names import Body

FIELDS = ("backlog", "lastSuccessTime", "lastWritten")
_PAUSES = {"backlog": SECONDS_BETWEEN_BACKLOGS, "lastSuccessTime": SECONDS_BETWEEN_SUCCESSES}
# The last success never goes backwards, so one from a node whose clock is far ahead would stay for good.
_MOST_SECONDS_AHEAD = 300
# A busy worker reports a success every ten minutes. One that has not is idle, and its backlog no longer swings.
_SECONDS_UNTIL_IDLE = SECONDS_BETWEEN_SUCCESSES + 60


class Figures:
    def __init__(self, status: Body, reports: Collection[PodReport], now: datetime) -> None:
        self._status = status
        self._now = now
        # Each replica measures the backlog of the whole flow.
        self._backlog = max((report.backlog for report in reports if report.backlog is not None), default=None)
        seconds = now.timestamp()
        busy = [
            report
            for report in reports
            if report.last_success is None or seconds - report.last_success < _SECONDS_UNTIL_IDLE
        ]
        self._noise = max((report.backlog_noise for report in busy), default=0)
        successes = [
            (f"{datetime.fromtimestamp(report.last_success, UTC):%FT%TZ}", report.scheduled)
            for report in reports
            if report.last_success is not None and report.last_success <= seconds + _MOST_SECONDS_AHEAD
        ]
        self._success, self._was_scheduled = max(successes, default=("", False))

    def fields(self, *, health_changed: bool, writes_anyway: bool) -> Body:
        changes: Body = {}
        if self._has_newer_success() and (health_changed or self._was_scheduled or self._is_due("lastSuccessTime")):
            changes["lastSuccessTime"] = self._success
        if self._is_due("backlog") and self._backlog_has_moved(0 if writes_anyway or changes else self._noise):
            changes["backlog"] = self._backlog
        fields = {name: self._status.get(name) for name in FIELDS} | changes
        if changes:
            fields["lastWritten"] = (fields["lastWritten"] or {}) | dict.fromkeys(changes, f"{self._now:%FT%TZ}")
        return {name: value for name, value in fields.items() if value is not None}

    def held_until(self) -> list[datetime]:
        """When what is being held back may be written."""
        held = {"backlog": self._backlog_has_moved(self._noise), "lastSuccessTime": self._has_newer_success()}
        return [self._due(name) for name, is_held in held.items() if is_held]

    def _has_newer_success(self) -> bool:
        return bool(self._success > self._status.get("lastSuccessTime", ""))

    def _backlog_has_moved(self, noise: int) -> bool:
        return backlog_has_moved(self._status.get("backlog"), self._backlog, noise)

    def _is_due(self, name: str) -> bool:
        return self._due(name) <= self._now

    def _due(self, name: str) -> datetime:
        written = self._status.get("lastWritten", {}).get(name)
        # The time of a write is rounded down to a second.
        return datetime.fromisoformat(written) + timedelta(seconds=_PAUSES[name] + 1) if written else self._now
