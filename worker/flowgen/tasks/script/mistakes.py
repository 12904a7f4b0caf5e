"""Code that compiles and runs, and gives other data than its author meant."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from flowgen.api import Finding
from flowgen.scripting.syntax import Node, Path, Tree, spelt

Mistakes = Iterator[tuple[Node, str]]

# Each changes its first argument and gives (). Some have a twin that gives the new value.
_IN_PLACE = {
    **dict.fromkeys(("push", "append", "insert", "clear", "truncate", "crop", "chop", "splice", "pad", "set")),
    **dict.fromkeys(("reverse", "dedup", "sort_desc", "sort_by", "mixin", "fill_with", "for_each")),
    "trim": "trimmed",
    "replace": "replaced",
    "sort": "sorted",
    "make_upper": "to_upper",
    "make_lower": "to_lower",
}
_GIVES_A_COPY = ("to_upper", "to_lower", "trimmed", "replaced", "sorted", "regex_replace", "sub_string", "filter")
_USES_VALUES = ("let", "assign", "call", "field", "index", "collection", "interpolation", "return", "logic", "default")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PER_SECOND = {"seconds": 1, "milliseconds": 1000, "microseconds": 1_000_000}
_UNITS = {
    **dict.fromkeys(("timestamp_now", "parse_datetime", "timestamp_round_to_hour"), "seconds"),
    **dict.fromkeys(("parse_timestamp", "parse_rfc2822_timestamp"), "milliseconds"),
}
_TAKES_SECONDS = re.compile(r"timestamp_(format|round_to_hour|to_(iso|year|month|day|hour|hive_path))")
_PLACEHOLDER = re.compile(r"\{\{\{?\s*((env|event)\.[\w.-]+)\s*\}\}\}?")
_INTERPOLATION = re.compile(r"\$\{(\w+)[^{}]*\}")
_READ_ONLY = {
    "meta": "write to ctx.meta instead",
    **dict.fromkeys(("timestamp", "task_id", "task_type"), "put the value in event.data or ctx.meta instead"),
}


def mistakes(trees: Iterable[Tree], own_resource: str | None) -> Iterator[Finding]:
    found: dict[Finding, None] = {}
    for tree in trees:
        checks = [_in_place_results(tree), _unused_copies(tree), _mixed_time_units(tree), _cached_numbers(tree)]
        checks.append(_no_item(tree))
        checks.append(_literal_placeholders(tree, is_template=tree.resource is None and own_resource is not None))
        if tree.resource is None:
            checks += [_lost_edits(tree), _no_result(tree)]
        for node, message in chain(*checks):
            found[Finding(message, ("code",), True, node.line, node.column, tree.resource or own_resource)] = None
    return iter(found)


def cache_update(trees: Iterable[Tree]) -> tuple[Tree, Node] | None:
    """A `get` whose value is used by a script that also writes. One that only tests for a key loses nothing."""
    for tree in trees:
        if any(_is_cache_call(node, "put", "delete") for node in tree.nodes):
            for node in tree.nodes:
                if _is_cache_call(node, "get") and not all(map(_is_tested_for_presence, _uses(tree, node))):
                    return tree, node
    return None


def _uses(tree: Tree, value: Node) -> list[Node]:
    if value.parent and value.parent.kind == "let":
        return [node for node in tree.nodes if node.kind == "variable" and node.text == value.parent.text]
    return [value]


def _is_tested_for_presence(node: Node) -> bool:
    test = node.parent
    return test is not None and test.calls("==", "!=") and any(side.kind == "unit" for side in test.children)


def _is_cache_call(node: Node, *names: str) -> bool:
    return node.calls(*names) and bool(node.children) and node.children[0].path()[1:] == ("cache",)


def _builtin_calls(tree: Tree) -> Iterator[Node]:
    return (node for node in tree.nodes if node.kind == "call" and node.children and node.text not in tree.defined)


def _in_place_results(tree: Tree) -> Mistakes:
    for call in _builtin_calls(tree):
        if call.text in _IN_PLACE and _is_used(tree, call):
            twin = _IN_PLACE[call.text]
            fix = f"write {twin}() for the new value" if twin else "call it on a line of its own, then use the variable"
            yield call, f"{call.text}() changes its value in place and gives (); {fix}"


def _is_used(tree: Tree, node: Node) -> bool:
    parent = node.parent
    if parent is None or parent.kind in _USES_VALUES:
        return True
    if parent.kind == "for":
        return node is parent.children[0]
    if parent.kind == "if":
        return node is parent.children[0] or (len(parent.children) <= 3 and _is_operand(parent))
    if node is not parent.children[-1]:
        return False
    if parent.kind == "function":
        closure = tree.closures.get(parent.text)
        return closure is not None and bool(taker := _taker(closure)) and taker.calls("map", "filter", "reduce")
    return parent.kind == "script" or (parent.kind == "block" and _is_operand(parent))


def _is_operand(node: Node) -> bool:
    user = next((above for above in node.ancestors() if above.kind != "block"), None)
    return user is not None and user.kind in _USES_VALUES


def _taker(closure: Node) -> Node:
    return next(above for above in closure.ancestors() if above.kind != "block" and not above.calls("curry"))


def _unused_copies(tree: Tree) -> Mistakes:
    for call in _builtin_calls(tree):
        if call.text in _GIVES_A_COPY and _is_discarded(call) and (path := call.children[0].path()):
            yield call, f"{call.text}() gives a new value, which is not used; write {spelt(path)} = before it"


def _is_discarded(node: Node) -> bool:
    parent = node.parent
    if parent is None or parent.kind not in ("script", "function", "block", "for", "if"):
        return False
    if parent.kind in ("for", "if"):
        return node is not parent.children[0] and (parent.kind == "for" or _is_discarded(parent))
    return node is not parent.children[-1]


def _unit(tree: Tree, node: Node, steps: int = 6) -> str | None:
    node = tree.value_of(node)
    if node.path() == ("event", "timestamp") and "event" not in tree.bindings:
        return "microseconds"
    if node.calls("+", "-") and steps:
        units = {_unit(tree, side, steps - 1) for side in node.children} - {None}
        return units.pop() if len(units) == 1 else None
    if node.calls("*") and steps and any(side.text == "1000" for side in node.children):
        finer = {"seconds": "milliseconds", "milliseconds": "microseconds"}
        return next((finer[unit] for side in node.children if (unit := _unit(tree, side, steps - 1)) in finer), None)
    if node.calls("/") and steps and (divisor := node.children[-1]).kind == "number":
        per_second = _PER_SECOND.get(_unit(tree, node.children[0], steps - 1) or "")
        fits = (unit for unit, own in _PER_SECOND.items() if per_second and str(per_second // own) == divisor.text)
        return next(fits, None) if divisor.text != "0" else None
    return _UNITS.get(node.text) if node.kind == "call" and node.text not in tree.defined else None


def _mixed_time_units(tree: Tree) -> Mistakes:
    for call in _builtin_calls(tree):
        if _TAKES_SECONDS.fullmatch(call.text):
            if (unit := _unit(tree, call.children[0])) and unit != "seconds":
                yield call, f"{call.text}() takes seconds, and this time is in {unit}; divide it by {_PER_SECOND[unit]}"
        elif call.calls("-", *_COMPARISONS):
            units = {unit for side in call.children if (unit := _unit(tree, side))}
            if len(units) == 2:
                coarse, fine = sorted(units, key=_PER_SECOND.__getitem__)
                factor = _PER_SECOND[fine] // _PER_SECOND[coarse]
                yield call, f"one of these times is in {coarse} and the other in {fine}; divide the {fine} by {factor}"


def _cached_numbers(tree: Tree) -> Mistakes:
    for call in _builtin_calls(tree):
        if call.calls("+", "-", "*", "/", *_COMPARISONS) and any(side.kind == "number" for side in call.children):
            values = [tree.value_of(side) for side in call.children]
            if any(_is_cache_call(one.children[0] if one.kind == "default" else one, "get") for one in values):
                yield call, "ctx.cache.get() gives text, not a number; use parse_int(), or ctx.cache.increment()"


def _literal_placeholders(tree: Tree, is_template: bool) -> Mistakes:
    templates = [tree.value_of(call.children[0]) for call in tree.nodes if call.calls("render") and call.children]
    renders_any_text = any(template.kind != "string" for template in templates)
    for node in tree.nodes:
        if node.kind != "string" or node in templates:
            continue
        if not is_template and not renders_any_text and (tag := _PLACEHOLDER.search(node.text)):
            fix = f"write `${{{tag[1]}}}` in backticks"
            if tag[2] == "env":
                fix = "only a script that is named as code: {resource: ...} can read the environment"
            yield node, f"{tag[0]} stays as it is written, since this code is not a template; {fix}"
        is_replacement = node.parent is not None and node.parent.calls("regex_replace", "replace", "replaced")
        tag = _INTERPOLATION.search(node.text)
        if tag and not is_replacement and (tag[1] in ("event", "ctx") or tag[1] in tree.bindings):
            yield node, f"{tag[0]} stays as it is written between double quotes; put the text in backticks"


def _lost_edits(tree: Tree) -> Mistakes:
    reads = _reads(tree)
    order = {node: number for number, node in enumerate(tree.nodes)}
    for edit in tree.script.walk():
        is_in_place = _changes_item(tree, edit)
        path = edit.children[0].path() if edit.kind == "assign" or is_in_place else ()
        name = path[0] if len(path) > 1 or is_in_place else None
        if name in (None, "ctx") or path[:2] == ("event", "error"):
            continue
        # A loop's next turn may read it, unless that turn has a new value under the name.
        loops = [above for above in edit.ancestors() if above.kind in ("for", "while")]
        own_loop = next((loop for loop in loops if loop.text == name), None)
        since = order[loops[-1]] if loops and not own_loop else max(map(order.__getitem__, edit.walk()))
        later = [read for node, read in reads.get(name, ()) if order[node] > since and _overlap(read, path)]
        if name == "event" and name not in tree.bindings and (fix := _READ_ONLY.get(path[1] or "")):
            if all(read == ("event",) for read in later):
                yield edit, f"an edit to event.{path[1]} does not reach the next task; {fix}"
        elif not later and edit is not tree.script.children[-1]:
            fix = f"end the script with {name}" if name == "event" else f"'{name}' is a copy, so return it or store it"
            if own_loop:
                fix = f"'{name}' is a copy of the item, so build a new array with map()"
            yield edit, f"this edit to {spelt(path)} is never used; {fix}"


def _changes_item(tree: Tree, node: Node) -> bool:
    """Whether it is a call such as `row.name.trim();` on a loop's variable."""
    if not node.calls(*_IN_PLACE) or node.text in (*tree.defined, "for_each") or not node.children:
        return False
    path = node.children[0].path()
    return _is_discarded(node) and any(up.kind == "for" and (up.text,) == path[:1] for up in node.ancestors())


