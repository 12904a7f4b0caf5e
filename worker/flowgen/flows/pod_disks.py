"""Finds local paths that work on a laptop, but that are read-only or thrown away in a pod."""

import contextlib
from collections.abc import Iterator
from pathlib import PurePosixPath

from flowgen.api import FieldPath, Finding
from flowgen.errors import PermanentError
from flowgen.events.templates import Template, variables_in
from flowgen.flows.checking import CheckedFlow
from flowgen.flows.resource import WorkerSettings

_INSTEAD = "Use a bucket, or the file:/// path of a persistent volume in spec.worker.volumeMounts"
_THROWN_AWAY = "is deleted with the pod, along with what is written there"


def disk_findings(flow: CheckedFlow, worker: WorkerSettings) -> Iterator[Finding]:
    """For a sound flow that is to run in a pod."""
    env = {variable.name: variable.value for variable in worker.env or () if variable.value is not None}
    for field, written, is_written_to in _urls(flow):
        url = _known_start(written, env)
        if url.startswith("./"):
            yield Finding(f"{url!r} is relative, and a pod's working directory is read-only. {_INSTEAD}", field)
        elif is_written_to and url.startswith("file:///") and (harm := _harm(url, url == written, worker)):
            yield Finding(f"{url!r} {harm}. {_INSTEAD}", field, warning=True)


def _urls(flow: CheckedFlow) -> Iterator[tuple[FieldPath, str, bool]]:
    main = len(flow.main_tasks())
    for index, task in enumerate(flow.tasks):
        if task.type.name not in ("object_store", "object_store_inbox"):
            continue
        from flowgen.tasks.object_store.config import ObjectStoreConfig, ObjectStoreInboxConfig

        assert isinstance(task.config, ObjectStoreConfig | ObjectStoreInboxConfig)
        place = ("tasks", index) if index < main else ("dead_letter", "tasks", index - main - 1)
        own_folders = task.config.own_folders()
        for field, url in task.config.urls().items():
            yield (*place, task.type.name, *field), url, field in own_folders


def _known_start(url: str, env: dict[str, str]) -> str:
    """Up to the first placeholder that the Flow does not give a value for."""
    while "{{" in url:
        before, _, rest = url.partition("{{")
        name, _, after = rest.partition("}}")
        tag, value = "{{" + name + "}}", None
        with contextlib.suppress(PermanentError):
            value = Template(tag, "", env=env).constant if variables_in(tag) else None
        if value is None or "{{" in value:
            return before
        url = before + value + after
    return url


def _harm(url: str, is_whole: bool, worker: WorkerSettings) -> str | None:
    path, mounts = PurePosixPath(url.removeprefix("file://")), worker.volume_mounts or []
    if not is_whole and any(f"file://{mount.mount_path}".startswith(url) for mount in mounts):
        return None  # the rest of the path may lead onto a volume
    around = [mount for mount in mounts if path.is_relative_to(mount.mount_path)]
    mount = max(around, key=lambda mount: len(mount.mount_path), default=None)
    volume = next((volume for volume in worker.volumes or () if mount and volume.name == mount.name), None)
    if mount is None:
        return _THROWN_AWAY if path.is_relative_to("/tmp") else "is on none of the Flow's volumes, so it is read-only"
    if mount.read_only or (volume and (volume.config_map or volume.secret or volume.projected or volume.downward_api)):
        return "is on a read-only volume"
    return _THROWN_AWAY if volume and (volume.empty_dir is not None or volume.ephemeral) else None
