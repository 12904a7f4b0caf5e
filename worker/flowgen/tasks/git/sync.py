"""`git_sync`: one event for each file of a branch."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO

from dulwich.errors import NotGitRepository
from dulwich.refs import Ref
from dulwich.repo import Repo
from yarl import URL

from flowgen.api import TaskContext
from flowgen.clients.http import HttpClient
from flowgen.errors import PermanentError
from flowgen.tasks.git.config import GitSyncConfig
from flowgen.tasks.git.packs import Objects
from flowgen.tasks.git.remote import Login, Remote, extract_pack
from flowgen.tasks.git.trees import read_files
from flowgen.tasks.syncing.snapshots import Snapshot, relative_path
from flowgen.tasks.syncing.syncer import NotPublished, Syncer


class GitSync(Syncer[GitSyncConfig]):
    def __init__(self, config: GitSyncConfig, context: TaskContext) -> None:
        address = config.repository_url
        self._is_local = address.startswith(("/", "file:"))
        if not self._is_local:
            address = str(URL(address).with_user(None))
        self._folder = relative_path(config.path or "")
        self._remote: Remote | None = None
        source = "\n".join((address, config.branch, self._folder))
        super().__init__(config, context, source, config.force_pull, config.max_file_size, config.max_total_size)

    async def start(self) -> None:
        config, flow = self.config, self.context.flow
        if not self._is_local:
            login = flow.credentials.open(config.credentials_path, Login) if config.credentials_path else None
            self._remote = Remote(config, flow.per_worker.get(HttpClient), login)
        self.scratch_file().close()
        await super().start()

    def scratch_file(self) -> IO[bytes]:
        if not self.config.clone_path:
            return super().scratch_file()
        folder = Path(self.config.clone_path).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryFile(dir=folder)
        except OSError as error:
            raise PermanentError(f"cannot write in clone_path {folder}: {error.strerror}") from None

    async def revision(self) -> str:
        return await (self._remote.head() if self._remote else asyncio.to_thread(self._local_head))

    async def fetch(self, revision: str, snapshot: Snapshot) -> None:
        if self._remote is None:
            await asyncio.to_thread(self._read_local, revision, snapshot)
            return
        with self.scratch_file() as response:
            await self._remote.download(revision, response)
            await asyncio.to_thread(self._read_download, response, revision, snapshot)

    def _read_download(self, response: IO[bytes], commit: str, snapshot: Snapshot) -> None:
        with self.scratch_file() as pack, self.scratch_file() as spool:
            extract_pack(response, pack)
            response.truncate(0)
            read_files(Objects(pack, spool, self.config).__getitem__, commit, self._folder, snapshot)

    def _local_head(self) -> str:
        with self._local() as repository:
            try:
                return repository.refs[Ref(f"refs/heads/{self.config.branch}".encode())].decode()
            except KeyError:
                raise NotPublished(f"{self.config.repository_url} has no branch '{self.config.branch}'") from None

    def _read_local(self, commit: str, snapshot: Snapshot) -> None:
        with self._local() as repository:
            read_files(repository.object_store.__getitem__, commit, self._folder, snapshot)

    def _local(self) -> Repo:
        address = self.config.repository_url
        try:
            return Repo(URL(address).path if address.startswith("file:") else address)
        except NotGitRepository:
            raise PermanentError(f"{address} is not a Git repository") from None
