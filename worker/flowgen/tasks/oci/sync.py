"""`oci_sync`: one event for each file of an artifact or image."""

import asyncio
from typing import IO

from flowgen.api import TaskContext
from flowgen.clients.http import HttpClient
from flowgen.errors import PermanentError
from flowgen.tasks.oci.archives import Archives, Entry, compression_of
from flowgen.tasks.oci.config import OciSyncConfig
from flowgen.tasks.oci.login import Login
from flowgen.tasks.oci.manifests import Descriptor
from flowgen.tasks.oci.overlay import Overlay
from flowgen.tasks.oci.registry import Registry
from flowgen.tasks.syncing.snapshots import File, Snapshot, relative_path
from flowgen.tasks.syncing.syncer import Syncer

# What archives may add to their files in headers and padding.
_PACKAGING_BYTES = 16 * 2**20


class OciSync(Syncer[OciSyncConfig]):
    _registry: Registry

    def __init__(self, config: OciSyncConfig, context: TaskContext) -> None:
        limits = (config.max_file_size, config.max_total_size)
        super().__init__(config, context, config.artifact, config.force_pull, *limits)

    async def start(self) -> None:
        flow, path = self.context.flow, self.config.credentials_path
        login = flow.credentials.open(path, Login) if path else None
        self._registry = Registry(self.config, flow.per_worker.get(HttpClient), login)
        await super().start()

    async def revision(self) -> str:
        return await self._registry.digest()

    async def fetch(self, revision: str, snapshot: Snapshot) -> None:
        layers = await self._registry.layers(revision)
        _check_declared_sizes(layers, snapshot)
        archives, overlay = Archives(snapshot), Overlay(snapshot.count_entry)
        for index, layer in enumerate(layers):
            with self.scratch_file() as blob:
                await self._registry.download(layer, blob)
                entries = await asyncio.to_thread(_entries, blob, layer, index, archives, snapshot)
            facts = {"digest": layer.digest, "artifact_digest": revision}
            if layer.title:
                snapshot.files += [File(entry.path, entry.content, facts) for entry in entries if entry.content]
            else:
                await asyncio.to_thread(overlay.add, entries, facts)
        snapshot.files += overlay.files()


def _check_declared_sizes(layers: list[Descriptor], snapshot: Snapshot) -> None:
    total, most = sum(layer.size for layer in layers), snapshot.max_total_size
    if total > most + _PACKAGING_BYTES:
        raise PermanentError(f"the layers have {total:,} bytes, more than max_total_size ({most:,})")
    for index, layer in enumerate(layers):
        if compression_of(layer.media_type) is None:
            snapshot.admit(_name(layer, index), layer.size)


def _entries(blob: IO[bytes], layer: Descriptor, index: int, archives: Archives, snapshot: Snapshot) -> list[Entry]:
    compression = compression_of(layer.media_type)
    if compression == "none" and layer.title and not _is_tar(blob):
        # `oras push` labels every plain file as a tar, unless it is told a type.
        snapshot.admit(_name(layer, index), layer.size)
    elif compression:
        return archives.entries(blob, compression, layer.digest)
    snapshot.count_entry()
    blob.seek(0)
    return [Entry(_name(layer, index), snapshot.store(blob.read()))]


def _name(layer: Descriptor, index: int) -> str:
    return relative_path(layer.title or "") or f"layer-{index}"


def _is_tar(blob: IO[bytes]) -> bool:
    blob.seek(257)
    return blob.read(8) in (b"ustar\x0000", b"ustar  \x00")
