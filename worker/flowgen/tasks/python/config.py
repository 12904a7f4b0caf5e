"""The `python` task's model. Checking it parses the code, and never imports or runs it."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from flowgen.api import VERBATIM, Checking, Finding, OptionalDuration, ProcessorConfig, TextOrResource, option
from flowgen.settings import POSITIVE, ResourceRef
from flowgen.store.cache_advice import cache_update_warning
from flowgen.tasks.python.parsing import Outline

_DEFAULT_TIMEOUT = 300


class PythonConfig(ProcessorConfig):
    """Calls your own Python function for each event. Its result is the next event's data.

    The code is trusted, and has no sandbox. See [Python](../writing/python.md).
    """

    runs_code = True
    reaches_outside = False

    code: TextOrResource | None = option(None, "Code that defines `process`, or the resource that holds it.")
    function: Annotated[str | None, VERBATIM] = option(None, "Or an installed function, as package.module:name.")
    params: dict[str, Any] = option({}, "What `setup` is called with.")
    params_from: dict[str, ResourceRef] = option({}, "More params, each the text of a `{resource: key}`.")
    run_in: Literal["thread", "loop", "process"] = option(
        "thread", "`loop` suits quick functions, and `process` CPU-bound ones."
    )
    timeout: Annotated[OptionalDuration, POSITIVE] = option(
        f"{_DEFAULT_TIMEOUT}s", "The longest wait for a result, or a generator's next value."
    )
    handles_failed: Annotated[bool | Literal["permanent"], VERBATIM] = option(
        False, "Whether it runs on failed events, or only on `permanent` ones."
    )

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str | None) -> str | None:
        module, _, name = (function or "").partition(":")
        if function is not None and not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
            raise ValueError("must be a module and a name in it, such as acme.scoring:score")
        return function

    @model_validator(mode="after")
    def _has_one_function(self) -> Self:
        if (self.code is None) == (self.function is None):
            raise ValueError("set either code or function" + ("" if self.code is None else ", not both"))
        return self

    @model_validator(mode="after")
    def _sets_each_param_once(self) -> Self:
        if both := sorted(self.params.keys() & self.params_from.keys()):
            raise ValueError(f"'{both[0]}' is in both params and params_from")
        return self

    @property
    def resource(self) -> str | None:
        """The key of the resource that holds the code."""
        return None if self.code is None or isinstance(self.code, str) else self.code.resource

    def check(self, checking: Checking) -> Iterable[Finding]:
        if (outline := self._outline(checking)) is None:
            return
        for problem in outline.problems(self.run_in, bool(self.handles_failed)):
            yield Finding(problem.message, ("code",), problem.warning, problem.line, problem.column, self.resource)
        for field in ("params", "params_from"):
            if getattr(self, field) and outline.lacks("setup"):
                yield Finding(f"{field} has no effect, as the code defines no setup(params)", (field,), warning=True)
        if self.run_in == "loop" and outline.is_plain and self.timeout and "timeout" in self.model_fields_set:
            message = "timeout cannot interrupt a plain function on the loop; use run_in: thread or process"
            yield Finding(message, ("timeout",), warning=True)

    def check_replicated(self, checking: Checking, replicas: int) -> Iterable[Finding]:
        outline = self._outline(checking)
        if outline and (line := outline.cache_use("get")) and outline.cache_use("put", "delete"):
            yield Finding(cache_update_warning(replicas), ("code",), True, line, resource=self.resource)

    def reads_any_resource(self, checking: Checking) -> bool:
        outline = self._outline(checking)
        return outline.uses("resource") if outline else self.function is not None

    def writes_cache(self, checking: Checking) -> bool:
        outline = self._outline(checking)
        return bool(outline and outline.cache_use("put", "delete", "put_if_absent", "increment"))

    def may_split(self) -> bool:
        return not isinstance(self.code, str) or Outline(self.code).yields

    def longest_attempt(self) -> float:
        return self.timeout or _DEFAULT_TIMEOUT

    def _outline(self, checking: Checking) -> Outline | None:
        code = checking.text_of(self.code)
        return None if code is None else Outline(code)
