"""What every processor must do."""

import asyncio
import contextlib
import copy
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import pytest

from flowgen.api import Event, Payload
from flowgen.conformance.harness.blocking import blocking_calls, longest_stall
from flowgen.conformance.harness.in_process import Running
from flowgen.conformance.harness.probes import Sent
from flowgen.conformance.odd_payloads import odd_payloads
from flowgen.conformance.suite import Counterpart, TaskConformance
from flowgen.errors import FlowgenError

_QUICK = {"max_attempts": 10, "initial_backoff": "20ms", "max_backoff": "200ms"}
_FOR_EVER = {**_QUICK, "max_attempts": "unlimited"}
_LONGEST_STALL = 0.1


class Service(Counterpart):
    """What a processor works on. An input is a `Payload`, or JSON data."""

    @abstractmethod
    def good_input(self, number: int) -> object:
        """An input that the task accepts, and whose effect `handled` can tell by its number."""

    @abstractmethod
    async def handled(self, outputs: Sequence[Event]) -> Sequence[int]:
        """The numbers of the good inputs that have had their effect, in the order in which they had it.

        Ask the service or, for a task that only computes, read `outputs`, which has all that the task has emitted.
        """

    def bad_input(self) -> object:
        """An input that the task can never accept. Without one, that case is skipped."""
        return NotImplemented

    async def stop(self) -> None:
        """Returns once the task can no longer reach the service. Without it, the outage cases are skipped."""
        pytest.skip("the service cannot be stopped")

    async def start(self) -> None:
        """Starts it again with its data."""
        raise NotImplementedError("a service that can be stopped needs `start` as well")


