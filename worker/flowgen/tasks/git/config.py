"""The settings of `git_sync`."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from flowgen.api import Checking, Finding, ProcessorConfig, ResultShape
from flowgen.clients.loopback import is_private_channel
from flowgen.settings import POSITIVE, Duration, option, required

CLEAR_TEXT = "with credentials, repository_url must be https://, or http:// to localhost or a loopback address"


def _repository_url(url: str) -> str:
    if url.startswith(("/", "file:///")):
        return url
    if re.match(r"ssh://|[\w.-]+@[\w.-]+:", url):
        raise ValueError(
            "SSH is not supported; use the repository's https:// address, with a token in credentials_path"
        )
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its text quotes the URL, which may hold a token
        valid = False
    if not valid or re.search(r"[\s?#]", url):
        raise ValueError("must be an address such as https://git.example.com/team/flows.git, or an absolute path")
    if "@" in parts.netloc and not is_private_channel(parts.scheme, parts.hostname):
        raise ValueError(CLEAR_TEXT)
    return url


def _branch(name: str) -> str:
    if not re.fullmatch(r"[^\x00-\x20\x7f~^:?*\[\\]{1,1000}", name):
        raise ValueError("is not the name of a Git branch")
    return name.removeprefix("refs/heads/")


def _not_upwards(path: str) -> str:
    if ".." in PurePath(path).parts:
        raise ValueError("must not contain '..'")
    return path


_Folder = Annotated[str, AfterValidator(_not_upwards)]


class GitSyncConfig(ProcessorConfig):
    """Emits each file of a Git branch when its commit has changed.

    The input is only a trigger. A UTF-8 file gives `{path, content, commit}`; any other gives a bytes event with `path`
    and `commit` in its meta. See [Syncing](../data/syncing.md).
    """

    waits_on_service = True

    repository_url: Annotated[str, AfterValidator(_repository_url)] = required(
        "An HTTPS or HTTP address, or a local repository's absolute path."
    )
    branch: Annotated[str, AfterValidator(_branch)] = option("main", "The branch to follow.")
    path: _Folder | None = option(None, "The folder to emit, instead of the whole repository.")
    clone_path: _Folder | None = option(None, "The folder for temporary files. Nothing in it is changed or deleted.")
    credentials_path: str | None = option(None, "A JSON file with `token`, and optionally `username`.")
    force_pull: bool = option(False, "Emits the files even if the commit is unchanged.")
    max_file_size: int = option(10 * 2**20, "The most bytes in an emitted file.", ge=1)
    max_total_size: int = option(100 * 2**20, "The most bytes in all emitted files.", ge=1)
    max_repository_size: int = option(2**30, "The most bytes in the whole commit, packed or unpacked.", ge=1)
    timeout: Annotated[Duration, POSITIVE] = option("5m", "The longest that a download may take.")

    def result_shape(self) -> ResultShape:
        return "each"

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.credentials_path and "{{" not in self.repository_url:
            parts = urlsplit(self.repository_url)
            if parts.scheme == "http" and not is_private_channel(parts.scheme, parts.hostname):
                yield Finding(CLEAR_TEXT, ("repository_url",))
