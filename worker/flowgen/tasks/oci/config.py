"""The settings of `oci_sync`."""

import re
from typing import Annotated

from pydantic import AfterValidator

from flowgen.api import ProcessorConfig, ResultShape
from flowgen.settings import POSITIVE, Duration, option, required

DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
_HOST = r"localhost|(?=[^/]*[.:])(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::(?P<port>\d{1,5}))?"
_ARTIFACT = re.compile(rf"(?:{_HOST})(?:/[a-z0-9][a-z0-9._-]*)+(?::\w[\w.-]{{0,127}})?(?:@(?:{DIGEST}))?", re.ASCII)


def _artifact(reference: str) -> str:
    reference = reference.removeprefix("oci://")
    match = _ARTIFACT.fullmatch(reference)
    if not match or int(match["port"] or 0) > 65535:
        raise ValueError(
            "must be host/repository:tag or host/repository@sha256:..., with no https:// and a repository in lowercase"
        )
    return reference


class OciSyncConfig(ProcessorConfig):
    """Emits each file of an OCI artifact or image when its digest has changed.

    The input is only a trigger. A UTF-8 file gives `{path, content, digest, artifact_digest}`; any other gives a bytes
    event with `path`, `digest` and `artifact_digest` in its meta. See [Syncing](../data/syncing.md).
    """

    waits_on_service = True

    artifact: Annotated[str, AfterValidator(_artifact)] = required("`host/repository:tag` or `host/repository@digest`.")
    credentials_path: str | None = option(None, "A JSON file with `username` and `password`, or a Docker config.")
    force_pull: bool = option(False, "Emits the files even if the digest is unchanged.")
    max_file_size: int = option(10 * 2**20, "The most bytes in an unpacked file.", ge=1)
    max_total_size: int = option(100 * 2**20, "The most bytes in all unpacked files.", ge=1)
    timeout: Annotated[Duration, POSITIVE] = option("5m", "The longest that a layer's download may take.")

    def result_shape(self) -> ResultShape:
        return "each"
