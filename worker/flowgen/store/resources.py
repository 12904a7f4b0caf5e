"""Resources: scripts, schemas and templates that are kept outside the flow file."""

import asyncio
import errno
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from flowgen.clients.text_files import text_of_file
from flowgen.errors import PermanentError

MAX_RESOURCE_BYTES = 16 * 2**20
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)


class NotText(PermanentError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the resource '{key}' is not UTF-8 text")


class Resources(ABC):
    @abstractmethod
    async def get(self, key: str) -> str | None:
        """None when there is no such resource."""

    async def get_bytes(self, key: str) -> bytes | None:
        text = await self.get(key)
        return None if text is None else text.encode()

    async def require_bytes(self, key: str) -> bytes:
        content = await self.get_bytes(key)
        return (await self.require(key)).encode() if content is None else content  # which says why it is missing

    async def require(self, key: str) -> str:
        text = await self.get(key)
        if text is None:
            raise PermanentError(f"there is no resource '{key}'")
        return text

    async def python_code(self, key: str) -> str:
        """As `require`, but refuses a source that is not trusted with code that has no sandbox."""
        return await self.require(key)


def python_refusal(what: str) -> str:
    return (
        f"{what} comes from NATS, and would run with no sandbox; "
        "set flows.cache.allow_python: true in the app config if all who can write to that bucket may run code here"
    )


def resource_text(key: str, content: bytes | None) -> str | None:
    """Stored bytes as a file with them would be read."""
    try:
        return None if content is None else text_of_file(content)
    except UnicodeDecodeError:
        raise NotText(key) from None


class NoResources(Resources):
    async def get(self, key: str) -> None:
        return None

    async def require(self, key: str) -> str:
        raise PermanentError(f"there is no resource '{key}': no resources are configured (see --resources)")


class DirectoryResources(Resources):
    """A key is a path below the folder. Neither `..` nor a link leads out of it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    async def get(self, key: str) -> str | None:
        return await asyncio.to_thread(self.read, key)

    async def get_bytes(self, key: str) -> bytes | None:
        return await asyncio.to_thread(self.read_bytes, key)

    def read(self, key: str) -> str | None:
        return resource_text(key, self.read_bytes(key))

    def read_bytes(self, key: str) -> bytes | None:
        if "\0" in key or key.startswith("/") or ".." in key.split("/"):
            return None
        try:
            path = (self.folder / key).resolve()
            if not path.is_relative_to(self.folder):
                return None
            if path.stat().st_size > MAX_RESOURCE_BYTES:
                raise PermanentError(f"the resource '{key}' is larger than {MAX_RESOURCE_BYTES >> 20} MiB")
            return path.read_bytes()
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise PermanentError(f"cannot read the resource '{key}': {error.strerror}") from None


class BundledResources(Resources):
    """Resources that came with a flow, as the ConfigMaps beside a Flow manifest do, in front of the worker's own."""

    def __init__(self, bundled: Mapping[str, str | bytes], others: Resources) -> None:
        self._bundled = bundled
        self._others = others

    async def get(self, key: str) -> str | None:
        return bundled_text(key, self._bundled) if key in self._bundled else await self._others.get(key)

    async def get_bytes(self, key: str) -> bytes | None:
        content = self._bundled[key] if key in self._bundled else await self._others.get_bytes(key)
        return content.encode() if isinstance(content, str) else content

    async def python_code(self, key: str) -> str:
        return await (self.require(key) if key in self._bundled else self._others.python_code(key))


def bundled_text(key: str, bundled: Mapping[str, str | bytes]) -> str | None:
    content = bundled.get(key)
    return content if isinstance(content, str) else resource_text(key, content)
