"""Credentials files: where they are, what they hold, and noticing when they are rotated."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import structlog
from pydantic import BaseModel, ValidationError

from flowgen.clients.text_files import text_of_file
from flowgen.errors import PermanentError

Content = TypeVar("Content")
Model = TypeVar("Model", bound=BaseModel)

_SECONDS_BETWEEN_READS = 1.0


class CredentialsFile(Generic[Content]):
    """`current()` returns the same object until the file changes, so `is` tells a client when to log in again."""

    def __init__(self, path: Path, parse: Callable[[str], Content]) -> None:
        self.path = path
        self._parse = parse
        self._text = self._read()
        self._content = self._parsed(self._text)
        self._read_at = time.monotonic()

    def current(self) -> Content:
        """Raises while the file is missing or malformed, so that nothing runs on credentials that were withdrawn."""
        if time.monotonic() - self._read_at >= _SECONDS_BETWEEN_READS:
            text = self._read()
            if text != self._text:
                self._content = self._parsed(text)
                self._text = text
                structlog.get_logger().info("Loaded rotated credentials", path=str(self.path))
            self._read_at = time.monotonic()
        return self._content

    def _read(self) -> str:
        try:
            return text_of_file(self.path.read_bytes())
        except OSError as error:
            message = f"cannot read the credentials file {self.path}: {error.strerror}"
            if not self.path.is_absolute():
                message += ". The path is relative to the working directory; name another folder with --credentials"
            raise PermanentError(message) from None
        except UnicodeDecodeError:
            raise PermanentError(f"the credentials file {self.path} is not UTF-8 text") from None

    def _parsed(self, text: str) -> Content:
        try:
            return self._parse(text)
        except ValidationError as error:
            # Only places and reasons: the values are secret.
            reasons = "; ".join(
                f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ") for item in error.errors()
            )
            raise PermanentError(f"the credentials file {self.path} is not valid: {reasons}") from None


class Credentials:
    """The folder under which a relative `credentials_path` is found."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def resolve(self, path: str) -> Path:
        return self.folder / Path(path).expanduser()

    def open(self, path: str, model: type[Model]) -> CredentialsFile[Model]:
        """A JSON file of the model's shape."""
        return CredentialsFile(self.resolve(path), model.model_validate_json)
