"""Everything that talks to MongoDB. No other file imports motor, and no driver error leaves this one."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import bson
from bson.errors import BSONError
from motor.motor_asyncio import AsyncIOMotorClient, AsyncIOMotorCollection, AsyncIOMotorDatabase
from pymongo import ReadPreference, ReturnDocument, errors
from pymongo.change_stream import ChangeStream
from pymongo.read_concern import ReadConcern

from flowgen.api import TaskContext
from flowgen.clients.credentials import Credentials
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.tasks.mongodb.login import Login

Document = dict[str, Any]

_DECODING: dict[str, Any] = {"datetime_conversion": "DATETIME_MS"}
_DOCUMENTS_PER_FETCH = 500
_CHANGES_PER_FETCH = 1000
_MILLISECONDS_PER_POLL = 500
_SECONDS_TO_RETIRE = 60.0

_DUPLICATE_KEY = 11000
_NO_REPLICA_SET = 40573
_HISTORY_LOST = frozenset({260, 280, 286})
# The server's state is at fault and not the event: a refused login (13, 18), elections, shutdowns, killed cursors,
# locks, time limits, stale routing, a full disk and throttling.
_TRANSIENT = frozenset(
    {6, 7, 13, 18, 24, 43, 46, 50, 63, 64, 89, 91, 107, 109, 112, 133, 134, 136, 150, 175, 189, 202, 211, 215, 234}
    | {237, 262, 279, 384, 391, 462, 8000, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436, 14031, 16500}
)
_TRANSIENT_LABELS = ("RetryableWriteError", "ResumableChangeStreamError", "RetryableError", "SystemOverloadedError")


class HistoryLost(FlowgenError):
    """The server cannot resume from a token."""


class Namespace(NamedTuple):
    database: str
    collection: str | None

    def __str__(self) -> str:
        return self.database if self.collection is None else f"{self.database}.{self.collection}"


class Connection:
    """One pool for each credentials file, replaced when the file changes."""

    def __init__(self, credentials: Credentials, path: str | None) -> None:
        self._file = None if path is None else credentials.open(path, Login)
        self._login = self._file.current() if self._file else Login()
        self._client = self._connect(self._login)
        self._retiring: dict[AsyncIOMotorClient[Document], asyncio.TimerHandle] = {}

    @staticmethod
    def shared(context: TaskContext, path: str | None) -> "Connection":
        return context.flow.per_worker.get(Connection, lambda: Connection(context.flow.credentials, path), path)

    async def close(self) -> None:
        for timer in self._retiring.values():
            timer.cancel()
        await asyncio.gather(*(asyncio.to_thread(client.close) for client in (self._client, *self._retiring)))

    async def ping(self) -> None:
        with self._errors():
            await self._current().admin.command("ping")

    async def collections(self, database: str) -> list[str]:
        """Those whose changes a stream reports: no views, time series or system collections."""
        with self._errors():
            primary = self._current().get_database(database, read_preference=ReadPreference.PRIMARY)
            names = await primary.list_collection_names(filter={"type": "collection"}, nameOnly=True)
        return sorted(name for name in names if not name.startswith("system."))

    async def find(
        self, namespace: Namespace, query: Document, since: Document | None, latest: bool = False
    ) -> AsyncGenerator[list[Document], None]:
        """Matches in `_id` order, from the `_id` of `since` on, itself included. `latest` reads from the primary."""
        if since is not None:
            # A plain $gte would match only ids of the same type.
            query = {"$and": [query, {"$expr": {"$gte": ["$_id", {"$literal": since["_id"]}]}}]}
        with self._errors():
            collection = self._collection(namespace, latest)
            cursor = collection.find(query, sort=[("_id", 1)], batch_size=_DOCUMENTS_PER_FETCH)
            try:
                while documents := await cursor.to_list(_DOCUMENTS_PER_FETCH):
                    yield documents
            finally:
                # Not awaited, since the server may be gone.
                asyncio.get_running_loop().run_in_executor(None, _close_quietly, cursor.delegate)

    async def insert(self, namespace: Namespace, documents: list[Document]) -> None:
        """Each document starts with its `_id`. One that is already stored, byte for byte, counts as inserted."""
        with self._errors():
            try:
                await self._collection(namespace).insert_many(documents, ordered=False)
                return
            except errors.BulkWriteError as error:
                details = error.details
            refusals = details["writeErrors"]
            if unconfirmed := details.get("writeConcernErrors"):
                raise TransientError(f"MongoDB did not confirm the write: {unconfirmed[0].get('errmsg')}")
            ids = [documents[refusal["index"]]["_id"] for refusal in refusals if refusal["code"] == _DUPLICATE_KEY]
            found = await self._collection(namespace, latest=True).find({"_id": {"$in": ids}}).to_list(None)
            stored = set(map(bson.encode, found))
            for refusal in refusals:
                if bson.encode(documents[refusal["index"]]) not in stored:
                    which = f"document {refusal['index'] + 1} of {len(documents)}: " if len(documents) > 1 else ""
                    raise errors.OperationFailure(which + refusal["errmsg"], refusal["code"])

    async def delete(self, namespace: Namespace, ids: list[Any]) -> None:
        with self._errors():
            await self._collection(namespace).delete_many({"_id": {"$in": ids}})

    async def upsert(self, namespace: Namespace, query: Document, update: Document) -> Document:
        with self._errors():
            change = self._collection(namespace).find_one_and_update
            try:
                return await change(query, update, upsert=True, return_document=ReturnDocument.AFTER)
            except errors.DuplicateKeyError:
                # Two upserts may have raced to insert. The loser now finds the winner's document.
                return await change(query, update, upsert=True, return_document=ReturnDocument.AFTER)

    async def present_token(self, namespace: Namespace) -> str:
        """The position from which a stream reports every later change."""
        with self._errors():
            stream = await asyncio.to_thread(self._watched(namespace).watch, batch_size=0)
            await asyncio.to_thread(stream.close)
            return str(stream.resume_token["_data"])

    async def changes(self, namespace: Namespace, token: str) -> AsyncGenerator[tuple[list[Document], str], None]:
        """Batches of changes, empty while idle, each with the token that follows it.

        It ends when the stream is invalidated or the login has changed. Motor would cross to a thread for every change,
        so its underlying stream is read here, a batch at a time.
        """
        reader = _Reader(self._watched(namespace), token)
        client = self._client
        loop = asyncio.get_running_loop()
        thread = ThreadPoolExecutor(1, "mongodb-changes")
        try:
            with self._errors():
                while reader.alive and client is self._current():
                    yield await loop.run_in_executor(thread, reader.read)
        finally:
            thread.submit(_close_quietly, reader)
            thread.shutdown(wait=False)

    def _database(self, namespace: Namespace) -> AsyncIOMotorDatabase[Document]:
        client = self._current()
        # Strict decoding would fail a whole batch, and stop a change stream for good.
        decoding = client.codec_options.with_options(unicode_decode_error_handler="backslashreplace")
        return client.get_database(namespace.database, codec_options=decoding)

    def _watched(self, namespace: Namespace) -> Any:
        database = self._database(namespace)
        return (database if namespace.collection is None else database[namespace.collection]).delegate

    def _collection(self, namespace: Namespace, latest: bool = False) -> AsyncIOMotorCollection[Document]:
        assert namespace.collection is not None
        database = self._database(namespace)
        if latest:
            return database.get_collection(
                namespace.collection, None, ReadPreference.PRIMARY, None, ReadConcern("local")
            )
        return database[namespace.collection]

    def _current(self) -> AsyncIOMotorClient[Document]:
        try:
            if self._file and (login := self._file.current()) is not self._login:
                old, self._client, self._login = self._client, self._connect(login), login
                self._retiring[old] = asyncio.get_running_loop().call_later(_SECONDS_TO_RETIRE, self._retire, old)
        except PermanentError as error:
            raise TransientError(str(error)) from None  # the file was good before, and no event is to blame
        return self._client

    def _retire(self, client: AsyncIOMotorClient[Document]) -> None:
        del self._retiring[client]
        asyncio.get_running_loop().run_in_executor(None, _close_quietly, client)

    def _connect(self, login: Login) -> AsyncIOMotorClient[Document]:
        path = self._file.path if self._file else Path()
        try:
            return AsyncIOMotorClient(login.address(), **login.client_options(path.parent) | _DECODING)
        except (errors.PyMongoError, OSError, TypeError, ValueError) as error:
            reason = login.without_secrets(str(error))
            raise PermanentError(f"the credentials file {path} is not valid: {reason}") from None

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except errors.OperationFailure as error:
            message = (error.details or {}).get("errmsg") or error
            text = self._login.without_secrets(f"MongoDB refused: {message} (code {error.code})")
            if error.code in _HISTORY_LOST:
                raise HistoryLost(text) from None
            if error.code == _NO_REPLICA_SET:
                raise PermanentError("change streams need a replica set; start mongod with --replSet") from None
            labelled = any(map(error.has_error_label, _TRANSIENT_LABELS))
            transient = labelled or error.code in _TRANSIENT or isinstance(error, errors.WriteConcernError)
            raise (TransientError if transient else PermanentError)(text) from None
        except (BSONError, errors.DocumentTooLarge, RecursionError, UnicodeError) as error:
            raise PermanentError(f"MongoDB cannot take this document: {str(error)[:200]}") from None
        except errors.PyMongoError as error:
            cause = str(error).partition(", Topology Description")[0].partition(" (configured timeouts")[0]
            text = f"cannot reach MongoDB at {self._login.address()}: {cause}"
            raise TransientError(self._login.without_secrets(text)) from None


class _Reader:
    """A change stream, for use on one thread."""

    def __init__(self, watched: Any, token: str) -> None:
        self.alive = True
        self._watched = watched
        self._token = token
        self._stream: ChangeStream[Document] | None = None

    def read(self) -> tuple[list[Document], str]:
        if self._stream is None:
            self._stream = self._watched.watch(
                # Together with the document, an update's description could pass the size limit of a change.
                [{"$project": {"updateDescription": 0}}],
                full_document="updateLookup",
                start_after={"_data": self._token},  # resume_after refuses the token of an invalidation
                batch_size=_CHANGES_PER_FETCH,
                max_await_time_ms=_MILLISECONDS_PER_POLL,
            )
        stream = self._stream
        changes = []
        while (change := stream.try_next()) is not None:
            changes.append(change)
            if change["operationType"] == "invalidate":
                self.alive = False
                return changes, change["_id"]["_data"]
            if not stream._cursor._has_next():  # nothing public tells whether the next call would wait
                break
        self.alive = stream.alive
        return changes, (stream.resume_token or {"_data": self._token})["_data"]

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()


def _close_quietly(resource: Any) -> None:
    with contextlib.suppress(errors.PyMongoError):
        resource.close()
