"""The Events of `kubectl describe flow`. Each marks a change of the status, so an unchanged Flow gets none."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import structlog

from flowgen_operator.api import Api, ApiError
from flowgen_operator.conditions import HEALTHY, REJECTIONS, REPORTED, Reason
from flowgen_operator.names import MANAGER, Body, digest, key_of

_LONGEST_MESSAGE = 1000


class Event(NamedTuple):
    type: str
    reason: str
    message: str


def events_between(before: Body, after: Body) -> Iterator[Event]:
    same_target = before.get("targetRevision") == after.get("targetRevision")
    if not same_target and after.get("targetRevision") not in (None, after.get("revision")):
        yield Event("Normal", "RollingOut", f"Rolling out revision {after['targetRevision']}.")
    had, has = _troubles(before), _troubles(after)
    edited = before.get("observedGeneration") != after["observedGeneration"]
    for cause, event in has.items():
        old = had.get(cause)
        # What a pod says of one trouble keeps changing, but a new message in a rejection comes from a new edit.
        is_news = event.reason == "Rejected" or (edited and event.reason != "Degraded")
        if old is None or (old.message != event.message and is_news):
            yield event
    # Stopping the workers mends nothing in them.
    mended = [cause for cause in had if after.get("health") != "Stopped" or cause in REJECTIONS]
    # An edit that replaces a failing revision has yet to show that it does better.
    if mended and not has and (same_target or after.get("revision") == after.get("targetRevision")):
        yield Event("Normal", "Recovered", f"Recovered from {' and '.join(mended)}.")
    if after.get("revision") not in (None, before.get("revision")):
        yield Event("Normal", "RolledOut", f"Revision {after['revision']} is rolled out.")


def _troubles(status: Body) -> dict[str, Event]:
    """By the condition's reason, so that a trouble stays the same one when it passes from Ready to Degraded."""
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    found = {}
    if (ready := conditions.get("Ready")) and (reason := ready["reason"]) not in HEALTHY:
        if reason in REJECTIONS:
            found[reason] = Event("Warning", "Rejected", f"{reason}: {ready['message']}")
        else:
            found[reason] = Event("Warning", reason, ready["message"])
    if (degraded := conditions.get("Degraded")) and degraded["status"] == "True":
        reason = degraded["reason"]
        # Ready may have said the same in its own word.
        if not found.keys() & {reason, REPORTED.get(reason, Reason.WORKER_NOT_READY)}:
            found[reason] = Event("Warning", "Degraded", f"{reason}: {degraded['message']}")
    return found


async def post(api: Api, subject: Body, event: Event, now: datetime) -> None:
    """The same news again raises the count of its Event. A failure is only logged, since the status has the facts."""
    key, uid, time = key_of(subject), subject["metadata"]["uid"], f"{now:%FT%TZ}"
    name = f"{key.name}.{digest([uid, event])}"
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": key.namespace},
        "involvedObject": {"apiVersion": subject["apiVersion"], "kind": subject["kind"], "uid": uid, **key._asdict()},
        "type": event.type,
        "reason": event.reason,
        "message": event.message[:_LONGEST_MESSAGE],
        "source": {"component": MANAGER},
        "reportingComponent": MANAGER,
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    try:
        try:
            await api.create(body)
        except ApiError as error:
            if error.status != 409:
                raise
            for known in await api.find("Event", key.namespace, fieldSelector=f"metadata.name={name}"):
                await api.merge("Event", key_of(known), {"count": known.get("count", 1) + 1, "lastTimestamp": time})
    except ApiError as error:
        structlog.get_logger().warning("Cannot record an Event", flow=str(key), cause=str(error))
