"""The base of every config model, and the field types that they share.

A field's text is treated in one of three ways. By default `{{env.X}}` is replaced when the flow loads. A field marked
`PER_EVENT` is only checked then, and its task compiles it. One marked `VERBATIM` is never a template.
"""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
)

from flowgen.durations import parse_duration
from flowgen.errors import PermanentError
from flowgen.events import templates

# Marks a field that is only checked at load, and that its task renders for each event.
PER_EVENT = "per event"
# Marks a field that is never a template.
VERBATIM = "verbatim"
# A missing variable must not switch a check off.
_NEVER_UNSET = frozenset({"credentials_path", "required", "secret", "audience", "issuer"})


def option(default: Any, description: str, **constraints: Any) -> Any:
    """A field with a default, written as a flow file would write it (`"30s"`, `{}`)."""
    return Field(default, description=description, validate_default=True, **constraints)


def required(description: str, **constraints: Any) -> Any:
    """A field with no default. The constraints are those of `pydantic.Field`."""
    return Field(description=description, **constraints)


@dataclass(frozen=True)
class Renamed:
    """An older spelling of a field. With no `to`, the field is accepted and has no effect."""

    to: str | None = None
    convert: Callable[[Any], Any] = lambda value: value


@dataclass
class Loading:
    """The context of a validation. With no `env`, as when linting, `{{env.X}}` is checked and left in place."""

    env: Mapping[str, str] | None = None
    unset: list[str] = field(default_factory=list)


class Settings(BaseModel):
    """A frozen pydantic model that refuses unknown fields and fills in `{{env.X}}`. Use it for a nested map."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True, hide_input_in_errors=True
    )

    renamed: ClassVar[Mapping[str, Renamed]] = {}

    @field_validator("*", mode="wrap")
    @classmethod
    def _fill_in_environment(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        mode = template_mode(cls, name)
        if mode == VERBATIM or not isinstance(info.context, Loading):
            return validate(value)
        sources = list(templates.sources_in(value))
        if not sources:
            return validate(value)
        env = info.context.env
        try:
            for source in sources:
                templates.check(source, per_event=mode == PER_EVENT)
            if mode == PER_EVENT:
                return validate(value)
            if env is None:
                return value
            may_be_unset = not cls.model_fields[name].is_required() and name not in _NEVER_UNSET
            if may_be_unset and (variable := templates.lone_variable(value)) and variable not in env:
                info.context.unset.append(f"{name} is left unset, since the environment has no {variable}")
                return validate(cls.model_fields[name].get_default())
            return validate(templates.fill_in_environment(value, env))
        except PermanentError as error:
            raise ValueError(str(error)) from None


def annotation_parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from annotation_parts(argument)


def nested_model(annotation: Any) -> type[Settings] | None:
    """The model inside a field's type, through unions, lists and maps."""
    models = (part for part in annotation_parts(annotation) if isinstance(part, type) and issubclass(part, Settings))
    return next(models, None)


@functools.cache
def template_mode(model: type[Settings], name: str) -> str | None:
    declared = model.model_fields[name]
    for marker in (*declared.metadata, *annotation_parts(declared.annotation)):
        if marker is PER_EVENT or marker is VERBATIM:
            return str(marker)
    # A nested model sees to its own fields.
    return VERBATIM if nested_model(declared.annotation) else None


def per_event_templates(settings: Settings) -> Iterator[str]:
    """The templates of a config that are rendered for each event, at any depth."""
    for name, value in settings:
        if template_mode(type(settings), name) == PER_EVENT:
            yield from templates.sources_in(value)
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]:
            if isinstance(item, Settings):
                yield from per_event_templates(item)


def _word_as_none(value: Any) -> Any:
    # kubectl drops nulls, so a word has to be able to say the same.
    return None if value in ("none", "unlimited") else value


def _optional_duration(value: Any) -> float | None:
    return None if _word_as_none(value) is None else parse_duration(value)


def _byte_budget(value: Any) -> float | None:
    if value is None:
        return None
    if _word_as_none(value) is None or value == math.inf:
        return math.inf
    # Kubernetes writes 64Mi for 64MiB.
    spelt = f"{value}B" if isinstance(value, str) and value.endswith(("Ki", "Mi", "Gi")) else value
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[\d.]+ ?([KMG]i?)?B?", str(spelt), re.IGNORECASE) and (
            size := TypeAdapter(ByteSize).validate_python(spelt)
        ):
            return int(size)
    raise ValueError("must be a number of bytes above zero, a size such as 64MiB, or unlimited")


def _longer_than_zero(seconds: float | None) -> float | None:
    if seconds == 0:
        raise ValueError("must be longer than zero")
    return seconds


POSITIVE = AfterValidator(_longer_than_zero)

# Seconds, written as in 30s or 5m.
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": "string", "format": "timespan"})]
# A `Duration`, or None for `none` and `unlimited`.
OptionalDuration = Annotated[
    float | None,
    BeforeValidator(_optional_duration),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "timespan"}, {"type": "null"}]}),
]
# A count from 1, or None for `unlimited` and `none`.
OptionalCount = Annotated[
    Annotated[int, Field(ge=1)] | None,
    BeforeValidator(_word_as_none),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "integer", "minimum": 1},
                {"type": "string", "enum": ["unlimited", "none"]},
                {"type": "null"},
            ]
        }
    ),
]
# Bytes, infinity for `unlimited`, or None for the default.
ByteBudget = Annotated[
    float | None,
    BeforeValidator(_byte_budget),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"type": "string"}, {"type": "null"}]}),
]
# Text that the task renders for each event, with `Template`.
Templated = Annotated[str, PER_EVENT]


class ResourceRef(Settings):
    """Text that is kept outside the flow file."""

    resource: str = required("The key of a resource, such as scripts/transform.rhai.", min_length=1)


# Inline text or `{resource: key}`. `TaskContext.text_of` reads it.
TextOrResource = Annotated[str | ResourceRef, VERBATIM]
