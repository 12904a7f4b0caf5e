"""Reads a `plugin` task. Its model is flat, as every task's is, but a flow file keeps its own fields in `config`."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowgen import known_secrets
from flowgen.api import Finding, ProcessorConfig, RedeliveringConfig, SourceConfig, TaskConfig
from flowgen.errors import PermanentError
from flowgen.flows import installed_plugins
from flowgen.flows.catalogue import PLUGIN, TaskType
from flowgen.flows.config_secrets import secrets_in
from flowgen.flows.validation import tidy_fields, validate
from flowgen.tasks.plugin.config import PluginConfig

_KINDS: dict[type[TaskConfig], str] = {
    ProcessorConfig: "a processor",
    RedeliveringConfig: "a source",
    SourceConfig: "a source that delivers each message once",
}


def _kind_of(model: type[TaskConfig]) -> type[TaskConfig]:
    """The base whose fields stand beside `type`."""
    return next(kind for kind in _KINDS if issubclass(model, kind))


@dataclass(frozen=True, kw_only=True)
class PluginType(TaskType):
    """One plugin. Where none may be imported, `model` is only the base that the task's fields suggest."""

    registered_as: str
    model: type[TaskConfig]
    prefix: str = ""  # of each finding

    @property
    def label(self) -> str:
        return self.registered_as

    def config_class(self) -> type[TaskConfig]:
        return self.model

    def task_class(self) -> Any:
        return installed_plugins.load(self.registered_as).task

    def findings(self, found: Iterable[Finding]) -> Iterator[Finding]:
        collected: list[Finding] = []
        try:
            with installed_plugins.contained(f"the plugin '{self.label}' failed while it checked its config"):
                collected.extend(map(self._placed, found))
        except PermanentError as error:
            collected.append(Finding(str(error), ("config",)))
        return iter(collected)

    def _placed(self, found: Finding) -> Finding:
        if found.field and found.field[0] in _kind_of(self.model).model_fields:
            return found
        message = self.prefix + known_secrets.hidden_in_text(found.message)
        return dataclasses.replace(found, message=message, field=("config", *found.field))


@dataclass
class ReadPlugin:
    written: dict[str, Any]  # as in a flow file, in today's spellings
    fields: dict[str, Any]  # as its model takes them
    findings: list[Finding] = field(default_factory=list)  # placed from the task
    type: PluginType | None = None
    config: TaskConfig | None = None
    may_be_source: bool = False  # it was not imported, and is taken for a processor though nothing says that it is one


def read_plugin(raw: Any, env: Mapping[str, str] | None, may_import: bool, is_first: bool) -> ReadPlugin:
    outer = validate(PluginConfig, raw, (PLUGIN,), env)
    written = outer.raw if isinstance(outer.raw, dict) else {}
    common = {key: value for key, value in written.items() if key not in ("type", "config")}
    read = ReadPlugin(written, common, [dataclasses.replace(found, field=found.field[1:]) for found in outer.findings])
    if not (isinstance(name := written.get("type"), str) and name):
        return read
    try:
        model = installed_plugins.load(name).model if may_import else _suggested_kind(common, is_first)
    except PermanentError as error:
        read.findings.append(Finding(str(error), ("type",)))
        return read
    kind = _kind_of(model)
    # A Flow's status quotes its pod's errors without their lines.
    prefix = "" if env is None else f"the config of task '{common.get('name')}': "
    read.type = PluginType(PLUGIN, "", registered_as=name, model=model, prefix=prefix)
    read.fields = {key: value for key, value in common.items() if key in kind.model_fields}
    read.may_be_source = not may_import and kind is ProcessorConfig and not _says_processor(common)
    own = {field.alias or key for key, field in model.model_fields.items()} - kind.model_fields.keys()
    for key in sorted(raw.keys() - {"type", "config"} - kind.model_fields.keys()):
        if key in own:
            read.findings = [found for found in read.findings if found.field != (key,)]
            read.findings.append(Finding(f"'{key}' is a field of the plugin itself, so put it under config", (key,)))
        elif key in common:
            what = f"'{name}' is {_KINDS[kind]}" if may_import else f"this task can only be {_KINDS[kind]}"
            read.findings.append(Finding(f"{what}, so '{key}' does not apply to it", (key,)))
    if not may_import:
        read.config = validate(model, read.fields, env=env).value
    elif isinstance(config := written.get("config", {}), dict):
        known_secrets.remember(secrets_in(config, model, env or {}))
        misplaced = {key: raw[key] for key in own & raw.keys() - {"type", "config"}}
        _read_config(read, model, misplaced | config, env)
    read.findings = list(dict.fromkeys(read.findings))  # the common fields were checked twice
    return read


def _read_config(
    read: ReadPlugin, model: type[TaskConfig], config: dict[str, Any], env: Mapping[str, str] | None
) -> None:
    assert read.type is not None
    common = _kind_of(model).model_fields
    for key in sorted(config.keys() & common.keys()):
        read.findings.append(Finding(f"'{key}' belongs beside type, not under config", ("config", key)))

    def check() -> Iterator[Finding]:
        found: list[Finding] = []
        own = tidy_fields(model, {key: config[key] for key in config if key not in common}, (), found, without=common)
        if "config" in read.written:
            read.written["config"] = own
        read.fields |= own
        validated = validate(model, read.fields, env=env)
        read.config = validated.value
        yield from (*found, *validated.findings)

    read.findings += read.type.findings(check())


def _says_processor(common: dict[str, Any]) -> bool:
    only_of_processors = ProcessorConfig.model_fields.keys() - TaskConfig.model_fields.keys()
    return bool(common.get("depends_on") or common.keys() & only_of_processors)


def _suggested_kind(common: dict[str, Any], is_first: bool) -> type[TaskConfig]:
    if _says_processor(common):
        return ProcessorConfig
    if common.keys() - ProcessorConfig.model_fields.keys() - SourceConfig.model_fields.keys():
        return RedeliveringConfig
    return SourceConfig if is_first or common.keys() - ProcessorConfig.model_fields.keys() else ProcessorConfig
