"""Apache Kafka's own broker, as one KRaft node on loopback. Import the `kafka` fixture in the suite's conftest.py."""

import asyncio
import base64
import contextlib
import uuid

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.support.servers import Process, free_port, missing, run
from tools.maven import Maven, java
from tools.programs import Unavailable

KAFKA = Maven("org.apache.kafka:kafka_2.13:4.2.1", "org.slf4j:slf4j-simple:1.7.36")
PASSWORDS = {"ada": "first-s3cret", "grace": "second-s3cret"}
KEY_PASSWORD = "key-s3cret"

_PROTOCOLS = {"PLAIN": "PLAINTEXT", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL", "TLS": "SSL", "MTLS": "SSL"}
_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_QUICK_JVM = ("-Xms128m", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_SECURITY = "org.apache.kafka.common.security"


class KafkaNode(Process):
    """A KRaft node that keeps its settings, data and log in `folder`. Call `format` before its first start."""

    def __init__(self, folder, launcher=()):
        self.settings = folder / "server.properties"
        self._data = folder / "data"
        self._java = [java(), *_QUICK_JVM, "-cp", KAFKA.install() / "lib/*"]
        super().__init__(
            [*launcher, *self._java, "kafka.Kafka", self.settings],
            folder / "kafka.log",
            ready=lambda: "Kafka Server started" in self.output(),
        )

    def format(self, properties, *options):
        properties = {"process.roles": "broker,controller", "log.dirs": self._data, **properties}
        self.settings.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        cluster = base64.urlsafe_b64encode(b"flowgen-tests-01").decode().rstrip("=")
        run(*self._java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", self.settings, *options)


class KafkaClients:
    """What a test does with the brokers at `address`. Its topics have `replicas` replicas."""

    address: str
    replicas = 1

    @contextlib.asynccontextmanager
    async def admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    async def topic(self, partitions=1, name=None, **config):
        """Creates a topic. Write its settings with underscores, as in `cleanup_policy="compact"`."""
        name = name or f"t-{uuid.uuid4().hex[:12]}"
        settings = {key.replace("_", "."): str(value) for key, value in config.items()}
        async with self.admin() as admin:
            answer = await admin.create_topics([NewTopic(name, partitions, self.replicas, topic_configs=settings)])
            assert answer.topic_errors[0][1] == 0, answer
            async with asyncio.timeout(20):
                while name not in await admin.list_topics():
                    await asyncio.sleep(0.01)
        return name

    def producer(self, **options):
        return AIOKafkaProducer(bootstrap_servers=self.address, enable_idempotence=True, retry_backoff_ms=20, **options)

    def consumer(self, *topics, **options):
        return AIOKafkaConsumer(*topics, bootstrap_servers=self.address, fetch_max_wait_ms=20, **options)

    async def send(self, topic, values, **fields):
        """Bytes and None are written as they are, anything else as its text. Unless told, partitions take turns."""
        async with self.producer(max_batch_size=256 * 1024) as producer:
            count = len(await producer.partitions_for(topic))
            answers = []
            for index, value in enumerate(values):
                raw = value if value is None or isinstance(value, bytes) else str(value).encode()
                answers.append(await producer.send(topic, raw, **{"partition": index % count, **fields}))
            for answer in answers:
                await answer

    async def records(self, topic):
        """All that the topic holds, by partition and offset."""
        async with self.consumer(topic, auto_offset_reset="earliest") as consumer:
            found = []
            for partition, end in sorted((await consumer.end_offsets(list(consumer.assignment()))).items()):
                while await consumer.position(partition) < end:
                    found += (await consumer.getmany(partition, timeout_ms=100)).get(partition, [])
            return found

    async def committed(self, group, topic):
        """The group's offsets, by partition number."""
        async with self.admin() as admin:
            (described,) = await admin.describe_topics([topic])
            partitions = [TopicPartition(topic, each["partition"]) for each in described["partitions"]]
            offsets = await admin.list_consumer_group_offsets(group, partitions=partitions)
        return {name.partition: entry.offset for name, entry in offsets.items() if entry.offset >= 0}


class Kafka(KafkaClients):
    """`address` is the plain listener. `addresses` also has SASL, SASLTLS, TLS and MTLS (client certificates)."""

    def __init__(self, folder):
        self.folder = folder
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in _PROTOCOLS}
        self.address = self.addresses["PLAIN"]
        self.process = KafkaNode(folder)

    def __enter__(self):
        self._make_certificates()
        users = [
            f"--add-scram={mechanism}=[name={name},password={password}]"
            for mechanism in _MECHANISMS
            for name, password in PASSWORDS.items()
        ]
        self.process.format(self._properties(), *users)
        self.process.start()
        return self

    def __exit__(self, *_):
        self.process.kill()

    def withdraw_plain_login(self, user):
        """Takes effect at the next start."""
        settings = self.process.settings
        settings.write_text(settings.read_text().replace(f' user_{user}="{PASSWORDS[user]}"', ""))

    def _properties(self):
        controller = f"127.0.0.1:{free_port()}"
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        users = " ".join(f'user_{name}="{password}"' for name, password in PASSWORDS.items())
        logins = {
            "plain": f"{_SECURITY}.plain.PlainLoginModule required {users};",
            **{mechanism.lower(): f"{_SECURITY}.scram.ScramLoginModule required;" for mechanism in _MECHANISMS},
        }
        # Kafka's own validator, which checks a token's form, subject and expiry, and takes it unsigned.
        logins["oauthbearer"] = (
            f'{_SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" '
            'unsecuredValidatorRequiredScope="kafka";'
        )
        protocols = {**_PROTOCOLS, "CONTROLLER": "PLAINTEXT"}
        return {
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAIN",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "sasl.enabled.mechanisms": ",".join(("PLAIN", *_MECHANISMS, "OAUTHBEARER")),
            # A connection then ends with its token.
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("sasl", "sasltls")
                for mechanism, login in logins.items()
            },
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "broker.both",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "listener.name.mtls.ssl.client.auth": "required",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # After a crash the node can register again only once its last session has expired.
            "broker.session.timeout.ms": 2000,
            "broker.heartbeat.interval.ms": 250,
            "controller.quorum.election.timeout.ms": 200,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "log.cleaner.dedupe.buffer.size": 2 * 2**20,
            "log.cleaner.backoff.ms": 200,
            "log.initial.task.delay.ms": 200,
            "log.index.size.max.bytes": 64 * 1024,
        }

    def _make_certificates(self):
        def make(name, *options):
            run(
                *("openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-subj", f"/CN={name}"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
                *("-keyout", f"{name}.key", "-out", f"{name}.pem", *options),
                cwd=self.folder,
            )

        authority = ("-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=critical,keyCertSign")
        signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "authorityKeyIdentifier=keyid")
        make("ca", "-nodes", *authority, "-addext", "subjectKeyIdentifier=hash")
        make("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        make("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
        (self.folder / "broker.both").write_text(
            (self.folder / "broker.key").read_text() + (self.folder / "broker.pem").read_text()
        )


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One broker for this process. A test that stops it must start it again."""
    try:
        broker = Kafka(tmp_path_factory.mktemp("kafka"))
    except Unavailable as error:
        missing(str(error))
    with broker:
        yield broker
