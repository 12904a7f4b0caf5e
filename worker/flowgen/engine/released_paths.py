"""Keeps the modules that `flowgen.engine` once had importable, for tasks that were written against them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each old module: the module that has its names now, and the names that were renamed or lie elsewhere.
MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "attempts": ("engine.released_helpers", {}),
    "callers": ("api.callers", {}),
    "config": ("api.config", {}),
    "context": ("api.context", {}),
    "cpus": ("api.container", {}),
    "cursors": ("delivery.cursors", {}),
    "dead_letters": ("delivery.dead_letters", {}),
    "inlet": ("engine.entrance", {"Inlet": "delivery.inlet.SourceInlet", "Delivery": "engine.entrance.MessageAck"}),
    "keyed": ("engine.lanes", {}),
    "letters": ("delivery.dead_letter_format", {}),
    "metrics": ("observability.metrics", {}),
    "ordering": ("api.ordering", {}),
    "overview": ("observability.overview", {}),
    "redelivery": ("api.config", {}),
    "repeats": ("engine.released_helpers", {}),
    "replies": ("api.replies", {}),
    "retry": ("api.retry", {}),
    "schema_checks": ("api.schema_checks", {}),
    "snapshots": ("tasks.syncing.snapshots", {}),
    "stats": ("api.stats", {}),
    "syncing": ("tasks.syncing.syncer", {}),
    "taps": ("observability.taps", {}),
    "task": ("api.task", {"Later": "api.deferred.Deferred"}),
    "telemetry": ("observability.telemetry", {}),
    "tracing": ("observability.tracing", {}),
    "tracker": ("delivery.watermark", {"Tracker": "delivery.watermark.StreamWatermark"}),
}


class _Importer:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        return ModuleSpec(name, self) if package == __package__ and module in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home, renamed = MOVED[module.__name__.rpartition(".")[2]]

        def find(name: str) -> Any:
            path, _, name = renamed.get(name, f"{home}.{name}").rpartition(".")
            return getattr(importlib.import_module(f"flowgen.{path}"), name)

        vars(module)["__getattr__"] = find


def install() -> None:
    sys.meta_path.append(_Importer())
