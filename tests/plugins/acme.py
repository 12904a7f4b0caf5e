"""The plugins that the tests install."""

from pydantic import SecretStr, field_validator

from flowgen.api import (
    Config,
    Duration,
    Finding,
    Json,
    PermanentError,
    Processor,
    ProcessorConfig,
    Settings,
    Source,
    SourceConfig,
    Template,
    Templated,
    TextOrResource,
    TransientError,
    option,
    required,
)


class Pool(Settings):
    size: int = option(1, "Connections.")
    pin: SecretStr | None = option(None, "Secret only by its type.")


class SinkConfig(ProcessorConfig):
    table: Templated = required("Where rows go.")
    pool: Pool = option({}, "A nested map.")
    header: TextOrResource | None = option(None, "Text or a resource.")
    credentials_path: str | None = option(None, "A login.")
    failures: int = option(0, "How many attempts fail first.")
    # Names that a flow file also uses beside `config`.
    type: str = option("heap", "The kind of table.")
    ack_timeout: Duration = option("1s", "How long the server may take.")

    def check(self, checking):
        if self.table == "system":
            yield Finding("that table is reserved", ("table",))


class Sink(Processor[SinkConfig]):
    attempts = 0

    def process(self, event):
        self.attempts += 1
        if self.attempts <= self.config.failures:
            raise TransientError("busy")
        return self.output(event, Json({"table": Template(self.config.table, "table").text(event)}))


class Heir(Sink):
    pass


class Once(Source[SourceConfig]):
    async def run(self, inlet):
        inlet.submit(Json(1), lambda delivery: None)


class PureConfig(ProcessorConfig):
    reaches_outside = False

    factor: int = required("What to multiply by.")


class Shared(Processor[Config]):
    def process(self, event):
        return self.output(event, Json(event.data * self.config.factor))


class Pure(Shared[PureConfig]):
    pass


class LeakyConfig(ProcessorConfig):
    api_key: str = option("", "Secret by its name.")
    address: str = option("", "Holds a password.")
    login: str = option("", "Secret by its variable's name.")
    pool: Pool = option({}, "Holds a secret.")

    @field_validator("api_key")
    @classmethod
    def _known(cls, key):
        if key.startswith("old"):
            raise ValueError(f"{key} has expired")
        return key


class Leaky(Processor[LeakyConfig]):
    def process(self, event):
        said = f"{self.config!r} {self.config.pool.pin.get_secret_value()}"
        self.log.info("Connecting", config=self.config, nested={"in": [said]})
        self.context.report("Refused", said)
        raise RuntimeError(said)


class CarelessConfig(ProcessorConfig):
    fails_in: str = required("The hook that raises.")

    @field_validator("fails_in")
    @classmethod
    def _exits(cls, hook):
        if hook == "validator":
            raise SystemExit(3)
        return hook

    def check(self, checking):
        return {}[self.fails_in]


class Careless(Processor[CarelessConfig]):
    def process(self, event):
        return None


class Unreadable(Source[SourceConfig]):
    async def start(self):
        raise PermanentError("the account is closed")

    async def run(self, inlet):
        pass
