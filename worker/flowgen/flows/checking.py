"""Checks a flow's fields, wiring, templates and scripts without connecting to anything."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowgen import known_secrets
from flowgen.api import Checking, FieldPath, Finding, ProcessorConfig, RedeliveringConfig, SourceConfig, TaskConfig
from flowgen.api.config import resource_references
from flowgen.delivery import dead_letters
from flowgen.delivery.dead_letters import DeadLetterConfig
from flowgen.errors import PermanentError, did_you_mean
from flowgen.flows.app_config import AppConfig
from flowgen.flows.catalogue import ALIASES, PLUGIN, TASK_TYPES, StandIn, TaskType
from flowgen.flows.model import MAX_TASKS, DeadLetterSettings, FlowSettings
from flowgen.flows.route_checks import check_when
from flowgen.flows.validation import validate


@dataclass(frozen=True)
class CheckedTask:
    type: TaskType
    config: TaskConfig
    parents: tuple[int, ...]
    checking: Checking  # for the hooks of `config`
    fields: dict[str, Any]  # as written, but with a plugin's `config` among the others


@dataclass
class CheckedFlow:
    """`settings` and `tasks` are complete only when `ok`. The `field` of each problem starts inside `flow`."""

    raw: Any  # in today's spellings
    settings: FlowSettings | None = None
    tasks: list[CheckedTask] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(problem.warning for problem in self.problems)

    def sources(self) -> list[SourceConfig]:
        return [task.config for task in self.main_tasks() if isinstance(task.config, SourceConfig)]

    def main_tasks(self) -> list[CheckedTask]:
        """Without the dead_letter chain, which comes last."""
        return list(itertools.takewhile(lambda task: not isinstance(task.config, DeadLetterConfig), self.tasks))


@dataclass
class _Item:
    """A task as far as it could be read."""

    path: FieldPath
    fields: dict[str, Any]
    type: TaskType | None = None
    config: TaskConfig | None = None
    parents: tuple[int, ...] = ()
    written: dict[str, Any] | None = None  # where the flow file has `fields` in another shape
    is_unseen: bool = False  # a plugin that was not imported
    may_be_source: bool = False  # such a plugin, wired as a processor

    @property
    def is_source(self) -> bool:
        return self.type is not None and issubclass(self.type.config_class(), SourceConfig)

    @property
    def emits(self) -> bool:
        return self.type is None or getattr(self.type.config_class(), "emits", True)


def check_flow(
    raw: Any,
    app: AppConfig,
    read_resource: Callable[[str], str | None] | None = None,
    env: Mapping[str, str] | None = None,
    imports_plugins: bool = True,
) -> CheckedFlow:
    """With `env`, the configs are ready to run. Without it, `{{env.X}}` stays in them.

    Without `imports_plugins`, a plugin is refused only for what would be wrong with any plugin in its place.
    """
    validated = validate(FlowSettings, raw, env=env)
    flow = CheckedFlow(validated.raw, validated.value, problems=validated.findings)
    listed = validated.raw.get("tasks") if isinstance(validated.raw, dict) else None
    if not isinstance(listed, list) or len(listed) > MAX_TASKS:
        return flow

    def read(raw: Any, path: FieldPath) -> _Item:
        return _read_task(raw, path, app, env, flow.problems, imports_plugins)

    items = [read(item, ("tasks", index)) for index, item in enumerate(listed)]
    flow.raw["tasks"] = _as_written(items)
    flow.problems += _wire(items)
    flow.problems += _check_serving(items, app)
    if flow.settings and flow.settings.dead_letter:
        items += _dead_letter_chain(flow, flow.settings.dead_letter, items, read)
    above: list[set[int]] = []
    for item in items:
        parents = () if item.may_be_source else item.parents
        above.append({index for parent in parents for index in (parent, *above[parent])})
        if item.type and item.config:
            upstream = tuple(config for index in sorted(above[-1]) if (config := items[index].config))
            task = CheckedTask(item.type, item.config, item.parents, Checking(read_resource, upstream), item.fields)
            flow.tasks.append(task)
            flow.problems += [
                dataclasses.replace(found, field=(*item.path, *found.field))
                for found in (*item.type.findings(_check(task)), *_check_route(item, items))
            ]
            if isinstance(item.config, ProcessorConfig) and item.config.needs_order():
                way = [*(items[index] for index in sorted(above[-1])), item]
                flow.problems += _check_way(way, flow.settings)
    if flow.ok and flow.settings and flow.settings.parallel_instances != 1:
        once = ", ".join(f"'{source.name}'" for source in flow.sources() if source.runs_once)
        if once:
            message = f"parallel_instances does not copy {once}, whose events would repeat; raise max_in_flight instead"
            flow.problems.append(Finding(message, ("parallel_instances",), warning=True))
    return flow


def _as_written(items: list[_Item]) -> list[dict[str, Any]]:
    return [{item.type.name: item.written or item.fields} for item in items if item.type]


def _dead_letter_chain(
    flow: CheckedFlow, settings: DeadLetterSettings, main: list[_Item], read: Callable[[Any, FieldPath], _Item]
) -> list[_Item]:
    """It is wired on its own, below a source that stands for the letters."""
    name, problems = dead_letters.NAME, flow.problems
    after = settings.after if isinstance(settings.after, int) else 1
    head = DeadLetterConfig(name=name, after=after, waits_out_outages=settings.during_outage == "wait")
    kind = StandIn(name, "", implemented_by=dead_letters.DeadLetter, model=DeadLetterConfig)
    chain = [_Item((name,), {"name": name}, kind, head)]
    chain += [read(raw, (name, "tasks", index)) for index, raw in enumerate(settings.tasks)]
    flow.raw[name]["tasks"] = _as_written(chain[1:])
    problems += _wire(chain)
    taken = {item.fields.get("name") for item in main}
    for item in chain:
        item.parents = tuple(parent + len(main) for parent in item.parents)
        if item.fields.get("name", "") in taken:
            problems.append(Finding(f"there is already a task named '{item.fields['name']}'", (*item.path, "name")))
        if item.is_source and item is not chain[0]:
            problems.append(Finding("a dead_letter chain has no source; its letters are its input", item.path))
    sources = [(item, item.config) for item in main if isinstance(item.config, RedeliveringConfig)]
    for item, config in sources:
        if isinstance(config.max_deliver, int) and config.max_deliver < after:
            message = f"max_deliver would drop a message before dead_letter.after ({after}) saves it; remove it"
            problems.append(Finding(message, (*item.path, "max_deliver")))
    if not sources and all(item.config and not item.is_unseen for item in main):
        problems.append(Finding("dead_letter has no effect: no source here delivers a message again", (name,), True))
    return chain


def _read_task(
    raw: Any,
    path: FieldPath,
    app: AppConfig,
    env: Mapping[str, str] | None,
    problems: list[Finding],
    imports_plugins: bool,
) -> _Item:
    if not isinstance(raw, dict) or len(raw) != 1:
        keys = list(raw) if isinstance(raw, dict) else []
        types = [key for key in keys if key in TASK_TYPES or key in ALIASES]
        hint = " Start each task with its own '- '." if len(types) > 1 else ""
        if len(types) == 1:
            hint = f" Indent its fields under '{types[0]}:'."
        problems.append(Finding(f"a task is a map with one key, its type, such as 'script'.{hint}", path))
        return _Item(path, raw if isinstance(raw, dict) else {})
    [(written, fields)] = raw.items()
    fields = {} if fields is None else fields
    item = _Item((*path, written), fields if isinstance(fields, dict) else {})
    item.type = TASK_TYPES.get(written) or ALIASES.get(written)
    if item.type is None:
        hint = did_you_mean(written, TASK_TYPES) or f" The types are {', '.join(sorted(TASK_TYPES))}."
        problems.append(Finding(f"unknown task type '{written}'.{hint}", item.path))
        return item
    if written in ALIASES:
        implied = item.type.aliases[written]
        with_fields = "".join(f" with '{key}: {value}'" for key, value in implied.items())
        problems.append(Finding(f"'{written}' is spelt '{item.type.name}'{with_fields}", item.path, warning=True))
        fields = {**implied, **item.fields}
    if written == PLUGIN:
        from flowgen.flows.plugins import read_plugin

        plugin = read_plugin(fields, env, imports_plugins, is_first=path == ("tasks", 0))
        problems += (dataclasses.replace(found, field=(*item.path, *found.field)) for found in plugin.findings)
        item.type, item.fields, item.written, config = plugin.type, plugin.fields, plugin.written, plugin.config
        item.is_unseen, item.may_be_source = not imports_plugins, plugin.may_be_source
    else:
        if written == "python" and env is not None and (params := item.fields.get("params")):
            from flowgen.flows.config_secrets import secrets_in

            known_secrets.remember(secrets_in(params, None, env))
        validated = validate(item.type.config_class(), fields, item.path, env)
        problems += validated.findings
        item.fields, config = validated.raw if isinstance(validated.raw, dict) else {}, validated.value
    if config:
        unset = {name: key for name, key in config.app_defaults.items() if name not in config.model_fields_set}
        inherited = {name: getattr(app, key) for name, key in unset.items() if key in app.model_fields_set}
        item.config = config.model_copy(update=inherited)
    return item


def _wire(items: list[_Item]) -> Iterator[Finding]:
    """Sets each item's parents. It works on raw fields, so that a task with a mistake still counts as there."""
    names = [str(item.fields.get("name", "")) for item in items]
    previous: int | None = None  # the last task so far that emits
    for index, item in enumerate(items):
        if names[index] and names[index] in names[:index]:
            yield Finding(f"there is already a task named '{names[index]}'", (*item.path, "name"))
        wanted = item.fields.get("depends_on")
        place = (*item.path, "depends_on")
        if item.is_source:
            if wanted:
                yield Finding("a source starts a new branch, so it cannot have depends_on", place)
        elif isinstance(wanted, list) and wanted:
            for position, name in enumerate(map(str, wanted)):
                if name not in names[:index]:
                    yield Finding(_why_not_a_parent(name, names, index), (*place, position))
                elif not items[names.index(name)].emits:
                    yield Finding(f"depends_on names '{name}', which emits no events", (*place, position))
                elif names.index(name) in item.parents:
                    yield Finding(f"depends_on lists '{name}' twice", (*place, position))
                else:
                    item.parents += (names.index(name),)
        elif previous is not None and wanted != []:
            item.parents = (previous,)
        elif item.type and not item.may_be_source:
            fix = "start with a source, such as generate" if previous is None else "name an earlier task in depends_on"
            yield Finding(f"nothing sends events to this {item.type.name} task; {fix}", place)
        if item.emits:
            previous = index


