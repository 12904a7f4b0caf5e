"""A task's Kafka cluster: reaching it, asking after topics, and saying what went wrong."""

import contextlib
from collections.abc import Iterator
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from flowgen.errors import PermanentError, TransientError, describe
from flowgen.tasks.kafka.config import TopicOptions
from flowgen.tasks.kafka.hedging import first_answer
from flowgen.tasks.kafka.login import Login

_CLIENT_ID = "flowgen"
_BROKERS_DEFAULT = -1
_MILLISECONDS_TO_CONNECT = 10_000


class Cluster:
    def __init__(self, brokers: str, login: Login) -> None:
        self.brokers = brokers
        self.login = login
        self.last_reached = brokers

    @property
    def client_options(self) -> dict[str, Any]:
        """A client starts from the broker that has just answered, since it would wait long for one that hangs."""
        return {"bootstrap_servers": self.last_reached, "client_id": _CLIENT_ID}

    def __str__(self) -> str:
        return f"Kafka at {self.brokers}"

    async def reach(self) -> None:
        await self._metadata([])

    async def has_topic(self, topic: str) -> bool:
        ((code, *_),) = (await self._metadata([topic])).topics
        answer = errors.for_code(code)
        if answer not in (errors.NoError, errors.UnknownTopicOrPartitionError):
            raise TransientError(f"{self} will not describe the topic '{topic}': {explain(answer())}")
        return answer is errors.NoError

    async def create_topic(self, topic: str, options: TopicOptions) -> bool:
        """False if someone else was quicker."""
        settings = {} if options.retention is None else {"retention.ms": str(round(options.retention * 1000))}
        replicas = options.replication_factor or _BROKERS_DEFAULT
        # aiokafka takes the default only beside an assignment of replicas, which may be empty.
        assignment: dict[int, list[int]] | None = {} if replicas == _BROKERS_DEFAULT else None
        wanted = NewTopic(topic, options.partitions, replicas, assignment, settings | options.config)
        admin = AIOKafkaAdminClient(**self.client_options, **self.login.options())
        try:
            await admin.start()
            ((_, code, *details),) = (await admin.create_topics([wanted])).topic_errors
        finally:
            await admin.close()
        answer = errors.for_code(code)
        if answer not in (errors.NoError, errors.TopicAlreadyExistsError):
            kind = TransientError if answer.retriable else PermanentError
            raise kind(f"cannot create the topic '{topic}': {explain(answer(*filter(None, details)))}")
        return answer is errors.NoError

    @contextlib.contextmanager
    def errors_as_transient(self) -> Iterator[None]:
        try:
            yield
        except (errors.KafkaError, OSError) as error:
            raise TransientError(f"{self}: {explain(error)}") from None

    async def _metadata(self, topics: list[str]) -> Any:
        """On a connection of its own, since a client hides why it could not connect."""
        options = self.login.options()
        causes = {}

        async def ask(broker: tuple[str, int, int]) -> Any:
            host, port, _ = broker
            try:
                connection = await create_conn(
                    host, port, client_id=_CLIENT_ID, request_timeout_ms=_MILLISECONDS_TO_CONNECT, **options
                )
                try:
                    answer = await connection.send(MetadataRequest(topics, allow_auto_topic_creation=False))
                    self.last_reached = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                    return answer
                finally:
                    connection.close()
            except (errors.KafkaConnectionError, ConnectionResetError):
                protocol = options.get("security_protocol", "PLAINTEXT")
                causes[host, port] = f"it closed the connection; does it expect {protocol}, and these credentials?"
            except (errors.KafkaError, OSError) as error:
                causes[host, port] = explain(error)
            return None

        if (answer := await first_answer(collect_hosts(self.brokers), ask)) is not None:
            return answer
        listed = "; ".join(f"{host}:{port}: {cause}" for (host, port), cause in sorted(causes.items()))
        raise TransientError(f"cannot connect to Kafka at {listed}")


def explain(error: BaseException) -> str:
    if isinstance(error, errors.BrokerResponseError):
        detail = error.args[0] if error.args and isinstance(error.args[0], str) else error.description
        return f"{error.message} ({detail})" if detail else str(error.message)
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error) if isinstance(error, errors.KafkaError) else describe(error)
