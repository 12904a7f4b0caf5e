"""Takes the requests that arrive together through each step together. None waits for others to arrive.

aiohttp makes a request in one turn of the event loop, and starts its task in the next. All the requests are read just
before those tasks start, and the first task submits them all. That keeps each step's code in the processor's caches.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import Any

from aiohttp import web

from flowgen.serving.routes import Answer, Handler, Route, Routes, Step, response_of

# How long answers that are ready wait for other requests to pass through their flows.
_SECONDS_AHEAD = 0.005


class Request(web.BaseRequest):
    is_begun = False
    answer: Answer | Exception | None = None


class Dispatcher:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._loop = asyncio.get_running_loop()
        self._arrived: list[Request] = []
        self._steps: deque[tuple[Request, Step]] = deque()

    def make_request(self, message: Any, content: Any, protocol: Any, writer: Any, task: Any) -> Request:
        request = Request(message, content, protocol, writer, task, self._loop)
        if not self._arrived:
            self._loop.call_soon(self._begin_arrived)
        self._arrived.append(request)
        return request

    def answer(self, request: web.BaseRequest) -> Answer:
        """For the request's task. It does whatever was not done ahead."""
        assert isinstance(request, Request)
        if not request.is_begun:
            self._begin(request)
        while (answer := request.answer) is None:
            self._take_steps()
        try:
            if isinstance(answer, Exception):
                raise answer
            return answer
        finally:
            # An error refers to the request and to this frame, and a cycle waits for the garbage collector.
            request.answer = answer = None

    def _begin_arrived(self) -> None:
        arrived, self._arrived = self._arrived, []
        for request in arrived:
            if request.is_begun:  # from Python 3.12 on, aiohttp starts a request's task at once
                continue
            # The task of a closing connection may never start, and then could not withdraw its request.
            if (transport := request.transport) is None or transport.is_closing():
                break  # those behind it keep their order
            self._begin(request)

    def _begin(self, request: Request) -> None:
        request.is_begun = True
        try:
            route, parameters = self._routes.find(request.method, request.rel_url.raw_path)
            if len(route.handlers) != 1:
                request.answer = _answer_in_turn(route, request, parameters)
            elif isinstance(begun := route.handlers[0].answer(request, parameters), partial):
                self._steps.append((request, begun))
            else:
                request.answer = begun
        except Exception as error:
            request.answer = error

    def _take_steps(self) -> None:
        steps, deadline = self._steps, perf_counter() + _SECONDS_AHEAD
        while steps:
            request, step = steps.popleft()
            try:
                request.answer = step()
            except Exception as error:
                request.answer = error
            if perf_counter() > deadline:
                return


async def _answer_in_turn(route: Route[Handler], request: Request, parameters: Sequence[str]) -> web.StreamResponse:
    """Which instance has room is known only once the requests before this one are submitted."""
    begun = route.next_handler().answer(request, parameters)
    return await response_of(begun() if isinstance(begun, partial) else begun)
