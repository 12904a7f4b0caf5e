"""The reference page of `flowgen.api`, made from the signatures, docstrings and comments in its source."""

import ast
import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import NamedTuple

from flowgen import api

_SECTIONS = {
    "Tasks": ("api.task", "api.deferred", "errors"),
    "Models": ("api.config", "settings", "api.retry"),
    "Events": ("events.event", "events.payloads", "events.templates"),
    "The context": ("api.context", "api.cache", "api.threads"),
    "Sources": ("api.inlet", "api.replies", "api.callers"),
    "Runs": ("api.runs",),
    "Checks for lint": ("api.ordering", "api.schema_checks"),
}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Entry(NamedTuple):
    name: str
    signature: str
    about: str
    is_attribute: bool = False


def api_sections() -> Iterator[str]:
    for title, modules in _SECTIONS.items():
        yield f"## {title}"
        for entry, members in (found for module in modules for found in _exported_by(f"flowgen.{module}")):
            yield from (f"### `{entry.name}`", f"```python\n{entry.signature}\n```", entry.about)
            if plain := [f"`{member.signature}`" for member in members if not member.about]:
                yield f"Attributes: {', '.join(plain)}."
            if explained := [member for member in members if member.about]:
                rows = (f"| `{_cell(member.signature)}` | {_cell(member.about)} |" for member in explained)
                yield "\n".join(["| Member | Meaning |", "|---|---|", *rows])


def undocumented() -> list[str]:
    """The names and methods that the page lacks, or has no words for."""
    found = [pair for modules in _SECTIONS.values() for one in modules for pair in _exported_by(f"flowgen.{one}")]
    names = set(api.__all__) - {entry.name for entry, _ in found if entry.about}
    names |= {
        f"{entry.name}.{one.name}"
        for entry, members in found
        for one in members
        if not one.about and not one.is_attribute
    }
    return sorted(names)


def _exported_by(module: str) -> Iterator[tuple[Entry, list[Entry]]]:
    lines, tree = _source(module)
    for node in tree.body:
        if (entry := _entry(node, lines)) and entry.name in api.__all__:
            yield entry, _own_members(node, lines) if isinstance(node, ast.ClassDef) else []


def _own_members(owner: ast.ClassDef, lines: list[str]) -> list[Entry]:
    """Without the methods that only override one that a base explains."""
    bases = getattr(api, owner.name).__mro__[1:]
    members = _members(owner, lines)
    return [one for one in members if one.about or not any(callable(getattr(base, one.name, None)) for base in bases)]


@functools.cache
def _source(module: str) -> tuple[list[str], ast.Module]:
    text = inspect.getsource(importlib.import_module(module))
    return text.split("\n"), ast.parse(text)


def _members(owner: ast.ClassDef, lines: list[str]) -> Iterator[Entry]:
    for node in owner.body:
        if isinstance(node, _Function) and node.name == "__init__":
            for statement in node.body:
                if (entry := _entry(statement, lines)) and entry.name.startswith("self.") and entry.name[5] != "_":
                    yield entry._replace(signature=entry.signature.removeprefix("self.").partition(" = ")[0])
        elif (entry := _entry(node, lines)) and not entry.name.startswith("_") and entry.name != "model_config":
            yield entry


def _entry(node: ast.stmt, lines: list[str]) -> Entry | None:
    if isinstance(node, ast.ClassDef):
        bases = f"({', '.join(map(ast.unparse, node.bases))})" if node.bases else ""
        makers = [one for one in node.body if isinstance(one, _Function) and one.name == "__init__"]
        made = [f"{node.name}({_parameters(maker)})" for maker in makers if _parameters(maker)]
        return Entry(node.name, "\n".join([f"class {node.name}{bases}", *made]), ast.get_docstring(node) or "")
    if isinstance(node, _Function):
        result, about = ast.unparse(node.returns) if node.returns else "None", ast.get_docstring(node) or ""
        if "property" in map(ast.unparse, node.decorator_list):
            return Entry(node.name, f"{node.name}: {result}", about)
        waits = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
        return Entry(node.name, f"{waits}{node.name}({_parameters(node)}) -> {result}", about)
    if isinstance(node, ast.Assign | ast.AnnAssign):
        name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        if isinstance(call := node.value, ast.Call) and ast.unparse(call.func) in ("option", "required"):
            return Entry(name, name, ast.literal_eval(call.args[-1]), is_attribute=True)
        return Entry(name, ast.unparse(node), _comment_on(node, lines), is_attribute=True)
    return None


def _parameters(function: _Function) -> str:
    return ast.unparse(function.args).removeprefix("self").removeprefix(", ").replace("=", " = ")


def _comment_on(node: ast.stmt, lines: list[str]) -> str:
    """The comment at the end of its last line, or else the one above it."""
    if comment := lines[(node.end_lineno or 0) - 1].partition("  # ")[2]:
        return f"{comment[0].upper()}{comment[1:]}."
    first = node.lineno - 1
    while lines[first - 1].lstrip().startswith("# "):
        first -= 1
    return " ".join(line.lstrip().removeprefix("# ") for line in lines[first : node.lineno - 1])


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
