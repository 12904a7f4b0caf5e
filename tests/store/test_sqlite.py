import asyncio
import contextlib
import os
import resource
import sqlite3
import subprocess
import sys

import pytest

from flowgen.errors import PermanentError, TransientError
from flowgen.store.file_lock import FileLock
from flowgen.store.leases import Lease
from flowgen.store.sqlite import SqliteBackend
from tests.store.conformance import StoreConformance
from tests.support.flows import eventually


class TestSqlite(StoreConformance):
    @pytest.fixture
    def new_backend(self, tmp_path):
        return lambda: SqliteBackend(str(tmp_path / "state.db"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state ?#%.db"


@pytest.fixture
async def opened(file):
    async with contextlib.AsyncExitStack() as stack:

        async def open_state(path=file, access="create", identity="flow"):
            backend = SqliteBackend(str(path), access)
            stack.push_async_callback(backend.close)
            return await backend.open(identity)

        yield open_state


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def refuse(holder):
    raise LookupError(holder)


@pytest.mark.parametrize("content", [b"\n", b"flow:\n  tasks: []\n" * 20, None])
async def test_a_file_that_is_not_ours_is_left_as_it_is(file, opened, content):
    file.write_bytes(content) if content else sql(file, "CREATE TABLE entries (a)")
    before = file.read_bytes()

    with pytest.raises(PermanentError, match="is not a Flowgen state file"):
        await opened()
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])


async def test_a_newer_format_is_refused(file, opened):
    await opened()
    sql(file, "PRAGMA user_version = 2")

    with pytest.raises(PermanentError, match=r"has format 2.*Upgrade"):
        await opened()


async def test_a_wrong_path_is_explained_and_nothing_is_created(file, opened, tmp_path):
    for path, access, message in [
        (tmp_path / "no/state.db", "create", "there is no folder"),
        (tmp_path, "create", "must be a regular file"),
        (file, "read", "does not exist"),
        (file, "write", "does not exist"),
    ]:
        with pytest.raises(PermanentError, match=message):
            await opened(path, access)
    assert not list(tmp_path.iterdir())


async def test_a_second_hard_link_is_refused(file, opened, tmp_path):
    await opened()
    (tmp_path / "link.db").hardlink_to(file)

    with pytest.raises(PermanentError, match="hard links"):
        await opened(tmp_path / "link.db")


def test_a_read_only_file_is_refused_at_the_start(file):
    code = """if True:
        import asyncio, os, sys, tempfile
        from flowgen.store.sqlite import SqliteBackend
        async def use(path):
            backend = SqliteBackend(path)
            await backend.open("flow")
            await backend.close()
        asyncio.run(use(sys.argv[1]))  # imports all that is needed
        if not os.getuid():
            os.setuid(65534)  # root may write anything
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            asyncio.run(use(folder + "/state.db"))
            os.chmod(folder + "/state.db", 0o400)
            asyncio.run(use(folder + "/state.db"))
    """
    done = subprocess.run([sys.executable, "-c", code, file], capture_output=True, text=True)

    assert "PermanentError" in done.stderr and "state.db is read-only" in done.stderr


async def test_a_write_that_does_not_fit_is_transient_and_harms_nothing(opened):
    store = (await opened()).cache
    await store.put("kept", b"1")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(TransientError, match=r"its disk .*full"):
            await store.put("large", bytes(2**21))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert await store.list() == ["kept"]
    await store.put("large", bytes(2**21))
    assert await store.list() == ["kept", "large"]


async def test_a_write_to_a_deleted_file_fails(file, opened):
    store = (await opened()).cache
    file.unlink()

    with pytest.raises(TransientError, match="was deleted or replaced"):
        await store.put("key", b"1")


async def test_the_event_loop_runs_while_a_write_waits_for_another_process(file, opened):
    store = (await opened()).cache
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(store.put("key", b"1"))
        assert not (await asyncio.wait([writing], timeout=0.1))[0]
    await writing
    assert await store.list() == ["key"]


async def test_expired_entries_are_erased_and_the_file_is_private(file, opened):
    store = (await opened()).cache
    await asyncio.gather(*(store.put(str(n), b"", 0.01) for n in range(50)))

    async def only_one_row_is_left():
        await store.put("lasting", b"")
        return sql(file, "SELECT count(*) FROM entries") == [(1,)]

    await eventually(only_one_row_is_left)
    assert file.stat().st_mode & 0o077 == 0


async def test_a_live_holder_keeps_a_lease_that_it_does_not_renew_by_whatever_path(file, opened, tmp_path):
    first = Lease((await opened()).leases, "first", duration=0.05)
    await first.acquire(refuse)
    (tmp_path / "link.db").symlink_to(file)
    second = Lease((await opened(tmp_path / "link.db")).leases, "second", duration=0.05)

    waiting = asyncio.create_task(second.acquire(lambda holder: None))
    assert not (await asyncio.wait([waiting], timeout=0.25))[0]
    await Lease((await opened(identity="other")).leases, "of another flow").acquire(refuse)
    first.unlock()
    await waiting
    assert second.epoch > first.epoch
    await second.release()


async def test_deleting_the_lock_file_does_not_depose_a_live_holder(file, opened):
    first = Lease((await opened()).leases, "first")
    await first.acquire(refuse)
    [lock] = file.with_name(f"{file.name}-locks").iterdir()
    lock.unlink()

    second = Lease((await opened()).leases, "second")
    with pytest.raises(LookupError, match="first"):
        await second.acquire(refuse)
    second.unlock()
    await first.release()


def test_a_forked_child_does_not_keep_the_lock_of_its_dead_parent(tmp_path):
    code = """if True:
        import os, pathlib, sys
        from flowgen.store.file_lock import FileLock
        lock = FileLock(pathlib.Path(sys.argv[1]))
        assert lock.take()
        if not os.fork():
            print("child", flush=True)
            sys.stdin.read()
        os._exit(0)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, os.fspath(tmp_path / "lock")], **pipes) as parent:
        assert (parent.stdout.readline(), parent.wait()) == (b"child\n", 0)
        lock = FileLock(tmp_path / "lock")
        assert lock.take()
        lock.free()
