"""What can be told of Python code from its syntax alone."""

import ast
import symtable
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from flowgen.errors import did_you_mean

MAX_CODE_LENGTH = 2**20
NEEDS_TO_WAIT = (
    "ctx.{name} has to wait, which a plain function on the loop cannot; "
    "make it `async def` and await the call, or use run_in: thread"
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WAITING = ("cache", "resource")
_CACHE_METHODS = ("get", "put", "delete", "list_keys", "put_if_absent", "increment")
_CONTEXT_NAMES = ("meta", "cache", "resource", "log", "state")


class Problem(NamedTuple):
    message: str
    line: int | None = None
    column: int | None = None
    warning: bool = False


class Outline:
    def __init__(self, code: str) -> None:
        self._tree = ast.Module([], [])
        self._names: set[str] = set()
        self._error = self._parse(code.removeprefix("\ufeff"))
        self._functions = {node.name: node for node in self._tree.body if isinstance(node, _Function)}
        self._process = self._functions.get("process")

    @property
    def is_plain(self) -> bool:
        """Whether `process` is known not to be async. A decorator may make anything of it."""
        return isinstance(self._process, ast.FunctionDef) and not self._process.decorator_list

    @property
    def yields(self) -> bool:
        return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(self._tree))

    def lacks(self, name: str) -> bool:
        imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(self._tree))
        return self._error is None and name not in self._names and not imports_all

    def uses(self, name: str) -> bool:
        """Whether anything has this attribute, since `ctx` may be passed to a helper under any name."""
        return any(_is_attribute(node, name) for node in ast.walk(self._tree))

    def cache_use(self, *methods: str) -> int | None:
        """The line of a call of one of these methods of `ctx.cache`."""
        uses = (node for node in ast.walk(self._tree) if isinstance(node, ast.Attribute) and node.attr in methods)
        return next((node.lineno for node in uses if _is_attribute(node.value, "cache")), None)

    def problems(self, run_in: str, handles_failed: bool) -> Iterator[Problem]:
        if self._error:
            yield self._error
        if self.lacks("process"):
            yield Problem(f"the code defines no function process(event).{_misspelt('process', self._functions)}")
        if (setup := self._functions.get("setup")) and not (_takes(setup, 1) or _takes(setup, 0)):
            yield _at(setup, "setup must take one parameter, the task's params")
        if (process := self._process) is None:
            return
        if not (_takes(process, 1) or _takes(process, 2)):
            yield _at(process, "process must take (event) or (event, ctx)")
        if process.decorator_list:
            return
        event, ctx, *_ = [argument.arg for argument in (*process.args.posonlyargs, *process.args.args)] + ["", ""]
        for node in _attributes_of(event, process):
            if node.attr == "error" and not handles_failed:
                yield _at(node, "event.error is always None unless the task sets handles_failed", warning=True)
        for node in _attributes_of(ctx, process):
            if node.attr in _WAITING and self.is_plain and run_in == "loop":
                yield _at(node, NEEDS_TO_WAIT.format(name=node.attr))
            elif node.attr not in _CONTEXT_NAMES:
                yield _at(node, f"ctx has no '{node.attr}'.{did_you_mean(node.attr, _CONTEXT_NAMES)}", warning=True)
        yield from _waiting_mistakes(process, ctx)

    def _parse(self, code: str) -> Problem | None:
        if len(code) > MAX_CODE_LENGTH:
            return Problem(f"the code is longer than {MAX_CODE_LENGTH >> 20} MiB; install it, and name it in function")
        try:
            with warnings.catch_warnings(action="ignore"):
                # Only the compiler finds a `return` outside a function, and the like. Its result is thrown away.
                compile(code, "<code>", "exec", dont_inherit=True)
                symbols = symtable.symtable(code, "<code>", "exec").get_symbols()
                self._tree = ast.parse(code)
        except SyntaxError as error:
            return Problem(f"the code is not valid Python: {error.msg}", error.lineno, error.offset)
        except ValueError as error:
            return Problem(f"the code is not valid Python: {error}")
        except (RecursionError, MemoryError):
            return Problem("the code is nested too deeply to be parsed")
        self._names = {symbol.get_name() for symbol in symbols if symbol.is_local() or symbol.is_declared_global()}
        return None


def _waiting_mistakes(process: _Function, ctx: str) -> Iterator[Problem]:
    """A call of an async function's `ctx` that is not awaited does nothing, and its result is never None."""
    owners = [node for node in _attributes_of(ctx, process) if node.attr in _WAITING]
    for parent in ast.walk(process):
        for call in ast.iter_child_nodes(parent):
            if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
                continue
            owner, method = call.func.value, call.func.attr
            if not isinstance(owner, ast.Attribute) or owner not in owners:
                continue
            name, known = f"ctx.{owner.attr}", _CACHE_METHODS if owner.attr == "cache" else ("get",)
            is_used_at_once = isinstance(parent, ast.Expr | ast.If | ast.Compare | ast.BoolOp | ast.UnaryOp)
            if method not in known:
                yield _at(call, f"{name} has no '{method}'.{did_you_mean(method, known)}", warning=True)
            elif isinstance(process, ast.AsyncFunctionDef) and is_used_at_once:
                yield _at(call, f"{name}.{method}() must be awaited in an async function")


def _attributes_of(name: str, function: _Function) -> list[ast.Attribute]:
    """None if the function gives the name another meaning somewhere."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    for node in nodes:
        is_assigned = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        if is_assigned or (isinstance(node, ast.arg) and node.arg == name):
            return []
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    return [node for node in attributes if isinstance(node.value, ast.Name) and node.value.id == name]


def _takes(function: _Function, count: int) -> bool:
    arguments = function.args
    most = len(arguments.posonlyargs) + len(arguments.args)
    fits = most - len(arguments.defaults) <= count and (count <= most or arguments.vararg is not None)
    return bool(function.decorator_list) or (fits and None not in arguments.kw_defaults)


def _is_attribute(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == name


def _misspelt(wanted: str, functions: dict[str, _Function]) -> str:
    return next((f" Is '{name}' a typo?" for name in functions if did_you_mean(name, [wanted])), "")


def _at(node: ast.expr | ast.stmt, message: str, warning: bool = False) -> Problem:
    return Problem(message, node.lineno, node.col_offset + 1, warning)
