"""Says whether a test passed, and if not, where and how."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from flowgen.api import FieldPath, SourceConfig
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.errors import FlowgenError, PermanentError, did_you_mean
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.templates import compile_value
from flowgen.flows.checking import CheckedTask
from flowgen.testing import running
from flowgen.testing.comparing import difference
from flowgen.testing.model import Case, Expected, Fed
from flowgen.testing.running import Ending, Record
from flowgen.testing.suites import LoadedSuite

_Complaint = tuple[FieldPath, str]


class Outcome(NamedTuple):
    file: str
    name: str
    seconds: float
    complaints: list[str]
    could_not_run: bool = False


async def judge(loaded: LoadedSuite, index: int) -> Outcome:
    case, began = loaded.suite.tests[index], time.perf_counter()
    tasks = {task.config.name: task for task in loaded.flow.checked.tasks}
    sources = {name: task for name, task in tasks.items() if _is_fed(task)}
    complaints = list(_misnamed(case, tasks, sources))
    could_not_run = bool(complaints)
    try:
        if not complaints:
            chosen = [sources[fed.source or next(iter(sources))] for fed in case.events]
            complaints += _complaints(case, await running.run(case, chosen, loaded), tasks)
    except (FlowgenError, TimeoutError) as error:
        complaints, could_not_run = [((), str(error) or f"the flow did not finish within {case.timeout:g}s")], True
    placed = [f"{loaded.place_of(('tests', index, *field))}: {text}" for field, text in complaints]
    return Outcome(str(loaded.path), case.name, time.perf_counter() - began, placed, could_not_run)


def _is_fed(task: CheckedTask) -> bool:
    config = task.config
    return isinstance(config, SourceConfig) and config.emits and not isinstance(config, DeadLetterConfig)


def _misnamed(case: Case, tasks: dict[str, CheckedTask], sources: dict[str, CheckedTask]) -> Iterator[_Complaint]:
    """An expectation of a task that does not exist could never fail."""
    for section, names in (("stubs", case.stubs), ("expect", case.expect)):
        for name in names:
            if name not in tasks:
                yield (section, name), f"the flow has no task '{name}'.{did_you_mean(name, tasks)}"
            elif isinstance(tasks[name].config, SourceConfig):
                given = case.expect[name].model_fields_set if section == "expect" else {"received"}
                if given & {"received", "count", "meta", "fields"}:
                    yield (section, name), f"'{name}' is a source, which `events` feed; it only has `emitted`"
    for name, expected in case.expect.items():
        if not any(value is not None for key, value in expected if key not in ("partial", "any_order")):
            yield ("expect", name), "this expects nothing; for no events, write `received: []`"
    for index, fed in enumerate(case.events):
        if fed.source not in sources and (fed.source or len(sources) != 1):
            yield ("events", index), f"set `source` to one of the flow's sources: {', '.join(sources) or 'it has none'}"


def _complaints(case: Case, record: Record, tasks: dict[str, CheckedTask]) -> Iterator[_Complaint]:
    # Or a test that expects a failure would pass on this one.
    for name in (list(tasks)[index] for index in sorted({at for task in tasks.values() for at in task.parents})):
        if tasks[name].config.reaches_outside and record.received[name] and not case.stubs.get(name):
            yield (), f"'{name}' reaches outside, and other tasks use its result, so it needs an entry in `stubs`"
            return
    for index, (fed, ending) in enumerate(zip(case.events, record.endings, strict=True)):
        yield from ((("events", index), f"event {index + 1} {text}") for text in _of_message(fed, ending))
    for name, expected in case.expect.items():
        yield from ((("expect", name, key), text) for key, text in _of_task(expected, tasks[name], record))
    cache = {key: _in_form_of(case.expect_cache[key], text) for key, text in record.cache.items()}
    if diff := difference(case.expect_cache, cache):
        yield ("expect_cache",), f"the cache differs\n{diff}"


def _in_form_of(expected: Any, text: str | None) -> Any:
    """The cache holds text, which is read as JSON where a map, a list, a number or a bool is expected."""
    if text is None or expected is None or isinstance(expected, str):
        return text
    try:
        return json_codec.loads(text.encode())
    except FlowgenError:
        return text


def _of_message(fed: Fed, ending: Ending) -> Iterator[str]:
    failure = ending.failure
    how = f"it failed in '{failure.task}': {failure.message}" if failure else "it ended well"
    if ending.acked != (fed.error is None if fed.acked is None else fed.acked):
        yield f"was {'acked' if ending.acked else 'not acked'}: {how}"
    elif fed.error is not None and not (failure and fed.error in failure.message):
        yield f"should fail with '{fed.error}', but {how}"
    if "reply" in fed.model_fields_set:
        results = [payload.view() for payload in ending.replies.payloads()] if failure is None else []
        if diff := difference(fed.reply, results[0] if len(results) == 1 else results or None):
            yield f"got another reply\n{diff}"


def _of_task(expected: Expected, task: CheckedTask, record: Record) -> Iterator[tuple[str, str]]:
    name = task.config.name
    received = record.received[name]
    if expected.count not in (None, len(received)):
        yield "count", f"'{name}' received {len(received)} events, not {expected.count}"
    asked = {key for fields in expected.fields or () if isinstance(fields, dict) for key in fields}
    found = {
        "received": ([event.data for event in received], expected.partial, "received other data"),
        "emitted": ([event.data for event in record.emitted[name]], expected.partial, "emitted other data"),
        "meta": ([event.meta for event in received], True, "received other meta"),
        "fields": ([_rendered(task, asked, event) for event in received], True, "rendered other fields"),
    }
    for key, (actual, partial, trouble) in found.items():
        if (wanted := getattr(expected, key)) is not None and (
            diff := difference(wanted, actual, partial, expected.any_order)
        ):
            yield key, f"'{name}' {trouble}\n{diff}"


def _rendered(task: CheckedTask, names: set[str], event: Event) -> dict[str, Any]:
    """Without the escaping that the real task would add."""
    rendered = {}
    for name in names & task.fields.keys():
        try:
            rendered[name] = compile_value(task.fields[name], name)(event)
        except PermanentError as error:
            rendered[name] = f"cannot be rendered: {error}"
    return rendered
