"""Rewords a failed run's error so that it names the field that was missing. No value of the data is quoted."""

import itertools
import re
from functools import cached_property
from typing import Any

from flowgen._rhai import Program
from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec
from flowgen.scripting.syntax import Node, Path, Tree, spelt, trees_of
from flowgen.scripting.vocabulary import advice, in_rhai

_PLACE = re.compile(r" \(line (\d+), column (\d+)(?: of (.+))?\)$")
_NO_FUNCTION = re.compile(r"Function not found: (\S+) \((.*)\)")
_NO_PROPERTY = re.compile(r"Unknown property '(\w+)' - a [gs]etter is not registered for type '(.+)'")
_NO_VARIABLE = re.compile(r"Variable not found: (\w+)")
_WRONG_TYPE = re.compile(r"Data type incorrect: \(\) .*|For loop expects.*")
_NULL_ARGUMENT = re.compile(r"(\w+): [^\"]*\(\) \(null, or a missing field\).*")
_UNSORTABLE = re.compile(r"Function not found: elements of _rhai::\S+ cannot be sorted")
_EACH_ITEM = ("map", "filter", "some", "all", "find", "find_map", "retain", "group_by", "reduce")
_MAX_JSON_BYTES = 2**20
_MAX_VALUES = 1000
_MAX_KEYS = 200


class Explainer:
    """It does no work until a run has failed."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _places(self) -> dict[tuple[str | None, int, int], list[tuple[Tree, Node]]]:
        places: dict[tuple[str | None, int, int], list[tuple[Tree, Node]]] = {}
        for tree in trees_of(self._program):
            for node in tree.nodes:
                for line, column in filter(None, ((node.line, node.column), node.link)):
                    places.setdefault((tree.resource, line, column), []).append((tree, node))
        return places

    @cached_property
    def _unknown(self) -> dict[tuple[str, str], str]:
        uses = self._program.unknown_names()
        return {(use["kind"], use["name"]): advice(use["kind"], use["name"], use["known"]) for use in uses}

    def explain(self, error: str, data: bytes | None, meta: bytes | None) -> str:
        """`data` and `meta` are the JSON that the run was given."""
        if not (place := _PLACE.search(error)):
            return error
        cause = error[: place.start()]
        call, taken, name = (pattern.fullmatch(cause) for pattern in (_NO_FUNCTION, _NO_PROPERTY, _NO_VARIABLE))
        unknown = ("function", call[1]) if call else ("variable", name[1]) if name else None
        if unknown in self._unknown:
            return _with_hint(error, self._unknown[unknown])
        if _UNSORTABLE.fullmatch(cause):
            return _with_hint(error, " sorted() can sort decimals.")
        is_about_null = _WRONG_TYPE.fullmatch(cause) or _NULL_ARGUMENT.fullmatch(cause)
        if not (call or taken or is_about_null or cause.startswith("Indexer unavailable: ()")):
            return error
        for tree, node in self._places.get((place[3], int(place[1]), int(place[2])), ()):
            for operand, is_certain in _suspects(tree, node, cause):
                state, hint = _look_up(_origin(tree, operand), data, meta)
                if not state and is_certain and operand.path():
                    state = f"{spelt(operand.path())} is missing or null"
                if state:
                    # Rhai's own words stay, since handlers and flow tests match on them.
                    return f"{state}.{hint} {error}"
        word = call or taken
        if taken and taken[2] == "()":
            return error
        return _with_hint(error, in_rhai(word[1]) if word else "")


def _with_hint(error: str, hint: str) -> str:
    return f"{error}.{hint}" if hint else error


def _suspects(tree: Tree, node: Node, cause: str) -> list[tuple[Node, bool]]:
    """The expressions that may have been (), and whether the error says that they were."""
    if call := _NO_FUNCTION.fullmatch(cause):
        types = call[2].split(", ")
        if node.kind not in ("call", "assign") or len(types) != len(node.children):
            return []
        return [(child, True) for child, kind in zip(node.children, types, strict=True) if kind == "()"]
    if helper := _NULL_ARGUMENT.fullmatch(cause):
        arguments = node.children if node.calls(helper[1]) else []
        return [(_item_of(tree, argument), False) for argument in arguments]
    if _WRONG_TYPE.fullmatch(cause):
        chain = [node, *itertools.takewhile(lambda above: above.path() and above.children[0].path(), node.ancestors())]
        return [(chain[-1], "()" in cause)]
    if "()" not in cause:
        return []
    if cause.startswith("Indexer"):
        indexes = (one for one in (node, *node.ancestors()) if one.kind == "index")
        return [(index.children[0], False) for index in indexes]
    return [(node.children[0], True)] if node.kind == "field" else []


def _item_of(tree: Tree, argument: Node) -> Node:
    """What a closure, or a `map` with one, gives for each item. Any other argument is itself."""
    mapped = tree.value_of(argument)
    closure = mapped.children[-1] if mapped.calls("map") else argument
    names = {node.text for node in closure.walk() if node.kind == "closure"}
    bodies = (function.children for function in tree.functions if function.text in names)
    return next((body[-1] for body in bodies if body and body[-1].path()), argument)


def _origin(tree: Tree, node: Node, steps: int = 8) -> Path:
    """The path with its variable traced back through `let`, loops and closures."""
    path = node.path()
    if not path or not steps:
        return ()
    while node.kind != "variable":
        node = node.children[0]
    if node.text not in tree.bindings:
        return path
    binding, source = tree.binding(node), None
    if binding and binding.kind in ("let", "for"):
        source = binding.children[0]
    elif binding and binding.kind == "parameter":
        source = _array_of(tree, binding)
    if not binding or not source or not (start := _origin(tree, source, steps - 1)):
        return ()
    return (*start, *(() if binding.kind == "let" else (None,)), *path[1:])


def _array_of(tree: Tree, parameter: Node) -> Node | None:
    """The array whose items a closure's parameter takes."""
    function = parameter.parent
    if function is None or not (closure := tree.closures.get(function.text)):
        return None
    call = next(above for above in closure.ancestors() if above.kind != "block" and not above.calls("curry"))
    position = function.children.index(parameter) - tree.captures(function)
    return call.children[0] if call.calls(*_EACH_ITEM) and position == int(call.text == "reduce") else None


def _look_up(path: Path, data: bytes | None, meta: bytes | None) -> tuple[str, str]:
    """What the input lacks along the path, and a suggestion."""
    roots: dict[Path, bytes | None] = {("event", "data"): data, ("event", "meta"): meta, ("ctx", "meta"): meta}
    text = roots.get(path[:2])
    if text is None or len(text) > _MAX_JSON_BYTES:
        return "", ""
    try:
        values: list[Any] = [json_codec.loads(text)]
    except (PermanentError, ValueError):
        return "", ""
    for length, key in enumerate(path[2:], 2):
        if None in values:
            return f"{spelt(path[:length])} is null", ""
        if key is None:
            items = (item for value in values if isinstance(value, list) for item in value)
            values = list(itertools.islice(items, _MAX_VALUES))
            continue
        maps = [value for value in values if isinstance(value, dict)]
        for lacking in (one for one in maps if key not in one):
            return f"{spelt(path[: length + 1])} is missing", did_you_mean(key, itertools.islice(lacking, _MAX_KEYS))
        values = [one[key] for one in maps]
    return f"{spelt(path)} is null" if None in values else "", ""
