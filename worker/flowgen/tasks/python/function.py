"""A user's function: loading it, and calling it. This runs wherever `run_in` says, and never touches the engine."""

import asyncio
import contextlib
import copy
import inspect
import itertools
import linecache
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from flowgen.errors import FlowgenError, PermanentError, did_you_mean
from flowgen.events.event import Event
from flowgen.tasks.python import tracebacks
from flowgen.tasks.python.arguments import Ask, Context, EventCopy, Log, Output, WriteLog, output_of

_numbers = itertools.count(1)


class Code(NamedTuple):
    text: str | None  # None for installed code
    name: str  # what tracebacks call the text, or `package.module:name`
    params: dict[str, Any]


class Ending(NamedTuple):
    """How a call ended. It carries its error, which so gains no frames or context on its way to the engine."""

    output: Output | None = None
    streamed: bool = False  # its values were emitted one by one
    error: FlowgenError | None = None


class Function:
    """Call `load`, then one of the two ways to set up, and then one of the two ways to call, for each event."""

    process: Callable[..., Any]

    def __init__(self, code: Code, write_log: WriteLog) -> None:
        self._code = code
        self._own_files = code.name
        self._module_name = f"flowgen_python_{next(_numbers)}"
        self._setup: Callable[..., Any] | None = None
        self.log = Log(write_log)
        self.state: Any = None
        self.takes_context = self.is_async = self.has_async_setup = False

    def load(self) -> Ending:
        try:
            module, name = self._import() if self._code.text is None else (self._execute(self._code.text), "process")
            self.process = _find(module, name)
            self.takes_context = _takes(self.process, name, 2, unless_optional=True)
            if not (self.takes_context or _takes(self.process, name, 1)):
                raise PermanentError(f"{name} must take (event) or (event, ctx)")
            self.is_async = _is_async(self.process, name)
            if callable(setup := getattr(module, "setup", None)):
                self._setup, self.has_async_setup = setup, _is_async(setup, "setup")
        except BaseException as error:
            return Ending(error=self.failure(error, "the code cannot be loaded: "))
        return Ending()

    def unload(self) -> None:
        sys.modules.pop(self._module_name, None)

    def set_up(self) -> Ending:
        try:
            self.state = self._call_setup()
        except BaseException as error:
            return Ending(error=self.failure(error, "setup failed: "))
        return Ending()

    async def set_up_async(self) -> Ending:
        try:
            self.state = await self._call_setup()
        except BaseException as error:
            return Ending(error=self.failure(error, "setup failed: "))
        return Ending()

    def call(self, event: Event, ask: Ask) -> Ending:
        own = EventCopy(event.payload, event)
        try:
            result = self._begin(own, ask)
            if not isinstance(result, Iterator):
                return Ending(self.output(own, result))
            with contextlib.closing(self.outputs(own, result)) as outputs:
                for output in outputs:
                    ask("emit", output)
        except BaseException as error:
            return Ending(error=self.failure(error))
        return Ending(streamed=True)

    async def call_async(self, event: Event, ask: Ask) -> Ending:
        """Being cancelled is one more way to fail: whoever cancels it no longer reads its result."""
        own = EventCopy(event.payload, event)
        try:
            result = self._begin(own, ask)
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, Iterator):
                with contextlib.closing(self.outputs(own, result)) as outputs:
                    for output in outputs:
                        await ask("emit", output)
            elif isinstance(result, AsyncIterator):
                async with (
                    contextlib.aclosing(result) if isinstance(result, AsyncGenerator) else contextlib.nullcontext()
                ):
                    async for value in result:
                        if value is not None:
                            await ask("emit", self.output(own, value))
            else:
                return Ending(self.output(own, result))
        except BaseException as error:
            return Ending(error=self.failure(error))
        return Ending(streamed=True)

    def output(self, own: EventCopy, result: Any) -> Output | None:
        refuse_coroutine(result)
        return None if result is None else output_of(own, result)

    def outputs(self, own: EventCopy, values: Iterator[Any]) -> Generator[Output, None, None]:
        with contextlib.closing(values) if isinstance(values, Generator) else contextlib.nullcontext():
            for value in values:
                if output := self.output(own, value):
                    yield output

    def failure(self, error: BaseException, doing: str = "") -> FlowgenError:
        if self._code.text is not None:
            self._show_lines(self._code.text)  # another flow's resource may have the same key
        return tracebacks.as_failure(error, self._own_files, doing)

    def _begin(self, own: EventCopy, ask: Ask) -> Any:
        return self.process(own, Context(own, ask, self.log, self.state)) if self.takes_context else self.process(own)

    def _call_setup(self) -> Any:
        if self._setup is None:
            return None
        return self._setup(copy.deepcopy(self._code.params)) if _takes(self._setup, "setup", 1) else self._setup()

    def _execute(self, text: str) -> ModuleType:
        # dataclasses and pickle look a class's module up by name.
        module = sys.modules[self._module_name] = ModuleType(self._module_name)
        self._show_lines(text)
        exec(compile(text, self._code.name, "exec", dont_inherit=True), vars(module))
        return module

    def _show_lines(self, text: str) -> None:
        name = self._code.name
        linecache.cache[name] = (len(text), None, [f"{line}\n" for line in text.split("\n")], name)

    def _import(self) -> tuple[ModuleType, str]:
        path, _, name = self._code.name.partition(":")
        package = __import__(path)  # importlib's own frames would show in a traceback
        file = getattr(package, "__file__", None) or getattr(sys.modules[path], "__file__", None) or path
        self._own_files = f"{Path(file).parent}/" if hasattr(package, "__path__") else file
        return sys.modules[path], name


def refuse_coroutine(result: Any) -> None:
    if asyncio.iscoroutine(result):
        result.close()
        raise PermanentError("the result is a coroutine; make the function `async def`, and await that call")


def _find(module: ModuleType, path: str) -> Callable[..., Any]:
    found: Any = module
    for name in path.split("."):
        if not hasattr(found, name):
            raise PermanentError(f"it defines no '{path}'.{did_you_mean(name, dir(found))}")
        found = getattr(found, name)
    if not callable(found):
        raise PermanentError(f"'{path}' is {type(found).__name__}, not a function")
    function: Callable[..., Any] = found
    return function


def _takes(function: Callable[..., Any], name: str, count: int, unless_optional: bool = False) -> bool:
    """With `unless_optional`, a last parameter that has a default counts only if it is named for the context."""
    # A decorator may change the parameters, or pass them all on.
    signature = inspect.signature(function, follow_wrapped=False)
    if _passes_all_on(function):
        signature = inspect.signature(_decorated(function, name))
    try:
        last = signature.parameters[list(signature.bind(*range(count)).arguments)[-1]]
    except TypeError:
        return False
    return not unless_optional or last.default is last.empty or last.name in ("ctx", "context")


def _passes_all_on(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


def _decorated(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The function that was defined as `name`. A decorator without `functools.wraps` has it only in its closure."""
    found = [function] if inspect.isfunction(function) else []
    for candidate in found:
        if candidate.__name__ == name:
            return candidate
        held = inspect.getclosurevars(candidate).nonlocals.values()
        found += [inner for inner in held if inspect.isfunction(inner) and inner not in found]
    return function


def _is_async(function: Callable[..., Any], name: str) -> bool:
    inner = inspect.unwrap(_decorated(function, name) if _passes_all_on(function) else function)
    forms = (function, inner, type(function).__call__)
    return any(inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form) for form in forms)
