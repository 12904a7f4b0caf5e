"""Finds the secrets in a plugin's `config` or a `python` task's `params`, before that code sees them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic import SecretBytes, SecretStr

from flowgen import environment
from flowgen.events import templates
from flowgen.observability.masking import names_a_secret
from flowgen.settings import Settings, annotation_parts, nested_model

_PASSWORD_IN_ADDRESS = re.compile(r"://[^\s/:@]*:([^\s/]+)@|\b(?:password|pwd)=([^\s;&]+)", re.I)


def secrets_in(value: Any, model: type[Settings] | None, env: Mapping[str, str], secret: bool = False) -> Iterator[str]:
    """A value is secret by its field's type, by the name of its field or variable, or as an address's password."""
    if isinstance(value, dict):
        fields = {field.alias or name: field for name, field in model.model_fields.items()} if model else {}
        for key, item in value.items():
            annotation = fields[key].annotation if key in fields else None
            is_typed = any(part is SecretStr or part is SecretBytes for part in annotation_parts(annotation))
            inner = nested_model(annotation) if key in fields else model  # else a map of such models
            yield from secrets_in(item, inner, env, secret or is_typed or names_a_secret(str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, model, env, secret)
    elif value is not None:
        variables = templates.variables_in(str(value))
        for name in variables:
            text = environment.text_of(name, env).strip()
            yield from _in_text(text, secret or names_a_secret(name) or name.endswith("_KEY"))
        yield from (found for found in _in_text(str(value), secret) if not (variables and "{{" in found))


def _in_text(text: str, secret: bool) -> Iterator[str]:
    if secret:
        yield from (text, re.sub(r"^(Bearer|Basic|Token) ", "", text))
    for found in _PASSWORD_IN_ADDRESS.finditer(text):
        yield from (password := found[1] or found[2], unquote(password))
