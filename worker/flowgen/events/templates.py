"""Handlebars templates over `event` and `env`, compiled once.

Plain placeholders become lookups here. Anything more (blocks, helpers, comments) is rendered by the handlebars crate,
which hands back literal text and values apart, so that both kinds go through the same escaping.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson
import structlog

from flowgen import environment
from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec
from flowgen.events.event import EVENT_KEYS, Event

# Takes a value's text and the template's own text before it; returns what to insert, or raises ValueError to refuse.
Escape = Callable[[str, str], str]

_STEP = r"""\[[^\]]*\]|[^\s!"#%&'()*+,./;<=>@\[\\\]^`{|}~]+"""
_PATH = rf"(?:{_STEP})(?:\.(?:{_STEP}))*"
_PLACEHOLDER = re.compile(rf"(?<!\\)\{{\{{(?:\{{\s*(?P<raw>{_PATH})\s*\}}|\s*(?P<escaped>{_PATH})\s*)\}}\}}")
_TAG = re.compile(r"(?<!\\)\{\{(?!!)[^}]*\}\}")
_VARIABLE = re.compile(r"(?<![\w.])(?:@root\.)?env\.\[?(\w+)")
_ESCAPED_VARIABLE = re.compile(r"(?<![\\{])\{\{\s*((?:@root\.|(?:\.\./)*)env\.\w+)\s*\}\}")
_MISSING: Any = object()


class _Placeholder(NamedTuple):
    written: str
    steps: tuple[str, ...]
    raw: bool


class Template:
    """One text field. `field` names it in errors. `escape` applies to event values inside longer text."""

    def __init__(self, source: str, field: str, escape: Escape | None = None, env: Mapping[str, str] = os.environ):
        self.field = field
        self._escape = escape
        self._warned = False
        self._lone: _Placeholder | None = None
        self._blocks: Any = None
        self._steps: list[tuple[str, _Placeholder, str]] = []
        self._tail = ""
        self._env = {name: environment.text_of(name, env) for name in variables_in(source) if name in env}
        parts = _split(source)
        if parts is None:
            self._blocks = compile_blocks(_ESCAPED_VARIABLE.sub(r"{{{\1}}}", source))
        elif lone := _lone(parts):
            self._lone = lone
        else:
            self._compile_text(parts)

    @property
    def constant(self) -> str | None:
        """The text, when no event can change it."""
        if self._lone:
            return self._env.get(self._lone.steps[1]) if self._lone.steps[0] == "env" else None
        return None if self._blocks or self._steps else self._tail

    @property
    def is_lone(self) -> bool:
        """Whether the field is one placeholder, whose value is taken whole and unescaped."""
        return self._lone is not None

    def value(self, event: Event | None) -> Any:
        """A lone placeholder keeps its value's type; anything else is text."""
        return self._find(self._lone, event) if self._lone else self._render(event)

    def text(self, event: Event | None) -> str:
        """Raises `PermanentError` if the event lacks a value that the template names."""
        if self._lone is None:
            return self._render(event)
        value = self._find(self._lone, event)
        if value is None:
            raise PermanentError(f"{self.field}: {self._lone.written} is null")
        return as_text(value)

    def optional_text(self, event: Event) -> str | None:
        """For a field that may be unset: a lone placeholder that is null or missing leaves it so."""
        if self._lone is None:
            return self._render(event)
        value = self._look_up(self._lone, event)
        if value is _MISSING:
            if not self._warned:
                self._warned = True
                structlog.get_logger().warning(f"{self.field} is left unset, since there is no {self._lone.written}")
            return None
        return None if value is None else as_text(value)

    def pieces(self, event: Event | None) -> list[str]:
        """Own text and unescaped event values in turn, own text first and last. Raw values count as own text."""
        if self._lone:
            return [self.text(event)]
        if self._blocks is not None:
            return self._block_pieces(event)
        pieces = [""]
        for literal, placeholder, _ in self._steps:
            text = as_text(self._find(placeholder, event))
            pieces[-1] += literal + text if placeholder.raw else literal
            if not placeholder.raw:
                pieces += (text, "")
        pieces[-1] += self._tail
        return pieces

    def value_name(self, index: int) -> str:
        """How an error names the event value of that index in `pieces`, counting values only."""
        names = [placeholder.written for _, placeholder, _ in self._steps if not placeholder.raw]
        return names[index] if names else "a value"

    def _compile_text(self, parts: list[str | _Placeholder]) -> None:
        before = ""
        for part in parts:
            if isinstance(part, str):
                self._tail += part
            elif part.steps[0] == "env":
                self._tail += self._find(part, None)
            else:
                before += self._tail
                self._steps.append((self._tail, part, before))
                self._tail = ""

    def _render(self, event: Event | None) -> str:
        if self._blocks is not None:
            return self._render_blocks(event)
        pieces: list[str] = []
        for literal, placeholder, before in self._steps:
            text = as_text(self._find(placeholder, event))
            pieces += (literal, text if placeholder.raw else self._escaped(text, before, placeholder.written))
        pieces.append(self._tail)
        return "".join(pieces)

    def _block_pieces(self, event: Event | None) -> list[str]:
        context = json_codec.dumps({"event": event and orjson.Fragment(event.json()), "env": self._env})
        try:
            pieces: list[str] = self._blocks.render(context)
        except ValueError as error:
            raise PermanentError(f"{self.field}: {error}") from None
        return pieces

    def _render_blocks(self, event: Event | None) -> str:
        pieces = self._block_pieces(event)
        if self._escape:
            before = ""
            for index in range(1, len(pieces), 2):
                before += pieces[index - 1]
                pieces[index] = self._escaped(pieces[index], before, "a value")
        return "".join(pieces)

    def _escaped(self, text: str, before: str, written: str) -> str:
        if self._escape is None:
            return text
        try:
            return self._escape(text, before)
        except ValueError as refusal:
            raise PermanentError(f"{self.field}: {written} {refusal}") from None

    def _find(self, placeholder: _Placeholder, event: Event | None) -> Any:
        value = self._look_up(placeholder, event)
        if value is not _MISSING:
            return value
        if placeholder.steps[0] == "env":
            raise PermanentError(f"{self.field}: the environment has no {placeholder.steps[1]}")
        raise PermanentError(f"{self.field}: the event has no {placeholder.written}")

    def _look_up(self, placeholder: _Placeholder, event: Event | None) -> Any:
        steps = placeholder.steps
        if steps[0] == "env":
            return self._env.get(steps[1], _MISSING)
        if event is None:
            return _MISSING
        if len(steps) == 1:
            return event.view()
        value = getattr(event, steps[1])
        for step in steps[2:]:
            if type(value) is dict:
                value = value.get(step, _MISSING)
            elif type(value) is list and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                return _MISSING
        return value


def compile_value(value: Any, field: str, env: Mapping[str, str] = os.environ) -> Callable[[Event | None], Any]:
    """Compiles a free-form field, whose strings are templates at any depth. Map keys are not."""
    if next(sources_in(value), None) is None:
        return lambda event: value
    if isinstance(value, dict):
        entries = {key: compile_value(item, f"{field}.{key}", env) for key, item in value.items()}
        return lambda event: {key: render(event) for key, render in entries.items()}
    if isinstance(value, list):
        items = [compile_value(item, f"{field}[{index}]", env) for index, item in enumerate(value)]
        return lambda event: [render(event) for render in items]
    return Template(value, field, env=env).value


def fill_in_environment(value: Any, env: Mapping[str, str]) -> Any:
    return compile_value(value, "template", env)(None)


def as_text(value: Any) -> str:
    if type(value) is str:
        return value
    return "" if value is None else json_codec.dumps(value).decode()


def sources_in(value: Any) -> Iterator[str]:
    """The strings, at any depth, that hold a placeholder."""
    if isinstance(value, str):
        if "{{" in value:
            yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from sources_in(item)


def reads_data(source: str) -> bool:
    """Whether rendering the template needs the event's data."""
    parts = _split(source)
    return parts is None or any(
        not isinstance(part, str) and part.steps[:2] in (("event",), ("event", "data")) for part in parts
    )


def variables_in(source: str) -> list[str]:
    """The environment variables that a template names."""
    return [name for tag in _TAG.findall(source) for name in _VARIABLE.findall(tag)]


def lone_variable(value: Any) -> str | None:
    """X, when the value is just `{{env.X}}`."""
    lone = _lone(_split(value) or []) if isinstance(value, str) else None
    return lone.steps[1] if lone and lone.steps[0] == "env" else None


def check(source: str, per_event: bool) -> None:
    """Raises if the template could never render."""
    if _split(source) is None:
        compile_blocks(source)
        if not re.search(r"#\s*(each|with|raw)\b", source):  # these give other names a meaning
            for match in _PLACEHOLDER.finditer(source):
                written = match["raw"] or match["escaped"]
                if "." in written and not written.startswith("this."):
                    _placeholder(written, raw=False)
    if not per_event and any(re.search(r"(?<![\w.])event\b", tag) for tag in _TAG.findall(source)):
        raise PermanentError("this field is read once, at start, so it can use {{env.NAME}} but not the event")


def _split(source: str) -> list[str | _Placeholder] | None:
    """Literal text and placeholders in turn, or None when the template needs the full language."""
    pieces = _PLACEHOLDER.split(source)
    if any("{{" in literal for literal in pieces[::3]):
        return None
    parts: list[str | _Placeholder] = [pieces[0]]
    for raw, escaped, literal in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        parts += (_placeholder(raw or escaped, raw is not None), literal)
    return parts


def _placeholder(written: str, raw: bool) -> _Placeholder:
    steps = tuple(step[1:-1] if step[0] == "[" else step for step in re.findall(_STEP, written))
    if steps[0] not in ("event", "env"):
        meant = did_you_mean(steps[0], ("event", "env")) or (
            f" Did you mean 'event.{written if steps[0] in EVENT_KEYS else 'data.' + written}'?"
        )
        raise PermanentError(f"'{written}' must start with 'event' or 'env'.{meant}")
    if steps[0] == "env" and len(steps) != 2:
        raise PermanentError(f"'{written}' must name one variable, as in env.HOME")
    if steps[0] == "event" and len(steps) > 1 and steps[1] not in EVENT_KEYS:
        meant = did_you_mean(steps[1], EVENT_KEYS) or f" Did you mean 'event.data.{written[6:]}'?"
        raise PermanentError(f"an event has no '{steps[1]}'.{meant}")
    return _Placeholder(written, steps, raw)


def _lone(parts: list[str | _Placeholder]) -> _Placeholder | None:
    filled = [part for part in parts if not isinstance(part, str) or part.strip()]
    return filled[0] if len(filled) == 1 and isinstance(filled[0], _Placeholder) else None


def compile_blocks(source: str) -> Any:
    from flowgen import _rhai

    try:
        return _rhai.Template(source)
    except ValueError as error:
        raise PermanentError(f"not a valid template: {error}") from None
