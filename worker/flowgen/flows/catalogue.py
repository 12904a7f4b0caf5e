"""Every task type. Models and classes are imported on first use, so a worker loads only what its flows need."""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from flowgen.api import Finding, TaskConfig
from flowgen.errors import missing_extra

if TYPE_CHECKING:
    from flowgen.api import Task

PLUGIN = "plugin"


@dataclass(frozen=True)
class TaskType:
    """`implementation` is `<folder>.<file>:<Class>`; the model is `<Class>Config` in that folder's config.py."""

    name: str
    implementation: str
    extra: str | None = None  # the optional dependencies that it needs
    # Other spellings of its name, each with the fields that it implies.
    aliases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """Its name in events, logs, metrics and graphs."""
        return self.name

    def findings(self, found: Iterable[Finding]) -> Iterator[Finding]:
        """Reads what a hook of its model finds, and places that as the flow file has the fields."""
        return iter(found)

    def config_class(self) -> type[TaskConfig]:
        module, _, name = self.implementation.partition(":")
        config = importlib.import_module(f"flowgen.tasks.{module.partition('.')[0]}.config")
        model: type[TaskConfig] = getattr(config, f"{name}Config")
        return model

    def task_class(self) -> "type[Task[Any]]":
        module, _, name = self.implementation.partition(":")
        try:
            task: type[Task[Any]] = getattr(importlib.import_module(f"flowgen.tasks.{module}"), name)
        except ModuleNotFoundError as error:
            if self.extra is None:
                raise
            raise missing_extra(self.name, self.extra, error) from None
        return task


@dataclass(frozen=True)
class StandIn(TaskType):
    """A task that no flow file names, or that takes another's place in a test or a replay."""

    _: KW_ONLY
    implemented_by: "type[Task[Any]]"
    model: type[TaskConfig]

    def config_class(self) -> type[TaskConfig]:
        return self.model

    def task_class(self) -> "type[Task[Any]]":
        return self.implemented_by


TASK_TYPES = {
    task_type.name: task_type
    for task_type in (
        TaskType("generate", "core.generate:Generate"),
        TaskType("iterate", "core.iterate:Iterate"),
        TaskType("buffer", "core.buffer:Buffer"),
        TaskType("convert", "core.convert:Convert"),
        TaskType("log", "core.log:Log"),
        TaskType("validate", "validate.task:Validate"),
        TaskType("script", "script.script:Script"),
        TaskType("python", "python.task:Python"),
        TaskType("sql", "sql.task:Sql", "sql"),
        TaskType("http_endpoint", "http.endpoint:HttpEndpoint"),
        TaskType("http_request", "http.request:HttpRequest"),
        TaskType("kafka_subscribe", "kafka.subscribe:KafkaSubscribe", extra="kafka"),
        TaskType("kafka_produce", "kafka.produce:KafkaProduce", extra="kafka"),
        TaskType(
            "nats_jetstream_subscriber", "nats.subscriber:NatsSubscriber", aliases={"nats_jetstream_subscribe": {}}
        ),
        TaskType("nats_jetstream_publisher", "nats.publisher:NatsPublisher", aliases={"nats_jetstream_publish": {}}),
        TaskType("nats_kv_store", "nats.kv:NatsKv", aliases={"kv_store": {}}),
        TaskType("git_sync", "git.sync:GitSync", "git"),
        TaskType("oci_sync", "oci.sync:OciSync", "oci"),
        TaskType("mongodb_collection", "mongodb.collection:MongodbCollection", "mongodb"),
        TaskType("mongodb_change_stream", "mongodb.change_stream:MongodbChangeStream", "mongodb", {"mongodb_cdc": {}}),
        TaskType("postgres_cdc", "postgres.cdc:PostgresCdc", "postgres"),
        TaskType("mssql_query", "mssql.query:MssqlQuery", "mssql"),
        TaskType("postgres_query", "postgres.query:PostgresQuery", "postgres"),
        TaskType("postgres_write", "postgres.write:PostgresWrite", "postgres"),
        TaskType(
            "object_store",
            "object_store.task:ObjectStore",
            aliases={f"object_store_{name}": {"operation": name} for name in ("read", "write", "list", "move")},
        ),
        TaskType("object_store_inbox", "object_store.inbox:ObjectStoreInbox"),
        TaskType("gcp_bigquery_query", "bigquery.query:BigqueryQuery", "gcp"),
        TaskType("gcp_bigquery_job", "bigquery.job:BigqueryJob", "gcp"),
        TaskType("gcp_bigquery_storage_read", "bigquery.storage_read:BigqueryStorageRead", "gcp"),
        TaskType("gcp_bigquery_storage_write", "bigquery.storage_write:BigqueryStorageWrite", "gcp"),
        TaskType("html_scrape", "html.scrape:HtmlScrape", "html"),
        TaskType("ai_completion", "ai.completion:AiCompletion", "ai"),
        TaskType("llm_proxy", "ai.proxy:LlmProxy"),
        TaskType("mcp_tool", "mcp.tool:McpTool", "mcp"),
        TaskType("mcp_resource", "mcp.resource:McpResource", "mcp"),
        TaskType("mcp_prompt", "mcp.prompt:McpPrompt", "mcp"),
        TaskType(
            "salesforce_pubsubapi_subscriber",
            "salesforce.subscriber:SalesforceSubscriber",
            "salesforce",
            {"salesforce_pubsubapi_subscribe": {}},
        ),
        TaskType(
            "salesforce_pubsubapi_publisher",
            "salesforce.publisher:SalesforcePublisher",
            "salesforce",
            {"salesforce_pubsubapi_publish": {}},
        ),
        TaskType("salesforce_restapi_sobject", "salesforce.sobject:SalesforceSobject"),
        TaskType("salesforce_restapi_composite", "salesforce.composite:SalesforceComposite"),
        TaskType("salesforce_restapi_query", "salesforce.query:SalesforceQuery"),
        TaskType("salesforce_restapi_search", "salesforce.query:SalesforceSearch"),
        TaskType("salesforce_bulkapi_query_job", "salesforce.bulk:SalesforceBulk"),
        TaskType("salesforce_toolingapi", "salesforce.tooling:SalesforceTooling"),
        TaskType("salesforce_soapapi_merge", "salesforce.merge:SalesforceMerge"),
        TaskType(PLUGIN, "plugin:Plugin"),  # only for the schemas: each plugin gets a `PluginType` as it is read
    )
}

ALIASES = {alias: task_type for task_type in TASK_TYPES.values() for alias in task_type.aliases}