def _why_not_a_parent(name: str, names: list[str], index: int) -> str:
    if name == names[index]:
        return "a task cannot depend on itself"
    if name in names:
        return f"depends_on names '{name}', which comes later; move it above this task"
    return f"depends_on names '{name}', but there is no such task.{did_you_mean(name, names[:index])}"


def _check_serving(items: list[_Item], app: AppConfig) -> Iterator[Finding]:
    routes: dict[tuple[str, str], str] = {}
    for index, item in enumerate(items):
        config = item.config
        if not isinstance(config, SourceConfig) or config.listener is None:
            continue
        if not app.servers()[config.listener].enabled:
            yield Finding(f"this task needs {config.listener}, which the app config disables", item.path)
        if config.needs_user() and app.servers()[config.listener].auth is None:
            message = f"auth.required needs {config.listener}.auth in the app config"
            yield Finding(message, (*item.path, "auth"), warning=True)
        # Where wiring failed, a child may just have been left unattached.
        wired = all(other.parents or other.is_source or other.may_be_source for other in items)
        if wired and config.emits and not any(index in other.parents for other in items):
            yield Finding("no task receives from this one, so its requests would be thrown away", item.path)
        if route := config.route():
            if (config.listener, route) in routes:
                yield Finding(f"'{routes[config.listener, route]}' already answers {route}", item.path)
            routes[config.listener, route] = config.name