class ProcessorConformance(TaskConformance):
    """A subclass names its task, and has a fixture `service` that gives a new, empty `Service`."""

    @pytest.fixture(autouse=True)
    def _set_up(self, service: Service) -> None:
        self.counterpart = self.service = service

    def running(self, *before: Any, ready: bool = True, **fields: Any) -> AbstractAsyncContextManager[Running]:
        task = self.task("task", **{"retry": _QUICK, **fields})
        return self.run_flow([{"feed": {"name": "in"}}, *before, task, {"probe": {"name": "sink"}}], ready=ready)

    def send(self, flow: Running, numbers: Iterable[int]) -> list[Sent]:
        return [
            flow["in"].send(self.service.good_input(number), id=f"good-{number}", meta={"correlation_id": f"c{number}"})
            for number in numbers
        ]

    async def settle(self, sent: Sequence[Sent], what: str = "the events") -> None:
        await self.until(lambda: all(each.done() for each in sent), f"the task to finish {what}")

    async def succeed(self, sent: Sequence[Sent]) -> None:
        await self.settle(sent)
        failures = [each.delivery.failure.message for each in sent if each.delivery.failure]
        assert not failures, f"a good input failed: {failures[0]}"

    async def handled(self, flow: Running) -> list[int]:
        return list(await self.service.handled(list(flow["sink"].events)))

    def unexplained(self) -> list[str]:
        """The failures that a user would see as a traceback, or with no text."""
        failures = [(entry["error"], entry.get("exc_info")) for entry in self.logged("Task failed")]
        return [text for text, error in failures if not text or (error and not isinstance(error, FlowgenError))]

    @contextlib.asynccontextmanager
    async def outage(self) -> AsyncIterator[None]:
        await self.service.stop()
        try:
            yield
        finally:
            await self.service.start()

    @contextlib.asynccontextmanager
    async def leaving_nothing_behind(self) -> AsyncIterator[None]:
        loop, before = asyncio.get_running_loop(), asyncio.all_tasks()
        stray: list[dict[str, Any]] = []
        handler = loop.get_exception_handler()
        loop.set_exception_handler(lambda _, context: stray.append(context))
        try:
            yield
            with contextlib.suppress(AssertionError):
                await self.until(lambda: asyncio.all_tasks() <= before)
        finally:
            loop.set_exception_handler(handler)
        assert not asyncio.all_tasks() - before, "asyncio tasks still run after `close`"
        assert not stray, "errors reached the event loop"
        assert not self.logged("Could not disconnect"), "`close` failed, or did not return"

    async def test_good_events_succeed_and_their_outputs_belong_to_their_messages(self) -> None:
        async with self.running() as flow:
            for number in range(5):
                before = len(flow["sink"].events)
                await self.succeed(sent := self.send(flow, [number]))
                assert number in await self.handled(flow), "the message was acknowledged before it had its effect"
                for output in flow["sink"].events[before:]:
                    assert output.ack is sent[0].delivery
                    assert output.meta.get("correlation_id") == f"c{number}", "an output lost its input's meta"
                    assert output.json()

    async def test_the_input_event_its_meta_and_its_payload_are_not_changed(self) -> None:
        def state_of(event: Event) -> dict[str, Any]:
            return {**copy.deepcopy(event.view()), "payload": event.payload, "text": event.payload.json()}

        async with self.running({"probe": {"name": "above"}}) as flow:
            given: list[tuple[Event, dict[str, Any]]] = []

            def note(event: Event) -> Event:
                output: Event = flow["above"].output(event, event.payload, id=event.id)
                given.append((output, state_of(output)))
                return output

            flow["above"].behave = note
            await self.succeed(self.send(flow, range(5)))
        for event, state in given:
            assert state_of(event) == state, "the task changed its input, which other branches share"

    async def test_a_bad_input_fails_permanently_and_alone(self) -> None:
        if (bad_input := self.service.bad_input()) is NotImplemented:
            pytest.skip("the service has no bad input")
        async with self.running(max_in_flight=16) as flow:
            first, bad, last = self.send(flow, range(5)), flow["in"].send(bad_input), self.send(flow, range(5, 10))
            await self.settle([bad], "the bad input")
            failure = bad.delivery.failure
            assert failure is not None, "the bad input was accepted"
            assert failure.permanent, f"the bad input was retried: {failure.message}"
            assert not self.unexplained(), "raise PermanentError, with a text that names the cause"
            await self.succeed([*first, *last])
            assert set(await self.handled(flow)) == set(range(10))
            assert failure.alone and flow.runner.restarts == 0

    async def test_odd_payloads_work_or_fail_clearly_and_leak_no_slot(self) -> None:
        async with self.running(max_in_flight=1) as flow:
            payloads: dict[str, Payload] = odd_payloads()
            for number, (name, payload) in enumerate(payloads.items()):
                await self.settle([flow["in"].send(payload, id=f"odd-{number}")], name)
                assert not self.unexplained(), f"given {name}, the task raised no PermanentError that names the cause"
                await self.succeed(self.send(flow, [number]))
            assert flow.runner.restarts == 0
            assert [node.free for node in flow.runner.graphs[0].nodes if node.context.name == "task"] == [1]

    async def test_an_outage_is_transient_and_is_recovered_from(self) -> None:
        async with self.running(retry=_FOR_EVER) as flow:
            await self.succeed(self.send(flow, [0]))
            async with self.outage():
                retries, sent = flow.stats("task").retries, self.send(flow, range(1, 4))
                await self.until(
                    lambda: flow.stats("task").retries > retries + len(sent) or any(each.done() for each in sent),
                    "the task to raise TransientError",
                )
                ended = [each.delivery.failure or "it was acknowledged" for each in sent if each.done()]
                assert not ended, f"an event ended during the outage: {ended[0]}"
            await self.succeed(sent)
            assert set(await self.handled(flow)) == set(range(4))

    async def test_a_flow_that_starts_during_an_outage_waits_for_its_service(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            async with self.outage():
                flow = await stack.enter_async_context(self.running(ready=False, retry=_FOR_EVER))
                await self.until(lambda: flow.worker.problems() or not flow.worker.obstacles(), "`start` to end")
                assert not self.logged("The flow cannot start"), "`start` must raise TransientError in an outage"
            await flow.ready(self.patience)
            await self.succeed(self.send(flow, [0]))
            assert 0 in await self.handled(flow)

    async def test_order_holds_with_one_in_flight(self) -> None:
        async with self.running(max_in_flight=1) as flow:
            await self.succeed(self.send(flow, range(30)))
            assert list(dict.fromkeys(await self.handled(flow))) == list(range(30)), "effects came out of order"

    async def test_concurrent_events_each_have_their_own_effect(self) -> None:
        async with self.running(max_in_flight=16) as flow:
            await self.succeed(self.send(flow, range(200)))
            handled = await self.handled(flow)
            assert set(handled) == set(range(200)), "concurrent events were lost or mixed up"
            assert len(handled) <= 200 + flow.stats("task").retries, "an event had its effect twice"

    async def test_the_event_loop_is_not_blocked(self) -> None:
        async with self.running() as flow:

            async def handle(number: int) -> None:
                await self.succeed(self.send(flow, [number]))

            await handle(0)  # it may import and connect
            with blocking_calls() as calls:
                await handle(1)
            assert not calls, "these calls wait on the event loop; move them to a thread"
            # A busy machine stalls the loop now and then. Only the task does so for every event.
            stalls = [await longest_stall(handle(number)) for number in range(2, 12)]
            assert min(stalls) < _LONGEST_STALL, "each event holds up the event loop; move that work to a thread"

    async def test_a_stop_in_mid_flight_finishes_its_events(self) -> None:
        async with self.leaving_nothing_behind(), self.running(max_in_flight=4) as flow:
            sent = self.send(flow, range(20))
            await flow.stop()
            await self.succeed(sent)
        assert set(await self.handled(flow)) == set(range(20))

    async def test_a_stop_that_runs_out_of_time_cancels_its_events_cleanly(self) -> None:
        async with self.leaving_nothing_behind(), self.running(max_in_flight=4) as flow:
            await self.succeed(sent := self.send(flow, [0]))
            sent += self.send(flow, range(1, 20))
            await asyncio.sleep(0)  # the first of them begin
            flow.runner.graphs[0].abort()  # as when shutdown_timeout has passed
            await flow.stop()
            await self.settle(sent)
        acknowledged = {number for number, each in enumerate(sent) if each.delivery.failure is None}
        assert acknowledged <= set(await self.handled(flow))
