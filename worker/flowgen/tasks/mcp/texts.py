"""The templates of resources and prompts, which see a client's values and `env` instead of an event."""

import os
from collections.abc import Mapping
from typing import Any

from flowgen import environment
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.templates import compile_blocks, variables_in


class Text:
    def __init__(self, source: str, env: Mapping[str, str] = os.environ) -> None:
        self._template = compile_blocks(source)
        self._env = {name: environment.text_of(name, env) for name in variables_in(source) if name in env}

    def render(self, values: Mapping[str, Any]) -> str:
        try:
            return "".join(self._template.render(json_codec.dumps({**values, "env": self._env})))
        except ValueError as error:
            raise PermanentError(str(error)) from None
