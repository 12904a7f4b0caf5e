"""The `script` task's model."""

from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar, Literal

from flowgen import environment
from flowgen._rhai import CompileError, Program
from flowgen.api import Checking, Finding, ProcessorConfig, ResultShape
from flowgen.scripting.keywords import with_advice
from flowgen.scripting.syntax import trees_of
from flowgen.scripting.vocabulary import advice
from flowgen.settings import POSITIVE, VERBATIM, Duration, Renamed, Settings, TextOrResource, option, required
from flowgen.store.cache_advice import cache_update_warning
from flowgen.tasks.script.mistakes import cache_update, mistakes
from flowgen.tasks.script.modules import Modules

MIB = 2**20


class Limits(Settings):
    """What one run of a script may use. Passing a limit fails that event."""

    max_operations: int = option(10_000_000, "Steps of the interpreter.", ge=1, le=10**12)
    max_call_depth: int = option(64, "Nested function calls.", ge=1, le=1024)
    max_string_size: int = option(16 * MIB, "Bytes in one string.", ge=1, le=1024 * MIB)
    max_array_size: int = option(1_000_000, "Items in one array or blob.", ge=1, le=100_000_000)
    max_map_size: int = option(1_000_000, "Keys in one map.", ge=1, le=100_000_000)
    max_expr_depth: int = option(256, "Nesting of expressions in the code.", ge=1, le=1024)
    max_function_expr_depth: int = option(128, "Nesting of expressions inside a function.", ge=1, le=1024)
    max_memory: int = option(256 * MIB, "Bytes held, on top of four copies of the input.", ge=16 * MIB, le=4096 * MIB)
    timeout: Annotated[Duration, POSITIVE] = option("30s", "Running time.")


class ScriptConfig(ProcessorConfig):
    """Runs a Rhai script to transform, filter, enrich or route events. Its result is the next event's data."""

    runs_code = True
    reaches_outside = False
    rows_in_an_event = "as_in_its_input"
    app_defaults: ClassVar[Mapping[str, str]] = {**ProcessorConfig.app_defaults, "returns": "script_returns"}
    renamed: ClassVar[Mapping[str, Renamed]] = {"sandbox": Renamed()}

    code: TextOrResource = required("The script, or the resource that holds it.")
    engine: Literal["rhai"] = option("rhai", "The script's language.")
    limits: Limits = option({}, "What one run may use.")
    handles_failed: Annotated[bool | Literal["permanent"] | None, VERBATIM] = option(
        None, "Whether it runs on failed events, or only on `permanent` ones; by default, if it reads event.error."
    )
    returns: Literal["data", "events"] = option(
        "data", "With events, an array is many events and a map's data, subject and id keys describe one."
    )

    def compile(self, code: str, modules: Mapping[str, str], *, checking: bool = False) -> Program:
        limits = self.limits
        if checking:
            # A limit that comes from the environment is still a placeholder.
            limits = limits.model_copy(update={key: _loosest(key) for key, value in limits if isinstance(value, str)})
        variables = {} if checking else environment.all_texts()
        return Program(
            code.removeprefix("\ufeff"),
            limits,
            modules=dict(modules),
            env=None if isinstance(self.code, str) else variables,
            env_is_complete=not checking,
            returns_events=self.returns == "events",
        )

    def check(self, checking: Checking) -> Iterable[Finding]:
        own = None if isinstance(self.code, str) else self.code.resource
        try:
            program = self._program(checking)
        except CompileError as error:
            code, modules = self._sources(checking)
            message = with_advice(error, modules.texts.get(error.resource, "") if error.resource else code)
            yield Finding(message, ("code",), line=error.line, column=error.column, resource=error.resource or own)
            return
        # Only warnings: Rhai resolves names as it runs, and that line may never be reached.
        for use in program.unknown_names():
            message = f"there is no {use['kind']} '{use['name']}'.{advice(use['kind'], use['name'], use['known'])}"
            yield Finding(message, ("code",), True, use["line"], use["column"], use["resource"] or own)
        trees = trees_of(program)
        yield from mistakes(trees, own)
        if checking.read_resource is None:
            for key in self._sources(checking)[1].keys:
                imports = (node for tree in trees for node in tree.nodes if node.kind == "string")
                line = next((node.line for node in imports if key in (node.text, f"{node.text}.rhai")), None)
                yield Finding(
                    f"the import of '{key}' was not checked, as no resources were given", ("code",), True, line
                )

    def check_replicated(self, checking: Checking, replicas: int) -> Iterable[Finding]:
        program = self._program_if_valid(checking)
        if program and (found := cache_update(trees_of(program))):
            tree, get = found
            message = cache_update_warning(replicas)
            own = None if isinstance(self.code, str) else self.code.resource
            yield Finding(message, ("code",), True, get.line, get.column, tree.resource or own)

    def resource_keys(self, checking: Checking) -> Iterable[str]:
        _, modules = self._sources(checking)
        return [*super().resource_keys(checking), *modules.keys]

    def reads_any_resource(self, checking: Checking) -> bool:
        program = self._program_if_valid(checking)
        return program is not None and program.uses_resources

    def may_split(self) -> bool:
        return self.returns == "events"

    def result_shape(self) -> ResultShape:
        return "each" if self.returns == "events" else "one"

    def writes_cache(self, checking: Checking) -> bool:
        program = self._program_if_valid(checking)
        return program is not None and program.writes_cache

    def _sources(self, checking: Checking) -> tuple[str, Modules]:
        # A resource that is not at hand reads as empty, so that all the rest is still checked.
        read = checking.read_resource or (lambda key: "")
        code = self.code if isinstance(self.code, str) else read(self.code.resource) or ""
        modules = Modules(code)
        for key in modules.keys:
            modules.add(key, read(key))
        return code, modules

    def _program(self, checking: Checking) -> Program:
        code, modules = self._sources(checking)
        return self.compile(code, modules.texts, checking=True)

    def _program_if_valid(self, checking: Checking) -> Program | None:
        try:
            return self._program(checking)
        except CompileError:
            return None


def _loosest(limit: str) -> int:
    bounds = Limits.model_fields[limit].metadata
    return next((bound.le for bound in bounds if hasattr(bound, "le")), 1)