def _reads(tree: Tree) -> dict[str | None, list[tuple[Node, Path]]]:
    """The whole paths that are read, by their variable."""
    reads: dict[str | None, list[tuple[Node, Path]]] = {}
    for node in tree.nodes:
        parent = node.parent
        is_part = parent and parent.kind in ("field", "index", "assign") and node is parent.children[0]
        if not is_part and (path := node.path()):
            reads.setdefault(path[0], []).append((node, path))
    return reads


def _overlap(one: Path, other: Path) -> bool:
    return all(a == b or a is None or b is None for a, b in zip(one, other, strict=False))


def _no_result(tree: Tree) -> Mistakes:
    last = tree.script.children[-1] if tree.script.children else None
    returns = any(node.kind == "return" and node.children for node in tree.script.walk())
    if last and last.kind in ("assign", "let") and not returns:
        yield last, "the script ends without a value, which filters out every event; end it with event or the new data"


def _no_item(tree: Tree) -> Mistakes:
    for function in tree.functions:
        closure = tree.closures.get(function.text)
        last = function.children[-1] if function.children else None
        returns = any(node.kind == "return" and node.children for node in function.walk())
        if closure and _taker(closure).calls("map") and last and last.kind == "assign" and not returns:
            yield last, "the closure ends without a value, so map() gives (); end it with the item"
