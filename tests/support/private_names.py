"""Finds the private names of libraries that our source uses, and the names that a library's class has."""

import ast
import functools
import gc
import importlib
import inspect
import sys
from pathlib import Path

_OURS = ("flowgen", "flowgen_operator")
_DOCUMENTED_BY_PYTHON = {"_asdict", "_exit", "_field_defaults", "_fields", "_make", "_replace"}


def names_of(owner):
    """What a module has, or a class with its bases, including the attributes that their methods set."""
    bases = [base for base in getattr(owner, "__mro__", ()) if _is_library(base.__module__)]
    return set(dir(owner)).union(*map(_set_by_methods, bases))


def borrowed_by(module):
    """The private names in a module of ours that are not its own.

    It cannot see a name that is put together at run time, or one that the module's own code has too.
    """
    tree = _tree(module.__name__)
    imported = set(_imports(tree))
    neighbours = {name for name, _ in imported if name.partition(".")[0] in _OURS}
    own = _DOCUMENTED_BY_PYTHON.union(*map(_own_names, {module.__name__, *neighbours}))
    found = set(_of_other_objects(tree)) - own
    found |= {part for source, name in imported if _is_library(source) for part in (*source.split("."), name)}
    for node, inherited in _classes(module.__name__):
        found |= inherited & {*_defined(node), *(use.attr for use in ast.walk(node) if _is_on_self(use))}
    return {name for name in found if name.startswith("_") and not name.endswith("__")}


def _is_library(module):
    return module.partition(".")[0] not in (*_OURS, *sys.stdlib_module_names)


@functools.cache
def _tree(module):
    path = Path(getattr(importlib.import_module(module), "__file__", None) or "")
    gc.disable()  # Python 3.11 fails a parse if a finalizer formats a traceback in the middle of it
    try:
        return ast.parse(path.read_bytes() if path.suffix == ".py" else "")
    finally:
        gc.enable()


@functools.cache
def _set_by_methods(cls):
    classes = [node for node in ast.walk(_tree(cls.__module__)) if isinstance(node, ast.ClassDef)]
    return {name for node in classes if node.name == cls.__name__ for name in _defined(node)}


def _classes(module):
    """Each class's source, with the names that it inherits from libraries."""
    for node in _tree(module).body:
        if isinstance(node, ast.ClassDef):
            bases = inspect.getmro(getattr(importlib.import_module(module), node.name))
            yield node, set().union(*(names_of(base) for base in bases if _is_library(base.__module__)))


@functools.cache
def _own_names(module):
    return set().union(*(set(_defined(node)) - inherited for node, inherited in _classes(module)))


def _defined(cls):
    for node in cls.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from (name.id for name in ast.walk(node) if isinstance(name, ast.Name) and _is_set(name))
    yield from (node.attr for node in ast.walk(cls) if _is_on_self(node) and _is_set(node))


def _is_set(node):
    return isinstance(node.ctx, ast.Store)


def _is_on_self(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls", "super()")


def _of_other_objects(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) if name.startswith("_") and not _is_on_self(node):
                yield name
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr" | "delattr"), [_, ast.Constant(str(name)), *_]):
                yield name


def _imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)
