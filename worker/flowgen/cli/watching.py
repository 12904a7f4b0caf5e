"""Notices edits for `flowgen run --watch`."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from flowgen.flows.finding_files import find_files
from flowgen.store.config import real_path

_SECONDS_BETWEEN_LOOKS = 0.25


class Watcher:
    def __init__(
        self, flows: list[Path], settings: list[Path], resources_for: Callable[[Path], Path | None], state: str | None
    ) -> None:
        self._flows = flows
        self._settings = settings
        self._resources_for = resources_for
        self._state = state and str(real_path(state))
        self._seen = self._look()

    async def changed(self) -> None:
        """Returns once the files have changed and then come to rest, since an editor saves in several steps."""
        last = self._seen
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            now = await asyncio.to_thread(self._look)
            if now == last != self._seen:
                self._seen = now
                return
            last = now

    def _look(self) -> dict[Path, tuple[int, int]]:
        files = list(self._settings)
        with contextlib.suppress(OSError, ValueError):
            flows = [file.path for path in self._flows for file in find_files(path)]
            files += flows
            for folder in filter(None, set(map(self._resources_for, flows or self._flows))):
                files += (file for file in folder.rglob("*") if "/." not in f"/{file.relative_to(folder)}")
        seen = {}
        for file in files:
            with contextlib.suppress(OSError):
                if file.is_file() and not file.name.endswith("~") and not self._is_state(file):
                    seen[file] = ((found := file.stat()).st_mtime_ns, found.st_size)
        return seen

    def _is_state(self, file: Path) -> bool:
        """The state file may lie among the resources, with its log and locks beside it."""
        return bool(self._state) and f"{file.resolve()}-".startswith(f"{self._state}-")