def _check_route(item: _Item, items: list[_Item]) -> Iterator[Finding]:
    if isinstance(item.config, ProcessorConfig) and item.config.when is not None:
        siblings = [
            [other.fields.get("when") for other in items if parent in other.parents and other is not item]
            for parent in item.parents
        ]
        yield from check_when(item.config.when, siblings)


def _check_way(way: list[_Item], settings: FlowSettings | None) -> Iterator[Finding]:
    from flowgen.flows.order_checks import Placed, check_way

    placed = [Placed(item.config, item.path, len(item.parents)) for item in way if item.config]
    return check_way(placed, has_dead_letters=bool(settings and settings.dead_letter))


def _check(task: CheckedTask) -> Iterator[Finding]:
    read = task.checking.read_resource
    for path, value in resource_references(task.config):
        place = (*path, "resource")
        try:
            if read is None:
                yield Finding(f"'{value.resource}' was not checked, as no resources were given", place, warning=True)
            elif read(value.resource) is None:
                yield Finding(f"there is no resource '{value.resource}'", place)
                return
        except PermanentError as error:
            yield Finding(str(error), place)
            return
    if getattr(task.config, "order_by", None):
        for source in task.checking.upstream:
            if isinstance(source, RedeliveringConfig) and source.ack_timeout and not source.keeps_order():
                message = (
                    f"a message that passes the ack_timeout of '{source.name}' comes again after later ones of its key"
                )
                yield Finding(message, ("order_by",), warning=True)
    try:
        yield from task.config.check(task.checking)
    except PermanentError as error:
        yield Finding(str(error))
