"""A compiled script as a tree, in which `a.f(b)` is the call `f(a, b)` and `a.b.c` is the field `c` of `a.b`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from flowgen._rhai import Program

if TYPE_CHECKING:
    from flowgen._rhai import Row

_MAX_DEPTH = 100  # Deeper code is not examined, which keeps recursion within Python's limit.
_CHAINS = ("dot", "bracket", "last bracket")

# A variable's name, then keys. None stands for a key that is only known at run time.
Path = tuple[str | None, ...]


@dataclass(eq=False)
class Node:
    kind: str
    text: str
    line: int
    column: int
    children: list["Node"] = field(default_factory=list)
    parent: "Node | None" = None
    link: tuple[int, int] | None = None  # the line and column of its dot or bracket

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> Iterator["Node"]:
        node = self
        while node.parent:
            yield (node := node.parent)

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.text in names

    def path(self) -> Path:
        """Empty unless this is a variable or a part of one."""
        if self.kind == "variable":
            return (self.text,)
        if self.kind not in ("field", "index") or not (above := self.children[0].path()):
            return ()
        key = self.children[-1]
        return (*above, self.text if self.kind == "field" else key.text if key.kind == "string" else None)


class Tree:
    """One file. Scopes are ignored: a name that is bound twice is taken as unknown."""

    def __init__(self, resource: str | None, rows: list["Row"]) -> None:
        self.resource = resource
        self.script, *self.functions = map(_regrouped, _roots(rows))
        self.nodes = [node for root in (self.script, *self.functions) for node in root.walk()]
        for node in self.nodes:
            for child in node.children:
                child.parent = node
        self.defined = {function.text for function in self.functions}

    @cached_property
    def bindings(self) -> dict[str, list[Node]]:
        """The `let`, `for` and assignment nodes, and the parameters, that give each name a value."""
        bindings: dict[str, list[Node]] = {}
        for node in self.nodes:
            if node.kind in ("let", "for") or (node.kind == "parameter" and not self._is_captured(node)):
                bindings.setdefault(node.text, []).append(node)
            elif node.kind == "assign" and node.children[0].kind == "variable":
                bindings.setdefault(node.children[0].text, []).append(node)
        return bindings

    @cached_property
    def closures(self) -> dict[str, Node]:
        """Where each closure is written, by its function's name. One that captures variables is a `curry` call."""
        return {node.text: node for node in self.nodes if node.kind == "closure"}

    def binding(self, node: Node) -> Node | None:
        """What binds this variable, if only one thing can."""
        found = self.bindings.get(node.text, []) if node.kind == "variable" else []
        around = list(node.ancestors()) if len(found) > 1 else []
        for scope in around:
            if local := [one for one in found if (one.kind, one) == ("for", scope) or _is_parameter_of(one, scope)]:
                return local[0]
        return found[0] if len(found) == 1 else None

    def value_of(self, node: Node) -> Node:
        """The expression that a variable was set to, or else the node itself."""
        binding = self.binding(node)
        return binding.children[0] if binding and binding.kind == "let" else node

    def captures(self, function: Node) -> int:
        """How many of a closure's first parameters are the variables that it captures."""
        closure = self.closures.get(function.text)
        call = closure and closure.parent
        return len(call.children) - 1 if call and call.calls("curry") else 0

    def _is_captured(self, parameter: Node) -> bool:
        function = parameter.parent
        return function is not None and parameter in function.children[: self.captures(function)]


def trees_of(program: Program) -> list[Tree]:
    return [Tree(key, rows) for key, rows in program.outline() if max(row[0] for row in rows) <= _MAX_DEPTH]


def spelt(path: Path) -> str:
    name, *keys = path
    return str(name) + "".join(
        "[…]" if key is None else f".{key}" if key.isidentifier() else f'["{key}"]' for key in keys
    )


def _is_parameter_of(node: Node, function: Node) -> bool:
    return node.kind == "parameter" and node.parent is function


def _roots(rows: list["Row"]) -> list[Node]:
    top = Node("", "", 0, 0)
    open_nodes = [top]
    for depth, *facts in rows:
        node = Node(*facts)  # type: ignore[arg-type]
        open_nodes[depth].children.append(node)
        open_nodes[depth + 1 :] = [node]
    return top.children


def _regrouped(node: Node) -> Node:
    if node.kind == "expression":
        return _regrouped(node.children[0])
    if node.kind not in _CHAINS:
        node.children = [_regrouped(child) for child in node.children]
        return node
    # Rhai nests a chain to the right: a.(b.c).
    target = _regrouped(node.children[0])
    while node.kind != "last bracket" and (rest := node.children[1]).kind in _CHAINS:
        target, node = _step(target, node, rest.children[0]), rest
    return _step(target, node, node.children[1])


def _step(target: Node, link: Node, step: Node) -> Node:
    step = _regrouped(step)
    place = (link.line, link.column)
    if link.kind != "dot":
        return Node("index", "", step.line, step.column, [target, step], link=place)
    kind = "call" if step.kind == "method" else step.kind
    return Node(kind, step.text, step.line, step.column, [target, *step.children], link=place)
