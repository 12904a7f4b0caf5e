"""Finds where a JSON Schema, or a CRD's, refuses or reads differently what an earlier one accepted.

Patterns and CEL rules are not compared, since their text does not say whether they have become stricter.
"""

import functools
import math

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")


def narrowings(released, today):
    def compare(old, new, path):
        old, new = _resolved(old, released), _resolved(new, today)
        if "default" in old and old["default"] != new.get("default"):
            yield f"{path}: the default was {old['default']!r}, and is {new.get('default')!r}"
        for choice in _choices(old, released):
            fitting = [other for other in _choices(new, today) if _takes_type(other, choice.get("type"))]
            found = (list(compare_choice(choice, other, path)) for other in fitting)
            yield from min(found, key=len, default=[f"{path}: no longer takes {choice.get('type', 'any value')}"])

    def compare_choice(old, new, path):
        yield from (f"{path}: {problem}" for problem in _stricter_rules(old, new))
        others = _other_fields(new)
        for name, field in old.get("properties", {}).items():
            if (present := new.get("properties", {}).get(name, others)) is None:
                yield f"{path}.{name}: is gone"
            else:
                yield from compare(field, present, f"{path}.{name}")
        if old.get("type") == "object" and (old_others := _other_fields(old)) is not None:
            yield from [f"{path}: no longer takes any key"] if others is None else compare(old_others, others, path)
        if old.get("type") == "array":
            yield from compare(old.get("items", {}), new.get("items", {}), f"{path}[]")

    return list(compare(released, today, ""))


def _resolved(node, root):
    if "$ref" not in node:
        return node
    target = functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], root)
    return _resolved(target, root) | {key: value for key, value in node.items() if key != "$ref"}


def _choices(node, root):
    """Each has at most one type and one allowed value."""
    node = _resolved(node, root)
    if members := node.get("anyOf") or node.get("oneOf"):
        return [choice for member in members for choice in _choices(member, root)]
    types = ["integer", "string"] if node.get("x-kubernetes-int-or-string") else node.get("type")
    typed = [node | {"type": one} for one in types] if isinstance(types, list) else [node]
    return [choice | {"const": value} for choice in typed for value in node["enum"]] if "enum" in node else typed


def _takes_type(node, kind):
    return node.get("type") in (None, kind) or (node["type"], kind) == ("number", "integer")


def _other_fields(node):
    """The schema of the keys that a map does not name, or None if it takes none."""
    is_open = node.get("x-kubernetes-preserve-unknown-fields", "properties" not in node)
    others = node.get("additionalProperties", is_open)
    return others if isinstance(others, dict) else {} if others else None


def _stricter_rules(old, new):
    if "const" in new and ("const" not in old or old["const"] != new["const"]):
        yield f"no longer takes {old['const']!r}" if "const" in old else "takes only listed values"
    if "const" not in old:
        yield from (f"{key} rose to {new[key]}" for key in _FLOORS if new.get(key, -math.inf) > old.get(key, -math.inf))
        yield from (f"{key} fell to {new[key]}" for key in _CEILINGS if new.get(key, math.inf) < old.get(key, math.inf))
    yield from (f"now requires {name}" for name in new.get("required", []) if name not in old.get("required", []))
