"""The comparison that the other tests rely on."""

import pytest

from tests.released.schemas import narrowings

TEXT = {"type": "string"}


def having(field, **more):
    fields = {"a": {"$ref": "#/$defs/A"}} | more.pop("others", {})
    return {"type": "object", "properties": fields, "additionalProperties": False, "$defs": {"A": field}, **more}


@pytest.mark.parametrize(
    ("wide", "narrow", "problem"),
    [
        (having(TEXT, others={"b": TEXT}), having(TEXT), ".b: is gone"),
        (having(TEXT | {"enum": ["x", "y"]}), having(TEXT | {"const": "x"}), ".a: no longer takes 'y'"),
        (having(TEXT), having(TEXT | {"enum": ["x"]}), ".a: takes only listed values"),
        (having({"anyOf": [TEXT, {"type": "null"}]}), having(TEXT), ".a: no longer takes null"),
        (having({"x-kubernetes-int-or-string": True}), having(TEXT), ".a: no longer takes integer"),
        (having({"type": "number"}), having({"type": "integer"}), ".a: no longer takes number"),
        (having({"type": "object"}), having({"type": "object", "properties": {}}), ".a: no longer takes any key"),
        (having({"type": "array"}), having({"type": "array", "items": TEXT}), ".a[]: no longer takes any value"),
        (having(TEXT), having(TEXT | {"maxLength": 9}), ".a: maxLength fell to 9"),
        (having(TEXT), having(TEXT, required=["a"]), ": now requires a"),
        (having(TEXT | {"default": "x"}), having(TEXT), ".a: the default was 'x', and is None"),
    ],
)
def test_a_schema_may_grow_but_not_shrink(wide, narrow, problem):
    assert narrowings(wide, narrow) == [problem]
    assert narrowings(narrow, wide) == []
