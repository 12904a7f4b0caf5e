"""The reference pages, made from the config models."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowgen.api import ProcessorConfig, SourceConfig, TaskConfig
from flowgen.flows.app_config import AppConfig
from flowgen.flows.catalogue import TASK_TYPES, TaskType
from flowgen.flows.model import FlowSettings
from flowgen.flows.resource import FlowSpec
from flowgen.settings import PER_EVENT, Settings, nested_model, template_mode
from flowgen.testing.model import Suite
from tools.api_reference import api_sections

ROOT = Path(__file__).parents[1]
_NOTICE = "<!-- Made from the config models by `make generate`. -->\n"
_TYPE_WORDS = {"string": "text", "object": "map", "array": "list", "boolean": "bool", "integer": "int"}


def reference_pages() -> dict[str, str]:
    pages = {f"{name}.md": _task_page(task_type) for name, task_type in TASK_TYPES.items()}
    pages["README.md"] = _index()
    pages["flow.md"] = _page(
        "Flow file",
        "The fields of `flow`.",
        _table(FlowSettings),
        "## Fields of every task",
        _table(TaskConfig),
        "## Fields of every processor",
        _table(ProcessorConfig, hidden=tuple(TaskConfig.model_fields)),
    )
    pages["flow-test.md"] = _page(
        "Flow test", "The fields of a [`*.test.yaml` file](../writing/testing.md).", _table(Suite)
    )
    pages["app-config.md"] = _page(
        "App config",
        "The file of `--config`, or a Flow's `spec.config`. The variable `APP_A__B` overrides `a.b`.",
        _table(AppConfig),
    )
    pages["flow-resource.md"] = _page(
        "Flow resource",
        "The `spec` of a Flow. `flow` is a [flow file](flow.md)'s, and `config` is the [app config](app-config.md).",
        _table(FlowSpec, closed=("flow", "config")),
    )
    pages["api.md"] = _page(
        "flowgen.api",
        "All that a task or a [plugin](../writing/plugins.md) imports. "
        "[Adding a task](../contributing/adding-a-task.md) shows it in use.",
        *api_sections(),
    )
    return pages


def _page(title: str, *sections: str) -> str:
    return "\n".join([_NOTICE, f"# {title}\n", *(f"{section}\n" for section in sections if section)])


def _index() -> str:
    def rows(sources: bool) -> str:
        models = {name: task_type.config_class() for name, task_type in TASK_TYPES.items()}
        lines = [
            f"| [`{name}`]({name}.md) | {' '.join(_about(model).partition(chr(10) * 2)[0].split())} |"
            for name, model in models.items()
            if issubclass(model, SourceConfig if sources else ProcessorConfig)
        ]
        return "\n".join(["| Task | What it does |", "|---|---|", *lines])

    general = "[Flow file](flow.md) · [App config](app-config.md) · [Flow resource](flow-resource.md)"
    general += " · [Flow test](flow-test.md) · [flowgen.api](api.md)"
    return _page("Reference", general, "## Sources", rows(True), "## Processors", rows(False))


def _task_page(task_type: TaskType) -> str:
    model = task_type.config_class()
    notes = ["It also has the [fields of every task](flow.md#fields-of-every-task)."]
    if issubclass(model, ProcessorConfig) and task_type.name not in ("buffer", "plugin"):
        notes.append(f"`max_in_flight` defaults to {'64' if model.waits_on_service else 'the number of CPUs'}.")
    if task_type.extra:
        notes.append(f"It needs the `{task_type.extra}` extra.")
    if task_type.aliases:
        notes.append(f"It also loads as {', '.join(f'`{alias}`' for alias in task_type.aliases)}.")
    examples = [
        f"[{path.relative_to(folder)}](../../{path.relative_to(ROOT)})"
        for folder in (ROOT / "examples", ROOT / "worker/flowgen/templates")
        for path in sorted(folder.rglob("*.yaml"))
        if f"- {task_type.name}:" in path.read_text()
    ]
    if examples:
        notes.append(f"Examples: {', '.join(examples[:3])}.")
    return _page(
        task_type.name, _about(model), _table(model, hidden=tuple(ProcessorConfig.model_fields)), "\n".join(notes)
    )


def _about(model: type[Settings]) -> str:
    return inspect.cleandoc(model.__doc__ or "")


def _table(model: type[Settings], hidden: tuple[str, ...] = (), closed: tuple[str, ...] = ()) -> str:
    rows = list(_rows(model, "", hidden, closed))
    return "\n".join(["| Field | Type | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def _rows(model: type[Settings], prefix: str, hidden: tuple[str, ...], closed: tuple[str, ...]) -> Iterator[str]:
    schema = model.model_json_schema()
    for name, field in model.model_fields.items():
        key = field.alias or name
        if name in hidden or key not in schema["properties"]:
            continue
        kind = _type(schema["properties"][key], schema.get("$defs", {}))
        if template_mode(model, name) == PER_EVENT:
            kind = "template" if kind == "text" else f"{kind}, templated"
        default = "required" if field.is_required() else _default(field.default)
        meaning = (field.description or "").replace("|", "\\|")
        yield f"| `{prefix}{key}` | {kind} | {default} | {meaning} |"
        if (nested := nested_model(field.annotation)) and name not in closed:
            yield from _rows(nested, f"{prefix}{key}{'[]' if kind.startswith('list') else ''}.", (), ())


def _default(value: Any) -> str:
    return "" if value is None or value in ({}, []) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _type(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    if "$ref" in schema:
        return _type(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(
            dict.fromkeys(_type(choice, definitions) for choice in choices if choice.get("type") != "null")
        )
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum", [schema.get("const")]))
    if schema.get("format") == "timespan":
        return "duration"
    kind: str = schema.get("type", "any")
    return _TYPE_WORDS.get(kind, kind)
