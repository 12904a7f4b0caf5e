"""Reads a commit's files straight from its objects. Nothing is checked out, so no link is ever followed."""

import stat
from collections.abc import Callable
from typing import Any, TypeVar

from dulwich.errors import FileFormatException
from dulwich.objects import Blob, Commit, ShaFile, Tree

from flowgen.errors import PermanentError
from flowgen.tasks.syncing.snapshots import File, Snapshot, relative_path

Kind = TypeVar("Kind", bound=ShaFile)
Lookup = Callable[[Any], ShaFile]


def read_files(lookup: Lookup, commit: str, folder: str, snapshot: Snapshot) -> None:
    root = _find_folder(lookup, commit, folder)
    facts = {"commit": commit}
    pending = [("", root)] if root else []
    while pending:
        prefix, tree = pending.pop()
        for name, mode, sha in _load(lookup, tree, Tree).iteritems():
            snapshot.count_entry()
            if name.lower() == b".git":
                continue
            path = relative_path(prefix + name.decode(errors="backslashreplace"))
            if stat.S_ISDIR(mode):
                pending.append((f"{path}/", sha))
            elif stat.S_ISREG(mode):
                content = _load(lookup, sha, Blob).data
                snapshot.admit(path, len(content))
                snapshot.files.append(File(path, snapshot.store(content), facts))
    snapshot.files.sort(key=lambda file: file.path)


def _find_folder(lookup: Lookup, commit: str, folder: str) -> bytes | None:
    sha: bytes = _load(lookup, commit.encode(), Commit).tree
    for step in filter(None, relative_path(folder).encode().split(b"/")):
        tree = _load(lookup, sha, Tree)
        if step not in tree:
            return None
        mode, sha = tree[step]
        if not stat.S_ISDIR(mode):
            raise PermanentError(f"path must be a folder, but '{step.decode()}' is a file, a link or a submodule")
    return sha


def _load(lookup: Lookup, sha: bytes, kind: type[Kind]) -> Kind:
    try:
        found = lookup(sha)
    except (KeyError, FileFormatException):
        found = None
    if not isinstance(found, kind):
        raise PermanentError(f"the repository's {kind.type_name.decode()} {sha.decode()} is missing or damaged")
    return found
