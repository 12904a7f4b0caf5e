"""Validates raw values against a model, and says what is wrong in a user's words."""

import types
from collections.abc import Container, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from flowgen.api import FieldPath, Finding
from flowgen.errors import did_you_mean
from flowgen.settings import Loading, Settings

Model = TypeVar("Model", bound=Settings)

_PLAIN_WORDS = {
    "model_type": "must be a map",
    "model_attributes_type": "must be a map",
    "dict_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be text",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
}


@dataclass
class Validated(Generic[Model]):
    value: Model | None  # None when it could not be built; findings may hold errors even when it could
    raw: Any  # in today's spellings
    findings: list[Finding]


def validate(
    model: type[Model], raw: Any, path: FieldPath = (), env: Mapping[str, str] | None = None
) -> Validated[Model]:
    findings: list[Finding] = []
    raw = _tidy(model, raw, path, findings)
    loading = Loading(env)
    try:
        value: Model | None = model.model_validate(raw, context=loading)
    except ValidationError as error:
        value = None
        findings += _explain(error.errors(), raw, path, "flow" if "tasks" in model.model_fields else "the file")
    return Validated(value, raw, findings + [Finding(message, path, warning=True) for message in loading.unset])


def _alternatives(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _alternatives(get_args(annotation)[0])
    if origin in (Union, types.UnionType):
        return [choice for member in get_args(annotation) for choice in _alternatives(member)]
    return [annotation]


def _tidy(annotation: Any, value: Any, path: FieldPath, findings: list[Finding]) -> Any:
    """Returns the value in today's spellings and without unknown fields, noting both."""
    choices = _alternatives(annotation)
    by_origin = {get_origin(choice): get_args(choice) for choice in choices}
    if isinstance(value, list) and list in by_origin:
        return [_tidy(by_origin[list][0], item, (*path, index), findings) for index, item in enumerate(value)]
    if isinstance(value, float | Decimal) and str in choices and not {float, Any} & set(choices):
        findings.append(Finding(f"this was read as the number {value}; put it in quotes to keep it as written", path))
    if not isinstance(value, dict):
        return value
    if dict in by_origin:
        return {key: _tidy(by_origin[dict][1], item, (*path, key), findings) for key, item in value.items()}
    models = [choice for choice in choices if isinstance(choice, type) and issubclass(choice, Settings)]
    if len(models) > 1:
        models = [model for model in models if _is_tagged_as(model, value)]
    return tidy_fields(models[0], value, path, findings) if len(models) == 1 else value


def _is_tagged_as(model: type[Settings], value: dict[str, Any]) -> bool:
    tags = {
        name: get_args(field.annotation)
        for name, field in model.model_fields.items()
        if get_origin(field.annotation) is Literal and field.is_required()
    }
    return bool(tags) and all(value.get(name) in choices for name, choices in tags.items())


def tidy_fields(
    model: type[Settings], raw: dict[str, Any], path: FieldPath, findings: list[Finding], without: Container[str] = ()
) -> dict[str, Any]:
    fields = {field.alias or name: field for name, field in model.model_fields.items() if name not in without}
    tidied = {}
    for key, value in raw.items():
        place = (*path, key)
        if key not in fields and (renamed := model.renamed.get(key)):
            if renamed.to is None:
                findings.append(Finding(f"'{key}' has no effect here", place, warning=True))
                continue
            if renamed.to in raw:
                findings.append(Finding(f"'{key}' is the older spelling of '{renamed.to}'; keep only one", place))
                continue
            findings.append(Finding(f"'{key}' is now spelt '{renamed.to}'", place, warning=True))
            key, value = renamed.to, renamed.convert(value)
        elif key not in fields:
            hint = did_you_mean(key, fields)
            listed = f" The fields are {', '.join(fields)}." if fields else " There are none here."
            findings.append(Finding(f"unknown field '{key}'.{hint or listed}", place))
            # Reading on as if it were spelt right finds the next mistake, and spares a "missing" for this one.
            meant = [name for name in fields if f"'{name}'" in hint and fields[name].is_required() and name not in raw]
            if not meant:
                continue
            key = meant[0]
        field = fields[key]
        choices = _alternatives(field.annotation)
        if value is None and types.NoneType not in choices and Any not in choices:
            continue
        if value is None and field.default is not None and {int, float} & set(choices):
            value = "unlimited" if int in choices else "none"  # kubectl would drop the null
        tidied[key] = _tidy(field.annotation, value, place, findings)
    return tidied


def _explain(errors: list[ErrorDetails], raw: Any, path: FieldPath, whole: str) -> list[Finding]:
    # A union reports once per member. The member that got furthest is the one that the user meant.
    by_place: dict[FieldPath, list[str]] = {}
    for error in errors:
        by_place.setdefault(_place(error, raw), []).append(_wording(error))
    findings = []
    for place, messages in by_place.items():
        if not any(other[: len(place)] == place and other != place for other in by_place):
            field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
            message = ", or ".join(dict.fromkeys(messages))
            if not place and not isinstance(raw, dict):
                field = str(path[-1]) if path else whole
            findings.append(Finding(f"{field}: {message}" if field else message, (*path, *place)))
    return findings


def _place(error: ErrorDetails, raw: Any) -> FieldPath:
    """The error's location without the names of union members, which pydantic mixes in."""
    place: list[str | int] = []
    for step in error["loc"]:
        if (isinstance(raw, dict) and step in raw) or (isinstance(raw, list) and isinstance(step, int)):
            raw = raw[step]  # type: ignore[index]
            place.append(step)
    return (*place, error["loc"][-1]) if error["type"] == "missing" else tuple(place)


def _wording(error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "missing":
        return "this field is required"
    if kind == "string_pattern_mismatch" and "A-Za-z0-9_-" in error["ctx"]["pattern"]:
        return "may have only letters, digits, - and _"
    message = _PLAIN_WORDS.get(kind) or error["msg"].removeprefix("Value error, ").replace(" after validation", "")
    for subject in ("Input should", "String should", "List should"):
        message = message.replace(subject, "must")
    if kind == "literal_error" and isinstance(error["input"], str):
        choices = str(error["ctx"]["expected"]).split("'")[1::2]
        message += "." + did_you_mean(error["input"], choices)
    return message
