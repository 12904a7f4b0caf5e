"""Chooses the backend that the app config names. Each is imported only when it is used."""

from flowgen.clients.credentials import Credentials
from flowgen.store.config import CacheSettings
from flowgen.store.interface import Access, Backend
from flowgen.store.memory import MemoryBackend


def make_backend(settings: CacheSettings, credentials: Credentials, access: Access = "create") -> Backend:
    """Nothing connects until `open`."""
    if not settings.enabled or settings.type == "memory":
        return MemoryBackend()
    if settings.type == "sqlite":
        from flowgen.store.sqlite import SqliteBackend

        return SqliteBackend(str(settings.path), access)
    if settings.type == "nats":
        from flowgen.store.nats import NatsBackend

        return NatsBackend(settings, credentials)
    from flowgen.store.configmap import ConfigMapBackend

    return ConfigMapBackend()
